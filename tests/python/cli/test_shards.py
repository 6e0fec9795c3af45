"""Folders, indexes and shards."""

import json
import shutil

import pytest
import safetensors.torch
import torch
from support import assert_same, converted, failure, run, run_json, saved

INDEX = "model.safetensors.index.json"


@pytest.fixture
def state():
    return {f"layers.{i}.weight": torch.randn(25) for i in range(5)}


@pytest.fixture
def folder(tmp_path, state):
    run("convert", saved(tmp_path, state), tmp_path / "sharded", "--max-shard-size", "200")
    return tmp_path / "sharded"


def shard(folder, number):
    return folder / f"model-{number:05}-of-00003.safetensors"


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def edit_index(folder, change):
    index = json.loads((folder / INDEX).read_text())
    change(index["weight_map"])
    (folder / INDEX).write_text(json.dumps(index))


def test_writes_hugging_face_names_and_index(folder, state):
    assert names_in(folder) == [*(shard(folder, n).name for n in (1, 2, 3)), INDEX]
    index = json.loads((folder / INDEX).read_text())
    assert index["metadata"] == {"total_size": 500}
    found = {
        name: safetensors.torch.load_file(folder / file)[name]
        for name, file in index["weight_map"].items()
    }
    assert_same(found, state)


def test_opens_the_folder_its_index_or_one_shard(folder, state):
    assert_same(converted(folder), state)
    assert len(run_json("inspect", folder / INDEX)["tensors"]) == 5
    assert len(json.loads(run("inspect", INDEX, "--json", cwd=folder).stdout)["tensors"]) == 5
    alone = run_json("inspect", shard(folder, 3))
    assert [tensor["name"] for tensor in alone["tensors"]] == ["layers.4.weight"]
    assert "shard 3 of 3" in alone["notes"][0]
    (folder / INDEX).unlink()
    assert_same(converted(folder), state)


def test_a_file_name_gives_shards_beside_it(tmp_path, state):
    run("convert", saved(tmp_path, state), tmp_path / "m.safetensors", "--max-shard-size", "300")
    assert (tmp_path / "m-00002-of-00002.safetensors").exists()
    assert_same(converted(tmp_path / "m.safetensors.index.json"), state)


def test_aliases_survive_sharding(tmp_path, state):
    state["head"] = state["layers.0.weight"]
    run("convert", saved(tmp_path, state), tmp_path / "out", "--max-shard-size=200", "--tied=once")
    assert_same(converted(tmp_path / "out"), state)


def test_pytorch_shards(tmp_path, state):
    weight_map = {name: f"part{i % 2}.bin" for i, name in enumerate(state)}
    for file in set(weight_map.values()):
        saved(tmp_path, {name: state[name] for name in state if weight_map[name] == file}, file)
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert_same(converted(tmp_path), state)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_sharded_folder_inside_an_archive(folder, state, tmp_path, kind):
    archive = shutil.make_archive(tmp_path / "packed", kind, tmp_path, folder.name)
    assert_same(converted(tmp_path / archive), state)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_index_as_windows_saves_it(folder, state, encoding):
    (folder / INDEX).write_text((folder / INDEX).read_text(), encoding, newline="\r\n")
    assert_same(converted(folder), state)


@pytest.mark.parametrize("with_index", [True, False])
def test_missing_shard_is_named(folder, with_index):
    shard(folder, 2).unlink()
    if not with_index:
        (folder / INDEX).unlink()
    message = failure("inspect", folder)
    assert "missing 1 of its 3 shards" in message
    assert str(shard(folder, 2)) in message
    assert shard(folder, 2).name in run("verify", folder, status=1).stdout


def test_index_that_lists_what_no_shard_holds(folder):
    edit_index(folder, lambda files: files.update(ghost=shard(folder, 1).name))
    assert "'ghost'" in failure("inspect", folder)


@pytest.mark.parametrize("absolute", [True, False])
def test_index_cannot_name_a_file_outside_its_folder(folder, tmp_path, absolute):
    outside = saved(tmp_path, {"secret": torch.ones(1)}, "private.pt")
    edit_index(
        folder, lambda files: files.update(secret=str(outside) if absolute else "../private.pt")
    )
    assert "outside" in failure("inspect", folder)


def test_folder_with_several_models_asks_which(tmp_path, state):
    saved(tmp_path, {"lr": 1}, "training_args.bin")
    saved(tmp_path, state, "best.pt")
    assert len(run_json("inspect", tmp_path)["tensors"]) == 5
    saved(tmp_path, state, "last.pt")
    assert "'best.pt' and 'last.pt'" in failure("inspect", tmp_path)


def test_folder_to_folder_brings_config_and_tokenizer_but_no_other_weights(folder, tmp_path):
    wanted = ["1_Pooling/config.json", "config.json", "merges.txt", "spiece.model"]
    for name in [*wanted, "tf_model.h5", "onnx/config.json", "onnx/model.onnx", ".git/HEAD"]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text('{"torch_dtype": "float32"}')
    (tmp_path / "secret").write_text("key")
    (folder / "vocab.json").symlink_to(tmp_path / "secret")

    notes = run("convert", folder, tmp_path / "v1.5", "--dtype", "bf16").stderr
    assert names_in(tmp_path / "v1.5") == sorted([*wanted, "model.safetensors"])
    assert (tmp_path / "v1.5/config.json").read_text() == '{"torch_dtype": "bfloat16"}'
    for name in ("tf_model.h5", "onnx/", "vocab.json"):
        assert f"'{name}'" in notes


def test_hugging_face_cache_of_links(folder, state, tmp_path):
    snapshot = tmp_path / "hub/models--org--name/snapshots/abc"
    snapshot.mkdir(parents=True)
    (snapshot / "../../blobs").mkdir()
    (folder / "config.json").write_text("{}")
    for number, file in enumerate(sorted(folder.iterdir())):
        file.rename(snapshot / f"../../blobs/{number}")
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    run("convert", snapshot / INDEX, tmp_path / "out")
    assert names_in(tmp_path / "out") == ["config.json", "model.safetensors"]
    assert_same(converted(tmp_path / "out"), state)


def test_resharding_in_place_leaves_nothing_of_the_old_model(folder, state):
    assert "--force" in failure("convert", folder, folder)
    run("convert", folder, folder, "--force")
    assert names_in(folder) == ["model.safetensors"]
    run("convert", folder, folder, "--force", "--max-shard-size", "300")
    assert "model.safetensors" not in names_in(folder)
    assert_same(converted(folder), state)


def test_adapters_keep_the_name_that_their_loader_wants(tmp_path, state):
    saved(tmp_path, state, "adapter_model.bin")
    run("convert", tmp_path, tmp_path / "out")
    assert names_in(tmp_path / "out") == ["adapter_model.safetensors"]
