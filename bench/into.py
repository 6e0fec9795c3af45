"""1 GiB of new weights into an existing model, against cp."""

import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

from bench.formats import ARRAYS, CASES, script
from bench.measure import PROGRAM, Command, Report, peak_mib, race, wall_seconds

KERAS = """
import json, zipfile, h5py
with h5py.File(path + ".h5", "w") as file:
    file.update(arrays)
with zipfile.ZipFile(path, "w") as archive:
    archive.writestr("config.json", json.dumps({"class_name": "Sequential", "config": {}}))
    archive.write(path + ".h5", "model.weights.h5")
import os; os.remove(path + ".h5")"""

GGUF = """
import gguf
writer = gguf.GGUFWriter(path, "test")
for name, array in arrays.items():
    writer.add_tensor(name, array)
writer.write_header_to_file(); writer.write_kv_data_to_file(); writer.write_tensors_to_file()"""

WRITERS = {case.name: case.write for case in CASES}

# The other formats are copied as GGUF is: ranges are replaced, and nothing covers them.
MODELS: list[tuple[str, str, str, list[str]]] = [
    ("ONNX", "model.onnx", WRITERS["ONNX"], []),
    ("ONNX, to external data", "model.onnx", WRITERS["ONNX"], ["--external-data", "data"]),
    ("TensorFlow checkpoint", "model", WRITERS["TensorFlow checkpoint"], []),
    (".keras", "model.keras", KERAS, []),
    ("GGUF", "model.gguf", GGUF, []),
]


def compare(report: Report, name: str, model: Path, flags: list[str], rounds: int) -> None:
    weights, out = model.with_name("tuned.safetensors"), model.with_name("out")
    subprocess.run([PROGRAM, "convert", model, weights], capture_output=True, check=True)
    os.sync()
    commands: dict[str, Command] = {
        "cp": ["cp", "--reflink=never", weights, out],
        "cp, offloaded": ["cp", weights, out],
        "ours": [PROGRAM, "convert", weights, out / model.name, "--into", model, *flags],
    }

    def timed(command: Command) -> float:
        out.mkdir()
        seconds = wall_seconds(command)
        shutil.rmtree(out)
        return seconds

    took = race({key: partial(timed, command) for key, command in commands.items()}, rounds)
    report.at_most(name, took["ours"], "`cp`", min(took["cp"], took["cp, offloaded"]), 1.3)
    report.memory(name, peak_mib(commands["ours"]), 128)


def run(report: Report, folder: Path, rounds: int) -> None:
    report.table("Into an existing model")
    for name, file, write, flags in MODELS:
        model = folder / "into" / file
        model.parent.mkdir()
        subprocess.run(script(ARRAYS + write, model), capture_output=True, check=True)
        compare(report, name, model, flags, rounds)
        shutil.rmtree(model.parent)
