"""The LiteRT interpreter runs the TFLite models that we write, and coremltools reads Core ML."""

import coremltools as ct
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.frontend.milproto.load import load as load_program
from coremltools.converters.mil.mil import types
from coremltools.models import datatypes
from coremltools.models.neural_network import NeuralNetworkBuilder, quantization_utils
from putting import assert_survives_a_round_trip, noise, put, refusal, weights_of

X = noise(1, 64) / 10


def tflite(path, function, quantized=False):
    concrete = tf.function(function).get_concrete_function(tf.TensorSpec(X.shape))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module())
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if quantized else []
    path.write_bytes(converter.convert())
    return path


def result_of(path):
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], X)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def test_tflite_floats(tmp_path):
    old = tflite(tmp_path / "old.tflite", lambda x: x @ noise(64, 32) + noise(32))
    assert_survives_a_round_trip(old)
    new = {name: noise(*array.shape, seed=1) for name, array in weights_of(old).items()}
    expected = X @ noise(32, 64, seed=1).T + noise(32, seed=1)
    np.testing.assert_allclose(result_of(put(new, old)), expected, atol=1e-4)


def test_tflite_integers_and_their_scales(tmp_path):
    old = tflite(tmp_path / "old.tflite", lambda x: x @ noise(64, 32), quantized=True)
    assert_survives_a_round_trip(old)
    weights = weights_of(old)
    (name,) = (name for name, array in weights.items() if array.dtype == np.int8)
    new = {name: -weights[name], f"{name}.scale": weights[f"{name}.scale"] * 2}
    np.testing.assert_allclose(result_of(put(new, old)), -2 * result_of(old), rtol=1e-4)
    error = refusal({name: noise(32, 64)}, old, "--match-dtypes", "--force")
    assert "integers and scales" in error


def test_tflite_tensors_that_share_a_buffer(tmp_path):
    b = noise(64)
    old = tflite(tmp_path / "old.tflite", lambda x: tf.tanh(x + b) * b.reshape(1, 1, 64))
    new = {name: array + 1 for name, array in weights_of(old).items()}
    first, second = new
    assert "shares its bytes" in refusal({first: new[first]}, old)
    assert "shares its bytes" in refusal(new | {second: -new[second]}, old)
    expected = np.tanh(X + b + 1) * (b + 1)
    np.testing.assert_allclose(result_of(put(new, old))[0], expected, atol=1e-4)


def neural_network(w, b, bits):
    builder = NeuralNetworkBuilder([("x", datatypes.Array(7))], [("y", datatypes.Array(3))])
    builder.add_inner_product("dense", w, b, 7, 3, True, "x", "y")
    if bits < 32:
        mode = ct.models._QUANTIZATION_MODE_LINEAR_QUANTIZATION
        return quantization_utils._quantize_spec_weights(builder.spec, bits, mode)
    return builder.spec


@pytest.mark.parametrize("bits", [32, 16, 8, 3])
def test_a_core_ml_network_becomes_the_one_that_coremltools_would_write(tmp_path, bits):
    old, wanted = tmp_path / "old.mlmodel", tmp_path / "wanted.mlmodel"
    for seed, path in enumerate([old, wanted]):
        spec = neural_network(noise(3, 7, seed=seed), noise(3, seed=seed), bits)
        path.write_bytes(spec.SerializeToString())
    assert_survives_a_round_trip(old)
    assert ct.utils.load_spec(str(put(weights_of(wanted), old))) == spec


def test_a_core_ml_package(tmp_path):
    new = {
        "blob": noise(5, 7, dtype=np.float16),
        "floats": noise(3),
        "integers": np.array([-70000, 0, 5], np.int32),
        "shorts": np.array([-300, 0, 5], np.int16),
        "flags": np.array([True, False, True]),
    }
    nibbles = (np.arange(35).reshape(5, 7) % 16 - 8).astype(np.int8)

    @mb.program([mb.TensorSpec((1,))], opset_version=ct.target.iOS18)
    def program(x):
        constants = [mb.const(val=np.ones_like(array), name=name) for name, array in new.items()]
        data, scale = np.zeros((5, 7), types.np_int4_dtype), np.ones((1, 1), np.float32)
        constants.append(mb.constexpr_blockwise_shift_scale(data=data, scale=scale, name="q"))
        return [mb.add(x=x, y=mb.cast(x=constant, dtype="fp32")) for constant in constants]

    old = tmp_path / "old.mlpackage"
    options = {"pass_pipeline": ct.PassPipeline.EMPTY, "compute_precision": ct.precision.FLOAT32}
    ct.convert(program, minimum_deployment_target=ct.target.iOS18, **options).save(str(old))
    assert_survives_a_round_trip(old)

    path = put(new | {"q": nibbles, "q.scale": np.full((1, 1), 0.5, np.float32)}, old)
    model = ct.models.MLModel(str(path), skip_model_load=True)
    spec = model.get_spec()
    loaded = load_program(spec, spec.specificationVersion, model.weights_dir)
    operations = {op.outputs[0].name: op for op in loaded.functions["main"].operations}
    for name, array in new.items():
        assert operations[name].outputs[0].val.tolist() == array.tolist()
    assert operations["q"].materialized_val_inference().tolist() == (nibbles / 2).tolist()
