"""No write loses data: not to another writer, through a link, or to a model that is there."""

import json
import os
import pty
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyweights
import pytest
import safetensors.torch
import torch
import transformers
from support import PROGRAM, ROOT, assert_same, failure, run, run_json, saved, weights

SHARDS = ("--max-shard-size", "64")


def filled(folder, value, count=4):
    state = {f"w{i}": torch.full((16,), float(value)) for i in range(count)}
    return saved(folder, state, f"{value}.pt")


def values_in(path):
    return {float(tensor.max()) for tensor in anyweights.load(path).values()}


def tree(folder):
    paths = folder.rglob("*")
    return {p: p.readlink() if p.is_symlink() else p.is_file() and p.read_bytes() for p in paths}


@pytest.mark.parametrize("theirs", [(), SHARDS, ("--max-shard-size", "128")])
@pytest.mark.parametrize("force", [(), ("--force",)])
def test_a_model_that_appears_during_a_write(tmp_path, theirs, force):
    """The slow one waits for its lock, with all of its files written, while the other comes."""
    out, quick = tmp_path / "out", tmp_path / "quick"
    run("convert", filled(tmp_path, 7), f"{quick}/", *theirs)
    out.mkdir()
    hold = ["flock", out / ".anyweights-lock", "-c", "echo; read line"]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        command = [PROGRAM, "convert", filled(tmp_path, 1), f"{out}/", *SHARDS, *force]
        slow = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        while slow.poll() is None and not has_open(slow.pid, ".anyweights-lock"):
            pass
        for path in quick.iterdir():
            path.rename(out / path.name)
    message = slow.communicate()[1]
    assert (slow.returncode, values_in(out)) == ((0, {1}) if force else (2, {7})), message
    assert force or "already exists" in message
    assert len(run_json("inspect", out)["files"]) == len(os.listdir(out))


def has_open(process, name):
    listing = subprocess.run(["ls", "-l", f"/proc/{process}/fd"], capture_output=True, text=True)
    return name in listing.stdout


@pytest.mark.parametrize("force", [False, True])
def test_of_two_writers_at_once_exactly_one_wins(tmp_path, force):
    sources = {value: filled(tmp_path, value, 40) for value in (1, 2)}
    start = threading.Barrier(2)

    def write(value, out, size):
        start.wait()
        return anyweights.convert(sources[value], out, max_shard_size=size, force=force)

    with ThreadPoolExecutor(2) as pool:
        for turn in range(30):
            out = tmp_path / f"out{turn}"
            sizes = {1: 64, 2: [64, 128, 10**6][turn % 3]}
            ends = {v: pool.submit(write, v, f"{out}/", size) for v, size in sizes.items()}
            winners = {value for value, end in ends.items() if not end.exception()}
            assert len(winners) == (2 if force else 1)
            (value,) = values_in(out)
            assert value in winners
            assert {str(path) for path in out.iterdir()} == set(ends[value].result().files)


def test_links_in_an_output_folder_are_replaced_and_not_followed(tmp_path):
    model, out, outside = tmp_path / "model", tmp_path / "out", tmp_path / "outside"
    for folder in (model / "1_Pooling", out, outside / "pool"):
        folder.mkdir(parents=True)
    saved(model, state := weights(), "pytorch_model.bin")
    for name in ("config.json", "vocab.txt", "1_Pooling/config.json"):
        (model / name).write_text("{}")
    (outside / "precious").write_text("precious")
    (outside / "pool/config.json").write_text("precious")
    (out / "model.safetensors").symlink_to(outside / "new/file")
    (out / "config.json").symlink_to(outside / "precious")
    (out / "vocab.txt").symlink_to("/dev/null")
    (out / "1_Pooling").symlink_to(outside / "pool")
    before = tree(outside)

    assert "already exists" in failure("convert", model, out)
    run("convert", model, out, "--force")
    assert tree(outside) == before
    assert not any(path.is_symlink() for path in out.rglob("*"))
    assert (out / "1_Pooling/config.json").read_text() == "{}"
    assert_same(anyweights.load(out), state)


@pytest.fixture
def cache(tmp_path):
    repository = tmp_path / "hub/models--a--b"
    (repository / "blobs").mkdir(parents=True)
    safetensors.torch.save_file(weights(), repository / "blobs/abc")
    (repository / "blobs/def").write_text('{"dtype": "float32"}')
    for revision in ("r1", "r2"):
        (snapshot := repository / "snapshots" / revision).mkdir(parents=True)
        (snapshot / "model.safetensors").symlink_to("../../blobs/abc")
        (snapshot / "config.json").symlink_to("../../blobs/def")
    (tmp_path / "mine.safetensors").symlink_to(repository / "snapshots/r1/model.safetensors")
    return repository


@pytest.mark.parametrize(
    "command",
    [
        "convert {r1} {r1}/ --dtype bf16 --force",
        "convert {r1} {r1}/model.safetensors --dtype bf16 --force",
        "convert {r1} {mine} --dtype bf16 --force",
        "edit {r1}/model.safetensors --set a=b",
        "edit {mine} --set a=b",
    ],
)
def test_a_blob_that_revisions_share_is_left_alone(cache, tmp_path, command):
    places = {"r1": cache / "snapshots/r1", "mine": tmp_path / "mine.safetensors"}
    before = tree(cache / "blobs"), tree(cache / "snapshots/r2")
    run(*command.format(**places).split())
    assert (tree(cache / "blobs"), tree(cache / "snapshots/r2")) == before
    assert places["mine"].read_bytes() != (cache / "blobs/abc").read_bytes()


@pytest.mark.parametrize("count", ["00004", "000004", None])
@pytest.mark.parametrize("output", ["", "model.safetensors"])
def test_one_shard_cannot_take_the_place_of_its_model(tmp_path, count, output):
    run("convert", filled(tmp_path, 1), f"{tmp_path}/m/", *SHARDS)
    index = tmp_path / "m/model.safetensors.index.json"
    for i, shard in enumerate(sorted(index.parent.glob("*.safetensors"))):
        name = shard.name.replace("of-00004", f"of-{count}") if count else f"part{i}.safetensors"
        index.write_text(index.read_text().replace(shard.name, name))
        shard = shard.rename(shard.with_name(name))
    before = tree(index.parent)
    message = failure("convert", shard, f"{index.parent}/{output}", "--force", *SHARDS)
    assert "one shard of a model" in message
    assert tree(index.parent) == before
    run("convert", shard, shard, "--force", "--dtype", "f16")
    run("convert", index.parent, index.parent, "--force")
    assert os.listdir(index.parent) == ["model.safetensors"] or not count


@pytest.mark.parametrize("by_link", [False, True])
def test_one_shard_cannot_hide_its_model_in_another_format(tmp_path, by_link):
    run("convert", filled(tmp_path, 1), f"{tmp_path}/m/", *SHARDS, "--to", "pytorch")
    shard = tmp_path / "m/pytorch_model-00002-of-00004.bin"
    (tmp_path / "link").symlink_to(shard)
    source = tmp_path / "link" if by_link else shard
    assert "one shard of a model" in failure("convert", source, tmp_path / "m")


@pytest.mark.parametrize(("old", "new"), [("model.keras", "safetensors"), ("dcp.tar", "gguf")])
def test_any_model_that_the_folder_would_open_as_is_named(tmp_path, old, new):
    out = tmp_path / "out"
    shutil.unpack_archive(ROOT / "tests/fixtures" / old, out, "tar" if new == "gguf" else "zip")
    out = next(out.rglob(".metadata"), out / "config.json").parent
    report = run_json("convert", filled(tmp_path, 2), out, "--to", new, "--force")
    assert "old_model_wins" in report["note_codes"]
    assert run_json("inspect", out)["format"] != new


@pytest.mark.parametrize("old_flags", [(), SHARDS])
@pytest.mark.filterwarnings("ignore:did not read 'pytorch_model.bin'")
def test_an_old_model_of_another_format_does_not_win_in_silence(tmp_path, old_flags):
    out = tmp_path / "out"
    run("convert", filled(tmp_path, 1), f"{out}/", *old_flags)
    new = ("convert", filled(tmp_path, 2), out, "--to", "pytorch")
    assert "old_model_wins" in run_json(*new)["note_codes"]
    with pytest.warns(anyweights.LossWarning, match="will not open as the new model"):
        anyweights.save(torch.load(filled(tmp_path, 3)), out, format="pytorch")
    assert values_in(out) == {1}
    assert "old_files_removed" in run_json(*new, "--force")["note_codes"]
    assert (values_in(out), os.listdir(out)) == ({2}, ["pytorch_model.bin"])


@pytest.mark.parametrize("format", ["pytorch", "gguf"])
def test_another_format_beside_its_source_never_removes_that(tmp_path, format):
    run("convert", ROOT / "fuzz/samples/llama", tmp_path / "m")
    before = tree(tmp_path / "m")
    flags = ("--to", format, "--dtype", "f16", "--force")
    assert (
        "old_model_wins"
        in run_json("convert", tmp_path / "m", tmp_path / "m", *flags)["note_codes"]
    )
    assert before.items() < tree(tmp_path / "m").items()


@pytest.mark.parametrize("source", ["", "model.safetensors"])
def test_a_cast_in_place_updates_the_config(tmp_path, source):
    run("convert", ROOT / "fuzz/samples/llama", tmp_path)
    before = (tmp_path / "config.json").read_text()
    run("convert", tmp_path / source, tmp_path, "--dtype", "f16", "--force")
    assert (tmp_path / "config.json").read_text() == before.replace("bfloat16", "float16")
    assert transformers.AutoModelForCausalLM.from_pretrained(tmp_path).dtype == torch.float16


def test_a_config_that_is_not_updated_is_named(tmp_path):
    (model := tmp_path / "m").mkdir()
    saved(model, weights(), "pytorch_model.bin")
    for text, output in (('{"dtype": "float32",', "out/"), ('{"dtype": "float32"}', "m/")):
        (model / "config.json").write_text(text)
        report = run_json("convert", model, tmp_path / output, "--dtype", "f16")
        assert "config_not_updated" in report["note_codes"]
        assert (tmp_path / output / "config.json").read_text() == text


def test_only_the_dtypes_of_a_config_change(tmp_path):
    (model := tmp_path / "m").mkdir()
    saved(model, weights())
    config = {"z": float("nan"), "a": int(1e30), "doc": '"dtype": "float32"', "dtype": "float32"}
    config["text_config"] = {"torch_dtype": "float32", "kv": {"dtype": "int8"}}
    (model / "config.json").write_text(json.dumps(config, indent=3))
    run("convert", model, tmp_path / "out", "--dtype", "bf16")
    config["dtype"] = config["text_config"]["torch_dtype"] = "bfloat16"
    assert (tmp_path / "out/config.json").read_text() == json.dumps(config, indent=3)


@pytest.mark.parametrize("scheme", ["ftp", "az", "gs", "file", "git+ssh", "HTTPS"])
def test_no_url_becomes_a_local_folder(tmp_path, scheme):
    source, url = ROOT / "tests/fixtures/linear.safetensors", f"{scheme}://me:secret@host/m"
    for command in (
        ("convert", source, f"{url}.safetensors"),
        ("convert", source, f"{url}/"),
        ("edit", source, "--set", "a=b", "--output", url),
        ("inspect", source, "--html", url),
    ):
        message = failure(*command, cwd=tmp_path)
        assert "which is a URL" in message
        assert "secret" not in message
    assert "which is a URL" in failure("convert", source, Path(f"{url}.pt"), cwd=tmp_path)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_standard_output_is_written_whatever_it_is(tmp_path, name):
    source = ROOT / "fuzz/samples/llama"
    commands = {
        "safetensors": (("convert", source), ()),
        "gguf": (("convert", source), ("--to", "gguf")),
        "edited": (("edit", source / "model.safetensors", "--set", "a=b", "-o"), ()),
        "html": (("inspect", source, "--html"), ()),
    }
    for extension, (before, after) in commands.items():
        run(*before, tmp_path / f"file.{extension}", *after)
        expected = (tmp_path / f"file.{extension}").read_bytes()
        command = [PROGRAM, *before, name, *after]
        assert subprocess.check_output(command, cwd=tmp_path) == expected
        with (tmp_path / "redirected").open("wb") as file:
            subprocess.run(command, stdout=file, cwd=tmp_path, check=True)
        assert (tmp_path / "redirected").read_bytes() == expected
    for flags in (SHARDS, ("--to", "tf-checkpoint")):
        assert "takes one file" in failure("convert", source, name, *flags, cwd=tmp_path)
    assert not list(tmp_path.glob("-*"))


def test_a_model_is_not_written_to_a_terminal():
    ours, theirs = pty.openpty()
    command = [PROGRAM, "convert", ROOT / "tests/fixtures/linear.safetensors", "-"]
    done = subprocess.run(command, stdout=theirs, stderr=subprocess.PIPE, text=True)
    os.close(ours), os.close(theirs)
    assert (done.returncode, "terminal" in done.stderr) == (2, True)
