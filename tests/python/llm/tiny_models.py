"""Tiny random models and tokenizers, as transformers saves them."""

import functools
import json

import tokenizers
import torch
import transformers
from support import run
from tokenizers import pre_tokenizers, trainers

TEXT = "The quick brown fox jumps over the lazy dog, and then it's 42 miles to the sea. "
VOCABULARY = 320

SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = {**SIZES, "intermediate_size": 96, "num_key_value_heads": 2}
GEMMA = {**DECODER, "head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 7}
EXPERTS = {**DECODER, "num_local_experts": 11, "num_experts_per_tok": 3}
USUAL = {
    "llama": DECODER,
    "mistral": {**DECODER, "head_dim": 32, "sliding_window": None},
    "mixtral": EXPERTS,
    "qwen2": DECODER,
    "qwen3": {**DECODER, "head_dim": 32},
    "qwen3_moe": {**EXPERTS, "moe_intermediate_size": 32, "norm_topk_prob": True},
    "gemma": {**DECODER, "head_dim": 32},
    "gemma2": {**GEMMA, "attn_logit_softcapping": 3.0, "final_logit_softcapping": 5.0},
    "gemma3_text": {**GEMMA, "num_hidden_layers": 7},
    "phi3": DECODER,
    "gpt2": SIZES,
    "bert": {**SIZES, "intermediate_size": 96},
}


@functools.cache
def byte_pairs():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=280,
        initial_alphabet=alphabet,
        special_tokens=["<s>", "</s>"],
        show_progress=False,
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    return tokenizer


def make(model_type, **changes):
    """Its weights are large and its norms uneven, so that any mistake shows in the logits."""
    ids = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    usual = {"vocab_size": VOCABULARY, "max_position_embeddings": 256, **ids, **USUAL[model_type]}
    config = transformers.AutoConfig.for_model(model_type, **{**usual, **changes})
    auto = transformers.AutoModel if model_type == "bert" else transformers.AutoModelForCausalLM
    model = auto.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * config.hidden_size**-0.5 * 1.5
    return model


def saved_model(model, folder, **options):
    model.save_pretrained(folder, **options)
    transformers.PreTrainedTokenizerFast(tokenizer_object=byte_pairs()).save_pretrained(folder)
    return folder


def edit_json(path, change=None, **fields):
    content = json.loads(path.read_text()) if path.exists() else {}
    if change:
        change(content)
    path.write_text(json.dumps(content | fields))


def to_gguf(folder, *flags):
    run("convert", folder, folder.with_suffix(".gguf"), "--force", *flags)
    return folder.with_suffix(".gguf")


def output_of(model, ids):
    with torch.no_grad():
        output = model(torch.tensor([ids]))
    return (output.logits[0, -1] if "logits" in output else output[0].flatten()).float().numpy()
