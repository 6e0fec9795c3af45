"""The example of docs/cpp.md, which changes a tensor on the way to GGUF."""

import subprocess

import numpy as np
from llama_cpp import evaluate, types_of
from support import ROOT
from tiny_models import TEXT, make, output_of, saved_model, to_gguf

EXAMPLE = ROOT / "examples/cpp/scale_and_quantize.cpp"
NAME = "model.layers.1.mlp.down_proj.weight"


def test_llama_cpp_runs_the_scaled_model(tmp_path):
    model = make("llama", hidden_size=256, intermediate_size=256)
    folder, out = saved_model(model, tmp_path / "model"), tmp_path / "scaled.gguf"
    program = ROOT / "build/examples/cpp/scale_and_quantize"
    subprocess.run([program, folder, NAME, "-3", out], check=True)
    assert {"Q4_K", "Q6_K"} <= set(types_of(out).values())

    ids, logits = evaluate(out, TEXT)
    unscaled = output_of(model, ids)
    model.state_dict()[NAME].mul_(-3)
    assert (
        np.corrcoef(logits, output_of(model, ids))[0, 1] > 0.9 > np.corrcoef(logits, unscaled)[0, 1]
    )

    (tmp_path / "by hand").mkdir()
    by_hand = to_gguf(saved_model(model, tmp_path / "by hand/model"), "--quantize", "Q4_K_M")
    assert out.read_bytes() == by_hand.read_bytes()


def test_the_page_shows_the_example_as_it_is():
    assert EXAMPLE.read_text().split("\n\n", 1)[1] in (ROOT / "docs/cpp.md").read_text()
