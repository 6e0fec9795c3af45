"""Keras writes each layout, and we read equal values; `scan` names what loading would run."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
from safetensors import safe_open
from support import failure, output_for, rezipped, run, run_json
from weights_as_arrays import arrays, assert_all_equal, assert_equal, findings, names, noise


@pytest.fixture(scope="module")
def model():
    inputs = keras.Input([5, 4], name="steps")
    hidden = keras.layers.Bidirectional(keras.layers.GRU(3), name="zebra")(inputs)
    hidden = keras.layers.BatchNormalization(name="norm")(hidden)
    outputs = keras.layers.Dense(2, "gelu", kernel_regularizer="l2", name="apple")(hidden)
    result = keras.Model(inputs, outputs)
    result.compile("adam", keras.losses.mean_squared_error, metrics=[keras.metrics.AUC()])
    result.optimizer.build(result.trainable_variables)
    for variable in result.variables + result.optimizer.variables[2:]:
        variable.assign(np.random.default_rng(len(variable.path)).random(variable.shape))
    return result


def saved(model, path):
    model.save(path)
    return path


def assert_holds(found, variables):
    stored = {(array.shape, array.tobytes()) for array in found.values()}
    for variable in variables:
        assert (tuple(variable.shape), variable.numpy().tobytes()) in stored, variable.path


def dense_stack(*dtypes):
    layers = [keras.layers.Dense(64, dtype=dtype) for dtype in dtypes]
    return keras.Sequential([keras.Input([64]), *layers])


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_whole_model_keeps_its_architecture_and_optimizer(tmp_path, model, name):
    path = saved(model, tmp_path / name)
    assert_holds(arrays(path), model.weights + model.optimizer.variables)
    with safe_open(output_for(path), "numpy") as output:
        config = json.loads(output.metadata()["model_config"])
    assert [layer["name"] for layer in config["config"]["layers"]] == [x.name for x in model.layers]
    graph = run_json("inspect", path)["graph"]
    assert graph["producer"] == f"Keras {keras.__version__}"
    assert graph["inputs"] == [{"name": "steps", "type": "F32 [?, 5, 4]"}]
    assert graph["outputs"][0]["name"] == "apple"
    assert graph["operators"]["Dense"] == 1
    assert findings(path, status=0) == {}


def test_legacy_weights_come_in_the_order_that_keras_assigns_them(tmp_path, model):
    path = saved(model, tmp_path / "model.h5")
    found = arrays(path)
    ordered = [name for name in names(path) if name.startswith("model_weights/")]
    for name, values in zip(ordered, model.get_weights(), strict=True):
        assert_equal(found[name], values, name)
    root = run_json("inspect", path)["weights_root"]
    assert sorted(f"{root}/{name}" for name in arrays(path, "--root", root)) == sorted(ordered)


def test_a_keras_1_file_with_split_lists_and_a_missing_weight(tmp_path):
    path = tmp_path / "old.h5"
    with h5py.File(path, "w") as file:
        file.attrs["layer_names0"] = np.array([b"z_1"])
        file.attrs["layer_names1"] = np.array([b"a_1"])
        for layer in ["z_1", "a_1"]:
            file[f"{layer}/{layer}_b"], file[f"{layer}/{layer}_W"] = noise(2), noise(3, 2)
            file[layer].attrs["weight_names"] = np.array([f"{layer}_b", f"{layer}_W"], "S")
    assert names(path) == ["z_1/z_1_b", "z_1/z_1_W", "a_1/a_1_b", "a_1/a_1_W"]
    assert run_json("inspect", path)["format"] == "keras"
    with h5py.File(path, "a") as file:
        del file["a_1/a_1_W"]
    assert "lists 'a_1/a_1_W', but lacks it" in failure("inspect", path)


def stack_weights(model):
    return {
        f"layers/dense{f'_{i}' if i else ''}/vars/{j}": weights
        for i, layer in enumerate(model.layers)
        for j, weights in enumerate(layer.get_weights())
    }


def test_weights_alone_in_every_float_type(tmp_path):
    model = dense_stack("bfloat16", "float16", "float32", "float64")
    model.save_weights(tmp_path / "m.weights.h5")
    assert_all_equal(arrays(tmp_path / "m.weights.h5"), stack_weights(model))


def test_an_archive_deflated_unzipped_or_changed(tmp_path):
    model = dense_stack("float32")
    path = saved(model, tmp_path / "model.keras")
    assert_all_equal(arrays(rezipped(path, compression=zipfile.ZIP_DEFLATED)), stack_weights(model))
    model.save(tmp_path / "folder", zipped=False)
    assert_all_equal(arrays(tmp_path / "folder"), stack_weights(model))
    data = bytearray(path.read_bytes())
    data[data.index(model.get_weights()[0].tobytes()) + 5000] ^= 1
    path.write_bytes(data)
    run("verify", path, status=1)
    assert "CRC" in failure("convert", path, tmp_path / "changed.safetensors")


def test_sharded_weights(tmp_path):
    model, index = dense_stack("bfloat16", "float32", "float32"), tmp_path / "m" / "m.weights.json"
    index.parent.mkdir()
    model.save_weights(index, max_shard_size=16400 / 2**30)
    assert_all_equal(arrays(index.parent), stack_weights(model))
    assert_all_equal(arrays(index), stack_weights(model))
    first, second = index.with_name("m_00000.weights.h5"), index.with_name("m_00001.weights.h5")
    assert "one shard" in run("inspect", first).stderr

    original = index.read_text()
    index.write_text(original.replace(second.name, f"../m/{second.name}"))
    assert "outside" in failure("inspect", index)
    index.write_text(original.replace("dense_1", "dense_9"))
    assert "which the index lists" in failure("inspect", index)
    index.write_text(original)
    second.unlink()
    assert second.name in failure("inspect", index)


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_scan_names_lambdas_and_outside_classes(tmp_path, name):
    class Doubling(keras.layers.Layer):
        def call(self, x):
            return x * 2

    model = keras.Sequential([keras.Input([2]), keras.layers.Lambda(lambda x: x + 1), Doubling()])
    found = findings(saved(model, tmp_path / name))
    assert found["Lambda"] == "code"
    assert any(key.endswith("Doubling") for key in found)


def test_scan_passes_arithmetic_between_layers(tmp_path):
    inputs = keras.Input([4])
    model = keras.Model(inputs, keras.ops.softmax(inputs[:, :2] * 2 + keras.ops.ones(2)))
    assert findings(saved(model, tmp_path / "model.keras"), status=0) == {}


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ('{"module": "os", "class_name": "function", "config": "getcwd"}', {"os.getcwd": "code"}),
        ('{"module": "keras.utils", "class_name": "get_file"}', {"keras.utils.get_file": "code"}),
        ('{"module": "other", "class_name": "Dense"}', {"other.Dense": "code"}),
        ('{"module": "keras", "module": "other", "class_name": "Dense"}', {"other.Dense": "code"}),
        ('{"class_name": "Dense", "registered_name": "mine>Dense"}', {"mine>Dense": "code"}),
        ('{"module": "keras.layers", "class_name": "TFSMLayer"}', {"TFSMLayer": "code"}),
        ('{"class_name": "StringLookup", "config": {"vocabulary": "a.txt"}}', {"a.txt": "code"}),
        ('{"class_name": "Merge", "config": {"mode_type": "lambda"}}', {"Merge": "code"}),
        ('{"class_name": "TFOpLambda", "config": {"function": "io.x"}}', {"tf.io.x": "code"}),
        ('{"class_name": "TFOpLambda", "config": {"function": "math.add"}}', {}),
        ('{"module": "keras_hub.src", "class_name": "A"}', {"keras_hub.src.A": "framework_code"}),
        ("{", {"": "unread"}),
    ],
)
def test_scan_trusts_only_what_it_knows(tmp_path, layer, expected):
    path = tmp_path / "model.h5"
    with h5py.File(path, "w") as file:
        file.attrs["model_config"] = f'{{"class_name": "Sequential", "config": [{layer}]}}'
    assert findings(path, status=int(bool(expected))) == expected


def test_scan_reads_the_configuration_of_an_archive_with_no_weights(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("config.json", '{"class_name": "Lambda"}')
    assert findings(tmp_path / "model.keras") == {"Lambda": "code", "": "unread"}


@pytest.mark.parametrize("member", ["config.json", "metadata.json"])
def test_a_description_that_links_out_of_the_folder_is_refused(tmp_path, member):
    folder = tmp_path / "folder"
    dense_stack("float32").save(folder, zipped=False)
    (folder / member).rename(tmp_path / "private.json")
    (folder / member).symlink_to(tmp_path / "private.json")
    assert "link out of" in failure("inspect", folder)
