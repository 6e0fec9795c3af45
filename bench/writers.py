"""1 GiB of safetensors through each writer, against cp; and what --checksum and edit cost."""

import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

from bench.formats import ARRAYS, SAVE, script
from bench.measure import CLOSE_ROUNDS, PROGRAM, Command, Report, peak_mib, race, wall_seconds

WRITERS = {
    "safetensors": ["model.safetensors"],
    "safetensors with `--checksum`": ["model.safetensors", "--checksum"],
    "PyTorch": ["model.pt"],
    ".npz": ["model.npz"],
    "TensorFlow checkpoint": ["model.index"],
}


def run(report: Report, folder: Path, rounds: int) -> None:
    report.table("Writers")
    model, out = folder / "writers.safetensors", folder / "written"
    subprocess.run(script(ARRAYS + SAVE, model, model), capture_output=True, check=True)
    out.mkdir()
    os.sync()
    ours: dict[str, Command] = {
        name: [PROGRAM, "convert", model, out / file, *flags]
        for name, (file, *flags) in WRITERS.items()
    }
    ours["`edit --output`"] = [PROGRAM, "edit", model, "--set", "a=b", "--output", out / "edited"]
    copies: dict[str, Command] = {
        "cp": ["cp", "--reflink=never", model, out],
        "cp, offloaded": ["cp", model, out],
    }

    def clear() -> None:
        shutil.rmtree(out)
        out.mkdir()

    def timed(command: Command) -> float:
        seconds = wall_seconds(command)
        clear()
        return seconds

    took = race({name: partial(timed, line) for name, line in (copies | ours).items()}, rounds)
    for name, command in ours.items():
        report.at_most(name, took[name], "`cp`", min(took[copy] for copy in copies), 1.3)
        report.memory(name, peak_mib(command), 128)
        clear()
    plain, checked = "safetensors", "safetensors with `--checksum`"
    took = race({name: partial(timed, ours[name]) for name in (plain, checked)}, CLOSE_ROUNDS)
    report.at_most("`--checksum`", took[checked], "without it", took[plain], 1.1)
    model.unlink()
