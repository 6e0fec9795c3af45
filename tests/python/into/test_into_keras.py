"""Keras loads and runs what we write; h5py reads the storage that Keras does not use."""

import zipfile

import h5py
import keras
import numpy as np
import pytest
from putting import assert_survives_a_round_trip, noise, put, refusal, weights_of
from support import rezipped

X = noise(2, 40)


def network():
    layers = [keras.layers.Dense(30, "tanh", bias_initializer="ones"), keras.layers.Dense(20)]
    return keras.Sequential([keras.Input([40]), *layers])


def changed(array):
    return array * np.float32(0.5) + np.float32(0.01)


def tuned(path):
    return {name: changed(array) for name, array in weights_of(path).items()}


def assert_is_tuned(loaded, model):
    model.set_weights([changed(array) for array in model.get_weights()])
    assert np.array_equal(loaded(X), model(X))


@pytest.mark.parametrize("name", ["old.keras", "old.h5", "unzipped"])
def test_a_whole_model(tmp_path, name):
    model, old = network(), tmp_path / name
    keras.saving.save_model(model, old, zipped=name != "unzipped")
    assert_survives_a_round_trip(old)
    assert_is_tuned(keras.saving.load_model(put(tuned(old), old)), model)


def test_weights_alone(tmp_path):
    model, loaded, old = network(), network(), tmp_path / "old.weights.h5"
    model.save_weights(old)
    loaded.load_weights(put(tuned(old), old))
    assert_is_tuned(loaded, model)


def test_shards_go_to_a_folder(tmp_path):
    model, loaded, old = network(), network(), tmp_path / "old.weights.json"
    model.save_weights(old, max_shard_size=5000 / 2**30)
    assert "end the output in /" in refusal(tuned(old), old)
    put(tuned(old), old, output=f"{tmp_path}/new/")
    loaded.load_weights(tmp_path / "new/old.weights.json")
    assert_is_tuned(loaded, model)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_the_checksums_of_an_archive_hold(tmp_path, compression):
    model = network()
    model.save(tmp_path / "old.keras")
    old = rezipped(tmp_path / "old.keras", compression=compression)
    new = put(tuned(old), old)
    with zipfile.ZipFile(new) as archive:
        assert archive.testzip() is None
        member = archive.getinfo("model.weights.h5")
    assert new.read_bytes().count(member.CRC.to_bytes(4, "little")) == 2
    assert_is_tuned(keras.saving.load_model(new), model)


def test_a_new_checksum_does_not_hide_old_damage(tmp_path):
    model, old = network(), tmp_path / "old.keras"
    model.save(old)
    new = {"layers/dense/vars/1": noise(30)}
    data = bytearray(old.read_bytes())
    data[data.index(model.get_weights()[0].tobytes())] ^= 1
    old.write_bytes(data)
    assert "CRC-32" in refusal(new, old)


STORAGES = {
    "big-endian": {"dtype": ">f4"},
    "chunked": {"chunks": (4, 3, 2)},
    "deflated": {"chunks": (4, 7, 2), "compression": "gzip", "shuffle": True, "dtype": ">f4"},
    "many chunks": {"chunks": (1, 1, 1), "fletcher32": True, "maxshape": (None, 7, 5)},
}


@pytest.mark.parametrize("options", [{}, {"userblock_size": 512}, {"libver": ("v108", "v108")}])
def test_other_kinds_of_storage(tmp_path, options):
    old = tmp_path / "old.h5"
    with h5py.File(old, "w", **options) as file:
        for name, storage in STORAGES.items():
            file.create_dataset(name, data=noise(9, 7, 5), **storage)
    assert_survives_a_round_trip(old)
    new = {name: noise(9, 7, 5, seed=1 + i) for i, name in enumerate(STORAGES)}
    with h5py.File(put(new, old), "r+") as file:
        file["later"] = noise(1000)  # It must not be put where the new chunks are.
    with h5py.File(tmp_path / "new.h5") as file:
        assert all(np.array_equal(file[name], array) for name, array in new.items())


def test_storage_that_cannot_take_values_is_named(tmp_path):
    old = tmp_path / "old.h5"
    with h5py.File(old, "w", libver="latest") as file:
        file.create_dataset("unwritten", (4,), "f4")
        file.create_dataset("deflated", data=noise(4), compression="gzip")
        file["first"] = noise(4)
        file["second"] = file["first"]
    error = refusal(dict.fromkeys(["unwritten", "deflated", "first"], noise(4, seed=1)), old)
    assert "'unwritten' has new values" in error and "'deflated' has new values" in error
    assert "'second' shares its bytes with 'first'" in error
