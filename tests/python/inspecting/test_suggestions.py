"""A mistyped word suggests the nearest right one, and a word that is near none suggests nothing."""

import pickle
import shlex

import anyweights
import pytest
import torch
from support import failure, run, saved


@pytest.fixture
def model(tmp_path):
    names = ["encoder.0.weight", "encoder.0.bias", "decoder.attention.weight"]
    return saved(tmp_path, {"state_dict": {name: torch.ones(2, 32) for name in names}})


@pytest.mark.parametrize(
    ("command", "meant"),
    [
        ("inpsect model.pt", "inspect"),
        ("conv", "convert"),
        ("--verison", "--version"),
        ("inspect model.pt --stast", "--stats"),
        ("inspect --stat", "--stats"),
        ("convert --dtpye=bf16 model.pt out.safetensors", "--dtype"),
        ("convert model.pt out.safetensors --max-shard 1GB", "--max-shard-size"),
        ("convert model.pt out.safetensors --dtype bf61", "bf16"),
        ("convert model.pt out.safetensors --dtype flaot32", "float32"),
        ("convert model.pt out --to safetensor", "safetensors"),
        ("convert model.pt out.gguf --quantize q4km", "Q4_K_M"),
        ("convert model.pt out.gguf --tensor-type '*=Q80'", "q8_0"),
        ("diff model.pt model.pt --by values", "value"),
        ("verify model.pt --limit object=5", "objects"),
        ("inspect model.pt --root statedict", "state_dict"),
        ("inspect model.pt --root encoder", "state_dict.encoder"),
        ("inspect model.pt --root state_dict --select encoder.0.wieght", "encoder.0.weight"),
        ("inspect model.pt --select encoder.0.bias", "state_dict.encoder.0.bias"),
        ("inspect model.pt --select '*.atention.*'", "*.attention.*"),
        ("completion bsah", "bash"),
    ],
)
def test_on_the_command_line(model, command, meant):
    assert f"did you mean '{meant}'?" in failure(*shlex.split(command), cwd=model.parent)


@pytest.mark.parametrize(
    "command",
    [
        "frobnicate",
        "inspect model.pt --bogus",
        "inspect model.pt -x",
        "inspect model.pt extra",
        "inspect model.pt --root zzz",
        "inspect model.pt --select 'encoder.*.attention'",
    ],
)
def test_nothing_is_near(model, command):
    assert "did you mean" not in failure(*shlex.split(command), cwd=model.parent)


def test_unknown_words_are_named_in_order(model):
    assert "did not expect 'inspekt' and 'model.pt'" in failure("inspekt", "model.pt")
    assert "did not expect '--bogus' and '3'" in failure("inspect", model, "--bogus", "3")


def test_an_exclusion_that_matches_nothing(model):
    assert "did you mean '*.bias'?" in run("inspect", model, "--exclude", "*.bais").stderr


def test_in_python(model):
    with anyweights.open(model, root="state_dict") as opened:
        for look_up in (opened.__getitem__, opened.info, opened.slice):
            with pytest.raises(KeyError, match=r"did you mean 'encoder\.0\.bias'\?") as caught:
                look_up("encoder.0.bais")
            assert caught.value.args == ("encoder.0.bais",)
        assert opened.get("encoder.0.bais") is None
    assert pickle.loads(pickle.dumps(caught.value)).args == caught.value.args
    with pytest.raises(anyweights.UsageError, match="did you mean 'bfloat16'"):
        anyweights.convert(model, model.with_suffix(".safetensors"), dtype="bflaot16")
