"""The objects around the tensors: none is run, and every tensor in them comes out."""

import argparse
import collections
import os
import pathlib

import ml_dtypes
import numpy as np
import pytest
import torch
from support import assert_same, converted, output_for, run, run_json, saved, weights
from torch import nn

Pair = collections.namedtuple("Pair", "left right")


class Plain:
    def __init__(self, **attributes):
        self.__dict__.update(attributes)


class Slotted:
    __slots__ = ("value",)


class Both(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        self.__dict__.update(entries)


class Listing(list):
    pass


class Subclass(torch.Tensor):
    pass


class Payload:
    def __init__(self, call, *arguments):
        self.reduced = call, arguments

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("as_zip", [True, False])
def test_nothing_in_a_file_is_run(tmp_path, as_zip):
    marker = tmp_path / "ran"
    state = {"w": torch.ones(2), "evil": Payload(os.mkdir, str(marker))}
    path = saved(tmp_path, state, _use_new_zipfile_serialization=as_zip)
    assert_same(converted(path), {"w": torch.ones(2)})
    assert not marker.exists()
    torch.load(path, weights_only=False)
    assert marker.exists()


@pytest.mark.parametrize("protocol", range(1, 6))
def test_tensors_come_out_of_any_object(tmp_path, protocol):
    t = [torch.randn(2) for _ in range(10)]
    slotted = Slotted()
    slotted.value = t[3]
    state = {
        "args": argparse.Namespace(mean=t[0], out=pathlib.PurePosixPath("/runs"), big=2**90),
        "pair": Pair(t[1], [None, t[2]]),
        "both": Both(w=t[4]),
        "listing": Listing([t[5]]),
        "default": collections.defaultdict(list, {7: t[6], (1, "b"): t[7], None: t[8]}),
        "subclass": t[9].as_subclass(Subclass),
        "others": [{1, 2}, frozenset("a"), b"\xff\x00", bytearray(b"x"), 1j, float("inf")],
    }
    names = ["args.mean", "pair.0", "pair.1.1", "slotted.value", "both.w", "listing.0"]
    names += ["default.7", "default.(1, b)", "default.None", "subclass"]
    expected = dict(zip(names, t, strict=True))
    if protocol >= 2:
        state["slotted"] = slotted
    else:
        del expected["slotted.value"]
        expected |= {"pair.0.0": expected.pop("pair.0"), "pair.0.1.1": expected.pop("pair.1.1")}
    assert_same(converted(saved(tmp_path, state, pickle_protocol=protocol)), expected)


@pytest.mark.parametrize("protocol", range(1, 6))
def test_numpy_arrays_and_scalars(tmp_path, protocol):
    random = np.random.default_rng(0)
    arrays = {
        "fortran": np.asfortranarray(random.random((3, 4, 5))),
        "permuted": random.random((3, 4, 5)).transpose(1, 0, 2),
        "swapped": np.arange(6, dtype=">i4"),
        "large": random.random(100_000, dtype=np.float32),
        "flags": np.array([True, False]),
        "empty": np.zeros((0, 3), np.float16),
        "scalar": np.float32(0.5),
    }
    bf16 = torch.randn(4, dtype=torch.bfloat16)
    state = arrays | {
        "bf16": bf16.float().numpy().astype(ml_dtypes.bfloat16),
        "text": np.array(["a"]),
    }
    path = saved(tmp_path, state, pickle_protocol=protocol)
    expected = {
        name: torch.from_numpy(np.array(array, dtype=array.dtype.newbyteorder("=")))
        for name, array in arrays.items()
    }
    assert_same(converted(path), expected | {"bf16": bf16})
    assert run_json("inspect", path)["extras"] == ["text"]


@pytest.mark.parametrize("as_zip", [True, False])
def test_whole_module_gives_its_state_dict_names(tmp_path, as_zip):
    shared = nn.Linear(3, 3)
    model = nn.Sequential(
        shared, nn.BatchNorm1d(3), shared, nn.LSTM(3, 2), nn.ParameterList([torch.ones(2)])
    )
    model.register_buffer("cache", torch.ones(3), persistent=False)
    shared.__dict__["owner"] = model
    path = saved(tmp_path, model, _use_new_zipfile_serialization=as_zip)
    assert_same(converted(path), model.state_dict())
    assert "'cache'" in run("convert", path, output_for(path), "--force").stderr


def test_plain_attributes_of_a_module_are_kept_and_named(tmp_path):
    model = nn.Linear(2, 2)
    model.anchors = torch.randn(3)
    path = saved(tmp_path, {"model": model})
    assert "'model.anchors'" in run("inspect", path).stderr
    assert_same(
        converted(path, "--root", "model"), {**model.state_dict(), "anchors": model.anchors}
    )


def test_cycles(tmp_path):
    parent = Plain(weight=torch.randn(2))
    parent.child = Plain(parent=parent, bias=torch.randn(1))
    state = {"net": parent}
    state["self"] = state
    expected = {"net.weight": parent.weight, "net.child.bias": parent.child.bias}
    assert_same(converted(saved(tmp_path, state)), expected)


def test_names_that_collide_stay_distinct(tmp_path):
    t = [torch.randn(1) for _ in range(4)]
    path = saved(tmp_path, {"a.b": t[0], "a": {"b": t[1]}, 1: t[2], "1": t[3]})
    assert_same(converted(path), dict(zip(["a.b", "a.b#2", "1", "1#2"], t, strict=True)))


def test_a_bare_tensor_has_a_name(tmp_path):
    assert_same(converted(saved(tmp_path, torch.ones(3))), {"tensor": torch.ones(3)})


@pytest.mark.parametrize("key", ["state_dict", "generator weights"])
def test_training_checkpoint_converts_whole_and_points_at_its_weights(tmp_path, key):
    model = nn.Linear(4, 4)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    state = {"epoch": 2, "optimizer_states": [optimizer.state_dict()], key: model.state_dict()}
    path = saved(tmp_path, state | {"rng": torch.ones(2)})

    notes = run("convert", path, output_for(path)).stderr
    assert "left out" not in notes
    assert notes.endswith(f"--root {key if key.isidentifier() else repr(key)}\n")
    assert "optimizer_states.0.state.1.exp_avg_sq" in converted(path)
    assert_same(converted(path, "--root", key), model.state_dict())


def test_a_plain_state_dict_converts_with_no_remarks(tmp_path):
    path = saved(tmp_path, nn.BatchNorm1d(2).state_dict() | weights())
    assert run("convert", path, output_for(path)).stderr == ""
