"""TensorFlow restores and runs what we write, and so checks every checksum."""

import numpy as np
import pytest
import tensorflow as tf
from putting import assert_survives_a_round_trip, content, noise, put, refusal, taken_out
from support import run

X = noise(2, 4)
VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


class Network(tf.Module):
    def __init__(self):
        self.w, self.b = tf.Variable(noise(4, 3)), tf.Variable(noise(3))

    @tf.function(input_signature=[tf.TensorSpec([2, 4])])
    def __call__(self, x):
        return (x @ self.w + self.b) * tf.fill([3], 1.0) + tf.constant(2.0, shape=[3], name="shift")


def test_a_checkpoint_restores_from_its_new_folder(tmp_path):
    network = Network()
    checkpoint = tf.train.Checkpoint(network=network)
    tf.train.CheckpointManager(checkpoint, tmp_path / "old", 1).save()
    w = noise(4, 3, seed=1)
    new = put({f"network/w{VALUE}": w}, tmp_path / "old")
    checkpoint.restore(tf.train.latest_checkpoint(new)).assert_consumed()
    np.testing.assert_allclose(network(X), X @ w + noise(3) + 2, rtol=1e-5)


@pytest.mark.parametrize("count", [3, 3000], ids=["one block", "several blocks"])
def test_a_round_trip_gives_the_same_checkpoint(tmp_path, count):
    names = [f"{i * 7:05}/{'x' * 100}" for i in range(count)]
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "old"),
        tensor_names=names,
        shape_and_slices=[""] * count,
        tensors=[np.float32(i) for i in range(count)],
    )
    run("convert", taken_out(tmp_path / "old"), tmp_path / "new", "--into", tmp_path / "old")
    for ending in (".index", ".data-00000-of-00001"):
        assert content(tmp_path / f"new{ending}") == content(tmp_path / f"old{ending}")


@pytest.mark.parametrize("version", [1, 2])
def test_slices_in_several_shards(tmp_path, version):
    w = np.zeros((6, 8), np.float32)
    shards = [
        {"w": ("6 8 -:0,3", w[:, :3]), "text": ("", np.array(b"kept"))},
        {"w": ("6 8 -:3,5", w[:, 3:]), "steps": ("", np.zeros(50, np.int32))},
    ]
    paths = [str(tmp_path / f"old-{i:05}-of-00002") for i in range(2)]
    for path, shard in zip(paths, shards, strict=True):
        slices, tensors = map(list, zip(*shard.values(), strict=True))
        names = list(shard)
        if version == 1:
            tf.raw_ops.SaveSlices(
                filename=path, tensor_names=names, shapes_and_slices=slices, data=tensors
            )
        else:
            tf.raw_ops.SaveV2(
                prefix=path, tensor_names=names, shape_and_slices=slices, tensors=tensors
            )
    if version == 2:
        tf.raw_ops.MergeV2Checkpoints(
            checkpoint_prefixes=paths,
            destination_prefix=str(tmp_path / "old"),
            delete_old_dirs=False,
        )
    new = {"w": noise(6, 8), "steps": np.arange(-25, 25, dtype=np.int32) * 1000}
    output = put(new, tmp_path / "old")
    restored = tf.raw_ops.RestoreV2(
        prefix=f"{output}-?????-of-00002" if version == 1 else str(output),
        tensor_names=["w", "steps", "text"],
        shape_and_slices=[""] * 3,
        dtypes=[tf.float32, tf.int32, tf.string],
    )
    assert [np.array(t).tolist() for t in restored] == [
        *(a.tolist() for a in new.values()),
        b"kept",
    ]
    run("verify", output)


def test_a_saved_model_runs_with_new_variables_and_constants(tmp_path):
    old = tmp_path / "old"
    network = Network()
    (tmp_path / "labels.txt").write_text("cat")
    network.labels = tf.saved_model.Asset(tmp_path / "labels.txt")
    tf.saved_model.save(network, old)
    assert_survives_a_round_trip(old)

    names = run("inspect", old, "--all", "--json").stdout.split('"')
    w, shift = noise(4, 3, seed=1), noise(3, seed=2)
    new = {name: shift for name in names if name.endswith("/shift")} | {f"w{VALUE}": w}
    loaded = tf.saved_model.load(put(new, old))
    np.testing.assert_allclose(loaded(X), X @ w + noise(3) + shift, rtol=1e-5)
    assert (tmp_path / "new/assets/labels.txt").read_text() == "cat"

    assert "is a folder" in refusal(new, old, output=tmp_path / "other.pb")
    (old / "assets/link").symlink_to(tmp_path / "labels.txt")
    assert "'assets/link', a link" in refusal(new, old, output=tmp_path / "other")


def test_a_frozen_graph_with_splats_and_typed_fields(tmp_path):
    constants = {
        "plain": noise(40),
        "splat": np.float32(2),
        "zeros": np.float32(0),
        "half": np.float16(1),
        "integer": np.int64(5),
        "flag": True,
    }
    with tf.Graph().as_default() as graph:
        for name, values in constants.items():
            tf.constant(values, shape=[40], name=name)
        tf.constant(3, name="scalar")
    old = tmp_path / "old.pb"
    old.write_bytes(graph.as_graph_def().SerializeToString())
    assert_survives_a_round_trip(old)

    new = {name: noise(40, seed=1).astype(np.array(v).dtype) for name, v in constants.items()}
    new |= {"flag": noise(40) > 0, "scalar": np.array(-70000, np.int32)}
    definition = tf.compat.v1.GraphDef.FromString(put(new, old).read_bytes())
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(definition, name="")
        found = session.run([f"{name}:0" for name in new])
    assert [a.tolist() for a in found] == [a.tolist() for a in new.values()]
