import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
from digests import assert_holds, digest, digests_in, findings_in, random_array
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from support import failure, output_for, run, run_json

NARROW = ["UINT4", "INT4", "UINT2", "INT2"]
WHOLE = [
    name
    for name in TensorProto.DataType.keys()  # noqa: SIM118
    if name not in {"UNDEFINED", "STRING", *NARROW} and not name.startswith(("FLOAT4", "FLOAT6"))
]


def dtype_of(name):
    return helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(name))


def graph_of(nodes=(), tensors=(), outputs=(), **more):
    ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
    return helper.make_graph(nodes, "graph", [], ports, tensors, **more)


def saved(folder, graph, functions=(), **options):
    opsets = [helper.make_opsetid("", 21)]
    model = helper.make_model(graph, functions=functions, opset_imports=opsets, ir_version=10)
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def initializers(arrays):
    return [numpy_helper.from_array(array, name) for name, array in arrays.items()]


def typed(name, array):
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = helper.make_tensor(name, kind, array.shape, array.flatten())
    assert not tensor.HasField("raw_data")
    return tensor


def constant(name, **value):
    return helper.make_node("Constant", [], [name], **value)


def external(name, shape, **keys):
    tensor = TensorProto(name=name, data_type=TensorProto.UINT8, dims=shape)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in keys.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def unchecked(folder, *tensors):
    """`onnx.save` would look at the external files."""
    (folder / "model.onnx").write_bytes(
        helper.make_model(graph_of([], tensors)).SerializeToString()
    )
    return folder / "model.onnx"


@pytest.mark.parametrize("shape", [(), (0, 3), (7, 1501)])
def test_every_type_is_read_raw_and_from_its_typed_field(tmp_path, shape):
    arrays = {name: random_array(dtype_of(name), *shape) for name in WHOLE}
    tensors = initializers(arrays) + [typed(f"typed {k}", array) for k, array in arrays.items()]
    expected = {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}
    assert_holds(saved(tmp_path, graph_of([], tensors)), expected)


@pytest.mark.parametrize("name", NARROW)
def test_narrow_integers_take_a_byte_each(tmp_path, name):
    array = random_array(np.uint8, 7, 33).astype(dtype_of(name))
    path = saved(tmp_path, graph_of([], [*initializers({"raw": array}), typed("typed", array)]))
    wide = array.astype(np.uint8 if name.startswith("U") else np.int8)
    assert_holds(path, {"raw": wide, "typed": wide})
    assert f"{name[-1]}-bit integers" in run("inspect", path).stderr


def test_four_bit_floats_stay_packed_unless_their_count_is_odd(tmp_path):
    codes = np.arange(17, dtype=np.uint8) % 16
    floats = codes.view(dtype_of("FLOAT4E2M1"))
    path = saved(tmp_path, graph_of([], initializers({"even": floats[:16], "odd": floats})))
    found = digests_in(path)
    assert found["even"] == ("F4", [16], digest(codes[:16:2] | codes[1::2] << 4)[2])
    assert found["odd"] == digest(floats.astype(np.float32).astype(dtype_of("FLOAT8E4M3FN")))


def test_constants_subgraphs_functions_and_training_graphs(tmp_path):
    w = [random_array(np.float32, n) for n in range(1, 8)]
    value = [numpy_helper.from_array(array) for array in w]
    inner = graph_of([constant("deep", value=value[0])])
    then = graph_of([helper.make_node("Loop", [], ["l"], body=inner)], initializers({"w": w[1]}))
    nodes = [
        helper.make_node("If", [], ["y"], then_branch=then),
        constant("w", value=value[2]),
        constant("float", value_float=0.0),
        constant("int", value_int=-3),
        constant("floats", value_floats=w[3]),
        constant("ints", value_ints=[-1, 2**40]),
        constant("text", value_strings=["a"]),
        helper.make_node("LinearRegressor", [], ["r"], domain="ai.onnx.ml", coefficients=w[4]),
        helper.make_node("Transpose", [], ["t"], perm=[1, 0]),
    ]
    given = constant("given")
    given.attribute.append(helper.make_attribute_ref("value_float", onnx.AttributeProto.FLOAT))
    function = helper.make_function("own", "F", [], [], [constant("c", value=value[5]), given], [])
    model = helper.make_model(graph_of(nodes), functions=[function])
    model.training_info.add().algorithm.CopyFrom(graph_of([], initializers({"moment": w[6]})))
    onnx.save(model, tmp_path / "model.onnx")
    expected = {"deep": w[0], "w#2": w[1], "w": w[2], "floats": w[3], "r.coefficients": w[4]}
    expected |= {"F/c": w[5], "moment": w[6], "float": np.float32(0), "int": np.int64(-3)}
    assert_holds(tmp_path / "model.onnx", expected | {"ints": np.array([-1, 2**40])})
    report = run_json("inspect", tmp_path / "model.onnx")
    assert report["extras"] == ["text"]
    assert report["graph"]["operators"]["Constant"] == 9


@pytest.mark.parametrize("coordinates", [False, True])
def test_sparse_tensors_equal_what_onnxruntime_makes_of_them(tmp_path, coordinates):
    dense = random_array(np.float32, 30, 40, 50)
    dense[dense < 0.5] = 0
    indices = np.argwhere(dense) if coordinates else np.flatnonzero(dense)
    parts = initializers({"w": dense[dense != 0], "indices": indices})
    sparse = helper.make_sparse_tensor(*parts, dense.shape)
    nodes = [helper.make_node("Abs", ["w"], ["y"]), constant("c", sparse_value=sparse)]
    path = saved(tmp_path, graph_of(nodes, outputs=["y"], sparse_initializer=[sparse]))
    (expected,) = onnxruntime.InferenceSession(path).run(None, {})
    assert_holds(path, {"w": expected, "c": expected})
    assert "expanded_bytes" in failure(
        "convert", path, output_for(path), "--limit=expanded_bytes=9"
    )

    sparse.dims[0] = 29
    path = saved(tmp_path, graph_of(sparse_initializer=[sparse]))
    assert "out of range" in run("verify", path, status=1).stdout


def test_inspect_shows_the_producer_ports_operators_and_metadata(tmp_path):
    x, w, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", None, 3]) for n in "xwy")
    nodes = [helper.make_node("Add", ["x", "w"], ["y"])]
    graph = helper.make_graph(nodes, "g", [x, w], [y], initializers({"w": np.ones(3, np.float32)}))
    model = helper.make_model(graph, producer_name="me", producer_version="2", doc_string="x" * 900)
    helper.set_model_props(model, {"labels": "cat"})
    (tmp_path / "no extension").write_bytes(model.SerializeToString())
    report = run_json("inspect", tmp_path / "no extension")
    assert report["graph"] == {
        "producer": "me 2",
        "inputs": [{"name": "x", "type": "F32 [n, ?, 3]"}],
        "outputs": [{"name": "y", "type": "F32 [n, ?, 3]"}],
        "operators": {"Add": 1},
    }
    assert (report["format"], report["metadata"]["labels"]) == ("onnx", "cat")


@pytest.mark.parametrize(
    ("kind", "scales", "real", "attributes"),
    [
        ("UINT8", (), "FLOAT", {}),
        ("INT8", (6,), "FLOAT", {"axis": 0}),
        ("INT8", (10,), "FLOAT16", {}),
        ("INT4", (6, 3), "FLOAT", {"axis": -1, "block_size": 4}),
    ],
)
def test_dequantize_equals_the_reference(tmp_path, kind, scales, real, attributes):
    arrays = {
        "w": random_array(np.uint8, 6, 10).astype(dtype_of(kind)),
        "scale": random_array(dtype_of(real), *scales),
        "zero": random_array(np.uint8, *scales).astype(dtype_of(kind)),
    }
    node = helper.make_node("DequantizeLinear", list(arrays), ["y"], **attributes)
    path = saved(tmp_path, graph_of([node], initializers(arrays), ["y"]))
    (expected,) = ReferenceEvaluator(str(path)).run(None, {})
    run("convert", path, output_for(path), "--dequantize")
    assert_holds(output_for(path), {"w": expected}, and_more=True)


@pytest.mark.parametrize("operator", ["MatMul", "Conv", "DynamicMatMul"])
def test_dequantize_gives_the_weights_that_onnxruntime_computes_with(tmp_path, operator):
    """The input is the identity, so the output is the weights, with a scale for each channel."""
    tail = (1, 1) if operator == "Conv" else ()
    identity = np.eye(4).reshape(4, 4, *tail)
    arrays = {
        "w": np.arange(16, dtype=np.int8).reshape(4, 4, *tail),
        "scale": np.float32([1, 2, 3, 4]),
        "zero": np.zeros(4, np.int8),
        "one": np.array(1, np.float32),
        "none": np.array(0, np.uint8),
    }
    if operator == "DynamicMatMul":
        arrays["x"] = identity.astype(np.float32)
        inputs, domain, name = "x w scale zero", "com.microsoft", "DynamicQuantizeMatMul"
    else:
        arrays["x"] = identity.astype(np.uint8)
        inputs, domain, name = "x one none w scale zero one none", "", f"QLinear{operator}"
    node = helper.make_node(name, inputs.split(), ["y"], domain=domain)
    path = saved(tmp_path, graph_of([node], initializers(arrays), ["y"]))
    (output,) = onnxruntime.InferenceSession(path).run(None, {})
    run("convert", path, output_for(path), "--dequantize")
    found = safetensors.numpy.load_file(output_for(path))["w"]
    np.testing.assert_allclose(found, output.swapaxes(0, 1) if tail else output, rtol=1e-6)


def test_dequantize_leaves_a_tensor_that_two_nodes_read_differently(tmp_path):
    arrays = {"w": np.ones(3, np.int8), "a": np.float32([2]), "b": np.float32([3])}
    nodes = [helper.make_node("DequantizeLinear", ["w", scale], [scale * 2]) for scale in "ab"]
    path = saved(tmp_path, graph_of(nodes, initializers(arrays)))
    assert "as they are stored" in run("convert", path, output_for(path), "--dequantize").stderr
    assert_holds(output_for(path), arrays)


@pytest.mark.parametrize("location", ["model.onnx_data", "weights.bin", None])
def test_external_data_in_one_file_or_many(tmp_path, location):
    arrays = {"a": np.zeros((30, 70), np.float16), "b": random_array(np.float64, 9)}
    node = constant("c", value=numpy_helper.from_array(arrays["b"], "c"))
    options = {"location": location, "all_tensors_to_one_file": location is not None}
    options |= {"save_as_external_data": True, "size_threshold": 0, "convert_attribute": True}
    path = saved(tmp_path, graph_of([node], initializers(arrays)), **options)
    assert path.stat().st_size < 400
    archive = shutil.make_archive(tmp_path.with_suffix(".packed"), "zip", tmp_path)
    for way_in in (path, tmp_path, archive):
        assert_holds(way_in, arrays | {"c": arrays["b"]})
    assert findings_in(path) == set()


def test_external_data_past_4_gib(tmp_path):
    size, tail = 2**32 + 5, random_array(np.uint8, 1000)
    with open(tmp_path / "data", "wb") as file:
        file.seek(size)
        file.write(tail.tobytes())
    large = external("large", [size], location="data", length=size)
    path = unchecked(tmp_path, large, external("tail", [1000], location="./data", offset=size))
    assert [tensor["bytes"] for tensor in run_json("inspect", path)["tensors"]] == [size, 1000]
    run("convert", path, output_for(path), "--select", "tail")
    assert_holds(output_for(path), {"tail": tail})


def test_external_data_in_a_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "models--a--b/blobs", tmp_path / "models--a--b/snapshots/1/onnx"
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    arrays = {"w": random_array(np.float32, 40, 50)}
    saved(blobs, graph_of([], initializers(arrays)), save_as_external_data=True, location="data")
    for number, name in enumerate(["model.onnx", "data"]):
        (blobs / name).rename(blobs / str(number))
        (snapshot / name).symlink_to(f"../../../blobs/{number}")
    assert_holds(snapshot / "model.onnx", arrays)
    assert_holds(snapshot, arrays)
    assert findings_in(snapshot / "model.onnx") == set()


def test_external_data_outside_the_folder_is_refused_and_reported(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    (tmp_path / "private").write_bytes(b"1234")
    (folder / "link").symlink_to(tmp_path / "private")
    for location in ("../private", str(tmp_path / "private"), "link"):
        path = unchecked(folder, external("w", [4], location=location))
        assert " out" in failure("convert", path, output_for(path))
        assert location in findings_in(path)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"location": "missing"}, "not beside it"),
        ({}, "names no file"),
        ({"location": "data", "offset": 1}, "cut short"),
        ({"location": "data", "offset": -1}, "not a number"),
        ({"location": "data", "length": 3}, "shape needs 4"),
    ],
)
def test_bad_external_data_is_named(tmp_path, keys, message):
    (tmp_path / "data").write_bytes(b"1234")
    path = unchecked(tmp_path, external("w", [4], **keys))
    assert message in failure("inspect", path)
    assert message in run("verify", path, status=1).stdout


def test_bad_models_are_named(tmp_path):
    for tensor, message in [
        (TensorProto(data_type=TensorProto.FLOAT, dims=[3], float_data=[1]), "shape needs 12"),
        (TensorProto(data_type=TensorProto.FLOAT, dims=[-1]), "negative dimension"),
        (TensorProto(data_type=TensorProto.FLOAT, dims=[2**40, 2**40]), "overflows"),
    ]:
        assert message in failure("inspect", unchecked(tmp_path, tensor))
    path = unchecked(tmp_path, *initializers({"w": np.ones(500)}))
    path.write_bytes(path.read_bytes()[:2000])
    assert "cut short" in failure("inspect", path)


def test_a_tensor_of_an_unknown_type_does_not_hide_the_others(tmp_path):
    strange = TensorProto(name="strange", data_type=99, dims=[2], raw_data=b"12")
    path = unchecked(tmp_path, strange, *initializers({"w": np.ones(2)}))
    assert "unknown type 99" in failure("convert", path, output_for(path))
    run("convert", path, output_for(path), "--skip-unsupported")
    assert list(safetensors.numpy.load_file(output_for(path))) == ["w"]


def test_scan_names_every_operator_that_is_not_built_in(tmp_path):
    def node(name):
        domain, _, kind = name.rpartition("::")
        return helper.make_node(kind, [], ["y"], domain=domain)

    def function(name, *nodes):
        return helper.make_function(*name.split("::"), [], [], nodes, [])

    plain = [node("Relu"), node("com.microsoft::Gelu"), node("own::F")]
    path = saved(tmp_path, graph_of(plain), [function("own::F", node("Add"))])
    assert findings_in(path) == set()

    names = ["ai.onnx.contrib::PyOp", "com.microsoft::EPContext", "acme::Relu", "Plugin"]
    branch = helper.make_node("If", [], ["y"], then_branch=graph_of([node(names[0])]))
    functions = [function("own::F", node(names[2])), function(names[1])]
    path = saved(tmp_path, graph_of([*plain, branch, node(names[1]), node(names[3])]), functions)
    assert findings_in(path) == set(names)


def test_the_onnx_and_safetensors_releases_of_minilm_hold_the_same_weights():
    from huggingface_hub import hf_hub_download

    try:
        original = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
        exported = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except Exception as error:
        pytest.skip(f"all-MiniLM-L6-v2 cannot be downloaded: {error}")
    report = run_json("diff", original, exported, "--by", "value", status=1)
    pairs = report["tensors"]
    assert {pair["status"] for pair in pairs} == {"equal"}
    # The export leaves the pooler out, and transposes the six matrices of each of six layers.
    assert sorted(report["only_in_a"]) == ["pooler.dense.bias", "pooler.dense.weight"]
    transposed = [pair for pair in pairs if pair["transposed"]]
    assert len(transposed) == 36
    ours = safetensors.numpy.load_file(original)
    theirs = {tensor.name: tensor for tensor in onnx.load(exported).graph.initializer}
    for pair in transposed:
        assert pair["name"] != pair["name_b"]
        assert np.array_equal(ours[pair["name"]].T, numpy_helper.to_array(theirs[pair["name_b"]]))
    assert not theirs.keys() & set(report["only_in_b"])
