"""A model of transformers beside its GGUF, and beside what comes back from that."""

import numpy as np
import torch
from llama_cpp import evaluate
from support import run
from tiny_models import TEXT, output_of

BY_TOKEN = ("--embedding", "--pooling", "none", "--embd-normalize", -1)


def assert_close(found, expected, tolerance):
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    assert error < tolerance, f"the relative error is {error:.2g}"


def assert_runs_as(path, model, *flags, text=TEXT, tolerance=3e-3):
    """The tolerance is for llama.cpp's tables of GELU, which are in F16."""
    embeds = () if model.can_generate() else BY_TOKEN
    ids, found = evaluate(path, text, "-c", 256, *embeds, *flags)
    assert len(ids) > 20
    assert_close(found, output_of(model, ids), tolerance)


def restored(path, model, *flags, kind=None):
    """What transformers loads from the way back, which has the weights of `model`."""
    folder = path.with_name("back")
    run("convert", path, f"{folder}/", *flags)
    back, report = (kind or type(model)).from_pretrained(
        folder, attn_implementation="eager", output_loading_info=True
    )
    assert back.config.architectures == [type(back).__name__]
    assert not report["unexpected_keys"]
    assert all(name.startswith("pooler.") for name in report["missing_keys"])
    if kind is None:
        found = back.state_dict()
        for name, tensor in model.state_dict().items():
            # RoBERTa's positions start after the id of its padding.
            skips = "roberta" in model.config.model_type and "position_embeddings" in name
            used = np.s_[model.config.pad_token_id + 1 :] if skips else ...
            if name not in report["missing_keys"]:
                torch.testing.assert_close(found[name][used], tensor[used], rtol=1e-6, atol=3e-7)
    return back
