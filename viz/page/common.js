// The model, what is chosen, and small helpers. Names only ever enter the page as text nodes.

const byId = (id) => document.getElementById(id);
const { parts, run } = JSON.parse(byId("model").textContent);
// At most one of part and step is set. A tensor may be chosen together with a step.
const chosen = { part: null, step: null, tensor: null };

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);
const clamp = (number, low, high) => Math.min(Math.max(number, low), high);

/** A part, and then the blocks around it. */
function lineage(part) {
  return part ? [part, ...lineage(part.parent)] : [];
}

parts.forEach((part, number) => Object.assign(part, { number, steps: [], readers: [] }));
for (const part of parts) {
  for (const box of part.inside?.boxes ?? []) if (box.part) parts[box.part].parent = part;
  for (const input of part.inputs ?? []) parts[input.part]?.readers.push(part);
}
run?.tensors.forEach((tensor) => (tensor.readers = []));
run?.steps.forEach((step, number) => {
  step.number = number;
  step.parts = step.parts.map((at) => parts[at]);
  step.reads = [...new Set(step.reads)].map((at) => run.tensors[at]);
  step.writes = step.writes.map((at) => run.tensors[at]);
  step.overwrites = step.overwrites.map((pair) => pair.map((at) => run.tensors[at]));
  for (const part of new Set(step.parts.flatMap(lineage))) part.steps.push(step);
  if (!step.parts.length) parts[0].steps.push(step);
  for (const tensor of step.reads) tensor.readers.push(step);
  for (const tensor of step.writes) tensor.writer = step;
  for (const [old, result] of step.overwrites) [old.replaced, result.inPlace] = [true, true];
});
const arenaTensors = run?.tensors.filter((tensor) => tensor.home === "arena") ?? [];

/** Largest first. A result that is in place counts for its input. */
function aliveAt({ number }) {
  const isAlive = (x) => x.first <= number && number <= x.last - (x.replaced ? 1 : 0);
  return arenaTensors.filter(isAlive).sort((a, b) => b.size - a.size);
}

/** The prologue is left out, since it runs only when the weights change. */
function secondsOf(steps) {
  return sum(steps.map((step) => (step.phase === "prologue" ? 0 : step.seconds)));
}

function keptBy(steps) {
  const written = steps.flatMap((step) => step.writes);
  return sum(
    written.map((x) => (x.home === "arena" && x.life === "kept for backward" ? x.size : 0)),
  );
}

function scaled(number, base, units) {
  const power = clamp(Math.floor(Math.log(number) / Math.log(base) + 1e-9), 0, units.length - 1);
  return `${(number / base ** power).toFixed(power ? 1 : 0)} ${units[power]}`.trim();
}
const formatBytes = (size) => scaled(size, 1024, ["B", "KiB", "MiB", "GiB"]);
const formatCount = (count) => scaled(count, 1000, ["", "k", "M", "G", "T"]);
const formatTime = (seconds) => scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]);

function filled(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}
// A line may break between the names of fused nodes.
const breakable = (x) => x?.split?.(/(?<=\+)/).map((y, at) => [at && html("wbr", {}), y]) ?? x;
const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children.flat(Infinity).map(breakable));
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);

/** Call `move(dx, dy)` during a drag, and `click(event)` for a press that stayed where it was. */
function onDrag(element, move, click) {
  let last = null;
  let travelled = 0;
  element.addEventListener("pointerdown", (event) => ([last, travelled] = [event, 0]));
  addEventListener("pointerup", () => (last = null));
  addEventListener("pointermove", (event) => {
    if (!last || !event.buttons || event.pointerId !== last.pointerId) return;
    const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
    [last, travelled] = [event, travelled + Math.hypot(dx, dy)];
    move(dx, dy);
  });
  element.addEventListener("click", (event) => travelled < 5 && click(event));
}
