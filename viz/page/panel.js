// The panel: the details of what is chosen, the results of a search, or else an overview.

function link(text, action) {
  const anchor = html("a", { href: "#" }, text);
  anchor.addEventListener("click", (event) => (event.preventDefault(), action()));
  return anchor;
}
const partLink = (part, text = part.name) => link(text, () => choose({ part }));
const stepLink = (step, text = step.name) => link(text, () => choose({ step }));
const note = (...words) => html("small", {}, ...words);
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** A heading over rows of two cells. Of a long list, the rest is shown on request. */
function section(heading, items, cellsOf = (cells) => cells, most = 12) {
  const wanted = items.filter(Boolean);
  const row = (item) =>
    html(
      "tr",
      {},
      cellsOf(item).map((cell) => html("td", {}, cell)),
    );
  const table = html("table", {}, wanted.slice(0, most).map(row));
  const more = link(`Show all ${wanted.length}`, () => {
    table.replaceChildren(...wanted.map(row));
    more.remove();
  });
  return wanted.length
    ? [heading && html("h3", {}, heading), table, wanted.length > most && more]
    : [];
}

function tensorCells(tensor) {
  const name = tensor.writer
    ? link(tensor.name, () => choose({ step: tensor.writer, tensor }))
    : tensor.name;
  const place = tensor.home === "arena" ? `steps ${tensor.first}-${tensor.last}` : tensor.home;
  return [
    [name, note(tensor.spec)],
    [formatBytes(tensor.size), note(place)],
  ];
}

function stepCells(step) {
  const kernel = `${step.number}: ${step.kernel}${step.overwrites.length ? ", in place" : ""}`;
  return [
    [stepLink(step, kernel), note(step.name)],
    [run.timed && formatTime(step.seconds), note(step.phase)],
  ];
}

function costs(part) {
  const count = (key) => {
    const known = part[key].toLocaleString("en");
    return !part.unknown.includes(key) ? known : part[key] ? `at least ${known}` : "unknown";
  };
  const [seconds, kept] = [run?.timed && secondsOf(part.steps), keptBy(part.steps)];
  const share = part.parent && seconds ? `, ${percent(seconds, secondsOf(run.steps))}` : "";
  const isShared = part.steps.some((step) => step.parts.some((x) => !lineage(x).includes(part)));
  return section("", [
    ["Parameters", count("parameters")],
    ["FLOPs, forward", count("flops")],
    seconds && [
      "Time",
      [formatTime(seconds) + share, isShared && note("with the nodes fused to it")],
    ],
    kept && ["Kept for backward", formatBytes(kept)],
  ]);
}

function operatorCounts(block) {
  const byOperator = new Map();
  for (const part of parts.filter((x) => x.inputs && x.operator !== "input")) {
    if (!lineage(part).includes(block)) continue;
    if (!byOperator.has(part.operator)) byOperator.set(part.operator, []);
    byOperator.get(part.operator).push(part);
  }
  const rank = (nodes) => (nodes[0].missing ? parts.length : 0) + nodes.length;
  const groups = [...byOperator.values()].sort((a, b) => rank(b) - rank(a));
  return section("Operators", groups, ([{ operator, missing }, ...others]) => [
    [
      link(operator, () => search(operator)),
      missing && html("small", { class: "warning" }, "not in minigraph"),
    ],
    String(others.length + 1),
  ]);
}

function slowestSteps(steps, most) {
  const pass = steps.filter((step) => run.timed && step.phase !== "prologue");
  return section(
    "Slowest steps",
    pass.sort((a, b) => b.seconds - a.seconds),
    stepCells,
    most,
  );
}

function aliveSection(step, heading, most) {
  const alive = aliveAt(step);
  const size = formatBytes(sum(alive.map((tensor) => tensor.size)));
  return section(
    `${heading}: ${size} in ${plural(alive.length, "value")}`,
    alive,
    tensorCells,
    most,
  );
}

function overview() {
  const peak = run?.arena && run.steps[run.peak];
  return [
    html("h2", {}, "Overview"),
    note(
      "Click a box for its details, and + to unfold it. Drag or scroll to pan, and hold Ctrl to zoom. ",
      run &&
        "Click the timeline to choose a step, and scroll over it to zoom, with Ctrl for offsets.",
    ),
    costs(parts[0]),
    peak && [
      html("h3", {}, "Memory"),
      html(
        "p",
        {},
        `${run.headline}. The peak is in `,
        stepLink(peak, `step ${peak.number}, ${peak.name}`),
        ".",
      ),
      aliveSection(peak, "Alive at the peak", 4),
    ],
    run && slowestSteps(run.steps, 4),
    operatorCounts(parts[0]),
  ];
}

function partDetails(part) {
  const path = lineage(part)
    .slice(1, -1)
    .reverse()
    .map((x, at) => [at ? " › " : "in ", partLink(x)]);
  const top = [
    html("h2", {}, part.name),
    html("p", {}, part.operator ?? part.lines[1]),
    note(path),
  ];
  if (part.inside) {
    return [
      top,
      costs(part),
      operatorCounts(part),
      run && slowestSteps(part.steps, 6),
      section("Steps", part.steps, stepCells, 6),
    ];
  }
  const named = (value) =>
    parts[value.part] ? partLink(parts[value.part], value.name) : value.name;
  return [
    top,
    part.missing &&
      html(
        "p",
        { class: "warning" },
        "minigraph lacks this operator, so what it gives is unknown.",
      ),
    costs(part),
    section("Attributes", part.attributes),
    section("Inputs", part.inputs, (input) => [[named(input), note(input.slot)], input.spec]),
    section("Outputs", part.outputs, (output) => [output.name, output.spec]),
    section("Read by", [...new Set(part.readers)], (reader) => [partLink(reader), reader.operator]),
    section("Steps", part.steps, stepCells),
    run && part.inputs.length && !part.steps.length && note("It needs no step of its own."),
  ];
}

function inPlace(step) {
  const lines = step.overwrites.map(
    ([old, result]) => `Yes: ${result.name} overwrites ${old.name}.`,
  );
  if (step.absorbed.length) {
    lines.push(`Inside the kernel, before anything is stored: ${step.absorbed.join(", ")}.`);
  } else if (!lines.length && step.why_not_inplace) {
    lines.push(`No, as ${step.why_not_inplace}.`);
  } else if (!lines.length) {
    lines.push("No, as this kernel cannot write over any of its inputs.");
  }
  return [html("h3", {}, "In place"), lines.map((line) => html("p", {}, line))];
}

function stepDetails(step, tensor) {
  const rate = (count) => (count / step.seconds / 1e9).toFixed(1);
  return [
    html("h2", {}, `Step ${step.number}: ${step.name}`),
    section("", [
      ["Kernel", `${step.kernel} (${step.where})`],
      ["Phase", step.phase + (step.runs > 1 ? `, once for each of ${step.runs} slices` : "")],
      step.parts.length && ["Nodes", step.parts.map((part, at) => [at && ", ", partLink(part)])],
      run.timed && ["Time", formatTime(step.seconds)],
      run.timed && ["Speed", `${rate(step.flops)} GFLOP/s, ${rate(step.bytes)} GB/s`],
    ]),
    inPlace(step),
    tensor && [
      section("The chosen value", [tensor], tensorCells),
      section("It is read by", tensor.readers, stepCells, 3),
    ],
    section("Reads", step.reads, tensorCells),
    section("Writes", step.writes, tensorCells),
    aliveSection(step, "Alive", 8),
  ];
}

function results() {
  const cells = (part) => [partLink(part), part.operator ?? "block"];
  return [html("h2", {}, `${found.length} found`), section("", found, cells, 100)];
}

function drawPanel() {
  let content = byId("search").value.trim() ? results : overview;
  if (chosen.part) content = () => partDetails(chosen.part);
  if (chosen.step) content = () => stepDetails(chosen.step, chosen.tensor);
  byId("panel").replaceChildren(html("div", {}, content()));
  byId("panel").scrollTop = 0;
}
