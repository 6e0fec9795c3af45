"""coremltools writes .mlmodel files, and we read the values and shapes that it was given."""

import coremltools as ct
import numpy as np
import pytest
from coremltools.models import datatypes
from coremltools.models.neural_network import NeuralNetworkBuilder, quantization_utils
from coremltools.proto import Model_pb2, NeuralNetwork_pb2
from support import failure, run, run_json
from weights_as_arrays import arrays, assert_all_equal, assert_equal, findings, noise


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.mlmodel"


def saved(spec, path):
    path.write_bytes(spec.SerializeToString())
    return path


def new_builder():
    return NeuralNetworkBuilder([("x", datatypes.Array(2, 3))], [("y", datatypes.Array(3))])


def network():
    """A layer of each kind that coremltools can quantize, and the weights that it was given."""
    builder, expected = new_builder(), {}

    def given(name, *shape):
        expected[name] = noise(*shape) + np.float32(len(expected))
        return expected[name]

    def gates(layer, order, role, *shape):
        return [given(f"{layer}.{gate}{role}", *shape) for gate in order]

    for name, is_deconv in [("conv", False), ("deconv", True)]:
        stored = given(f"{name}.weights", *((4, 3, 3, 2) if is_deconv else (6, 4, 3, 2)))
        kernel = stored.transpose((2, 3, 0, 1) if is_deconv else (2, 3, 1, 0))
        bias = given(f"{name}.bias", 6)
        builder.add_convolution(name, 4, 6, 3, 2, 1, 1, "same", 2, kernel, bias, True, is_deconv)
    dense = given("dense.weights", 3, 7), given("dense.bias", 3)
    builder.add_inner_product("dense", *dense, 7, 3, True, "a", "b")
    builder.add_embedding("table", given("table.weights", 3, 5), None, 5, 3, False, "c", "d")
    builder.add_embedding_nd("nd", "e", "f", 5, 3, given("nd.weights", 3, 5))
    matrix = given("matmul.weights", 5, 3).T
    builder.add_batched_mat_mul("matmul", ["g"], "h", False, False, 3, 5, matrix)
    builder.add_batchnorm("norm", 3, *gates("norm", ["gamma", "beta", "mean", "variance"], "", 3))
    builder.add_scale("scale", given("scale.scale", 2, 3, 4), None, False, "i", "j", [2, 3, 4])
    builder.add_load_constant_nd("constant", "k", given("constant.data", 2, 5), [2, 5])
    order = ["inputGate", "forgetGate", "outputGate", "blockInput"]
    lstm = [("RecursionMatrix", 3, 3), ("WeightMatrix", 3, 2), ("BiasVector", 3)]
    builder.add_unilstm("lstm", *(gates("lstm", order, *part) for part in lstm), 3, 2, ["l"], ["m"])
    order = ["updateGate", "resetGate", "outputGate"]
    builder.add_gru("gru", *(gates("gru", order, *part) for part in lstm), 3, 2, ["n"], ["o"])
    return builder.spec, expected


def all_weights(message):
    """Every WeightParams under `message` that holds floats, found by the schema alone."""
    if isinstance(message, NeuralNetwork_pb2.WeightParams):
        return [np.float32(message.floatValue)] if message.floatValue else []
    children = [value for field, value in message.ListFields() if field.message_type]
    items = [x for child in children for x in ([child] if hasattr(child, "ListFields") else child)]
    return [weights for item in items for weights in all_weights(item)]


def test_weights_have_their_names_and_shapes(path):
    spec, expected = network()
    spec.description.metadata.author = "someone"
    assert_all_equal(arrays(saved(spec, path.with_name("unnamed"))), expected)
    report = run_json("inspect", saved(spec, path))
    assert report["metadata"]["author"] == "someone"
    assert report["graph"]["inputs"] == [{"name": "x", "type": "F64 [2, 3]"}]
    assert report["graph"]["operators"]["convolution"] == 2
    assert findings(path, status=0) == {}


def test_three_dimensional_convolutions(path):
    builder, kernel = new_builder(), noise(3, 4, 1, 2, 5)
    builder.add_convolution3d("deconv", 4, 6, 1, 2, 5, kernel, None, False, 2, is_deconv=True)
    builder.add_convolution3d("conv", 8, 3, 1, 2, 5, kernel, None, False, 2)
    expected = {"conv.weights": kernel, "deconv.weights": kernel.swapaxes(0, 1)}
    assert_all_equal(arrays(saved(builder.spec, path)), expected)


def test_no_field_of_weights_in_the_schema_is_missed(path):
    spec, count = new_builder().spec, 0

    def fill(message, depth=0):
        nonlocal count
        if isinstance(message, NeuralNetwork_pb2.WeightParams):
            count += 1
            message.floatValue.append(count)
        elif depth < 3:
            for field in message.DESCRIPTOR.fields:
                if field.message_type and field.name not in (
                    "parameters",
                    "layers",
                    "preprocessing",
                ):
                    child = getattr(message, field.name)
                    fill(child.add() if hasattr(child, "add") else child, depth + 1)

    kinds = NeuralNetwork_pb2.NeuralNetworkLayer.DESCRIPTOR.oneofs_by_name["layer"].fields
    for kind in kinds:
        parameters = getattr(spec.neuralNetwork.layers.add(name=kind.name), kind.name)
        parameters.SetInParent()
        fill(parameters)
    found = sorted(values.item() for values in arrays(saved(spec, path)).values())
    assert found == sorted(values.item() for values in all_weights(spec.neuralNetwork))
    assert set(run_json("inspect", path)["graph"]["operators"]) == {kind.name for kind in kinds}


def test_half_precision(path):
    spec, expected = network()
    quantization_utils._quantize_spec_weights(spec, 16, "_linear_quantization")
    assert_all_equal(arrays(saved(spec, path)), {k: np.float16(v) for k, v in expected.items()})


@pytest.mark.parametrize(
    ("mode", "bits"),
    [
        *(("_linear_quantization", bits) for bits in range(1, 9)),
        *(("_lookup_table_quantization_linear", bits) for bits in (1, 3, 4, 8)),
        ("_linear_quantization_symmetric", 8),
    ],
)
def test_dequantizing_equals_coremltools(path, mode, bits):
    spec, given = network()
    quantization_utils._quantize_spec_weights(spec, bits, mode)
    stored = arrays(saved(spec, path))
    assert stored["dense.weights"].dtype == np.uint8
    assert stored["dense.weights"].max() < 2**bits
    assert ("dense.weights.lut" if "lookup" in mode else "dense.weights.scale") in stored

    quantization_utils._quantize_spec_weights(spec, None, "_dequantize_network")
    expected = arrays(saved(spec, path.with_name("floats.mlmodel")))
    assert_all_equal(arrays(path, "--dequantize"), expected)
    assert all(expected[name].shape == given[name].shape for name in given)


def test_signed_weights_for_dynamic_quantization(path):
    builder, values = new_builder(), noise(3, 7, dtype=np.int8)
    options = {"quantization_type": "linear", "nbits": 8, "quant_scale": np.float32([0.25])}
    builder.add_inner_product(
        "a",
        values.tobytes(),
        None,
        7,
        3,
        False,
        "x",
        "y",
        True,
        is_quantized_weight=True,
        **options,
    )
    assert_equal(arrays(saved(builder.spec, path))["a.weights"], values)
    assert_equal(arrays(path, "--dequantize")["a.weights"], values * np.float32(0.25))

    builder.nn_spec.layers[0].innerProduct.weights.quantization.linearQuantization.scale.append(1)
    assert "do not fit" in failure("inspect", saved(builder.spec, path))


def test_pipelines_branches_and_linear_models(path):
    pipeline = ct.models.pipeline.PipelineRegressor([("x", datatypes.Array(3))], "y")
    inner = new_builder()
    branch = NeuralNetworkBuilder(nn_spec=inner.add_branch("if", "x").branch.elseBranch)
    branch.add_load_constant_nd("inside", "z", noise(2, 2), [2, 2])
    linear, scaler, rows = Model_pb2.Model(), Model_pb2.Model(), noise(2, 3, dtype=np.float64)
    for row in rows:
        linear.glmRegressor.weights.add().value.extend(row)
    linear.glmRegressor.offset.extend([1, 2])
    scaler.scaler.shiftValue.append(3)
    scaler.scaler.scaleValue.append(4)
    for spec in (inner.spec, scaler, linear):
        pipeline.add_model(spec)
    expected = {
        "model0/inside.data": noise(2, 2),
        "model1/shiftValue": [3.0],
        "model1/scaleValue": [4.0],
        "model2/weights": rows,
        "model2/offset": [1.0, 2.0],
    }
    assert_all_equal(arrays(saved(pipeline.spec, path)), expected)


def test_a_model_whose_parameters_are_not_tensors_says_so(path):
    spec = Model_pb2.Model(specificationVersion=1)
    spec.treeEnsembleRegressor.treeEnsemble.basePredictionValue.append(1)
    assert "treeEnsembleRegressor" in run("inspect", saved(spec, path)).stderr
    assert "not read as tensors" in failure("convert", path, path.with_suffix(".safetensors"))


def test_scan_names_custom_code_and_linked_models(path):
    spec, builder = Model_pb2.Model(specificationVersion=4), new_builder()
    builder.add_custom("a", ["x"], ["y"], NeuralNetwork_pb2.CustomLayerParams(className="Layer"))
    spec.pipeline.models.append(builder.spec)
    spec.pipeline.models.add().customModel.className = "Model"
    link = spec.pipeline.models.add().linkedModel.linkedModelFile
    link.linkedModelFileName.defaultValue = "other.mlmodelc"
    spec.pipeline.models.add().serializedModel.model = b"anything"
    expected = dict.fromkeys(["Layer", "Model", "other.mlmodelc"], "code")
    assert findings(saved(spec, path)) == {**expected, "serializedModel": "unread"}


def test_a_cut_model_is_refused(path):
    data = saved(network()[0], path).read_bytes()
    for size in (10, len(data) // 2):
        path.write_bytes(data[:size])
        assert "cut short" in failure("inspect", path)
