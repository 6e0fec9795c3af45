"""All that is not a tensor, through safetensors and back to PyTorch."""

import argparse
import collections
import json
import os
import pathlib
import pickletools
import random
import threading
import zipfile

import anyweights
import numpy as np
import pytest
import safetensors.torch
import torch
from states import assert_same_state
from support import assert_same, run, run_json, saved, weights
from torch import nn

STATE = "anyweights.state.v1"


def metadata_of(path):
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata() or {}


class Training:
    def __init__(self, seed):
        torch.manual_seed(seed)
        random.seed(seed)
        layers = nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 8)
        self.model = nn.Sequential(*layers)
        self.model[3].weight = self.model[0].weight
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 0.05)
        self.steps = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [3, 7])
        self.plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(self.optimizer, patience=1)

    def train(self, steps):
        losses = []
        for _ in range(steps):
            batch = torch.randn(16, 8) * random.random()
            loss = (self.model(batch) - batch).square().mean()
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            self.steps.step()
            self.plateau.step(loss.item())
            losses.append(loss.item())
        return losses

    def state(self):
        parts = {name: part.state_dict() for name, part in vars(self).items()}
        return parts | {"rng": (torch.get_rng_state(), random.getstate())}

    def resume(self, state):
        for name, part in vars(self).items():
            part.load_state_dict(state[name])
        torch.set_rng_state(state["rng"][0])
        random.setstate(state["rng"][1])


@pytest.mark.parametrize(
    "flags", [[], ["--tied", "once"], ["--max-shard-size", "600", "--checksum"]]
)
def test_training_resumes_with_the_same_losses(tmp_path, flags):
    first = Training(0)
    first.train(5)
    source = saved(tmp_path, first.state())
    anyweights.save(first.state(), tmp_path / "direct.safetensors")
    expected = first.train(6)

    assert "left out" not in run("convert", source, f"{tmp_path}/middle/", *flags).stderr
    assert run("convert", tmp_path / "middle", tmp_path / "back.pt").stderr.count("note") == 0
    back = torch.load(tmp_path / "back.pt", weights_only=True, mmap=True)
    assert_same_state(back, torch.load(source))
    assert back["model"]._metadata == torch.load(source)["model"]._metadata
    assert back["model"]["0.weight"].data_ptr() == back["model"]["3.weight"].data_ptr()

    ours = [anyweights.load(tmp_path / name) for name in ("middle", "direct.safetensors")]
    for state in (back, *ours):
        second = Training(1)
        second.resume(state)
        assert second.train(6) == expected


def odd_values():
    return {
        "keys": {1: "a", "1": "b", (1, "x"): None, None: 2, 0.5: 3, b"\xff": 4, False: 5},
        "numbers": [2**63, -(2**200), -(2**63), 2**53 + 1, -1, 1.0, -0.0, 5e-324, 1e22, 1 + 2j],
        "limits": (float("inf"), float("-inf"), float("nan")),
        "text": ["", "é\0\n", "\ud800", "x" * 100_000],
        "bytes": [b"", b"a", b"ab", bytes(range(256)), bytearray(b"\x80")],
        "containers": [(), [], {}, {1, (2, 3)}, collections.Counter("aab")],
        "torch": [torch.Size([2, 3]), torch.device("cuda:1"), torch.bfloat16],
        "trained": [nn.Parameter(torch.ones(2)), torch.ones(1, requires_grad=True)],
    }


def test_every_kind_of_value_survives(tmp_path):
    state = odd_values()
    middle, back = tmp_path / "middle.safetensors", tmp_path / "back.pt"
    run("convert", saved(tmp_path, state, pickle_protocol=4), middle)
    assert sorted(safetensors.torch.load_file(middle)) == ["trained.0", "trained.1"]
    assert_same_state(anyweights.load(middle), state)
    run("convert", middle, back)
    assert_same_state(torch.load(back, weights_only=True), state)
    for path in (middle, back):
        anyweights.save(state, path)
        assert_same_state(anyweights.load(path), state)


def test_numpy_values_and_cycles_survive(tmp_path):
    state = {"rng": np.random.RandomState(1).get_state(), "best": np.float64(0.5)}
    anyweights.save(state, path := tmp_path / "a.safetensors")
    assert_same_state(anyweights.load(path), state)

    ring = [torch.ones(1)]
    ring.append((ring, ring))
    anyweights.save(ring[1], path)
    anyweights.convert(path, tmp_path / "a.pt")
    for found in (anyweights.load(path), torch.load(tmp_path / "a.pt")):
        assert found[0] is found[1] is found[0][1][0]


class Shell:
    def __reduce__(self):
        return os.system, ("echo ran",)


def test_records_stay_inert_and_become_plain_data_in_a_pickle(tmp_path):
    state = {
        "args": argparse.Namespace(lr=0.1, mean=torch.ones(1)),
        "path": pathlib.PurePosixPath("a"),
        "shell": Shell(),
        "class": nn.ReLU,
        "module": nn.Sequential(nn.Linear(1, 1)),
    }
    middle, back = tmp_path / "middle.safetensors", tmp_path / "back.pt"
    run("convert", saved(tmp_path, state), middle)
    found = anyweights.load(middle)
    assert (found["args"].lr, found["shell"].type) == (0.1, "posix.system")

    assert "became plain data: 'argparse.Namespace'" in run("convert", middle, back).stderr
    plain = torch.load(back, weights_only=True)
    assert_same_state(plain["args"], vars(state["args"]))
    assert_same(plain["module"], state["module"].state_dict())
    assert plain["shell"] == {"type": "posix.system", "args": ("echo ran",)}
    assert plain["class"] == "torch.nn.modules.activation.ReLU"
    opcodes = pickletools.genops(zipfile.ZipFile(back).read("archive/data.pkl"))
    modules = {name.split()[0] for opcode, name, _ in opcodes if opcode.name == "GLOBAL"}
    assert modules == {"torch", "torch._utils", "collections"}
    assert anyweights.scan(back)


def test_save_describes_objects_and_names_what_it_cannot(tmp_path):
    state = {"args": argparse.Namespace(lr=0.1), "lock": threading.Lock()}
    with pytest.warns(anyweights.LossWarning, match="_thread.lock"):
        anyweights.save(state, path := tmp_path / "a.safetensors")
    assert anyweights.load(path)["args"].lr == 0.1


def test_flat_state_gets_no_tree(tmp_path):
    out = tmp_path / "out.safetensors"
    model = nn.BatchNorm1d(2)
    for state, flags in [
        (model.state_dict(), []),
        (model, []),
        ({"m": model, "n": 1}, ["--root=m"]),
    ]:
        run("convert", saved(tmp_path, state), out, "--force", *flags)
        assert metadata_of(out) == {"format": "pt"}


def test_a_cast_keeps_the_state_and_a_selection_drops_it(tmp_path):
    first, second = tmp_path / "first.safetensors", tmp_path / "second.safetensors"
    run("convert", saved(tmp_path, {"m": {0: torch.ones(2)}, "epoch": 3}), first, "--dtype=bf16")
    assert_same_state(anyweights.load(first), {"m": {0: torch.ones(2).bfloat16()}, "epoch": 3})
    assert run_json("inspect", first)["extras"] == ["epoch"]
    assert "'epoch'" in run("convert", first, second, "--rename", "m=n").stderr
    assert STATE not in metadata_of(second)


def test_state_too_large_for_a_header_is_left_out_by_name(tmp_path):
    with pytest.warns(anyweights.LossWarning, match="too large.*'blob'"):
        anyweights.save({"w": torch.ones(1), "blob": bytes(50 << 20)}, tmp_path / "a.safetensors")
    assert list(anyweights.load(tmp_path / "a.safetensors")) == ["w"]


def with_tree(tree):
    return lambda tensors, metadata: metadata.update({STATE: json.dumps(tree)})


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda tensors, _: tensors.pop("m.steps"), "'m.steps', which is gone"),
        (lambda tensors, _: tensors.update(new=torch.ones(1)), "no place for 'new'"),
        (lambda tensors, _: tensors.update({"m.steps": torch.ones(2)}), "another dtype or shape"),
        (lambda tensors, _: tensors["tied"].add_(1), "their values differ"),
        (lambda _, metadata: metadata.update({STATE: "[{"}), "not valid JSON"),
        (with_tree([{"type": "list", "items": [[7]]}]), "malformed"),
        (with_tree([{"type": "record", "callable": 1, "arguments": 2}]), "malformed"),
        (with_tree([{"type": "lambda"}]), "unknown type 'lambda'"),
    ],
)
def test_a_tree_that_does_not_fit_is_reported_and_not_trusted(tmp_path, change, reason):
    inner = weights()
    anyweights.save({"m": inner, "tied": inner["fc.bias"]}, path := tmp_path / "a.safetensors")
    tensors, metadata = safetensors.torch.load(path.read_bytes()), metadata_of(path)
    change(tensors, metadata)
    safetensors.torch.save_file(tensors, path, metadata)

    with pytest.warns(anyweights.LossWarning, match=reason):
        assert_same(anyweights.load(path), tensors)
    assert reason in run("verify", path).stderr
    assert reason in run("convert", path, tmp_path / "a.pt").stderr
    assert_same(torch.load(tmp_path / "a.pt"), tensors)
