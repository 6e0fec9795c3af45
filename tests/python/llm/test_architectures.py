"""llama.cpp computes from our GGUF what transformers does from the folder, and back again."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from comparing import assert_close, assert_runs_as, restored
from llama_cpp import tensors_of, types_of, values_of
from support import ROOT, assert_same, failure, notes_of, run, run_json
from tiny_families import (
    BY_LAYER,
    DECODERS,
    ENCODERS,
    FULL,
    ROUTED,
    SHORT,
    SLIDING,
    USUAL,
    rope,
)
from tiny_models import edit_json, make, output_of, saved_model, to_gguf
from tiny_multimodals import MULTIMODALS
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

LLAMA3 = rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **SHORT)
FACTORS = {"long_factor": [2.0, 3.0, 5.0, 9.0], "short_factor": [1.0, 1.5, 2.0, 2.5]}
LONGROPE = rope("longrope", partial_rotary_factor=0.5, **FACTORS)
YARN = rope("yarn", factor=4.0, **SHORT)
GEMMA4_EXPERTS = {
    "enable_moe_block": True, "num_experts": 11, "top_k_experts": 3, "moe_intermediate_size": 40,
    "attention_k_eq_v": True, "num_global_key_value_heads": 1, "num_kv_shared_layers": 0,
    "hidden_size_per_layer_input": 0, "use_double_wide_mlp": False,
}  # fmt: skip
NEMOTRON_EXPERTS = {
    **ROUTED, "hybrid_override_pattern": "ME*E", "moe_shared_expert_intermediate_size": 56
}  # fmt: skip
CASES = {
    **{name: (name, {}) for name in DECODERS | ENCODERS},
    **{
        f"{name}, tied": (name, {"tie_word_embeddings": True})
        for name in ("olmo2", "falcon_h1", "qwen2_moe")
    },
    "llama, tied with biases": (
        "llama",
        {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True, "head_dim": 8},
    ),
    "llama3 rope": ("llama", LLAMA3),
    "linear rope": ("llama", rope("linear", factor=4.0)),
    "yarn": ("mistral", YARN),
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
    "gemma 4 with experts": ("gemma4_text", GEMMA4_EXPERTS),
    "gpt2, narrow": ("gpt2", {"n_inner": 96}),
    "gpt-oss, plain rope": ("gpt_oss", rope()),
    "llama 4 scout": ("llama4_text", LLAMA3),
    "llama 4 maverick": ("llama4_text", {"num_local_experts": 128, "use_qk_norm": False}),
    "nemotron with experts": ("nemotron_h", NEMOTRON_EXPERTS),
    "nemotron with latent experts": ("nemotron_h", {**NEMOTRON_EXPERTS, "moe_latent_size": 24}),
    "granite hybrid, no experts": ("granitemoehybrid", {"num_local_experts": 0}),
    "granite hybrid, only attention": (
        "granitemoehybrid",
        {"num_local_experts": 0, "layer_types": [FULL] * 3, "position_embedding_type": "rope"},
    ),
    "falcon-h1, no norm": ("falcon_h1", {"mamba_rms_norm": False}),
    "olmo 3, scaled": (
        "olmo3",
        {"rope_parameters": {FULL: YARN["rope_parameters"], SLIDING: rope()["rope_parameters"]}},
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_llama_cpp_computes_what_transformers_does_and_the_way_back_restores_it(case, tmp_path):
    model = make(CASES[case][0], **CASES[case][1])
    folder = saved_model(model, tmp_path / "model")
    path = tmp_path / "model.gguf"
    assert "fields_not_understood" not in notes_of("convert", folder, path)
    assert_runs_as(path, model)
    assert run_json("diff", folder, path)["same"]
    assert run_json("diff", path, folder / "model.safetensors")["same"]

    back = restored(path, model)
    ids = list(range(5, 60))
    assert_close(output_of(back, ids), output_of(model, ids), 1e-4)


def test_formats_and_the_manual_list_the_families_that_are_tested():
    listed = {family["model_type"] for family in run_json("formats")["gguf_families"]}
    inside = {settings.text_type for settings in MULTIMODALS.values()}
    assert listed == {*USUAL, *MULTIMODALS, *inside, "kimi_k2", "gemma3n", "llama4"}
    assert "qwen35moe" in run("formats").stdout
    manual = (ROOT / "docs/gguf.md").read_text()
    assert [name for name in listed if f"`{name.removesuffix('_text')}`" not in manual] == []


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


@pytest.mark.parametrize(
    "model_type", ["mixtral", "qwen3_5_moe_text", "deepseek_v3", "granitemoe", "minimax_m2"]
)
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


def test_layers_that_only_draft_tokens_are_left_out_both_ways(tmp_path):
    longer = make("glm4_moe", num_hidden_layers=4)
    folder = saved_model(longer, tmp_path / "model")
    with_draft = shutil.copy(to_gguf(folder), tmp_path / "draft.gguf")
    edit_json(folder / "config.json", num_hidden_layers=3, num_nextn_predict_layers=1)
    model = type(longer).from_pretrained(folder)
    assert "layers.3." in notes_of("convert", folder, tmp_path / "out.gguf")["tensors_left_out"]
    assert_runs_as(tmp_path / "out.gguf", model)

    run("edit", with_draft, "--set", "glm4moe.nextn_predict_layers:u32=1")
    assert restored(with_draft, model).config.num_hidden_layers == 3


def test_the_mxfp4_of_gpt_oss_is_moved_with_no_loss(tmp_path):
    model = make("gpt_oss")
    folder = saved_model(model, tmp_path / "model")
    state = dict(model.state_dict())
    for name in [name for name in state if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = (weight := state.pop(name)).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(119, 123, blocks.shape[:-1], dtype=torch.uint8)
        state |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        weight.copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
    safetensors.torch.save_file(state, folder / "model.safetensors")
    edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})
    (folder / "original").mkdir()  # The same weights for OpenAI's own code.
    (folder / "original/config.json").write_text('{"num_hidden_layers": 3}')
    safetensors.torch.save_file(
        {"norm.scale": torch.ones(2)}, folder / "original/model.safetensors"
    )

    def types_of_experts(*flags):
        types = types_of(to_gguf(folder, *flags))
        return {kind for name, kind in types.items() if name.endswith("_exps.weight")}

    assert types_of_experts("--quantize", "Q4_K_M") == {"MXFP4"}
    assert types_of_experts("--quantize", "Q8_0", "--pure") == {"Q8_0"}
    assert types_of_experts("--dtype", "f16") == {"F16"}
    assert types_of_experts() == {"MXFP4"}
    path = tmp_path / "model.gguf"
    assert run_json("diff", folder, path)["same"]
    assert_runs_as(path, model, tolerance=0.03)  # llama.cpp rounds their inputs to 8 bits.
    restored(path, model)


def test_a_tensor_with_no_mapping_is_refused_unless_it_is_excluded(tmp_path):
    model = make("llama")
    folder = saved_model(model, tmp_path / "model")
    extra = {"model.adapter.weight": torch.ones(2), "model.rotary_emb.inv_freq": torch.ones(2)}
    safetensors.torch.save_file(model.state_dict() | extra, folder / "model.safetensors")
    message = failure("convert", folder, tmp_path / "out.gguf")
    assert "1 tensor" in message and "model.adapter.weight" in message
    assert_runs_as(to_gguf(folder, "--exclude", "*.adapter.*"), model)
