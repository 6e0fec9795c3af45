"""`save`, `Writer`, and the commands as functions."""

import argparse
import importlib.metadata

import anyweights
import numpy as np
import pytest
import safetensors.torch
import torch
from support import assert_same, flip_a_bit_of, python, saved, weights
from torch import nn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.safetensors"


def test_strided_tied_and_lazy_tensors(path):
    grid = torch.randn(600, 700)
    numbers = torch.randn(3, dtype=torch.complex64)
    state = {
        "grid": grid,
        "tied": grid.detach(),
        "turned": grid.t(),
        "stepped": grid[5::2, 1],
        "broadcast": grid[0].expand(2, 700),
        "numbers": numbers,
        "conj": numbers.conj(),
        "trainable": nn.Parameter(torch.randn(2)),
    }
    assert anyweights.save(state, path) == [str(path)]
    assert_same(safetensors.torch.load_file(path), state)

    anyweights.save(state, path, {"note": "x"}, tied="once")
    assert "tied" not in safetensors.torch.load_file(path)
    found = anyweights.load(path)
    assert_same(found, state)
    assert found["tied"].data_ptr() == found["grid"].data_ptr()


def test_nested_state_gets_the_names_that_convert_gives(tmp_path, path):
    model = nn.Linear(2, 2)
    state = {
        "model": model,
        "list": [np.arange(3), {1: torch.eye(2).to_sparse(), None: np.float32(1)}],
        "args": argparse.Namespace(mean=torch.ones(1)),
        "quantized": torch.quantize_per_channel(
            torch.randn(2, 2), torch.rand(2), torch.ones(2).long(), 0, torch.qint8
        ),
        "epoch": 3,
    }
    source = saved(tmp_path, state)
    state["args"] = anyweights.load(source)["args"]
    anyweights.save(state, path)
    assert anyweights.load(path)["epoch"] == 3
    assert anyweights.diff(source, path).same


@pytest.mark.parametrize(
    ("state", "error"),
    [
        ("text", TypeError),
        ({"w": torch.ones(1, device="meta")}, anyweights.UsageError),
        ({"w": torch.ones(1, dtype=torch.complex128)}, anyweights.UnsupportedError),
        ({"w": np.array(["text"])}, anyweights.UsageError),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(path, state, error):
    path.write_text("old")
    with pytest.raises(error):
        anyweights.save(state, path)
    assert path.read_text() == "old"


def test_writer_gives_the_bytes_of_the_reference(path):
    state = weights() | {"turned": torch.randn(4, 3).half().t(), "empty": torch.ones(0)}
    with anyweights.Writer(path, {"k": "v"}) as writer:
        for name, tensor in state.items():
            writer.add(name, copy := tensor.clone())
            copy.zero_()
        with pytest.raises(ValueError, match="two tensors are named 'steps'"):
            writer["steps"] = np.ones(1)
        assert list(path.parent.iterdir()) == []
    assert path.read_bytes() == safetensors.torch.save(
        {n: t.contiguous() for n, t in state.items()}, {"k": "v"}
    )
    with pytest.raises(anyweights.Error, match="closed"):
        writer.add("late", np.ones(1))


def test_writer_that_fails_leaves_nothing(path):
    with pytest.raises(ZeroDivisionError), anyweights.Writer(path) as writer:
        writer.add("w", np.ones(1))
        writer.add("x", 1 / 0)
    assert list(path.parent.iterdir()) == []
    with pytest.raises(anyweights.Error, match="cannot be written"):
        anyweights.Writer(path.with_suffix(".onnx"))


def test_writer_writes_more_than_the_process_may_hold(tmp_path):
    script = """
        import resource, sys, anyweights, numpy as np
        resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
        with anyweights.Writer(sys.argv[1], max_shard_size="300MiB", threads=2) as writer:
            for i in range(20):
                writer.add(f"w{i}", np.full(8 << 20, i, np.int32))
    """
    python(script, tmp_path, env={"OPENBLAS_NUM_THREADS": "1"})
    model = anyweights.open(tmp_path, "numpy")
    assert [model.slice(f"w{i}")[-1] for i in range(20)] == list(range(20))


def test_convert_verify_and_diff(tmp_path, path):
    inner = {"w": torch.tensor([1.0, 1e6])}
    source = saved(tmp_path, {"model": inner, "epoch": 1})
    assert anyweights.convert(source, path, dry_run=True).weights_root == "model"
    with pytest.warns(anyweights.LossWarning, match="overflowed"):
        report = anyweights.convert(
            source, path, root="model", rename={"w": "v"}, dtype=torch.float16
        )
    assert (report.files, report.overflows) == ({str(path): path.stat().st_size}, {"v": 1})
    with pytest.raises(FileExistsError, match="force=True"):
        anyweights.convert(source, path)

    difference = anyweights.diff(source, path, root="model", rename={"v": "w"})
    assert not difference.same
    assert (difference.tensors[0].dtype_b, difference.tensors[0].mismatches) == ("F16", 1)

    assert anyweights.verify(source)
    flip_a_bit_of(source, inner["w"])
    assert not (verdict := anyweights.verify(source))
    assert [problem.tensor for problem in verdict.problems] == ["model.w"]


def test_the_package_and_the_library_have_one_version():
    assert importlib.metadata.version("anyweights") == anyweights.__version__
