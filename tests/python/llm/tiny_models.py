"""Tiny random models and tokenizers, as transformers saves them."""

import copy
import functools
import json

import tokenizers
import torch
import transformers
from llm.tiny_families import ENCODERS, USUAL
from support import run
from tokenizers import pre_tokenizers, trainers

TEXT = "The quick brown fox jumps over the lazy dog, and then it's 42 miles to the sea. "
VOCABULARY = 320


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


def settings_of(model_type, **changes):
    ids = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    usual = {"vocab_size": VOCABULARY, "max_position_embeddings": 256, **ids}
    return copy.deepcopy(usual | USUAL.get(model_type, {}) | changes)


# These have nothing else that scales their attention, and Gemma 3n has 25 layers. They would blow
# the rounding of llama.cpp up to the size of the logits.
DAMPED = {"gemma3n_text": ("post_", "q_norm"), "t5": (".q.",)}


def perturbed(model):
    """Large weights, and uneven norms and biases, so that any mistake shows in the logits."""
    config = model.config.get_text_config()
    for name, tensor in {t.data_ptr(): (n, t) for n, t in model.state_dict().items()}.values():
        tensor += torch.randn_like(tensor) * config.hidden_size**-0.5 * 1.5
        tensor *= 0.2 if any(part in name for part in DAMPED.get(config.model_type, ())) else 1
    return model.eval()


def make(model_type, auto=None, **changes):
    config = transformers.AutoConfig.for_model(model_type, **settings_of(model_type, **changes))
    usual = {"t5": "AutoModelForSeq2SeqLM"} | dict.fromkeys(ENCODERS, "AutoModel")
    auto = getattr(transformers, auto or usual.get(model_type, "AutoModelForCausalLM"))
    return perturbed(auto.from_config(config, attn_implementation="eager"))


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
