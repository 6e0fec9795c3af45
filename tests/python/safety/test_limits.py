"""Each limit refuses by name, and its flag lifts it. bench/limits.py times the refusals."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import struct
import tarfile
import zipfile

import h5py
import joblib
import numpy as np
import pytest
import torch
from support import failure, run, saved


def assert_limit(path, name, enough, *flags):
    message = failure("convert", path, path.with_name("out.safetensors"), *flags)
    assert f"the limit {name} is" in message
    assert f"--limit {name}=N" in message
    run("verify", path, *flags, "--limit", f"{name}={enough}")


def written(path, data):
    path.write_bytes(data)
    return path


def safetensors_with(path, header, data=b""):
    text = json.dumps(header).encode()
    return written(path, struct.pack("<Q", len(text)) + text + data)


def npy_of_zeros(size):
    file = io.BytesIO()
    np.save(file, np.zeros(size, np.uint8))
    return file.getvalue()


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


@pytest.mark.parametrize("output", ["model.safetensors", "model.gguf", "model.pt", "model.index"])
def test_tensors_add_up_over_shards(tmp_path, output):
    source = saved(tmp_path, {name: torch.ones(4) for name in "abcde"})
    run("convert", source, tmp_path / "out" / output, "--max-shard-size", "16")
    assert_limit(tmp_path / "out", "tensors", 5, "--limit", "tensors=4")


def test_members_of_a_zip_count_as_tensors(tmp_path):
    members = {f"{i}.txt": b"" for i in range(65_540)} | {"a.npy": npy_of_zeros(1)}
    path = written(tmp_path / "a.npz", zipped(members))
    assert "65,541 zip members" in failure("inspect", path, "--limit", "tensors=5")
    run("inspect", path, "--limit", "tensors=6")


def test_header_bytes(tmp_path):
    path = safetensors_with(tmp_path / "a.safetensors", {"__metadata__": {"a": "x" * 2000}})
    assert_limit(path, "header_bytes", "3kB", "--limit", "header_bytes=1kB")


def test_rank(tmp_path):
    entry = {"dtype": "U8", "shape": [1] * 257, "data_offsets": [0, 1]}
    assert_limit(safetensors_with(tmp_path / "a.safetensors", {"a": entry}, b"x"), "rank", 257)


def test_depth(tmp_path):
    state = np.ones(1)
    for _ in range(300):
        state = [state]
    assert_limit(written(tmp_path / "a.pkl", pickle.dumps(state)), "depth", 300)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["/".join("g" * 300)] = np.ones(1)
    assert_limit(tmp_path / "a.h5", "depth", 301)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_objects_that_are_counted_ahead(tmp_path, protocol):
    items = [[i, str(i), i / 2, b"", (i, None), 2**70] for i in range(30_000)]
    path = written(tmp_path / "a.pkl", pickle.dumps([np.ones(1), items], protocol))
    assert_limit(path, "objects", 600_000, "--limit", "objects=250000")


@pytest.mark.parametrize("levels", [17, 100])
def test_objects_that_the_memo_multiplies(tmp_path, levels):
    state = np.ones(1)
    for _ in range(levels):
        state = [state, state]
    path = written(tmp_path / "a.pkl", pickle.dumps(state))
    if levels == 100:
        assert "the limit objects is 20,000,000" in failure("inspect", path)
    else:
        assert_limit(path, "tensors", 2**levels, "--limit", f"tensors={2**levels - 1}")


@pytest.mark.parametrize("key", ["k" * 16_000, ("k" * 16_000,)], ids=["text", "tuple"])
def test_objects_count_each_use_of_a_long_key(tmp_path, key):
    path = written(tmp_path / "a.pkl", pickle.dumps([np.ones(1), [{key: 0} for _ in range(100)]]))
    assert_limit(path, "objects", 110_000, "--limit", "objects=100000")


def test_objects_count_each_use_of_a_large_state(tmp_path):
    state = b"}(" + b"".join(b"I%d\nN" % i for i in range(1064)) + b"uq\0"
    data = (
        b"\x80\x02("
        + pickle.dumps(np.ones(1), 2)[2:-1]
        + state
        + b"ca\nB\nq\1"
        + b"h\1)\x81h\0b" * 100
        + b"l."
    )
    assert_limit(written(tmp_path / "a.pkl", data), "objects", 110_000, "--limit", "objects=100000")


def test_a_state_in_safetensors_with_too_many_uses_of_a_key_is_ignored(tmp_path):
    nodes = [{"type": "dict", "entries": [[1], None] * 100}, "k" * 16_000]
    header = {"__metadata__": {"anyweights.state.v1": json.dumps(nodes)}}
    path = safetensors_with(tmp_path / "a.safetensors", header)
    assert "the limit objects" not in run("inspect", path).stderr
    assert "the limit objects" in run("inspect", path, "--limit", "objects=50000").stderr


def test_objects_in_json(tmp_path):
    saved(tmp_path, {"a": torch.ones(1)})
    index = {"weight_map": {"a": "model.pt"}, "metadata": [0] * 2000, "text": ",:" * 5000}
    path = written(tmp_path / "model.index.json", json.dumps(index).encode())
    assert_limit(path, "objects", 2100, "--limit", "objects=2000")


def test_a_hidden_pickle_that_passes_a_limit_is_not_called_safe(tmp_path):
    hidden = b"\x80\x02" + b"N0" * 2000 + b"cos\ngetpid\n)R."
    path = written(tmp_path / "a.pkl", pickle.dumps([np.ones(1), hidden]))
    assert "os.getpid" in run("scan", path, status=1).stdout
    assert "the limit objects" in run("scan", path, "--limit", "objects=1000", status=1).stdout


def test_expanded_bytes(tmp_path):
    path = saved(tmp_path, {"a": torch.ones(1).expand(2**40)})
    assert "the limit expanded_bytes is" in failure("convert", path, tmp_path / "a.safetensors")
    path = saved(tmp_path, {"a": torch.ones(1).expand(1000)})
    assert_limit(path, "expanded_bytes", 4000, "--limit", "expanded_bytes=3999")


def linked_many_times(data):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as tar:
        for number in range(100):
            entry = tarfile.TarInfo(f"{number}.npy")
            if number == 0:
                entry.size = len(data)
            else:
                entry.type, entry.linkname = tarfile.LNKTYPE, "0.npy"
            tar.addfile(entry, io.BytesIO(data))
    return file.getvalue()


BOMBS = {
    "gzip in gzip": lambda data: gzip.compress(gzip.compress(data)),
    "zip in zip": lambda data: zipped({"a.npz": zipped({"a.npy": data})}),
    "many in zip": lambda data: zipped(
        {f"{i}.pkl": lzma.compress(npy_of_zeros(len(data) // 4)) for i in range(20)}
    ),
    "links in tar": lambda data: gzip.compress(linked_many_times(npy_of_zeros(len(data) // 20))),
}


@pytest.mark.parametrize("name", BOMBS)
def test_compression_ratio_spans_all_levels(tmp_path, name):
    path = written(tmp_path / "bomb", BOMBS[name](npy_of_zeros(4_000_000)))
    run("verify", path)
    # What is small may have any ratio, and this makes 3 MB large.
    flags = ("--limit", "expanded_bytes=3MB", "--limit", "compression_ratio=2000")
    assert "--limit compression_ratio=N" in failure("inspect", path, *flags)
    assert "the limit compression_ratio is 2,000" in run("scan", path, *flags, status=1).stdout
    run("verify", path, *flags, "--limit", "compression_ratio=10000000")


def test_compression_ratio_at_its_default(tmp_path):
    # Streams may be joined end to end, so only one needs compressing.
    head = npy_of_zeros(0).replace(b"(0,), }        ", b"(300000000,), }")
    path = written(tmp_path / "a.npy.bz2", bz2.compress(head) + bz2.compress(bytes(10**7)) * 30)
    assert_limit(path, "compression_ratio", 10**6)


@pytest.mark.parametrize("method", ["zlib", "gzip", "bz2", "xz", "lzma", "lz4"])
def test_tensors_of_zeros_are_no_bomb(tmp_path, method):
    joblib.dump(np.zeros(20_000_000, np.uint8), tmp_path / "a.joblib", compress=(method, 1))
    run("verify", tmp_path / "a.joblib")
