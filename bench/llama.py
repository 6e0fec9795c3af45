"""GGUF against llama.cpp's converter and quantizer, ggml's kernels and the gguf package."""

import itertools
import json
import os
import pydoc_data.topics
import re
import string
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download

from bench.measure import PROGRAM, ROOT, Command, Report, peak_mib, race, wall_seconds

PROGRAMS = ROOT / ".llama.cpp" / "programs"
SCRIPT = ROOT / ".llama.cpp" / "converter" / "bin" / "convert_hf_to_gguf.py"
QUANTIZE = PROGRAMS / "bin" / "llama-quantize"
THREADS = str(len(os.sched_getaffinity(0)))
MOST_MIB = 256
TEN_TIMES = ("Q4_K", "Q5_K", "Q6_K", "IQ")
OPEN_WITH_PACKAGE = """
import sys, time, gguf
start = time.perf_counter()
gguf.GGUFReader(sys.argv[1])
print(time.perf_counter() - start)
"""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def gpt2() -> Path:
    patterns = ["*.json", "*.txt", "model.safetensors"]
    return Path(snapshot_download("openai-community/gpt2", allow_patterns=patterns))


def write_llama(folder: Path, **sizes: int) -> Path:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(num_attention_heads=16, num_key_value_heads=4, **sizes)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(
        folder
    )
    return folder


def write_tokenizer(folder: Path, size: int) -> None:
    """Words of up to four letters, with every way to merge each."""
    runs = (itertools.product(string.ascii_lowercase, repeat=n) for n in range(1, 5))
    words = ["".join(letters) for letters in itertools.islice(itertools.chain(*runs), size)]
    merges = [[word[:i], word[i:]] for word in words for i in range(1, min(len(word), 3))]
    model = {"type": "BPE", "vocab": {word: i for i, word in enumerate(words)}, "merges": merges}
    tokenizer = {"model": model, "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer, indent=2))


def convert(report: Report, folder: Path, rounds: int) -> None:
    model = write_llama(
        folder / "llama",
        vocab_size=50257,
        hidden_size=1024,
        intermediate_size=2816,
        num_hidden_layers=13,
    )
    transformers.AutoTokenizer.from_pretrained(gpt2()).save_pretrained(model)
    os.sync()
    whole, out = folder / "bf16.gguf", folder / "out.gguf"
    script: Command = [sys.executable, SCRIPT, model, "--outtype", "bf16", "--outfile", whole]
    quantize: Command = [QUANTIZE, whole, out, "Q4_K_M", THREADS]
    from_folder: Command = [PROGRAM, "convert", model, out, "--quantize", "Q4_K_M"]

    def fresh(path: Path, command: Command) -> float:
        path.unlink(missing_ok=True)
        return wall_seconds(command)

    took = race(
        {
            "script": partial(fresh, whole, script),
            "quantize": partial(fresh, out, quantize),
            "folder": partial(fresh, out, from_folder),
            "gguf": partial(fresh, out, [PROGRAM, "convert", whole, out, "--quantize", "Q4_K_M"]),
        },
        rounds,
    )
    both = took["script"] + took["quantize"]
    report.faster("folder to Q4_K_M", took["folder"], "the script + `llama-quantize`", both, 10)
    report.faster("BF16 GGUF to Q4_K_M", took["gguf"], "`llama-quantize`", took["quantize"], 6)
    theirs = (
        f"the script: {peak_mib(script):,.0f} MiB; `llama-quantize`: {peak_mib(quantize):,.0f} MiB"
    )
    report.memory("249M parameters", peak_mib([*from_folder, "--force"]), MOST_MIB, theirs)


def large_vocabularies(report: Report, folder: Path, rounds: int) -> None:
    model = write_llama(
        folder / "large",
        vocab_size=262144,
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=8,
    )
    out = folder / "out.gguf"
    command: Command = [PROGRAM, "convert", model, out, "--quantize", "Q4_K_M", "--force"]
    write_tokenizer(model, 262144)
    report.memory("1.4B parameters, 262,144 tokens", peak_mib(command), MOST_MIB)

    write_llama(
        model, vocab_size=150_000, hidden_size=256, intermediate_size=256, num_hidden_layers=2
    )
    write_tokenizer(model, 150_000)
    output_of(*command)
    ours = partial(wall_seconds, [PROGRAM, "inspect", out])
    contenders: dict[str, Callable[[], float]] = {
        "ours": ours,
        "package": lambda: float(output_of(sys.executable, "-c", OPEN_WITH_PACKAGE, out)),
    }
    took = race(contenders, min(rounds, 3), hungry=False)
    report.faster(
        "`inspect`, 150,000 tokens", took["ours"], "`gguf.GGUFReader`", took["package"], 50
    )


def run_kernels(report: Report, _folder: Path, rounds: int) -> None:
    report.table(
        "Quantizers, on one thread",
        "Type",
        "Million weights a second",
        "ggml",
        "Ratio",
        "RMSE over ggml's, normal and Student-t",
    )
    library = PROGRAMS / "lib" / "libggml-base.so"
    for line in output_of(
        ROOT / "build/bench/anyweights_kernels", library, str(3 * rounds)
    ).splitlines():
        name, *numbers = line.split()
        ours, theirs, *errors = map(float, numbers)
        ratios = errors[0] / errors[1], errors[2] / errors[3]
        least = 10 if name.startswith(TEN_TIMES) else 2
        cells = [
            name,
            f"{ours / 1e6:,.0f}",
            f"{theirs / 1e6:,.1f}",
            f"{ours / theirs:.1f}x",
            "{:.4f}, {:.4f}".format(*ratios),
        ]
        report.row(
            cells, f"at least {least}x; at most 1", ours >= least * theirs and max(ratios) <= 1
        )


def divergence(report: Report, folder: Path) -> None:
    report.table(
        "KL divergence from F32, on gpt2",
        "Mix",
        "anyweights",
        "`llama-quantize`",
        "Bytes of tensors",
    )
    text, whole, logits = folder / "text", folder / "gpt2.gguf", folder / "logits"
    topics = pydoc_data.topics.topics
    text.write_text(" ".join(" ".join(topics[name].split()) for name in sorted(topics)))
    output_of(PROGRAM, "convert", gpt2(), whole)
    perplexity: Command = [
        PROGRAMS / "bin/llama-perplexity",
        "-t",
        THREADS,
        "-c",
        "512",
        "--kl-divergence-base",
        logits,
    ]
    output_of(*perplexity, "-m", whole, "-f", text, "--chunks", "16")

    def measure(path: Path) -> tuple[float, float, int]:
        log = output_of(*perplexity, "-m", path, "--kl-divergence")
        mean, error = re.findall(r"Mean +KLD: +(\S+) ± +(\S+)", log)[0]
        return (
            float(mean),
            float(error),
            json.loads(output_of(PROGRAM, "inspect", "--json", path))["bytes"],
        )

    for mix in ("Q3_K_M", "Q4_K_M", "Q6_K"):
        output_of(PROGRAM, "convert", whole, folder / "ours.gguf", "--quantize", mix, "--force")
        output_of(QUANTIZE, whole, folder / "theirs.gguf", mix, THREADS)
        (ours, our_error, size), (theirs, their_error, their_size) = (
            measure(folder / f"{name}.gguf") for name in ("ours", "theirs")
        )
        cells = [
            mix,
            f"{ours:.4f} ± {our_error:.4f}",
            f"{theirs:.4f} ± {their_error:.4f}",
            f"{size:,} and {their_size:,}",
        ]
        met = ours <= theirs + 2 * (our_error**2 + their_error**2) ** 0.5 and size == their_size
        report.row(cells, "no higher, within two standard errors", met)


def run(report: Report, folder: Path, rounds: int) -> None:
    transformers.logging.disable_progress_bar()
    report.table("GGUF")
    convert(report, folder, rounds)
    large_vocabularies(report, folder, rounds)
    divergence(report, folder)
