"""--fit against llama-quantize with llama-imatrix: the KL divergence in no more bytes."""

from functools import partial
from pathlib import Path

from anyweights.calibrate import calibrate

from bench.divergence import CONTEXT
from bench.judge import CALIBRATION_CHUNKS, Judge, Result
from bench.llama import MOST_MIB
from bench.measure import PROGRAM, Command, Report, peak_mib, race, wall_seconds

MODELS = [
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "openai-community/gpt2",
]
MIXES = ["IQ2_M", "Q3_K_M", "Q4_K_M"]
THEIRS = "`llama-quantize`"
CALIBRATED = "`--fit`, calibrated"
WAYS = [THEIRS, "`--fit`, no matrix", "`--fit`, `llama-imatrix`", CALIBRATED]
STYLES = {THEIRS: "ks--", WAYS[1]: "x:", WAYS[2]: "^-.", CALIBRATED: "o-"}

Curves = dict[str, list[Result]]


def calibration_of(judge: Judge) -> Path:
    if not (path := judge.folder / "calibration.gguf").exists():
        calibrate(judge.source, judge.calibration, path, tokens=CALIBRATION_CHUNKS * CONTEXT)
    return path


def compare(report: Report, name: str, judge: Judge) -> Curves:
    curves: Curves = {way: [] for way in WAYS}
    matrices: list[Command] = [
        [],
        ["--imatrix", judge.importance()],
        ["--imatrix", calibration_of(judge)],
    ]
    for mix in MIXES:
        theirs = judge.theirs(mix)
        ours = [judge.ours("--fit", str(theirs.size), *flags) for flags in matrices]
        for way, result in zip(WAYS, [theirs, *ours], strict=True):
            curves[way].append(result)
        ratios = [result.divergence / theirs.divergence for result in ours]
        cells = [f"{r.divergence:.4f} ({x - 1:+.0%})" for r, x in zip(ours, ratios, strict=True)]
        fits = all(result.size <= theirs.size for result in ours)
        report.row(
            [name, f"{mix}, {theirs.size / 1e6:,.0f} MB", f"{theirs.divergence:.4f}", *cells],
            "no higher; no higher; 25% lower",
            fits and max(ratios) <= 1 and ratios[-1] <= 0.75,
        )
    return curves


def plot(models: dict[str, Curves], path: Path) -> None:
    from matplotlib import figure, rc_context, ticker

    page = figure.Figure((10, 3.6), layout="constrained")
    panels = page.subplots(1, len(models), squeeze=False)[0]
    for axes, (name, curves) in zip(panels, models.items(), strict=True):
        for way, style in STYLES.items():
            results = curves[way]
            sizes, values = [r.size / 1e6 for r in results], [r.divergence for r in results]
            axes.semilogy(sizes, values, style, label=way.replace("`", ""))
        axes.set(title=name, xlabel="MB")
        axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set(major_formatter="{x:g}", minor_formatter=ticker.NullFormatter())
    panels[0].set_ylabel("KL divergence")
    page.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fit"}):
        page.savefig(path, metadata={"Date": None})


def time_against_mixes(report: Report, judge: Judge, rounds: int) -> None:
    report.table("The time of `--fit`")
    out = judge.folder / "ours.gguf"
    convert: Command = [PROGRAM, "convert", judge.source, out]
    calibrated: Command = ["--imatrix", calibration_of(judge)]

    def fresh(*flags: str | Path) -> float:
        out.unlink(missing_ok=True)
        return wall_seconds([*convert, *flags])

    for way, matrix in (("calibrated", calibrated), ("with no matrix", [])):
        for mix in MIXES:
            fit = "--fit", str(judge.theirs(mix).size)
            flags = {"fit": fit, mix: ("--quantize", mix)}
            took = race({who: partial(fresh, *matrix, *own) for who, own in flags.items()}, rounds)
            report.at_most(f"{way}, at the size of {mix}", took["fit"], mix, took[mix], 2)
    report.memory("calibrated", peak_mib([*convert, *calibrated, *fit, "--force"]), MOST_MIB)


def run(report: Report, folder: Path, rounds: int) -> None:
    names = {name.partition("/")[2]: name for name in MODELS}
    judges = {short: Judge(name, folder / short) for short, name in names.items()}
    report.table("KL divergence in no more bytes", "Model", "Size", *WAYS)
    curves = {name: compare(report, name, judge) for name, judge in judges.items()}
    time_against_mixes(report, next(iter(judges.values())), min(rounds, 3))
    plot(curves, PROGRAM.with_name("fit.svg"))
