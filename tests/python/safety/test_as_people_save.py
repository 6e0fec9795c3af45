"""Text files that an editor has been at, and awkward paths, give what clean ones give."""

import json
import shutil
import subprocess
import tarfile
import zipfile

import pytest
from support import PROGRAM, ROOT, run, run_json

FIXTURES = ROOT / "tests" / "fixtures"
AWKWARD = "mes modèles (1) [ü]/日本 语 e\u0301's"


def reordered(value):
    if isinstance(value, dict):
        return {key: reordered(value[key]) for key in reversed(value)}
    return [reordered(item) for item in value] if isinstance(value, list) else value


def as_json(**options):
    def change(text):
        return json.dumps(reordered(json.loads(text)), **options) if text.startswith("{") else text

    return lambda text: change(text).encode()


MANNERS = {
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "other key order, on one line": as_json(separators=(",", ":"), ensure_ascii=True),
    "other key order, with tabs": as_json(indent="\t", ensure_ascii=False),
}


def resave(folder, manner):
    paths = [path for path in folder.rglob("*") if path.suffix in (".json", ".txt", ".jinja")]
    assert paths
    for path in paths:
        path.write_bytes(MANNERS[manner](path.read_text("utf-8")))


def contents(path):
    found = run_json("inspect", path, "--hash")
    return found["format"], found["tensors"], found["metadata"]


def scanned(path):
    return subprocess.run([PROGRAM, "scan", path, "--json"], capture_output=True).stdout


@pytest.fixture(scope="module", params=["tokenizer.json", "vocab.json", "vocab.txt"])
def model(request, tmp_path_factory):
    """A sharded Hugging Face folder, with a tokenizer in each of its forms."""
    from llm.tiny_models import byte_pairs, make, saved_model

    folder = tmp_path_factory.mktemp("clean") / "model"
    kind = {"tokenizer.json": "llama", "vocab.json": "gpt2", "vocab.txt": "bert"}[request.param]
    saved_model(make(kind), folder, max_shard_size="100KB")
    config = {"bos_token": "<s>", "eos_token": "</s>", "tokenizer_class": "GPT2Tokenizer"}
    if request.param == "vocab.json":
        byte_pairs().model.save(str(folder))
    if request.param == "vocab.txt":
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "café", "##s"]
        (folder / "vocab.txt").write_text("\n".join(words) + "\n", "utf-8")
        config = {"tokenizer_class": "BertTokenizer", "do_lower_case": True}
    if request.param != "tokenizer.json":
        (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2))
    (folder / "chat_template.jinja").write_text("one\n« {{ two }} »", "utf-8")
    run("convert", folder, folder.with_suffix(".gguf"))
    return folder


@pytest.mark.parametrize("manner", MANNERS)
def test_index_config_and_tokenizer(model, manner, tmp_path):
    folder = shutil.copytree(model, tmp_path / AWKWARD / "model")
    resave(folder, manner)
    assert contents(folder) == contents(model)
    run("convert", folder, folder.with_suffix(".gguf"))
    assert folder.with_suffix(".gguf").read_bytes() == model.with_suffix(".gguf").read_bytes()
    run("convert", folder, f"{tmp_path}/half/", "--dtype", "bf16")
    assert json.loads((tmp_path / "half/config.json").read_bytes())["dtype"] == "bfloat16"


def unpacked(name, folder):
    with (zipfile.ZipFile if name.endswith(".keras") else tarfile.open)(FIXTURES / name) as archive:
        archive.extractall(folder)
    entries = list(folder.iterdir())
    return entries[0] if len(entries) == 1 else folder


@pytest.mark.parametrize("manner", MANNERS)
@pytest.mark.parametrize("name", ["model.keras", "mlpackage.tar"])
def test_the_json_inside_a_model(name, manner, tmp_path):
    folder = unpacked(name, tmp_path)
    clean, verdict = contents(folder), scanned(folder)
    resave(folder, manner)
    assert contents(folder)[:2] == clean[:2]
    assert scanned(folder) == verdict


@pytest.mark.parametrize(
    "name", sorted(path.name for path in FIXTURES.glob("*.*") if path.suffix != ".py")
)
def test_awkward_paths_to_every_format(name, tmp_path):
    path = tmp_path / f"{AWKWARD} {name}"
    path.parent.mkdir()
    shutil.copy(FIXTURES / name, path)
    assert contents(path) == contents(FIXTURES / name)
    if name.endswith(".tar") and name != "legacy.tar":
        assert contents(unpacked(name, tmp_path / AWKWARD)) == contents(path)


@pytest.mark.parametrize("ending", [".safetensors", ".gguf", ".pt", ".index"])
def test_awkward_names_of_shards(ending, tmp_path):
    source, output = FIXTURES / "linear.safetensors", tmp_path / (AWKWARD + ending)
    run("convert", source, output, "--max-shard-size", "16")
    assert len(list(output.parent.iterdir())) > 1
    run("diff", source, output.parent)
