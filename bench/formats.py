"""1 GiB in each of four formats to safetensors, against cp and the library of the format."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.measure import PROGRAM, Command, Report, peak_mib, race, wall_seconds

# Every script runs in a process of its own, with the path of the model in `path`.
ARRAYS = """
import numpy as np
random = np.random.default_rng(0)
arrays = {f"w{i}": random.random((4096, 4096), np.float32) for i in range(16)}
"""
SAVE = "\nimport safetensors.numpy; safetensors.numpy.save_file(arrays, sys.argv[2])"


@dataclass(frozen=True)
class Case:
    name: str
    file: str
    library: str
    write: str
    read: str


CASES = [
    Case(
        "ONNX",
        "model.onnx",
        "onnx",
        """
import onnx
weights = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], weights)), path)""",
        """
import onnx
arrays = {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}""",
    ),
    Case(
        ".h5",
        "model.h5",
        "h5py",
        """
import h5py
with h5py.File(path, "w") as file:
    file.update(arrays)""",
        """
import h5py
arrays = {name: dataset[()] for name, dataset in h5py.File(path).items()}""",
    ),
    Case(
        "TensorFlow checkpoint",
        "model",
        "tensorflow",
        """
import tensorflow as tf
tf.train.Checkpoint(**{name: tf.Variable(array) for name, array in arrays.items()}).write(path)""",
        """
import tensorflow as tf
reader = tf.train.load_checkpoint(path)
names = [name for name in reader.get_variable_to_shape_map() if name[0] == "w"]
arrays = {name: reader.get_tensor(name) for name in names}""",
    ),
    Case(
        ".npz",
        "model.npz",
        "numpy",
        "np.savez(path, **arrays)",
        "import numpy as np; arrays = dict(np.load(path))",
    ),
]


def script(code: str, *arguments: Path) -> Command:
    return [sys.executable, "-c", "import sys; path = sys.argv[1]\n" + code, *arguments]


def compare(report: Report, case: Case, folder: Path, rounds: int) -> None:
    folder.mkdir()
    model = folder / case.file
    subprocess.run(script(ARRAYS + case.write, model), capture_output=True, check=True)
    os.sync()
    largest = max(folder.iterdir(), key=lambda path: path.stat().st_size)
    out = folder / "out.safetensors"
    commands: dict[str, Command] = {
        "cp": ["cp", "--reflink=never", largest, out],
        "cp, offloaded": ["cp", largest, out],
        "ours": [PROGRAM, "convert", model, out],
        "script": script(case.read + SAVE, model, out),
    }

    def timed(command: Command) -> float:
        seconds = wall_seconds(command)
        out.unlink()
        return seconds

    took = race({name: partial(timed, command) for name, command in commands.items()}, rounds)
    report.at_most(case.name, took["ours"], "`cp`", min(took["cp"], took["cp, offloaded"]), 1.3)
    report.faster(case.name, took["ours"], f"`{case.library}` + `save_file`", took["script"], 1)
    ours = peak_mib(commands["ours"])
    report.memory(case.name, ours, 128, f"the script: {peak_mib(commands['script']):,.0f} MiB")
    shutil.rmtree(folder)


def run(report: Report, folder: Path, rounds: int) -> None:
    report.table("Other formats")
    for case in CASES:
        compare(report, case, folder / case.library, rounds)
