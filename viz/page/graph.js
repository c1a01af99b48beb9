// The graph: drawing, folding, panning and zooming.

const READABLE = 0.9; // the least scale at which to show something
const view = { x: 0, y: 0, scale: 1 };
let found = []; // the parts that match the search
let peeked = []; // blocks that were opened only to show a step, and fold again for the next

const MEASURES = {
  operator: null,
  FLOPs: { of: (part) => part.flops, format: (count) => `${formatCount(count)} FLOPs` },
  parameters: { of: (part) => part.parameters, format: (n) => `${formatCount(n)} parameters` },
};
if (run?.timed) MEASURES.time = { of: (part) => secondsOf(part.steps), format: formatTime };
if (run && keptBy(run.steps)) {
  MEASURES["kept memory"] = { of: (part) => keptBy(part.steps), format: formatBytes };
}

function drawGraph() {
  arrange(parts[0]);
  const measure = MEASURES[byId("colour").value];
  const boxes = parts.filter((x) => !x.open && lineage(x.parent).every((block) => block.open));
  const most = measure && largest(boxes.map(measure.of));
  const current = chosen.step?.parts ?? (chosen.part ? [chosen.part] : []);
  // A folded block takes the marks of what it hides.
  const marked = (some) =>
    new Set(some.flatMap((x) => lineage(x).filter((y) => y === x || !y.open)));
  const marks = { chosen: marked(current), found: marked(found) };
  const sources = new Set(current.flatMap((part) => part.inputs ?? []).map((input) => input.part));
  const around = new Set(current.flatMap(lineage));

  function drawInside(block) {
    const edges = block.paths.map(({ d, value, target, hasArrow }) => {
      const touched = current.includes(parts[value]) || (sources.has(value) && around.has(target));
      const arrow = hasArrow ? { "marker-end": "url(#arrow)" } : {};
      return svg("path", { d, class: touched ? "edge touched" : "edge", ...arrow });
    });
    return [block.inside.boxes.map((box) => box.part && drawPart(parts[box.part])), edges];
  }

  function drawPart(part) {
    const { width, height } = part.size;
    const kinds = ["open", "missing", "output"].filter((kind) => part[kind]);
    const classes = part.open ? ["open"] : kinds;
    classes.push(...Object.keys(marks).filter((mark) => marks[mark].has(part)));
    const transform = `translate(${part.place.x},${part.place.y})`;
    const group = { class: `part ${classes.join(" ")}`, "data-part": part.number, transform };
    const toggle =
      part.inside &&
      svg(
        "g",
        { class: "toggle" },
        svg("rect", { x: 5, y: 5, width: 16, height: 16, rx: 3 }),
        svg("text", { x: 13, y: 18 }, part.open ? "−" : "+"),
      );
    if (part.open) {
      return svg(
        "g",
        group,
        svg("rect", { class: "frame", width, height, rx: 6 }),
        svg("rect", { class: "box", width, height: TITLE_HEIGHT, rx: 6, fill: part.fill }),
        svg("text", { class: "name", x: 28, y: 17 }, part.lines[0]),
        toggle,
        drawInside(part),
      );
    }
    const [lines, amount] = [[...part.lines], measure?.of(part)];
    if (amount) lines[2] = `${measure.format(amount)}, ${percent(amount, measure.of(parts[0]))}`;
    const fill = measure ? `hsl(24 95% ${99 - (36 * amount) / (most || 1)}%)` : part.fill;
    const box = { width, height, fill, rx: part.operator === "input" ? 20 : 6 };
    const texts = lines.filter(Boolean).map((line, at, { length }) => {
      const y = height / 2 + 4 + 15 * (at - (length - 1) / 2);
      return svg("text", { class: at ? "" : "name", x: width / 2, y }, line);
    });
    return svg(
      "g",
      group,
      svg("title", {}, part.name),
      part.copies > 1 && svg("rect", { ...box, x: 5, y: -4 }),
      svg("rect", { class: "box", ...box }),
      texts,
      toggle,
    );
  }

  byId("scene").replaceChildren(svg("g", {}, drawInside(parts[0])));
  moveView(0, 0);
}

const percent = (share, whole) => `${((100 * share) / whole).toFixed(1)}%`;
const graphFrame = () => byId("graph").getBoundingClientRect();

/** Some of the graph always stays in sight. */
function moveView(dx, dy) {
  const [{ width, height }, { size }] = [graphFrame(), parts[0]];
  view.x = clamp(view.x + dx, 60 - size.width * view.scale, width - 60);
  view.y = clamp(view.y + dy, 60 - size.height * view.scale, height - 60);
  byId("scene").setAttribute("transform", `translate(${view.x},${view.y}) scale(${view.scale})`);
}

function zoomView(factor, x = graphFrame().width / 2, y = graphFrame().height / 2) {
  const change = clamp(view.scale * factor, Math.min(view.scale, 0.02), 3) / view.scale;
  view.scale *= change;
  moveView((view.x - x) * (change - 1), (view.y - y) * (change - 1));
}

/** Show all of it, or else its top at the `least` scale. */
function fitView(least = 0) {
  const [{ width, height }, { size }] = [graphFrame(), parts[0]];
  view.scale = clamp(Math.min(width / size.width, height / size.height), least, 1);
  const first = parts[1].place.x + parts[1].size.width / 2;
  const middle = size.width * view.scale > width ? first : size.width / 2;
  Object.assign(view, { x: width / 2 - middle * view.scale, y: -TITLE_HEIGHT * view.scale });
  moveView(0, 0);
}

/** The block's button stays under the pointer. */
function toggleBlock(block) {
  const before = cornerOf(block);
  block.open = !block.open;
  peeked = [];
  arrange(parts[0]);
  const after = cornerOf(block);
  view.x += (before.x - after.x) * view.scale;
  view.y += (before.y - after.y) * view.scale;
  drawGraph();
}

function openAll(open) {
  for (const part of parts.slice(1)) if (part.inside) part.open = open;
  peeked = [];
  drawGraph();
  fitView(READABLE);
}

/** Open the blocks around some parts, and bring the first into sight. */
function reveal(some) {
  if (!some.length) return;
  for (const block of peeked) block.open = false;
  peeked = [...new Set(some.flatMap((part) => lineage(part.parent)))].filter((x) => !x.open);
  for (const block of peeked) block.open = true;
  arrange(parts[0]);
  view.scale = Math.max(view.scale, READABLE);
  const [{ width, height }, { x, y }] = [graphFrame(), cornerOf(some[0])];
  const middle = [(x + some[0].size.width / 2) * view.scale, (y + BOX_HEIGHT / 2) * view.scale];
  if (Math.abs(view.x + middle[0] - width / 2) > width / 4) view.x = width / 2 - middle[0];
  if (Math.abs(view.y + middle[1] - height / 2) > height / 3) view.y = height / 2 - middle[1];
}

function setUpGraph() {
  const graph = byId("graph");
  byId("colour").append(...Object.keys(MEASURES).map((name) => html("option", {}, name)));
  onDrag(graph, moveView, ({ target, detail }) => {
    const part = target.matches(".frame") ? null : parts[target.closest(".part")?.dataset.part];
    if (target.closest(".toggle") || (detail === 2 && part?.inside)) toggleBlock(part);
    else choose({ part }, false);
  });
  graph.addEventListener("wheel", (event) => {
    event.preventDefault();
    const { left, top } = graphFrame();
    // Browsers report a pinch as the wheel with Ctrl.
    if (!event.ctrlKey && !event.metaKey) return moveView(-event.deltaX, -event.deltaY);
    zoomView(
      Math.exp(-clamp(event.deltaY, -25, 25) / 100),
      event.clientX - left,
      event.clientY - top,
    );
  });
  drawGraph();
  fitView(READABLE);
}
