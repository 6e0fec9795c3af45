"""Each field of a config is used, known to be harmless, or named; and what else a folder says."""

import json
import re

import pytest
import transformers
from comparing import BY_TOKEN, assert_close, assert_runs_as, restored
from llama_cpp import evaluate, log_of_loading
from support import failure, notes_of, run, run_json
from tiny_families import FULL, LINEAR, SHORT, SLIDING, rope
from tiny_models import TEXT, byte_pairs, edit_json, make, output_of, saved_model, to_gguf


def metadata(path):
    return run_json("inspect", path)["metadata"]


def notes_on(folder):
    return notes_of("convert", folder, folder.with_suffix(".gguf"), "--force")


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
        ("llama", {"architectures": ["LlamaEncoderModel"]}, "LlamaEncoderModel"),
        ("llama", {"auto_map": {"AutoModel": "own.LlamaBothWaysModel"}}, "LlamaBothWaysModel"),
        ("llama", {"layer_types": [FULL, SLIDING]}, "layer_types"),
        ("llama", {"rope_interleaved": True}, "rope_interleaved"),
        ("mixtral", {"rope_parameters": None, "rope_theta": None}, "rope_theta"),
        ("mixtral", {"num_experts_per_tok": 12}, "num_experts_per_tok"),
        ("qwen2", {"head_dim": 32}, "head_dim"),
        ("qwen2_moe", {"norm_topk_prob": True}, "norm_topk_prob"),
        ("qwen3_5_text", {"layer_types": [FULL, LINEAR, LINEAR, FULL]}, "layer_types"),
        ("qwen3_5_text", {"linear_value_head_dim": 8}, "linear_value_head_dim"),
        ("qwen3_5_text", {"is_causal": False}, "is_causal"),
        ("gemma3_text", {"is_causal": False}, "is_causal"),
        ("gemma3n_text", {"num_kv_shared_layers": 10}, "num_kv_shared_layers"),
        ("gemma4_text", {"num_kv_shared_layers": 1}, "num_kv_shared_layers"),
        ("gemma4_text", {"per_layer_config": {"2": {"head_dim": 48}}}, "per_layer_config"),
        ("gemma4_text", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gpt_oss", {"swiglu_limit": 10.0}, "swiglu_limit"),
        ("deepseek_v2", {"topk_method": "group_limited_greedy"}, "topk_method"),
        ("deepseek_v3", {"rope_interleave": False}, "rope_interleave"),
        ("deepseek_v3", rope("yarn", factor=4.0, **SHORT), "mscale"),
        ("llama4_text", {"use_qk_norm": False}, "use_qk_norm"),
        ("smollm3", {"no_rope_layers": [1] * 5}, "no_rope_layers"),
        ("granitemoehybrid", {"time_step_limit": [0.0, 2.0]}, "time_step_limit"),
        ("falcon_h1", {"mamba_norm_before_gate": True}, "mamba_norm_before_gate"),
        ("nemotron_h", {"layers_block_type": ["mlp", "moe"]}, "layers_block_type"),
        ("t5", {"num_decoder_layers": 4}, "num_decoder_layers"),
        ("t5", {"relative_attention_max_distance": 64}, "relative_attention_max_distance"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
    ],
)
def test_what_would_compute_wrongly_is_refused_by_name(model_type, fields, named, tmp_path):
    folder = saved_model(make(model_type), tmp_path / "model")
    edit_json(folder / "config.json", **fields)
    assert named in failure("convert", folder, tmp_path / "out.gguf")
    assert list(tmp_path.iterdir()) == [folder]


def test_a_field_that_is_not_understood_is_named(tmp_path):
    folder = saved_model(make("llama"), tmp_path / "model")
    assert notes_on(folder) == {}
    own_code = {"AutoModelForCausalLM": "modeling.LlamaForCausalLM"}
    edit_json(
        folder / "config.json", depth_scale=1.4, unset=None, auto_map=own_code, **rope(shift=3)
    )
    notes = notes_on(folder)
    assert "'depth_scale' and 'rope_parameters.shift' in" in notes["fields_not_understood"]
    assert "own_code_not_read" in notes

    folder = saved_model(make("llama"), tmp_path / "other")
    edit_json(folder / "tokenizer_config.json", split_special_tokens=True, fold_digits=True)
    assert "'split_special_tokens' and 'fold_digits'" in notes_on(folder)["fields_not_understood"]


@pytest.mark.parametrize("model_type", ["qwen3", "olmo2"])
def test_a_decoder_with_no_head_that_attends_both_ways(model_type, tmp_path):
    model = make(model_type, "AutoModel", is_causal=False)
    folder = saved_model(model, tmp_path / "model")
    assert "no_head" in notes_on(folder)
    ids, found = evaluate(tmp_path / "model.gguf", TEXT, *BY_TOKEN)
    assert_close(found, output_of(model, ids), 3e-3)
    run("convert", tmp_path / "model.gguf", f"{tmp_path}/back/")
    back = transformers.AutoModel.from_pretrained(tmp_path / "back")
    assert back.config.architectures == [type(model).__name__]
    assert_close(output_of(back, ids), output_of(model, ids), 1e-4)


def test_kimi_k2_needs_a_flag_for_its_rope(tmp_path):
    ramp = {"beta_fast": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0}
    model = make("deepseek_v3", **rope("yarn", factor=4.0, **ramp, **SHORT))
    folder = saved_model(model, tmp_path / "model")
    edit_json(folder / "config.json", model_type="kimi_k2")
    assert "--yarn-beta-fast 1" in notes_on(folder)["engine_needs_flag"]
    assert_runs_as(tmp_path / "model.gguf", model, "--yarn-beta-fast", 1)
    assert restored(tmp_path / "model.gguf", model).config.rope_parameters["beta_fast"] == 1


def test_the_ramp_of_gpt_oss_is_named_and_comes_back(tmp_path):
    model = make("gpt_oss", **rope("yarn", factor=4.0, truncate=False, **SHORT))
    assert "rope_differs" in notes_on(saved_model(model, tmp_path / "model"))
    assert restored(tmp_path / "model.gguf", model).config.rope_parameters["truncate"] is False


def test_gemma_4_as_its_first_config_has_it(tmp_path):
    folder = saved_model(make("gemma4_text"), tmp_path / "model")
    expected = to_gguf(folder).read_bytes()
    edit_json(
        folder / "config.json", lambda config: config.pop("per_layer_config"), global_head_dim=48
    )
    assert to_gguf(folder).read_bytes() == expected


@pytest.mark.parametrize("value", ["0.5", -1, None])
def test_a_sampling_default_that_is_no_number_is_named(value, tmp_path):
    folder = saved_model(make("llama"), tmp_path / "model")
    edit_json(folder / "generation_config.json", temperature=value)
    assert ("'temperature'" in notes_on(folder).get("metadata_left_out", "")) == (value is not None)


def test_sampling_and_every_end_of_text_come_along_and_back(tmp_path):
    model = make("llama")
    folder = saved_model(model, tmp_path / "model")
    sampling = {
        "temperature": 0.5,
        "top_k": 20,
        "top_p": 0.75,
        "min_p": 0.25,
        "repetition_penalty": 1.5,
    }
    ends = [1, *map(byte_pairs().token_to_id, "XYZ")]
    edit_json(folder / "generation_config.json", do_sample=True, eos_token_id=ends, **sampling)
    assert "'Z'" in notes_on(folder)["end_tokens_left_out"]

    log = log_of_loading(tmp_path / "model.gguf")
    for expected in (
        "temp = 0.500",
        "top_k = 20",
        "top_p = 0.750",
        "min_p = 0.250",
        "repeat_penalty = 1.500",
    ):
        assert expected in log
    assert {int(id) for id in re.findall(r"EOG token += (\d+)", log)} == set(ends[:3])

    back = restored(tmp_path / "model.gguf", model).generation_config
    assert {name: getattr(back, name) for name in sampling} == sampling
    assert back.eos_token_id == ends


CARD = """---
model_name: Süß 1B
license: other
license_name: own-terms
base_model:
- Qwen/Qwen3-0.6B
- /home/me/runs/first
language: [en, no]
---
# A title
license: not this
"""


@pytest.mark.parametrize("saved", [CARD.encode(), CARD.replace("\n", "\r\n").encode("utf-8-sig")])
def test_the_name_licence_and_bases_come_from_the_card(saved, tmp_path):
    folder = saved_model(make("llama"), tmp_path / "model")
    (folder / "README.md").write_bytes(saved)
    found = metadata(to_gguf(folder))
    general = {key[8:]: value for key, value in found.items() if key.startswith("general.")}
    assert general.items() >= {
        "name": "Süß 1B", "license": "other", "license.name": "own-terms", "base_model.count": 2,
        "base_model.0.name": "Qwen3-0.6B", "base_model.0.organization": "Qwen",
        "base_model.0.repo_url": "https://huggingface.co/Qwen/Qwen3-0.6B",
        "base_model.1.name": "first",
    }.items()  # fmt: skip
    assert general["languages"] == ["en", "no"]


def test_a_card_that_cannot_be_read_stops_nothing(tmp_path):
    folder = saved_model(make("llama"), tmp_path / "model")
    for card in (b"---\nlicense: [mit\n---\n", b"---\nlicense: \xff\n---\n"):
        (folder / "README.md").write_bytes(card)
        assert "card_not_read" in notes_on(folder)
        assert metadata(tmp_path / "model.gguf")["general.name"] == "model"


def test_a_gguf_cannot_put_fields_of_its_choice_into_the_config(tmp_path):
    path = to_gguf(saved_model(make("falcon_h1"), tmp_path / "model"))
    kept = json.loads(metadata(path)["anyweights.config.v1"]) | {"auto_map": {"AutoConfig": "a.B"}}
    run("edit", path, "--set", f"anyweights.config.v1={json.dumps(kept)}")
    run("convert", path, f"{tmp_path}/back/")
    config = json.loads((tmp_path / "back/config.json").read_text())
    assert config["key_multiplier"] == 0.6
    assert "auto_map" not in config
