"""The real loaders run what `--quantize` writes, and llama.cpp what is repacked for it."""

import json
import os
from functools import partial

import anyweights
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from layouts import MXFP4, NVFP4, compressed, gptq, quantize_projections
from llm.llama_cpp import evaluate
from llm.tiny_models import TEXT, make, output_of, saved_model, to_gguf
from support import failure, notes_of, run, run_json

from bench.divergence import REFERENCES

IDS = list(range(5, 25))
# The most relative error of a matrix.
ERRORS = {"FP8_DYNAMIC": 0.03, "FP8_BLOCK": 0.03, "W8A8": 0.01, "W8A16": 0.01, "W4A16": 0.115}
ERRORS |= {"NVFP4A16": 0.095, "MXFP4A16": 0.125, "NF4": 0.095}
MLX_ERRORS = {"MLX_2": 0.4, "MLX_3": 0.2, "MLX_4": 0.095, "MLX_5": 0.05, "MLX_6": 0.03}
MLX_ERRORS |= {"MLX_8": 0.01}
SIZES = {"hidden_size": 128, "intermediate_size": 192}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The rows of its down projections are not whole groups of 128."""
    torch.manual_seed(0)
    return saved_model(make("llama", **SIZES).bfloat16(), tmp_path_factory.mktemp("source"))


def quantized(source, out, scheme, *flags, **options):
    run("convert", source, f"{out}/", "--quantize", scheme, *flags, **options)
    return out


def by_transformers(folder, **options):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True, device_map="cpu", **options
    )
    assert not report["missing_keys"]
    assert not report["unexpected_keys"]
    return output_of(model, IDS)


def by_mlx(folder):
    import mlx.core as mx
    from mlx_lm.utils import load_model

    return np.array(load_model(folder)[0](mx.array([IDS]))[0, -1].astype(mx.float32))


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def assert_runs_as_its_floats(out, engine, least=0.998):
    floats = out.with_name("floats")
    run("convert", out, f"{floats}/", "--dequantize", "--force")
    assert "quantization" not in (floats / "config.json").read_text()
    assert cosine(engine(out), by_transformers(floats)) > least


def errors_of(source, out):
    report = run_json("diff", source, out, status=1)
    assert report["only_in_a"] == report["only_in_b"] == []
    return {p["name"]: p["relative_error"] for p in report["tensors"] if p["status"] != "equal"}


@pytest.mark.parametrize("scheme", ERRORS | MLX_ERRORS)
def test_its_loader_runs_it(source, tmp_path, scheme):
    out = quantized(source, tmp_path / "out", scheme)
    errors = errors_of(source, out)
    assert {name.split(".")[-2][-5:] for name in errors} == {"_proj"}
    assert len(errors) == 14
    assert max(errors.values()) < (ERRORS | MLX_ERRORS)[scheme]
    rounds_activations = scheme.startswith("FP8") or scheme == "W8A8"
    engine = by_mlx if scheme in MLX_ERRORS else by_transformers
    assert_runs_as_its_floats(out, engine, 0.97 if rounds_activations else 0.998)


@pytest.mark.parametrize("scheme", ["FP8_BLOCK", "W4A16", "NVFP4A16", "MXFP4A16", "NF4", "MLX_3"])
def test_the_bytes_are_the_same_on_any_cpu_and_threads(tmp_path, scheme):
    source = saved_model(make("llama", hidden_size=384, intermediate_size=896), tmp_path / "in")
    found = set()
    for isa, threads in (("baseline", 1), ("avx2", 3), ("avx512", 16)):
        environment = os.environ | {"ANYWEIGHTS_ISA": isa}
        out = quantized(source, tmp_path / isa, scheme, "--threads", threads, env=environment)
        found.add((out / "model.safetensors").read_bytes())
    assert len(found) == 1


@pytest.mark.parametrize("scheme", REFERENCES)
def test_importance_beats_the_librarys_rounding(tmp_path, scheme):
    from llm.llama_cpp import write_gguf

    model = make("llama", hidden_size=128, intermediate_size=256).bfloat16()
    name, importance = "model.layers.1.mlp.down_proj.weight", torch.rand(256) ** 8
    entry = "blk.1.ffn_down.weight.in_sum2", importance.numpy()
    write_gguf(tmp_path / "imatrix", lambda writer: writer.add_tensor(*entry))
    source, weight = saved_model(model, tmp_path / "in"), model.state_dict()[name]
    out = quantized(source, tmp_path / "out", scheme, "--imatrix", tmp_path / "imatrix")
    ours = anyweights.load(out, dequantize=True)[name]
    ((_, theirs),) = REFERENCES[scheme]({name: weight})
    errors = [((w.float() - weight.float()) ** 2 * importance).sum() for w in (ours, theirs)]
    assert errors[0] < (0.98 if scheme == "MXFP4A16" else 0.9) * errors[1]


def test_fused_matrices_share_their_global_scale(source, tmp_path):
    stored = anyweights.load(quantized(source, tmp_path, "NVFP4A16", "--tied", "once"))
    assert "anyweights.aliases" not in str(run_json("inspect", tmp_path)["metadata"])
    floats = anyweights.load(source)
    names = [f"model.layers.0.self_attn.{kind}_proj.weight" for kind in "qkv"]
    largest = max(floats[name].abs().max().float() for name in names)
    assert {float(stored[f"{name}_global_scale"]) for name in names} == {float(2688 / largest)}


def test_tensor_type_overrides_the_plan_which_a_dry_run_shows(source, tmp_path):
    rules = ["*.0.mlp.*=bf16", "*.o_proj.weight=W8A16", "lm_head.weight=W8A16"]
    flags = [word for rule in rules for word in ("--tensor-type", rule)]
    out = tmp_path / "out"
    plan = run("convert", source, f"{out}/", "--quantize", "W4A16", *flags, "--dry-run")
    assert "lm_head.weight_packed" in plan.stdout
    assert "down_proj" in plan.stderr
    assert not out.exists()
    errors = errors_of(source, quantized(source, out, "W4A16", *flags))
    assert not any(".0.mlp." in name for name in errors)
    assert errors["lm_head.weight"] < 0.01 < errors["model.layers.1.mlp.up_proj.weight"]
    assert_runs_as_its_floats(out, by_transformers)


def test_a_width_that_fits_no_group_is_named(tmp_path):
    source = saved_model(make("llama", intermediate_size=40), tmp_path / "in")
    notes = notes_of("convert", source, f"{tmp_path}/out/", "--quantize", "W4A16")
    assert "down_proj" in notes["kept_as_floats"]
    assert_runs_as_its_floats(tmp_path / "out", by_transformers)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("scheme", ["FP8_DYNAMIC", "W4A16", "MLX_4"])
@pytest.mark.parametrize("model_type", ["mixtral", "qwen3_moe"])
def test_experts(tmp_path, model_type, scheme, stacked):
    sizes = {"intermediate_size": 128, "moe_intermediate_size": 128, "num_local_experts": 3}
    model = make(model_type, hidden_size=128, decoder_sparse_step=1, **sizes).bfloat16()
    plain = saved_model(model, tmp_path / "plain")
    source = saved_model(model, tmp_path / "in", save_original_format=not stacked)
    out = quantized(source, tmp_path / "out", scheme)
    errors = errors_of(plain, out)
    assert sum(".experts." in name for name in errors) == 2 * 3 * 3
    assert not any(name.endswith(".gate.weight") for name in errors)
    assert max(errors.values()) < 0.115
    if scheme == "MLX_4":
        config = json.loads((out / "config.json").read_text())
        older = {
            "num_experts": 3,
            "head_dim": 32,
            "rope_theta": config["rope_parameters"]["rope_theta"],
        }
        (out / "config.json").write_text(json.dumps(older | config))
    assert_runs_as_its_floats(out, by_mlx if scheme == "MLX_4" else by_transformers, 0.97)


@pytest.mark.parametrize("scheme", ["FP8_BLOCK", "W4A16", "NVFP4A16", "MXFP4A16", "NF4", "MLX_4"])
def test_zeros_stay_zeros_and_a_nan_stops_it(tmp_path, scheme):
    model = make("llama", hidden_size=128).half()
    name = "model.layers.0.self_attn.o_proj.weight"
    model.state_dict()[name].zero_()
    out = quantized(saved_model(model, tmp_path / "in"), tmp_path / "out", scheme)
    assert not anyweights.load(out, dequantize=True)[name].any()
    model.state_dict()[name][3, 3] = torch.nan
    saved_model(model, tmp_path / "in")
    message = failure("convert", tmp_path / "in", f"{tmp_path}/nan/", "--quantize", scheme)
    assert "o_proj" in message
    assert "NaN" in message


@pytest.mark.parametrize(
    ("output", "flags", "named"),
    [
        ("a.safetensors", ["W4A16"], "folder"),
        ("a.gguf", ["NF4"], "folder"),
        ("a/", ["W4A61"], "W4A16"),
        ("a/", ["W4A16", "--pure"], "--pure"),
        ("a/", ["W4A16", "--tensor-type", "*.o_proj.weight=NF4"], "one family"),
        ("a/", ["W4A16", "--tensor-type", "nothing=W8A16"], "no matrix matches"),
    ],
)
def test_flags_that_cannot_work(source, tmp_path, output, flags, named):
    assert named in failure("convert", source, f"{tmp_path}/{output}", "--quantize", *flags)


def test_a_team_writes_what_one_process_does(source, tmp_path):
    from test_teams import assert_finishes_as_one_process

    options = {"quantize": "NVFP4A16", "max_shard_size": "20KB", "dtype": None}
    assert assert_finishes_as_one_process(source, tmp_path / "out", **options) == 0


def symmetric_gptq(weight):
    return gptq(4, symmetric=True, shape=weight.shape)


REPACKED = {
    "Q4_0": (symmetric_gptq, "W4A16"),
    "MXFP4": (partial(compressed, format="mxfp4-pack-quantized", **MXFP4), "MXFP4A16"),
    "NVFP4": (partial(compressed, format="nvfp4-pack-quantized", **NVFP4), "NVFP4A16"),
}


@pytest.mark.parametrize("dtype", REPACKED)
@pytest.mark.parametrize(
    "model_type", ["llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "phi3"]
)
def test_codes_that_fit_go_to_gguf_with_no_loss(tmp_path, model_type, dtype):
    model = make(model_type, **SIZES)
    folder = saved_model(model, tmp_path / "in")
    real = quantize_projections(folder, REPACKED[dtype][0])
    model.load_state_dict(real, strict=False)
    path = to_gguf(folder)
    types = {t["name"]: t["dtype"] for t in run_json("inspect", path)["tensors"]}
    assert types["blk.1.ffn_down.weight"] in (dtype, "F32")
    assert model_type != "llama" or types["blk.1.attn_q.weight"] == dtype
    run("diff", folder, path, "--rtol", 2e-7)
    ids, logits = evaluate(path, TEXT)
    assert cosine(logits, output_of(model, ids)) > 0.98


@pytest.mark.parametrize("dtype", REPACKED)
def test_codes_that_fit_go_to_another_scheme_with_no_loss(tmp_path, dtype):
    layout, scheme = REPACKED[dtype]
    folder = saved_model(make("llama", **SIZES), tmp_path / "in")
    quantize_projections(folder, layout)
    notes = notes_of("convert", folder, f"{tmp_path}/out/", "--quantize", scheme)
    assert "14 tensors" in notes["repacked"]
    run("diff", folder, tmp_path / "out", "--dequantize")


def test_other_codes_go_anywhere_by_way_of_their_numbers(tmp_path):
    folder = saved_model(make("llama", **SIZES), tmp_path / "in")
    real = quantize_projections(folder, lambda weight: gptq(3, scattered=True, shape=weight.shape))
    assert "not_repacked" in notes_of("convert", folder, tmp_path / "out.gguf")
    run("diff", folder, tmp_path / "out.gguf")
    assert "quantized_twice" in notes_of("convert", folder, f"{tmp_path}/o/", "--quantize", "W8A16")
    safetensors.torch.save_file(
        {name: w.contiguous() for name, w in real.items()}, tmp_path / "real.safetensors"
    )
    assert max(errors_of(tmp_path / "real.safetensors", tmp_path / "o").values()) < 0.01


@pytest.mark.parametrize("scheme", ["W4A16", "NF4"])
def test_a_vision_tower_stays_as_it_is(tmp_path, scheme):
    from llm.tiny_families import DECODER

    tower = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "image_size": 28}
    config = transformers.LlavaConfig(
        text_config=transformers.LlamaConfig(vocab_size=64, **DECODER | SIZES),
        vision_config=transformers.CLIPVisionConfig(num_hidden_layers=2, **tower),
    )
    transformers.LlavaForConditionalGeneration(config).save_pretrained(tmp_path / "in")
    out = quantized(tmp_path / "in", tmp_path / "out", scheme)
    assert len(errors_of(tmp_path / "in", out)) == 14
    load = partial(transformers.LlavaForConditionalGeneration.from_pretrained, device_map="cpu")
    model, report = load(out, output_loading_info=True)
    assert not report["missing_keys"]
    assert cosine(output_of(model, IDS), output_of(load(tmp_path / "in"), IDS)) > 0.95
    assert {type(layer.mlp.fc1) for layer in model.model.vision_tower.encoder.layers} == {
        torch.nn.Linear
    }
