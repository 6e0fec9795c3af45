"""Tensors whose stored bytes are not simply their values."""

import json
import pickle

import pytest
import safetensors
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    DTYPES,
    assert_same,
    converted,
    failure,
    output_for,
    random_bits,
    rezipped,
    run,
    run_json,
    saved,
)


def test_every_dtype_that_safetensors_has(tmp_path):
    state = {str(dtype): random_bits(dtype, 3, 8)[1:] for dtype in DTYPES}
    assert_same(converted(saved(tmp_path, state)), state)


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 40)), max_size=5), st.integers(0, 50))
@settings(max_examples=60)
def test_any_strides_and_offset(tmp_path_factory, axes, offset):
    storage = torch.arange(1200, dtype=torch.int16)
    view = storage.as_strided([size for size, _ in axes], [stride for _, stride in axes], offset)
    state = {"view": view, "whole": storage}
    assert_same(converted(saved(tmp_path_factory.mktemp("strides"), state)), state)


@pytest.mark.parametrize("threads", [1, 5])
def test_large_permuted_tensors(tmp_path, threads):
    state = {
        "turned": torch.randn(3001, 3500).t(),
        "channels_last": torch.randn(64, 300, 5, 5).to(memory_format=torch.channels_last),
        "column": torch.randn(3000, 1000)[:, 7],
    }
    assert_same(converted(saved(tmp_path, state), "--threads", threads), state)


def test_conjugate_and_negative_flags(tmp_path):
    numbers = torch.randn(3, 4, dtype=torch.complex64)
    state = {
        "plain": numbers,
        "conj": numbers.conj().t(),
        "neg": torch._neg_view(numbers),
        "both": torch._neg_view(numbers.conj()),
        "imag": numbers.clone().conj().imag,
        "integers": torch._neg_view(torch.arange(-3, 3)),
    }
    assert state["imag"].is_neg()
    assert_same(converted(saved(tmp_path, state)), state)


def test_saved_from_cuda(tmp_path, monkeypatch):
    state = {"w": torch.randn(4)}
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    path = saved(tmp_path, state)
    assert b"cuda:3" in path.read_bytes()
    assert_same(converted(path), state)


@pytest.mark.parametrize(
    "dtype", [torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4]
)
def test_quantized_per_tensor(tmp_path, dtype):
    tensor = torch.quantize_per_tensor(torch.rand(3, 5), 0.25, 1, dtype)
    found = converted(saved(tmp_path, {"w": tensor}))
    assert sorted(found) == ["w", "w.scale", "w.zero_point"]
    restored = (found["w"].double() - found["w.zero_point"]) * found["w.scale"]
    assert torch.equal(restored.float(), tensor.dequantize())


def test_quantized_per_channel_keeps_its_scales_through_a_cast(tmp_path):
    scales = torch.rand(5, dtype=torch.float64)
    tensor = torch.quantize_per_channel(torch.randn(3, 5), scales, torch.arange(5), 1, torch.qint8)
    found = converted(saved(tmp_path, {"w": tensor}), "--dtype", "bf16", "--select", "w")
    expected = {"w": tensor.int_repr(), "w.scale": scales, "w.zero_point": torch.arange(5)}
    assert_same(found, expected | {"w.axis": torch.tensor(1)})


def test_sparse_layouts_become_dense(tmp_path):
    dense = torch.randn(6, 8).relu()
    batch = torch.stack([dense, dense.flip(0), dense.flip(1)])
    hybrid = dense[..., None] * torch.ones(3)
    csr = dense.to_sparse_csr()
    twice = [[2, 0, 2], [1, 1, 1]]
    state = {
        "coo": dense.to_sparse(),
        "hybrid": hybrid.to_sparse(2),
        "empty": torch.zeros(2, 3).to_sparse(),
        "csr": csr,
        "csc": dense.to_sparse_csc(),
        "bsr": dense.to_sparse_bsr((3, 2)),
        "bsc": dense.to_sparse_bsc((2, 4)),
        "batched": batch.to_sparse_csr(),
        "blocked_hybrid": hybrid.to_sparse_bsr((2, 2), dense_dim=1),
        "int32": torch.sparse_csr_tensor(
            csr.crow_indices().int(), csr.col_indices().int(), csr.values(), (6, 8)
        ),
        "large": torch.randn(3000, 3000).sub(2).relu().to_sparse_csc(),
        "mostly_empty_rows": torch.randn(3000, 5).sub(3).relu().to_sparse_csr(),
    }
    for dtype in (torch.float32, torch.bfloat16, torch.int16, torch.bool):
        values = torch.tensor([1.5, 2, 3]).to(dtype)
        state[f"uncoalesced_{dtype}"] = torch.sparse_coo_tensor(twice, values, (3, 2))
    expected = {name: tensor.to_dense() for name, tensor in state.items()}
    assert_same(converted(saved(tmp_path, state)), expected)


def test_sparse_index_out_of_range_is_an_error(tmp_path):
    tensor = torch.sparse_coo_tensor([[0, 9]], [1.0, 2.0], (3,), check_invariants=False)
    path = saved(tmp_path, {"bad": tensor})
    message = failure("convert", path, output_for(path))
    assert "'bad'" in message
    assert "out of range" in message


def test_tensor_that_claims_terabytes_meets_a_limit(tmp_path):
    path = saved(tmp_path, {"splat": torch.ones(1).expand(2**20, 2**20)})
    assert "limit expanded_bytes" in failure("convert", path, output_for(path))
    raised = failure("convert", path, output_for(path), "--limit", "expanded_bytes=1000TB")
    assert "the disk has" in raised


def test_tied_weights_keep_every_name(tmp_path):
    embed = torch.randn(50, 4)
    state = {"embed": embed, "head": embed.detach(), "row": embed[1], "flat": embed.view(-1)}
    path = saved(tmp_path, state)
    assert_same(converted(path), state)

    stored = converted(path, "--tied", "once", "--dtype", "f16")
    assert sorted(stored) == ["embed", "flat", "row"]
    with safetensors.safe_open(output_for(path), "pt") as file:
        assert json.loads(file.metadata()["anyweights.aliases.v1"]) == {"head": "embed"}
    once = output_for(path).rename(tmp_path / "once.safetensors")
    assert_same(converted(once), {name: tensor.half() for name, tensor in state.items()})


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.ones(2, dtype=torch.complex128), "complex128"),
        (lambda: torch.ones(2, dtype=torch.complex32), "complex32"),
        (lambda: torch.ones(2, device="meta"), "meta tensor"),
        (lambda: torch.ones(2, dtype=torch.uint8).view(torch.bits8), "torch.bits8"),
    ],
)
def test_what_cannot_be_stored_is_named_and_dropped_only_on_request(tmp_path, make, cause):
    path = saved(tmp_path, {"odd": make(), "fine": torch.ones(2)})
    assert [tensor["name"] for tensor in run_json("inspect", path)["tensors"]] == ["odd", "fine"]
    refusal = failure("convert", path, output_for(path))
    assert not output_for(path).exists()
    note = run("convert", path, output_for(path), "--skip-unsupported").stderr
    for message in (refusal, note):
        assert "'odd'" in message
        assert cause in message
    assert_same(converted(path, "--exclude", "odd"), {"fine": torch.ones(2)})


def test_storage_that_is_missing_or_short_is_an_error(tmp_path):
    path = saved(tmp_path, {"w": torch.randn(8)})
    for change, cause in [(lambda data: None, "is missing"), (lambda data: data[:-4], "too few")]:
        copy = rezipped(
            path,
            lambda name, data, change=change: change(data) if name.endswith("data/0") else data,
        )
        message = failure("inspect", copy)
        assert "'w'" in message
        assert cause in message


def test_tensor_pickled_with_its_storage_inside(tmp_path):
    state = {"w": torch.randn(3, 4).t()}
    path = rezipped(
        saved(tmp_path, {}),
        lambda name, data: pickle.dumps(state, 2) if name.endswith("data.pkl") else data,
    )
    assert_same(converted(path), state)
