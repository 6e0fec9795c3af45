"""A real model, through torch.save, our conversion and back into transformers."""

import pytest
import torch
from support import run
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"


def logits_of(source):
    tokens = AutoTokenizer.from_pretrained(source)("Weights, not graphs.", return_tensors="pt")
    model, problems = AutoModelForCausalLM.from_pretrained(source, output_loading_info=True)
    assert not any(problems.values())
    with torch.no_grad():
        return model(**tokens).logits


@pytest.fixture(scope="module")
def pickled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("distilgpt2")
    model = AutoModelForCausalLM.from_pretrained(NAME)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    model.config.save_pretrained(folder)
    AutoTokenizer.from_pretrained(NAME).save_pretrained(folder)
    return folder, logits_of(NAME)


@pytest.mark.parametrize("flags", [[], ["--max-shard-size", "100MB"], ["--tied", "once"]])
def test_converted_model_gives_identical_logits(pickled, tmp_path, flags):
    folder, expected = pickled
    run("convert", folder, tmp_path, *flags)
    assert not list(tmp_path.glob("*.bin"))
    assert (tmp_path / "model.safetensors.index.json").exists() == ("100MB" in flags)
    assert torch.equal(logits_of(tmp_path), expected)
    run("diff", folder, tmp_path)
