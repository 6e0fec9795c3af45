"""Joining what DeepSpeed, FSDP and Orbax leave behind. Each model is of 2 GiB.

Run as a module, this writes those checkpoints, or runs a peer and prints its time.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from bench import workloads
from bench.measure import PROGRAM, ROOT, Command, Report, peak_mib, race, wall_seconds

RANKS = 8
SETTINGS = {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo"}
SETTINGS["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={RANKS}"


def network() -> Any:
    width = workloads.WIDTH
    return torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(workloads.LAYERS)))


def save_as_rank(rank: int, folder: Path) -> None:
    import deepspeed
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    with torch.device("meta"):
        sharded = fully_shard(network())
    for weight in sharded.to_empty(device="cpu").parameters():
        weight.data.to_local().normal_()
    torch.save(sharded.state_dict(), folder / f"fsdp/model_world_size_{RANKS}_rank_{rank}.pt")
    del sharded

    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
    zero = {"stage": 3, "reduce_bucket_size": 10**6, "sub_group_size": 10**7}
    config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": zero}
    with deepspeed.zero.Init(config_dict_or_path=config):
        model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    engine.save_checkpoint(folder / "zero")


def save_ranks(folder: Path) -> None:
    import deepspeed.comm.torch

    deepspeed.comm.torch.build_shm_op = lambda: None  # It would be compiled first.
    (folder / "fsdp").mkdir()
    torch.multiprocessing.start_processes(save_as_rank, (folder,), RANKS, start_method="fork")


def save_orbax(folder: Path) -> None:
    import jax
    import orbax.checkpoint as ocp

    mesh = jax.sharding.Mesh(jax.devices(), "rows")
    rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows"))
    tree = {name: jax.device_put(each.numpy(), rows) for name, each in workloads.state().items()}
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "orbax", tree)


def zero_to_fp32(folder: Path) -> Callable[[], object]:
    from deepspeed.utils.zero_to_fp32 import convert_zero_checkpoint_to_fp32_state_dict as convert

    return lambda: convert(folder / "zero", folder / "out", safe_serialization=True)


def restore_with_orbax(folder: Path) -> Callable[[], object]:
    import jax
    import numpy as np
    import orbax.checkpoint as ocp
    import safetensors.numpy

    def restore_and_save() -> None:
        checkpointer = ocp.PyTreeCheckpointer()
        tree = checkpointer.metadata(folder / "orbax").item_metadata.tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
        state = checkpointer.restore(folder / "orbax", restore_args=as_numpy)
        (folder / "out").mkdir()
        safetensors.numpy.save_file(state, folder / "out/model.safetensors")

    return restore_and_save


JOBS: dict[str, Callable[[Path], Callable[[], object]]] = {
    "ranks": lambda folder: partial(save_ranks, folder),
    "orbax": lambda folder: partial(save_orbax, folder),
    "zero_to_fp32": zero_to_fp32,
    "restore": restore_with_orbax,
}


def in_a_process(job: str, folder: Path) -> float:
    command: Command = [sys.executable, "-m", "bench.training", job, folder]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | SETTINGS, capture_output=True, text=True
    )
    if done.returncode != 0:
        sys.exit(done.stderr[-3000:])
    return float(done.stdout.split()[-1])


def run(report: Report, folder: Path, rounds: int) -> None:
    folder = folder.resolve()
    out = folder / "out"

    def removing(work: Callable[[], float]) -> float:
        seconds = work()
        shutil.rmtree(out)
        return seconds

    def contest(name: str, **peers: Callable[[], float]) -> dict[str, float]:
        ours: Command = [PROGRAM, "convert", folder / name, out]
        contenders = peers | {"ours": partial(wall_seconds, ours)}
        took = race({who: partial(removing, work) for who, work in contenders.items()}, rounds)
        return took | {"mib": removing(partial(peak_mib, ours))}

    for job, made in (("ranks", "zero"), ("orbax", "orbax")):
        if not (folder / made).exists():
            in_a_process(job, folder)
    os.sync()
    report.table("Training checkpoints")
    for name, work in (("zero", "ZeRO-3 of 8 ranks"), ("fsdp", "FSDP's files of 8 ranks")):
        peers = {"cp": partial(wall_seconds, ["cp", "-r", "--reflink=never", folder / name, out])}
        if name == "zero":
            peers["script"] = partial(in_a_process, "zero_to_fp32", folder)
        took = contest(name, **peers)
        report.at_most(f"{work} to safetensors", took["ours"], "`cp`", took["cp"], 1.3)
        if "script" in took:
            report.faster("the same", took["ours"], "`zero_to_fp32.py`", took["script"], 5)
        report.memory("the same", took["mib"], 128)
    took = contest("orbax", theirs=partial(in_a_process, "restore", folder))
    report.faster("Orbax to safetensors", took["ours"], "restore, then save", took["theirs"], 2)
    report.memory("the same", took["mib"], 256)


if __name__ == "__main__":
    prepared = JOBS[sys.argv[1]](Path(sys.argv[2]))
    start = time.perf_counter()
    prepared()
    print(time.perf_counter() - start)
