"""Draws docs/headlines.svg from the first table of docs/performance.md. It needs matplotlib.

usage: plot_headlines.py [OUTPUT], where the extension picks the format
"""

import sys
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).parents[1] / "docs"
BLUE, GREY = "#2a6fb5", "#57606a"


class Headline(NamedTuple):
    work: str
    peer: str
    speedup: str
    memory: str
    details: str


def headlines() -> list[Headline]:
    lines = (DOCS / "performance.md").read_text().replace("`", "").splitlines()
    table = list(takewhile(bool, dropwhile(lambda line: not line.startswith("|"), lines)))
    return [Headline(*(cell.strip() for cell in row.split("|")[1:-1])) for row in table[2:]]


def plot(rows: list[Headline], path: Path) -> None:
    from matplotlib import figure, rc_context

    page = figure.Figure((9, 0.3 * len(rows) + 0.6), layout="constrained")
    axes = page.subplots()
    speedups = [float(row.speedup.removesuffix("x")) for row in rows]
    bars = axes.barh([row.work for row in rows], speedups, height=0.65, color=BLUE)
    axes.bar_label(bars, [row.speedup for row in rows], padding=4, weight="bold")
    axes.bar_label(bars, [f"vs. {row.peer}" for row in rows], padding=48, color=GREY)
    axes.set(xlim=(0, 2.4 * max(speedups)), ylim=(len(rows) - 0.5, -0.5), xticks=[])
    axes.set_title("How many times faster anyweights is, on two cores", loc="left", size=11)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.tick_params(length=0)
    # Text stays text, which keeps the file small. With no date, the same table gives the same file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "anyweights"}):
        page.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    plot(headlines(), Path(sys.argv[1]) if len(sys.argv) > 1 else DOCS / "headlines.svg")
