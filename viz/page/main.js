// What ties the graph, the timeline and the panel together.

function choose({ part = null, step = null, tensor = null }, shouldReveal = true) {
  Object.assign(chosen, { part, step, tensor });
  if (shouldReveal) reveal(step?.parts ?? (part ? [part] : []));
  if (step) revealStep(step);
  if (run) showStatus(chosen);
  drawGraph();
  drawTimeline();
  drawPanel();
}

/** A node is also found by its operator, its weights and its kernels. Exact names come first. */
function search(text) {
  byId("search").value = text;
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  const textOf = ({ name, operator, inputs, steps }) => {
    const weights = inputs?.filter((input) => input.part === null).map((input) => input.name);
    return [name, operator, weights, inputs && steps.map((step) => step.kernel)]
      .join(" ")
      .toLowerCase();
  };
  // A block that is named after its ends would only repeat them.
  const candidates = words.length ? parts.slice(1).filter((part) => !part.ranged) : [];
  found = candidates.filter((part) => words.every((word) => textOf(part).includes(word)));
  found.sort((a, b) => (b.name === text.trim()) - (a.name === text.trim()));
  choose({});
}

function goToMatch(change) {
  const at = found.includes(chosen.part)
    ? found.indexOf(chosen.part) + change
    : Math.min(change, 0);
  if (found.length) choose({ part: found.at(at % found.length) });
}

function goToStep(change) {
  const at = chosen.step ? chosen.step.number + change : chosen.part?.steps[0]?.number;
  choose({ step: run.steps[clamp(at ?? Math.floor(span.from), 0, run.steps.length - 1)] });
}

const BUTTONS = {
  overview: () => search(""),
  fold: () => openAll(false),
  unfold: () => openAll(true),
  fit: () => fitView(),
  smaller: () => zoomView(1 / 1.3),
  larger: () => zoomView(1.3),
  previous: () => goToStep(-1),
  next: () => goToStep(1),
  peak: () => choose({ step: run.steps[run.peak] }),
  whole: showPass,
};
for (const [id, action] of Object.entries(BUTTONS))
  byId(id).addEventListener("click", () => action());
byId("colour").addEventListener("change", drawGraph);
byId("search").addEventListener("input", (event) => search(event.target.value));
addEventListener("resize", drawTimeline);
addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Escape") search("");
  else if (target === byId("search") && key === "Enter") goToMatch(event.shiftKey ? -1 : 1);
  else if (target.matches("input, select")) return;
  else if (key === "/") byId("search").focus();
  else if (run && key === "ArrowLeft") goToStep(-1);
  else if (run && key === "ArrowRight") goToStep(1);
  else return;
  event.preventDefault();
});

if (run) setUpTimeline();
setUpGraph();
choose({});
