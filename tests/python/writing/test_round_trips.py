"""Seeded random checkpoints, through every pair of formats that can be written."""

import collections
import itertools
import random

import anyweights
import pytest
import torch
from states import assert_same_state
from support import DTYPES, assert_same, random_bits, run_json

SIGNED = {torch.int8, torch.int16, torch.int32, torch.int64}
FLOATS = {torch.float16, torch.float32, torch.float64}
NUMPY = SIGNED | FLOATS | {torch.bool, torch.complex64, torch.complex128}
NUMPY |= {torch.uint8, torch.uint16, torch.uint32, torch.uint64}

# The file to write, and the dtypes that it holds.
FORMATS = {
    "safetensors": ("m.safetensors", {*DTYPES}),
    "pytorch": ("m.pt", {*DTYPES, torch.complex128}),
    "gguf": ("m.gguf", SIGNED | FLOATS | {torch.bfloat16}),
    "npz": ("m.npz", NUMPY),
    "tf-checkpoint": ("m.index", NUMPY | {torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2}),
}
NESTED = ["safetensors", "pytorch"]
SEEDS = range(12)


class Maker:
    def __init__(self, seed, formats):
        torch.manual_seed(seed)
        self.random = random.Random(seed)
        self.dtypes = sorted(set.intersection(*(FORMATS[name][1] for name in formats)), key=str)
        self.made = []

    def name(self):
        return "".join(self.random.choices('ab.:_ "é😀0', k=self.random.randint(1, 9)))

    def tensor(self):
        pick = self.random.choice
        if self.made and pick(range(5)) == 0:
            return pick(self.made)
        dtype = pick(self.dtypes)
        rank = self.random.randint(dtype == torch.float4_e2m1fn_x2, 4)
        shape = pick([[pick([0, 1, 1, 2, 3, 7]) for _ in range(rank)]] * 15 + [[1100, 301]])
        tensor = random_bits(dtype, *shape)
        turned = len(shape) > 1 and dtype != torch.float4_e2m1fn_x2 and pick([False, True])
        self.made.append(tensor.transpose(0, 1) if turned else tensor)
        return self.made[-1]

    def scalar(self):
        integer = self.random.getrandbits(self.random.choice([3, 31, 32, 63, 64, 99]))
        real = self.random.choice([self.random.random(), float("inf"), -0.0, 3.0, 1e300])
        bits = self.random.randbytes(self.random.randint(0, 9))
        return self.random.choice([None, True, integer, -integer, real, bits, self.name()])

    def state(self, depth=0):
        kinds = [dict, collections.OrderedDict, list, tuple] * (depth < 4)
        kind = self.random.choice(kinds + [self.scalar, self.tensor] * depth)
        if not isinstance(kind, type):
            return kind()
        parts = [self.state(depth + 1) for _ in range(self.random.randint(depth == 0, 5))]
        if not issubclass(kind, dict):
            return kind(parts)
        # A flat dict in safetensors is sorted, so the top has a key that is no name.
        keys = [self.random.choice([self.scalar(), (self.scalar(),)]) for _ in parts]
        return kind([*zip(keys, parts, strict=True), (7, None)])

    def options(self, format, shards):
        options = {"threads": self.random.randint(1, 3)}
        if format == "safetensors":
            options["checksum"] = self.random.random() < 0.5
            options["tied"] = self.random.choice(["copy", "once"])
        if format in shards and self.random.random() < 0.4:
            options["max_shard_size"] = 200
        return options


def through(folder, maker, state, formats, shards):
    """Saves in the first format, converts to the second, and gives the two paths to open."""
    first, second = (folder / str(i) / FORMATS[name][0] for i, name in enumerate(formats))
    if formats[1] == "gguf":  # An index of shards stands for a language model there.
        shards = shards - {"safetensors", "pytorch"}
    *_, source = anyweights.save(state, first, **maker.options(formats[0], shards))
    anyweights.convert(source, second, **maker.options(formats[1], shards))
    assert anyweights.verify(second.parent)
    return first.parent, second.parent


def test_every_writer_is_listed():
    listed = run_json("formats")["formats"]
    assert {entry["name"] for entry in listed if entry["write"]} == set(FORMATS)


@pytest.mark.parametrize("formats", itertools.product(FORMATS, repeat=2), ids="-to-".join)
def test_tensors_come_back_equal(tmp_path, formats):
    for seed in SEEDS:
        maker = Maker(seed, formats)
        state = {maker.name(): maker.tensor() for _ in range(maker.random.randint(1, 12))}
        paths = through(tmp_path / f"seed-{seed}", maker, state, formats, FORMATS.keys() - {"npz"})
        assert_same(anyweights.load(paths[1], flat=True), state)
        assert anyweights.digest(paths[0]) == anyweights.digest(paths[1])


@pytest.mark.parametrize("formats", itertools.product(NESTED, repeat=2), ids="-to-".join)
def test_nested_state_comes_back_equal(tmp_path, formats):
    for seed in range(40):
        maker = Maker(seed, formats)
        state = maker.state()
        _, path = through(tmp_path / f"seed-{seed}", maker, state, formats, {"safetensors"})
        assert_same_state(anyweights.load(path), state, f"seed {seed}")
        if formats[1] == "pytorch":
            assert_same_state(torch.load(path / "m.pt", mmap=True), state, f"seed {seed}")
