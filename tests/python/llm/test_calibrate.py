"""What anyweights.calibrate measures, against llama-imatrix and against the model itself."""

import subprocess
import sys

import anyweights
import numpy as np
import pytest
import torch
import transformers
from anyweights.calibrate import calibrate
from llama_cpp import llama, tensors_of, types_of
from support import notes_of
from tiny_families import DECODERS
from tiny_models import TEXT, make, saved_model, to_gguf
from tiny_multimodals import saved_multimodal

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
CONTEXT = 64


def calibrated(folder, **options):
    text, out = folder.with_name("text"), folder.with_name("calibration.gguf")
    text.write_text(TEXT * 4)
    options = {"context": CONTEXT, "device": "cpu", "force": True} | options
    return calibrate(folder, text, out, **options), out


def figures(path, kind):
    found = tensors_of(path).items()
    return {name.removesuffix(kind): t.data for name, t in found if name.endswith(kind)}


@pytest.mark.parametrize("family", DECODERS)
def test_each_matrix_of_each_family_is_measured_or_named(family, tmp_path):
    folder = saved_model(make(family), tmp_path / "model")
    report, path = calibrated(folder, tokens=CONTEXT)
    flags = ("--quantize", "Q4_0", "--imatrix", path)
    missing = notes_of("convert", folder, tmp_path / "q.gguf", *flags).get("importance_missing")
    if "kv_lora_rank" in DECODERS[family]:
        assert "attn_v_b" in missing and "attn_v_b" in report.notes[0]
    elif family == "gemma3n_text":
        assert "10 tensors: 'blk.20.attn_k" in missing, "the last layers use the keys of others"
    else:
        assert not missing and not report.notes
    assert all(rows.any() for rows in figures(path, ".sensitivity.v1").values())


# Columns that move, weights that are transposed, and experts in three forms.
@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3_5_text", "mixtral", "gpt_oss"])
def test_the_sums_are_those_of_llama_imatrix(family, tmp_path):
    folder = saved_model(make(family), tmp_path / "model")
    _, ours = calibrated(folder)
    model, theirs = to_gguf(folder), tmp_path / "theirs.gguf"
    flags = ("-c", CONTEXT, "-t", 1, "-fit", "off", "--no-ppl")
    llama("imatrix", "-m", model, "-f", tmp_path / "text", "-o", theirs, *flags)
    for kind in (".in_sum2", ".counts"):
        found, expected = figures(ours, kind), figures(theirs, kind)
        names = [name for name in expected if "gate_inp" not in name]
        assert len(names) >= 8
        for name in names:
            difference = found[name].ravel() - expected[name].ravel()
            assert np.linalg.norm(difference) < 0.05 * np.linalg.norm(expected[name]), name + kind

    log = llama("quantize", "--imatrix", ours, model, tmp_path / "q.gguf", "Q4_0", stream="stderr")
    assert "did not find weights for blk" not in log
    assert "Q4_0" in types_of(tmp_path / "q.gguf").values()


@pytest.mark.parametrize(
    ("family", "hub", "gguf"),
    [
        ("llama", "model.layers.0.self_attn.q_proj.weight", "blk.0.attn_q.weight"),
        ("llama", "model.embed_tokens.weight", "token_embd.weight"),
        ("llama", "lm_head.weight", "output.weight"),
        ("gpt2", "transformer.wte.weight", "token_embd.weight"),
        ("gpt2", "transformer.h.1.mlp.c_proj.weight", "blk.1.ffn_down.weight"),
        ("mixtral", "model.layers.1.mlp.experts.down_proj", "blk.1.ffn_down_exps.weight"),
        ("falcon_h1", "model.layers.1.feed_forward.down_proj.weight", "blk.1.ffn_down.weight"),
    ],
)
def test_a_sensitivity_predicts_what_noise_does(family, hub, gguf, tmp_path):
    """The noise is in some of the rows, so that it also matters which they are in GGUF."""
    model = make(family)
    folder = saved_model(model, tmp_path / "model")
    _, path = calibrated(folder)
    ids = transformers.AutoTokenizer.from_pretrained(folder)(TEXT * 4)["input_ids"]
    ids = torch.tensor(ids[: len(ids) // CONTEXT * CONTEXT]).view(-1, CONTEXT)
    weight = model.get_parameter(hub).data
    original, exact = weight.clone(), tensors_of(to_gguf(folder))[gguf].data.copy()
    is_transposed = ".h." in hub
    noisy = torch.rand(weight.shape[1] if is_transposed else (*weight.shape[:-1], 1)) < 0.5
    divergences = []
    with torch.no_grad():
        truth = model(ids).logits.double().log_softmax(-1)
        for _ in range(12):
            weight.copy_(original + 1e-3 * noisy * torch.randn_like(weight).sign())
            found = model(ids).logits.double().log_softmax(-1)
            divergences.append(float((truth.exp() * (truth - found)).sum(-1).mean()))
    errors = tensors_of(to_gguf(saved_model(model, tmp_path / "noisy")))[gguf].data - exact
    predicted = (errors**2).mean(-1).ravel() @ figures(path, ".sensitivity.v1")[gguf].ravel() / 2
    assert 0.6 < predicted / np.mean(divergences) < 1.6


@pytest.mark.parametrize("model_type", ["idefics3", "gemma3", "qwen3_vl"])
def test_the_text_model_of_a_multimodal_one_is_calibrated(model_type, tmp_path):
    saved_multimodal(model_type, folder := tmp_path / "model")
    flags = ("--quantize", "Q4_0", "--imatrix", calibrated(folder)[1])
    assert "importance_missing" not in notes_of("convert", folder, tmp_path / "q.gguf", *flags)


@needs_gpu
def test_a_gpu_measures_what_the_cpu_does(tmp_path):
    folder = saved_model(make("mixtral"), tmp_path / "model")
    expected = figures(calibrated(folder)[1], ".in_sum2")["blk.0.attn_output.weight"].copy()
    found = figures(calibrated(folder, device=None)[1], ".in_sum2")["blk.0.attn_output.weight"]
    assert np.allclose(found, expected, rtol=0.1)


def test_the_program_writes_what_the_function_does(tmp_path):
    folder = saved_model(make("llama"), tmp_path / "model")
    _, expected = calibrated(folder, tokens=2 * CONTEXT, dtype=torch.bfloat16)
    (tmp_path / "text").write_text(TEXT * 4, encoding="utf-8-sig", newline="\r\n")
    flags = ["--tokens", "150", "--context", "64", "--device", "cpu", "--dtype", "bfloat16"]
    command = [sys.executable, "-m", "anyweights.calibrate", "model", "text", "out", *flags]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "out").read_bytes() == expected.read_bytes()
    assert anyweights.open(expected).metadata["imatrix.chunk_count"] == 2
    again = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert again.returncode == 2 and "exists" in again.stderr and "Traceback" not in again.stderr


@pytest.mark.parametrize(
    ("content", "options", "named"),
    [
        (b"", {}, "no text"),
        (TEXT.encode("utf-16"), {}, "UTF-8"),
        (b"a b c", {"tokens": 0}, "tokens"),
        (b"a b c", {"dtype": "int8"}, "int8"),
        (b"a b c", {"device": "abacus"}, "abacus"),
    ],
)
def test_what_cannot_be_followed_is_an_error(content, options, named, tmp_path):
    folder = saved_model(make("llama"), tmp_path / "model")
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(anyweights.UsageError, match=named):
        calibrate(folder, tmp_path / "text", tmp_path / "out.gguf", **options)
    assert not (tmp_path / "out.gguf").exists()


def test_a_model_that_predicts_no_tokens_is_refused(tmp_path):
    with pytest.raises(anyweights.UnsupportedError, match="llama-imatrix"):
        calibrated(saved_model(make("bert"), tmp_path / "model"))
