"""Measuring what matters to a language model, for `imatrix` and `fit`.

This runs the model with transformers: `pip install anyweights[calibrate]`.
"""

import os
import pathlib
from collections.abc import Callable
from typing import Any

from anyweights import _core, _options
from anyweights._errors import UnsupportedError, UsageError
from anyweights._operations import ConvertReport
from anyweights._options import Path

__all__ = ["calibrate"]

TOKENS = 8192
CONTEXT = 512


def _chunks(folder: str, text: str, tokens: int, context: int) -> Any:
    """Evenly spread over the text. Each starts as the tokenizer starts a text."""
    import torch
    import transformers

    try:
        words = pathlib.Path(text).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{text} is not UTF-8 at byte {error.start}; save it as that.") from None
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    ids = tokenizer(words, verbose=False)["input_ids"]
    start = ids[:1] if tokenizer("")["input_ids"][:1] == [tokenizer.bos_token_id] else []
    ids = ids[len(start) :]
    length = min(context - len(start), tokens - len(start), len(ids))
    if length < 1:
        raise UsageError(f"{text} has no text to calibrate with.")
    chunks = torch.tensor(ids[: len(ids) // length * length]).view(-1, length)
    count = min(len(chunks), tokens // (length + len(start)))
    chunks = chunks[torch.arange(count) * len(chunks) // count]
    return torch.cat([torch.tensor(start, dtype=torch.long).expand(count, -1), chunks], 1)


def _model_class(folder: str, config: Any) -> Any:
    import transformers

    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    names = config.architectures or ["ForCausalLM"]
    if not names[0].endswith(("ForCausalLM", "LMHeadModel")):
        raise UnsupportedError(
            f"{folder} is a {names[0]!r}, which does not predict the next token; "
            "llama-imatrix makes an importance matrix for it."
        )
    return transformers.AutoModelForCausalLM


def _measure(model: Any, chunks: Any, progress: Callable[[int, int], None] | None) -> Any:
    import torch

    from anyweights.calibrate._sums import Recorder

    recorder = Recorder(model)
    generator = torch.Generator(model.device).manual_seed(0)
    for done, ids in enumerate(chunks.to(model.device), 1):
        with torch.enable_grad():
            with recorder:
                logits = model(input_ids=ids[None], use_cache=False).logits[0].float()
            # Under its own labels, squared gradients estimate the curvature of the KL divergence.
            chances = logits.detach().softmax(-1)
            if not chances.isfinite().all():
                raise UnsupportedError("the model's predictions are not finite; try dtype float32.")
            labels = torch.multinomial(chances, 1, generator=generator)[:, 0]
            torch.nn.functional.cross_entropy(logits, labels, reduction="sum").backward()
        if progress:
            progress(done, len(chunks))
    return recorder


def calibrate(
    model: Path,
    text: Path,
    output: Path,
    *,
    tokens: int = TOKENS,
    context: int = CONTEXT,
    device: str | None = None,
    dtype: Any = None,
    force: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> ConvertReport:
    """Runs the folder `model` on the file `text`, and writes an importance matrix to `output`.

    At most `tokens` tokens are used, in chunks of `context`. By default it runs in bfloat16 on a
    GPU if there is one, and else in float32. `progress` is told the chunks done, and their number.
    """
    folder, text = os.fsdecode(model), os.fsdecode(text)
    if min(tokens, context) < 2:
        raise UsageError("tokens and context must be at least 2.")
    if not os.path.isdir(folder):
        raise UsageError(f"{folder} is not a folder; give the one that has the config.json.")

    def write(shape: tuple[int, int], sums: Any, dry_run: bool) -> _core.ConvertReport:
        name = os.fsencode(os.path.basename(text))
        options = _options.writing(force=force, dry_run=dry_run)
        paths = os.fsencode(folder), os.fsencode(output)
        return _core.write_importance_matrix(*paths, name, *shape, sums, options)

    write((1, 1), [], dry_run=True)

    import torch
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    loader = _model_class(folder, config)
    context = min(context, getattr(config.get_text_config(), "max_position_embeddings", context))
    chunks = _chunks(folder, text, tokens, context)
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise UsageError(f"cannot run on the device {device!r}: {error}") from None
    dtype = _options.dtype_name(dtype or ("float32" if device == "cpu" else "bfloat16"))
    if dtype not in ("float32", "bfloat16"):
        raise UsageError(f"dtype must be 'float32' or 'bfloat16', not {dtype!r}.")
    loaded = loader.from_pretrained(
        folder, dtype=dtype, experts_implementation="eager", trust_remote_code=False
    )
    recorder = _measure(loaded.to(device).eval().requires_grad_(False), chunks, progress)
    return ConvertReport(**write(chunks.shape, recorder.take_sums(), dry_run=False).fields())
