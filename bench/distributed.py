"""Loading into a sharded model, and consolidating a distributed checkpoint. All are of 2 GiB.

Run as a module, this starts a gloo group on loopback for one of the jobs below.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from anyweights.distributed import load_into
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

from bench import workloads
from bench.measure import PROGRAM, ROOT, Command, Report, peak_mib, race, wall_seconds, warm_memory

AXES = {"row": 0, "column": 1}

# It prints the time of the call alone, without that of importing torch.
TORCH_CONVERTER = """
import sys, time
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
start = time.perf_counter()
dcp_to_torch_save(*sys.argv[1:])
print(time.perf_counter() - start)"""


def sharded_model(axis: int = 0) -> Any:
    model = torch.nn.Module()
    with torch.device("meta"):
        model.layers = torch.nn.ModuleList(
            torch.nn.Linear(workloads.WIDTH, workloads.WIDTH) for _ in range(workloads.LAYERS)
        )
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    return fully_shard(model, mesh=mesh, shard_placement_fn=lambda p: Shard(min(axis, p.ndim - 1)))


def most_of_any_rank(value: float) -> float:
    values = torch.tensor(value, dtype=torch.float64)
    dist.all_reduce(values, dist.ReduceOp.MAX)
    return float(values)


def bytes_read() -> int:
    """By system calls. A file that was mapped instead would show as less than a share."""
    return int(Path("/proc/self/io").read_text().split()[1])


def count_reads(folder: Path, rounds: int) -> dict[str, float]:
    """Also leaves a distributed checkpoint of each sharding."""
    paths = {"safetensors": folder / "model.safetensors", ".pt": folder / "model.pt"}
    for name, axis in AXES.items():
        load_into(model := sharded_model(axis), folder / "model.pt")
        dcp.save(model.state_dict(), checkpoint_id=folder / name)
        paths[f"a checkpoint of {name} chunks"] = folder / name
    ratios = {}
    for name, axis in AXES.items():
        for label, path in paths.items():
            model = sharded_model(axis)
            before = bytes_read()
            load_into(model, path)
            ratio = (bytes_read() - before) / sum(p.to_local().nbytes for p in model.parameters())
            ratios[f"{name} shards from {label}"] = most_of_any_rank(ratio)
    return ratios


def load_then_shard(model: Any, path: Path) -> None:
    """The quickest way that starts from `torch.load`: each rank cuts out its own shards."""
    full = torch.load(path)
    state = {
        name: distribute_tensor(full[name], like.device_mesh, like.placements, src_data_rank=None)
        for name, like in model.state_dict().items()
    }
    model.load_state_dict(state, assign=True)


def time_loads(folder: Path, rounds: int) -> dict[str, float]:
    def timed(load: Callable[[Any, Path], object], axis: int) -> float:
        model = sharded_model(axis)
        dist.barrier()
        if dist.get_rank() == 0:
            warm_memory()
        dist.barrier()
        start = time.perf_counter()
        load(model, folder / "model.pt")
        return most_of_any_rank(time.perf_counter() - start)

    loaders: dict[str, Callable[[Any, Path], object]] = {
        "ours": load_into,
        "torch": load_then_shard,
    }
    contenders = {
        f"{who} {name}": partial(timed, load, axis)
        for name, axis in AXES.items()
        for who, load in loaders.items()
    }
    return race(contenders, rounds, hungry=False)


JOBS = {"reads": (count_reads, 4), "loads": (time_loads, 2)}


def run_rank(rank: int, store: str, name: str, folder: Path, rounds: int) -> None:
    job, size = JOBS[name]
    dist.init_process_group("gloo", f"file://{store}/store", rank=rank, world_size=size)
    result = job(folder, rounds)
    if rank == 0:
        print(json.dumps(result), flush=True)
    dist.destroy_process_group()


def in_a_group(name: str, folder: Path, rounds: int) -> dict[str, float]:
    # As torchrun sets them.
    settings = {"OMP_NUM_THREADS": "1", "LOCAL_WORLD_SIZE": str(JOBS[name][1])}
    environment = os.environ | settings | {"GLOO_SOCKET_IFNAME": "lo"}
    command: Command = [sys.executable, "-m", "bench.distributed", name, folder, str(rounds)]
    done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, check=True)
    return dict(json.loads(done.stdout))


def consolidate(report: Report, checkpoint: Path, rounds: int) -> None:
    out = checkpoint.with_name("consolidated")
    ours: Command = [PROGRAM, "convert", checkpoint, out]

    def time_ours() -> float:
        seconds = wall_seconds(ours)
        shutil.rmtree(out)
        return seconds

    def time_theirs() -> float:
        command: Command = [sys.executable, "-c", TORCH_CONVERTER, checkpoint, out]
        seconds = float(subprocess.run(command, capture_output=True, check=True).stdout)
        out.unlink()
        return seconds

    took = race({"ours": time_ours, "torch": time_theirs}, rounds)
    work = f"consolidating {checkpoint.name} chunks"
    report.faster(work, took["ours"], "`dcp_to_torch_save`", took["torch"], 3)
    report.memory(work, peak_mib(ours), 128)
    shutil.rmtree(out)


def run(report: Report, folder: Path, rounds: int) -> None:
    folder = folder.resolve()
    workloads.checkpoint(folder)
    workloads.same_as_safetensors(folder)
    report.table("Bytes read by the busiest of 4 ranks", "Work", "Of its share")
    for work, ratio in in_a_group("reads", folder, rounds).items():
        report.row([work, f"{ratio:.4f}x"], "at most 1.1x", 1 <= ratio <= 1.1)

    report.table("Distributed")
    took = in_a_group("loads", folder, rounds)
    for name in AXES:
        work, peer = f"`load_into` {name} shards, 2 ranks", "`torch.load`, then sharding"
        report.faster(work, took[f"ours {name}"], peer, took[f"torch {name}"], 3)
    for name in AXES:
        consolidate(report, folder / name, rounds)
        shutil.rmtree(folder / name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        arguments = temporary, sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
        processes = JOBS[sys.argv[1]][1]
        torch.multiprocessing.start_processes(run_rank, arguments, processes, start_method="fork")
