"""`merge` with flags, and with the recipes that mergekit runs too."""

import copy
import json
import os

import anyweights
import pytest
import torch
import transformers
import yaml
from adapted import IDS, adapted, assert_close, loaded, stirred
from llm.tiny_models import make, output_of, saved_model, to_gguf
from support import assert_same, failure, notes_of, run, run_json, saved

LARGE = "model.embed_tokens.weight"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A folder with base/, and with a/, b/ and c/ that were tuned from it."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("models")
    base = make("llama", num_hidden_layers=4, vocab_size=280)
    saved_model(base, folder / "base")
    for name, shard in (("a", "1GB"), ("b", "100KB"), ("c", "1GB")):
        saved_model(stirred(copy.deepcopy(base), 0.05), folder / name, max_shard_size=shard)
    return folder


@pytest.fixture(autouse=True)
def among_the_models(models, monkeypatch):
    monkeypatch.chdir(models)


def ours(folder, recipe, *flags):
    (folder / "recipe.yml").write_text(recipe)
    run("merge", folder / "recipe.yml", "--output", f"{folder}/ours/", "--force", *flags)
    return loaded(folder / "ours")


def mergekits(folder, recipe):
    from mergekit.config import MergeConfiguration
    from mergekit.merge import MergeOptions, run_merge

    config = MergeConfiguration.model_validate(yaml.safe_load(recipe) | {"dtype": "float32"})
    options = MergeOptions(quiet=True, random_seed=0, write_model_card=False)
    run_merge(config, str(folder / "theirs"), options)
    return anyweights.load(folder / "theirs")


TWO = "models: [{model: a, parameters: {weight: 0.7}}, {model: b, parameters: {weight: 0.6}}]\n"
RECIPES = {
    "linear": TWO + "merge_method: linear",
    "linear, not normalized": TWO + "merge_method: linear\nparameters: {normalize: false}",
    "task_arithmetic": TWO + "merge_method: task_arithmetic\nbase_model: base\n"
    "parameters: {lambda: 0.8, normalize: true}",
    "ties": """
        merge_method: ties
        base_model: base
        tokenizer_source: union
        parameters: {int8_mask: true, density: 0.6}
        models:
          - model: base
          - model: a
            parameters: {density: [1, 0.7, 0.1], weight: 1.0}
          - model: b
            parameters: {weight: [0, 0.3, 0.7, 1]}
          - model: c
            parameters:
              density: 0.33
              weight:
                - {filter: mlp, value: -0.5}
                - value: 0.2
    """,
    "slerp": """
        merge_method: slerp
        base_model: b
        slices:
          - sources: [{model: a, layer_range: [0, 4]}, {model: b, layer_range: [0, 4]}]
        parameters:
          t:
            - {filter: self_attn, value: [0, 0.5, 0.3, 0.7, 1]}
            - {filter: mlp, value: [1, 0.5, 0.7, 0.3, 0]}
            - value: 0.4
    """,
    "slices": """
        merge_method: linear
        slices:
          - sources: [{model: a, layer_range: [0, 3]}, {model: b, layer_range: [1, 4]}]
            parameters: {weight: 1}
          - sources:
              - {model: a, layer_range: [1, 2], parameters: {weight: [9, 2]}}
              - {model: c, layer_range: [3, 4]}
        parameters: {weight: 3}
    """,
}
STACKED = """
    merge_method: passthrough
    slices:
      - sources: [{model: a, layer_range: [0, 3]}]
      - sources:
          - model: a
            layer_range: [1, 3]
            parameters: {scale: [{filter: o_proj, value: 0}, {value: 1}]}
      - sources: [{model: b, layer_range: [2, 4]}]
"""


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_gives_what_mergekit_gives(tmp_path, name):
    assert_close(ours(tmp_path, RECIPES[name]).state_dict(), mergekits(tmp_path, RECIPES[name]))


def test_passthrough_renumbers_layers_and_does_not_tie_those_that_repeat(tmp_path):
    assert_same(ours(tmp_path, STACKED).state_dict(), mergekits(tmp_path, STACKED))
    assert "aliases" not in str(anyweights.open(tmp_path / "ours").metadata)


def test_each_layer_keeps_its_kind_in_the_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        saved_model(make("gemma2", num_hidden_layers=4), tmp_path / name)
    model = ours(tmp_path, STACKED)
    assert "".join(kind[0] for kind in model.config.layer_types) == "sfsfssf"
    assert output_of(model, IDS).shape == (320,)


@pytest.mark.parametrize("method", ["dare_linear", "dare_ties"])
def test_dare_has_the_statistics_of_mergekits(tmp_path, method):
    recipe = TWO + f"merge_method: {method}\nbase_model: base\nparameters: {{density: 0.3}}"
    base, a = anyweights.load("base"), anyweights.load("a")

    def statistics(weights):
        delta = torch.cat([(weights[name] - base[name]).flatten() for name in base])
        of_a = torch.cat([(a[name] - base[name]).flatten() for name in base])
        found = (delta == 0).float().mean(), delta.std(), delta.abs().mean(), delta @ of_a
        return [float(value) for value in found]

    found, expected = ours(tmp_path, recipe).state_dict(), mergekits(tmp_path, recipe)
    assert statistics(found) == pytest.approx(statistics(expected), rel=0.02)
    assert not torch.equal(ours(tmp_path, recipe, "--seed", 1).state_dict()[LARGE], found[LARGE])


def test_a_model_of_a_recipe_may_have_an_adapter(tmp_path):
    tuned = adapted(loaded("a"), tmp_path / "adapter").merge_and_unload().state_dict()
    recipe = f"merge_method: passthrough\nmodels: [{{model: a+{tmp_path}/adapter}}]\n"
    assert_close(ours(tmp_path, recipe).state_dict(), tuned)
    assert ours(tmp_path, recipe + "out_dtype: bfloat16").dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("flags", "recipe"),
    [
        ("--weights 0.7,0.6", RECIPES["linear"]),
        (
            "--method ties --base base --weights 0.7,0.6 --scale 2",
            TWO + "merge_method: ties\nbase_model: base\nparameters: {density: 0.5, lambda: 2}",
        ),
        (
            "--method slerp --weights 3,1",
            "models: [{model: a}, {model: b}]\nmerge_method: slerp\nbase_model: a\n"
            "parameters: {t: 0.25}",
        ),
    ],
)
def test_flags_do_what_a_recipe_does(tmp_path, flags, recipe):
    run("merge", "a", "b", "-o", f"{tmp_path}/out/", *flags.split())
    assert_same(anyweights.load(tmp_path / "out"), ours(tmp_path, recipe).state_dict())


def test_the_mean_of_a_folder_a_pickle_and_a_gguf(tmp_path):
    tuned = [stirred(make("llama", tie_word_embeddings=True)) for _ in range(3)]
    folder = saved_model(tuned[0], tmp_path / "folder", max_shard_size="100KB")
    gguf = to_gguf(saved_model(tuned[1], tmp_path / "other"))
    pickle = saved(tmp_path, tuned[2].state_dict())
    anyweights.merge([folder, gguf, pickle], tmp_path / "out", decay=0.5)
    a, b, c = (model.state_dict() for model in tuned)
    expected = {name: (a[name] + 2 * b[name] + 4 * c[name]) / 7 for name in a}
    assert_close(loaded(tmp_path / "out").state_dict(), expected)
    assert len(transformers.AutoTokenizer.from_pretrained(tmp_path / "out")) == 280
    (step,) = json.loads(anyweights.open(tmp_path / "out").metadata["anyweights.made_from.v1"])
    assert step["slices"][0]["models"][1] == {"model": "other.gguf", "weight": 0.5}


def test_training_checkpoints(tmp_path):
    mask = torch.tensor([-torch.inf, torch.finfo().min, 0.1])
    paths = []
    for step in range(1, 4):
        model = {"w": torch.full((3,), step**2, dtype=torch.bfloat16), "mask": mask}
        state = {"model": model | {"num_batches_tracked": torch.tensor(step)}, "epoch": step}
        state["optimizer"] = {"state": {0: {"exp_avg": torch.ones(step)}}}
        paths.append(saved(tmp_path, state, f"{step}.pt"))
    expected = {"w": torch.full((3,), 14 / 3).bfloat16(), "mask": mask}
    expected["num_batches_tracked"] = torch.tensor(3)
    out = tmp_path / "out.safetensors"
    assert "optimizer_left_out" in notes_of("merge", *paths, "-o", out)
    assert_same(anyweights.load(out, root="model"), expected)
    anyweights.merge(paths[1:], out, "ties", base=paths[0], root="model", force=True)
    assert torch.equal(anyweights.load(out)["mask"], mask)
    assert anyweights.load(out)["num_batches_tracked"] == 3


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Each has one tensor of several chunks, in BF16, so that many magnitudes are equal."""
    folder, base = tmp_path_factory.mktemp("large"), torch.randn(1501, 1703)
    tuned = [base + 0.05 * torch.randn_like(base) for _ in "ab"] + [base]
    return [saved(folder, {"w": w.bfloat16()}, f"{i}.pt") for i, w in enumerate(tuned)]


@pytest.mark.parametrize("method", ["slerp", "ties", "dare_ties"])
def test_the_bytes_are_the_same_on_any_cpu_and_threads(large, tmp_path, method):
    flags = ["--method", method, "--dtype", "f32"] + ["--base", large[2]] * (method != "slerp")
    found = set()
    for isa, threads in (("baseline", 1), ("avx2", 3), ("avx512", 16)):
        out, environment = tmp_path / f"{isa}.safetensors", os.environ | {"ANYWEIGHTS_ISA": isa}
        run("merge", *large[:2], "-o", out, *flags, "--threads", threads, env=environment)
        found.add(out.read_bytes())
    assert len(found) == 1


def test_ties_keeps_the_largest_and_its_share_of_those_that_are_equal(large, tmp_path):
    out = tmp_path / "out.safetensors"
    anyweights.merge(large[:1], out, "ties", base=large[2], density=0.2)
    tuned, base = (anyweights.load(path)["w"].float() for path in large[::2])
    kept, size = anyweights.load(out)["w"] != base, (tuned - base).abs()
    assert size[kept].min() == size[~kept].max()
    assert kept.float().mean() == pytest.approx(0.2, rel=0.002)


def test_it_composes_with_quantizing_adapters_and_quantized_inputs(tmp_path):
    run("convert", "b", f"{tmp_path}/small/", "--quantize", "W8A16")
    adapted(loaded("a"), tmp_path / "adapter")
    flags = ["--lora", tmp_path / "adapter", "--quantize", "Q8_0"]
    run("merge", "a", tmp_path / "small", "-o", tmp_path / "once.gguf", *flags)
    run("merge", "a", tmp_path / "small", "-o", f"{tmp_path}/mean/")
    assert run_json("diff", "a", tmp_path / "mean", status=1)["relative_error"] < 0.2
    run("diff", tmp_path / "once.gguf", to_gguf(tmp_path / "mean", *flags))
    steps = run_json("inspect", tmp_path / "once.gguf")["metadata"]["anyweights.made_from.v1"]
    assert len(json.loads(steps)) == 2


def test_a_team_writes_the_same(tmp_path, monkeypatch):
    from test_teams import assert_finishes_as_one_process

    monkeypatch.setattr(anyweights, "convert", anyweights.merge)
    options = {"method": "dare_ties", "base": "base", "max_shard_size": "100KB"}
    assert_finishes_as_one_process(["a", "b"], tmp_path / "out", **options)


def test_every_difference_is_listed_before_anything_is_written(tmp_path):
    same = {f"same{i}": torch.ones(2) for i in range(3)}
    a = {f"a{i}": torch.ones(2) for i in range(12)} | {"w": torch.ones(2), "n": torch.ones(1)}
    b = {"b": torch.ones(2), "w": torch.ones(3), "n": torch.ones(1).long()}
    paths = saved(tmp_path, a | same, "a.pt"), saved(tmp_path, b | same, "b.pt")
    said = failure("merge", *paths, "-o", tmp_path / "out.pt")
    assert all(f"'{name}'" in said for name in a | b)
    assert "same" not in said.replace(str(tmp_path), "")
    assert not (tmp_path / "out.pt").exists()


def test_both_sides_are_listed_where_no_name_is_shared(tmp_path):
    paths = [saved(tmp_path, {name: torch.ones(2)}, f"{name}.pt") for name in ("left", "right")]
    said = failure("merge", *paths, "-o", tmp_path / "out.pt")
    assert "'left'" in said
    assert "'right'" in said


def test_other_tokens_are_named_or_refused(tmp_path):
    run("convert", "b", f"{tmp_path}/b/")
    tokenizer = transformers.AutoTokenizer.from_pretrained("b")
    tokenizer.add_tokens(["<new>"])
    tokenizer.save_pretrained(tmp_path / "b")
    assert "tokenizers_differ" in notes_of("merge", "a", tmp_path / "b", "-o", f"{tmp_path}/out/")
    recipe = RECIPES["linear"].replace("model: b", f"model: {tmp_path}/b")
    (tmp_path / "r.yml").write_text(recipe + "\ntokenizer_source: union")
    assert "vocabularies" in failure("merge", tmp_path / "r.yml", "-o", f"{tmp_path}/new/")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("a", "two models"),
        ("a b --weights 1", "1 number for 2 models"),
        ("a b --weights 1,-1", "add up to 0"),
        ("a b --weights 1,nan", "finite"),
        ("a b --weights 1,1 --decay 0.5", "both"),
        ("a b --base base", "--base does nothing"),
        ("a b --density 0.5", "--density does nothing"),
        ("a b --method ties --base base --seed 1", "--seed does nothing"),
        ("a b --method ties --base base --density 2", "from 0 to 1"),
        ("a b --method ties", "--base"),
        ("a b --method tie", "did you mean 'ties'"),
        ("a b c --method slerp", "two models"),
        ("a b --salvage", "one model"),
        ("r.yml --method ties", "its own method"),
    ],
)
def test_a_flag_works_or_is_an_error(tmp_path, flags, words):
    assert words in failure("merge", *flags.split(), "-o", f"{tmp_path}/out/")


LAUGHS = "merge_method: linear\nparameters: {weight: &w [" + "1, " * 999 + "1]}\nmodels: [&m "
LAUGHS += (
    "{model: a, parameters: {weight: [&f {value: *w}" + ", *f" * 999 + "]}}" + ", *m" * 999 + "]"
)


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        (RECIPES["linear"] + "\nchat_template: chatml", "'chat_template' in line 3"),
        (RECIPES["linear"] + "\nparameters: {density: 0.5}", "'density'"),
        (RECIPES["linear"] + "\nmerge_method: ties", "twice"),
        (RECIPES["linear"] + "\n---\nmodels: []", "one YAML document"),
        (
            RECIPES["linear"].replace("model: a", "model: 'https://example.invalid/a'"),
            "not followed",
        ),
        (RECIPES["linear"].replace("0.7", "much"), "'much' is not a number"),
        (RECIPES["linear"].replace("0.7", "[{filter: mlp, value: 1}]"), "has no weight"),
        (TWO + "merge_method: della", "'della'"),
        (TWO + "merge_method: ties", "base_model"),
        (STACKED.replace("[2, 4]", "[2, 4000000000]"), "has no layer 4"),
        ("models: [", "not YAML"),
        (",", "one YAML document"),
        ("[" * 100_000, "not YAML"),
        (LAUGHS, "aliases"),
    ],
    ids=lambda text: text[-30:],
)
def test_what_a_recipe_cannot_do_is_named(tmp_path, recipe, words):
    (tmp_path / "r.yaml").write_text(recipe)
    assert words in failure("merge", tmp_path / "r.yaml", "-o", f"{tmp_path}/out/")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_as_windows_saves_it_beside_its_models(models, tmp_path, monkeypatch, encoding):
    expected = ours(tmp_path, RECIPES["ties"]).state_dict()
    (models / "R.YML").write_text("# größer\n" + RECIPES["ties"], encoding, newline="\r\n")
    monkeypatch.chdir(tmp_path)
    anyweights.merge(models / "R.YML", "out")
    assert_same(anyweights.load("out"), expected)
