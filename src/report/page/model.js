// The page of `inspect --html`.

function valuesFrom([count, zeros, nans, infinities, min, max, mean, deviation, ...histogram]) {
  const [start, width, bins] = histogram;
  return { count, zeros, nans, infinities, min, max, mean, deviation, start, width, bins };
}

const tensors = data.tensors.map(([name, dtype, shape, bytes, tiedTo, values]) => ({
  name,
  dtype,
  shape,
  bytes,
  tiedTo,
  elements: shape.reduce((product, size) => product * size, 1),
  role: withoutWeight(placeOf(name).role),
  values: values && valuesFrom(values),
}));
const stored = tensors.filter((tensor) => tensor.tiedTo === null);
const described = stored.filter((tensor) => tensor.values);
const sumOf = (items, weigh) => items.reduce((sum, item) => sum + weigh(item), 0);
const bytesOf = (tensor) => tensor.bytes;
const totalBytes = sumOf(stored, bytesOf);
const notFinite = ({ values }) => (values ? values.nans + values.infinities : null);

function showFacts() {
  const parameters = sumOf(stored, (tensor) => tensor.elements) + data.packedParameters;
  const tied = tensors.length - stored.length;
  const dtypes = totals(stored, (tensor) => tensor.dtype, bytesOf).map(([dtype]) => dtype);
  const bits = parameters ? `${numberText((8 * totalBytes) / parameters)} bits a parameter` : "";
  addFact("Format", data.format, data.layout || dtypes.join(", "));
  addFact("Parameters", humanCount(parameters),
    `in ${counted(tensors.length, "tensor")}${tied ? `, ${grouped(tied)} of them tied` : ""}`);
  addFact("Size", humanBytes(totalBytes), bits);

  const broken = described.filter(notFinite).length;
  const unread = stored.length - described.length;
  const zeros = sumOf(described, ({ values }) => values.zeros);
  const count = sumOf(described, ({ values }) => values.count);
  if (broken) addFact("Values", "NaN or infinity", `in ${counted(broken, "tensor")}`, "bad");
  else if (!count) addFact("Values", "Not read", "");
  else if (unread) addFact("Values", "Finite where read", `${counted(unread, "tensor")} not read`);
  else addFact("Values", "All finite", `${percent(zeros / count)} are zero`, "good");

  const risks = data.scans.filter((scan) => scan.findings.length);
  const findings = sumOf(risks, (scan) => scan.findings.length);
  const verdict = (risks[0] ?? data.scans[0])?.verdict ?? "nothing to scan";
  addFact("Scan", verdict[0].toUpperCase() + verdict.slice(1),
    findings ? counted(findings, "finding") : `in ${counted(data.scans.length, "file")}`,
    findings ? "bad" : "good");
}

function showEntries(id, entries, ifNone) {
  const MOST = 2000;
  const shown = entries.length ? entries.slice(0, MOST) : [[ifNone, ""]];
  if (entries.length > MOST) shown.push([`and ${grouped(entries.length - MOST)} more`, ""]);
  for (const [key, text, tone] of shown) {
    byId(id).append(element("dt", "", key), element("dd", tone, text));
  }
}

// Histograms. Heights are logarithmic, or the long tails of trained weights would leave one spike.

function drawBins(context, bins, colour, width, height, gap) {
  const tallest = Math.log1p(Math.max(...bins));
  const step = width / bins.length;
  bins.forEach((count, bin) => {
    const size = (height * Math.log1p(count)) / tallest;
    fillBox(context, colour, bin * step, height - size, step - gap, size);
  });
}

function smallHistogram(tensor) {
  if (!tensor.values) return element("span", "quiet", "no values");
  const canvas = element("canvas");
  const { context, width, height } = surface(canvas, 134, 20);
  const { bins } = tensor.values;
  const used = Math.min(width, 10 * bins.length);
  context.translate((width - used) / 2, 0);
  drawBins(context, bins, colourOf(tensor), used, height, 0.75);
  return canvas;
}

const edgeText = ({ start, width }, bin) => numberText(start + bin * width, 7);

function paintDetail() {
  const { name, dtype, shape, values } = table.chosen ?? {};
  byId("detail").hidden = !values;
  if (!values) return;
  byId("detail-name").textContent = name;
  byId("detail-text").textContent = [
    `${dtype} ${shapeText(shape)}`,
    `from ${numberText(values.min, 7)} to ${numberText(values.max, 7)}`,
    `mean ${numberText(values.mean, 7)}`,
    `deviation ${numberText(values.deviation, 7)}`,
    counted(values.zeros, "zero"),
    counted(values.nans, "NaN"),
    counted(values.infinities, "infinite value"),
    "heights are logarithmic",
  ].join(" · ");
  const { context, width, height } = surface(byId("histogram"));
  const count = values.bins.length;
  drawBins(context, values.bins, colourOf(table.chosen), width, height - 20, 2);
  context.fillStyle = theme.quiet;
  for (let bin = 0; bin < count; bin += Math.ceil((90 * count) / width)) {
    context.fillText(edgeText(values, bin), (bin * width) / count, height - 8);
  }
}

addTooltip(byId("histogram"), (x) => {
  const { values } = table.chosen;
  const bin = Math.floor((x / byId("histogram").clientWidth) * values.bins.length);
  if (!(bin in values.bins)) return null;
  const range = `${edgeText(values, bin)} ≤ x < ${edgeText(values, bin + 1)}`;
  return [counted(values.bins[bin], "value"), range];
});

// Colours go to the roles or dtypes that take the most bytes.

let colourOf;

function chooseColours() {
  const field = byId("colouring").value;
  const largest = totals(stored, (tensor) => tensor[field], bytesOf)
    .filter(([, bytes]) => field === "dtype" || bytes > totalBytes / 2000)
    .slice(0, theme.series.length);
  const ranks = new Map(largest.map(([key], rank) => [key, rank]));
  colourOf = (tensor) => seriesColour(ranks.get(tensor[field]));
  const rest = totalBytes - sumOf(largest, ([, bytes]) => bytes);
  const entry = (colour, key, bytes) => [colour, key, percent(bytes / totalBytes)];
  const entries = largest.map(([key, bytes], rank) => entry(seriesColour(rank), key, bytes));
  if (rest) entries.push(entry(theme.rest, "others", rest));
  showLegend(totalBytes ? entries : []);
}

function describe({ isLeaf, prefix, bytes, tensors: [first, ...others] }) {
  const size = `${humanBytes(bytes)}, ${percent(bytes / totalBytes)} of the model`;
  if (isLeaf) return [first.name, `${first.dtype} ${shapeText(first.shape)}`, size];
  return [`${prefix}*`, counted(1 + others.length, "tensor"), size];
}

function columns() {
  const statistic = (title, field) => numberColumn(title, 82, ({ values }) => values?.[field]);
  const share = ({ values }) => (values?.count ? values.zeros / values.count : null);
  const orDash = (text) => (value) => (value === null ? "–" : text(value));
  const alarm = (count) => element("span", count ? "bad" : "quiet", grouped(count));
  const size = (tensor) =>
    tensor.tiedTo === null ? humanBytes(tensor.bytes) : element("span", "quiet", "tied");
  const always = [
    textColumn("name", 0, (tensor) => tensor.name),
    textColumn("dtype", 70, (tensor) => tensor.dtype),
    { title: "shape", width: 116, cell: (row) => shapeText(row.shape), key: (row) => row.elements },
    { ...numberColumn("size", 76, bytesOf), cell: size },
  ];
  if (!described.length) return always;
  return [
    ...always,
    ...["min", "max", "mean", "deviation"].map((field) => statistic(field, field)),
    numberColumn("zeros", 68, share, orDash(percent)),
    numberColumn("NaN, inf", 76, notFinite, orDash(alarm)),
    { title: "histogram (log)", width: 150, cell: smallHistogram },
  ];
}

showHeading(data.path);
showFacts();
showEntries("metadata", data.metadata, "None");
showEntries("scans", data.scans.flatMap(({ path, verdict, findings }) =>
  [[path, verdict, findings.length ? "bad" : "good"], ...findings]), "Nothing to scan");
chooseColours();
painters.push(chooseColours);
byId("colouring").addEventListener("change", repaint);

const table = new Table(tensors, columns(), {
  textOf: (tensor) => `${tensor.name} ${tensor.dtype}`,
  notable: notFinite,
  choose: paintDetail,
});
painters.push(paintDetail);

new Treemap(stored.filter(bytesOf), {
  colourOf: (tensor) => colourOf(tensor),
  describe,
  enter(branch) {
    if (branch.isLeaf) table.choose(branch.tensors[0]);
    else table.narrow((tensor) => !branch.parent || tensor.name.startsWith(branch.prefix));
  },
}).paint();
