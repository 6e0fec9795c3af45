/**
 * A table that sorts and filters. However many rows it has, only those in view are in the document.
 *
 * A column has a `title`, perhaps a `width`, `cell(row)`, which gives text or an element, and
 * `key(row)` if it sorts. `options` has `textOf(row)` for the filter, `notable(row)` for the check
 * box, and perhaps `choose(row)` for a click.
 */
class Table {
  static ROW_HEIGHT = 30;
  static ROWS_IN_VIEW = 16;
  static TALLEST = 5e6; // Browsers bound the height of an element.

  constructor(rows, columns, options) {
    Object.assign(this, { rows, columns, options, sorted: rows, scope: () => true });
    this.box = byId("table");
    this.body = element("tbody");
    this.spacer = element("div");
    this.headings = columns.map((column) => this.heading(column));
    const head = element("thead", "", element("tr", "", ...this.headings));
    this.box.append(element("table", "", head, this.body), this.spacer);
    this.box.addEventListener("scroll", () => this.paint());
    for (const id of ["filter", "only"]) byId(id).addEventListener("input", () => this.filter());
    byId("only-label").hidden = !rows.some(options.notable);
    painters.push(() => this.paint());
    this.filter();
  }

  heading(column) {
    const title = column.key ? element("button", "", column.title) : column.title;
    const heading = element("th", column.numeric ? "number" : "", title);
    if (column.width) heading.style.width = `${column.width}px`;
    if (column.key) heading.addEventListener("click", () => this.sort(column, heading));
    return heading;
  }

  /** Numbers start with the largest. Rows with no value come last either way. */
  sort(column, heading) {
    const before = heading.getAttribute("aria-sort");
    const descending = before ? before === "ascending" : Boolean(column.numeric);
    for (const other of this.headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const keyed = this.rows.map((row) => ({ row, key: column.key(row) ?? null }));
    const sign = descending ? -1 : 1;
    keyed.sort((a, b) => (a.key === null) - (b.key === null) || sign * compare(a.key, b.key));
    this.sorted = keyed.map(({ row }) => row);
    this.filter();
  }

  /** Shows only the rows that `scope(row)` accepts, whatever the filter says. */
  narrow(scope) {
    this.scope = scope;
    this.filter();
  }

  search(text) {
    byId("filter").value = text;
    this.filter();
  }

  filter() {
    const words = byId("filter").value.toLowerCase().split(/[\s*]+/).filter(Boolean);
    const onlyNotable = byId("only").checked;
    const { textOf, notable } = this.options;
    const matches = (row) => (word) => (row.searched ??= textOf(row).toLowerCase()).includes(word);
    this.shown = this.sorted.filter(
      (row) => this.scope(row) && (!onlyNotable || notable(row)) && words.every(matches(row)),
    );
    const [count, all] = [this.shown.length, this.rows.length];
    byId("shown").textContent = (count < all ? `${grouped(count)} of ` : "") + grouped(all);
    const inView = Math.min(count, Table.ROWS_IN_VIEW);
    this.range = Math.min((count - inView) * Table.ROW_HEIGHT, Table.TALLEST);
    this.spacer.style.height = `${this.range}px`;
    this.box.style.height = count > inView ? `${(inView + 1) * Table.ROW_HEIGHT}px` : "";
    this.box.scrollTop = 0;
    this.paint();
  }

  paint() {
    const outOfView = Math.max(0, this.shown.length - Table.ROWS_IN_VIEW);
    const first = Math.round(outOfView * Math.min(1, this.box.scrollTop / (this.range || 1)));
    const rows = this.shown.slice(first, first + Table.ROWS_IN_VIEW);
    this.body.replaceChildren(...rows.map((row) => this.line(row)));
  }

  line(row) {
    const cells = this.columns.map((column) => {
      const cell = element("td", column.numeric ? "number" : "", column.cell(row));
      cell.title = cell.textContent;
      return cell;
    });
    const line = element("tr", row === this.chosen ? "chosen" : "", ...cells);
    line.addEventListener("click", () => this.choose(row));
    return line;
  }

  choose(row) {
    if (!this.options.choose) return;
    this.chosen = row;
    this.options.choose(row);
    this.paint();
  }
}

function numberColumn(title, width, key, text = numberText) {
  return { title, width, key, numeric: true, cell: (row) => text(key(row)) };
}

function textColumn(title, width, cell) {
  return { title, width, cell, key: (row) => naturalKey(cell(row)) };
}

