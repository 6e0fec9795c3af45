"""Models as Ollama stores them, and in a llamafile."""

import json
import shutil
import subprocess
import time
import zipfile

import pytest
from support import ROOT, failure, notes_of, run, run_json

from bench.nginx import free_port

OLLAMA = ROOT / ".programs/ollama/bin/ollama"
GGUF = ROOT / "tests/releases/46b63ff/files/llama3.gguf"
FOLDER = ROOT / "fuzz/samples/llama"


@pytest.fixture(scope="module")
def created(tmp_path_factory):
    if not OLLAMA.exists():
        pytest.skip("Ollama is not installed: run scripts/install-programs")
    home = tmp_path_factory.mktemp("home")
    settings = {"HOME": home, "OLLAMA_HOST": f"127.0.0.1:{free_port()}", "OLLAMA_NO_CLOUD": "1"}
    quietly = {
        "env": settings,
        "cwd": home,
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
    }
    with subprocess.Popen([OLLAMA, "serve"], **quietly) as server:
        try:
            while subprocess.run([OLLAMA, "list"], **quietly).returncode != 0:
                assert server.poll() is None
                time.sleep(0.1)
            for name, source, flags in (
                ("blocks", GGUF, []),
                ("layers", FOLDER, ["--experimental"]),
            ):
                (home / "Modelfile").write_text(f"FROM {source}\nSYSTEM Be brief.\n")
                subprocess.run([OLLAMA, "create", name, *flags], check=True, timeout=120, **quietly)
        finally:
            server.kill()
    return home / ".ollama/models"


@pytest.fixture
def library(created, tmp_path):
    return shutil.copytree(created, tmp_path / "store") / "manifests/registry.ollama.ai/library"


def test_a_manifest_opens_as_its_gguf(library, tmp_path):
    run("diff", library / "blocks/latest", GGUF)
    run("verify", "latest", cwd=library / "blocks")
    run("scan", tmp_path / "store")
    assert "library/layers/latest" in failure("inspect", tmp_path / "store")
    assert "Ollama's system" in run("convert", library / "blocks", tmp_path / "m.gguf").stderr
    assert (
        run_json("inspect", tmp_path / "m.gguf")["metadata"]
        == run_json("inspect", GGUF)["metadata"]
    )


def test_layers_of_tensors_come_back_as_the_folder(library, tmp_path):
    run("convert", library / "layers/latest", tmp_path / "out")
    run("diff", tmp_path / "out/model.safetensors", FOLDER / "model.safetensors")
    assert (tmp_path / "out/config.json").read_bytes() == (FOLDER / "config.json").read_bytes()
    for number, source in enumerate([library / "layers", FOLDER]):
        run("convert", source, tmp_path / f"{number}.gguf", "--pre-tokenizer", "gpt-2")
    run("diff", tmp_path / "0.gguf", tmp_path / "1.gguf")


def test_blobs_are_held_to_the_manifest(library, tmp_path):
    path = library / "blocks/latest"
    manifest = json.loads(path.read_text())
    model, system = manifest["layers"]
    system["mediaType"] = "application/vnd.ollama.image.adapter"
    path.write_text(json.dumps(manifest))
    assert "'adapter' at" in notes_of("inspect", path)["files_passed_over"]
    blob = tmp_path / "store/blobs" / model["digest"].replace(":", "-")
    blob.write_bytes(blob.read_bytes()[:-1] + b"?")
    assert "SHA-256" in run("verify", path, status=1).stdout
    blob.unlink()
    assert "is missing" in failure("inspect", path)
    assert "away from its blobs" in failure("inspect", shutil.copy(path, tmp_path))
    model["digest"] = "sha256:../../outside"
    path.write_text(json.dumps(manifest))
    assert "no SHA-256" in failure("inspect", path)


def test_a_llamafile_opens_as_the_model_that_its_arguments_name(tmp_path):
    path = tmp_path / "model.llamafile"
    path.write_bytes(b"MZqFpD='\n" + bytes(5000))
    small = ROOT / "tests/fixtures/model.gguf"
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("ggml-cuda.so", bytes(100_000), zipfile.ZIP_DEFLATED)
        archive.write(GGUF, "large.gguf")
    run("diff", path, GGUF)
    assert not notes_of("inspect", path)
    assert run_json("scan", path, status=1)["results"][0]["verdict"] == "would run code"
    with zipfile.ZipFile(path, "a") as archive:
        archive.write(small, "small.gguf")
        archive.writestr(".args", "--mmproj\nlarge.gguf\n-m\nsmall.gguf\n...\n")
    assert "'large.gguf'" in notes_of("inspect", path)["files_not_read"]
    assert run_json("inspect", path)["tensors"] == run_json("inspect", small)["tensors"]
