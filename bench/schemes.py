"""A real model of 3.4 GB into each scheme and back, against `cp` and llmcompressor."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from huggingface_hub import snapshot_download

from bench import divergence, engines
from bench.measure import PROGRAM, ROOT, Command, Report, peak_mib, race, wall_seconds

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
MOST_MIB = 256
# The most time for writing each, as a multiple of that of `cp`.
MOST = {"FP8_BLOCK": 1.2, "FP8_DYNAMIC": 1.2, "W4A16": 3, "NVFP4A16": 3, "NF4": 3, "MLX_4": 3}
PACKED = [
    ("GPTQ", "gptq", False),
    ("GPTQ with scattered groups", "gptq", True),
    ("AWQ", "awq", False),
]
PEER_PACKAGES = ROOT / "build" / "llmcompressor"
PEER = """
import sys, time
sys.path.insert(0, sys.argv[1])
from llmcompressor import model_free_ptq
start = time.perf_counter()
model_free_ptq(*sys.argv[2:], ignore=["lm_head", "model.embed_tokens"], max_workers=2, device="cpu")
print(time.perf_counter() - start)
"""


def real_model() -> Path:
    return Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))


def install_peer() -> None:
    """Its pins clash with ours, so they go into a folder that only it looks at first."""
    if not PEER_PACKAGES.exists():
        install: Command = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target"]
        wanted = ["--requirement", str(ROOT / "requirements/llmcompressor.txt")]
        subprocess.run([*install, PEER_PACKAGES, *wanted], check=True)


def into_fresh(out: Path, command: Command) -> float:
    out.mkdir()
    seconds = wall_seconds(command)
    shutil.rmtree(out)
    return seconds


def by_peer(source: Path, out: Path, scheme: str) -> float:
    """Without the time that its imports take."""
    command: Command = [sys.executable, "-c", PEER, PEER_PACKAGES, source, out, scheme]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    shutil.rmtree(out)
    return float(printed.split()[-1])


def write_packed(source: Path, folder: Path, method: str, scattered: bool) -> None:
    """The model's shapes with random 4-bit codes, in a scheme that we do not write."""

    def words(*shape: int) -> Any:
        return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)

    tensors = safetensors.torch.load_file(source / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        rows, columns = tensors.pop(name).shape
        groups = columns // 128
        parts = {"scales": torch.rand(groups, rows).half(), "qzeros": words(groups, rows // 8)}
        if method == "awq":
            parts["qweight"] = words(columns, rows // 8)
        else:
            order = torch.randperm(columns) if scattered else torch.arange(columns)
            parts |= {"qweight": words(columns // 8, rows), "g_idx": (order // 128).int()}
        tensors |= {name.removesuffix("weight") + key: part for key, part in parts.items()}
    folder.mkdir()
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    scheme = {"quant_method": method, "bits": 4, "group_size": 128}
    config = {"dtype": "bfloat16", "quantization_config": scheme}
    (folder / "config.json").write_text(json.dumps(config))


def write_gpt_oss(folder: Path) -> None:
    """Random experts of gpt-oss-20b's shapes, for two of its layers."""
    tensors = {}
    for layer in range(2):
        for kind, rows in (("gate_up_proj", 5760), ("down_proj", 2880)):
            name, shape = f"model.layers.{layer}.mlp.experts.{kind}", (32, rows, 90)
            tensors[f"{name}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
            tensors[f"{name}_scales"] = torch.randint(118, 126, shape, dtype=torch.uint8)
    folder.mkdir()
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    config = {"quantization_config": {"quant_method": "mxfp4"}}
    (folder / "config.json").write_text(json.dumps(config))


def run(report: Report, folder: Path, rounds: int) -> None:
    install_peer()
    report.table("Quantization schemes")
    source, out, kept = real_model(), folder / "out", folder / "kept"
    peaks = []
    for scheme, most in MOST.items():
        flags = ["--quantize", scheme]
        commands: dict[str, Command] = {
            "cp": ["cp", "--reflink=never", source / "model.safetensors", out],
            "there": [PROGRAM, "convert", source, f"{out}/", *flags],
            "back": [PROGRAM, "convert", kept, f"{out}/", "--dequantize"],
        }
        peaks.append(peak_mib([PROGRAM, "convert", source, f"{kept}/", *flags]))
        took = race({key: partial(into_fresh, out, line) for key, line in commands.items()}, rounds)
        report.at_most(f"to `{scheme}`", took["there"], "`cp`", took["cp"], most)
        report.at_most(f"`{scheme}` back to BF16", took["back"], "`cp`", took["cp"], 1.2)
        shutil.rmtree(kept)
        if scheme.startswith("FP8"):
            theirs = by_peer(source, out, scheme)
            report.faster(f"to `{scheme}`", took["there"], "`model_free_ptq`", theirs, 15)
    del commands["there"]
    for what, method, scattered in PACKED:
        write_packed(source, kept, method, scattered)
        took = race({key: partial(into_fresh, out, line) for key, line in commands.items()}, rounds)
        report.at_most(f"{what} to BF16", took["back"], "`cp`", took["cp"], 1.2)
        peaks.append(peak_mib(commands["back"]))
        shutil.rmtree(out)
        shutil.rmtree(kept)
    write_gpt_oss(kept)
    floats = folder / "floats"
    peaks.append(peak_mib([PROGRAM, "convert", kept, f"{floats}/", "--dequantize"]))
    commands["cp"] = ["cp", "--reflink=never", floats / "model.safetensors", out]
    took = race({key: partial(into_fresh, out, line) for key, line in commands.items()}, rounds)
    report.at_most("gpt-oss's MXFP4 to BF16", took["back"], "`cp`", took["cp"], 1.2)
    shutil.rmtree(floats)
    shutil.rmtree(kept)
    report.memory("the most for writing the six, and reading the last four", max(peaks), MOST_MIB)


def run_divergence(report: Report, folder: Path, rounds: int) -> None:
    divergence.measure(report, real_model(), folder)


def run_engines(report: Report, folder: Path, rounds: int) -> None:
    engines.measure(report, real_model(), folder)
