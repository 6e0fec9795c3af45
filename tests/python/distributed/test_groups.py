"""Loading and converting in real groups of processes."""

import json
import signal
import socket
import subprocess
import sys

import converting_cases
import loading_cases
import pytest
import ranks
import safetensors.torch
import tokenizers
import torch
from converting_cases import contents
from support import python, run, run_json

CASES = ranks.cases_of(loading_cases, converting_cases)


def write_llama(folder, width=256):
    """Importing transformers would take longer than all of these tests."""
    shapes = {"model.embed_tokens": (256, width), "model.norm": (width,)}
    for layer in ("model.layers.0", "model.layers.1"):
        shapes |= {f"{layer}.self_attn.{name}_proj": (width, width) for name in "qkvo"}
        shapes |= {f"{layer}.mlp.{name}_proj": (width, width) for name in ("gate", "up", "down")}
        shapes |= {f"{layer}.{name}_layernorm": (width,) for name in ("input", "post_attention")}
    folder.mkdir()
    weights = {f"{name}.weight": torch.randn(shape) for name, shape in shapes.items()}
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 256}
    config |= {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": 2}
    config |= {"num_attention_heads": 4, "tie_word_embeddings": True}
    (folder / "config.json").write_text(json.dumps(config))
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: i for i, token in enumerate([*letters[:255], "ab"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("a", "b")]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module", params=[2, 4])
def failures(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("group")
    write_llama(folder / "llama")
    return ranks.launch([loading_cases, converting_cases], request.param, folder)


@pytest.mark.parametrize("case", CASES)
def test_in_a_group(failures, case):
    assert not failures[case], failures[case]


KILL_A_RANK = """
import multiprocessing, os, signal, sys
import torch.distributed as dist
from anyweights.distributed import convert

def work(rank, source, target, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    gather = dist.all_gather_object
    def gather_or_die(*arguments):
        if rank == 1 and os.path.isdir(target) and len(os.listdir(target)) > 3:
            os.kill(os.getpid(), signal.SIGKILL)
        gather(*arguments)
    dist.all_gather_object = gather_or_die
    convert(source, target, dtype="bf16", max_shard_size="200KB", rename={"^model\\\\.": ""})

fork = multiprocessing.get_context("fork")
group = [fork.Process(target=work, args=(rank, *sys.argv[1:])) for rank in range(2)]
for process in group: process.start()
for process in group: process.join()
print(*(process.exitcode for process in group))
"""


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    command += ["-m", "anyweights.distributed", "convert", *arguments]
    return subprocess.run(
        command, env=ranks.environment(), capture_output=True, text=True, timeout=600
    )


def test_torchrun_finishes_what_a_killed_rank_left(tmp_path):
    source, out = write_llama(tmp_path / "llama"), tmp_path / "out"
    codes = python(KILL_A_RANK, source, out, tmp_path / "store", env=ranks.environment())
    assert codes.split() == ["1", str(-signal.SIGKILL)]
    assert not list(out.glob("*.json"))
    left = {path: path.stat() for path in out.glob("*.safetensors")}
    assert len(left) >= 3

    flags = ["--dtype", "bf16", "--max-shard-size", "200KB", "--rename", r"^model\.="]
    done = torchrun(source, out, *flags)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("wrote") == 1
    assert "shards that an unfinished run had left whole" in done.stderr
    for path, before in left.items():
        assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    run("convert", source, tmp_path / "alone", *flags)
    assert contents(out) == contents(tmp_path / "alone")

    done = torchrun(source, tmp_path / "dry", *flags, "--dry-run", "--json", "--limit", "rank=1k")
    report = json.loads(done.stdout)
    assert report["convert"] == run_json("convert", source, tmp_path / "dry", *flags, "--dry-run")
    assert report["files"] == {file["path"]: file["bytes"] for file in report["convert"]["files"]}
    assert report["tensors"] == [tensor["name"] for tensor in report["convert"]["tensors"]]

    done = torchrun(source, out, *flags)
    assert done.returncode != 0
    assert done.stderr.count("already exists.\nhint: use --force") == 1
