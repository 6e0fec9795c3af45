"""The Python package against safetensors, torch.load and other loaders, with a warm cache."""

import multiprocessing
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import safetensors.numpy

from bench import contenders, workloads
from bench.measure import CLOSE_ROUNDS, Report, race

LOADERS = ["fastsafetensors", "runai-model-streamer"]

# Every run has a fresh process, forked from one that has imported torch and nothing else. A
# library that was imported before the fork would take page faults that its users never see.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["torch"])


def _send(pipe: Connection, work: str, library: str, path: Path) -> None:
    pipe.send(contenders.measure(work, library, str(path)))


def measure(work: str, library: str, path: Path) -> contenders.Cost:
    receiver, sender = PROCESSES.Pipe(duplex=False)
    process = PROCESSES.Process(target=_send, args=(sender, work, library, path))
    process.start()
    sender.close()
    cost: contenders.Cost = receiver.recv()
    process.join()
    return cost


def seconds(work: str, library: str, path: Path) -> float:
    if work == "save":
        path.with_name("saved.safetensors").unlink(missing_ok=True)
    return measure(work, library, path).seconds


def many_tensors(folder: Path, count: int) -> Path:
    path = folder / f"{count}.safetensors"
    safetensors.numpy.save_file(
        {f"layers.{i}.weight": np.zeros(1, np.float32) for i in range(count)}, path
    )
    return path


def run(report: Report, folder: Path, rounds: int) -> None:
    def contest(title: str, work: str, path: Path, ours: str, peers: dict[str, float]) -> None:
        """`peers` gives how many times faster than each we must be."""
        racers = {library: partial(seconds, work, library, path) for library in [ours, *peers]}
        only_maps = "safetensors mmap" in peers and work != "columns"
        took = race(racers, CLOSE_ROUNDS, hungry=False) if only_maps else race(racers, rounds)
        for peer, least in peers.items():
            report.faster(title, took[ours], peer, took[peer], least)

    model = workloads.same_as_safetensors(folder)
    report.table("Python")
    contest(
        "`numpy.load_file`", "copy_numpy", model, "anyweights", {"safetensors": 4, "ztensor": 1}
    )
    contest(
        "`torch.load_file` with pread",
        "copy_torch",
        model,
        "anyweights pread",
        {"safetensors pread": 4} | dict.fromkeys(LOADERS, 1),
    )
    contest(
        "`load` of a .pt, checksums checked",
        "copy_pt",
        workloads.checkpoint(folder),
        "anyweights",
        {"torch.load": 4, "ztensor": 1},
    )
    contest(
        "zero-copy load, then a sum of every value",
        "map_and_sum",
        model,
        "anyweights",
        {"safetensors mmap": 1, "ztensor": 1},
    )
    for along in ("rows", "columns"):
        title = f"an eighth of the {along} of every tensor"
        contest(f"{title}, pread", along, model, "anyweights pread", {"safetensors pread": 5})
        contest(f"{title}, mmap", along, model, "anyweights mmap", {"safetensors mmap": 1})
    contest(
        "open and list 100,000 tensors",
        "list_names",
        many_tensors(folder, 100_000),
        "anyweights",
        {"safetensors": 3, "ztensor": 1},
    )

    million = many_tensors(folder, 1_000_000)
    ours, theirs = (
        measure("list_names", library, million).mib for library in ("anyweights", "safetensors")
    )
    cells = [
        "memory to open and list 1,000,000 tensors",
        f"{ours:.0f} MiB",
        f"safetensors: {theirs:,.0f} MiB",
        f"{ours / theirs:.2f}x",
    ]
    report.row(cells, "at most 0.5x", ours <= theirs / 2)

    contest("`save_file`", "save", model, "anyweights", {"safetensors": 1})
    ours, theirs = (
        measure("save", library, model).mib for library in ("anyweights", "safetensors")
    )
    report.row(
        ["memory added by `save_file`", f"{ours:.0f} MiB", f"safetensors: {theirs:.0f} MiB", ""],
        "no copy",
        ours < 16,
    )
