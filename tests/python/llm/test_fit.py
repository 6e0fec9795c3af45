"""--fit, and the feedback of errors, on a tiny model whose layers matter unequally."""

import os
import re
import shutil

import anyweights
import gguf
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from anyweights.calibrate import calibrate
from comparing import assert_runs_as
from llama_cpp import tensors_of, types_of
from support import failure, notes_of, run, run_json
from tiny_models import TEXT, make, saved_model, to_gguf

IDLE = "blk.1.ffn_down.weight"


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    model = make("llama", hidden_size=256, intermediate_size=256)
    for name, parameter in model.named_parameters():
        parameter.data *= 0.01 if "layers.1.mlp.down" in name else 1
    return model


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = saved_model(model, tmp_path_factory.mktemp("fit") / "model")
    folder.with_name("text").write_text(TEXT * 4)
    calibrate(folder, folder.with_name("text"), folder.with_name("imatrix"), context=64)
    return folder


@pytest.fixture
def measured(folder):
    return "--imatrix", folder.with_name("imatrix")


def divergence_of(path, model, folder):
    run("convert", path, f"{path}.back/", "--dtype", "f32", "--force")
    other = transformers.AutoModelForCausalLM.from_pretrained(f"{path}.back")
    ids = transformers.AutoTokenizer.from_pretrained(folder)(TEXT * 4)["input_ids"]
    ids = torch.tensor(ids[: len(ids) // 64 * 64]).view(-1, 64)
    with torch.no_grad():
        truth, found = (each(ids).logits.double().log_softmax(-1) for each in (model, other))
    return float((truth.exp() * (truth - found)).sum(-1).mean())


def test_feedback_and_then_a_fit_each_give_a_better_model(model, folder, measured, tmp_path):
    def made(*flags):
        report = run_json("convert", folder, path := tmp_path / "out.gguf", "--force", *flags)
        return divergence_of(path, model, folder), path.stat().st_size, report

    plain, size, _ = made("--quantize", "Q4_K_M")
    fed, _, report = made("--quantize", "Q4_K_M", *measured)
    assert "predicted_kl" not in report
    fitted, fitted_size, report = made("--fit", size, *measured)
    assert fitted < 0.8 * fed and fed < 0.8 * plain and fitted_size <= size
    assert 0.25 < fitted / report["predicted_kl"] < 2
    assert types_of(tmp_path / "out.gguf")[IDLE].startswith("IQ1")
    assert_runs_as(tmp_path / "out.gguf", model, tolerance=0.5)


@pytest.mark.parametrize("flags", [(), ("--max-shard-size", "40kB")])
def test_more_bytes_are_used_and_never_too_many(flags, folder, tmp_path):
    predicted = []
    for size in range(240_001, 1_000_000, 151_003):
        plan = run_json("convert", folder, tmp_path / "m.gguf", "--fit", size, "--dry-run", *flags)
        assert 0.97 * size < sum(file["bytes"] for file in plan["files"]) <= size
        predicted.append(plan["predicted_kl"])
    assert predicted == sorted(set(predicted), reverse=True)


def test_the_types_that_are_sampled_late_are_chosen_where_they_suit(folder, tmp_path):
    chosen = set()
    for bits in (2, 2.3, 2.6, 2.9):
        run("convert", folder, tmp_path / "m.gguf", "--fit", bits, "--force")
        chosen |= set(types_of(tmp_path / "m.gguf").values())
    assert {"IQ1_M", "IQ2_XXS", "IQ2_S"} <= chosen


def test_a_dry_run_prints_the_plan_of_the_real_one(folder, measured, tmp_path):
    flags = ("--fit", "3.5bpw", *measured, "--tensor-type", f"{IDLE}=Q8_0")
    path = tmp_path / "out.gguf"
    text = run("convert", folder, path, "--dry-run", *flags).stdout
    assert not path.exists()
    assert "sensitivities_assumed" not in notes_of("convert", folder, path, *flags)
    types = types_of(path)
    assert types[IDLE] == "Q8_0" and re.search(r"predicted KL divergence: 0\.\d+", text)
    assert all(re.search(rf"{name} +{kind} ", text) for name, kind in types.items())
    weights = sum(int(tensor.n_elements) for tensor in tensors_of(path).values())
    assert 3.4 < 8 * path.stat().st_size / weights <= 3.5

    rule, again = {IDLE: "Q8_0"}, tmp_path / "again.gguf"
    report = anyweights.convert(folder, again, fit=3.5, imatrix=measured[1], tensor_types=rule)
    assert again.read_bytes() == path.read_bytes() and f"{report.predicted_kl:.3g}" in text


def test_too_small_a_size_is_an_error_that_gives_the_least(folder, tmp_path):
    path = tmp_path / "out.gguf"
    least = int(re.search(r"--fit (\d+)", failure("convert", folder, path, "--fit", "100kB"))[1])
    assert "does not fit" in failure("convert", folder, path, "--fit", least - 1)
    notes = notes_of("convert", folder, path, "--fit", least)
    assert "sensitivities_assumed" in notes
    assert path.stat().st_size == least
    assert run_json("inspect", path)["metadata"]["general.file_type"] == (
        gguf.LlamaFileType.MOSTLY_IQ1_S
    )


def test_with_no_importance_matrix_an_outsize_neuron_is_kept(folder, tmp_path):
    """Its column of the next matrix is rounded with far less error than the others."""
    model = shutil.copytree(folder, tmp_path / "model")
    state = anyweights.load(model, framework="numpy", dtype="f32")
    for feeder in ("gate", "up"):
        state[f"model.layers.0.mlp.{feeder}_proj.weight"][7] *= 5
    anyweights.save(state, model / "model.safetensors")
    name = "blk.0.ffn_down.weight"
    run("convert", model, tmp_path / "m.gguf", "--fit", 8, "--tensor-type", f"{name}=Q3_K")
    rounded = anyweights.load(tmp_path / "m.gguf", framework="numpy", dtype="f32")[name]
    errors = np.square(rounded - state["model.layers.0.mlp.down_proj.weight"]).mean(0)
    assert errors[7] < errors.mean() / 5


def test_with_no_importance_matrix_only_a_late_outsize_neuron_earns_more_bits(tmp_path):
    torch.manual_seed(0)
    model = make("llama", hidden_size=256, intermediate_size=256, num_hidden_layers=9)
    for layer in (1, 7):
        mlp = model.model.layers[layer].mlp
        mlp.gate_proj.weight.data[7] *= 3
        mlp.up_proj.weight.data[7] *= 3
    run("convert", saved_model(model, tmp_path / "model"), tmp_path / "m.gguf", "--fit", 3)
    tensors = gguf.GGUFReader(tmp_path / "m.gguf").tensors
    for role in ("gate", "up"):
        size = {int(t.name.split(".")[1]): t.n_bytes for t in tensors if f"ffn_{role}" in t.name}
        assert size[7] > 1.15 * size[6]
        assert size[1] < 1.15 * size[2]


def test_with_room_for_all_nothing_is_lost(folder, tmp_path):
    assert run_json("convert", folder, tmp_path / "out.gguf", "--fit", "1GB")["predicted_kl"] == 0
    run("diff", folder, tmp_path / "out.gguf")


@pytest.mark.parametrize("has_matrix", [True, False])
def test_the_bytes_depend_on_neither_threads_nor_instructions(
    folder, measured, tmp_path, has_matrix
):
    measured = measured if has_matrix else ()
    results = set()
    for isa, threads in [("baseline", 2), ("avx2", 1), ("avx512", 7)]:
        flags = ("--fit", "3.6", *measured, "--threads", threads, "--force")
        run(
            "convert", folder, tmp_path / "m.gguf", *flags, env=os.environ | {"ANYWEIGHTS_ISA": isa}
        )
        results.add((tmp_path / "m.gguf").read_bytes())
    assert len(results) == 1


def test_experts_and_rows_that_are_no_whole_blocks_fit_and_run(tmp_path):
    model = make("mixtral", intermediate_size=256)
    folder = saved_model(model, tmp_path / "model")
    (tmp_path / "text").write_text(TEXT)
    calibrate(folder, tmp_path / "text", tmp_path / "imatrix")
    path = to_gguf(folder, "--fit", "7bpw", "--imatrix", tmp_path / "imatrix")
    assert types_of(path)["blk.0.ffn_gate_inp.weight"] == "F32"
    assert_runs_as(path, model, tolerance=0.3)


def test_a_huge_value_in_a_row_that_was_not_sampled_is_kept_within_the_size(tmp_path):
    random = np.random.default_rng(0)
    tensors = {name: random.normal(size=(512, 256)).astype(np.float32) for name in "ab"}
    tensors["a"][0, 0] = 1e30
    safetensors.numpy.save_file(tensors, source := tmp_path / "in.safetensors")
    assert "kept_as_f32" in notes_of("convert", source, path := tmp_path / "m.gguf", "--fit", 18)
    assert types_of(path)["a"] == "F32" and path.stat().st_size <= 18 * 2 * 512 * 256 / 8
    assert "does not fit" in failure("convert", source, tmp_path / "small.gguf", "--fit", 4)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("sensitivity", lambda values: -values),
        ("sensitivity", lambda values: values[:, 1:]),
        ("variance", lambda values: values * np.nan),
        ("correlation", lambda values: values * 0 - 1),
        ("correlation", lambda values: values[1:]),
    ],
)
def test_damaged_figures_are_refused(kind, change, folder, measured, tmp_path):
    figures = anyweights.load(measured[1], framework="numpy")
    name = f"blk.0.attn_v.weight.{kind}.v1"
    anyweights.save(figures | {name: change(figures[name])}, bad := tmp_path / "bad.gguf")
    message = failure("convert", folder, tmp_path / "out.gguf", "--fit", 4, "--imatrix", bad)
    assert "bad.gguf" in message and "blk.0.attn_v.weight" in message
    assert list(tmp_path.iterdir()) == [bad]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("out.gguf --fit 4 --quantize Q4_0", "--quantize"),
        ("out.gguf --fit 4 --dtype f16", "--dtype"),
        ("out.gguf --fit 4 --pure", "--pure"),
        ("out.gguf --fit large", "4.5bpw"),
        ("out.gguf --fit 0", "4.5bpw"),
        ("out.safetensors --fit 4", ".gguf"),
        ("out/ --fit 4 --quantize W4A16", "--fit"),
    ],
)
def test_flags_that_cannot_be_followed(flags, named, folder, tmp_path):
    assert named in failure("convert", folder, *flags.split(), cwd=tmp_path)
