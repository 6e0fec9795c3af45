"""`save`, `Writer`, and the commands as functions."""

import argparse
import importlib.metadata
import inspect

import anyweights
import numpy as np
import pytest
import safetensors.torch
import torch
from support import assert_same, flip_a_bit_of, python, saved, weights
from torch import nn
from torch.distributed._functional_collectives import AsyncCollectiveTensor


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


def test_save_casts_and_keeps_the_state_around_the_tensors(path):
    weight = torch.tensor([1.5, 1e6])
    with pytest.warns(anyweights.LossWarning, match="overflowed float16"):
        anyweights.save({"a": weight, "b": weight, "step": 3}, path, dtype=torch.float16)
    found = anyweights.load(path)
    assert_same({"a": found["a"]}, {"a": weight.half()})
    assert (found["b"] is found["a"], found["step"]) == (True, 3)


def test_save_quantizes_as_convert_does(tmp_path):
    state = {"fc.weight": torch.randn(8, 256), "fc.bias": torch.randn(8)}
    anyweights.save(state, tmp_path / "saved.gguf", {"format": "pt"}, quantize="Q8_0")
    anyweights.convert(saved(tmp_path, state), tmp_path / "converted.gguf", quantize="Q8_0")
    assert anyweights.open(tmp_path / "saved.gguf").info("fc.weight").dtype == "Q8_0"
    assert (tmp_path / "saved.gguf").read_bytes() == (tmp_path / "converted.gguf").read_bytes()
    with pytest.raises(anyweights.UsageError, match=r"^quantize= .* are for GGUF"):
        anyweights.save(state, tmp_path / "out.pt", quantize="Q8_0")


def test_tensors_with_no_address_keep_their_own_values(tmp_path):
    script = """
        import sys, anyweights, torch, torch._lazy.ts_backend
        torch._lazy.ts_backend.init()
        state = {"a": torch.zeros(3).to("lazy"), "b": torch.ones(3).to("lazy")}
        assert state["a"].data_ptr() == 0
        anyweights.save(state, sys.argv[1])
    """
    python(script, tmp_path / "out.pt")
    assert_same(torch.load(tmp_path / "out.pt"), {"a": torch.zeros(3), "b": torch.ones(3)})


def test_results_of_collectives_keep_their_own_values(path):
    grid = torch.arange(8.0).reshape(4, 2)
    state = {f"row{i}": AsyncCollectiveTensor(grid[i % 2] + i) for i in range(2)}
    state["offset"] = AsyncCollectiveTensor(grid[2])
    anyweights.save(state, path)
    assert_same(safetensors.torch.load_file(path), {n: t.wait() for n, t in state.items()})


def test_a_mask_is_not_dropped_in_silence(path):
    plain = np.array([1.0, -999, 3])
    with pytest.warns(anyweights.LossWarning, match="mask"):
        anyweights.save({"plain": plain, "masked": np.ma.array(plain, mask=[0, 1, 0])}, path)
    with pytest.warns(anyweights.LossWarning, match="mask"), anyweights.Writer(path) as writer:
        writer.add("masked", np.ma.array(plain, mask=[0, 1, 0]))
    anyweights.save({"nothing hidden": np.ma.array(plain)}, path)


def test_writer_names_what_its_format_leaves_out(tmp_path):
    writer = anyweights.Writer(tmp_path / "out.npz", {"licence": "MIT"})
    writer.add("w", np.ones(1))
    with pytest.warns(anyweights.LossWarning, match="licence"):
        writer.close()


def test_hints_name_keywords_and_leave_other_text_alone(tmp_path):
    (folder := tmp_path / "models--a--b").mkdir()
    source = saved(folder, {"a": (weight := torch.ones(2)), "b": weight})
    with pytest.raises(anyweights.UnsupportedError) as caught:
        anyweights.convert(source, tmp_path / "m.engine")
    assert "trtexec --onnx=new.onnx --saveEngine=" in caught.value.hint
    assert f"anyweights convert {source} new.onnx --into old.onnx" in caught.value.hint
    assert caught.value.code == "needs_a_graph"
    with pytest.raises(anyweights.LimitError, match=r'limits=\{"tensors": N\}'):
        anyweights.load(source, limits={"tensors": 1})
    with pytest.raises(anyweights.UsageError, match="skip_unsupported=True cannot be used"):
        anyweights.convert(source, tmp_path / "m.onnx", into="x.onnx", skip_unsupported=True)
    report = anyweights.convert(source, tmp_path / "m.safetensors")
    assert report.note_codes == ["tied_weights"]
    assert 'tied="once" would save' in report.notes[0]


def test_every_option_of_the_library_is_a_keyword_of_convert():
    keywords = {option["keyword"] for option in anyweights._core.describe_options()}
    own = set(inspect.signature(anyweights.convert).parameters) - {"source", "target", "team"}
    assert own == keywords
