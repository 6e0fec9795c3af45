"""Which part of a tensor this process holds."""

import os
from typing import Any

from torch.distributed.tensor import DTensor

from anyweights import _core
from anyweights._errors import UnsupportedError

Runs = list[range]
"""Indices along one dimension."""


def default_threads() -> int:
    """This process's part of the cores, among the ranks that torchrun started on its machine."""
    return max(1, _core.usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def local_part(tensor: Any) -> Any:
    return tensor._local_tensor if isinstance(tensor, DTensor) else tensor


def _chunk(runs: Runs, count: int, index: int) -> Runs:
    """One of the `count` parts that `torch.chunk` makes. The last ones may be short or empty."""
    size = -(-sum(map(len, runs)) // count)
    start = size * index
    taken = []
    for run in runs:
        taken.append(run[max(start, 0) : max(start + size, 0)])
        start -= len(run)
    return [run for run in taken if run]


def _order_of_cuts(tensor: Any) -> list[int]:
    """The mesh's dimensions. Those that cut the same one of the tensor may do so in any order."""
    dims = list(range(tensor.device_mesh.ndim))
    if any(hasattr(placement, "split_factor") for placement in tensor.placements):
        return dims  # Strided shards are the other way to say it.
    order = getattr(tensor._spec, "shard_order", None) or ()
    ordered = [dim for entry in order for dim in entry.mesh_dims]
    return ordered + [dim for dim in dims if dim not in ordered]


def share_of(name: str, tensor: Any) -> list[Runs]:
    """For each dimension, the indices that this process holds, in their local order."""
    share = [[range(size)] for size in tensor.shape]
    if not isinstance(tensor, DTensor):
        return share
    mesh = tensor.device_mesh
    places = list(zip(tensor.placements, mesh.shape, mesh.get_coordinate(), strict=True))
    for placement, count, index in (places[dim] for dim in _order_of_cuts(tensor)):
        # A strided shard is a plain one of each of several parts, which a later mesh dimension has.
        parts = getattr(placement, "split_factor", 1)
        if placement.is_shard() or hasattr(placement, "split_factor"):
            share[placement.dim] = [
                run
                for part in range(parts)
                for run in _chunk(_chunk(share[placement.dim], parts, part), count, index)
            ]
        elif not placement.is_replicate():
            raise UnsupportedError(f"{name!r} is placed as {placement!r}, which is not a shard.")

    expected = [sum(map(len, runs)) for runs in share]
    local = local_part(tensor)
    if expected != list(local.shape) and (local.numel() > 0 or 0 not in expected):
        raise UnsupportedError(
            f"the placements of {name!r} give this rank {expected}, but it has {list(local.shape)}."
        )
    return share
