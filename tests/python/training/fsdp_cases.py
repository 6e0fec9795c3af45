"""A file for each of twelve ranks, as verl saves them, beside the whole that they should give."""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import (
    DeviceMesh,
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    init_device_mesh,
)
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def network():
    layers = [torch.nn.Linear(6, 28), torch.nn.Linear(28, 5), torch.nn.BatchNorm1d(5)]
    return torch.nn.Sequential(*layers, torch.nn.Linear(5, 1))


def whole_of(state):
    return {k: v.full_tensor() if isinstance(v, DTensor) else v for k, v in state.items()}


def save(folder, state, whole=None):
    rank, size = dist.get_rank(), dist.get_world_size()
    whole = whole or whole_of(state)
    (folder / "actor").mkdir(exist_ok=True)
    torch.save(state, folder / f"actor/model_world_size_{size}_rank_{rank}.pt")
    torch.save(
        {"rng": torch.ones(2)}, folder / f"actor/extra_state_world_size_{size}_rank_{rank}.pt"
    )
    if rank == 0:
        torch.save(whole, folder / "expected.pt")


def case_fsdp(folder):
    save(folder, fully_shard(network()).state_dict())


def case_replicas_of_shards(folder):
    mesh = init_device_mesh("cpu", (2, 6), mesh_dim_names=("ddp", "fsdp"))
    save(folder, fully_shard(network(), mesh=mesh).state_dict())


def case_with_tensor_parallelism(folder):
    mesh = init_device_mesh("cpu", (3, 4), mesh_dim_names=("dp", "tp"))
    model = network()
    whole = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
    save(folder, fully_shard(model, mesh=mesh["dp"]).state_dict(), whole)


def case_placements(folder):
    grid = init_device_mesh("cpu", (3, 4))
    shuffled = DeviceMesh("cpu", torch.arange(12).view(4, 3).T)
    plans = {
        "grid": (torch.randn(7, 9), grid, [Shard(0), Shard(1)]),
        "twice": (torch.randn(29, 2).bfloat16(), grid, [Shard(0), Shard(0)]),
        "middle": (torch.randn(2, 5, 3), grid, [Replicate(), Shard(1)]),
        "shuffled": (torch.randn(8, 5), shuffled, [Shard(1), Shard(0)]),
        "scalar": (torch.tensor(2.5), grid, [Replicate(), Replicate()]),
        "nothing": (torch.zeros(0, 3), grid, [Shard(0), Replicate()]),
    }
    state = {name: distribute_tensor(*plan, src_data_rank=None) for name, plan in plans.items()}
    save(folder, state, {name: plan[0] for name, plan in plans.items()})


def case_partial_sums(folder):
    mesh = init_device_mesh("cpu", (12,))
    save(folder, {"sum": DTensor.from_local(torch.ones(3), mesh, [Partial()])})


def case_values_of_each_rank(folder):
    mesh = init_device_mesh("cpu", (2, 6), mesh_dim_names=("experts", "fsdp"))["fsdp"]
    shares = {"expert": torch.full((2,), float(dist.get_rank())), "copied": torch.ones(2)}
    state = {name: DTensor.from_local(share, mesh, [Shard(0)]) for name, share in shares.items()}
    # One rank in the middle differs, and only at the end.
    late = torch.zeros(2048)
    late[-1] = dist.get_rank() == 7
    state["late_expert"] = DTensor.from_local(late.clone(), mesh, [Shard(0)])
    save(folder, state | {"counter": torch.tensor(dist.get_rank()), "late": late})


def save_distributed(folder, **options):
    state = fully_shard(network()).state_dict()
    dcp.save({"model": state, "step": 3}, **options)
    whole = whole_of(state)
    if dist.get_rank() == 0:
        torch.save(
            {f"model.{name}": value for name, value in whole.items()}, folder / "expected.pt"
        )


def case_without_collectives(folder):
    save_distributed(folder, checkpoint_id=folder / "actor", use_collectives=False)


def case_compressed(folder):
    writer = dcp.FileSystemWriter(folder / "actor", _extensions=[ZStandard()])
    save_distributed(folder, storage_writer=writer)
