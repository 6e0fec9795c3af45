"""PyTorch, NumPy and TensorFlow read what we write."""

import json
import subprocess
import zipfile

import anyweights
import numpy as np
import pytest
import torch
from support import DTYPES, PROGRAM, assert_same, failure, random_bits, run, saved, weights


def test_torch_maps_every_dtype(tmp_path):
    shapes = [(2, 3), (0, 2), (1,)]
    state = {f"{t}{s}": random_bits(t, *s) for t in [*DTYPES, torch.complex128] for s in shapes}
    state["scalar"] = torch.tensor(1.5)
    anyweights.save(state, path := tmp_path / "out.pt")
    assert zipfile.ZipFile(path).testzip() is None
    for mmap in (False, True):
        assert_same(torch.load(path, weights_only=True, mmap=mmap), state)
    assert anyweights.verify(path).checksummed == len(state)


def test_torch_opens_a_file_and_a_tensor_over_4_gib(tmp_path):
    large = torch.arange(1 << 20, dtype=torch.int32).expand(1025, -1)
    anyweights.save({"large": large, "after": torch.arange(3)}, path := tmp_path / "large.pt")
    try:
        found = torch.load(path, weights_only=True, mmap=True)
        assert found["large"][-1].equal(large[-1])
        assert found["after"].tolist() == [0, 1, 2]
        assert zipfile.ZipFile(path).read("archive/data/1") == np.arange(3).tobytes()
        assert anyweights.open(path)["after"].tolist() == [0, 1, 2]
    finally:
        path.unlink()


def test_torch_shards_have_the_names_and_the_ties_that_transformers_expects(tmp_path):
    state = weights()
    state["tied"] = state["fc.weight"]
    run(
        "convert", saved(tmp_path, state), f"{tmp_path}/out/", "--to=pytorch", "--max-shard-size=99"
    )
    files = json.loads((tmp_path / "out/pytorch_model.bin.index.json").read_text())["weight_map"]
    assert files["tied"] == files["fc.weight"] != files["fc.bias"]
    assert_same({n: torch.load(tmp_path / "out" / file)[n] for n, file in files.items()}, state)


@pytest.mark.parametrize(
    "flags", [["--to=pytorch"], ["--to=npz"], ["--to=safetensors", "--checksum"]]
)
def test_a_pipe_gets_the_bytes_that_a_file_does(tmp_path, flags):
    source = saved(tmp_path, {"w": torch.randn(700, 1000), "b": torch.ones(1)})
    run("convert", source, tmp_path / "out", *flags)
    piped = subprocess.check_output([PROGRAM, "convert", source, "/dev/stdout", *flags])
    assert piped == (tmp_path / "out").read_bytes()


def arrays_of_every_dtype():
    return {f"a/{code}.é": np.arange(6).astype(code).reshape(2, 3) for code in "?bBhHiIqQefdFD"} | {
        "scalar": np.array(1.5),
        "empty": np.ones((0, 2)),
    }


def assert_same_arrays(found, expected):
    assert sorted(found) == sorted(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def test_numpy_reads_an_archive(tmp_path):
    arrays = arrays_of_every_dtype()
    with pytest.warns(anyweights.LossWarning, match="left out the metadata.*'note'"):
        anyweights.save(arrays, tmp_path / "out.npz", {"note": "x"})
    assert_same_arrays(np.load(tmp_path / "out.npz"), arrays)


def test_a_zip_may_have_more_members_than_16_bits_count(tmp_path):
    anyweights.save(dict.fromkeys(map(str, range(66_000)), np.ones(1)), tmp_path / "out.npz")
    assert len(zipfile.ZipFile(tmp_path / "out.npz").namelist()) == 66_000


@pytest.mark.parametrize(
    ("state", "arguments", "message"),
    [
        ({"w": torch.ones(1).bfloat16()}, ["out.npz"], "--dtype f32"),
        ({"../w": torch.ones(1)}, ["out.npz"], "--rename"),
        ({"w": torch.ones(1)}, ["out.npz", "--max-shard-size=1"], "no shards"),
        ({"w": torch.ones(1)}, ["out.index", "--tied=once"], "leave out --tied once"),
        ({"": torch.ones(1)}, ["out.index"], "cannot be named ''"),
        ({"w": torch.ones(1)}, ["out.gguf", "--checksum"], "no place for checksums"),
        ({"w": torch.ones(1)}, ["out.nemo"], "cannot be written"),
        ({"n": 1 << 3000}, ["out.pt"], "too long"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, state, arguments, message):
    source = saved(tmp_path, state)
    assert message in failure("convert", source, *arguments, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == [source]


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def test_tensorflow_reads_a_checkpoint_that_replaced_one_of_other_shards(tmp_path, tf):
    # Enough keys for several blocks of the index.
    arrays = arrays_of_every_dtype() | {f"{i}/{'x' * 999}": np.array(i) for i in range(600)}
    arrays["brain"] = np.arange(3).astype(tf.bfloat16.as_numpy_dtype)
    for shard_size, files in [(2000, 4), (None, 2)]:
        anyweights.save(arrays, tmp_path / "model.ckpt.index", max_shard_size=shard_size)
        assert len(list(tmp_path.iterdir())) == files
        reader = tf.train.load_checkpoint(tmp_path / "model.ckpt")
        found = {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}
        assert_same_arrays(found, arrays)


def test_tensorflow_restores_objects_and_optimizer_slots(tmp_path, tf):
    def objects():
        variable = tf.Variable(tf.random.normal([3]))
        optimizer = tf.compat.v1.train.AdamOptimizer()
        optimizer.apply_gradients([(tf.random.normal([3]), variable)])
        net = tf.train.Checkpoint(layers={"a.b/c": [variable]})
        return tf.train.Checkpoint(net=net, optimizer=optimizer), [variable, *optimizer.variables()]

    (first, expected), (second, found) = objects(), objects()
    run("convert", first.write(tmp_path / "old"), tmp_path / "middle.safetensors")
    run("convert", tmp_path / "middle.safetensors", tmp_path / "new", "--to=tf-checkpoint")
    second.read(tmp_path / "new").assert_consumed()
    assert [v.numpy().tolist() for v in found] == [v.numpy().tolist() for v in expected]
    run("verify", tmp_path / "new")
