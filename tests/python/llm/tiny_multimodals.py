"""Tiny random models that see, and how llama.cpp frames a picture for each."""

from collections.abc import Callable
from typing import NamedTuple

import tokenizers
import torch
import transformers
from tiny_families import DECODER, QWEN3_VL, QWEN_EXPERTS, rope
from tiny_models import byte_pairs, perturbed, settings_of

MARKS = [
    "<image>", "<|vision_start|>", "<|vision_end|>", "<start_of_image>", "<end_of_image>",
    "<|image>", "<image|>", "[IMG_BREAK]", "[IMG_END]",
    "<fake_token_around_image>", "<global-img>", "<row_1_col_1>", "\n\n",
]  # fmt: skip
COLOURS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.25]}
SIZES = {"hidden_size": 48, "intermediate_size": 80, "patch_size": 4}
TOWER = {**SIZES, "num_hidden_layers": 2, "num_attention_heads": 3}
QWEN = {**SIZES, "depth": 3, "num_heads": 3, "out_hidden_size": 64}
QWEN35 = {**QWEN, "num_position_embeddings": 64}
QWEN3 = {**QWEN35, "deepstack_visual_indexes": [0, 2]}


def tokenizer():
    marked = tokenizers.Tokenizer.from_str(byte_pairs().to_str())
    marked.add_special_tokens(MARKS)
    return marked


def ids(**marks):
    return {field: tokenizer().token_to_id(mark) for field, mark in marks.items()}


class Multimodal(NamedTuple):
    text_type: str
    text: dict
    vision: dict
    own: dict
    processor: Callable
    size: tuple
    """Of a picture that neither side scales, as its width and height."""
    framed: str


def qwen(text_type, text, vision, size=(32, 32)):
    def processor():
        limits = {"shortest_edge": 64, "longest_edge": 1 << 20}
        return transformers.Qwen2VLImageProcessorPil(patch_size=4, size=limits, **COLOURS)

    own = ids(
        image_token_id="<image>",
        vision_start_token_id="<|vision_start|>",
        vision_end_token_id="<|vision_end|>",
    )
    framed = "<|vision_start|>" + "<image>" * (size[0] * size[1] // 64) + "<|vision_end|>"
    return Multimodal(text_type, text, vision, own, processor, size, framed)


def idefics(kind):
    def processor():
        edge = {"longest_edge": 24}
        return getattr(transformers, kind)(size=edge, max_image_size=edge, **COLOURS)

    around, whole = "<fake_token_around_image>", "<image>" * 4
    framed = f"{around}<row_1_col_1>{whole}\n\n{around}<global-img>{whole}{around}"
    own = {"scale_factor": 3, **ids(image_token_id="<image>")}
    return Multimodal("llama", {}, {**TOWER, "image_size": 24}, own, processor, (24, 24), framed)


MULTIMODALS = {
    "qwen3_5": qwen("qwen3_5_text", {}, QWEN35),
    "qwen3_5_moe": qwen("qwen3_5_moe_text", {}, QWEN35),
    "qwen3_vl": qwen("qwen3_vl_text", QWEN3_VL, QWEN3),
    "qwen3_vl_moe": qwen("qwen3_vl_moe_text", QWEN3_VL | QWEN_EXPERTS, QWEN3),
    "qwen2_5_vl": qwen(
        "qwen2_5_vl_text",
        DECODER | rope(mrope_section=[2, 3, 3]),
        {**QWEN, "fullatt_block_indexes": [1]},
        size=(136, 16),
    ),
    "gemma3": Multimodal(
        "gemma3_text",
        {"sliding_window": 64},
        {**TOWER, "image_size": 24, "vision_use_head": False},
        {"mm_tokens_per_image": 9, **ids(image_token_index="<image>")},
        lambda: transformers.Gemma3ImageProcessorPil(size={"height": 24, "width": 24}, **COLOURS),
        (24, 24),
        "<start_of_image>" + "<image>" * 9 + "<end_of_image>",
    ),
    "gemma4": Multimodal(
        "gemma4_text",
        {"sliding_window": 64, "use_bidirectional_attention": "vision", "pad_token_id": 0},
        {
            **TOWER, "num_key_value_heads": 3, "head_dim": 16, "position_embedding_size": 40,
            "use_clipped_linears": True, "standardize": True, "pooling_kernel_size": 2,
        },
        ids(image_token_id="<image>"),
        lambda: transformers.Gemma4ImageProcessorPil(
            patch_size=4, pooling_kernel_size=2, max_soft_tokens=70, do_resize=False
        ),
        (32, 24),
        "<|image>" + "<image>" * 12 + "<image|>",
    ),
    "idefics3": idefics("Idefics3ImageProcessorPil"),
    "smolvlm": idefics("SmolVLMImageProcessorPil"),
    "mistral3": Multimodal(
        "ministral3",
        {},
        {**TOWER, "image_size": 64, "hidden_act": "silu"},
        {"multimodal_projector_bias": True, **ids(image_token_index="<image>")},
        lambda: transformers.PixtralImageProcessorPil(patch_size=8, **COLOURS),
        (32, 24),
        "[IMG_BREAK]".join(["<image>" * 4] * 3) + "[IMG_END]",
    ),
}  # fmt: skip


def suit_gemma4_to_llama_cpp(model):
    for name, bound in model.named_buffers():
        if name.endswith(("put_min", "put_max")):
            # llama.cpp clamps in place, so layers that take one input must agree on its bounds.
            size = 1.4 if "input" in name else torch.rand(()) + 1
            bound.copy_(size * (-1 if name.endswith("min") else 1.2))
    # b9222 has the last norm on the wrong side of this. That does not show if it keeps lengths.
    projection = model.model.embed_vision.embedding_projection.weight.data
    torch.nn.init.orthogonal_(projection, gain=(projection.shape[0] / projection.shape[1]) ** 0.5)


def config_of(model_type):
    case = MULTIMODALS[model_type]
    text = settings_of(case.text_type, **case.text) | {"model_type": case.text_type}
    return transformers.AutoConfig.for_model(
        model_type, text_config=text, vision_config=dict(case.vision), **case.own
    )


def saved_multimodal(model_type, folder):
    auto = transformers.AutoModelForImageTextToText
    model = perturbed(auto.from_config(config_of(model_type), attn_implementation="eager"))
    if model_type == "gemma4":
        suit_gemma4_to_llama_cpp(model)
    model.save_pretrained(folder)
    MULTIMODALS[model_type].processor().save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer()).save_pretrained(folder)
    return model
