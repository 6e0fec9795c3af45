"""`anyweights.load`, against `torch.load`."""

import argparse
import collections
import copy
import os
import pickle

import anyweights
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DTYPES, assert_same, flip_a_bit_of, random_bits, rezipped, saved, weights
from torch import nn


class Payload:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def with_pickle(folder, data):
    return rezipped(saved(folder, {}), lambda name, old: data if name.endswith("data.pkl") else old)


scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-(2**200), 2**200),
    st.floats(allow_nan=False),
    st.text(st.characters()),
    st.binary(),
    st.complex_numbers(allow_nan=False),
)
plain_data = st.recursive(
    scalars | st.binary().map(bytearray) | st.sets(scalars) | st.frozensets(scalars),
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(scalars | st.tuples(scalars), inner)
    ),
    max_leaves=12,
)


@pytest.mark.parametrize("protocol", range(6))
@given(value=plain_data)
def test_plain_data_in_every_pickle_protocol(tmp_path_factory, protocol, value):
    found = anyweights.load(
        with_pickle(tmp_path_factory.getbasetemp(), pickle.dumps(value, protocol))
    )
    assert (type(found), found) == (type(value), value)


@pytest.mark.parametrize("mmap", [False, True])
def test_every_dtype(tmp_path, mmap):
    state = {str(dtype): random_bits(dtype, 3, 4) for dtype in [*DTYPES, torch.complex128]}
    state["turned"] = torch.randn(700, 900).t()
    assert_same(anyweights.load(saved(tmp_path, state), mmap=mmap), state)


def test_training_resumes_bit_for_bit(tmp_path):
    def make():
        model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
        optimizer = torch.optim.Adam(model.parameters())
        return model, optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])

    def train(model, optimizer, scheduler):
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.randn(8, 4)).square().sum().backward()
            optimizer.step()
            scheduler.step()
        return model.state_dict()

    train(*(first := make()))
    path = saved(
        tmp_path, {"parts": [part.state_dict() for part in first], "rng": torch.get_rng_state()}
    )
    expected = train(*first)

    found = anyweights.load(path)
    assert found["parts"][0]._metadata == expected._metadata
    assert type(found["parts"][2]["milestones"]) is collections.Counter
    second = make()
    for part, state in zip(second, found["parts"], strict=True):
        part.load_state_dict(state)
    torch.set_rng_state(found["rng"])
    assert_same(train(*second), expected)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("framework", ["torch", "numpy"])
def test_tied_tensors_come_back_tied(tmp_path, framework, mmap):
    embed = torch.zeros(4, 2)
    path = saved(tmp_path, {"embed": embed, "head": embed.detach(), "equal": embed.clone()})
    anyweights.convert(path, tmp_path / "once.safetensors", tied="once")
    for source in (path, tmp_path / "once.safetensors"):
        found = anyweights.load(source, framework, mmap=mmap)
        found["embed"][0, 0] = 5
        assert (found["head"][0, 0], found["equal"][0, 0]) == (5, 0)


def test_kinds_of_tensor_come_back_as_they_were(tmp_path):
    parameter = nn.Parameter(torch.ones(2))
    parameter.role = "bias"
    state = {
        "parameter": parameter,
        "leaf": torch.ones(2, requires_grad=True),
        "meta": torch.ones(2, 3, device="meta"),
        "quantized": torch.quantize_per_tensor(torch.randn(4), 0.1, 3, torch.qint8),
        "channels": torch.quantize_per_channel(
            torch.randn(2, 2), torch.rand(2), torch.ones(2), 1, torch.quint8
        ),
        "numpy": (np.arange(3.0), np.float32(2)),
        "values": [torch.Size([2, 3]), torch.bfloat16, torch.device("cuda", 1)],
    }
    path = saved(tmp_path, state)
    found = anyweights.load(path)
    assert (type(found["parameter"]), found["parameter"].role) == (nn.Parameter, "bias")
    assert (found["leaf"].requires_grad, found["meta"].is_meta, found["meta"].shape) == (
        True,
        True,
        (2, 3),
    )
    for name in ("quantized", "channels"):
        assert torch.equal(found[name].dequantize(), state[name].dequantize())
    assert repr((found["numpy"], found["values"])) == repr((state["numpy"], state["values"]))

    in_numpy = anyweights.load(path, "numpy")
    assert (in_numpy["quantized"].zero_point, in_numpy["meta"].shape) == (3, (2, 3))
    assert in_numpy["values"][1] == anyweights.Symbol("torch.bfloat16")


def test_unknown_classes_are_inert_records(tmp_path):
    marker = tmp_path / "ran"
    model = nn.Linear(2, 2)
    state = {
        "args": argparse.Namespace(lr=0.1),
        "evil": Payload(os.mkdir, (str(marker),)),
        "model": model,
    }
    path = saved(tmp_path, state)
    found = copy.deepcopy(anyweights.load(path))
    assert not marker.exists()
    assert (found["evil"].type, found["evil"].args) == ("posix.mkdir", (str(marker),))
    assert (found["args"].type, found["args"].lr) == ("argparse.Namespace", 0.1)
    assert repr(found["args"]) == "Record('argparse.Namespace', state={'lr': 0.1})"
    assert torch.equal(found["model"]._parameters["weight"], model.weight)
    assert_same(anyweights.load(path, root="model"), model.state_dict())
    assert sorted(anyweights.load(path, flat=True)) == ["model.bias", "model.weight"]


def test_cycles_and_depth(tmp_path):
    loop = []
    loop.append((loop, {"self": loop}))
    found = anyweights.load(saved(tmp_path, loop))
    assert found[0][0] is found[0][1]["self"] is found

    assert isinstance(
        anyweights.load(with_pickle(tmp_path, b"]" * 50_000 + b"a" * 49_999 + b".")), list
    )
    with pytest.raises(anyweights.LimitError, match=r'limits=\{"depth": N\}'):
        anyweights.load(with_pickle(tmp_path, b")" + b"\x85" * 50_000 + b"."))
    for key in (b"]", b")" + b"2\x86" * 60):  # A list, and a tuple that would take years to hash.
        with pytest.raises(anyweights.CorruptError, match="key"):
            anyweights.load(with_pickle(tmp_path, b"}" + key + b"Ns."))


def test_checksums_are_checked(tmp_path):
    state = weights()
    path = saved(tmp_path, state)
    flip_a_bit_of(path, state["fc.bias"])
    with pytest.raises(anyweights.CorruptError, match=r"'fc\.bias'.*checksum"):
        anyweights.load(path)


def test_errors_are_the_usual_ones(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        anyweights.load(tmp_path / "absent \udcff.pt")
    assert caught.value.filename == str(tmp_path / "absent \udcff.pt")
    path = saved(tmp_path, weights())
    for options in (
        {"framework": "caffe"},
        {"root": "nothing"},
        {"framework": "numpy", "device": "cuda"},
    ):
        with pytest.raises(ValueError) as caught:
            anyweights.load(path, **options)
        assert isinstance(caught.value, anyweights.Error)
