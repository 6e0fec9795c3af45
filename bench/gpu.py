"""Checks the values that anyweights loads to a GPU, and times that against other loaders.

    python gpu.py                          # 2 GiB models, to the first CUDA device
    python gpu.py --device cpu --mib 4     # a quick run of the script itself, with no GPU

This file stands alone: copy it to a machine that has anyweights, torch and safetensors.
fastsafetensors and runai-model-streamer are timed too if they are installed.

The exit status is 1 if a value is wrong or a target is missed, and 77 if there is no CUDA device.
"""

import os
import sys

# bench/statistics.py, beside this file, would hide the standard library's module.
if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]

import argparse
import importlib
import importlib.util
import inspect
import io
import multiprocessing
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import anyweights
import anyweights.safetensors.torch
import safetensors.torch
import torch

Tensors = Mapping[str, Any]

MIB = 1 << 20
NO_DEVICE = 77
# No loader can beat the link, so one that comes this close to it has met every target.
SHARE_OF_LINK = 0.9
# More than anyweights' ring of pinned buffers holds, so that each buffer is used again.
LARGEST_CHECKED_MIB = 130
DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float8_e4m3fn, torch.float8_e5m2, torch.float16, torch.bfloat16),
    *(torch.float32, torch.float64),
]
SHAPES = [(), (0, 3), (1,), (31, 41), (3, 5, 1021)]


def synchronize(device: str) -> None:
    if device != "cpu":
        torch.cuda.synchronize(device)


def print_table(title: str, *headings: str) -> None:
    print(f"\n### {title}\n\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


# Values


class WrongValue(Exception):
    pass


def random_bits(dtype: Any, shape: tuple[int, ...]) -> Any:
    if dtype == torch.bool:
        return torch.rand(shape) > 0.5
    tensor = torch.empty(shape, dtype=dtype)
    tensor.view(-1).view(torch.uint8).random_(256)
    return tensor


def bits_of(tensor: Any) -> Any:
    dense = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    return dense.view(-1).view(torch.uint8)


def require_same(found: Tensors, expected: Tensors, device: str) -> None:
    """The same names, dtypes, shapes and bits, with every tensor on `device`."""
    if set(found) != set(expected):
        raise WrongValue(f"only one side has {sorted(set(found) ^ set(expected))}")
    for name, wanted in expected.items():
        tensor = found[name]
        if tensor.device != torch.device(device):
            raise WrongValue(f"{name} is on {tensor.device}")
        if (tensor.dtype, tensor.shape) != (wanted.dtype, wanted.shape):
            raise WrongValue(f"{name} is {tensor.dtype} of {list(tensor.shape)}")
        if not torch.equal(bits_of(tensor), bits_of(wanted)):
            raise WrongValue(f"{name} has other bits")
    if device != "cpu":
        # Torch hands this memory out again, and right values left in it would hide a lost copy.
        for tensor in found.values():
            tensor.zero_()


def blank_module(state: Tensors, device: str) -> Any:
    module = torch.nn.Module()
    for name, tensor in state.items():
        module.register_buffer(name, torch.zeros(tensor.shape, dtype=tensor.dtype, device=device))
    return module


def value_checks(folder: Path, device: str, mib: int) -> dict[str, Callable[[], None]]:
    """One for each way to load torch's tensors to a device. Each raises if it finds a fault."""
    state = {
        f"{str(dtype).removeprefix('torch.')}_{number}": random_bits(dtype, shape)
        for dtype in DTYPES
        for number, shape in enumerate(SHAPES)
    }
    state["large"] = random_bits(torch.uint8, (min(mib, LARGEST_CHECKED_MIB) * MIB + 13,))
    state["transposed"] = torch.randn(96, 71).t()
    state["tied"] = state["transposed"]
    matrix, part = state["transposed"], (slice(5, 40), slice(3, 10))

    checkpoint, plain = folder / "values.pt", folder / "values.safetensors"
    torch.save(state, checkpoint)
    safetensors.torch.save_file({name: t.contiguous().clone() for name, t in state.items()}, plain)
    same = partial(require_same, device=device)
    load = partial(anyweights.load, device=device)
    drop_in = anyweights.safetensors

    def ties() -> None:
        found = load(checkpoint)
        if found["tied"].data_ptr() != found["transposed"].data_ptr():
            raise WrongValue("the tied tensors have a copy each")

    def block_type() -> None:
        anyweights.save({"w": matrix}, path := folder / "values.gguf", quantize="Q8_0")
        same(load(path), anyweights.load(path))

    def damage() -> None:
        data = bytearray(checkpoint.read_bytes())
        data[data.index(state["large"][-64:].numpy().tobytes())] ^= 1
        (path := folder / "damaged.pt").write_bytes(data)
        try:
            load(path)
        except anyweights.CorruptError:
            return
        raise WrongValue("a flipped bit went unnoticed")

    def other_stream() -> None:
        with torch.cuda.stream(torch.cuda.Stream(device)):
            found = load(plain)
        same(found, state)
        synchronize(device)

    def opened() -> None:
        with anyweights.open(checkpoint, "torch", device=device) as model:
            same(dict(model), state)
            same({"w": model.slice("transposed")[part]}, {"w": matrix[part]})

    def load_file(backend: str) -> None:
        same(drop_in.torch.load_file(plain, device, backend=backend), state)

    def safe_open(backend: str) -> None:
        with drop_in.safe_open(plain, "pt", device, backend=backend) as file:
            same({name: file.get_tensor(name) for name in file.offset_keys()}, state)
            same({"w": file.get_slice("transposed")[part]}, {"w": matrix[part]})

    def load_model() -> None:
        module = blank_module(state, device)
        drop_in.torch.load_model(module, plain, device=device)
        same(module.state_dict(), state)

    def load_into(made_on: str) -> None:
        module = blank_module(state, made_on)
        importlib.import_module("anyweights.distributed").load_into(module, plain, device=device)
        same(module.state_dict(), state)

    checks: dict[str, Callable[[], None]] = {
        "`load` of a .pt": lambda: same(load(checkpoint), state),
        "`load` of safetensors": lambda: same(load(plain), state),
        "`load` of a file object": lambda: same(load(io.BytesIO(plain.read_bytes())), state),
        "`load(mmap=True)`": lambda: same(load(checkpoint, mmap=True), state),
        "`load(map_location=...)`": lambda: same(
            anyweights.load(checkpoint, map_location=device), state
        ),
        "`load(dtype=...)`": lambda: same(
            load(plain, select="tied", dtype="bf16"), {"tied": matrix.bfloat16()}
        ),
        "`load` of a GGUF in Q8_0": block_type,
        "`load` keeps tensors tied": ties,
        "`load` refuses a damaged file": damage,
        "`open`, whole tensors and slices": opened,
        "`load_model`": load_model,
        "`load_into` a model on the device": partial(load_into, device),
        "`load_into` a model on the meta device": partial(load_into, "meta"),
    }
    for backend in ("mmap", "pread"):
        checks[f"`load_file` with {backend}"] = partial(load_file, backend)
        checks[f"`safe_open` with {backend}, whole tensors and slices"] = partial(
            safe_open, backend
        )
    if device != "cpu":
        checks["`load` on another CUDA stream"] = other_stream
    return checks


def check_values(folder: Path, device: str, mib: int) -> bool:
    print_table(f"Values, in {len(DTYPES)} dtypes and odd sizes", "Entry point", "Result")
    all_right = True
    for title, check in value_checks(folder, device, mib).items():
        try:
            check()
            print_row(title, "right")
        except Exception as error:  # One run should show every fault.
            print_row(title, f"**WRONG**: {error!r}")
            all_right = False
    return all_right


# Speed


def load_with_fastsafetensors(path: str, device: str) -> Any:
    # Its tensors live in the loader's buffer, so the loader is kept in place of copies.
    file = importlib.import_module("fastsafetensors").fastsafe_open(path, device=device, nogds=True)
    return file, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def load_with_runai(path: str, device: str) -> Any:
    streamer = importlib.import_module("runai_model_streamer").SafetensorsStreamer().__enter__()
    streamer.stream_file(path)
    return streamer, {name: tensor.to(device) for name, tensor in streamer.get_tensors()}


def load_with_anyweights(path: str, device: str) -> Any:
    return anyweights.load(path, device=device)


def load_with_torch(path: str, device: str) -> Any:
    return torch.load(path, map_location=device, weights_only=True)


def read_file(path: str, device: str = "") -> None:
    """Reads from start to end on one thread, and keeps nothing."""
    buffer = bytearray(8 * MIB)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


Load = Callable[[str, str], Any]


class Peer(NamedTuple):
    load: Load
    suffix: str
    least_ratio: float
    """How many times faster than it anyweights must be."""


def installed_peers() -> dict[str, Peer]:
    load_file = safetensors.torch.load_file
    peers = {"safetensors": Peer(load_file, ".safetensors", 3)}
    if "backend" in inspect.signature(load_file).parameters:
        peers["safetensors pread"] = Peer(partial(load_file, backend="pread"), ".safetensors", 3)
    if importlib.util.find_spec("fastsafetensors"):
        peers["fastsafetensors"] = Peer(load_with_fastsafetensors, ".safetensors", 1)
    if importlib.util.find_spec("runai_model_streamer"):
        peers["runai-model-streamer"] = Peer(load_with_runai, ".safetensors", 1)
    return peers | {"`torch.load`": Peer(load_with_torch, ".pt", 3)}


class Run(NamedTuple):
    seconds: float
    bytes_from_disk: int


def drop_from_page_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())  # Dirty pages would stay.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_load(load: Load, path: Path, device: str, cold: bool) -> Run:
    # A tiny file first, so that imports and the start of CUDA are not timed.
    load(str(path.with_stem("tiny")), device)
    synchronize(device)
    if cold:
        drop_from_page_cache(path)
    else:
        read_file(str(path))
    blocks = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    start = time.perf_counter()
    loaded = load(str(path), device)
    synchronize(device)
    seconds = time.perf_counter() - start
    del loaded
    return Run(seconds, 512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - blocks))


def time_in_fresh_process(load: Load, path: Path, device: str, cold: bool) -> Run:
    """The process is forked from one that has done the slow imports, and has not started CUDA."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["anyweights.safetensors.torch", "safetensors.torch"])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(time_load, load, path, device, cold).result()


def link_speed(device: str, mib: int) -> float:
    """Bytes a second of the fastest of several copies from pinned memory to the device."""
    size = min(mib, 1024) * MIB
    source = torch.ones(size, dtype=torch.uint8, pin_memory=device != "cpu")
    target = torch.zeros(size, dtype=torch.uint8, device=device)
    times = []
    for _ in range(5):
        synchronize(device)
        start = time.perf_counter()
        target.copy_(source, non_blocking=True)
        synchronize(device)
        times.append(time.perf_counter() - start)
    return size / min(times)


def meets_target(ratio: float, least_ratio: float, share_of_link: float) -> bool:
    return ratio >= least_ratio or share_of_link >= SHARE_OF_LINK


def write_model(stem: Path, matrix: Any, count: int) -> None:
    state = {f"layers.{i}.weight": matrix.roll(i) for i in range(count)}
    safetensors.torch.save_file(state, stem.with_suffix(".safetensors"))
    torch.save(state, stem.with_suffix(".pt"))
    os.sync()


def race(model: Path, size: int, device: str, cold: bool, rounds: int, link: float) -> bool:
    """Prints a row for each peer, and returns whether all targets were met."""
    peers = installed_peers()
    contenders = {name: (peer.load, peer.suffix) for name, peer in peers.items()}
    contenders |= {suffix: (load_with_anyweights, suffix) for suffix in (".safetensors", ".pt")}
    runs: dict[str, list[Run]] = {name: [] for name in contenders}
    for _ in range(rounds):  # They take turns, so that drift hits all alike.
        for name, (load, suffix) in contenders.items():
            runs[name].append(time_in_fresh_process(load, model.with_suffix(suffix), device, cold))
    took = {name: statistics.median(run.seconds for run in each) for name, each in runs.items()}

    all_met = True
    for name, peer in peers.items():
        ours, theirs = took[peer.suffix], took[name]
        ratio, share = theirs / ours, size / ours / link
        target = f"{peer.least_ratio:g}x, or {SHARE_OF_LINK:.0%} of the link"
        if device == "cpu":
            target += ": not judged on the CPU"
        elif not meets_target(ratio, peer.least_ratio, share):
            target += ": **MISSED**"
            all_met = False
        print_row(
            f"{peer.suffix}, {'cold' if cold else 'warm'}",
            f"{ours * 1000:,.1f} ms, {size / ours / 1e9:.2f} GB/s",
            f"{share:.0%}",
            f"{name}: {theirs * 1000:,.1f} ms",
            f"{ratio:.2f}x",
            target,
        )
    return all_met


def print_disk_speed(path: Path, size: int) -> None:
    run = time_in_fresh_process(read_file, path, "cpu", cold=True)
    print(f"\nA plain read of the cold file, on one thread: {size / run.seconds / 1e9:.2f} GB/s.")
    if run.bytes_from_disk < size / 2:
        print("Little of it was counted as read from a disk, so the cold rows may be warm.")
        print("Give a --folder on a local disk, and not on tmpfs.")


def check_speed(folder: Path, device: str, mib: int, rounds: int) -> bool:
    link = link_speed(device, mib)
    way = "a copy within host memory" if device == "cpu" else "a pinned host-to-device copy"
    print(f"\nThe link, by {way}: {link / 1e9:.2f} GB/s.")
    write_model(folder / "tiny", torch.randn(4, 4), 1)
    # The second has the shape of Qwen3-30B-A3B's experts.
    matrices = [torch.randn(min(mib, 64) * 64, 4096), torch.randn(768, 2048).bfloat16()]
    all_met = True
    for matrix in matrices:
        count = max(1, mib * MIB // matrix.nbytes)
        size = count * matrix.nbytes
        write_model(model := folder / "model", matrix, count)
        print_table(
            f"{size // MIB:,} MiB in matrices of {matrix.nbytes // MIB} MiB",
            *("File, page cache", "anyweights", "Of the link", "Peer", "Speedup", "Target"),
        )
        for cold in (False, True):
            all_met &= race(model, size, device, cold, rounds, link)
        print_disk_speed(model.with_suffix(".safetensors"), size)
    return all_met


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return number


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N or cpu (default: cuda)")
    parser.add_argument("--mib", type=positive, default=2048, help="a model's size (default: 2048)")
    parser.add_argument("--rounds", type=positive, default=3, help="runs of each (default: 3)")
    parser.add_argument(
        "--folder", type=Path, default=Path(), help="the disk to work on; it needs twice --mib"
    )
    arguments = parser.parse_args()

    kind, _, number = arguments.device.partition(":")
    if arguments.device == "cpu":
        device, name = "cpu", "the CPU"
    elif kind != "cuda" or not (number or "0").isdecimal():
        parser.error("--device must be cuda, cuda:N or cpu")
    elif int(number or 0) >= torch.cuda.device_count():
        print(f"\nThere is no device {arguments.device}, so loading to it was not measured.")
        return NO_DEVICE
    else:
        device = f"cuda:{number or 0}"
        name = torch.cuda.get_device_name(device)

    print(f"\nTo {name}, with torch {torch.__version__} and safetensors {safetensors.__version__}.")
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory(prefix="bench-gpu-", dir=arguments.folder) as folder:
        right = check_values(Path(folder), device, arguments.mib)
        fast = check_speed(Path(folder), device, arguments.mib, arguments.rounds)
    return 0 if right and fast else 1


if __name__ == "__main__":
    sys.exit(main())
