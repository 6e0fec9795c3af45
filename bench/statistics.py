"""`inspect --stats` against cat, and the web pages of a model with 100,000 tensors."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from bench import workloads
from bench.browser import Browser
from bench.measure import PROGRAM, Command, Report, peak_mib, race, seconds_text, wall_seconds

DTYPES = {"F32": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16}


def weights(dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """1 GiB, spread as trained weights are."""
    matrix = torch.randn(workloads.WIDTH, workloads.WIDTH).mul(0.02).to(dtype)
    return {f"layers.{i}.weight": matrix.roll(i) for i in range(2**30 // matrix.nbytes)}


def experts() -> dict[str, torch.Tensor]:
    return {
        f"layers.{i // 1000}.experts.{i % 1000 // 2}.{('up', 'down')[i % 2]}.weight": values.clone()
        for i, values in enumerate(torch.randn(100_000, 16, 16))
    }


def against_cat(report: Report, name: str, path: Path, rounds: int) -> None:
    commands: dict[str, Command] = {
        "cat": ["cat", path],
        "inspect --stats": [PROGRAM, "inspect", path, "--stats"],
        "verify --finite": [PROGRAM, "verify", path, "--finite"],
    }
    contenders = {key: partial(wall_seconds, command) for key, command in commands.items()}
    took = race(contenders, rounds, hungry=False)
    for work in ("inspect --stats", "verify --finite"):
        report.at_most(f"`{work}`, {name}", took[work], "`cat`", took["cat"], 3)
    report.memory(name, peak_mib(commands["inspect --stats"]), 128)


def seconds_of(work: Callable[[], None]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def pages(report: Report, folder: Path, rounds: int) -> None:
    model = workloads.write(folder / "experts.safetensors", experts)
    other = workloads.write(folder / "other-experts.safetensors", experts, seed=1)
    page = folder / "page.html"
    commands: dict[str, tuple[Command, int]] = {
        "inspect": ([PROGRAM, "inspect", model, "--html", page], 0),
        "diff": ([PROGRAM, "diff", model, other, "--html", page], 1),
    }
    report.table("Pages of 100,000 tensors", "Page", "Write", "Load", "Sort", "Filter", "Size")
    with Browser() as browser:
        contenders: dict[str, Callable[[], float]] = {
            "load": partial(seconds_of, partial(browser.open, page)),
            "sort": partial(seconds_of, partial(browser.point, "th:nth-child(6)", click=True)),
            "filter": partial(seconds_of, partial(browser.fill, "#filter", "experts.7 up")),
        }
        for name, command in commands.items():
            took = race({"write": partial(wall_seconds, *command), **contenders}, rounds, False)
            size = f"{page.stat().st_size / 1e6:.1f} MB"
            report.row([f"`{name} --html`", *map(seconds_text, took.values()), size])


def run(report: Report, folder: Path, rounds: int) -> None:
    report.table("Statistics")
    for name, dtype in DTYPES.items():
        path = workloads.write(folder / "statistics.safetensors", partial(weights, dtype))
        against_cat(report, name, path, rounds)
        path.unlink()
    pages(report, folder, rounds)
