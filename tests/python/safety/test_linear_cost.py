"""Awkward layouts give the right values for a bounded number of passes."""

import os
import signal
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import anyweights
import h5py
import numpy as np
import pytest
import torch
from support import PROGRAM, assert_same, converted, io_counter, run_json

from bench import awkward
from bench.nginx import serving

MIB = 12
LAYOUTS = {
    "transposed": awkward.transposed,
    "transposed and deflated": awkward.transposed_and_deflated,
    "column chunks": awkward.column_chunks,
    "deflated column chunks": partial(awkward.column_chunks, compression=1, shuffle=True),
    "views in reverse": awkward.views_in_reverse,
}


def by_its_library(path):
    if path.suffix == ".pt":
        return torch.load(path)
    with {".npz": np.load, ".h5": h5py.File}[path.suffix](path) as arrays:
        return {"w": torch.from_numpy(arrays["w"][:])}


@pytest.fixture(scope="module", params=LAYOUTS)
def path(request, tmp_path_factory):
    return LAYOUTS[request.param](tmp_path_factory.mktemp("awkward"), MIB)


@pytest.mark.parametrize("threads", [1, 16])
def test_the_values_are_right(path, threads):
    assert_same(converted(path, "--threads", threads), by_its_library(path))


def test_they_are_right_with_no_temporary_folder_too(path):
    without = os.environ | {"TMPDIR": str(path.parent / "missing")}
    assert_same(converted(path, env=without), by_its_library(path))


def test_a_server_sends_each_byte_at_most_twice(path, tmp_path):
    with tempfile.TemporaryDirectory() as work, serving(path.parent, Path(work)) as server:
        found = anyweights.digest(f"{server.url}/{path.name}")
        assert sum(hit.sent for hit in server.hits()) <= 2 * path.stat().st_size
    assert found == anyweights.digest(path)


def test_a_tarball_is_passed_over_a_few_times(tmp_path):
    path = awkward.tarball(tmp_path, 2000)
    before = io_counter("rchar")
    assert anyweights.scan(path).ok
    assert io_counter("rchar") - before < 4 * (path.stat().st_size + 2000 * 8704)


def test_ctrl_c_stops_unpacking(tmp_path):
    path = awkward.tarball(tmp_path, 2000)
    path.write_bytes(path.read_bytes() * 40)
    command = ["env", "--default-signal=INT", PROGRAM, "scan", path]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while io_counter("rchar", process.pid) < 4 << 20:
            pass
        process.send_signal(signal.SIGINT)
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert io_counter("rchar", process.pid) < path.stat().st_size / 2
    assert process.returncode in (-signal.SIGINT, 128 + signal.SIGINT)


def test_the_members_of_an_archive_share_one_buffer(tmp_path):
    path = awkward.zip_of_pickles(tmp_path, 40)
    with subprocess.Popen([PROGRAM, "convert", path, "-"], stdout=subprocess.PIPE) as process:
        process.stdout.read(1)
        status = Path(f"/proc/{process.pid}/status").read_text()
        process.kill()
    assert int(status.split("VmHWM:")[1].split()[0]) < 160 << 10


def test_thousands_of_rounded_experts_all_pair_up(tmp_path):
    flags = ["--by", "value", "--rtol", "0.07", "--atol", "0.01"]
    assert len(run_json("diff", *awkward.experts(tmp_path, 20_000), *flags)["tensors"]) == 20_000
