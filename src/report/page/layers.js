/**
 * The error of every tensor, twice over the same layers: as a line for each role, on a scale of
 * powers of ten, and below that as a grid of heat. Where tensors share a place, the worst shows.
 *
 * `options` has `errorOf(pair)`, which is 0 for equal tensors and infinite where there is no
 * measure, `describe(pair)` for the tooltip, and `enter(pair)` for a click.
 */
class LayerPlot {
  static MOST_ROLES = 18;
  static MOST_COLUMNS = 240;
  static MOST_DECADES = 8;
  static OUTSIDE = "outside the layers";
  static PLOT = 210;
  static AXIS = 44;
  static CELL = 16;

  constructor(pairs, options) {
    Object.assign(this, { pairs, options, canvas: byId("layers") });
    this.findColumns();
    const at = (x, y) => this.marks.findLast((mark) => mark.holds(x, y))?.pair;
    addTooltip(this.canvas, (x, y) => {
      const pair = at(x, y);
      return pair && options.describe(pair);
    });
    this.canvas.addEventListener("click", (event) => {
      const pair = at(event.offsetX, event.offsetY);
      if (pair) options.enter(pair);
    });
    painters.push(() => this.paint());
  }

  /** A column for each layer, and some for the other tensors. Stacks keep the order of the file. */
  findColumns() {
    const stacks = new Map();
    for (const pair of this.pairs) {
      const { stack, layer, role } = placeOf(pair.name);
      pair.role = stack === null ? LayerPlot.OUTSIDE : withoutWeight(role);
      const layers = stacks.get(stack) ?? stacks.set(stack, new Map()).get(stack);
      const key = layer ?? pair.name;
      layers.get(key)?.push(pair) ?? layers.set(key, [pair]);
    }
    const outside = stacks.get(null)?.size ?? 0;
    const layerCount = [...stacks.values()].reduce((sum, { size }) => sum + size, -outside);
    // Where most tensors lie in layers, the others must not take the room.
    const roomOutside = 2 * outside > this.pairs.length ? outside : Math.max(2, layerCount / 5);
    const all = [...stacks].flatMap(([stack, layers]) => {
      const columns = [...layers].map(([layer, pairs]) => ({ stack, layer, pairs }));
      if (stack !== null) return columns.sort((a, b) => a.layer - b.layer);
      return LayerPlot.merged(columns, roomOutside);
    });
    this.columns = LayerPlot.merged(all, LayerPlot.MOST_COLUMNS);
    this.columns.forEach(({ pairs }, column) => pairs.forEach((pair) => (pair.column = column)));
  }

  /** At most `most` columns, each named for the first of those that it holds. */
  static merged(columns, most) {
    const size = Math.ceil(columns.length / Math.floor(most));
    return Array.from({ length: Math.ceil(columns.length / size) }, (_, index) => {
      const parts = columns.slice(index * size, (index + 1) * size);
      return { ...parts[0], pairs: parts.flatMap(({ pairs }) => pairs) };
    });
  }

  /** A row for each role. Those that differ, and then the large ones, get their own first. */
  findRows() {
    const { errorOf } = this.options;
    const weigh = (pair) => pair.elements * (errorOf(pair) > 0 ? 1e6 : 1);
    const layered = this.pairs.filter((pair) => pair.role !== LayerPlot.OUTSIDE);
    const roles = totals(layered, (pair) => pair.role, weigh).slice(0, LayerPlot.MOST_ROLES);
    const newRow = (label) => ({ label, cells: [] });
    const rows = new Map(roles.map(([role]) => [role, newRow(role)]));
    const [others, outside] = [newRow("other roles"), newRow(LayerPlot.OUTSIDE)];
    for (const pair of this.pairs) {
      const { cells } = pair.role === LayerPlot.OUTSIDE ? outside : (rows.get(pair.role) ?? others);
      const worst = cells[pair.column];
      if (!worst || errorOf(pair) > errorOf(worst)) cells[pair.column] = pair;
    }
    [...rows.values()].forEach((row, rank) => {
      const differs = row.cells.some((pair) => errorOf(pair) > 0);
      Object.assign(row, { joined: true, colour: differs ? seriesColour(rank) : theme.rest });
    });
    return [...rows.values(), others, outside].filter(({ cells }) => cells.length);
  }

  /** The logarithms of the smallest and the largest error that the scale covers. */
  findRange(rows) {
    const errors = rows.flatMap(({ cells }) => cells.map(this.options.errorOf));
    const logs = errors.filter((error) => error > 0 && error < Infinity).map(Math.log10);
    if (!logs.length) return [-3, 0];
    const high = Math.max(...logs) + 0.05;
    const low = Math.max(Math.min(...logs) - 0.05, high - LayerPlot.MOST_DECADES);
    return [Math.min(low, high - 0.5), high];
  }

  paint() {
    const { PLOT, AXIS, CELL } = LayerPlot;
    const rows = this.findRows();
    this.canvas.style.height = `${PLOT + AXIS + rows.length * CELL}px`;
    const { context, width } = surface(this.canvas);
    [this.low, this.high] = this.findRange(rows);
    const widest = Math.max(...rows.map(({ label }) => context.measureText(label).width));
    this.left = Math.min(width / 2, Math.max(80, widest + 30));
    this.step = (width - this.left - 4) / this.columns.length;
    this.marks = [];
    this.drawScale(context, width);
    this.drawAxis(context);
    rows.toReversed().forEach((row) => this.drawLine(context, row));
    rows.forEach((row, index) => this.drawHeat(context, row, PLOT + AXIS + index * CELL));
    this.explainHeat();
  }

  explainHeat() {
    const errorAt = (level) => numberText(10 ** (this.low + level * (this.high - this.low)), 2);
    const entries = [];
    const differing = this.pairs.filter((pair) => this.options.errorOf(pair) > 0);
    if (differing.some((pair) => pair.isRounded)) {
      entries.push([LayerPlot.heat(0, theme.calm), errorAt(0)]);
      entries.push([LayerPlot.heat(1, theme.calm), errorAt(1), "as the dtype explains"]);
    }
    if (differing.some((pair) => !pair.isRounded)) {
      const levels = [0, 0.25, 0.5, 0.75, 1];
      entries.push(...levels.map((level) => [LayerPlot.heat(level), errorAt(level)]));
    }
    if (this.pairs.some((pair) => this.options.errorOf(pair) === Infinity)) {
      entries.push([theme.accent, "no measure", "other shapes, a NaN, or only zeros in the first"]);
    }
    showLegend([[theme.well, "equal"], ...entries]);
  }

  level(error) {
    return Math.max(0, (Math.log10(error) - this.low) / (this.high - this.low));
  }

  x(column) {
    return this.left + (column + 0.5) * this.step;
  }

  /** Equal tensors lie on a line below the scale, and those with no measure above it. */
  y(error) {
    const [top, bottom] = [20, LayerPlot.PLOT - 30];
    if (error === 0) return bottom + 22;
    return error === Infinity ? top - 14 : bottom - this.level(error) * (bottom - top);
  }

  static heat(level, colours = theme.heat) {
    const place = Math.min(level, 0.9999) * (colours.length - 1);
    const [from, to] = colours.slice(Math.floor(place));
    const channel = (colour, at) => parseInt(colour.slice(at, at + 2), 16);
    const mixed = (at) => channel(from, at) + (place % 1) * (channel(to, at) - channel(from, at));
    return `rgb(${[1, 3, 5].map((at) => Math.round(mixed(at))).join(" ")})`;
  }

  drawScale(context, width) {
    const ticks = [0];
    const factors = this.high - this.low > 3 ? [1] : [1, 2, 5];
    for (let power = Math.floor(this.low); power <= this.high; power++) {
      const within = (error) => Math.log10(error) >= this.low && Math.log10(error) <= this.high;
      ticks.push(...factors.map((factor) => factor * 10 ** power).filter(within));
    }
    context.textAlign = "right";
    for (const error of ticks) {
      const y = Math.round(this.y(error));
      fillBox(context, theme.line, this.left, y, width, 1);
      context.fillStyle = theme.quiet;
      context.fillText(error ? numberText(error) : "equal", this.left - 10, y);
    }
  }

  drawAxis(context) {
    const every = Math.ceil(26 / this.step);
    context.textAlign = "center";
    let first = 0;
    this.columns.forEach(({ stack, layer, pairs }, column) => {
      context.fillStyle = theme.quiet;
      if ((column - first) % every === 0 && (stack !== null || pairs.length === 1)) {
        // A name that is cut to a few letters says nothing, and the tooltip has all of it.
        const label = stack === null ? withoutWeight(layer) : layer;
        const fits = stack !== null || context.measureText(label).width <= this.step - 4;
        if (fits) context.fillText(label, this.x(column), LayerPlot.PLOT + 10);
      }
      if (this.columns[column + 1]?.stack === stack) return;
      const [left, span] = [this.x(first - 0.5), (column + 1 - first) * this.step];
      const name = stack === null ? "others" : stack.replace(/[./_]$/, "");
      context.fillStyle = theme.text;
      context.fillText(fitted(context, name, span - 4), left + span / 2, LayerPlot.PLOT + 31);
      fillBox(context, theme.rest, left + 1, LayerPlot.PLOT + 20, span - 2, 1);
      first = column + 1;
    });
  }

  drawLine(context, { cells, joined, colour = theme.rest }) {
    const { errorOf } = this.options;
    const radius = Math.min(3.5, Math.max(1.5, this.step / 4));
    context.strokeStyle = colour;
    context.lineWidth = 1.5;
    cells.forEach((pair, column) => {
      const [x, y] = [this.x(column), this.y(errorOf(pair))];
      const before = cells[column - 1];
      if (joined && before && this.columns[column - 1].stack === this.columns[column].stack) {
        context.beginPath();
        context.moveTo(this.x(column - 1), this.y(errorOf(before)));
        context.lineTo(x, y);
        context.stroke();
      }
      context.fillStyle = errorOf(pair) === Infinity ? theme.bad : colour;
      context.beginPath();
      context.arc(x, y, radius, 0, 2 * Math.PI);
      context.fill();
      this.marks.push({ pair, holds: (px, py) => Math.hypot(px - x, py - y) <= radius + 2 });
    });
  }

  drawHeat(context, { label, cells, colour = theme.rest }, top) {
    const { CELL } = LayerPlot;
    fillBox(context, colour, this.left - 18, top + 3, 9, 9);
    context.textAlign = "right";
    context.fillStyle = theme.text;
    context.fillText(fitted(context, label, this.left - 26), this.left - 24, top + CELL / 2);
    const gap = this.step > 8 ? 2 : 0;
    cells.forEach((pair, column) => {
      const [error, left] = [this.options.errorOf(pair), this.x(column - 0.5)];
      const special = error === 0 ? theme.well : error === Infinity ? theme.accent : null;
      const colours = pair.isRounded ? theme.calm : theme.heat;
      const heat = special ?? LayerPlot.heat(this.level(error), colours);
      fillBox(context, heat, left + gap / 2, top, this.step - gap, CELL - 2);
      this.marks.push({
        pair,
        holds: (x, y) => x >= left && x < left + this.step && y >= top && y < top + CELL,
      });
    });
  }
}

