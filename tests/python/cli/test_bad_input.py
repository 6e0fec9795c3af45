"""Each thing that people mistake for a model gets a message that says just that."""

import gzip
import os
import shutil
import tempfile
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support import PROGRAM, failure, run, saved

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LFS, "is a Git LFS pointer"),
        (b"\n<!DOCTYPE html><html><body>404</body></html>", "HTML"),
        (b"", "is empty"),
        (bytes(4096), "nothing but zeros"),
        (b'{"error":"Repository not found"}', "Repository not found"),
        (b"Entry not found", "'Entry not found'"),
        (b"7z\xbc\xaf\x27\x1c" + bytes(100), "7-Zip"),
    ],
)
def test_what_is_not_a_model(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    for path in (tmp_path / name, tmp_path):
        error, hint = failure("inspect", path).splitlines()
        assert error.startswith(f"error: {tmp_path / name} ")
        assert cause in error
        assert hint.startswith("hint: ")


@pytest.mark.parametrize("fraction", [0.001, 0.02, 0.5, 0.999])
@pytest.mark.parametrize("layout", ["zip", "legacy", "safetensors", "gzip"])
def test_download_cut_short(tmp_path, layout, fraction):
    state = {f"w{i}": torch.randn(2000) for i in range(4)}
    path = saved(tmp_path, state, _use_new_zipfile_serialization=layout != "legacy")
    data = safetensors.torch.save(state) if layout == "safetensors" else path.read_bytes()
    data = gzip.compress(data) if layout == "gzip" else data
    path.write_bytes(data[: int(len(data) * fraction)])
    assert f"{path} is cut short" in failure("convert", path, tmp_path / "out.safetensors")
    assert "cut short" in run("verify", path, status=1).stdout


def test_missing_file_empty_folder_and_pipe(tmp_path):
    assert f"{tmp_path / 'x.pt'}: No such file" in failure("inspect", tmp_path / "x.pt")
    assert f"{tmp_path} holds no model" in failure("inspect", tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert "is a pipe" in failure("inspect", tmp_path / "pipe")


def test_file_without_read_permission(monkeypatch):
    # Root may read anything, so there the program runs as nobody, from where nobody can reach it.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        monkeypatch.setattr("support.PROGRAM", shutil.copy(PROGRAM, folder))
        path = saved(folder, {})
        path.chmod(0)
        user = {"user": 65534} if os.geteuid() == 0 else {}
        assert f"cannot open {path}: Permission denied" in failure("inspect", path, **user)


def test_a_limit_is_named_and_can_be_raised(tmp_path):
    state = torch.ones(1)
    for _ in range(270):
        state = [state]
    path = saved(tmp_path, state)
    assert "--limit depth=N" in failure("inspect", path)
    run("inspect", path, "--limit", "depth=300")
