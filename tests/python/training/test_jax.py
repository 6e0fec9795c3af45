"""Checkpoints of Orbax and of Flax, as they write them."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import anyweights
import flax
import jax
import ml_dtypes
import numpy as np
import optax
import pytest
import tensorstore
import torch
from flax.training.train_state import TrainState
from support import failure, notes_of, run, run_json

LAYOUTS = [f"{kind}-{version}" for kind in ("ocdbt", "plain", "uncompressed") for version in (2, 3)]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    script = Path(__file__).with_name("orbax_writer.py")
    done = subprocess.run([sys.executable, script, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def expected(written):
    return pickle.loads((written / "expected.pkl").read_bytes())


def comparable(tree):
    def of_leaf(leaf):
        array = np.asarray(leaf)
        return f"{array.dtype} {array.shape} {hash(array.tobytes())}"

    return jax.tree.map(of_leaf, tree)


def loaded(path, **options):
    return comparable(anyweights.load(path, framework="numpy", **options))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_tree_comes_back_whole(written, expected, layout, tmp_path):
    assert loaded(written / layout) == comparable(expected)
    assert not notes_of("inspect", written / layout)
    run("verify", written / layout)
    assert [each["format"] for each in run_json("scan", written / layout)["results"]] == ["orbax"]
    run("convert", written / layout, tmp_path / "out", "--root", "params")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["model.safetensors"]
    run("diff", tmp_path / "out", written / "v1")


def test_steps_items_and_small_chunks(written, expected):
    params = comparable(expected["params"])
    assert loaded(written / "v1") == loaded(written / "small-chunks") == params
    assert loaded(written / "run/9") == {"net": params, "at": comparable({"step": 9})}
    with pytest.warns(anyweights.LossWarning, match="did not read '9/'"):
        assert loaded(written / "run")["at"] == comparable({"step": 10})
    assert loaded(written / "nnx")["kernel"]["value"].startswith("float32 (2, 3)")


def test_a_slice_and_reads_out_of_order_give_the_same(written, expected):
    with anyweights.open(written / "ocdbt-2", framework="numpy") as model:
        part = model.slice("params.columns")
        for rows in (slice(600, 700), slice(3, 9), slice(None, None, -7)):
            assert np.array_equal(part[rows, 90:310], expected["params"]["columns"][rows, 90:310])


@pytest.mark.parametrize("layout", ["ocdbt-2", "uncompressed-3"])
def test_what_a_process_saved_is_missed(written, tmp_path, layout):
    folder = shutil.copytree(written / layout, tmp_path / "tree")
    largest = max(folder.glob("ocdbt.process_0/d/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100_000])
    assert "cut short" in failure("inspect", folder)
    shutil.rmtree(folder / "ocdbt.process_0")
    assert "'ocdbt.process_0/d/" in failure("inspect", folder)


def test_a_missing_chunk_is_zeros_only_if_the_writer_left_those_out(written, tmp_path):
    folder = shutil.copytree(written / "plain-2", tmp_path / "tree")
    (folder / "params.grid.kernel/2.3").unlink()
    assert "the chunk at [4, 6] is missing" in failure("inspect", folder)
    about = json.loads((folder / "_METADATA").read_text())
    del about["store_array_data_equal_to_fill_value"]
    (folder / "_METADATA").write_text(json.dumps(about))
    assert "'params.grid.kernel'" in notes_of("inspect", folder)["chunks_filled"]
    kernel = anyweights.load(folder, framework="numpy")["params"]["grid"]["kernel"]
    assert not kernel[4:, 6:].any() and np.count_nonzero(kernel) == 44


def test_a_chunk_of_another_size_is_damage(written, tmp_path):
    folder = shutil.copytree(written / "plain-2", tmp_path / "tree")
    shutil.copy(folder / "moments.0/0", folder / "params.grid.kernel/0.0")
    assert "more than its stated size" in failure("convert", folder, tmp_path / "out.safetensors")


def write_array(folder, name, values, driver, metadata, **config):
    store = {"driver": "ocdbt", "base": f"file://{folder}/", "path": name, "config": config}
    spec = {"driver": driver, "kvstore": store, "metadata": metadata}
    array = tensorstore.open(spec, create=True, dtype=values.dtype, shape=values.shape).result()
    array.write(values).result()


def test_a_deep_store_with_chunks_that_overhang(tmp_path):
    values = np.random.default_rng(0).integers(1, 999, (23, 17, 5), np.int32)
    zstd = {"name": "zstd", "configuration": {"level": 1, "checksum": True}}
    inner = {"chunk_shape": [2, 3, 5], "codecs": [zstd]}
    of_shards = {
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [6, 6, 5]}},
        "codecs": [{"name": "sharding_indexed", "configuration": inner}],
    }
    swapped = {"chunks": [3, 4, 2], "dtype": ">i4", "compressor": None, "dimension_separator": "/"}
    small = {"max_decoded_node_bytes": 200, "max_inline_value_bytes": 10}
    write_array(tmp_path, "a", values, "zarr", swapped, **small)
    write_array(tmp_path, "b", values, "zarr3", of_shards, **small)
    manifest = tensorstore.ocdbt.dump(tensorstore.KvStore.open(f"file://{tmp_path}/").result())
    assert manifest.result()["versions"][-1]["root_height"] > 1
    assert loaded(tmp_path) == comparable({"a": values, "b": values})


@pytest.mark.parametrize(
    ("dtype", "metadata", "words"),
    [
        (np.float32, {"compressor": {"id": "blosc"}}, "compressor 'blosc'"),
        (np.float32, {"compressor": None, "order": "F"}, "order 'F'"),
        (np.float32, {"compressor": None, "dtype": "<f4", "fill_value": 1}, "more than zeros"),
        (ml_dtypes.int4, {"compressor": None}, "dtype 'int4'"),
    ],
)
def test_what_is_not_read_is_named(tmp_path, dtype, metadata, words):
    write_array(tmp_path / "tree", "w", np.ones((2, 2), dtype), "zarr", metadata)
    assert words in failure("convert", tmp_path / "tree", tmp_path / "out.safetensors")


def test_flax_gives_what_it_restores(tmp_path, monkeypatch):
    params = flax.linen.Dense(300, param_dtype="bfloat16").init(jax.random.key(0), np.ones(9))
    state = TrainState.create(apply_fn=None, params=params, tx=optax.adam(0.1))
    plain = {"text": "é" * 300, "far": -(2**40), "huge": 2**63, "real": 0.1, "no": None}
    plain |= {"scalar": np.float32(2), "empty": np.zeros((0, 2)), "yes": True}
    monkeypatch.setattr(flax.serialization, "MAX_CHUNK_SIZE", 500)
    data = flax.serialization.to_bytes({"state": state} | plain)
    assert b"__msgpack_chunked_array__" in data
    (path := tmp_path / "checkpoint_100").write_bytes(data)
    assert loaded(path) == loaded(tmp_path) == comparable(flax.serialization.msgpack_restore(data))
    assert run_json("scan", path)["results"][0]["verdict"] == "data only"
    path.write_bytes(data[:-1])
    assert "cut short" in failure("inspect", path)


def test_a_flax_copy_does_not_hide_the_model_beside_it(tmp_path):
    (tmp_path / "flax_model.msgpack").write_bytes(flax.serialization.to_bytes({"a": np.ones(2)}))
    assert run_json("inspect", tmp_path)["format"] == "flax"
    torch.save({"b": torch.ones(2)}, tmp_path / "weights.pt")
    assert run_json("inspect", tmp_path)["format"] == "pytorch"


def test_a_tree_is_not_followed_through_a_link(written, tmp_path):
    (tmp_path / "step").mkdir()
    (tmp_path / "step/params").symlink_to(written / "ocdbt-2")
    assert "a link to one elsewhere" in failure("inspect", tmp_path / "step")
    run("inspect", tmp_path / "step/params")
