"""What JAX, dill, Keras, TensorFlow, Paddle and torch leave in a pickle."""

import collections
import io
import pickle
import sys
import types

import anyweights
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import torch
from digests import assert_holds, digests_in, findings_in, random_array
from support import assert_same, converted, run, run_json, saved

MATRIX = random_array("f4", 5, 7)


def pickled(folder, value, name="model.pkl", dumps=pickle.dumps, protocol=4):
    (folder / name).write_bytes(dumps(value, protocol))
    return folder / name


def written_by(write):
    write(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("dtype", ["f4", "i1", "bool", ml_dtypes.bfloat16])
def test_jax_arrays(tmp_path, dtype, protocol):
    import jax.numpy as jnp

    arrays = {"w": jnp.asarray(random_array(dtype, 3, 4)).T, "step": jnp.int32(3)}
    assert_holds(pickled(tmp_path, arrays, protocol=protocol), arrays)


def test_two_jax_models_differ(tmp_path):
    import jax.numpy as jnp

    a, b = (pickled(tmp_path, {"w": jnp.full(3, x), "n": np.int64(3)}, f"{x}") for x in (1, 2))
    assert "different" in run("diff", a, b, status=1).stdout
    assert anyweights.digest(a) != anyweights.digest(b)


@pytest.mark.parametrize("protocol", [2, 3, 5])
def test_dill_arrays(tmp_path, protocol):
    import dill

    arrays = {"c": MATRIX, "fortran": MATRIX.T, "scalar": np.float32(2)}
    assert_holds(pickled(tmp_path, arrays, dumps=dill.dumps, protocol=protocol), arrays)


def test_arrays_of_an_old_dill_which_imports_by_a_call(tmp_path):
    import dill

    class OldPickler(pickle._Pickler):
        def save_global(self, value, name=None):
            if value.__name__ != "_reconstruct":
                return super().save_global(value, name)
            self.write(b"cdill._dill\n_get_attr\ncdill._dill\n_import_module\n")
            self.save(("numpy._core.multiarray",))
            self.write(b"R")
            self.save("_reconstruct")
            return self.write(b"\x86R")

    path = tmp_path / "old.dill"
    path.write_bytes(written_by(lambda file: OldPickler(file, 3).dump({"w": MATRIX})))
    assert_holds(path, dill.loads(path.read_bytes()))


def test_a_booster_in_dill(tmp_path):
    import dill
    import xgboost

    rows = xgboost.DMatrix(MATRIX, label=MATRIX[:, 0])
    booster = xgboost.train({"nthread": 1}, rows, 2)
    run("convert", pickled(tmp_path, booster, dumps=dill.dumps, protocol=3), tmp_path / "m.ubj")
    found = xgboost.Booster(model_file=tmp_path / "m.ubj")
    assert found.predict(rows).tolist() == booster.predict(rows).tolist()


def test_a_keras_model(tmp_path):
    import keras

    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model.save(tmp_path / "model.keras")
    expected = digests_in(tmp_path / "model.keras")
    assert len(expected) == 2
    assert digests_in(pickled(tmp_path, model)) == expected
    both = digests_in(pickled(tmp_path, {"model": model, "mean": MATRIX}))
    assert set(both) == {"mean", *(f"model.{name}" for name in expected)}


@pytest.mark.parametrize(
    "pack",
    [
        pickle.dumps,
        lambda arrays: bytearray(pickle.dumps(arrays, 2)),
        lambda arrays: io.BytesIO(pickle.dumps(pickle.dumps(arrays))),
        lambda arrays: written_by(lambda file: np.savez_compressed(file, **arrays)),
        lambda arrays: written_by(lambda file: torch.save({"w": torch.tensor(MATRIX)}, file)),
        safetensors.numpy.save,
    ],
)
def test_a_file_in_the_bytes_of_a_pickle(tmp_path, pack):
    path = pickled(tmp_path, {"inner": pack({"w": MATRIX}), "outer": MATRIX.T})
    assert_holds(path, {"inner.w": MATRIX, "outer": MATRIX.T})
    assert run_json("inspect", path)["unread"] == []


def test_a_masked_array_keeps_its_mask(tmp_path):
    masked = np.ma.masked_less(MATRIX.T, 0)
    assert_holds(pickled(tmp_path, {"m": masked}), {"m.data": masked.data, "m.mask": masked.mask})


def test_tensorflow_variables_and_tensors(tmp_path):
    import tensorflow as tf

    values = {"variable": tf.Variable(MATRIX), "tensor": tf.constant(MATRIX.T)}
    assert_holds(pickled(tmp_path, values), {"variable": MATRIX, "tensor": MATRIX.T})


@pytest.mark.parametrize("name", ["model.pdparams", "renamed.bin"])
def test_paddle_keeps_bf16_as_uint16(tmp_path, name):
    import paddle

    paddle.save({"w": paddle.to_tensor([1.0, 2.0, -0.5]).astype("bfloat16")}, str(tmp_path / name))
    assert_holds(tmp_path / name, {"w": np.array([1, 2, -0.5], ml_dtypes.bfloat16)})


def test_the_uint16_of_others_stays(tmp_path):
    arrays = {"w": random_array("u2", 4)}
    assert_holds(pickled(tmp_path, arrays), arrays)


@pytest.fixture
def network():
    layers = {"fc": torch.nn.Linear(2, 3), "norm": torch.nn.BatchNorm1d(3)}
    return torch.nn.Sequential(collections.OrderedDict(layers))


@pytest.mark.parametrize(
    "wrap", [torch.fx.symbolic_trace, lambda model: torch.compile(model, backend="eager")]
)
def test_traced_and_compiled_modules_have_their_state_dict_names(tmp_path, network, wrap):
    wrapped = wrap(network.eval())
    assert_same(converted(saved(tmp_path, wrapped)), wrapped.state_dict())


def test_modules_that_are_rebuilt_from_their_source_as_in_stylegan(tmp_path, network, monkeypatch):
    persistence = types.ModuleType("torch_utils.persistence")
    exec("def _reconstruct_persistent_obj(meta): ...", vars(persistence))
    monkeypatch.setitem(sys.modules, "torch_utils", types.ModuleType("torch_utils"))
    monkeypatch.setitem(sys.modules, "torch_utils.persistence", persistence)

    class Persistent(pickle.Pickler):
        def reducer_override(self, value):
            if not isinstance(value, torch.nn.Module):
                return NotImplemented
            meta = {"type": "class", "class_name": type(value).__name__, "state": vars(value)}
            return persistence._reconstruct_persistent_obj, (meta,)

    path = tmp_path / "network.pkl"
    path.write_bytes(written_by(lambda file: Persistent(file).dump({"G_ema": network})))
    assert_same(converted(path, "--root", "G_ema"), network.state_dict())
    assert "torch_utils.persistence._reconstruct_persistent_obj" in findings_in(path)


def test_the_hint_at_a_root_covers_every_layer(tmp_path):
    sizes = [(2, 8), (8, 8), (8, 1)]
    layers = {
        f"Dense_{i}": {"kernel": np.ones(s), "bias": np.ones(s[1])} for i, s in enumerate(sizes)
    }
    path = pickled(tmp_path, {"params": layers, "returns": np.zeros(3), "config": {"seed": 1}})
    assert run_json("inspect", path)["weights_root"] == "params"
