// The page of `diff --html`.

const STATUS_TEXTS = { equal: "equal", close: "within tolerance", shape: "shapes differ" };
const either = (a, b) => (a === b ? a : `${a} → ${b}`);

function pairFrom([name, dtype, shape, nameB, dtypeB, shapeB, status, mismatches, ...rest]) {
  const [maxError, relativeError, cosine, remark, isRounded] = rest;
  const verb = mismatches === 1 ? "differs" : "differ";
  const count = isRounded ? "rounded" : `${humanCount(mismatches)} ${verb}`;
  const differing = status === "different" && count;
  return {
    name,
    names: either(name, nameB),
    dtypes: either(dtype, dtypeB),
    shapes: either(shapeText(shape), shapeText(shapeB)),
    elements: shape.reduce((product, size) => product * size, 1),
    status,
    verdict: [differing || STATUS_TEXTS[status], remark].filter(Boolean).join(", "),
    maxError,
    relativeError,
    cosine,
    isRounded,
  };
}

function unpaired(names, verdict) {
  return names.map((name) => ({ name, names: name, dtypes: "", shapes: "", status: "", verdict }));
}

const pairs = data.pairs.map(pairFrom);
const alone = [
  ...unpaired(data.onlyInA, data.isSearch ? "not found" : "only in the first"),
  ...unpaired(data.onlyInB, data.isSearch ? "not found" : "only in the second"),
  ...unpaired(data.otherBytes, "no tensor, and not the same bytes"),
];
const agrees = ({ status }) => status === "equal" || status === "close";
const isMeasured = ({ maxError }) => Number.isFinite(maxError);
const changed = pairs
  .filter((pair) => isMeasured(pair) && pair.relativeError > 0)
  .sort((a, b) => compare(a.relativeError, b.relativeError));
const largestError = changed.findLast((pair) => pair.relativeError < Infinity)?.relativeError;

function showFacts() {
  const count = (status) => pairs.filter((pair) => pair.status === status).length;
  const differing = pairs.length - count("equal") - count("close");
  const unmeasured = pairs.filter((pair) => !isMeasured(pair)).length;
  const partners = alone.length
    ? `${grouped(alone.length)} with no partner`
    : "every tensor has a partner";
  const close = count("close") ? `, ${grouped(count("close"))} within tolerance` : "";
  if (data.isSearch) {
    const sought = counted(pairs.length + alone.length, "weight");
    addFact("Verdict", `${grouped(pairs.length)} found`, `of ${sought}, in the engine`);
    return;
  }
  if (data.same && data.notCompared.length) {
    addFact("Verdict", "Tensors agree", `${counted(data.notCompared.length, "file")} not compared`);
  } else if (data.same) {
    addFact("Verdict", "Same", partners, "good");
  } else if (!alone.length && pairs.every((pair) => agrees(pair) || pair.isRounded)) {
    addFact("Verdict", "Rounded", "no error is larger than its dtype explains");
  } else {
    addFact("Verdict", "Different", partners, "bad");
  }
  const [before, after] = data.sizes;
  addFact("Size", either(humanBytes(before), humanBytes(after)),
    before && before !== after ? `the second is ${percent(after / before)} of the first` : "of the tensors");
  addFact("Tensors that differ", `${grouped(differing)} of ${grouped(pairs.length)}`,
    `${grouped(count("equal"))} equal${close}`);
  if (changed.length) {
    const [median, worst] = [changed[changed.length >> 1], changed.at(-1)];
    const text = ({ relativeError: error }) => (error < 1e-3 ? numberText(error) : percent(error));
    addFact("Median relative error", text(median), "of the tensors that are not equal");
    addFact("Largest relative error", text(worst), worst.name);
  }
  if (unmeasured) {
    addFact("No measure", counted(unmeasured, "tensor"), "other shapes, or a stray NaN", "bad");
  }
}

function meter({ relativeError }) {
  if (!relativeError) return "";
  const bar = element("div", "meter");
  bar.style.width = `${100 * Math.min(1, relativeError / (largestError ?? 1))}%`;
  return bar;
}

function describe(pair) {
  const [relative, largest] = [numberText(pair.relativeError), numberText(pair.maxError)];
  const errors = `relative error ${relative}, largest ${largest}`;
  return [pair.names, `${pair.dtypes} ${pair.shapes}`, errors, pair.verdict];
}

showHeading(`${data.a} → ${data.b}`);
showFacts();

const verdictColumn = textColumn("status", 130, (pair) => pair.verdict);
const table = new Table(
  [...pairs, ...alone],
  [
    textColumn("name", 0, (pair) => pair.names),
    textColumn("dtype", 126, (pair) => pair.dtypes),
    textColumn("shape", 126, (pair) => pair.shapes),
    numberColumn("largest error", 104, (pair) => pair.maxError),
    numberColumn("cosine", 86, (pair) => pair.cosine, (cosine) => cosine?.toFixed(6) ?? "–"),
    numberColumn("relative error", 110, (pair) => pair.relativeError),
    { title: "", width: 80, cell: meter },
    { ...verdictColumn, cell: (pair) => element("span", agrees(pair) ? "good" : "", pair.verdict) },
  ],
  {
    textOf: (pair) => `${pair.names} ${pair.dtypes} ${pair.status} ${pair.verdict}`,
    notable: (pair) => !agrees(pair),
  },
);

let measure = byId("measure").value;
byId("measure").addEventListener("change", (event) => {
  measure = event.target.value;
  repaint();
});
byId("by-layer").hidden = !pairs.length;
if (pairs.length) {
  new LayerPlot(pairs, {
    errorOf: (pair) => (isMeasured(pair) ? (pair[measure] ?? Infinity) : Infinity),
    describe,
    enter: (pair) => table.search(pair.name),
  }).paint();
}
