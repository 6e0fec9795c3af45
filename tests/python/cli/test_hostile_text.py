"""Whatever text a file holds, no command lets it act on a terminal or break the JSON."""

import json
import math
import random
import re
import subprocess

import gguf
import pytest
import safetensors.torch
import torch
from support import PROGRAM, ROOT, saved

HOSTILE = "\x1b]0;title\x07\x1b[2J\r\x08\x7f\x9b31m\u202e\u2028\nerror: forged"
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
FIXTURES = [path for path in (ROOT / "tests/fixtures").iterdir() if path.suffix != ".py"]


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def checked(*arguments):
    """What the command shows to people, and what its JSON holds."""
    outputs = []
    for flags in ([], ["--json"]):
        done = subprocess.run([PROGRAM, *arguments, *flags], capture_output=True, timeout=60)
        assert done.returncode in (0, 1, 2), arguments
        text = (done.stdout + done.stderr).decode()
        assert not CONTROL.search(text), (arguments, text)
        assert "\nerror: forged" not in text, (arguments, text)
        outputs.append(json.loads(done.stdout or "null", parse_constant=refuse) if flags else text)
    return outputs


def as_safetensors(folder):
    path = folder / f"{HOSTILE}\udcff.safetensors"
    state = {HOSTILE: torch.tensor([math.nan, 1e30])}
    path.write_bytes(safetensors.torch.save(state, {HOSTILE: HOSTILE}))
    return path


def as_pytorch(folder):
    tensor = torch.tensor([math.nan, 1e30])
    state = {HOSTILE: tensor, f"{HOSTILE}.tied": tensor, f"{HOSTILE}.extra": range(3)}
    return saved(folder, state)


def as_gguf(folder):
    writer = gguf.GGUFWriter(folder / "model.gguf", HOSTILE)
    writer.add_array(HOSTILE, [HOSTILE.encode() + b"\xff"])
    writer.add_float32("not a number", math.nan)
    writer.add_array("infinite", [math.inf, -math.inf])
    writer.add_tensor(HOSTILE, torch.tensor([math.nan, 1e30]).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "model.gguf"


@pytest.mark.parametrize("make", [as_safetensors, as_pytorch, as_gguf])
def test_every_command(tmp_path, make):
    path, out = make(tmp_path), tmp_path / "out.safetensors"
    other = saved(tmp_path, {"plain": torch.ones(2)}, "other.pt")
    naming_it = [
        ("inspect", path),
        ("inspect", path, "--all", "--hash", "--stats"),
        ("inspect", path, "--select", HOSTILE[:-1]),
        ("verify", path, "--finite"),
        ("convert", path, out, "--dry-run"),
        ("convert", path, out, "--dtype", "f16", "--force"),
        ("convert", path, tmp_path / "new.onnx", "--into", ROOT / "tests/fixtures/model.onnx"),
        ("diff", path, out, "--all"),
        ("diff", path, other),
        ("edit", out, "--set", f"{HOSTILE}=new{HOSTILE}", "--dry-run"),
        ("inspect", path, f"--{HOSTILE}"),
    ]
    for command in naming_it:
        assert r"\x1b]0;title" in checked(*command)[0], command
    checked("scan", tmp_path)
    checked("diff", path, out)
    assert checked("inspect", path, "--stats")[1]["tensors"][0]["name"] == HOSTILE


@pytest.mark.parametrize("fixture", sorted(FIXTURES), ids=lambda path: path.name)
def test_control_characters_in_the_words_of_every_format(tmp_path, fixture):
    """They land in names, types and operators, and so in the messages about those."""
    content = fixture.read_bytes()
    words = sorted(set(re.findall(rb"[A-Za-z_]{4,}", content)))
    for word in random.Random(0).sample(words, min(len(words), 6)):
        path = tmp_path / fixture.name
        path.write_bytes(content.replace(word, word[:-2] + b"\x1b\xff"))
        checked("inspect", path, "--all")
        checked("scan", path)
        (result,) = checked("verify", path)[1]["results"]
        # These reach Python's users with no command line in between.
        for message in [problem["message"] for problem in result["problems"]] + result["notes"]:
            assert not CONTROL.search(message), word
