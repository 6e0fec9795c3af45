"""Our blocks against ggml's, and our mixes against llama-quantize's."""

import os
import re
import struct
import subprocess

import anyweights
import gguf
import numpy as np
import pytest
import safetensors.numpy
from comparing import assert_runs_as
from llama_cpp import evaluate, ggml_quantized, llama, tensors_of, types_of, values_of
from support import PROGRAM, failure, notes_of, run, run_json
from tiny_models import TEXT, make, saved_model, to_gguf

USUAL = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
CODEBOOKS = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
TERNARY = ["TQ1_0", "TQ2_0"]
SCALAR = [*USUAL, "Q3_K", "Q4_K", "Q5_K"]
TYPES = [*SCALAR, *CODEBOOKS, *TERNARY, "MXFP4"]
MIXES = [
    *USUAL, *CODEBOOKS, *TERNARY, "IQ2_M", "IQ3_XS", "IQ3_M", "Q2_K_S", "Q3_K_S", "Q3_K_M",
    "Q3_K_L", "Q4_K_S", "Q4_K_M", "Q5_K_S", "Q5_K_M", "MXFP4_MOE", "F16",
]  # fmt: skip
# The mix whose main type it is, if that has another name.
MIX_OF = {"IQ2_S": "IQ2_M", "MXFP4": "MXFP4_MOE"}


def normal(*shape):
    return np.random.default_rng(0).normal(0, 0.02, shape).astype(np.float32)


def source(folder, **tensors):
    safetensors.numpy.save_file(tensors, folder / "in.safetensors")
    return folder / "in.safetensors"


def quantized(folder, name, *flags, env=None, **tensors):
    run(
        "convert",
        source(folder, **tensors),
        folder / "out.gguf",
        "-f",
        "--quantize",
        MIX_OF.get(name, name),
        "--pure",
        *flags,
        env=env,
    )
    return tensors_of(folder / "out.gguf")


def error_of(found, expected):
    return np.linalg.norm(found.astype(float) - expected) / np.linalg.norm(expected.astype(float))


def ggml_values(matrix, name, importance=None):
    if importance is None and name in CODEBOOKS:
        importance = np.ones(matrix.shape[-1], np.float32)
    return gguf.dequantize(
        ggml_quantized(matrix, name, importance), gguf.GGMLQuantizationType[name]
    )


@pytest.mark.parametrize("name", TYPES)
def test_the_error_is_no_higher_than_ggmls(name, tmp_path):
    random = np.random.default_rng(1)
    shape = (16 if name in CODEBOOKS else 128, 1024)
    matrices = {
        "normal": normal(*shape),
        "heavy": (0.02 * random.standard_t(4, shape)).astype(np.float32),
        "laplace": random.laplace(0, 1, shape).astype(np.float32),
        "uniform": random.uniform(-1, 1, shape).astype(np.float32),
        "positive": random.uniform(1, 2, shape).astype(np.float32),
    }
    # The scales that a codebook tries are those that suit trained weights.
    allowed = {"uniform": 1.01, "positive": 1.25} if name in CODEBOOKS else {}
    for kind, tensor in quantized(tmp_path, name, **matrices).items():
        assert tensor.tensor_type.name == name
        matrix = matrices[kind]
        theirs = error_of(ggml_values(matrix, name), matrix)
        assert error_of(values_of(tensor), matrix) <= allowed.get(kind, 1) * theirs, kind


@pytest.mark.parametrize("name", TERNARY)
def test_ternary_weights_keep_their_values(name, tmp_path):
    random = np.random.default_rng(2)
    kept = random.random((8, 512)) < np.geomspace(0.005, 1, 8)[:, None]
    matrix = (kept * random.choice([-0.375, 0.375], kept.shape)).astype(np.float32)
    assert np.array_equal(values_of(quantized(tmp_path, name, w=matrix)["w"]), matrix)


def test_weights_that_were_mxfp4_keep_their_values(tmp_path):
    matrix = ggml_values(normal(8, 256) * np.logspace(-20, 20, 8, dtype="f4")[:, None], "MXFP4")
    assert np.array_equal(values_of(quantized(tmp_path, "MXFP4", w=matrix)["w"]), matrix)


@pytest.mark.parametrize("name", TYPES)
def test_the_bytes_depend_on_neither_threads_nor_instructions(name, tmp_path):
    rows = 300 if name in CODEBOOKS else 2500
    matrix = normal(rows, 768) * np.logspace(-12, 4, rows, dtype=np.float32)[:, None]
    results = set()
    for isa, threads in [("baseline", 2), ("avx2", 1), ("avx512", 7)]:
        env = os.environ | {"ANYWEIGHTS_ISA": isa}
        results.add(
            quantized(tmp_path, name, "--threads", threads, env=env, w=matrix)["w"].data.tobytes()
        )
    assert len(results) == 1


@pytest.mark.parametrize("name", [*CODEBOOKS, *TERNARY])
def test_the_smallest_types_take_zeros_and_values_of_any_size(name, tmp_path):
    usual = normal(16, 256)
    factors = {"zeros": 0, "denormal": 1e-39, "small": 0.01, "usual": 1, "large": 5e5, "huge": 1e38}
    matrices = {kind: usual * np.float32(factor) for kind, factor in factors.items()}
    found = quantized(tmp_path, name, **matrices)
    values = {kind: values_of(tensor) for kind, tensor in found.items()}
    assert not values["zeros"].any() and np.abs(values["denormal"]).max() < 1e-37
    assert np.array_equal(values["huge"], matrices["huge"])
    for kind in ("small", "large"):
        assert found[kind].tensor_type.name == name
        assert error_of(values[kind], matrices[kind]) < 1.1 * error_of(values["usual"], usual)


@pytest.mark.parametrize("name", SCALAR)
def test_zeros_denormals_and_huge_values(name, tmp_path):
    usual = normal(4, 256)
    spike = np.zeros_like(usual)
    spike[:, 7] = -3
    matrices = {
        "zeros": usual * 0,
        "denormal": usual * np.float32(1e-39),
        "small": usual * np.float32(1e-3),
        "constant": np.full_like(usual, 0.5),
        "spike": spike,
        "large": usual * np.float32(5e5),
        "huge": usual * np.float32(1e38),
        "usual": usual,
    }
    found = quantized(tmp_path, name, **matrices)
    values = {kind: values_of(tensor) for kind, tensor in found.items()}
    assert not values["zeros"].any()
    assert np.abs(values["denormal"]).max() < 1e-37
    assert (
        np.array_equal(values["huge"], matrices["huge"]) and found["large"].tensor_type.name == name
    )
    bound = error_of(values["usual"], usual)
    for kind in ("constant", "spike", "large"):
        assert error_of(values[kind], matrices[kind]) < 1.1 * bound, kind
    assert np.abs(values["small"] - matrices["small"]).max() < max(4e-5 * bound * 3, 2e-6)


def test_huge_values_are_found_before_a_pipe_is_written_to(tmp_path):
    path = source(tmp_path, a=normal(4, 256), b=normal(4, 256) * np.float32(1e30))
    assert "'b'" in run("convert", path, tmp_path / "out.gguf", "--quantize", "Q4_0").stderr
    command = [PROGRAM, "convert", path, "/dev/stdout", "--to", "gguf", "--quantize", "Q4_0"]
    assert (
        subprocess.run(command, capture_output=True).stdout == (tmp_path / "out.gguf").read_bytes()
    )


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("shape", [(9, 256), (9, 7), (256,)])
def test_a_value_that_is_not_finite_is_an_error(bad, shape, tmp_path):
    broken = normal(*shape)
    broken.flat[-5] = bad
    path = source(tmp_path, fine=normal(4, 256), broken=broken)
    message = failure("convert", path, tmp_path / "out.gguf", "--quantize", "Q4_K_M")
    assert "'broken'" in message and ("NaN" if np.isnan(bad) else "infinity") in message
    assert list(tmp_path.iterdir()) == [path]


WIDE = {"hidden_size": 256, "intermediate_size": 256}
MODELS = {
    "shared heads": ("llama", {**WIDE, "num_hidden_layers": 17, "num_key_value_heads": 1}),
    "tied and narrow": ("llama", {**WIDE, "hidden_size": 96, "tie_word_embeddings": True}),
    "eight experts": ("mixtral", {**WIDE, "num_local_experts": 8}),
    "fused": ("gpt2", {"hidden_size": 256, "num_hidden_layers": 9}),
}


@pytest.mark.parametrize("case", MODELS)
def test_mixes_are_llama_quantizes(case, tmp_path):
    assert_mixes_agree(make(MODELS[case][0], **MODELS[case][1]), MIXES, tmp_path)


# Each has tensors, or an order of layers, that the others lack.
FAMILIES = {
    "qwen3_5_moe_text": {"moe_intermediate_size": 256, "shared_expert_intermediate_size": 256},
    "qwen3_next": {},
    "gemma3n_text": {},
    "gemma4_text": {
        "enable_moe_block": True, "num_experts": 8, "top_k_experts": 2,
        "moe_intermediate_size": 32, "hidden_size_per_layer_input": 32, "global_head_dim": 64,
    },
    "gpt_oss": {},
    "deepseek_v3": {"kv_lora_rank": 256},
    "nemotron_h": {"hybrid_override_pattern": "MM-M*-" * 3, "num_hidden_layers": 18},
    "lfm2": {"num_key_value_heads": 1, "block_multiple_of": 256},
    "falcon_h1": {},
    "modernbert": {},
    "t5": {"d_model": 256, "d_ff": 256, "d_kv": 64, "num_layers": 11, "num_decoder_layers": 11},
}  # fmt: skip


@pytest.mark.parametrize("family", FAMILIES)
def test_the_mixes_of_each_family_are_llama_quantizes_and_run(family, tmp_path):
    model = make(family, **(WIDE if family != "t5" else {}) | FAMILIES[family])
    assert_mixes_agree(model, ["IQ2_M", "IQ3_XS", "Q2_K", "Q3_K_M", "IQ4_XS", "Q4_K_M"], tmp_path)
    if family != "t5":
        for flags in (("--quantize", "Q8_0"), ("--dtype", "bf16")):
            assert_runs_as(to_gguf(tmp_path / "model", *flags), model, tolerance=0.6)


def any_importance(model):
    path = model.with_name("imatrix.dat")
    name, columns = b"output.weight", tensors_of(model)["token_embd.weight"].data.shape[-1]
    sums = np.ones(columns, np.float32).tobytes()
    path.write_bytes(
        struct.pack("<ii", 1, len(name)) + name + struct.pack("<ii", 1, columns) + sums
    )
    return path


def assert_mixes_agree(model, mixes, tmp_path):
    path = to_gguf(saved_model(model, tmp_path / "model"))
    for mix in mixes:
        # llama-quantize makes this only with an importance matrix, and then of other types.
        weighted = ("--imatrix", any_importance(path)) if mix == "IQ3_XXS" else ()
        log = llama("quantize", "--dry-run", *weighted, path, mix, stream="stderr")
        rows = re.findall(r"\] +(\S+) +- \[.*?type = +(\w+), size =[^-\n]*(?:-> .*\((\w+)\))?", log)
        expected = {name: (after or before).upper() for name, before, after in rows}
        plan = run_json("convert", path, tmp_path / "out.gguf", "--quantize", mix, "--dry-run")
        assert {tensor["name"]: tensor["dtype"] for tensor in plan["tensors"]} == expected, mix


def test_a_dry_run_has_the_types_and_size_of_the_real_one(tmp_path):
    folder = saved_model(make("llama", **WIDE), tmp_path / "model")
    flags = (
        "--quantize",
        "q4_k_m",
        "--tensor-type",
        "blk.1.ffn_up.*=Q8_0",
        "--tensor-type",
        "*.ffn_up.*=IQ4_XS",
    )
    text = run("convert", folder, tmp_path / "model.gguf", "--dry-run", *flags).stdout
    plan = run_json("convert", folder, tmp_path / "model.gguf", "--dry-run", *flags)
    assert list(tmp_path.iterdir()) == [folder]
    path = to_gguf(folder, *flags)
    types = types_of(path)
    assert (types["blk.0.ffn_up.weight"], types["blk.1.ffn_up.weight"]) == ("IQ4_XS", "Q8_0")
    assert all(re.search(rf"{name} +{kind} ", text) for name, kind in types.items())
    assert plan["files"][0]["bytes"] == path.stat().st_size
    assert (
        run_json("inspect", path)["metadata"]["general.file_type"]
        == gguf.LlamaFileType.MOSTLY_Q4_K_M
    )


def test_one_pass_two_passes_and_python_agree(tmp_path):
    folder = saved_model(make("llama", **WIDE), tmp_path / "model")
    plain = to_gguf(folder)
    run(
        "convert",
        plain,
        tmp_path / "two.gguf",
        "--quantize",
        "Q5_K_M",
        "--tensor-type",
        "output.weight=Q8_0",
    )
    anyweights.convert(
        folder, tmp_path / "one.gguf", quantize="Q5_K_M", tensor_types={"output.weight": "Q8_0"}
    )
    assert (tmp_path / "one.gguf").read_bytes() == (tmp_path / "two.gguf").read_bytes()
    assert (
        np.corrcoef(evaluate(tmp_path / "one.gguf", TEXT)[1], evaluate(plain, TEXT)[1])[0, 1] > 0.95
    )
    assert (
        "a second time"
        in run("convert", tmp_path / "one.gguf", tmp_path / "3.gguf", "--quantize", "Q4_0").stderr
    )


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated")
    model = make("mixtral", **WIDE, num_local_experts=3, num_experts_per_tok=2)
    for name, parameter in model.named_parameters():
        if "layernorm" in name:
            parameter.data *= parameter.new(256).log_normal_(0, 1)
    path = to_gguf(saved_model(model, folder / "model"))
    (folder / "text").write_text(TEXT * 12)
    for form in ("gguf", "dat"):
        flags = (
            "-c",
            64,
            "-o",
            folder / f"imatrix.{form}",
            "--output-format",
            form,
            "-t",
            1,
            "-fit",
            "off",
        )
        llama("imatrix", "-m", path, "-f", folder / "text", *flags)
    return path


@pytest.mark.parametrize(
    ("name", "form"), [*((name, "gguf") for name in [*SCALAR[1:], *CODEBOOKS]), ("Q4_K", "dat")]
)
def test_an_importance_matrix_lessens_the_error_where_it_counts(name, form, calibrated, tmp_path):
    flags = ("--quantize", MIX_OF.get(name, name), "--pure")
    notes = notes_of("convert", calibrated, tmp_path / "plain.gguf", *flags)
    assert ("importance_advised" in notes) == (name in CODEBOOKS)
    run(
        "convert",
        calibrated,
        tmp_path / "weighted.gguf",
        *flags,
        "--imatrix",
        calibrated.with_name(f"imatrix.{form}"),
    )
    exact, plain, weighted, sums = map(
        tensors_of,
        (
            calibrated,
            tmp_path / "plain.gguf",
            tmp_path / "weighted.gguf",
            calibrated.with_name("imatrix.gguf"),
        ),
    )
    for tensor, part in [("blk.0.attn_q.weight", ...), ("blk.1.ffn_down_exps.weight", 2)]:
        matrix, importance = exact[tensor].data[part], sums[tensor + ".in_sum2"].data[part]
        results = (
            values_of(weighted[tensor])[part],
            values_of(plain[tensor])[part],
            ggml_values(matrix, name, importance),
        )
        ours, without, theirs = (((found - matrix) ** 2 * importance).sum() for found in results)
        assert ours < 0.95 * without and ours < (1 if name in CODEBOOKS else 1.05) * theirs, tensor


def test_an_importance_matrix_that_does_not_fit_is_refused(calibrated, tmp_path):
    other = to_gguf(saved_model(make("llama"), tmp_path / "other"))
    flags = (tmp_path / "out.gguf", "--quantize", "Q4_0", "--imatrix")
    assert "blk.0.attn_q.weight" in failure(
        "convert", other, *flags, calibrated.with_name("imatrix.dat")
    )
    assert "not an importance matrix" in failure("convert", other, *flags, calibrated)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("out.gguf --quantize Q4_X", "Q4_K_M"),
        ("out.gguf --quantize Q4_0 --dtype f16", "--dtype"),
        ("out.gguf --tensor-type nothing=Q8_0", "nothing"),
        ("out.gguf --tensor-type w=Q8_K", "Q8_K"),
        ("out.gguf --imatrix x", "--quantize"),
        ("out.safetensors --quantize Q4_0", ".gguf"),
    ],
)
def test_flags_that_cannot_be_followed(flags, named, tmp_path):
    assert named in failure(
        "convert", source(tmp_path, w=normal(2, 256)), *flags.split(), cwd=tmp_path
    )


def test_with_no_importance_iq3_s_does_not_clip_an_outsize_weight(tmp_path):
    name = "IQ3_S"
    matrix = np.random.default_rng(0).standard_normal((64, 256), np.float32)
    matrix[:, 70] = 70
    anyweights.save({"w.weight": matrix}, tmp_path / "m.safetensors")
    run("convert", tmp_path / "m.safetensors", tmp_path / "m.gguf", "--quantize", name, "--pure")
    with anyweights.open(tmp_path / "m.gguf") as model:
        assert model.info("w.weight").dtype == name
    rounded = anyweights.load(tmp_path / "m.gguf", framework="numpy", dtype="f32")["w.weight"]
    assert np.abs(rounded[:, 70] - 70).max() < 7
