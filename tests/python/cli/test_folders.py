"""Folders and archives that hold more than one model's weights. transformers decides which."""

import json
import os
import shutil
import zipfile

import anyweights
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from support import assert_same, failure, flip_a_bit_of, loaded_among_others, notes_of, run, saved

APPLE_DOUBLE = b"\0\5\x16\7\0\2\0\0Mac OS X        " + bytes(4000)


def published(folder, **options):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=32, num_hidden_layers=1, **sizes)
    model = transformers.LlamaForCausalLM(config)
    model.save_pretrained(folder, **options)
    return model.state_dict()


def loaded_by_transformers(folder):
    return transformers.LlamaForCausalLM.from_pretrained(folder).state_dict()


@pytest.fixture
def folder(tmp_path):
    published(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def with_ema(folder, tmp_path):
    published(tmp_path / "ema")
    shutil.copy(tmp_path / "ema/model.safetensors", folder / "ema.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config["transformers_weights"] = "ema.safetensors"
    (folder / "config.json").write_text(json.dumps(config))
    return loaded_by_transformers(folder)


def test_a_folder_of_one_model_gets_no_note(folder):
    for name in ("README.md", "loss.png", ".gitattributes", "1_Pooling/config.json"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("{}")
    assert notes_of("inspect", folder) == notes_of("verify", folder) == {}


@pytest.mark.parametrize(
    "other", ["pytorch_model.bin", "model-mtp.safetensors", "mp_rank_00", "original/weights.pth"]
)
def test_every_command_names_the_weights_that_it_passed_over(tmp_path, other):
    folder = tmp_path / "model"
    state = published(folder, max_shard_size="4KB")
    (folder / other).parent.mkdir(exist_ok=True)
    torch.save({"other": torch.ones(2)}, folder / other)
    name = f"'{other.replace('weights.pth', '')}'"
    out = tmp_path / "out.safetensors"
    for command in (("inspect", folder), ("convert", folder, out), ("diff", folder, out)):
        assert name in notes_of(*command)["files_not_read"]
    assert_same(safetensors.torch.load_file(out), state)
    assert list(notes_of("convert", folder, f"{tmp_path}/copy/")) == ["files_not_copied"]
    assert f"'{other}'" in notes_of("verify", folder)["other_files_checked"]


def test_an_archive_names_them_too(folder, tmp_path):
    saved(folder, {"other": torch.ones(2)}, "optimizer.pt")
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "model")
    for command, code in (("inspect", "files_not_read"), ("verify", "other_files_checked")):
        assert "'model/optimizer.pt'" in notes_of(command, archive)[code]


def test_an_adapter_beside_its_base_is_named(folder, tmp_path):
    safetensors.torch.save_file({"lora_A": torch.ones(2)}, folder / "adapter_model.safetensors")
    assert "adapter_not_applied" in anyweights.convert(folder, tmp_path / "out.pt").note_codes


def test_one_file_wins_over_shards_as_in_transformers(folder, tmp_path):
    published(tmp_path / "shards", max_shard_size="4KB")
    shutil.copytree(tmp_path / "shards", folder, dirs_exist_ok=True)
    assert_same(loaded_among_others(folder), loaded_by_transformers(folder))
    assert "model.safetensors.index.json" in notes_of("inspect", folder)["files_not_read"]


@pytest.mark.parametrize("flags", [[], ["--max-shard-size", "4KB"], ["--to", "pytorch"]])
def test_the_config_may_name_the_weights(folder, with_ema, tmp_path, flags):
    assert_same(loaded_among_others(folder), with_ema)
    run("convert", folder, f"{tmp_path}/out/", *flags)
    assert_same(loaded_by_transformers(tmp_path / "out"), with_ema)


def test_weights_that_the_config_names_do_not_hide_new_ones(folder, with_ema, tmp_path):
    state = published(tmp_path / "new")
    with pytest.warns(anyweights.LossWarning, match="ema.safetensors is a model too"):
        anyweights.save(state, folder)
    run("convert", tmp_path / "new/model.safetensors", folder, "--force")
    assert_same(loaded_by_transformers(folder), state)
    assert_same(loaded_among_others(folder), state)


def test_a_stale_index_is_told_from_an_unfinished_download(tmp_path):
    published(tmp_path / "old", max_shard_size="4KB")
    state = published(tmp_path / "new", max_shard_size="8KB")
    index = shutil.copy(tmp_path / "old/model.safetensors.index.json", tmp_path / "new")
    assert "the index is stale" in failure("inspect", tmp_path / "new")
    os.remove(index)
    assert_same(anyweights.load(tmp_path / "new"), state)


@pytest.mark.parametrize("place", ["", "checkpoint-500/", "runs/a/b/"])
@pytest.mark.parametrize("damage", ["cut", "empty", "flipped"])
def test_verify_finds_damage_beside_the_model(folder, place, damage):
    (folder / place).mkdir(parents=True, exist_ok=True)
    moment = torch.randn(64, 64)
    path = saved(folder / place, {"state": {0: {"exp_avg": moment}}}, "optimizer.pt")
    run("verify", folder)
    if damage == "flipped":
        flip_a_bit_of(path, moment)
    else:
        os.truncate(path, 4000 if damage == "cut" else 0)
    assert str(path) in run("verify", folder, status=1).stdout


def test_verify_names_what_it_cannot_check(folder, tmp_path):
    (folder / "openvino_model.bin").write_bytes(np.linspace(1, 2, 99, dtype="f4").tobytes())
    (folder / "again").symlink_to(tmp_path)
    unchecked = notes_of("verify", folder)["files_not_checked"]
    assert "'openvino_model.bin'" in unchecked
    assert "'again/'" in unchecked


def test_what_macos_leaves_is_passed_over(folder, tmp_path):
    (folder / "._model.safetensors").write_bytes(APPLE_DOUBLE)
    run("scan", folder)
    assert notes_of("verify", folder) == {}
    assert "macOS" in failure("inspect", folder / "._model.safetensors")

    np.savez(tmp_path / "a.npz", **{"w": np.ones(2), "._own": np.ones(3)})
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        archive.writestr("__MACOSX/._w.npy", APPLE_DOUBLE)
    assert set(anyweights.load(tmp_path / "a.npz", "numpy")) == {"w", "._own"}
    run("scan", tmp_path / "a.npz")


def test_the_name_of_macos_metadata_hides_no_code(folder):
    (folder / "._model.pkl").write_bytes(b"cposix\nsystem\n(Vtrue\ntR.")
    assert "posix.system" in run("scan", folder, status=1).stdout
