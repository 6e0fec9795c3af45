"""Running the program, and reading what it wrote with the reference libraries."""

import json
import os
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import anyweights
import pytest
import safetensors.torch
import torch

ROOT = Path(__file__).parents[2]
PROGRAM = Path(os.environ.get("ANYWEIGHTS_PROGRAM", ROOT / "build" / "anyweights"))

# Those that both torch and safetensors have.
DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.uint16, torch.int16, torch.uint32, torch.int32),
    *(torch.uint64, torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz),
    *(torch.float8_e8m0fnu, torch.float4_e2m1fn_x2, torch.complex64),
]


def run(*arguments, status=0, **options):
    command = [PROGRAM, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def run_json(*arguments, status=0):
    return json.loads(run(*arguments, "--json", status=status).stdout)


def notes_of(*arguments, status=0):
    """The notes of a command, by their codes."""
    report = run_json(*arguments, status=status)
    report = report.get("results", [report])[0]
    return dict(zip(report["note_codes"], report["notes"], strict=True))


def loaded_among_others(path):
    """The tensors of a folder that also holds weights which are not loaded."""
    with pytest.warns(anyweights.LossWarning, match="did not read|not applied"):
        return anyweights.load(path)


def failure(*arguments, **options):
    return run(*arguments, status=2, **options).stderr


def saved(folder, state, name="model.pt", **options):
    torch.save(state, folder / name, **options)
    return folder / name


def output_for(path):
    return path.with_name("out.safetensors")


def converted(path, *flags, **options):
    """The tensors of `path`, by way of our conversion and the reference's reader."""
    run("convert", path, output_for(path), "--force", *flags, **options)
    return safetensors.torch.load_file(output_for(path))


def raw(tensor):
    """The bytes of a tensor's values, in row-major order."""
    dense = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    return dense.reshape(-1).view(torch.uint8).numpy().tobytes()


def assert_same(found, expected):
    """Equal names, dtypes, shapes and bits."""
    assert sorted(found) == sorted(expected)
    for name, tensor in expected.items():
        assert (found[name].dtype, found[name].shape) == (tensor.dtype, tensor.shape), name
        assert raw(found[name]) == raw(tensor), name


def random_bits(dtype, *shape):
    if dtype == torch.bool:
        return torch.rand(shape) > 0.5
    count = torch.Size(shape).numel() * dtype.itemsize
    return torch.randint(0, 256, (count,), dtype=torch.uint8).view(dtype).reshape(shape)


def weights():
    return {"fc.weight": torch.randn(5, 7), "fc.bias": torch.randn(5), "steps": torch.tensor(3)}


def rezipped(path, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    """A copy of a zip file, with each member passed through `change`. None drops the member."""
    copy = path.with_name("rezipped" + path.suffix)
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w", compression) as target:
        for name in source.namelist():
            if (data := change(name, source.read(name))) is not None:
                target.writestr(name, data)
    return copy


def flip_a_bit_of(path, tensor):
    data = bytearray(path.read_bytes())
    data[data.index(raw(tensor)) + len(raw(tensor)) // 2] ^= 1
    path.write_bytes(data)


def python(script, *arguments, **options):
    """Runs a script in a fresh interpreter, and returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def io_counter(name, process="self"):
    """The bytes that a process has read (rchar) or written (wchar) by system calls."""
    lines = Path(f"/proc/{process}/io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)[name])


def is_mapped_from(path, address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        begin, end = (int(part, 16) for part in line.split()[0].split("-"))
        if begin <= address < end:
            return line.endswith(str(path))
    return False
