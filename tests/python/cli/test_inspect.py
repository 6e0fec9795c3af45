import hashlib
import json
import os
import pty
import subprocess

import pytest
import safetensors.torch
import torch
from support import PROGRAM, raw, run, run_json, saved, weights


def test_json_lists_tensors_in_file_order_with_their_hashes(tmp_path):
    state = {"z": torch.randn(700, 600).t(), "a": torch.ones(0, dtype=torch.bfloat16)}
    report = run_json("inspect", saved(tmp_path, state), "--hash")
    assert (report["format"], report["parameters"]) == ("pytorch", 420_000)
    digests = [hashlib.sha256(raw(tensor)).hexdigest() for tensor in state.values()]
    assert report["tensors"] == [
        {
            "name": "z",
            "dtype": "F32",
            "shape": [600, 700],
            "bytes": 1_680_000,
            "sha256": digests[0],
        },
        {"name": "a", "dtype": "BF16", "shape": [0], "bytes": 0, "sha256": digests[1]},
    ]


def test_a_70b_model_fits_a_screen(tmp_path):
    shapes = {
        "model.embed_tokens": (128256, 8192),
        "lm_head": (128256, 8192),
        "model.norm": (8192,),
    }
    layer = {f"self_attn.{kind}_proj": (8192 if kind in "qo" else 1024, 8192) for kind in "qkvo"}
    layer |= {f"mlp.{kind}_proj": (28672, 8192) for kind in ("gate", "up", "down")}
    layer |= {"input_layernorm": (8192,), "post_attention_layernorm": (8192,)}
    shapes |= {
        f"model.layers.{i}.{name}": shape for i in range(80) for name, shape in layer.items()
    }
    state = {
        f"{name}.weight": torch.empty(shape, dtype=torch.bfloat16, device="meta")
        for name, shape in shapes.items()
    }
    path = saved(tmp_path, state)
    text = run("inspect", path).stdout
    assert len(text.splitlines()) <= 24
    assert "70.6B" in text
    assert "BF16 141 GB" in text
    assert "model.layers.{0..79}.self_attn.k_proj.weight" in text
    assert len(run("inspect", path, "--all").stdout.splitlines()) > len(state)


def test_text_from_a_file_stays_text(tmp_path):
    hostile = "\x1b]0;title\x07\x9b2J\u202e"
    path = tmp_path / f"{hostile}.safetensors"
    safetensors.torch.save_file({hostile: torch.ones(1)}, path, {hostile: hostile})
    other = saved(tmp_path, {"\ud800": torch.ones(1), hostile: 1})
    for command, status in [
        (["inspect", path], 0),
        (["inspect", path, "--json"], 0),
        (["inspect", other], 0),
        (["verify", path], 0),
        (["diff", path, other], 1),
        (["convert", path, path], 2),
        (["convert", other, path, "--dry-run", "--force"], 0),
    ]:
        done = run(*command, status=status)
        assert (done.stdout + done.stderr).replace("\n", "").isprintable(), command
    assert run_json("inspect", path)["metadata"] == {hostile: hostile}


def on_a_terminal(*arguments, **environment):
    controller, terminal = pty.openpty()
    variables = {"TERM": "xterm"} | environment
    with subprocess.Popen([PROGRAM, *arguments], stdout=terminal, stderr=terminal, env=variables):
        os.close(terminal)
        shown = b""
        with open(controller, "rb", buffering=0) as screen, pytest.raises(OSError):
            while True:
                shown += screen.read(4096)
    return shown.decode()


def test_colour_appears_only_on_a_terminal_that_wants_it(tmp_path):
    path = saved(tmp_path, weights())
    assert "\x1b[" in on_a_terminal("inspect", path)
    assert "\x1b[" not in on_a_terminal("inspect", path, NO_COLOR="1")
    assert "\x1b[" not in run("inspect", path).stdout


def test_progress_shows_rate_and_time_left_on_a_terminal(tmp_path):
    path = saved(tmp_path, {"w": torch.ones(4_000_000)})
    os.mkfifo(tmp_path / "slow")
    with subprocess.Popen(["sh", "-c", "exec <slow; sleep 0.5; cat >/dev/null"], cwd=tmp_path):
        shown = on_a_terminal("convert", path, tmp_path / "slow", "--to", "safetensors")
    assert "% of 16.0 MB" in shown
    assert "B/s" in shown
    assert "s left" in shown


def test_formats_and_help():
    formats = json.loads(run("formats", "--json").stdout)["formats"]
    assert "safetensors" in [format["name"] for format in formats if format["write"]]
    assert "torchscript" in run("formats").stdout
    for command in ("inspect", "convert", "verify", "diff"):
        assert f"Examples:\n  anyweights {command} " in run(command, "--help").stdout
    assert "Usage" in run(status=2).stderr
