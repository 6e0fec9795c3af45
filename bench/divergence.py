"""How far each 4-bit scheme moves a model's predictions: ours, and its own library's rounding."""

import pydoc_data.topics
import shutil
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import anyweights
import torch
import transformers

from bench.llama import PROGRAMS, output_of
from bench.measure import PROGRAM, Report

CONTEXT = 512
CALIBRATION_CHUNKS = 12
TEST_CHUNKS = 4
FUSED = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}

Weights = dict[str, Any]


def by_compressed_tensors(preset: str, weights: Weights) -> Iterable[tuple[str, Any]]:
    from compressed_tensors.quantization import preset_name_to_scheme
    from compressed_tensors.quantization.lifecycle.forward import fake_quantize
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    def fused(name: str) -> str:
        return ".".join(FUSED.get(part, part) for part in name.split("."))

    largest: Weights = {}
    for name, weight in weights.items():
        most = weight.abs().max().float()
        largest[fused(name)] = torch.maximum(largest.get(fused(name), most), most)
    arguments = preset_name_to_scheme(preset, ["Linear"]).weights
    for name, weight in weights.items():
        most = largest[fused(name)]
        divisor = generate_gparam(-most, most) if preset == "NVFP4A16" else None
        groups = weight.unflatten(1, (-1, arguments.group_size))
        scale, zero = calculate_qparams(groups.amin(-1), groups.amax(-1), arguments, divisor)
        yield name, fake_quantize(weight, scale, zero, arguments, global_scale=divisor)


def by_bitsandbytes(weights: Weights) -> Iterable[tuple[str, Any]]:
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    for name, weight in weights.items():
        yield name, dequantize_4bit(*quantize_4bit(weight, blocksize=64, quant_type="nf4"))


def by_mlx(weights: Weights) -> Iterable[tuple[str, Any]]:
    import mlx.core as mx
    import numpy as np

    for name, weight in weights.items():
        array = mx.array(weight.view(torch.int16).numpy()).view(mx.bfloat16)
        rounded = mx.dequantize(*mx.quantize(array, group_size=64, bits=4), group_size=64, bits=4)
        yield name, torch.from_numpy(np.array(rounded.view(mx.int16))).view(torch.bfloat16)


REFERENCES: dict[str, Callable[[Weights], Iterable[tuple[str, Any]]]] = {
    "W4A16": partial(by_compressed_tensors, "W4A16"),
    "NVFP4A16": partial(by_compressed_tensors, "NVFP4A16"),
    "MXFP4A16": partial(by_compressed_tensors, "MXFP4A16"),
    "NF4": by_bitsandbytes,
    "MLX_4": by_mlx,
}


def texts() -> tuple[str, str]:
    """Python's documentation, in two halves: one to calibrate with, and one to test with."""
    topics = [" ".join(text.split()) for _, text in sorted(pydoc_data.topics.topics.items())]
    return " ".join(text[:700] for text in topics[::2]), " ".join(t[:700] for t in topics[1::2])


def importance_matrix(source: Path, folder: Path) -> Path:
    text, model, matrix = folder / "calibration", folder / "model.gguf", folder / "imatrix.gguf"
    text.write_text(texts()[0])
    output_of(PROGRAM, "convert", source, model, "--quantize", "Q8_0")
    chunks = ["-c", str(CONTEXT), "--chunks", str(CALIBRATION_CHUNKS), "--no-ppl"]
    output_of(PROGRAMS / "bin/llama-imatrix", "-m", model, "-f", text, "-o", matrix, *chunks)
    model.unlink()
    return matrix


def linear_by_onednn(layer: Any, inputs: Any) -> Any:
    """For F32, torch would take MKL, which has half the speed on AMD's CPUs."""
    return torch.nn.functional.linear(inputs.to_mkldnn(), layer.weight, layer.bias).to_dense()


class Judge:
    def __init__(self, source: Path) -> None:
        load = transformers.AutoModelForCausalLM.from_pretrained
        self._model = load(source, dtype=torch.float32).eval().requires_grad_(False)
        for layer in self._model.modules():
            if isinstance(layer, torch.nn.Linear) and torch.backends.mkldnn.is_available():
                layer.forward = partial(linear_by_onednn, layer)
        ids = transformers.AutoTokenizer.from_pretrained(source)(texts()[1])["input_ids"]
        self._ids = torch.tensor(ids[: TEST_CHUNKS * CONTEXT]).view(TEST_CHUNKS, CONTEXT)
        self._truth = self._predictions()

    def _predictions(self) -> Any:
        return self._model(self._ids).logits.float().log_softmax(-1)

    def divergence(self, weights: Iterable[tuple[str, Any]]) -> float:
        """The mean KL divergence from the original, with these weights in the place of its own."""
        for name, weight in weights:
            self._model.get_parameter(name).data = weight.to(self._model.dtype)
        return float((self._truth.exp() * (self._truth - self._predictions())).sum(-1).mean())


def by_us(source: Path, out: Path, scheme: str, *flags: str | Path) -> Iterable[tuple[str, Any]]:
    output_of(PROGRAM, "convert", source, f"{out}/", "--quantize", scheme, *flags)
    weights = anyweights.load(out, dequantize=True, select="*_proj.weight")
    shutil.rmtree(out)
    return list(weights.items())


def measure(report: Report, source: Path, folder: Path) -> None:
    report.table("KL divergence", "Scheme", "Its library", "anyweights", "With `--imatrix`")
    matrix = importance_matrix(source, folder)
    judge = Judge(source)
    originals = anyweights.load(source, select="*_proj.weight", mmap=True)
    for scheme, reference in REFERENCES.items():
        theirs = judge.divergence(reference(originals))
        plain = judge.divergence(by_us(source, folder / "out", scheme))
        weighted = judge.divergence(by_us(source, folder / "out", scheme, "--imatrix", matrix))
        cells = [f"{ours:.4f} ({ours / theirs - 1:+.0%})" for ours in (plain, weighted)]
        met = plain <= theirs and weighted <= 0.85 * theirs
        report.row([f"`{scheme}`", f"{theirs:.4f}", *cells], "no higher; 15% lower", met)
