// What both pages use. Text from the model reaches the document only through `element` and
// `textContent`, so it is never parsed as markup.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// Numbers, as the command line writes them.

const groupedFormat = new Intl.NumberFormat("en-US");
const grouped = (count) => groupedFormat.format(count);
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const shapeText = (shape) => `[${shape.join(", ")}]`;

function scaled(number, units) {
  let unit = 0;
  for (; number >= 999.5 && unit + 1 < units.length; unit++) number /= 1000;
  return (unit === 0 || number >= 999.5 ? Math.round(number) : number.toPrecision(3)) + units[unit];
}

const humanBytes = (bytes) => scaled(bytes, [" B", " kB", " MB", " GB", " TB", " PB", " EB"]);
const humanCount = (count) => scaled(count, ["", "K", "M", "B", "T"]);

function numberText(value, digits = 3) {
  if (value === null || value === undefined) return "–";
  if (!Number.isFinite(value)) return "∞";
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e6) return String(value);
  if (size < 1e-3 || size >= 1e6) return value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
  return String(Number(value.toPrecision(digits)));
}

const percent = (share) => (share > 0 && share < 1e-3 ? "<0.1%" : `${numberText(100 * share)}%`);

// Names.

/** A key by which "layer.2" sorts before "layer.10". */
const naturalKey = (name) => name.replace(/\d+/g, (digits) => digits.padStart(12, "0"));
const compare = (a, b) => (a < b ? -1 : a > b ? 1 : 0);

const LAYER_NUMBER = /(?<=^|[./_])\d+(?=$|[./_])/g;

/**
 * "h.3.mlp.experts.7.weight" lies in layer 3 of the stack "h.", where its role is
 * "mlp.experts.*.weight". A name with no number has no layer, and is its own role.
 */
function placeOf(name) {
  const at = name.search(LAYER_NUMBER);
  if (at < 0) return { stack: null, layer: null, role: name };
  const [, digits, rest] = /^(\d+).?(.*)$/s.exec(name.slice(at));
  const stack = name.slice(0, at);
  const saysEnough = /[^\d./_]/.test(withoutWeight(rest));
  const role = (saysEnough ? rest : name).replace(LAYER_NUMBER, "*");
  return { stack, layer: Number(digits), role };
}

const withoutWeight = (role) => role.replace(/[./](weight|kernel)$/, "");

/** The sums of `weigh(item)` for each `keyOf(item)`, as pairs, the largest first. */
function totals(items, keyOf, weigh) {
  const sums = new Map();
  for (const item of items) sums.set(keyOf(item), (sums.get(keyOf(item)) ?? 0) + weigh(item));
  return [...sums].sort((a, b) => b[1] - a[1]);
}

// The theme, and all that must be drawn again when it or the window changes.

const theme = {};
const painters = [];
const repaint = () => painters.forEach((paint) => paint());

function setTheme(dark) {
  document.documentElement.classList.toggle("dark", dark);
  const style = getComputedStyle(document.documentElement);
  const read = (name) => style.getPropertyValue(`--${name}`).trim();
  for (const name of ["card", "line", "well", "text", "quiet", "accent", "bad", "rest", "sans"]) {
    theme[name] = read(name);
  }
  for (const name of ["series", "heat", "calm"]) theme[name] = read(name).split(" ");
  theme.dark = dark;
  repaint();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
byId("theme").addEventListener("click", () => setTheme(!theme.dark));
addEventListener("resize", repaint);
setTheme(prefersDark.matches);

const seriesColour = (rank) => theme.series[rank] ?? theme.rest;

/** A cleared context whose unit is a CSS pixel. */
function surface(canvas, width = canvas.clientWidth, height = canvas.clientHeight) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `11px ${theme.sans}`;
  context.textBaseline = "middle";
  return { context, width, height };
}

/** `text`, with its start cut off if it is wider than `room`. */
function fitted(context, text, room) {
  if (context.measureText(text).width <= room) return text;
  let tail = text.slice(-Math.ceil(room / 3));
  while (tail && context.measureText(`…${tail}`).width > room) tail = tail.slice(1);
  return tail.length > 2 ? `…${tail}` : "";
}

function fillBox(context, colour, x, y, width, height, radius = 2) {
  context.fillStyle = colour;
  if (Math.min(width, height) <= 2 * radius) return context.fillRect(x, y, width, height);
  context.beginPath();
  context.roundRect(x, y, width, height, radius);
  context.fill();
}

// Parts of the page.

/** Shows the lines that `describe(x, y)` gives for the place of the pointer, if it gives any. */
function addTooltip(canvas, describe) {
  const tooltip = byId("tooltip");
  canvas.addEventListener("pointerleave", () => (tooltip.hidden = true));
  canvas.addEventListener("pointermove", (event) => {
    const lines = describe(event.offsetX, event.offsetY);
    tooltip.hidden = !lines;
    if (!lines) return;
    tooltip.replaceChildren(...lines.map((line) => element("div", "", line)));
    tooltip.style.left = "0";
    const within = (at, size, room) => `${at + 14 + size < room ? at + 14 : at - 8 - size}px`;
    tooltip.style.top = within(event.clientY, tooltip.offsetHeight, innerHeight);
    tooltip.style.left = within(event.clientX, tooltip.offsetWidth, innerWidth);
  });
}

function addFact(label, value, detail, tone = "") {
  const parts = [element("dt", "", label), element("dd", tone, value), element("dd", "", detail)];
  byId("facts").append(element("div", "", ...parts));
}

/** Each entry is a colour, a label and perhaps a remark. */
function showLegend(entries) {
  byId("legend").replaceChildren(
    ...entries.map(([colour, label, remark = ""]) => {
      const swatch = element("i");
      swatch.style.background = colour;
      return element("li", "", swatch, label, element("span", "quiet", remark));
    }),
  );
}

function showHeading(title) {
  document.title = byId("title").textContent = title;
  byId("notes").append(...data.notes.slice(0, 100).map((note) => element("li", "", note)));
}

