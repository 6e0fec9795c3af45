"""Timing contenders against each other, and reporting the ratios."""

import mmap
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
PROGRAM = ROOT / "build" / "anyweights"

Command = Sequence[str | Path]

# A few rounds cannot tell apart contenders that differ by less than their times vary.
CLOSE_ROUNDS = 21


def wall_seconds(command: Command, status: int = 0) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False)
    seconds = time.perf_counter() - start
    if done.returncode != status:
        sys.exit(f"{command} exited with {done.returncode}: {done.stderr[-2000:].decode()}")
    return seconds


def peak_mib(command: Command) -> float:
    """The largest resident set of the whole process."""
    done = subprocess.run(["time", "-f", "%M", *command], capture_output=True, check=True)
    return int(done.stderr.splitlines()[-1]) / 1024


def warm_memory() -> None:
    """Touches and frees more memory than any contender needs.

    A virtual machine may hand memory back to its host two seconds after it is freed. Whoever is
    next to use it then waits for the host, which can triple a time at random.
    """
    with mmap.mmap(-1, 5 << 30, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        np.frombuffer(memory, np.uint8)[:: mmap.PAGESIZE] = 1


def race(
    contenders: Mapping[str, Callable[[], float]], rounds: int, hungry: bool = True
) -> dict[str, float]:
    """The median of each. They take turns, after a warm-up, so that drift hits all alike.

    `hungry` contenders fill gigabytes of memory or of the page cache.
    """
    results: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + rounds):
        for name, contender in contenders.items():
            if hungry:
                warm_memory()
            results[name].append(contender())
    return {name: statistics.median(values[1:]) for name, values in results.items()}


def seconds_text(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


class Report:
    """Prints rows as they come, and remembers whether any missed its target."""

    def __init__(self) -> None:
        self.missed = False

    def table(self, title: str, *columns: str) -> None:
        headings = [*(columns or ("Work", "anyweights", "Peer", "Ratio")), "Target"]
        print(f"\n### {title}\n\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")

    def row(self, cells: Sequence[str], target: str = "", met: bool = True) -> None:
        self.missed |= not met
        print(
            "|", " | ".join([*cells, target if met else f"{target}: **MISSED**"]), "|", flush=True
        )

    def at_most(self, work: str, ours: float, peer: str, theirs: float, most: float) -> None:
        cells = [
            work,
            seconds_text(ours),
            f"{peer}: {seconds_text(theirs)}",
            f"{ours / theirs:.2f}x the time",
        ]
        self.row(cells, f"at most {most:g}x", ours <= most * theirs)

    def faster(self, work: str, ours: float, peer: str, theirs: float, least: float) -> None:
        cells = [
            work,
            seconds_text(ours),
            f"{peer}: {seconds_text(theirs)}",
            f"{theirs / ours:.2f}x faster",
        ]
        self.row(cells, f"at least {least:g}x", theirs >= least * ours)

    def memory(self, work: str, ours: float, most: int, peer: str = "") -> None:
        cells = [f"peak memory, {work}", f"{ours:.0f} MiB", peer, ""]
        self.row(cells, f"at most {most} MiB", ours <= most)
