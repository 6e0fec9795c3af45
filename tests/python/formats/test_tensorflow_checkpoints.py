import shutil
import struct

import numpy as np
import pytest
import tensorflow as tf
from digests import assert_holds, findings_in, random_array
from support import failure, output_for, run, run_json

V1_TYPES = [
    *(tf.bool, tf.int8, tf.uint8, tf.int16, tf.uint16, tf.int32, tf.int64),
    *(tf.float16, tf.float32, tf.float64, tf.complex64, tf.complex128),
]
V2_TYPES = [*V1_TYPES, tf.uint32, tf.uint64, tf.bfloat16]
VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
versions = pytest.mark.parametrize("version", [1, 2])


def save(version, prefix, entries):
    """`entries` are a name, a slice or "", and the values."""
    names, slices, values = zip(*entries, strict=True)
    if version == 1:
        tf.raw_ops.SaveSlices(
            filename=str(prefix), tensor_names=names, shapes_and_slices=slices, data=values
        )
    else:
        tf.raw_ops.SaveV2(
            prefix=str(prefix), tensor_names=names, shape_and_slices=slices, tensors=values
        )
    return prefix


def whole(arrays):
    return [(name, "", array) for name, array in arrays.items()]


def part(name, array, *index):
    extents = ["-" if i == slice(None) else f"{i.start},{i.stop - i.start}" for i in index]
    return name, f"{' '.join(map(str, array.shape))} {':'.join(extents)}", array[index]


def flip(path, content):
    data = bytearray(path.read_bytes())
    data[data.index(content) + len(content) // 2] ^= 1
    path.write_bytes(data)


def values_file(version, prefix):
    return prefix if version == 1 else prefix.with_name(prefix.name + ".data-00000-of-00001")


@versions
def test_every_type(tmp_path, version):
    arrays = {
        f"{dtype.name}{list(shape)}": random_array(dtype.as_numpy_dtype, *shape)
        for dtype in (V1_TYPES if version == 1 else V2_TYPES)
        for shape in [(), (0, 2), (9, 2001)]
    }
    prefix = save(version, tmp_path / "m", whole(arrays | {"words": np.array([b"a", b"bc"])}))
    assert_holds(prefix, arrays)
    report = run_json("inspect", prefix)
    assert (report["layout"], report["extras"]) == (f"V{version}", ["words"])
    run("verify", prefix)


@versions
def test_slices_along_any_axes_are_joined(tmp_path, version):
    s, w = np.s_, random_array(np.float32, 70, 9000, 3)
    cuts = {
        "rows": [s[0:1, :, :], s[1:65, :, :], s[65:70, :, :]],
        "columns": [s[:, 8200:9000, :], s[:, 0:8200, :]],
        "last": [s[:, :, 0:1], s[:, :, 1:3]],
        "mixed": [s[0:5, :, 0:2], s[0:5, :, 2:3], s[5:70, 0:64, :], s[5:70, 64:9000, :]],
    }
    entries = [part(name, w, *index) for name, indices in cuts.items() for index in indices]
    prefix = save(version, tmp_path / "m", entries)
    restored = tf.raw_ops.RestoreV2(
        prefix=str(prefix), tensor_names=["mixed"], shape_and_slices=[""], dtypes=[tf.float32]
    )
    assert np.array_equal(restored[0], w)
    assert_holds(prefix, dict.fromkeys(cuts, w))
    run("convert", prefix, output_for(prefix))
    assert_holds(output_for(prefix), dict.fromkeys(cuts, w))


@versions
def test_slices_that_leave_a_gap_or_overlap_are_refused(tmp_path, version):
    w = np.ones(10, np.float32)
    for number, ranges in enumerate([[(0, 4), (5, 10)], [(0, 6), (5, 9)], [(0, 9)]]):
        entries = [part("w", w, slice(*extent)) for extent in ranges]
        assert "leave a gap" in failure("inspect", save(version, tmp_path / str(number), entries))


@versions
def test_shards_open_from_the_prefix_any_file_or_the_folder(tmp_path, version):
    w, b = random_array(np.float32, 6, 8), random_array(np.int64, 5)
    shards = [[part("w", w, *np.s_[:, 0:3])], [part("w", w, *np.s_[:, 3:8]), ("b", "", b)]]
    names = [f"m-{i:05}-of-00002" if version == 1 else f"part{i}" for i in range(2)]
    parts = [str(save(version, tmp_path / n, s)) for n, s in zip(names, shards, strict=True)]
    if version == 2:
        tf.raw_ops.MergeV2Checkpoints(
            checkpoint_prefixes=parts, destination_prefix=str(tmp_path / "m"), delete_old_dirs=False
        )
    files = sorted(tmp_path.iterdir())
    assert len(files) == version + 1
    for path in (tmp_path / "m", tmp_path, *files):
        assert_holds(path, {"w": w, "b": b})
        assert run("inspect", path).stderr == ""
    assert_holds(
        shutil.make_archive(tmp_path.with_suffix(".a"), "gztar", tmp_path), {"w": w, "b": b}
    )
    files[1].unlink()
    assert files[1].name in failure("inspect", tmp_path / "m")


@versions
def test_a_prefix_that_was_meant_for_windows_opens(tmp_path, version):
    arrays = {"w": random_array(np.float32, 3, 4)}
    prefix = save(version, tmp_path / r"C:\logs\m.ckpt", whole(arrays))
    for path in (prefix, tmp_path):
        assert_holds(path, arrays)
        run("scan", path)


def test_a_folder_opens_as_its_latest_checkpoint_even_after_a_move(tmp_path):
    (tmp_path / "old").mkdir()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        w = tf.compat.v1.get_variable("w", initializer=np.float32([1, 2]))
        saver = tf.compat.v1.train.Saver(sharded=True)
        session.run(w.initializer)
        saver.save(session, str(tmp_path / "old" / "modèle"), 9)
        session.run(w.assign([3, 4]))
        saver.save(session, str(tmp_path / "old" / "modèle"), 10)
    folder = (tmp_path / "old").rename(tmp_path / "new")
    state = folder / "checkpoint"
    for text in (state.read_bytes(), b"\xef\xbb\xbf" + state.read_bytes().replace(b"/", b"\\\\")):
        state.write_bytes(text.replace(b"\n", b"\r\n"))
        assert_holds(folder, {"w": np.float32([3, 4])})
    assert_holds(folder / "modèle-9.meta", {"w": np.float32([1, 2])})
    assert "SaveV2" in run_json("inspect", folder / "modèle-9.meta")["graph"]["operators"]
    assert findings_in(folder / "modèle-9") == set()
    scanned = [result["path"] for result in run_json("scan", folder)["results"]]
    assert scanned == [str(folder / f"modèle-{step}.index") for step in (10, 9)]
    state.unlink()
    assert "several models" in failure("inspect", folder)


def test_object_based_keys_and_a_variable_split_by_size(tmp_path):
    model = tf.Module()
    model.layers = [tf.Variable(random_array(np.float32, 30, 40, n)) for n in (1, 7)]
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=5000)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    prefix = tf.train.Checkpoint(model=model).write(str(tmp_path / "c"), options)
    assert len(list(tmp_path.glob("*.data-*"))) > 5
    assert_holds(
        prefix, {f"model/layers/{i}{VALUE}": w.numpy() for i, w in enumerate(model.layers)}
    )
    run("verify", prefix)


@versions
def test_a_flipped_bit_is_blamed_on_its_tensor(tmp_path, version):
    arrays = {"a": random_array(np.float32, 900_000), "b": random_array(np.float32, 800_000)}
    prefix = save(version, tmp_path / "m", whole(arrays))
    assert run_json("verify", prefix)["results"][0]["checksummed"] == 2
    flip(values_file(version, prefix), arrays["b"].tobytes())
    (problem,) = run_json("verify", prefix, status=1)["results"][0]["problems"]
    assert (problem["tensor"], "CRC-32C" in problem["message"]) == ("b", True)
    assert "CRC-32C" in failure("convert", prefix, output_for(prefix))
    run("convert", prefix, output_for(prefix), "--select", "a")


def test_the_checksums_of_strings_variants_and_the_index_are_compared(tmp_path):
    words = tf.constant([b"x" * 300, b"", b"some words"])
    items = tf.raw_ops.TensorListFromTensor(tensor=[[1.5, 2.5]], element_shape=[2])
    prefix = save(2, tmp_path / "m", [("words", "", words), ("list", "", items)])
    run("verify", prefix)
    data = values_file(2, prefix)
    for path, content in [
        (data, b"some words"),
        (data, np.float32([1.5, 2.5]).tobytes()),
        (tmp_path / "m.index", b"words"),
    ]:
        before = path.read_bytes()
        flip(path, content)
        assert "CRC-32C" in run("verify", prefix, status=1).stdout
        path.write_bytes(before)


@versions
def test_a_cut_file_is_named(tmp_path, version):
    prefix = save(version, tmp_path / "m", whole({"w": np.ones(1000)}))
    path = values_file(version, prefix)
    path.write_bytes(path.read_bytes()[:4000])
    assert f"{path.name} is cut short" in failure("inspect", prefix)


def test_a_git_lfs_pointer_is_named(tmp_path):
    data = values_file(2, save(2, tmp_path / "m", whole({"w": np.ones(100)})))
    for path in (data, tmp_path / "m.index"):
        path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 800\n")
        assert f"{path.name} is a Git LFS pointer" in failure("inspect", data)


def test_values_with_no_index_are_named(tmp_path):
    data = values_file(2, save(2, tmp_path / "m", whole({"w": np.ones(10)})))
    (tmp_path / "m.index").unlink()
    assert ".index file" in failure("inspect", data)


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def table_of(entries):
    """A table with one block for each entry, in Snappy, as TensorFlow 1 wrote its indexes."""
    file = bytearray()

    def block(items):
        content = b"".join(b"\0" + varint(len(k)) + varint(len(v)) + k + v for k, v in items)
        # The block ends in 00 00 00 00 01 00 00 00, and Snappy copies the last three bytes.
        literal = content + b"\0\0\0\0\1"
        stored = varint(len(literal) + 3) + b"\xf0" + bytes([len(literal) - 1]) + literal
        stored += b"\x0a\x04\x00" + b"\1"
        handle = varint(len(file)) + varint(len(stored) - 1)
        file.extend(stored + struct.pack("<I", masked_crc(stored)))
        return handle

    handles = [(key, block([(key, value)])) for key, value in entries]
    footer = (block([]) + block(handles)).ljust(40, b"\0")
    return bytes(file) + footer + struct.pack("<Q", 0xDB4775248B80FB57)


@pytest.mark.parametrize("order", ["<", ">"])
def test_snappy_blocks_and_either_byte_order(tmp_path, order):
    from tensorflow.core.protobuf.tensor_bundle_pb2 import BundleEntryProto, BundleHeaderProto

    w = random_array(np.float32, 3, 4)
    stored = w.astype(order + "f4").tobytes()
    header = BundleHeaderProto(num_shards=1, endianness=int(order == ">"), version={"producer": 1})
    shape = tf.TensorShape(w.shape).as_proto()
    entry = BundleEntryProto(dtype=1, shape=shape, size=len(stored), crc32c=masked_crc(stored))
    entries = [(b"", header.SerializeToString()), (b"w", entry.SerializeToString())]
    (tmp_path / "m.index").write_bytes(table_of(entries))
    values_file(2, tmp_path / "m").write_bytes(stored)
    assert np.array_equal(tf.train.load_variable(str(tmp_path / "m"), "w"), w)
    assert_holds(tmp_path / "m", {"w": w})
