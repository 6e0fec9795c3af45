"""Whatever happens to a conversion, the old output stays whole and no partial file is left."""

import os
import resource
import signal
import subprocess
import time

import pytest
import safetensors.torch
import torch
from support import PROGRAM, assert_same, failure, io_counter, output_for, run, saved, weights


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_existing_output_is_replaced_only_with_force_and_keeps_its_mode(tmp_path):
    state = weights()
    path = saved(tmp_path, state)
    run("convert", path, output_for(path), "--sync", umask=0o027)
    assert output_for(path).stat().st_mode & 0o777 == 0o640

    output_for(path).write_text("old")
    output_for(path).chmod(0o664)
    assert "already exists" in failure("convert", path, output_for(path))
    assert output_for(path).read_text() == "old"
    run("convert", path, output_for(path), "--force")
    assert output_for(path).stat().st_mode & 0o777 == 0o664
    assert_same(safetensors.torch.load_file(output_for(path)), state)


def test_converting_a_file_onto_itself(tmp_path):
    state = {"w": torch.randn(2_000_000)}
    path = saved(tmp_path, state, "model.safetensors")
    run("convert", path, path, "--force")
    run("convert", path, path, "--force", "--dtype", "f64")
    assert_same(safetensors.torch.load_file(path), {"w": state["w"].double()})
    assert list(tmp_path.iterdir()) == [path]


def test_links_and_pipes_are_written_through(tmp_path):
    state = weights()
    state["tied"] = state["fc.bias"]
    path = saved(tmp_path, state)
    output_for(path).symlink_to("target")
    run("convert", path, output_for(path))
    assert output_for(path).is_symlink()
    command = [PROGRAM, "convert", path, "/dev/stdout", "--to", "safetensors"]
    piped = subprocess.run(command, capture_output=True, check=True).stdout
    assert piped == (tmp_path / "target").read_bytes()


@pytest.mark.parametrize("output", ["out.safetensors", "new/folder/"])
def test_no_room_for_the_output(tmp_path, output):
    path = saved(tmp_path, {"a": torch.ones(10), "b": torch.ones(100_000)})
    output_for(path).write_text("old")
    before = snapshot(tmp_path)
    message = failure(
        *("convert", path, f"{tmp_path}/{output}", "--force", "--max-shard-size", "1kB"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    assert "cannot write" in message
    assert snapshot(tmp_path) == before


def test_disk_that_fills_during_the_write(tmp_path):
    message = failure("convert", saved(tmp_path, weights()), "/dev/full", "--to", "safetensors")
    assert "No space left on device" in message


@pytest.mark.parametrize("flags", [[], ["--max-shard-size", "100MB"]])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_interrupted_in_the_middle(tmp_path, how, flags):
    path = saved(tmp_path, {name: torch.ones(1).expand(2**28) for name in "ab"})
    output_for(path).write_text("old")
    before = snapshot(tmp_path)
    with subprocess.Popen(
        [PROGRAM, "convert", path, output_for(path), "--force", *flags],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and io_counter("wchar", process.pid) < 2**23:
            time.sleep(0.001)
        os.kill(process.pid, how)
    assert process.returncode == -how
    assert snapshot(tmp_path) == before
