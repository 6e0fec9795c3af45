"""`load_into` in a group of any even size. Torch's own `full_tensor` is the reference."""

import copy
import warnings
from pathlib import Path

import anyweights
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from anyweights.distributed import MismatchError, load_into
from support import ROOT, assert_same, io_counter
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    init_device_mesh,
)
from torch.distributed.tensor._dtensor_spec import DTensorSpec, ShardOrderEntry
from torch.distributed.tensor._redistribute import redistribute_local_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard


class Net(nn.Module):
    def __init__(self, width=8, inner=16):
        super().__init__()
        self.embed = nn.Embedding(13, width)
        self.up = nn.Linear(width, inner)
        self.down = nn.Linear(inner, width)
        self.gate = nn.Linear(width, 1)
        self.head = nn.Linear(width, 13, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("steps", torch.tensor(7))

    def forward(self, tokens):
        hidden = self.down(self.up(self.embed(tokens)).relu())
        return self.head(hidden * self.gate(hidden))


def on_meta(*arguments):
    with torch.device("meta"):
        return Net(*arguments)


def line():
    return init_device_mesh("cpu", (dist.get_world_size(),))


def grid():
    return init_device_mesh("cpu", (dist.get_world_size() // 2, 2), mesh_dim_names=("dp", "tp"))


def split(model, mesh):
    return parallelize_module(model, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})


def holding(**tensors):
    model = nn.Module()
    for name, tensor in tensors.items():
        model.register_parameter(name, nn.Parameter(tensor, requires_grad=False))
    return model


def placed(like, mesh, *placements):
    return distribute_tensor(like.to("meta"), mesh, placements, src_data_rank=None)


def shared(path, state):
    if dist.get_rank() == 0:
        torch.save(state, path) if path.suffix == ".pt" else anyweights.save(state, path)
    dist.barrier()
    return path


def whole(model):
    return {
        name: tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
        for name, tensor in model.state_dict().items()
    }


def assert_trains_like(model, reference):
    assert_same(whole(model), reference.state_dict())
    tokens = torch.arange(13)
    for each in (model, reference):
        optimizer = torch.optim.SGD(each.parameters(), 0.01, foreach=False)
        each(tokens).square().mean().backward()
        optimizer.step()
    torch.testing.assert_close(whole(model), dict(reference.state_dict()))
    torch.testing.assert_close(model(tokens), reference(tokens))


def case_fsdp_from_meta_with_uneven_empty_and_tied_shards(folder):
    reference, model = Net(), on_meta()
    model.up = checkpoint_wrapper(model.up)
    fully_shard(model.down)
    fully_shard(model)
    assert load_into(model, shared(folder / "model.pt", reference.state_dict())) == ([], [])
    assert model.head.weight is model.embed.weight
    assert_trains_like(model, reference)


def case_fsdp_that_has_run_is_filled_in_place(folder):
    reference, model = Net(), fully_shard(Net())
    with torch.no_grad():
        model(torch.arange(3))
    load_into(model, shared(folder / "model.safetensors", reference.state_dict()))
    assert_trains_like(model, reference)


def case_tensor_parallel(folder):
    reference, model = Net(), split(on_meta(), line())
    load_into(model, shared(folder / "model.safetensors", reference.state_dict()))
    assert_trains_like(model, reference)


def case_fsdp_over_tensor_parallel(folder):
    mesh = grid()
    reference, model = Net(), split(on_meta(), mesh["tp"])
    fully_shard(model, mesh=mesh["dp"])
    load_into(model, shared(folder / "model.pt", reference.state_dict()))
    assert_trains_like(model, reference)


def case_every_placement_holds_what_torch_would_give_it(folder):
    mesh = grid()
    choices = [Replicate(), Shard(0), Shard(1), Shard(2), _StridedShard(1, split_factor=3)]
    plans = [(first, second) for first in choices for second in choices]
    for number, shape in enumerate([(6, 12, 4), (5, 7, 1)]):
        values = torch.randn(shape)
        model = holding(**{f"t{i}": placed(values, mesh, *plan) for i, plan in enumerate(plans)})
        load_into(model, shared(folder / f"{number}.pt", dict.fromkeys(model.state_dict(), values)))
        for tensor, plan in zip(model.parameters(), plans, strict=True):
            expected = values
            for axis, placement in enumerate(plan):
                if not placement.is_replicate():
                    parts, _ = placement._split_tensor(
                        expected, mesh.size(axis), with_padding=False
                    )
                    expected = parts[mesh.get_local_rank(axis)]
            assert torch.equal(tensor.to_local(), expected), plan


def case_a_checkpoint_of_another_sharding(folder):
    reference = Net()
    dcp.save(
        {"model": split(copy.deepcopy(reference), grid()["tp"]).state_dict()}, checkpoint_id=folder
    )
    model = fully_shard(on_meta())
    with pytest.raises(MismatchError, match="root='model'"):
        load_into(model, folder)
    load_into(model, folder, root="model")
    assert_trains_like(model, reference)


def case_every_format(folder):
    mesh = line()
    for path in sorted((ROOT / "tests/fixtures").iterdir()):
        if path.suffix in (".py", ".engine") or not path.is_file():
            continue
        with anyweights.open(path, dequantize=True) as file:
            names = [name for name in file if file.info(name).dtype in ("F32", "I64", "Q4_0")]
            expected = {f"t{i}": file[name] for i, name in enumerate(names)}
        tensors = {
            name: placed(tensor, mesh, Shard(tensor.ndim - 1) if tensor.ndim else Replicate())
            for name, tensor in expected.items()
        }
        model = holding(**tensors)
        rename = {rf"^\Q{name}\E$": f"t{i}" for i, name in enumerate(names)}
        assert not load_into(model, path, strict=False, rename=rename).missing_keys
        assert_same(whole(model), expected)


def case_dtypes_are_cast_as_torch_casts_them(folder):
    stored = {"narrowed": torch.randn(5, 3), "widened": torch.randn(5, 3).half()}
    stored["counted"] = torch.arange(15).reshape(5, 3)
    expected = {name: tensor.bfloat16() for name, tensor in stored.items()}
    model = holding(**{name: placed(like, line(), Shard(1)) for name, like in expected.items()})
    load_into(model, shared(folder / "model.pt", stored))
    assert_same(whole(model), expected)


def case_what_does_not_fit_is_reported(folder):
    state = Net().state_dict()
    del state["head.weight"], state["gate.bias"]
    path = shared(folder / "model.pt", state | {"spare": torch.ones(1)})
    model = fully_shard(on_meta())
    with pytest.raises(RuntimeError, match=r"missing keys: 'gate.bias'.\n.*unexpected.*'spare'"):
        load_into(model, path)
    with pytest.raises(MismatchError, match=r"'up.weight': the file has \[16, 8\].* \[4, 8\]"):
        load_into(fully_shard(on_meta(8, 4)), path, strict=False)
    assert all(parameter.is_meta for parameter in model.parameters())
    with pytest.warns(anyweights.LossWarning, match="meta device.*gate.bias"):
        assert load_into(model, path, strict=False) == (["gate.bias"], ["spare"])
    assert model.gate.bias.is_meta
    assert torch.equal(model.head.weight.full_tensor(), state["embed.weight"])

    summed = holding(spare=DTensor.from_local(torch.zeros(1), line(), [Partial()]))
    with pytest.raises(anyweights.UnsupportedError, match="Partial"):
        load_into(summed, path, strict=False)


def case_a_buffer_that_no_file_has_is_never_left_as_garbage(folder):
    path = shared(folder / "model.pt", Net().state_dict())
    model = fully_shard(on_meta())
    model.register_buffer("angles", torch.ones(4, device="meta"), persistent=False)
    with pytest.raises(MismatchError, match="in no state dict: 'angles'"):
        load_into(model, path)
    model.angles = torch.arange(4.0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", anyweights.LossWarning)
        load_into(model, path)
    assert model.angles.tolist() == [0, 1, 2, 3]


def case_each_rank_reads_only_its_share(folder):
    mesh = line()
    state = {f"t{i}": torch.randn(1024, 256) for i in range(4)}
    paths = [shared(folder / name, state) for name in ("model.safetensors", "model.pt")]
    for axis in (0, 1):
        paths.append(folder / f"dcp{axis}")
        sharded = {k: distribute_tensor(v, mesh, [Shard(axis)]) for k, v in state.items()}
        dcp.save(sharded, checkpoint_id=paths[-1])
    share = sum(tensor.nbytes for tensor in state.values()) / mesh.size()
    for path in paths:
        for axis in (0, 1):
            model = holding(**{k: placed(v, mesh, Shard(axis)) for k, v in state.items()})
            before = io_counter("rchar")
            load_into(model, path)
            assert share <= io_counter("rchar") - before <= 1.1 * share, (path, axis)
            assert str(folder) not in Path("/proc/self/maps").read_text()
            assert_same(whole(model), state)


def case_shards_in_an_order_of_their_own(folder):
    values, mesh = torch.arange(24.0).view(8, 3), grid()
    plain = distribute_tensor(values, mesh, [Replicate()] * 2, src_data_rank=None)
    order = (ShardOrderEntry(0, (1, 0)),)
    spec = DTensorSpec(mesh, (Shard(0), Shard(0)), plain._spec.tensor_meta, shard_order=order)
    local = redistribute_local_tensor(plain.to_local(), plain._spec, spec)
    model = nn.Module()
    model.register_buffer("w", DTensor(torch.zeros_like(local), spec, requires_grad=False))
    load_into(model, shared(folder / "model.pt", {"w": values}))
    assert torch.equal(model.w.to_local(), local)


def case_a_parameter_keeps_its_class(folder):
    class Tagged(nn.Parameter):
        pass

    model = nn.Module()
    model.w = Tagged(torch.empty(3, device="meta"))
    load_into(model, shared(folder / "model.pt", {"w": torch.ones(3)}))
    assert type(model.w) is Tagged
    assert model.w.tolist() == [1, 1, 1]
