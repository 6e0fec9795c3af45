"""A picture does to llama.cpp's logits what it does to those of transformers."""

import base64
import inspect
import io

import anyweights
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from comparing import assert_close, assert_runs_as, restored
from llama_cpp import PICTURE, llama, server, types_of
from PIL import Image, ImageDraw
from real_models import fetched
from support import failure, notes_of, run_json
from tiny_models import VOCABULARY, edit_json, make, output_of, perturbed, saved_model, settings_of
from tiny_multimodals import MULTIMODALS, TOWER, saved_multimodal, tokenizer

BEFORE, AFTER = "The fox ", " jumps"


def noise(size, seed):
    return Image.fromarray(
        np.random.default_rng(seed).integers(256, size=(*size[::-1], 3), dtype="B")
    )


def by_llama_cpp(post, picture):
    """The log-probabilities of the next token, and the length of the prompt."""
    picture.save(file := io.BytesIO(), "PNG")
    prompt = {
        "prompt_string": BEFORE + PICTURE + AFTER,
        "multimodal_data": [base64.b64encode(file.getvalue()).decode()],
    }
    # It reports nothing until it has made a whole character.
    letter = [[tokenizer().token_to_id("a"), 1000]]
    options = {"n_predict": 1, "n_probs": VOCABULARY, "cache_prompt": False, "logit_bias": letter}
    reply = post("/completion", prompt=prompt, **options)
    chances = sorted(reply["completion_probabilities"][0]["top_logprobs"], key=lambda c: c["id"])
    return np.array([chance["logprob"] for chance in chances]), reply["tokens_evaluated"]


def by_transformers(model, picture):
    case = MULTIMODALS[model.config.model_type]
    ids = torch.tensor([tokenizer().encode(BEFORE + case.framed + AFTER).ids])
    inputs = dict(case.processor()(images=[picture], return_tensors="pt"))
    if "pixel_attention_mask" in inputs:  # llama.cpp shows it as one square, and then as a whole.
        inputs = {"pixel_values": inputs["pixel_values"].repeat(1, 2, 1, 1, 1)}
    is_picture = (ids == tokenizer().token_to_id("<image>")).long()
    inputs |= {"token_type_ids": is_picture, "mm_token_type_ids": is_picture}
    taken = inspect.signature(model.forward).parameters
    with torch.no_grad():
        logits = model(ids, **{name: inputs[name] for name in inputs if name in taken}).logits
    return logits[0, -1].log_softmax(0).numpy(), ids.shape[1]


def converted(folder, *flags):
    text, tower = folder.with_name("model.gguf"), folder.with_name("mmproj.gguf")
    notes = notes_of("convert", folder, text, "--mmproj", tower, "--force", *flags)
    return text, tower, notes


@pytest.mark.parametrize("model_type", MULTIMODALS)
def test_a_picture_changes_the_logits_alike_and_the_tower_comes_back(model_type, tmp_path):
    folder = tmp_path / "model"
    model = saved_multimodal(model_type, folder)
    text, tower, notes = converted(folder)
    assert not {"tensors_left_out", "fields_not_understood"} & notes.keys()

    pictures = [noise(MULTIMODALS[model_type].size, seed) for seed in (1, 2)]
    with server(text, "--mmproj", tower, "--image-min-tokens", 1, "-c", 256, "-np", 1) as post:
        (first, length), (second, _) = (by_llama_cpp(post, picture) for picture in pictures)
    (one, expected_length), (other, _) = (by_transformers(model, picture) for picture in pictures)
    assert length == expected_length
    assert np.abs(one - other).max() > 0.02
    assert_close(first - second, one - other, 0.03)
    assert_close(first, one, 3e-3)

    assert run_json("diff", folder, text)["same"]
    assert run_json("diff", folder, tower)["same"]
    back = restored(text, model, "--mmproj", tower)
    assert_close(by_transformers(back, pictures[0])[0], one, 1e-4)


@pytest.mark.parametrize(
    ("model_type", "alone"),
    [
        ("qwen3_vl", "Qwen3ForCausalLM"),
        ("qwen3_vl_moe", "Qwen3MoeForCausalLM"),
        ("qwen2_5_vl", "Qwen2ForCausalLM"),
        ("qwen3_5", "Qwen3_5ForCausalLM"),
        ("gemma3", "Gemma3ForCausalLM"),
    ],
)
def test_without_the_flag_a_note_gives_it_and_the_text_model_stands_alone(
    model_type, alone, tmp_path
):
    model = saved_multimodal(model_type, tmp_path / "model")
    path = tmp_path / "model.gguf"
    assert "--mmproj FILE" in notes_of("convert", tmp_path / "model", path)["tensors_left_out"]
    assert_runs_as(path, model)
    back = restored(path, model, kind=getattr(transformers, alone))
    ids = list(range(5, 60))
    assert_close(output_of(back, ids), output_of(model, ids), 1e-4)


def test_the_tower_takes_a_floating_type_and_no_mix(tmp_path):
    saved_multimodal("gemma3", tmp_path / "model")
    text, tower, _ = converted(tmp_path / "model", "--quantize", "Q8_0")
    assert "Q8_0" in types_of(text).values()
    assert set(types_of(tower).values()) == {"F32"}
    anyweights.convert(tmp_path / "model", text, mmproj=tower, dtype="f16", force=True)
    types = types_of(tower)
    assert types["v.blk.0.attn_q.weight"] == "F16"
    assert types["v.patch_embd.weight"] == types["v.position_embd.weight"] == "F32"


def test_neither_file_is_written_unless_both_can_be(tmp_path):
    folder, text, tower = (tmp_path / name for name in ("model", "model.gguf", "mmproj.gguf"))
    saved_multimodal("idefics3", folder)
    assert "itself" in failure("convert", folder, text, "--mmproj", text)
    assert "--mmproj" in failure("convert", folder, tmp_path / "m.safetensors", "--mmproj", tower)
    tower.write_text("mine")
    assert "mmproj.gguf" in failure("convert", folder, text, "--mmproj", tower)
    assert tower.read_text() == "mine"
    tower.unlink()

    edit_json(folder / "preprocessor_config.json", rescale_factor=1.0)
    assert "rescale_factor" in failure("convert", folder, text, "--mmproj", tower)
    (folder / "preprocessor_config.json").unlink()
    assert "preprocessor_config.json" in failure("convert", folder, text, "--mmproj", tower)
    plain = saved_model(make("llama"), tmp_path / "plain")
    assert "no vision tower" in failure("convert", plain, text, "--mmproj", tower)
    assert sorted(tmp_path.iterdir()) == [folder, plain]


def test_llama_4_converts_but_for_its_tower(tmp_path):
    sizes = {"image_size": 8, "intermediate_size": 192, "projector_input_dim": 8}
    vision = TOWER | sizes | {"projector_output_dim": 8, "vision_output_dim": 8}
    config = transformers.Llama4Config(text_config=settings_of("llama4_text"), vision_config=vision)
    model = perturbed(transformers.Llama4ForConditionalGeneration(config))
    folder, path = saved_model(model, tmp_path / "model"), tmp_path / "model.gguf"
    assert "column" in failure("convert", folder, path, "--mmproj", tmp_path / "mmproj.gguf")
    assert "tensors_left_out" in notes_of("convert", folder, path)
    assert_runs_as(path, model)


def test_gemma_3n_converts_from_the_names_of_its_whole_model(tmp_path):
    """Its towers need timm, so the text model is put under the names that the whole gives it."""
    model = make("gemma3n_text")
    folder = saved_model(model, tmp_path / "model")
    state = {f"model.language_model.{name}": t for name, t in model.model.state_dict().items()}
    state |= {f"model.{part}.weight": torch.ones(2) for part in ("embed_vision", "audio_tower")}
    safetensors.torch.save_file(state, folder / "model.safetensors")
    transformers.Gemma3nConfig(text_config=model.config.to_dict()).save_pretrained(folder)
    path = tmp_path / "model.gguf"
    assert "vision tower" in failure("convert", folder, path, "--mmproj", tmp_path / "mmproj.gguf")
    assert "2 tensors" in notes_of("convert", folder, path)["tensors_left_out"]
    assert_runs_as(path, model)


def test_a_tower_of_another_model_is_refused_on_the_way_back(tmp_path):
    saved_multimodal("gemma3", tmp_path / "a" / "model")
    saved_multimodal("idefics3", tmp_path / "b" / "model")
    text, tower = converted(tmp_path / "a" / "model")[0], converted(tmp_path / "b" / "model")[1]
    assert "fits" in failure("convert", text, f"{tmp_path}/back/", "--mmproj", tower)
    assert "--mmproj" in failure("convert", tower, f"{tmp_path}/back/")


def test_the_first_files_of_qwen3_vl_have_their_experts_transposed(tmp_path):
    folder = tmp_path / "model"
    model = saved_multimodal("qwen3_vl_moe", folder)
    expected = converted(folder)[0].read_bytes()
    state = model.state_dict()
    state |= {
        name: t.transpose(1, 2).contiguous() for name, t in state.items() if ".experts." in name
    }
    model.save_pretrained(folder, state_dict=state, save_original_format=False)
    assert converted(folder)[0].read_bytes() == expected


def test_real_smolvlm_describes_a_picture(tmp_path):
    folder = fetched("HuggingFaceTB/SmolVLM-256M-Instruct", tmp_path)
    # One square and the whole, in the place of sixteen and the whole.
    edit_json(folder / "preprocessor_config.json", size={"longest_edge": 512})
    text, tower, notes = converted(folder, "--dtype", "f16")
    assert notes == {}
    picture = Image.new("RGB", (512, 512), "white")
    ImageDraw.Draw(picture).ellipse((100, 100, 412, 412), "red")
    picture.save(tmp_path / "picture.png")
    flags = ("--image", tmp_path / "picture.png", "--temp", 0, "-n", 24, "-c", 1024, "--no-warmup")
    answer = llama("mtmd-cli", "-m", text, "--mmproj", tower, "-p", "Describe the image.", *flags)
    assert "red circle" in answer.lower()
