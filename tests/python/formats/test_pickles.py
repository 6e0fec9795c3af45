"""Files that pickle and joblib write."""

import bz2
import lzma
import os
import pickle
import shutil
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
from numpy_support import assert_reads, digest, digests_in, numbers, structures, under, variety
from support import assert_same, converted, failure, output_for, run, run_json, weights

COMPRESSORS = ["zlib", "gzip", "bz2", "xz", "lzma", "lz4"]

# What joblib 0.8 to 0.11 wrote under Python 2 and 3, which it ships for its own tests.
OLD_FILES = Path(joblib.__file__).parent / "test" / "data"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.data"


def state_and_arrays():
    table, leaves = structures()
    ragged = np.array([np.ones(1), np.ones(2)], object)
    state = variety() | {"table": table, "ragged": ragged, "names": np.array(["a"]), "rate": 0.1}
    state |= {"when": np.array(["2020"], "M8[D]"), "records": table.view(np.recarray)}
    arrays = variety() | under("table", leaves) | under("records", leaves)
    return state, arrays | {"ragged.0": np.ones(1), "ragged.1": np.ones(2)}


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("library", ["pickle", "joblib"])
def test_every_protocol(path, library, protocol):
    state, arrays = state_and_arrays()
    with path.open("wb") as file:
        {"pickle": pickle, "joblib": joblib}[library].dump(state, file, protocol=protocol)
    assert_reads(path, arrays)
    assert run_json("inspect", path)["format"] == library
    run("scan", path)


@pytest.mark.parametrize("compressor", COMPRESSORS)
def test_every_compressor(path, compressor):
    state, arrays = state_and_arrays()
    joblib.dump(state, path, compress=(compressor, 1))
    assert_reads(path, arrays)
    path.write_bytes(path.read_bytes()[:-30])
    assert "cut short" in failure("inspect", path)


@pytest.mark.parametrize("compressor", ["zlib", "gzip", "bz2", "xz"])
def test_changed_bit_fails_the_checksum(path, compressor):
    joblib.dump(np.random.default_rng(0).bytes(5000), path, compress=compressor)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    assert "is damaged" in run("verify", path, status=1).stdout


@pytest.mark.parametrize("compressor", ["lz4", "gzip"])
def test_large_stream_is_unpacked_into_a_file_that_has_no_name(path, tmp_path, compressor):
    array = np.arange(3_000_000, dtype="i4").reshape(1000, -1).T
    joblib.dump({"w": array}, path, compress=(compressor, 1))
    assert_reads(path, {"w": array})
    scratch = tmp_path / "scratch"
    assert "set TMPDIR" in failure("inspect", path, env=os.environ | {"TMPDIR": str(scratch)})
    scratch.mkdir()
    run("inspect", path, env=os.environ | {"TMPDIR": str(scratch)})
    assert not list(scratch.iterdir())


def test_unpacking_has_a_limit(path):
    path.write_bytes(bz2.compress(pickle.dumps(bytes(2_000_000))))
    assert "limit expanded_bytes" in failure("inspect", path, "--limit", "expanded_bytes=1000000")


@pytest.mark.parametrize("module", [bz2, lzma])
def test_streams_joined_end_to_end(path, module):
    data = pickle.dumps(variety())
    path.write_bytes(module.compress(data[:999]) + module.compress(data[999:]))
    assert_reads(path, variety())


def test_every_layout_that_joblib_ever_had():
    expected = {"0": np.arange(5), "1": np.arange(5.0), "4": np.arange(3)}
    files = [file for file in OLD_FILES.glob("joblib_*") if ".npy" not in file.name]
    assert len(files) > 40
    for file in files:
        found = digests_in(file)
        for name in ("0", "1") if "0.8.4" in file.name else expected:
            assert found[name] == digest(expected[name]), file.name
        run("scan", file)


def test_sidecars_must_lie_beside_the_pickle(tmp_path):
    path = Path(shutil.copy(OLD_FILES / "joblib_0.9.2_pickle_py35_np19.pkl", tmp_path))
    assert "pkl_01.npy', which is not beside it" in failure("inspect", path)
    path.write_bytes(path.read_bytes().replace(b"joblib_0.9.2", b"../lib_0.9.2"))
    assert "lies outside of it" in failure("inspect", path)


@pytest.mark.parametrize("dump", [pickle.dump, joblib.dump])
def test_torch_tensors(path, dump):
    state = weights() | {"half": torch.randn(3).bfloat16()}
    with path.open("wb") as file:
        dump(state, file)
    assert_same(converted(path), state)


def test_pickles_one_after_the_other(path):
    path.write_bytes(pickle.dumps({"w": np.ones(2)}) + pickle.dumps(np.zeros(3)) + b"\n")
    assert_reads(path, {"0.w": np.ones(2), "1": np.zeros(3)})


@pytest.mark.parametrize("dump", [pickle.dump, joblib.dump])
def test_cut_short(path, dump):
    with path.open("wb") as file:
        dump({"w": numbers("f4", 100_000)}, file)
    path.write_bytes(path.read_bytes()[:-1000])
    assert "cut short" in failure("convert", path, output_for(path))


@pytest.mark.parametrize("text", ["(see the paper).", "cat\ndog\nand so on.", "] end."])
def test_text_is_not_taken_for_an_old_pickle(path, text):
    path.write_text(text)
    assert "is text" in failure("inspect", path)
