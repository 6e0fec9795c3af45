/** The tensors under one beginning of a name. Its children are found when they are first needed. */
class Branch {
  constructor(parent, tensors, start) {
    Object.assign(this, { parent, tensors });
    this.bytes = tensors.reduce((sum, tensor) => sum + tensor.bytes, 0);
    this.isLeaf = tensors.length === 1;
    this.end = this.isLeaf ? tensors[0].name.length : Branch.sharedLength(tensors, start);
    this.prefix = tensors[0]?.name.slice(0, this.end) ?? "";
    // A label that says little, such as "3" or "weight", takes the part before it too.
    const own = withoutWeight(this.prefix.slice(start).replace(/[./]$/, ""));
    const before = this.prefix.slice(0, start).split(/[./]/).at(-2);
    const saysLittle = before && /^([\d./]+|weight|kernel)$/.test(own);
    this.label = saysLittle ? withoutWeight(`${before}.${own}`) : own;
  }

  /** Where the part of `name` that begins at `start` ends, with its separator. */
  static endOfPart(name, start) {
    let end = start;
    while (end < name.length && name[end] !== "." && name[end] !== "/") end++;
    return end + 1;
  }

  /** The length of the whole parts with which all names begin. */
  static sharedLength(tensors, start) {
    const name = tensors[0]?.name ?? "";
    for (let end; (end = Branch.endOfPart(name, start)) <= name.length; start = end) {
      const part = name.slice(start, end);
      if (!tensors.every((tensor) => tensor.name.startsWith(part, start))) break;
    }
    return start;
  }

  /** The largest first, and equal ones in the order of their names. */
  get children() {
    if (this.found) return this.found;
    const groups = new Map();
    for (const tensor of this.tensors) {
      const part = tensor.name.slice(this.end, Branch.endOfPart(tensor.name, this.end));
      const key = /[./]$/.test(part) ? part : tensor;
      groups.get(key)?.push(tensor) ?? groups.set(key, [tensor]);
    }
    this.found = [...groups.values()].map((tensors) => new Branch(this, tensors, this.end));
    const keyOf = (branch) => (branch.key ??= naturalKey(branch.label));
    return this.found.sort((a, b) => b.bytes - a.bytes || compare(keyOf(a), keyOf(b)));
  }
}

/** Cuts a box into nearly square ones, by laying strips along the shorter side of what is left. */
function squarify(branches, { x, y, width, height }, place) {
  let remaining = branches.reduce((sum, branch) => sum + branch.bytes, 0);
  for (let first = 0; first < branches.length; ) {
    const upright = width >= height;
    const [side, depth] = upright ? [height, width] : [width, height];
    const worstRatio = (sum, last) => {
      const thickness = (depth * sum) / remaining;
      const length = (index) => (side * branches[index].bytes) / sum;
      return Math.max(length(first) / thickness, thickness / length(last));
    };
    let end = first + 1;
    let sum = branches[first].bytes;
    const improves = () => worstRatio(sum + branches[end].bytes, end) <= worstRatio(sum, end - 1);
    while (end < branches.length && improves()) sum += branches[end++].bytes;
    const thickness = (depth * sum) / remaining;
    for (let along = 0; first < end; first++) {
      const length = (side * branches[first].bytes) / sum;
      if (upright) place(branches[first], { x, y: y + along, width: thickness, height: length });
      else place(branches[first], { x: x + along, y, width: length, height: thickness });
      along += length;
    }
    if (upright) [x, width] = [x + thickness, width - thickness];
    else [y, height] = [y + thickness, height - thickness];
    remaining -= sum;
  }
}

/** `options` has `colourOf(tensor)`, `describe(branch)` for the tooltip, and `enter(branch)`. */
class Treemap {
  static HEADING = 17;
  // In square pixels. They bound the work, whatever the model.
  static SMALLEST_DIVIDED = 150;
  static SMALLEST_PART = 40;
  static DEEPEST = 24;
  static INK = "#10131c";

  constructor(tensors, options) {
    this.options = options;
    this.canvas = byId("treemap");
    this.root = this.top = new Branch(null, tensors, 0);
    addTooltip(this.canvas, (x, y) => {
      const branch = this.at(x, y);
      return branch && options.describe(branch);
    });
    this.canvas.addEventListener("click", (event) => {
      let branch = this.at(event.offsetX, event.offsetY);
      while (branch && branch !== this.top && branch.parent !== this.top) branch = branch.parent;
      if (branch) this.zoom(branch);
    });
    painters.push(() => this.paint());
  }

  at(x, y) {
    const holds = ({ box }) =>
      x >= box.x && x < box.x + box.width && y >= box.y && y < box.y + box.height;
    return this.placed.findLast(holds)?.branch;
  }

  zoom(branch) {
    this.options.enter(branch);
    if (branch.isLeaf) return;
    this.top = branch;
    this.paint();
  }

  paint() {
    const { context, width, height } = surface(this.canvas);
    this.placed = [];
    if (this.top.bytes > 0) this.draw(context, this.top, { x: 0, y: 0, width, height }, 0);
    const steps = [];
    for (let branch = this.top; branch; branch = branch.parent) {
      steps.unshift(element("button", "", branch === this.root ? "all" : branch.label));
      steps[0].addEventListener("click", () => this.zoom(branch));
    }
    byId("trail").replaceChildren(...(steps.length > 1 ? steps : ["Click to zoom in"]));
  }

  static divides(branch, area, depth) {
    if (branch.isLeaf || area < Treemap.SMALLEST_DIVIDED || depth > Treemap.DEEPEST) return false;
    return depth === 0 || (area * branch.children[0].bytes) / branch.bytes >= Treemap.SMALLEST_PART;
  }

  draw(context, branch, box, depth) {
    let { x, y, width, height } = box;
    if (width * height < 0.05) return;
    this.placed.push({ branch, box });
    if (!Treemap.divides(branch, width * height, depth)) return this.drawTile(context, branch, box);
    if (depth > 0 && depth <= 2 && width > 60 && height > 4 * Treemap.HEADING) {
      const ground = depth === 1 ? theme.well : theme.card;
      fillBox(context, ground, x + 1, y + 1, width - 2, height - 2, 5);
      context.font = `600 11px ${theme.sans}`;
      context.fillStyle = theme.text;
      context.fillText(fitted(context, branch.label, width - 14), x + 7, y + 11);
      [x, width] = [x + 3, width - 6];
      [y, height] = [y + Treemap.HEADING + 2, height - Treemap.HEADING - 5];
    }
    squarify(branch.children, { x, y, width, height }, (child, place) =>
      this.draw(context, child, place, depth + 1),
    );
  }

  /** A tile of many tensors has a band for each of their colours. */
  drawTile(context, branch, { x, y, width, height }) {
    const gap = Math.min(width, height) > 4 ? (branch.isLeaf ? 0.75 : 1.25) : 0;
    let top = y + gap;
    for (const [colour, bytes] of totals(branch.tensors, this.options.colourOf, (t) => t.bytes)) {
      const band = ((height - 2 * gap) * bytes) / branch.bytes;
      fillBox(context, colour, x + gap, top, width - 2 * gap, band, branch.isLeaf ? 3 : 0);
      top += band;
    }
    if (width < 64 || height < 24) return;
    context.fillStyle = Treemap.INK;
    context.font = `500 11px ${theme.sans}`;
    context.fillText(fitted(context, branch.label, width - 10), x + 6, y + 12);
    if (height < 36) return;
    context.globalAlpha = 0.65;
    context.fillText(humanBytes(branch.bytes), x + 6, y + 26);
    context.globalAlpha = 1;
  }
}

