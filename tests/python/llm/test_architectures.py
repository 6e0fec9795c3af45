"""llama.cpp computes from our GGUF what transformers does from the folder, and back again."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from llama_cpp import evaluate, tensors_of, types_of, values_of
from support import assert_same, failure, run, run_json
from tiny_models import TEXT, USUAL, edit_json, make, output_of, saved_model, to_gguf


def rope(kind, **fields):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **fields}}


SHORT = {"original_max_position_embeddings": 64}
LLAMA3 = rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **SHORT)
FACTORS = {"long_factor": [2.0, 3.0, 5.0, 9.0], "short_factor": [1.0, 1.5, 2.0, 2.5]}
LONGROPE = rope("longrope", partial_rotary_factor=0.5, **FACTORS)
BY_LAYER = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 900.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
CASES = {
    **{name: (name, {}) for name in USUAL},
    "llama, tied with biases": (
        "llama",
        {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True, "head_dim": 8},
    ),
    "llama3 rope": ("llama", LLAMA3),
    "linear rope": ("llama", rope("linear", factor=4.0)),
    "yarn": ("mistral", rope("yarn", factor=4.0, **SHORT)),
    "yarn with a magnitude": ("qwen2", rope("yarn", factor=4.0, attention_factor=0.8, **SHORT)),
    "longrope, short": (
        "phi3",
        {**LONGROPE, "max_position_embeddings": 1024, "original_max_position_embeddings": 256},
    ),
    "longrope, long": ("phi3", {**LONGROPE, "original_max_position_embeddings": 16}),
    "gemma 3, scaled": ("gemma3_text", {"rope_parameters": BY_LAYER, "sliding_window_pattern": 3}),
    "gemma 3, untied": (
        "gemma3_text",
        {"tie_word_embeddings": False, "final_logit_softcapping": 4.0},
    ),
    "gpt2, narrow": ("gpt2", {"n_inner": 96}),
}


def assert_close(found, expected, tolerance):
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)


def assert_runs_as(path, model, tolerance=3e-3):
    """The tolerance is for llama.cpp's tables of GELU, which are in F16."""
    embeds = ("--embedding", "--pooling", "none", "--embd-normalize", -1)
    ids, found = evaluate(
        path, TEXT, "-c", 256, *(embeds if model.config.model_type == "bert" else ())
    )
    assert len(ids) > 20
    assert_close(found, output_of(model, ids), tolerance)


@pytest.mark.parametrize("case", CASES)
def test_llama_cpp_computes_what_transformers_does(case, tmp_path):
    model = make(CASES[case][0], **CASES[case][1])
    assert_runs_as(to_gguf(saved_model(model, tmp_path / CASES[case][0])), model)


@pytest.mark.parametrize("case", CASES)
def test_the_way_back_restores_the_model(case, tmp_path):
    model = make(CASES[case][0], **CASES[case][1])
    folder = saved_model(model, tmp_path / "model")
    path = to_gguf(folder)
    assert run_json("diff", folder, path)["same"]
    assert run_json("diff", path, folder)["same"]

    run("convert", path, f"{tmp_path}/back/")
    back, report = type(model).from_pretrained(
        tmp_path / "back", attn_implementation="eager", output_loading_info=True
    )
    assert back.config.architectures == [type(model).__name__]
    assert not report["unexpected_keys"]
    assert all(name.startswith("pooler.") for name in report["missing_keys"])
    ids = list(range(5, 60))
    assert_close(output_of(back, ids), output_of(model, ids), 1e-5)


def test_older_forms_of_rope_settings(tmp_path):
    model = make("llama", **LLAMA3)
    folder = saved_model(model, tmp_path / "model")
    expected = to_gguf(folder).read_bytes()

    def flatten(config):
        scaling = config["rope_scaling"] = config.pop("rope_parameters")
        config["rope_theta"] = scaling.pop("rope_theta")
        scaling["type"] = scaling.pop("rope_type")

    edit_json(folder / "config.json", flatten, unused=float("inf"))
    assert to_gguf(folder).read_bytes() == expected


@pytest.mark.parametrize("model_type", ["mixtral", "qwen3_moe"])
def test_experts_that_come_stacked(model_type, tmp_path):
    model = make(model_type)
    folder = saved_model(model, tmp_path / "model")
    expected = to_gguf(folder).read_bytes()
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    assert any("gate_up_proj" in name for name in model.state_dict())
    assert to_gguf(folder).read_bytes() == expected


@pytest.mark.parametrize("form", ["shards", "pickle"])
def test_any_folder_that_we_read(form, tmp_path):
    model = make("llama", tie_word_embeddings=True)
    expected = to_gguf(saved_model(model, tmp_path / "a" / "model")).read_bytes()
    folder = saved_model(model, tmp_path / "b" / "model", max_shard_size="50kB")
    if form == "pickle":
        for path in folder.glob("model*"):
            path.unlink()
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    assert to_gguf(folder).read_bytes() == expected


def test_gemma_3_leaves_its_vision_tower_out(tmp_path):
    text = make("gemma3_text")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    vision = {**sizes, "num_hidden_layers": 1, "image_size": 28, "patch_size": 14}
    config = transformers.Gemma3Config(
        text_config=text.config, vision_config=vision, mm_tokens_per_image=4
    )
    whole = transformers.Gemma3ForConditionalGeneration(config)
    whole.model.language_model.load_state_dict(text.model.state_dict())
    folder = saved_model(whole, tmp_path / "model")
    assert "vision_tower" in run("convert", folder, tmp_path / "model.gguf").stderr
    assert_runs_as(tmp_path / "model.gguf", text)


def test_bf16_stays_as_it_is_and_vectors_widen(tmp_path):
    folder = saved_model(make("qwen2").to(torch.bfloat16), tmp_path / "model")
    path = to_gguf(folder)
    for name, tensor in tensors_of(path).items():
        assert tensor.tensor_type.name == ("F32" if len(tensor.shape) == 1 else "BF16"), name
    run("convert", path, f"{tmp_path}/back/", "--dtype", "bf16")
    load = safetensors.torch.load_file
    assert_same(load(tmp_path / "back/model.safetensors"), load(folder / "model.safetensors"))
    assert json.loads((tmp_path / "back/config.json").read_text())["dtype"] == "bfloat16"
    assert set(types_of(to_gguf(folder, "--dtype", "f16")).values()) == {"F16", "F32"}


@pytest.mark.parametrize(
    ("suffix", "block", "scheme"),
    [
        ("_scale_inv", (48, 48), {"quant_method": "fp8", "weight_block_size": [48, 48]}),
        ("_scale", (1, 1000), {"quant_method": "compressed-tensors", "format": "float-quantized"}),
        ("_scale", (1000, 1000), {"quant_method": "fp8"}),
    ],
)
def test_fp8_weights_are_multiplied_by_their_scales(suffix, block, scheme, tmp_path):
    model = make("llama")
    folder = saved_model(model, tmp_path / "model")
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    for name, weight in model.state_dict().items():
        if "_proj" in name:
            counts = [-(-size // side) for size, side in zip(weight.shape, block, strict=True)]
            scale = (torch.rand(counts) + 1) / 100
            spread = scale.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
            spread = spread[: weight.shape[0], : weight.shape[1]]
            state[name] = (weight / spread).to(torch.float8_e4m3fn)
            state[name + suffix] = scale.squeeze() if scale.numel() == 1 else scale
            weight.copy_(state[name].float() * spread)
    safetensors.torch.save_file(state, folder / "model.safetensors")
    edit_json(folder / "config.json", quantization_config=scheme)
    path = to_gguf(folder)
    down = values_of(tensors_of(path)["blk.1.ffn_down.weight"])
    assert np.array_equal(down, model.state_dict()["model.layers.1.mlp.down_proj.weight"])
    assert run_json("diff", folder, path)["same"]
    assert_runs_as(path, model)


def test_a_head_that_differs_from_the_embedding_is_kept(tmp_path):
    folder = saved_model(make("llama"), tmp_path / "model")
    edit_json(folder / "config.json", tie_word_embeddings=True)
    assert "output.weight" in types_of(to_gguf(folder))


def test_diff_shows_the_error_of_each_tensor(tmp_path):
    folder = saved_model(make("mixtral"), tmp_path / "model")
    report = run_json("diff", folder, to_gguf(folder, "--quantize", "Q8_0"), status=1)
    assert report["only_in_a"] == report["only_in_b"] == []
    pairs = {pair["name_b"]: pair for pair in report["tensors"]}
    assert pairs["blk.1.attn_k.weight"]["name"] == "model.layers.1.self_attn.k_proj.weight"
    for pair in pairs.values():
        quantized = pair["dtype_b"] == "Q8_0"
        assert 0.004 < pair["relative_error"] < 0.007 if quantized else pair["status"] == "equal"


@pytest.mark.parametrize(
    ("model_type", "fields", "named"),
    [
        (
            "llama",
            {"model_type": "mamba", "architectures": ["MambaForCausalLM"]},
            "MambaForCausalLM",
        ),
        ("llama", {"architectures": ["HomeMadeForCausalLM"]}, "HomeMadeForCausalLM"),
        ("llama", {"hidden_act": "relu"}, "hidden_act"),
        ("llama", rope("dynamic", factor=2.0), "dynamic"),
        ("llama", rope("yarn", factor=2.0, beta_fast=8), "beta_fast"),
        ("llama", {"num_key_value_heads": 4}, "k_proj"),
        ("llama", {"num_attention_heads": 0}, "num_attention_heads"),
        ("llama", {"num_hidden_layers": 1}, "model.layers.1."),
        ("llama", {"num_hidden_layers": 3}, "layers.2."),
        ("qwen2", {"use_sliding_window": True}, "use_sliding_window"),
        ("qwen3_moe", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("gemma2", {"query_pre_attn_scalar": 256}, "query_pre_attn_scalar"),
        ("gemma2", {"attn_logit_softcapping": None}, "attn_logit_softcapping"),
        ("gemma2", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
    ],
)
def test_what_would_compute_wrongly_is_refused_by_name(model_type, fields, named, tmp_path):
    folder = saved_model(make(model_type), tmp_path / "model")
    edit_json(folder / "config.json", **fields)
    assert named in failure("convert", folder, tmp_path / "out.gguf")
    assert list(tmp_path.iterdir()) == [folder]


def test_a_tensor_with_no_mapping_is_refused_unless_it_is_excluded(tmp_path):
    model = make("llama")
    folder = saved_model(model, tmp_path / "model")
    extra = {"model.adapter.weight": torch.ones(2), "model.rotary_emb.inv_freq": torch.ones(2)}
    safetensors.torch.save_file(model.state_dict() | extra, folder / "model.safetensors")
    message = failure("convert", folder, tmp_path / "out.gguf")
    assert "1 tensor" in message and "model.adapter.weight" in message
    assert_runs_as(to_gguf(folder, "--exclude", "*.adapter.*"), model)
