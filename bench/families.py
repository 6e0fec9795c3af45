"""GGUF for mixtures of experts: their speed, and the memory that very many tensors take."""

import json
import math
import os
import shutil
import struct
import sys
from functools import partial
from pathlib import Path

import torch
import transformers

from bench.llama import MOST_MIB, QUANTIZE, SCRIPT, THREADS, gpt2, write_tokenizer
from bench.measure import PROGRAM, Command, Report, peak_mib, race, seconds_text, wall_seconds

SIZES = {
    "vocab_size": 50257,
    "hidden_size": 1024,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
}
# Each has 32 experts of 768 in a layer, and holds them in one tensor of its own layout.
STACKED: dict[str, dict[str, int]] = {
    "qwen3_moe": {"num_experts": 32, "moe_intermediate_size": 768, "norm_topk_prob": True},
    "gpt_oss": {"num_local_experts": 32, "intermediate_size": 768},
    "llama4_text": {
        "num_local_experts": 32,
        "intermediate_size": 768,
        "intermediate_size_mlp": 768,
    },
}
Listing = dict[str, tuple[str, tuple[int, ...]]]


def write_stacked(folder: Path, model_type: str) -> Path:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES, **STACKED[model_type])
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder, save_original_format=False)
    transformers.AutoTokenizer.from_pretrained(gpt2()).save_pretrained(folder)
    os.sync()
    return folder


def stacked_experts(report: Report, folder: Path, model_type: str, rounds: int) -> None:
    model = write_stacked(folder / model_type, model_type)
    whole, out = folder / "bf16.gguf", folder / "out.gguf"
    script: Command = [sys.executable, SCRIPT, model, "--outtype", "bf16", "--outfile", whole]
    ours: Command = [PROGRAM, "convert", model, out, "--quantize", "Q4_K_M"]

    def fresh(path: Path, command: Command) -> float:
        path.unlink(missing_ok=True)
        return wall_seconds(command)

    took = race(
        {
            "script": partial(fresh, whole, script),
            "quantize": partial(fresh, out, [QUANTIZE, whole, out, "Q4_K_M", THREADS]),
            "ours": partial(fresh, out, ours),
        },
        min(rounds, 3),
    )
    both = took["script"] + took["quantize"]
    title = f"`{model_type}` to Q4_K_M"
    report.faster(title, took["ours"], "the script + `llama-quantize`", both, 10)
    report.memory(title, peak_mib([*ours, "--force"]), MOST_MIB)
    shutil.rmtree(model)


def write_sparse(path: Path, tensors: Listing) -> None:
    """A safetensors file whose values are a hole."""
    header, end = {}, 0
    for name, (dtype, shape) in tensors.items():
        start, end = end, end + math.prod(shape) * {"F32": 4, "BF16": 2, "F8_E4M3": 1}[dtype]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)


def deepseek_tensors(config: transformers.DeepseekV3Config) -> Listing:
    """As DeepSeek publishes them: each expert by itself, and matrices in blocks of FP8."""
    with torch.device("meta"):
        state = transformers.AutoModelForCausalLM.from_config(config).state_dict()
    shapes = {}
    for name, tensor in state.items():
        module, _, kind = name.rpartition(".")
        if not module.endswith(".experts"):
            shapes[name] = tuple(tensor.shape)
            continue
        experts, rows, columns = tensor.shape
        parts = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
        for expert in range(experts):
            shapes |= {
                f"{module}.{expert}.{part}.weight": (rows // len(parts), columns) for part in parts
            }
    tensors: Listing = {}
    for name, shape in shapes.items():
        tensors[name] = ("F8_E4M3" if "_proj" in name else "BF16", shape)
        if "_proj" in name:
            tensors[f"{name}_scale_inv"] = ("F32", tuple(-(-size // 128) for size in shape))
    return tensors


def write_deepseek(folder: Path) -> int:
    config = transformers.DeepseekV3Config(
        architectures=["DeepseekV3ForCausalLM"], dtype="bfloat16"
    )
    tensors = list(deepseek_tensors(config).items())
    config.quantization_config = {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "weight_block_size": [128, 128],
    }
    config.save_pretrained(folder)
    write_tokenizer(folder, config.vocab_size)
    shards = 163
    places: dict[str, str] = {}
    for shard in range(shards):
        name = f"model-{shard + 1:05}-of-{shards:06}.safetensors"
        own = dict(tensors[len(tensors) * shard // shards : len(tensors) * (shard + 1) // shards])
        write_sparse(folder / name, own)
        places |= dict.fromkeys(own, name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return len(tensors)


def deepseek(report: Report, folder: Path, rounds: int) -> None:
    model = folder / "deepseek"
    title = f"`--dry-run` of DeepSeek V3 in FP8, {write_deepseek(model):,} tensors"
    command: Command = [
        PROGRAM,
        "convert",
        model,
        folder / "dry.gguf",
        "--quantize",
        "Q4_K_M",
        "--dry-run",
    ]
    took = race({"ours": partial(wall_seconds, command)}, rounds, hungry=False)["ours"]
    report.row([title, seconds_text(took), "", ""], "at most 3 s", took <= 3)
    report.memory(title, peak_mib(command), MOST_MIB)
    shutil.rmtree(model)


def run(report: Report, folder: Path, rounds: int) -> None:
    report.table("Mixtures of experts to GGUF")
    deepseek(report, folder, rounds)
    for model_type in STACKED:
        stacked_experts(report, folder, model_type, rounds)
