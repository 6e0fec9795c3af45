"""bench/gpu.py, on the CPU."""

import os
import subprocess
import sys

import anyweights
import pytest
import torch
from support import ROOT

from bench import gpu

NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}


def script(*arguments, cwd):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=NO_GPU, capture_output=True, text=True, timeout=300)


def test_it_runs_whole_with_no_other_file_of_the_repository(tmp_path):
    done = script(ROOT / "bench/gpu.py", "--device=cpu", "--mib=1", "--rounds=1", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| `load_into` a model on the meta device | right |" in done.stdout
    assert "The link, by a copy within host memory" in done.stdout
    rows = [line.split(" | ") for line in done.stdout.splitlines() if "of the link:" in line]
    timed = [(row[0].split()[-1], row[3].split(":")[0]) for row in rows]
    for cache in ("warm", "cold"):
        assert timed.count((cache, "safetensors")) == timed.count((cache, "`torch.load`")) == 2
    assert list(tmp_path.iterdir()) == []


def test_with_no_gpu_it_says_so_and_the_suite_passes(tmp_path):
    assert script(ROOT / "bench/gpu.py", cwd=tmp_path).returncode == gpu.NO_DEVICE
    done = script("-m", "bench", "--suite=gpu", "--folder", tmp_path, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "was not measured" in done.stdout


def test_a_suite_that_misses_a_target_fails_the_run_and_the_next_still_runs(tmp_path):
    code = """
import sys, bench.__main__ as bench
bench.SUITES["cli"] = lambda report, *_: report.row(["work"], met=False)
sys.exit(bench.main())
"""
    done = script("-c", code, "--suite=cli", "--suite=gpu", "--folder", tmp_path, cwd=ROOT)
    assert done.returncode == 1 and "missed a target: cli." in done.stderr
    assert "was not measured" in done.stdout


def test_one_wrong_bit_fails_the_check(tmp_path, monkeypatch, capsys):
    load_file = anyweights.safetensors.torch.load_file

    def faulty(*arguments, **options):
        tensors = load_file(*arguments, **options)
        tensors["large"][-1] ^= 1
        return tensors

    monkeypatch.setattr(anyweights.safetensors.torch, "load_file", faulty)
    assert not gpu.check_values(tmp_path, "cpu", 1)
    assert "pread | **WRONG**: WrongValue('large has other bits')" in capsys.readouterr().out


def test_a_tensor_on_another_device_is_wrong():
    with pytest.raises(gpu.WrongValue, match="is on cpu"):
        gpu.require_same({"w": torch.ones(1)}, {"w": torch.ones(1)}, "cuda:0")


def test_the_target_is_a_ratio_or_the_speed_of_the_link():
    assert gpu.meets_target(3.0, 3, share_of_link=0.1)
    assert gpu.meets_target(1.1, 3, share_of_link=0.95)
    assert not gpu.meets_target(2.9, 3, share_of_link=0.8)
