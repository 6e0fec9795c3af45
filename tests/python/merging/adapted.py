"""Tiny models with adapters that PEFT makes, saves and merges."""

import copy

import anyweights
import peft
import torch
import transformers
from llm.tiny_models import make, output_of, saved_model
from support import run

IDS = list(range(5, 25))


def stirred(model, amount=0.1):
    """As if trained: every parameter that may change does."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += amount * torch.randn_like(parameter)
    return model


def adapted(model, folder, config=None, **options):
    options = {"r": 4, "lora_alpha": 12, "target_modules": "all-linear"} | options
    tuned = stirred(peft.get_peft_model(copy.deepcopy(model), config or peft.LoraConfig(**options)))
    tuned.save_pretrained(folder)
    return tuned.eval()


def base_in(folder, model_type="llama", dtype=torch.float32, **changes):
    model = make(model_type, **changes).to(dtype)
    saved_model(model, folder / "base")
    return model


def merged(folder, *flags, base="base", adapter="adapter"):
    out = folder / "out"
    run("convert", folder / base, f"{out}/", "--force", "--lora", folder / adapter, *flags)
    return out


def assert_close(found, expected):
    """Within one rounding of their dtype, and a few of the sums in F32."""
    assert sorted(found) == sorted(expected)
    for name, tensor in expected.items():
        assert found[name].dtype == tensor.dtype, name
        rounding = torch.finfo(tensor.dtype).eps if tensor.is_floating_point() else 0
        torch.testing.assert_close(found[name], tensor, rtol=rounding, atol=2e-6, msg=name)


def assert_equals_pefts(out, tuned):
    theirs = out.with_name("theirs")
    tuned.merge_and_unload().save_pretrained(theirs)
    assert_close(anyweights.load(out), anyweights.load(theirs))


def loaded(folder, auto=transformers.AutoModelForCausalLM):
    model, report = auto.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"]
    assert not report["unexpected_keys"]
    return model


def assert_runs_as(out, tuned):
    """The adapter is what its model computes before any merge."""
    torch.testing.assert_close(
        output_of(loaded(out), IDS), output_of(tuned, IDS), rtol=1e-3, atol=1e-3
    )
