// The timeline: each value of the arena as a box, and below them each step's time as a bar.

const AXIS_WIDTH = 66;
const PHASE_HEIGHT = 16;
const [FEWEST_STEPS, FEWEST_BYTES] = [8, 256];
const span = { from: 0, to: 1 }; // the steps in sight
const offsets = { from: 0, to: 1 }; // and the part of the arena

function chartGeometry() {
  const { width, height, left, top } = byId("chart").getBoundingClientRect();
  const stepWidth = (width - AXIS_WIDTH - 10) / (span.to - span.from);
  const floor = Math.round(height * (run.timed ? 0.76 : 1)) - PHASE_HEIGHT - 6;
  const x = (step) => AXIS_WIDTH + (step - span.from) * stepWidth;
  const y = (offset) =>
    floor - ((floor - 6) * (offset - offsets.from)) / (offsets.to - offsets.from);
  // Two values that share memory in one step each get half of it.
  function boxOf({ first, last, offset, size, inPlace, replaced }) {
    const [from, to] = [x(first + (inPlace ? 0.5 : 0)), x(last + (replaced ? 0.5 : 1))];
    return [from, y(offset + size), to - from, y(offset) - y(offset + size)];
  }
  return { width, height, left, top, stepWidth, floor, x, y, boxOf };
}

function drawTimeline() {
  if (!run) return;
  const [canvas, chart] = [byId("chart"), chartGeometry()];
  canvas.width = chart.width * devicePixelRatio;
  canvas.height = chart.height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "10px Helvetica, Arial, sans-serif", textBaseline: "middle" });
  const paint = (colour, ...box) => Object.assign(pen, { fillStyle: colour }).fillRect(...box);
  const write = (text, x, y, textAlign, room = Infinity) => {
    Object.assign(pen, { fillStyle: "#1c1f24", textAlign });
    if (pen.measureText(text).width < room) pen.fillText(text, x, y);
  };
  const steps = run.steps.slice(Math.floor(span.from), Math.ceil(span.to));
  const slowest = largest(steps.map((step) => step.seconds ?? 0));
  const barsTop = chart.floor + PHASE_HEIGHT + 6;

  const tick = 2 ** Math.max(Math.floor(Math.log2(offsets.to - offsets.from)) - 1, 6);
  for (let offset = Math.ceil(offsets.from / tick) * tick; offset <= offsets.to; offset += tick) {
    paint("#e8eaee", AXIS_WIDTH, chart.y(offset), chart.width, 1);
    write(formatBytes(offset), AXIS_WIDTH - 6, chart.y(offset), "right");
  }
  if (run.timed) write(formatTime(slowest), AXIS_WIDTH - 6, barsTop + 4, "right");
  if (run.timed) write("time", AXIS_WIDTH - 6, chart.height - 10, "right");
  pen.rect(AXIS_WIDTH, 0, chart.width - AXIS_WIDTH - 10, chart.height);
  pen.clip();

  const lit = new Set(chosen.step ? [chosen.step] : chosen.part?.steps);
  const touched = new Set([...lit].flatMap((step) => step.writes).concat(chosen.step?.reads ?? []));
  drawValues(pen, chart, touched, paint, write);
  paint("white", 0, chart.floor + 1, chart.width, chart.height);
  for (const [phase, colour] of Object.entries(run.phases)) {
    const own = steps.filter((step) => step.phase === phase);
    if (!own.length) continue;
    const [left, width] = [chart.x(own[0].number), own.length * chart.stepWidth];
    paint(colour, left, chart.floor + 3, width, PHASE_HEIGHT);
    const words = `${phase}, steps ${own[0].number}-${own.at(-1).number}`;
    const text = pen.measureText(words).width < width ? words : phase;
    write(text, left + width / 2, chart.floor + 3 + PHASE_HEIGHT / 2, "center", width);
  }
  const barWidth = Math.max(chart.stepWidth * 0.9, 1);
  for (const step of run.timed ? steps : []) {
    const height = ((chart.height - 4 - barsTop) * step.seconds) / slowest;
    const colour = lit.has(step) ? "#1558d6" : "#8a93a3";
    paint(colour, chart.x(step.number), chart.height - 4 - height, barWidth, height);
  }
  for (const { number } of lit) {
    const width = chosen.step ? Math.max(chart.stepWidth, 2) : chart.stepWidth;
    paint(chosen.step ? "#1558d655" : "#1558d62a", chart.x(number), 0, width, chart.height);
  }
  write("▼", chart.x(run.peak + 0.5), 4, "center");
}

function drawValues(pen, chart, touched, paint, write) {
  const inSight = arenaTensors.filter((x) => x.last + 1 > span.from && x.first < span.to);
  for (const tensor of inSight) {
    const [x, y, width, height] = chart.boxOf(tensor);
    paint(tensor === chosen.tensor ? "#8fb1f5" : run.lives[tensor.life], x, y, width, height);
    // A full border would drown the colour of a thin box.
    pen.strokeStyle = "#606060";
    pen.lineWidth = clamp(Math.min(width, height) / 6, 0.01, 0.5);
    pen.strokeRect(x, y, width, height);
    if (tensor.inPlace) paint("#c62828", x, y, Math.min(2, width / 2), height);
    const [left, right] = [Math.max(x, AXIS_WIDTH), Math.min(x + width, chart.width)];
    const [top, bottom] = [Math.max(y, 0), Math.min(y + height, chart.floor)];
    const middle = [(left + right) / 2, (top + bottom) / 2];
    if (bottom - top >= 10) write(tensor.name, ...middle, "center", right - left - 4);
  }
  Object.assign(pen, { strokeStyle: "#1558d6", lineWidth: 1.2 });
  const isOutlined = (x) => touched.has(x) && chart.boxOf(x)[3] > 0.5;
  for (const tensor of inSight.filter(isOutlined)) pen.strokeRect(...chart.boxOf(tensor));
}

function showSteps(from, to) {
  const count = clamp(to - from, Math.min(FEWEST_STEPS, run.steps.length), run.steps.length);
  span.from = clamp(from, 0, run.steps.length - count);
  span.to = span.from + count;
  drawTimeline();
}

function showOffsets(from, to) {
  const whole = run.arena || 1;
  const size = clamp(to - from, Math.min(FEWEST_BYTES, whole), whole);
  offsets.from = clamp(from, 0, whole - size);
  offsets.to = offsets.from + size;
  drawTimeline();
}

/** The prologue holds nothing of the arena, so it starts out of sight, to the left. */
function showPass() {
  showOffsets(0, run.arena);
  showSteps(run.steps.filter((step) => step.phase === "prologue").length, run.steps.length);
}

function revealStep({ number }) {
  const half = (span.to - span.from) / 2;
  if (number < span.from || number + 1 > span.to) showSteps(number - half, number + half);
}

function underPointer(event) {
  const chart = chartGeometry();
  const [x, y] = [event.clientX - chart.left, event.clientY - chart.top];
  const at = clamp(span.from + (x - AXIS_WIDTH) / chart.stepWidth, span.from, span.to - 1e-6);
  const tensor = (y < chart.floor ? arenaTensors : []).find((each) => {
    const [left, top, width, height] = chart.boxOf(each);
    return left <= x && x < left + width && top <= y && y < top + height;
  });
  const offset = offsets.from + (chart.floor - y) / (chart.y(0) - chart.y(1));
  return { at, offset, step: run.steps[Math.floor(at)], tensor };
}

function showStatus({ step, tensor }) {
  const value = tensor && `${tensor.name}, ${formatBytes(tensor.size)}`;
  const words = step ? [value, `step ${step.number}: ${step.name}`] : [run.headline];
  byId("status").textContent = words.filter(Boolean).join(" — ");
}

function setUpTimeline() {
  const canvas = byId("chart");
  byId("timeline").hidden = false;
  const lives = Object.entries(run.lives).filter(([x]) => arenaTensors.some((t) => t.life === x));
  for (const [words, colour] of [...lives, ["in place", "#c62828"]]) {
    byId("legend").append(html("i", { style: `background: ${colour}` }), words);
  }
  const slide = (dx, dy = 0) => {
    const chart = chartGeometry();
    const [steps, bytes] = [dx / chart.stepWidth, dy / (chart.y(0) - chart.y(1))];
    showOffsets(offsets.from + bytes, offsets.to + bytes);
    showSteps(span.from - steps, span.to - steps);
  };
  onDrag(canvas, slide, (event) => choose(underPointer(event)));
  canvas.addEventListener("pointermove", (event) => showStatus(underPointer(event)));
  canvas.addEventListener("pointerleave", () => showStatus(chosen));
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) return slide(-event.deltaX);
    const { at, offset } = underPointer(event);
    // The place under the pointer stays there, also once no further zoom is possible.
    const zoomed = ({ from, to }, middle, least) => {
      const factor = Math.max(Math.exp(event.deltaY / 300), Math.min(least / (to - from), 1));
      return [from, to].map((end) => middle + (end - middle) * factor);
    };
    if (event.ctrlKey || event.metaKey) showOffsets(...zoomed(offsets, offset, FEWEST_BYTES));
    else showSteps(...zoomed(span, at, FEWEST_STEPS));
  });
  showPass();
}
