"""onnxruntime runs what we write. The rules that hold for every format are tested here too."""

import anyweights
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
from onnx import TensorProto, helper, numpy_helper
from putting import assert_survives_a_round_trip, beside, noise, put, refusal, weights_file
from support import failure, run, run_json

OLD = {"w": noise(32, 16), "b": noise(16), "c": noise(16, 16)}
NEW = {name: noise(*array.shape, seed=1) for name, array in OLD.items()}
X = noise(2, 32)
UNKNOWN_FIELD = b"\xc2\x3e\x05hello"  # Number 1000.


def value(name, kind=TensorProto.FLOAT, shape=None):
    return helper.make_tensor_value_info(name, kind, shape)


def model_of(nodes, inputs, outputs, initializers=(), **options):
    graph = helper.make_graph(nodes, "g", inputs, outputs, initializers, **options)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def network(weights):
    nodes = [
        helper.make_node("Gemm", ["x", "w", "b"], ["h"]),
        helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(weights["c"])),
        helper.make_node("MatMul", ["h", "c"], ["y"]),
    ]
    initializers = [numpy_helper.from_array(weights[name], name) for name in "wb"]
    initializers[0].MergeFromString(UNKNOWN_FIELD)
    model = model_of(nodes, [value("x", shape=[2, 32])], [value("y", shape=[2, 16])], initializers)
    model.graph.MergeFromString(UNKNOWN_FIELD)
    return model


def results(path, **inputs):
    return onnxruntime.InferenceSession(str(path)).run(None, inputs)


def assert_computes(path, weights):
    expected = (X @ weights["w"] + weights["b"]) @ weights["c"]
    np.testing.assert_allclose(results(path, x=X)[0], expected, rtol=1e-4, atol=1e-2)


def saved(model, folder, **options):
    onnx.save(model, folder / "old.onnx", **options)
    return folder / "old.onnx"


def locations(path):
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    return {t.name: t.external_data[0].value for t in tensors if t.external_data}


@pytest.fixture
def old(tmp_path):
    return saved(network(OLD), tmp_path)


@pytest.fixture
def external(tmp_path):
    options = {"location": "weights.bin", "size_threshold": 100, "convert_attribute": True}
    return saved(network(OLD), tmp_path, save_as_external_data=True, **options)


def test_the_result_is_the_model_that_onnx_would_write(old):
    new = put(NEW, old)
    assert new.read_bytes() == network(NEW).SerializeToString()
    assert_computes(new, NEW)
    assert_survives_a_round_trip(old)


def test_a_partial_replacement_is_renamed_and_counted(old):
    weights = weights_file(old, {"net.w": NEW["w"]})
    done = run("convert", weights, beside(old), "--into", old, "--rename", r"^net\.=")
    assert "replaced 1 of 3 tensors, and kept 'b'" in done.stderr
    assert_computes(beside(old), OLD | {"w": NEW["w"]})


def test_every_mismatch_is_listed(old):
    strangers = {f"extra{i}": noise(1) for i in range(30)}
    error = refusal({"w": NEW["w"].T, "b": NEW["b"].astype("f2"), "c": NEW["c"], **strangers}, old)
    assert "32 tensors cannot go into" in error
    assert "'w' is F32 [16, 32], and the model has F32 [32, 16]" in error
    assert "'b' is F16 [16], and the model has F32 [16]" in error and "--match-dtypes" in error
    assert all(f"'{name}' is not in the model" in error for name in strangers)


@pytest.mark.parametrize("flags", [["--match-dtypes"], ["--dtype", "f32"]])
def test_a_cast_on_request_counts_overflows(old, flags):
    wide = {name: array.astype(np.float64) for name, array in NEW.items()}
    assert_computes(put(wide, old, *flags), NEW)
    wide["b"][:3] = 1e300
    report = run_json("convert", weights_file(old, wide), beside(old), "-f", "--into", old, *flags)
    assert report["overflows"] == {"b": 3}


def test_a_model_is_replaced_only_by_force_and_may_be_its_own_output(old):
    assert "already exists" in refusal(NEW, old, output=old)
    run("convert", weights_file(old, NEW), old, "--into", old, "--force", "--dry-run")
    assert_computes(old, OLD)
    assert_computes(put(NEW, old, output=old), NEW)


def test_what_cannot_be_meant_is_refused(old):
    assert "same extension" in refusal(NEW, old, output=old.with_name("new.tflite"))
    assert "--max-shard-size" in refusal(NEW, old, "--max-shard-size", "1GB")
    assert "no tensors" in refusal({}, old)
    for name in ("../data", "new.onnx"):
        assert "another file beside" in refusal(NEW, old, "--external-data", name)
    weights = weights_file(old, NEW)
    assert "does not write" in failure("convert", old, beside(weights), "--into", weights)
    assert "a cast" in failure("convert", old, beside(old), "--dtype", "f16")


def test_from_python(old):
    report = anyweights.convert(weights_file(old, NEW), beside(old), into=old, external_data="d")
    assert sorted(report.tensors) == sorted(NEW) and len(report.files) == 2
    assert_computes(beside(old), NEW)
    anyweights.convert(beside(old), beside(old, "inline"), inline_data=True)
    assert beside(old, "inline").read_bytes() == network(NEW).SerializeToString()
    with pytest.raises(anyweights.UsageError, match="not in the model"):
        anyweights.convert(weights_file(old, {"q": X}), beside(old, "other"), into=old)


def test_typed_fields_and_attributes_in_a_subgraph_grow_and_shrink(tmp_path):
    kinds = {"f2": TensorProto.FLOAT16, "i1": TensorProto.INT8, "i8": TensorProto.INT64}
    kinds |= {"u4": TensorProto.UINT32, "f4": TensorProto.FLOAT, "f8": TensorProto.DOUBLE}
    tensors = [helper.make_tensor(name, kind, [50], [100] * 50) for name, kind in kinds.items()]
    nodes = [
        helper.make_node("Constant", [], ["ints"], value_ints=[0] * 50),
        helper.make_node("Constant", [], ["floats"], value_floats=[0.0] * 50),
        helper.make_node("Constant", [], ["int"], value_int=-1),
    ]
    new = {name: np.arange(-25, 25).astype(name) for name in kinds}
    new |= {"ints": new["i8"] << 40, "floats": noise(50), "int": np.array(7)}
    nodes += [helper.make_node("Cast", [name], [f"{name}_"], to=TensorProto.DOUBLE) for name in new]
    inner = [value(f"{name}_", TensorProto.DOUBLE) for name in new]
    branch = helper.make_graph(nodes, "branch", [], inner, tensors)
    outputs = [value(f"y{i}", TensorProto.DOUBLE) for i in range(len(new))]
    node = helper.make_node("If", ["if"], [y.name for y in outputs], else_branch=branch)
    node.attribute.append(helper.make_attribute("then_branch", branch))
    old = saved(model_of([node], [value("if", TensorProto.BOOL, [])], outputs), tmp_path)

    assert_survives_a_round_trip(old)
    for flags in ([], ["--external-data", "data"]):
        changed = results(put(new, old, *flags), **{"if": np.array(False)})
        assert [y.tolist() for y in changed] == [y.tolist() for y in new.values()]
    assert results(beside(old), **{"if": np.array(True)})[0].tolist() == [100] * 50


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("flags", [[], ["--external-data", "data.safetensors"]])
def test_four_bit_integers_are_packed_again(tmp_path, raw, flags):
    count = 2049
    zeros = np.zeros(count, ml_dtypes.int4)
    typed = helper.make_tensor("q", TensorProto.INT4, [count], zeros)
    tensors = [numpy_helper.from_array(zeros, "q") if raw else typed]
    tensors.append(numpy_helper.from_array(np.array(0.5, np.float32), "scale"))
    node = helper.make_node("DequantizeLinear", ["q", "scale"], ["y"])
    old = saved(model_of([node], [], [value("y")], tensors), tmp_path)
    new = (np.arange(count) % 16 - 8).astype(np.int8)
    assert results(put({"q": new}, old, *flags))[0].tolist() == (new / 2).tolist()
    error = refusal({"q": new + np.int8(1)}, old, "--force", *flags)
    assert "'q'" in error and "the value 8 does not fit" in error


def test_a_sparse_tensor_can_only_keep_its_values(tmp_path):
    parts = numpy_helper.from_array(noise(2), "s"), numpy_helper.from_array(np.array([1, 3]))
    sparse = [helper.make_sparse_tensor(*parts, [5])]
    old = saved(model_of([], [], [], sparse_initializer=sparse), tmp_path)
    assert_survives_a_round_trip(old)
    assert "'s' has new values" in refusal({"s": noise(5)}, old)


def test_external_data_gets_a_file_of_its_own(external):
    new = put({"w": NEW["w"]}, external)
    assert locations(new) == {"w": "new.onnx.data"}
    assert_computes(new, OLD | {"w": NEW["w"]})
    assert "would be overwritten" in refusal(NEW, external, "-f", "--external-data", "weights.bin")
    assert_computes(external, OLD)


def test_weights_move_out_and_back_in(old):
    run("convert", old, beside(old), "--external-data", "weights.bin")
    assert locations(beside(old)) == {"w": "weights.bin"} and beside(old).stat().st_size < 1000
    onnx.checker.check_model(beside(old))
    assert_computes(beside(old), OLD)
    run("convert", beside(old), beside(old, "back"), "--inline-data")
    assert beside(old, "back").read_bytes() == old.read_bytes()


def test_external_data_may_be_a_new_safetensors_file(external):
    new = put(NEW, external, "--external-data", "weights.safetensors")
    stored = safetensors.numpy.load_file(new.with_name("weights.safetensors"))
    assert {name: a.tolist() for name, a in stored.items()} == {n: NEW[n].tolist() for n in "wc"}
    assert_computes(new, NEW)


def test_external_data_may_point_into_the_input(external):
    weights = weights_file(external, {"w": NEW["w"]})
    flags = "--into", external, "--external-data", weights
    assert len(run_json("convert", weights, beside(external), *flags)["files"]) == 1
    assert locations(beside(external)) == {"w": weights.name}
    assert_computes(beside(external), OLD | {"w": NEW["w"]})


def pointing(name, count, offset):
    tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=[count], data_location=1)
    for key, text in {"location": "data", "offset": offset, "length": 4 * count}.items():
        tensor.external_data.add(key=key, value=str(text))
    return tensor


def test_tensors_that_overlap_must_agree(tmp_path):
    (tmp_path / "data").write_bytes(bytes(24))
    old = saved(model_of([], [], [], [pointing("a", 4, 0), pointing("b", 4, 8)]), tmp_path)
    values = noise(6)
    assert "'b' shares its bytes with 'a'" in refusal({"a": values[:4]}, old)
    assert "shares its bytes" in refusal({"a": values[:4], "b": values[:4]}, old)
    a, b = onnx.load(put({"a": values[:4], "b": values[2:]}, old)).graph.initializer
    assert (a.raw_data, b.raw_data) == (values[:4].tobytes(), values[2:].tobytes())


def test_weights_stay_out_past_2_gib(tmp_path):
    with (tmp_path / "data").open("wb") as file:
        file.truncate(1 << 31)
    tensors = [pointing("a", 1 << 28, 0), pointing("b", 1 << 28, 1 << 30)]
    old = saved(model_of([], [], [], tensors), tmp_path)
    report = run_json("convert", old, beside(old), "--inline-data", "--dry-run")
    data, model = (file["bytes"] for file in report["files"])
    assert data == 1 << 31 and model < 1000 and "2 GiB" in report["notes"][0]


@pytest.mark.parametrize(
    ("name", "route"),
    [
        ("m.onnx", "torch.onnx.export"),
        ("m.keras", "model.save"),
        ("m.weights.h5", "model.save_weights"),
        ("m.pb", "tf.saved_model.save"),
        ("m.tflite", "TFLiteConverter"),
        ("m.mlpackage", "coremltools.convert"),
        ("m.engine", "trtexec --onnx=new.onnx"),
    ],
)
def test_a_graph_format_without_a_model_gives_the_route(old, name, route):
    error = failure("convert", weights_file(old, NEW), old.with_name(name))
    assert "weights alone are not a graph" in error and route in error and "--into" in error


def test_the_route_from_onnx_to_an_engine_is_trtexec(old):
    error = failure("convert", old.name, "m.engine", cwd=old.parent)
    build = "trtexec --onnx=old.onnx --saveEngine=m.engine"
    assert all(line in error for line in (f"FP32: {build}\n", f"{build} --fp16", f"{build} --int8"))
