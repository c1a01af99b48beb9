// Graphviz has laid out each block with its parts folded. This makes room for those that are open.

const BOX_HEIGHT = 52;
const TITLE_HEIGHT = 26;
const ROW_GAP = 22;
const MARGIN = 14;

/** Give a part its `size`. An open one also gets `paths`, `ports`, and a `place` for each part. */
function arrange(part) {
  part.size = { width: part.width, height: BOX_HEIGHT };
  if (!part.open) return;
  const { width, boxes, edges } = part.inside;
  const filledBoxes = boxes.filter((box) => box.part);
  for (const box of filledBoxes) arrange(parts[box.part]);

  const stretch = stretcher(filledBoxes.filter((box) => parts[box.part].open));
  const whole = Math.max(stretch(width) + 2 * MARGIN, part.width);
  const across = (x) => stretch(x) + (whole - stretch(width)) / 2;
  const rows = stackRows(boxes);
  for (const box of filledBoxes) {
    const { size } = parts[box.part];
    parts[box.part].place = { x: across(box.x) - size.width / 2, y: rows[box.row].top };
  }
  part.ports = { entrance: {}, exit: {} };
  for (const box of boxes.filter((box) => !box.part)) {
    const side = "exit" in box ? "exit" : "entrance";
    part.ports[side][box[side]] = across(box.x);
  }
  part.size = { width: whole, height: rows.at(-1).bottom + (rows.at(-1).isPorts ? 0 : MARGIN) };

  // Where an edge meets a box, leaning towards where it goes next.
  function end(box, side, value, towards) {
    const inner = parts[box.part];
    if (!inner) return { x: across(box.x), y: rows[box.row].top };
    const y = inner.place.y + (side === "exit" ? inner.size.height : 0);
    if (inner.open) return { x: inner.place.x + inner.ports[side][value], y };
    const lean = clamp((across(towards) - across(box.x)) / 3, -inner.width / 3, inner.width / 3);
    return { x: across(box.x) + lean, y };
  }

  part.paths = edges.map(([from, to, value, route]) => {
    const [tail, head] = [boxes[from], boxes[to]];
    const start = end(tail, "exit", value, route[0] ?? head.x);
    const finish = end(head, "entrance", value, route.at(-1) ?? tail.x);
    const crossings = [start.x, ...route.map(across), finish.x];
    const bends = crossings.slice(1).map((x, at) => {
      const [above, below] = [rows[tail.row + at].bottom, rows[tail.row + at + 1].top];
      const [upper, lower] = [above + (below - above) * 0.6, above + (below - above) * 0.2];
      return `V${above} C${crossings[at]},${upper} ${x},${lower} ${x},${below}`;
    });
    const target = parts[head.part];
    const d = `M${start.x},${start.y} ${bends.join(" ")}`;
    return { d, value, target, hasArrow: target && !target.open };
  });
}

function stackRows(boxes) {
  const heights = [];
  const fans = [];
  for (const box of boxes) {
    heights[box.row] = Math.max(heights[box.row] ?? 0, parts[box.part]?.size.height ?? 0);
    fans[box.row] = (fans[box.row] ?? 0) + 1;
  }
  let top = TITLE_HEIGHT + (heights[0] ? MARGIN : 0);
  return heights.map((height, at) => {
    const row = { top, bottom: top + height, isPorts: !height };
    // Edges that fan out need more room to bend in.
    top = row.bottom + ROW_GAP + 6 * Math.min(Math.max(fans[at], fans[at + 1] ?? 1) - 1, 5);
    return row;
  });
}

/** A function that moves each x to the right, just so far that both halves of each box fit. */
function stretcher(openBoxes) {
  const halves = openBoxes.flatMap(({ part, x }) => {
    const [folded, room] = [parts[part].width / 2, parts[part].size.width / 2];
    return [
      { from: x - folded, to: x, room },
      { from: x, to: x + folded, room },
    ];
  });
  const knots = [...new Set([0, ...halves.flatMap((half) => [half.from, half.to])])];
  knots.sort((a, b) => a - b);
  const shifts = new Map();
  let shift = 0;
  for (const knot of knots) {
    for (const { from, to, room } of halves.filter((half) => half.to === knot)) {
      shift = Math.max(shift, shifts.get(from) + room - (to - from));
    }
    shifts.set(knot, shift);
  }
  return (x) => {
    const at = knots.findIndex((knot) => knot > x);
    if (at <= 0) return x + (at ? shift : 0);
    const [left, right] = [knots[at - 1], knots[at]];
    const share = (x - left) / (right - left);
    return x + shifts.get(left) * (1 - share) + shifts.get(right) * share;
  };
}

/** A visible part's top left corner in the whole picture. */
function cornerOf(part) {
  const places = lineage(part)
    .slice(0, -1)
    .map((each) => each.place);
  return { x: sum(places.map((place) => place.x)), y: sum(places.map((place) => place.y)) };
}
