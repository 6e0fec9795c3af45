"""TensorFlow's converter and LiteRT's schema write the models; the interpreter is the oracle."""

import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from support import failure, run, run_json
from tflite_models import Model, level
from weights_as_arrays import arrays, assert_all_equal, assert_equal, findings, names, noise


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def interpreter_for(path):
    result = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    result.allocate_tensors()
    return result


def results_of(operator, model, path, version=1):
    """Saves the model with the operator applied to each tensor, and runs it."""
    tensors = list(model.graph.tensors)
    for tensor in tensors:
        output = model.add("output", shape=tensor.shape, type="FLOAT32")
        model.add_operator(operator, [tensor], [output], version=version)
    interpreter = interpreter_for(model.save(path))
    interpreter.invoke()
    return {x.name: interpreter.get_tensor(len(tensors) + i) for i, x in enumerate(tensors)}


def convert(path, **settings):
    kernel, matrix = noise(3, 3, 8, 16), noise(16, 128)

    @tf.function(input_signature=[tf.TensorSpec([None, 3, 3, 8], name="image")])
    def network(image):
        return tf.reshape(tf.nn.conv2d(image, kernel, 1, "VALID"), [-1, 16]) @ matrix

    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [network.get_concrete_function()], keras.Sequential()
    )
    for key, value in settings.items():
        setattr(converter, key, value)
    path.write_bytes(converter.convert())


OPTIMIZED = {"optimizations": [tf.lite.Optimize.DEFAULT]}


@pytest.mark.parametrize(
    ("settings", "dtype"),
    [
        ({}, "float32"),
        ({"_experimental_use_buffer_offset": True}, "float32"),
        (OPTIMIZED, "int8"),
        ({**OPTIMIZED, "representative_dataset": lambda: [[noise(1, 3, 3, 8)]]}, "int8"),
        ({**OPTIMIZED, "target_spec": tf.lite.TargetSpec(supported_types=[tf.float16])}, "float16"),
    ],
    ids=["plain", "offsets", "dynamic range", "integer", "fp16"],
)
def test_converted_models(path, settings, dtype):
    convert(path, **settings)
    found, interpreter = arrays(path), interpreter_for(path)
    constants = [x for x in interpreter.get_tensor_details() if x["name"] in found]
    for details in constants:
        assert_equal(found[details["name"]], interpreter.get_tensor(details["index"]))
        for ours, theirs in [("scale", "scales"), ("zero_point", "zero_points")]:
            stored = found.get(f"{details['name']}.{ours}", np.zeros(0))
            assert stored.ravel().tolist() == details["quantization_parameters"][theirs].tolist()
    large = sorted((x.shape, x.dtype.name) for x in found.values() if x.size > 1000)
    assert large == [((16, 3, 3, 8), dtype), ((128, 16), dtype)]
    graph = run_json("inspect", path)["graph"]
    assert graph["inputs"][0]["type"] == "F32 [?, 3, 3, 8]"
    assert graph["operators"]["CONV_2D"] == 1
    assert findings(path, status=0) == {}


def test_dequantizing_equals_the_interpreter(path):
    model, scales = Model(), np.abs(noise(5)) / 77
    model.add("whole", noise(4, 5, dtype=np.uint8), scale=[0.3], zero_point=[131])
    model.add("wide", noise(4, 5, dtype=np.int16), scale=[0.007], zero_point=[0])
    model.add("int4", bytes(range(90, 98)), shape=[3, 5], type="INT4", scale=[0.1], zero_point=[1])
    for axis in range(3):
        values = noise(5, 5, 5, dtype=np.int8)
        model.add(f"axis {axis}", values, scale=scales, zero_point=range(5), axis=axis)
    expected = results_of("DEQUANTIZE", model, path, version=6)
    assert_all_equal(arrays(path, "--dequantize"), expected)
    assert arrays(path)["axis 2.axis"] == 2


def test_small_integers_are_read_as_bytes(path):
    model = Model()
    for type in ["INT4", "UINT4"]:
        model.add(type, b"\x8f\x07", shape=[3], type=type)
    model.add("INT2", b"\x1b\x02", shape=[5], type="INT2")
    expected = {"INT4": np.int8([-1, -8, 7]), "UINT4": np.uint8([15, 8, 7])}
    assert_all_equal(arrays(model.save(path)), {**expected, "INT2": np.int8([-1, -2, 1, 0, -2])})
    assert "one byte each" in run("inspect", path).stderr


def test_scales_for_blocks(path):
    model, values, scales = Model(), noise(4, 8, dtype=np.int8), noise(4, 2, dtype=np.float16)
    model.add("scales", scales)
    parameters = model.add("w", values, scale=[]).quantization
    parameters.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    parameters.details = schema.BlockwiseQuantizationT()
    parameters.details.zeroPoints, parameters.details.blockSize = -1, 4
    expected = values * scales.astype(np.float32).repeat(4, axis=1)
    assert_equal(arrays(model.save(path), "--dequantize")["w"], expected)

    parameters.detailsType = schema.QuantizationDetails.CustomQuantization
    parameters.details = schema.CustomQuantizationT()
    assert_equal(arrays(model.save(path))["w"], values)
    assert "custom" in failure("convert", path, path.with_suffix(".safetensors"), "--dequantize")


def test_sparse_tensors_equal_the_interpreter(path):
    model, matrix = Model(), noise(240, 200)
    matrix *= np.abs(matrix) > 35  # This leaves negative zeros within blocks.
    matrix[:8] = matrix[100:140] = 0
    columns = model.add_sparse("by columns", matrix.T)
    columns.shape, columns.sparsity.traversalOrder = matrix.shape, [1, 0]
    twice = model.add("twice", np.float32([1, 2, 3]), shape=[4, 3])
    twice.sparsity = schema.SparsityParametersT()
    twice.sparsity.traversalOrder = [0, 1]
    twice.sparsity.dimMetadata = [level(0, [0, 2], [1, 3]), level(0, [0, 2, 3], [0, 2, 1])]
    model.add_sparse("csr", matrix)
    model.add_sparse("1x4", matrix, (1, 4), np.uint16)
    model.add_sparse("4x2", matrix[:24, :10], (4, 2), np.uint8)
    expected = results_of("DENSIFY", model, path)
    assert_all_equal(arrays(path), expected)

    twice.sparsity.dimMetadata[1].arrayIndices.values[0] = 3
    assert "do not fit" in run("verify", model.save(path), status=1).stdout


def test_subgraphs_shared_buffers_and_names(path):
    model = Model()
    first = model.add("w", noise(3))
    model.add("words", b"\0" * 8, shape=[0], type="STRING")
    model.begin_subgraph()
    model.add("w", shape=[3], type="FLOAT32").buffer = first.buffer
    model.add("", noise(2))
    assert names(model.save(path)) == ["w", "w#2", "subgraph1/tensor1"]
    report = run_json("inspect", path)
    assert (report["parameters"], report["extras"]) == (5, ["words"])


def test_a_buffer_past_4_gib(path):
    model, offset = Model(), 5 << 30
    buffer = model.root.buffers[model.add("w", noise(6)).buffer]
    buffer.data, buffer.offset, buffer.size = None, offset, 24
    assert "cut short" in failure("inspect", model.save(path))
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(noise(6).tobytes())
    assert_all_equal(arrays(path), {"w": noise(6)})


def test_an_appended_zip_is_listed_and_verified(path):
    model = Model()
    model.add("w", noise(6))
    with zipfile.ZipFile(model.save(path), "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    assert_all_equal(arrays(path), {"w": noise(6)})
    assert run_json("inspect", path)["extras"] == ["labels.txt"]
    path.write_bytes(path.read_bytes().replace(b"dog", b"cow"))
    assert "labels.txt" in run("verify", path, status=1).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": [7]}, "needs 7 bytes"),
        ({"shape": [-6]}, "negative"),
        ({"scale": [1, 2], "zero_point": [0, 0]}, "do not fit"),
    ],
)
def test_a_misdescribed_tensor_is_refused(path, options, message):
    model = Model()
    model.add("w", noise(6, dtype=np.int8), **options)
    assert message in failure("inspect", model.save(path))


def test_scan_names_custom_and_flex_operators(path):
    model = Model()
    model.add_operator("ADD")
    for name in ["Mine", "FlexWriteFile", "FlexMul"]:
        model.add_operator("CUSTOM", custom=name)
    expected = {"Mine": "code", "FlexWriteFile": "code", "FlexMul": "framework_code"}
    assert findings(model.save(path)) == expected


def test_every_builtin_operator_has_its_name(path):
    model = Model()
    builtins = [name for name in vars(schema.BuiltinOperator) if name.isupper()]
    for name in builtins:
        model.add_operator(name, custom=name)
    assert run_json("inspect", model.save(path))["graph"]["operators"] == dict.fromkeys(builtins, 1)
