"""Folders of several networks, and of several variants. Their own libraries write and run them."""

import json
import shutil

import anyweights
import diffusers
import pytest
import torch
import transformers
from llm.tiny_models import edit_json, make, saved_model
from support import assert_same, failure, flip_a_bit_of, notes_of, run, run_json
from tiny_pipeline import make_pipeline

NETWORKS = ("text_encoder", "unet", "vae")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A Stable Diffusion pipeline in F32, with its FP16 variant beside it."""
    torch.manual_seed(0)
    pipeline = make_pipeline()
    folder = tmp_path_factory.mktemp("pipeline")
    pipeline.save_pretrained(folder)
    pipeline.to(torch.float16).save_pretrained(folder, variant="fp16")
    return folder


@pytest.fixture
def pipe(original, tmp_path):
    ignored = shutil.ignore_patterns("*.fp16.*")
    return shutil.copytree(original, tmp_path / "pipe", ignore=ignored)


def loaded(folder, **options):
    return diffusers.DiffusionPipeline.from_pretrained(folder, **options)


def weights_of(pipeline):
    states = {part: getattr(pipeline, part).state_dict() for part in NETWORKS}
    return {f"{part}/{name}": w for part, state in states.items() for name, w in state.items()}


def picture_by(pipeline):
    chance = torch.Generator().manual_seed(0)
    return pipeline.to(torch.float32)(
        "a", num_inference_steps=2, generator=chance, output_type="pt"
    )[0]


def test_a_pipeline_opens_whole(pipe):
    assert_same(anyweights.load(pipe), weights_of(loaded(pipe, torch_dtype=torch.float32)))
    found = run_json("inspect", pipe)
    assert found["architecture"] == "StableDiffusionPipeline"
    assert (len(found["parts"]), found["note_codes"]) == (3, [])


@pytest.mark.parametrize("flags", [[], ["--max-shard-size", "10KB"], ["--to", "pytorch"]])
def test_a_converted_pipeline_draws_what_the_librarys_own_cast_draws(original, pipe, flags):
    out = pipe.with_name("out")
    run("convert", pipe, f"{out}/", "--dtype", "f16", *flags)
    assert {t["dtype"] for t in run_json("inspect", out)["tensors"]} == {"F16"}
    assert torch.equal(picture_by(loaded(out)), picture_by(loaded(original, variant="fp16")))


def test_a_pipeline_converts_in_place(original, pipe):
    run("convert", pipe, pipe, "--dtype", "f16", "--force")
    run("diff", pipe, original, "--variant", "fp16")


def test_one_part_is_a_model_of_its_own(pipe, tmp_path):
    run("convert", pipe, f"{tmp_path}/unet/", "--root", "unet")
    unet = diffusers.UNet2DConditionModel.from_pretrained(tmp_path / "unet")
    assert_same(unet.state_dict(), loaded(pipe).unet.state_dict())


def test_a_part_that_is_missing_or_damaged_is_noticed(pipe):
    weight = anyweights.load(pipe)["vae/decoder.conv_in.weight"]
    run("convert", pipe, pipe, "--checksum", "--force")
    flip_a_bit_of(pipe / "vae/diffusion_pytorch_model.safetensors", weight)
    assert "vae/decoder.conv_in.weight" in run("verify", pipe, status=1).stdout
    shutil.rmtree(pipe / "vae")
    assert "'vae/'" in notes_of("inspect", pipe)["parts_missing"]


def test_the_list_of_parts_leads_nowhere_else(pipe, tmp_path):
    shutil.move(pipe / "vae", tmp_path / "outside")
    edit_json(pipe / "model_index.json", **{"../outside": ["diffusers", "AutoencoderKL"]})
    assert not any("outside" in tensor["name"] for tensor in run_json("inspect", pipe)["tensors"])


def test_a_variant_is_chosen_and_the_other_is_named(original):
    assert "--variant fp16" in notes_of("inspect", original / "unet")["other_variants"]
    with pytest.warns(anyweights.LossWarning, match="did not read"):
        found = anyweights.load(original, variant="fp16")
    assert_same(found, weights_of(loaded(original, variant="fp16").to(torch.float16)))
    assert "it has 'fp16'" in failure("inspect", original, "--variant", "bf16")
    one_file = original / "unet/diffusion_pytorch_model.safetensors"
    assert "variant" in failure("inspect", one_file, "--variant", "fp16")


@pytest.mark.parametrize("options", [{}, {"max_shard_size": "100KB"}])
def test_a_folder_with_only_a_variant_converts_to_one_that_loads(tmp_path, options):
    model = make("llama")
    saved_model(model, tmp_path / "in", variant="ema", **options)
    run("convert", tmp_path / "in", f"{tmp_path}/out/")
    found = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert_same(found.state_dict(), model.state_dict())


@pytest.fixture
def embedder(tmp_path):
    from sentence_transformers import SentenceTransformer, models

    make("bert").save_pretrained(tmp_path / "bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abc"]
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    tokenizer.save_pretrained(tmp_path / "bert")
    modules = [models.Transformer(str(tmp_path / "bert")), models.Pooling(64), models.Dense(64, 16)]
    SentenceTransformer(modules=modules).save(str(tmp_path / "embedder"), create_model_card=False)
    return tmp_path / "embedder"


def test_a_sentence_transformer_keeps_its_projection(embedder, tmp_path):
    from sentence_transformers import SentenceTransformer

    assert "2_Dense/linear.weight" in anyweights.load(embedder)
    run("convert", embedder, f"{tmp_path}/out/", "--dtype", "f16")
    found, expected = (
        SentenceTransformer(str(folder)).half().float().encode(["a b c"])
        for folder in (tmp_path / "out", embedder)
    )
    assert found.shape == (1, 16)
    assert found.tolist() == expected.tolist()


def test_gguf_has_no_place_for_the_projection(embedder, tmp_path):
    assert "Dense" in failure("convert", embedder, tmp_path / "out.gguf")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_lists_of_parts_that_an_editor_has_saved(pipe, embedder, encoding):
    for path in (pipe / "model_index.json", embedder / "modules.json"):
        before = anyweights.digest(path.parent)
        text = json.dumps(json.loads(path.read_text()), indent="\t", sort_keys=True)
        path.write_text(text, encoding, newline="\r\n")
        assert anyweights.digest(path.parent) == before


def test_a_team_writes_a_pipeline_as_one_process_does(pipe, tmp_path):
    from test_teams import together

    options = {"dtype": "f16", "max_shard_size": "10KB"}
    reports = together(pipe, f"{tmp_path}/team/", **options)
    assert all(isinstance(report, anyweights.ConvertReport) for report in reports), reports
    anyweights.convert(pipe, f"{tmp_path}/alone/", **options)
    team, alone = (
        {path.relative_to(top): path.is_file() and path.read_bytes() for path in top.rglob("*")}
        for top in (tmp_path / "team", tmp_path / "alone")
    )
    assert team == alone
