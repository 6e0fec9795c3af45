"""Published models, from Hugging Face."""

import shutil
from pathlib import Path

import pytest
import transformers
from huggingface_hub import snapshot_download
from llama_cpp import token_ids
from support import run

AWKWARD = (
    "Hello  world,   it's 3.14159 o'clock!!\n\n\tI'LL pay $1234567 for camelCaseWords/paths\r\n"
    "naïve café — 你好，世界 こんにちは Привет 🦙🚀 \\n <b>x</b>  \n  end  "  # noqa: RUF001
)
WANTED = ["*.json", "*.txt", "*.model", "README.md", "model.safetensors"]


def fetched(name, tmp_path):
    """A folder of its own, whose small files may be changed."""
    try:
        cached = snapshot_download(name, allow_patterns=WANTED, ignore_patterns=["onnx/*"])
    except OSError as error:
        pytest.skip(f"{name} cannot be had: {error}")

    def copy(source, target):
        if source.endswith(".safetensors"):
            Path(target).symlink_to(source)
        else:
            shutil.copyfile(source, target)

    return shutil.copytree(cached, tmp_path / "model", copy_function=copy)


def ids_after_the_way_back(path, text):
    """Only the metadata matters here, so the weights are made small."""
    back = path.with_name("back")
    run("convert", path, f"{back}/", "--force", "--dtype", "bf16")
    return transformers.AutoTokenizer.from_pretrained(back)(text).input_ids


def assert_same_ids(folder, path, text):
    """From transformers, from llama.cpp, and from the tokenizer that comes back."""
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids
    assert token_ids(path, text) == ids
    assert ids_after_the_way_back(path, text) == ids
    return ids
