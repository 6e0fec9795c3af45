"""Adapters and merges on a real model of 3.4 GB, against `cp`, PEFT, llama.cpp and mergekit."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import anyweights
import safetensors.torch
import torch

from bench.llama import QUANTIZE, SCRIPT, THREADS
from bench.measure import PROGRAM, Command, Report, peak_mib, race, wall_seconds, warm_memory
from bench.schemes import MOST_MIB, into_fresh, real_model

# Each prints the time of its work, without that of its imports.
PEFT = """
import sys, time, peft, transformers
from transformers import LlamaForCausalLM
base, adapter, out = sys.argv[1:]
start = time.perf_counter()
model = LlamaForCausalLM.from_pretrained(base, dtype="auto")
peft.PeftModel.from_pretrained(model, adapter).merge_and_unload().save_pretrained(out)
print(time.perf_counter() - start)
"""
MERGEKIT = """
import sys, time
from mergekit.config import MergeConfiguration
from mergekit.merge import MergeOptions, run_merge
start = time.perf_counter()
config = MergeConfiguration.model_validate_json(sys.argv[1])
run_merge(config, sys.argv[2], MergeOptions(quiet=True, write_model_card=False))
print(time.perf_counter() - start)
"""


def by_peer(script: str, *arguments: str | Path) -> tuple[float, str]:
    """Its seconds, and its peak memory as text."""
    warm_memory()
    command: Command = ["time", "-f", "%M", sys.executable, "-c", script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return float(done.stdout.split()[-1]), f"{int(done.stderr.split()[-1]) / 2**20:.1f} GiB"


def write_adapter(base: Path, folder: Path, rank: int) -> Path:
    """Random factors in F32 for every linear layer, as PEFT saves them."""
    tensors, targets = {}, set()
    with anyweights.open(base, select="*_proj.weight") as model:
        for name in model:
            rows, columns = model.info(name).shape
            module = "base_model.model." + name.removesuffix(".weight")
            tensors[f"{module}.lora_A.weight"] = torch.randn(rank, columns) * 0.02
            tensors[f"{module}.lora_B.weight"] = torch.randn(rows, rank) * 0.02
            targets.add(module.rpartition(".")[2])
    folder.mkdir()
    safetensors.torch.save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": sorted(targets)}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


class Contest:
    def __init__(self, report: Report, folder: Path, rounds: int) -> None:
        self.report, self.folder, self.rounds = report, folder, rounds
        self.base, self.out = real_model(), folder / "out"

    def timed(self, command: Command) -> dict[str, float]:
        copy: Command = ["cp", "--reflink=never", self.base / "model.safetensors", self.out]
        both = {"ours": command, "cp": copy}
        return race({key: partial(into_fresh, self.out, both[key]) for key in both}, self.rounds)

    def memory(self, work: str, command: Command, peer: str = "") -> None:
        self.out.mkdir()
        self.report.memory(work, peak_mib(command), MOST_MIB, peer)
        shutil.rmtree(self.out)

    def adapters(self) -> None:
        report, base, out = self.report, self.base, self.out
        small, large = (write_adapter(base, self.folder / f"rank{r}", r) for r in (16, 128))
        merging: Command = [PROGRAM, "convert", base, f"{out}/", "--lora"]
        took = self.timed([*merging, small])
        peft, peak = by_peer(PEFT, base, small, out)
        report.at_most("a LoRA of rank 16", took["ours"], "`cp`", took["cp"], 1.5)
        report.faster("a LoRA of rank 16", took["ours"], "PEFT", peft, 10)

        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copy(base / name, out)
        whole, gguf = out / "bf16.gguf", out / "out.gguf"
        rest = wall_seconds([sys.executable, SCRIPT, out, "--outtype", "bf16", "--outfile", whole])
        rest += wall_seconds([QUANTIZE, whole, gguf, "Q4_K_M", THREADS])
        shutil.rmtree(out)
        to_gguf: Command = [PROGRAM, "convert", base, gguf, "--lora", small, "--quantize", "Q4_K_M"]
        peers = "PEFT + the script + `llama-quantize`"
        report.faster("the same, to Q4_K_M", self.timed(to_gguf)["ours"], peers, peft + rest, 15)

        took = self.timed([*merging, large])
        report.at_most("a LoRA of rank 128", took["ours"], "`cp`", took["cp"], 6)
        self.memory("rank 16", [*merging, small], f"PEFT: {peak}")
        self.memory("rank 16, to Q4_K_M", to_gguf)
        self.memory("rank 128", [*merging, large])

    def merges(self) -> None:
        tuned = [self.folder / name for name in "ab"]
        for model in tuned:
            adapter = write_adapter(self.base, model.with_suffix(".lora"), 16)
            wall_seconds([PROGRAM, "convert", self.base, f"{model}/", "--lora", adapter])
        mean: Command = [PROGRAM, "merge", *tuned, "--output", f"{self.out}/"]
        ties: Command = [*mean, "--method", "ties", "--base", self.base, "--density", "0.5"]
        recipe = {"models": [{"model": str(model)} for model in tuned], "dtype": "bfloat16"}
        of_mean = {"merge_method": "linear", "parameters": {"weight": 1}}
        of_ties = {"merge_method": "ties", "parameters": {"weight": 1, "density": 0.5}}
        works = [
            ("the mean of two", mean, of_mean, 8),
            ("TIES of two", ties, of_ties | {"base_model": str(self.base)}, 10),
        ]
        for work, command, fields, least in works:
            took = self.timed(command)
            theirs, peak = by_peer(MERGEKIT, json.dumps(recipe | fields), self.out)
            shutil.rmtree(self.out)
            if command is mean:
                self.report.at_most(work, took["ours"], "`cp` of one", took["cp"], 2)
            self.report.faster(work, took["ours"], "mergekit", theirs, least)
            self.memory(work, command, f"mergekit: {peak}")
        for model in tuned:
            shutil.rmtree(model)


def run(report: Report, folder: Path, rounds: int) -> None:
    torch.manual_seed(0)
    report.table("Adapters and merges")
    contest = Contest(report, folder, rounds)
    contest.adapters()
    contest.merges()
