"""Whether each scheme's own engine loads a real model as we write it, and still knows a fact."""

import shutil
from pathlib import Path

import torch
import transformers

from bench.llama import output_of
from bench.measure import PROGRAM, Report

PROMPT, ANSWER = "The capital of France is", " Paris"
BY_TRANSFORMERS = "FP8_DYNAMIC FP8_BLOCK W8A8 W8A16 W4A16 NVFP4A16 MXFP4A16 NF4"
BY_MLX = "MLX_3 MLX_4 MLX_8"


def by_transformers(folder: Path) -> str:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, device_map="cpu")
    with torch.no_grad():
        logits = model(**tokenizer(PROMPT, return_tensors="pt")).logits
    return str(tokenizer.decode(logits[0, -1].argmax()))


def by_mlx(folder: Path) -> str:
    import mlx.core as mx
    import mlx_lm

    model, tokenizer, *_ = mlx_lm.load(str(folder))
    logits = model(mx.array([tokenizer.encode(PROMPT)]))
    return str(tokenizer.decode([logits[0, -1].argmax().item()]))


def measure(report: Report, source: Path, folder: Path) -> None:
    report.table("Engines", "Scheme", "Engine", f"After `{PROMPT}`")
    out = folder / "out"
    engines = [("transformers", by_transformers, BY_TRANSFORMERS), ("mlx-lm", by_mlx, BY_MLX)]
    for name, engine, schemes in engines:
        for scheme in schemes.split():
            output_of(PROGRAM, "convert", source, f"{out}/", "--quantize", scheme)
            word = engine(out)
            shutil.rmtree(out)
            report.row([f"`{scheme}`", name, word], ANSWER, word == ANSWER)
