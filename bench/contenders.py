"""The contenders of the Python benchmarks.

Each prepares, which is not timed, and returns the work. Freeing its result is not timed either.
"""

import importlib
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import anyweights
import numpy as np
import torch

Work = Callable[[], Any]
EIGHTH = {"rows": np.s_[512:1024], "columns": np.s_[:, 512:1024]}


class Cost(NamedTuple):
    seconds: float
    mib: float
    """How much the peak memory grew."""


def api(library: str, module: str = "") -> Any:
    package = "anyweights.safetensors" if library.startswith("anyweights") else "safetensors"
    return importlib.import_module(package + module)


def backend_of(library: str) -> str:
    return "pread" if library.endswith("pread") else "mmap"


def start_torch_threads() -> None:
    """They can take longer to reach cores of their own than a zero-copy load takes."""
    values, end = torch.ones(1 << 20), time.perf_counter() + 0.1
    while time.perf_counter() < end:
        values.sum()


def copy_numpy(library: str, path: str) -> Work:
    if library == "ztensor":
        peer = importlib.import_module("ztensor.numpy")
        return lambda: peer.load_file(path, copy=True)
    module = api(library, ".numpy")
    return lambda: module.load_file(path)


def copy_torch(library: str, path: str) -> Work:
    if library == "fastsafetensors":
        peer = importlib.import_module("fastsafetensors")

        def load_fast() -> Any:
            # Its tensors live in the loader's buffer, so the loader is kept in place of copies.
            file = peer.fastsafe_open(path, device="cpu", nogds=True)
            return file, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118

        return load_fast
    if library == "runai-model-streamer":
        streamer = importlib.import_module("runai_model_streamer").SafetensorsStreamer().__enter__()

        def stream() -> Any:
            # The buffer is as large as the file, so its tensors need no copy either.
            streamer.stream_file(path)
            return dict(streamer.get_tensors())

        return stream
    module = api(library, ".torch")
    return lambda: module.load_file(path, backend=backend_of(library))


def copy_pt(library: str, path: str) -> Work:
    if library == "ztensor":
        return copy_numpy(library, path)
    importlib.import_module("anyweights._frameworks.torch")
    return lambda: (anyweights.load if library == "anyweights" else torch.load)(path)


def map_and_sum(library: str, path: str) -> Work:
    if library == "ztensor":
        peer = importlib.import_module("ztensor")

        def load() -> Any:
            return {tensor.name: torch.from_dlpack(tensor) for tensor in peer.open(path).values()}
    else:
        load = copy_torch(library, path)
    start_torch_threads()

    def work() -> Any:
        tensors = load()
        return tensors, [tensor.sum() for tensor in tensors.values()]

    return work


def eighth(library: str, path: str, along: str) -> Work:
    """Each part ends up contiguous and is read once, as when a rank takes its shard."""
    package = api(library)
    api(library, ".torch")
    start_torch_threads()

    def work() -> Any:
        file = package.safe_open(path, "pt", backend=backend_of(library))
        slices = [file.get_slice(name) for name in file.offset_keys()]
        parts = [
            s[EIGHTH[along if len(s.get_shape()) == 2 else "rows"]].contiguous() for s in slices
        ]
        return file, parts, [part.sum() for part in parts]

    return work


def list_names(library: str, path: str) -> Work:
    if library == "ztensor":
        peer = importlib.import_module("ztensor")
        return lambda: (source := peer.open(path), list(source))
    package = api(library)
    return lambda: (file := package.safe_open(path, "np"), file.keys())


def save(library: str, path: str) -> Work:
    module = api(library, ".torch")
    tensors = {
        name: tensor.clone()
        for name, tensor in api("safetensors", ".torch").load_file(path).items()
    }
    return lambda: module.save_file(tensors, Path(path).with_name("saved.safetensors"))


WORKS: dict[str, Callable[[str, str], Work]] = {
    **{
        work.__name__: work
        for work in (copy_numpy, copy_torch, copy_pt, map_and_sum, list_names, save)
    },
    "rows": lambda library, path: eighth(library, path, "rows"),
    "columns": lambda library, path: eighth(library, path, "columns"),
}


def peak_mib() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(name: str, library: str, path: str) -> Cost:
    work = WORKS[name](library, path)
    Path("/proc/self/clear_refs").write_text("5")  # Starts the peak afresh.
    before = peak_mib()
    start = time.perf_counter()
    result = work()
    cost = Cost(time.perf_counter() - start, peak_mib() - before)
    del result
    return cost
