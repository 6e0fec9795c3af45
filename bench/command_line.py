"""The program against cp, cat and a torch script, on a 2 GiB F32 checkpoint with a warm cache."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from bench import workloads
from bench.measure import PROGRAM, Command, Report, peak_mib, race, seconds_text, wall_seconds

MOST_MIB = 128
SCRIPT = """
import sys, torch, safetensors.torch
safetensors.torch.save_file(torch.load(sys.argv[1], weights_only=True), sys.argv[2])
"""


def writing(output: Path, measure: Callable[[Command], float], *command: str | Path) -> float:
    try:
        return measure([*command, output])
    finally:
        output.unlink()


def report_memory(report: Report, work: str, source: Path, *flags: str, peer: str = "") -> None:
    ours = writing(
        source.with_name("out.safetensors"), peak_mib, PROGRAM, "convert", *flags, source
    )
    report.memory(work, ours, MOST_MIB, peer)


def convert(report: Report, folder: Path, rounds: int) -> None:
    source = workloads.checkpoint(folder)
    timed = partial(writing, folder / "out.safetensors", wall_seconds)
    took = race(
        {
            "cp": partial(timed, "cp", "--reflink=never", source),
            "cp, offloaded": partial(timed, "cp", source),
            "plain": partial(timed, PROGRAM, "convert", source),
            "bf16": partial(timed, PROGRAM, "convert", "--dtype=bf16", source),
            "script": partial(timed, sys.executable, "-c", SCRIPT, source),
        },
        rounds,
    )
    cp = min(took["cp"], took["cp, offloaded"])
    work = ".pt to .safetensors, checksums checked"
    report.at_most(work, took["plain"], "`cp`", cp, 1.2)
    report.faster(work, took["plain"], "`torch.load` + `save_file`", took["script"], 4)
    report.at_most("the same with `--dtype bf16`", took["bf16"], "`cp`", cp, 1)

    script = writing(folder / "out.safetensors", peak_mib, sys.executable, "-c", SCRIPT, source)
    report_memory(report, "2 GiB", source, peer=f"the script: {script:,.0f} MiB")


def one_huge_tensor(report: Report, folder: Path) -> None:
    huge = workloads.write(folder / "huge.pt", lambda: {"w": torch.rand(2**15, 2**15)})
    report_memory(report, "one 4 GiB tensor", huge)
    huge.unlink()
    huge = workloads.write(folder / "huge.pt", lambda: {"w": torch.rand(2**15, 2**15).t()})
    report_memory(report, "one transposed 4 GiB tensor to bf16", huge, "--dtype=bf16")
    huge.unlink()


def diff(report: Report, folder: Path, rounds: int) -> None:
    first = workloads.checkpoint(folder)
    other = workloads.write(folder / "other.pt", workloads.state, seed=1)
    for work, second, status in [
        ("`diff` of the .pt and its safetensors", workloads.same_as_safetensors(folder), 0),
        ("`diff` of two .pt files, all values different", other, 1),
    ]:
        ours = partial(wall_seconds, [PROGRAM, "diff", first, second], status)
        took = race(
            {"cat": partial(wall_seconds, ["cat", first, second]), "diff": ours}, rounds, False
        )
        report.at_most(work, took["diff"], "`cat` of both", took["cat"], 2)
    other.unlink()


def inspect(report: Report, folder: Path, rounds: int) -> None:
    ours = partial(wall_seconds, [PROGRAM, "inspect", workloads.checkpoint(folder)])
    took = race({"true": partial(wall_seconds, ["/bin/true"]), "inspect": ours}, 20 * rounds, False)
    ratio = took["inspect"] / took["true"]
    peer = f"`/bin/true`: {seconds_text(took['true'])}"
    cells = ["`inspect`", seconds_text(took["inspect"]), peer, f"{ratio:.2f}x the time"]
    report.row(cells, "at most 5x, or 10 ms", ratio <= 5 or took["inspect"] <= 0.01)


def run(report: Report, folder: Path, rounds: int) -> None:
    report.table("Command line")
    convert(report, folder, rounds)
    diff(report, folder, rounds)
    inspect(report, folder, rounds)
    one_huge_tensor(report, folder)


def run_large(report: Report, folder: Path) -> None:
    report.table("Ten times the size")
    # Memory that was never written takes no room, so this needs no 20 GiB of it.
    large = workloads.write(folder / "large.pt", lambda: workloads.state(320, torch.empty))
    report_memory(report, "20 GiB", large)
