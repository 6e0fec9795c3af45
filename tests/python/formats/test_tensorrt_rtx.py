"""Real engines, which TensorRT-RTX builds with no GPU."""

import subprocess
import sys

import anyweights
import numpy as np
import onnx
import pytest
from anyweights.tensorrt import build
from onnx import helper, numpy_helper
from support import failure, run, run_json

SHAPES = {"conv": (16, 8, 3, 3), "wide": (576, 64), "bias": (64,), "q": (64, 32), "k": (64, 32)}


def drawn(seed):
    random = np.random.default_rng(seed)
    return {name: random.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}


def write_graph(path, weights, last="Mul"):
    steps = [("Conv", "x conv", "c"), ("Reshape", "c flat", "f"), ("MatMul", "f wide", "m")]
    steps += [("Add", "m bias", "a"), ("Relu", "a", "r"), ("MatMul", "r q", "rq")]
    steps += [("MatMul", "r k", "rk"), (last, "rq rk", "y")]
    arrays = weights | {"flat": np.array([4, 576])}
    graph = helper.make_graph(
        [helper.make_node(kind, given.split(), [out], out) for kind, given, out in steps],
        "net",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [4, 8, 8, 8])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [4, 32])],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return path


@pytest.fixture
def graph(tmp_path):
    return write_graph(tmp_path / "model.onnx", drawn(0))


@pytest.fixture
def engine(tmp_path):
    return tmp_path / "model.engine"


def test_an_engine_is_known_and_holds_the_weights_of_its_graph(graph, engine):
    report = build(graph, engine, gpus=["sm86", "SM_89"])
    assert report.size == engine.stat().st_size
    assert run_json("inspect", engine)["layout"] == f"built by {report.builder}"
    assert "section.WGHT" in run_json("inspect", engine)["metadata"]
    run("verify", engine)
    assert run_json("scan", engine, status=1)["results"][0]["format"] == "tensorrt"
    assert "5 of 5 weights found" in run("diff", graph, engine, "--by", "value").stdout
    found = anyweights.diff(engine, graph, by="value")
    assert found.same and found.is_search and found.not_compared == ["flat"]
    engine.write_bytes(engine.read_bytes()[:-1])
    assert "cut short" in run("verify", engine, status=1).stdout


def test_other_weights_go_in_and_are_never_called_different(graph, engine, tmp_path):
    tuned = drawn(0)
    tuned["wide"][-1, -1] += 1
    tuned["k"][40, 3] += 1
    anyweights.save(tuned, path := tmp_path / "tuned.safetensors")
    build(graph, engine, weights=path)
    run("diff", path, engine, "--by", "value")
    page = tmp_path / "page.html"
    done = run("diff", graph, engine, "--by", "value", "--html", page, status=1)
    assert "not found in the engine:\n  wide\n  k\n" in done.stdout and "differ" not in done.stdout
    anyweights.save({"turned": tuned["wide"].T.copy()}, path)
    assert run_json("diff", path, engine, "--by", "value")["tensors"][0]["transposed"]
    assert "--by value" in failure("diff", graph, engine)
    assert "no tolerance" in failure("diff", graph, engine, "--by", "value", "--atol", 1)


def test_the_command_builds_in_f16_and_is_the_hint_of_convert(graph, engine):
    hint = f"python -m anyweights.tensorrt {graph} {engine} --gpus sm89"
    assert hint in failure("convert", graph, engine)
    command = [sys.executable, *hint.split()[1:], "--dtype", "f16"]
    assert subprocess.run(command, capture_output=True).returncode == 0
    pairs = anyweights.diff(graph, engine, by="value").tensors
    assert {(pair.dtype_b, pair.status) for pair in pairs} == {("F16", "close")} and len(pairs) == 5
    again = subprocess.run(command, capture_output=True, text=True)
    assert again.returncode == 2 and "--force" in again.stderr


def test_a_failure_is_readable_and_leaves_nothing(graph, engine, tmp_path):
    with pytest.raises(anyweights.UsageError, match="sm75"):
        build(graph, engine, gpus="sm90")
    with pytest.raises(anyweights.UsageError, match="must be f16"):
        build(graph, engine, dtype="int8")
    (tmp_path / "odd").mkdir()
    odd = write_graph(tmp_path / "odd/model.onnx", drawn(0), last="Invented\x1b[2J")
    with pytest.raises(anyweights.UnsupportedError, match=r"(?s)cannot read.*Invented") as caught:
        build(odd, engine)
    assert "\x1b" not in str(caught.value)
    model = onnx.load(graph, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    odd.write_bytes(model.SerializeToString())
    with pytest.raises(anyweights.Error, match="outside"):
        build(odd, engine)
    assert not engine.exists()
