"""`--lora` gives what PEFT and mlx-lm give, for the adapters that they write."""

import json
import shutil

import anyweights
import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers
from adapted import (
    IDS,
    adapted,
    assert_close,
    assert_equals_pefts,
    assert_runs_as,
    base_in,
    loaded,
    merged,
    stirred,
)
from llm.tiny_models import edit_json, output_of
from support import assert_same, failure, notes_of, run, run_json, saved

PATTERNS = {"rank_pattern": {"q_proj": 2, r"^model\.layers\.1\.mlp\..*": 7}}
PATTERNS |= {"alpha_pattern": {"layers.0.self_attn.v_proj": 3, "v_proj": 40, "proj": 1}}
EMBEDDING = ["embed_tokens", "lm_head", "q_proj"]
KINDS = {
    "plain": {},
    "rslora": {"use_rslora": True},
    "dora": {"use_dora": True},
    "patterns": PATTERNS,
    "embeddings": {"target_modules": EMBEDDING},
    "dora of embeddings": {"target_modules": EMBEDDING, "use_dora": True},
    "lora_bias": {"lora_bias": True, "target_modules": ["q_proj"]},
    "biases": {"bias": "all"},
    "modules_to_save": {"modules_to_save": ["lm_head", "input_layernorm"]},
    "tokens": {"trainable_token_indices": [300, 7, 8]},
    "mica": {"init_lora_weights": "mica"},
    "nora": {"init_lora_weights": "nora"},
    "loha": {"config": peft.LoHaConfig(r=3, alpha=5, target_modules=["q_proj", "down_proj"])},
    "lokr": {"config": peft.LoKrConfig(r=2, alpha=5, target_modules=["q_proj", "down_proj"])},
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_equals_pefts_merge(tmp_path, kind):
    model = base_in(tmp_path, attention_bias=True)
    tuned = adapted(model, tmp_path / "adapter", **KINDS[kind])
    assert_runs_as(merged(tmp_path), tuned)
    assert_equals_pefts(tmp_path / "out", tuned)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_it_sums_in_f32_and_rounds_once(tmp_path, dtype):
    model = base_in(tmp_path, dtype=dtype, hidden_size=72, intermediate_size=1001)
    tuned = adapted(model.float(), tmp_path / "adapter")
    exact = tuned.merge_and_unload().state_dict()
    ours = anyweights.load(merged(tmp_path))
    assert_close(ours, {name: tensor.to(dtype) for name, tensor in exact.items()})
    assert all((ours[name] != exact[name].to(dtype)).float().mean() < 0.002 for name in exact)
    assert_close(anyweights.load(merged(tmp_path, "--dtype", "f32")), exact)


@pytest.mark.parametrize("use_dora", [False, True])
def test_gpt2_has_its_matrices_transposed(tmp_path, use_dora):
    tuned = adapted(base_in(tmp_path, "gpt2"), tmp_path / "adapter", use_dora=use_dora)
    assert_equals_pefts(merged(tmp_path), tuned)


@pytest.mark.parametrize("use_dora", [False, True])
def test_convolutions_in_a_plain_state_dict(tmp_path, use_dora):
    layers = {"a": torch.nn.Conv1d(3, 6, 5), "b": torch.nn.Conv2d(6, 6, (3, 2))}
    model = torch.nn.ModuleDict(layers | {"c": torch.nn.Conv3d(4, 5, 2)})
    saved(tmp_path, {"ema": model.state_dict(), "net": model.state_dict()})
    tuned = adapted(model, tmp_path / "adapter", target_modules=list("abc"), use_dora=use_dora)
    ours = anyweights.load(tmp_path / "model.pt", root="ema", lora=tmp_path / "adapter")
    assert_close(ours, tuned.merge_and_unload().state_dict())


@pytest.mark.parametrize(
    ("options", "stays_tied"),
    [
        ({"target_modules": ["embed_tokens"]}, False),
        ({"target_modules": ["lm_head"]}, False),
        ({"modules_to_save": ["embed_tokens"]}, False),
        ({"modules_to_save": ["lm_head"]}, False),
        ({"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, True),
        ({"target_modules": ["embed_tokens"], "ensure_weight_tying": True}, True),
        ({"trainable_token_indices": [6, 9]}, True),
        ({}, True),
    ],
    ids=str,
)
def test_a_tied_head_computes_what_it_did_in_training(tmp_path, options, stays_tied):
    tuned = adapted(base_in(tmp_path, tie_word_embeddings=True), tmp_path / "adapter", **options)
    out = merged(tmp_path)
    assert json.loads((out / "config.json").read_text())["tie_word_embeddings"] == stays_tied
    assert ("lm_head.weight" not in anyweights.load(out)) == stays_tied
    assert_runs_as(out, tuned)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("targets", [["q_proj"], ["embed_tokens", "lm_head"]])
def test_a_grown_vocabulary_comes_with_its_tokenizer(tmp_path, tied, targets):
    model = base_in(tmp_path, tie_word_embeddings=tied)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "base")
    tokenizer.add_tokens([f"<new{i}>" for i in range(45)])
    model.resize_token_embeddings(len(tokenizer))
    tuned = adapted(model, tmp_path / "adapter", target_modules=targets)
    tuned.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    tokenizer.save_pretrained(tmp_path / "adapter")
    out = merged(tmp_path)
    assert len(transformers.AutoTokenizer.from_pretrained(out)) == len(tokenizer) == 325
    assert_runs_as(out, tuned)


def test_the_strength_holds_for_the_old_tokens_of_a_grown_vocabulary(tmp_path):
    model = base_in(tmp_path, tie_word_embeddings=False)
    model.resize_token_embeddings(325)
    saving = {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens", "lm_head"]}
    adapted(model, tmp_path / "adapter", **saving)
    base = anyweights.load(tmp_path / "base")
    whole, half = (
        anyweights.load(tmp_path / "base", lora=f"{tmp_path}/adapter:{strength}")
        for strength in (1, 0.5)
    )
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        old = len(base[name])
        assert not torch.allclose(base[name], whole[name][:old])
        torch.testing.assert_close(half[name][:old], (base[name] + whole[name][:old]) / 2)
        assert torch.equal(half[name][old:], whole[name][old:])


def test_a_new_head_is_added_and_named(tmp_path):
    base_in(tmp_path, pad_token_id=2)
    auto = transformers.AutoModelForSequenceClassification
    tuned = adapted(auto.from_pretrained(tmp_path / "base"), tmp_path / "a", task_type="SEQ_CLS")
    notes = notes_of("convert", tmp_path / "base", f"{tmp_path}/out/", "--lora", tmp_path / "a")
    assert "score.weight" in notes["head_added"]
    ours = auto.from_pretrained(tmp_path / "out")
    np.testing.assert_allclose(output_of(ours, IDS), output_of(tuned, IDS), atol=1e-4)


@pytest.mark.parametrize("as_in_memory", [False, True])
@pytest.mark.parametrize(
    ("model_type", "sizes"),
    [("mixtral", {}), ("qwen3_moe", {}), ("qwen3_moe", {"moe_intermediate_size": 64})],
)
def test_experts_stacked_or_one_by_one(tmp_path, model_type, sizes, as_in_memory):
    model = base_in(tmp_path, model_type, **sizes)
    if as_in_memory:
        safetensors.torch.save_file(model.state_dict(), tmp_path / "base/model.safetensors")
    targets = ["mlp.experts.down_proj", "mlp.experts.gate_up_proj", "mlp.gate.weight"]
    options = {"target_modules": ["q_proj"], "rank_pattern": {"experts.down_proj": 3}}
    tuned = adapted(model, tmp_path / "adapter", target_parameters=targets, **options)
    assert_close(loaded(merged(tmp_path)).state_dict(), tuned.merge_and_unload().state_dict())


def test_peft_before_0_19_1_had_the_factors_of_experts_swapped(tmp_path):
    model = base_in(tmp_path, "qwen3_moe")
    stack = model.model.layers[0].mlp.experts
    assert stack.gate_up_proj.shape[1:] == (64, 64)
    # With this, PEFT takes the stacks as its earlier versions took all.
    for layer in model.model.layers:
        layer.mlp.experts.is_transposed = True
    targets = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
    tuned = adapted(model, tmp_path / "adapter", target_modules=[], target_parameters=targets)
    edit_json(tmp_path / "adapter/adapter_config.json", peft_version="0.18.0")
    assert_close(loaded(merged(tmp_path)).state_dict(), tuned.merge_and_unload().state_dict())


def test_the_square_and_transposed_experts_of_gpt_oss(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 8, "num_local_experts": 4}
    config = transformers.GptOssConfig(
        vocab_size=64, num_hidden_layers=2, num_attention_heads=8, **sizes
    )
    model = transformers.GptOssForCausalLM(config)
    model.save_pretrained(tmp_path / "base")
    targets = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
    tuned = adapted(model, tmp_path / "adapter", target_modules=[], target_parameters=targets)
    assert_equals_pefts(merged(tmp_path), tuned)


def test_a_vision_model_has_other_names_in_memory_than_in_its_file(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=28, patch_size=14, **sizes),
        text_config=transformers.LlamaConfig(vocab_size=64, **sizes),
    )
    model = transformers.LlavaForConditionalGeneration(config)
    model.save_pretrained(tmp_path / "base")
    tuned = adapted(model, tmp_path / "adapter")
    assert_equals_pefts(merged(tmp_path), tuned)


def test_several_adapters_add_up_with_their_strengths(tmp_path):
    model = base_in(tmp_path)
    before, expected = model.state_dict(), model.state_dict()
    strengths = {tmp_path / "a": 0.5, tmp_path / "b": -2, tmp_path / "c": 1}
    kinds = [{"use_dora": True}, {"target_modules": EMBEDDING}, {"target_modules": EMBEDDING}]
    for (folder, strength), kind in zip(strengths.items(), kinds, strict=True):
        after = adapted(model, folder, **kind).merge_and_unload().state_dict()
        expected = {n: t + strength * (after[n] - before[n]) for n, t in expected.items()}
    assert_close(anyweights.load(tmp_path / "base", lora=strengths), expected)
    out = merged(tmp_path, "--lora", f"{tmp_path}/b:-2", "--lora", tmp_path / "c", adapter="a:.5")
    assert_close(anyweights.load(out), expected)
    steps = json.loads(anyweights.open(out).metadata["anyweights.made_from.v1"])
    assert steps[1] == {"base": "base", "adapter": "b", "strength": -2}


@pytest.mark.parametrize("scheme", ["NF4", "FP8_DYNAMIC"])
def test_a_quantized_base_is_decoded_first(tmp_path, scheme):
    base_in(tmp_path, dtype=torch.bfloat16)
    run("convert", tmp_path / "base", f"{tmp_path}/small/", "--quantize", scheme)
    run("convert", tmp_path / "small", f"{tmp_path}/real/", "--dequantize", "--dtype", "f32")
    tuned = adapted(loaded(tmp_path / "real"), tmp_path / "adapter").merge_and_unload()
    out = merged(tmp_path, base="small")
    assert "quantization_config" not in (out / "config.json").read_text()
    assert_close(anyweights.load(out), tuned.bfloat16().state_dict())


def test_the_result_can_be_quantized_in_the_same_pass(tmp_path):
    adapted(base_in(tmp_path, dtype=torch.bfloat16), tmp_path / "adapter")
    run("convert", merged(tmp_path), f"{tmp_path}/twice/", "--quantize", "W4A16")
    out = merged(tmp_path, "--quantize", "W4A16")
    assert_same(anyweights.load(out), anyweights.load(tmp_path / "twice"))


@pytest.mark.parametrize(
    ("model_type", "keys", "use_dora"),
    [
        ("llama", None, False),
        ("llama", None, True),
        ("llama", ["model.embed_tokens"], False),
        ("mixtral", None, False),
    ],
)
def test_mlx(tmp_path, model_type, keys, use_dora):
    import mlx.core as mx
    from mlx.utils import tree_flatten
    from mlx_lm.tuner.utils import linear_to_lora_layers
    from mlx_lm.utils import load_model

    base_in(tmp_path, model_type, tie_word_embeddings=model_type == "llama")
    model = load_model(tmp_path / "base")[0]
    model.freeze()
    settings = {"rank": 4, "scale": 2.5, "dropout": 0.0} | ({"keys": keys} if keys else {})
    linear_to_lora_layers(model, 2, settings, use_dora=use_dora)
    mx.random.seed(0)
    trained = tree_flatten(model.trainable_parameters())
    trained = {name: value + 0.1 * mx.random.normal(value.shape) for name, value in trained}
    model.load_weights(list(trained.items()), strict=False)
    (tmp_path / "adapter").mkdir()
    for name in ("adapters", "0000100_adapters"):
        mx.save_safetensors(str(tmp_path / f"adapter/{name}.safetensors"), trained)
    edit_json(tmp_path / "adapter/adapter_config.json", num_layers=2, lora_parameters=settings)
    ours = load_model(merged(tmp_path))[0]
    np.testing.assert_allclose(ours(mx.array([IDS])), model(mx.array([IDS])), atol=2e-3)


@pytest.fixture
def pair(tmp_path):
    adapted(base_in(tmp_path), tmp_path / "adapter", target_modules=["q_proj", "up_proj"])
    return tmp_path / "base", tmp_path / "adapter"


def refusal(base, adapter):
    said = failure("convert", base, f"{base}-out/", "--lora", adapter)
    assert not base.with_name("base-out").exists()
    return said


def rewrite(adapter, change):
    path = adapter / "adapter_model.safetensors"
    safetensors.torch.save_file(change(safetensors.torch.load_file(path)), path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: {k.replace("layers.1", "layers.2"): v for k, v in t.items()}, "layers.2"),
        (lambda t: {k: v for k, v in t.items() if "1.mlp.up_proj.lora_B" not in k}, "lack"),
        (lambda t: {k: v for k, v in t.items() if "1.mlp.up_proj.lora_A" not in k}, "lack"),
        (lambda t: {k.replace("up_", "down_"): v for k, v in t.items()}, "do not fit"),
        (lambda t: t | {next(iter(t)).replace("_A", "_E"): torch.ones(4)}, "lora_E"),
        (lambda t: t | {"base_model.model.model.norm.weight": torch.ones(3)}, "place of"),
    ],
)
def test_a_key_that_fits_no_weight_is_an_error(pair, change, words):
    rewrite(pair[1], change)
    assert words in refusal(*pair)


@pytest.mark.parametrize(
    "fields",
    [
        {"peft_type": "ADALORA"},
        {"init_lora_weights": "pissa_niter_4"},
        {"alora_invocation_tokens": [1, 2]},
        {"layer_replication": [[0, 2], [1, 2]]},
        {"use_qalora": True},
        {"next_years_config": {"on": 1}},
        {"rank_pattern": {"(?<=x)q_proj": 4}},
        {"lora_alpha": "12"},
    ],
    ids=str,
)
def test_a_variant_that_is_not_known_is_refused_by_name(pair, fields):
    edit_json(pair[1] / "adapter_config.json", **fields)
    assert next(iter(fields)) in refusal(*pair)


def test_the_config_must_be_there_and_be_the_adapters(pair):
    edit_json(pair[1] / "adapter_config.json", r=8)
    assert "the rank 8" in refusal(*pair)
    (pair[1] / "adapter_config.json").unlink()
    assert "adapter_config.json" in refusal(*pair)
    assert "is no adapter" in refusal(pair[0], pair[0])


def test_a_saved_module_in_a_layer_that_the_base_lacks_is_no_new_head(pair):
    edit_json(pair[1] / "adapter_config.json", modules_to_save=["input_layernorm"])
    name = "base_model.model.model.layers.9.input_layernorm.weight"
    rewrite(pair[1], lambda tensors: tensors | {name: torch.ones(64)})
    assert name in refusal(*pair)


def test_an_alpha_that_is_not_known_is_named(pair, tmp_path):
    alone = shutil.copy(pair[1] / "adapter_model.safetensors", tmp_path / "style.safetensors")
    assert "alpha_assumed" in notes_of("convert", pair[0], f"{tmp_path}/out/", "--lora", alone)
    run("convert", pair[0] / "model.safetensors", tmp_path / "old.gguf")
    into = [tmp_path / "new.gguf", "--into", tmp_path / "old.gguf", "--lora", alone]
    assert "alpha_assumed" in notes_of("convert", pair[0] / "model.safetensors", *into)
    pickle = saved(tmp_path, anyweights.load(alone) | {"lora_alpha": 12})
    assert "'lora_alpha'" in refusal(pair[0], pickle)


def test_whispers_tied_head_has_another_name(tmp_path):
    sizes = {
        f"{side}_{size}": 2
        for side in ("encoder", "decoder")
        for size in ("layers", "attention_heads")
    }
    model = transformers.WhisperForConditionalGeneration(
        transformers.WhisperConfig(d_model=8, **sizes)
    )
    model.save_pretrained(tmp_path / "base")
    adapted(model, tmp_path / "adapter", target_modules=["embed_tokens"])
    ours = loaded(merged(tmp_path), transformers.WhisperForConditionalGeneration)
    assert torch.equal(ours.proj_out.weight, model.proj_out.weight)
    assert not torch.equal(ours.get_input_embeddings().weight, model.proj_out.weight)


def test_a_result_too_large_for_f16_is_an_error(tmp_path):
    adapted(base_in(tmp_path, dtype=torch.float16), tmp_path / "adapter")
    assert "too large for F16" in refusal(tmp_path / "base", f"{tmp_path}/adapter:1e8")


def test_an_empty_path_is_an_error_and_not_the_base(pair, tmp_path):
    with pytest.raises(FileNotFoundError):
        anyweights.load(pair[0], lora="")
    with pytest.raises(FileNotFoundError):
        anyweights.convert(pair[0], tmp_path / "out", lora="")


def test_an_adapter_beside_its_base(pair, tmp_path):
    expected = anyweights.load(merged(tmp_path))
    base, adapter = pair
    shutil.copytree(adapter, base, dirs_exist_ok=True)
    assert f"--lora {base}" in notes_of("inspect", base)["adapter_not_applied"]
    notes = notes_of("convert", base, f"{tmp_path}/both/", "--lora", base)
    assert not {"adapter_not_applied", "files_not_read"} & set(notes)
    assert_same(loaded(tmp_path / "both").state_dict(), expected)


def test_it_may_be_a_pickle_or_be_named_by_its_file(tmp_path):
    tuned = adapted(base_in(tmp_path), tmp_path / "adapter")
    expected = anyweights.load(merged(tmp_path))
    tuned.save_pretrained(tmp_path / "old", safe_serialization=False)
    for path in ("old", "old/adapter_model.bin", "adapter/adapter_model.safetensors"):
        assert_same(anyweights.load(tmp_path / "base", lora=tmp_path / path), expected)
    with anyweights.open(tmp_path / "base", lora=[(tmp_path / "old", 1)]) as model:
        name = "model.layers.1.mlp.up_proj.weight"
        assert torch.equal(model.slice(name)[3:9, 5:11], expected[name][3:9, 5:11])


def test_inspect_shows_the_rank_the_targets_and_the_base(pair):
    edit_json(pair[1] / "adapter_config.json", base_model_name_or_path="org/model")
    found = run_json("inspect", pair[1])["adapter"]
    assert found["ranks"] == [4]
    assert (found["targets"], found["base"]) == (["q_proj", "up_proj"], "org/model")
    assert "LoRA of rank 4, on 4 layers" in run("inspect", pair[1]).stdout
    assert "adapter" not in run_json("inspect", pair[0])


def test_a_team_writes_the_same_and_sees_that_an_adapter_has_changed(pair, tmp_path):
    from test_teams import assert_finishes_as_one_process, stop_after_four_shards

    base, adapter = pair
    options = {"lora": adapter, "max_shard_size": "40KB"}
    stop_after_four_shards(base, tmp_path / "kept", **options)
    stop_after_four_shards(base, tmp_path / "redone", **options)
    assert assert_finishes_as_one_process(base, tmp_path / "kept", **options) > 0
    rewrite(adapter, lambda tensors: {key: 2 * value for key, value in tensors.items()})
    assert assert_finishes_as_one_process(base, tmp_path / "redone", **options) == 0


def test_load_into_fills_a_model_with_the_merged_weights(tmp_path):
    from anyweights.distributed import load_into

    model = base_in(tmp_path)
    tuned = adapted(model, tmp_path / "adapter")
    load_into(stirred(model), tmp_path / "base", lora=tmp_path / "adapter")
    assert_close(model.state_dict(), tuned.merge_and_unload().state_dict())
