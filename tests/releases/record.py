"""Records what a release promises: files that it wrote, and its public names.

usage: .venv/bin/python tests/releases/record.py COMMIT

The headers, the program (build/anyweights, or $ANYWEIGHTS_PROGRAM) and the Python package must be
that commit's. Listing the C++ names needs clang-22.
"""

import argparse
import collections
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE.parent / "python" / folder) for folder in (".", "llm", "releases")]

import interface  # noqa: E402
import tiny_models  # noqa: E402
from contents import contents  # noqa: E402
from cpp_names import api_test  # noqa: E402
from support import ROOT, run, saved  # noqa: E402

TINY = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "head_dim": 4}
TINY |= {"num_attention_heads": 2, "tie_word_embeddings": True}
LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3_ROPE |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 64}


def conversions(scratch):
    """For each output, its input and flags: one for each writer and each of our metadata keys."""
    torch.manual_seed(0)
    weight = torch.arange(64.0).reshape(2, 32) / 8
    model = collections.OrderedDict(weight=weight, tied=weight, bias=torch.nn.Parameter(-weight[0]))
    rest = {0: (1, 2**70, 0.5, None, True), "bytes": b"\xff", "args": argparse.Namespace(lr=0.1)}
    state = saved(scratch, {"model": model, "optimizer": rest})
    flat, shards = (state, "--root", "model"), ("--max-shard-size", "256")
    llama = tiny_models.make("llama", **TINY, rope_parameters=LLAMA3_ROPE)
    mistral = tiny_models.make("mistral", **TINY)
    falcon = tiny_models.make("falcon_h1", **TINY)
    halves = [saved(scratch, {"weight": weight * k}, f"{k}.pt") for k in (1, 2)]
    run("merge", *halves, "--output", scratch / "mean.safetensors")
    return {
        "state.safetensors": (state,),
        "aliases.safetensors": (*flat, "--tied", "once", "--checksum"),
        "safetensors-shards/": (state, *shards),
        "state.pt": (state,),
        "pytorch-shards/": (*flat, *shards, "--to", "pytorch"),
        "arrays.npz": flat,
        "bundle.index": flat,
        "gguf-shards/": (*flat, *shards, "--to", "gguf", "--quantize", "Q8_0"),
        "llama3.gguf": (tiny_models.saved_model(llama, scratch / "llama"), "--dtype", "f16"),
        "mistral.gguf": (tiny_models.saved_model(mistral, scratch / "mistral"), "--dtype", "f16"),
        "falcon.gguf": (tiny_models.saved_model(falcon, scratch / "falcon"), "--dtype", "f16"),
        "merged.safetensors": (scratch / "mean.safetensors",),
    }


def keys_in(paths):
    text = b"".join(path.read_bytes() for path in paths)
    return {key.decode() for key in re.findall(rb"anyweights\.\w+\.v\d+", text)}


def main(commit):
    release = HERE / commit
    with tempfile.TemporaryDirectory() as name:
        scratch, expected = Path(name), {}
        for output, (source, *flags) in conversions(scratch).items():
            run("convert", source, os.path.join(release, "files", output), *flags)
            expected[output] = contents(release / "files" / output, scratch)
        documented = keys_in([ROOT / "docs" / "metadata.md"])
        if missing := documented - keys_in((release / "files").rglob("*.*")):
            sys.exit(f"no file has {', '.join(sorted(missing))}: add one to conversions()")
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items())
        (release / "files.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
        for kind, facts in interface.current(scratch).items():
            (release / f"{kind}.txt").write_text("\n".join(facts) + "\n")
    (release / "api.cpp").write_text(api_test(ROOT / "include", commit))
    subprocess.run(["clang-format-22", "-i", release / "api.cpp"], check=True)


if __name__ == "__main__":
    main(sys.argv[1])
