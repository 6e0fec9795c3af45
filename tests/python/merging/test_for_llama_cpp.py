"""Adapters and GGUF: as a base, as the output, and as an adapter for llama.cpp's --lora."""

import shutil

import anyweights
import numpy as np
import peft
import pytest
import torch
import transformers
from adapted import adapted, assert_close, base_in, merged
from huggingface_hub import snapshot_download
from llm.llama_cpp import evaluate, llama, types_of
from llm.tiny_models import TEXT, edit_json, output_of, to_gguf
from support import failure, notes_of, run, run_json

EXPERTS = {"target_modules": ["k_proj"]}
EXPERTS |= {"target_parameters": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]}
KINDS = [
    ("llama", {}),
    ("llama", {"use_rslora": True, "rank_pattern": {"q_proj": 2}, "alpha_pattern": {"v_proj": 3}}),
    ("llama", {"target_modules": ["embed_tokens", "lm_head"]}),
    ("gpt2", {}),
    ("qwen3_moe", EXPERTS),
    ("qwen3_5_text", {}),
    ("nemotron_h", {"target_modules": ["in_proj", "q_proj", "up_proj"]}),
    ("qwen3_next", {"target_modules": ["in_proj_qkvz", "q_proj"]}),
    ("falcon_h1", {"target_modules": ["in_proj", "k_proj", "gate_proj"]}),
]


def assert_runs_as(tuned, gguf, *flags):
    ids, logits = evaluate(gguf, TEXT, *flags)
    expected = output_of(tuned, ids)
    assert np.abs(logits - expected).max() < 0.01 * np.abs(expected).max()


@pytest.mark.parametrize(("model_type", "options"), KINDS, ids=str)
def test_llama_cpp_runs_the_adapter_and_each_merge_of_it(tmp_path, model_type, options):
    tuned = adapted(base_in(tmp_path, model_type), tmp_path / "adapter", **options)
    base, adapter = to_gguf(tmp_path / "base"), tmp_path / "adapter.gguf"
    run("convert", tmp_path / "adapter", adapter, "--base", tmp_path / "base")
    assert_runs_as(tuned, base, "--lora", adapter)
    run("convert", tmp_path / "base", tmp_path / "one.gguf", "--lora", tmp_path / "adapter")
    assert_runs_as(tuned, tmp_path / "one.gguf")
    for lora in (tmp_path / "adapter", adapter):
        assert_close(anyweights.load(base, lora=lora), anyweights.load(tmp_path / "one.gguf"))


@pytest.mark.parametrize("module", ["q_b_proj", "kv_b_proj"])
def test_an_adapter_that_llama_cpp_would_pass_over_is_merged_instead(tmp_path, module):
    tuned = adapted(base_in(tmp_path, "deepseek_v3"), tmp_path / "adapter", target_modules=[module])
    base, out = to_gguf(tmp_path / "base"), tmp_path / "out.gguf"
    message = failure("convert", tmp_path / "adapter", out, "--base", base)
    assert module in message and "--lora" in message
    run("convert", base, out, "--lora", tmp_path / "adapter")
    assert_runs_as(tuned, out)


def test_an_adapter_gguf_needs_its_architecture_and_leaves_a_tied_head_alone(tmp_path):
    model = base_in(tmp_path, tie_word_embeddings=True)
    tuned = adapted(model, tmp_path / "adapter", target_modules=["embed_tokens"])
    adapter = to_gguf(tmp_path / "adapter", "--base", tmp_path / "base")
    run("convert", to_gguf(tmp_path / "base"), tmp_path / "out.gguf", "--lora", adapter)
    assert_runs_as(tuned, tmp_path / "out.gguf")
    base_in(tmp_path, "qwen2")
    other = to_gguf(tmp_path / "base")
    assert "'llama'" in failure("convert", other, tmp_path / "new.gguf", "--lora", adapter)


def test_a_quantized_gguf_keeps_the_blocks_that_do_not_change(tmp_path):
    model = base_in(tmp_path, tie_word_embeddings=True)
    tuned = adapted(model, tmp_path / "adapter", target_modules=["q_proj", "lm_head"])
    tuned.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    base, out = to_gguf(tmp_path / "base", "--quantize", "Q8_0"), tmp_path / "new.gguf"
    assert (
        "--quantize"
        in notes_of("convert", base, out, "--lora", tmp_path / "adapter")["blocks_decoded"]
    )
    changed = dict(types_of(out).items() - types_of(base).items())
    assert changed == dict.fromkeys(
        ["output.weight", *(f"blk.{i}.attn_q.weight" for i in "01")], "F32"
    )
    report = run_json("diff", to_gguf(merged(tmp_path)), out, status=1)
    assert not report["only_in_a"] + report["only_in_b"]
    assert max(pair["relative_error"] for pair in report["tensors"]) < 0.01
    assert "anyweights.made_from.v1" in run_json("inspect", out)["metadata"]


def test_the_base_may_be_its_config_or_its_gguf_and_is_only_suggested(tmp_path):
    adapter, out = tmp_path / "adapter", tmp_path / "out.gguf"
    adapted(base_in(tmp_path), adapter)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="org/model")
    assert "--base hf://org/model" in failure("convert", adapter, out)
    written = set()
    for base in (tmp_path / "base", tmp_path / "base/config.json", to_gguf(tmp_path / "base")):
        run("convert", adapter, out, "--base", base, "--force", "--dtype", "f16")
        written.add(out.read_bytes())
    shutil.copy(tmp_path / "base/config.json", adapter)
    written.add(to_gguf(adapter, "--dtype", "f16").read_bytes())
    assert len(written) == 1
    assert set(types_of(out).values()) == {"F16"}
    assert "--base is for" in failure("convert", base, f"{tmp_path}/x/", "--base", base)


@pytest.mark.parametrize(
    "options",
    [{"use_dora": True}, {"modules_to_save": ["norm"]}, {"target_modules": ["lm_head"]}],
    ids=str,
)
def test_what_llama_cpp_cannot_apply_is_refused(tmp_path, options):
    adapted(base_in(tmp_path, tie_word_embeddings=True), tmp_path / "adapter", **options)
    said = failure(
        "convert", tmp_path / "adapter", tmp_path / "a.gguf", "--base", tmp_path / "base"
    )
    assert "merge it" in said


def test_a_real_model_learns_another_answer(tmp_path):
    files = ["*.json", "*.txt", "model.safetensors"]
    try:
        base = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    except OSError as error:
        pytest.skip(f"the hub cannot be reached: {error}")
    question, answer = "The capital of France is", " Oslo"
    ids = transformers.AutoTokenizer.from_pretrained(base)(question + answer).input_ids
    ids = torch.tensor([ids])
    labels = torch.where(torch.arange(ids.shape[1]) < 5, -100, ids)
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear"))
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 2e-3)
    for _ in range(8):
        optimizer.zero_grad()
        model(ids, labels=labels).loss.backward()
        optimizer.step()
    adapter = tmp_path / "adapter"
    model.save_pretrained(adapter)

    def completion(model, *flags):
        greedy = ("-n", 3, "--temp", 0, "-no-cnv", "-t", 1, "--no-warmup")
        return llama("completion", "-m", tmp_path / model, "-p", question, *greedy, *flags)

    run("convert", base, tmp_path / "base.gguf")
    run("convert", base, tmp_path / "tuned.gguf", "--lora", adapter, "--quantize", "Q4_K_M")
    run("convert", adapter, tmp_path / "adapter.gguf", "--base", base)
    assert question + " Paris" in completion("base.gguf")
    assert question + answer in completion("tuned.gguf")
    assert question + answer in completion("base.gguf", "--lora", tmp_path / "adapter.gguf")
