"""Rows that stand for several tensors tell the truth, and a table fits its window."""

import os

import pytest
import torch
from llm.tiny_models import make, saved_model
from support import run, run_json, saved


@pytest.mark.parametrize(
    ("halves", "row"),
    [
        (range(30), "blk.{0..29}.w"),
        ([0, 1, 2, 29], "blk.{0..2,29}.w"),
        ([0, 1, 2, *range(5, 27, 3), 27, 28, 29], "blk.{14 of 0..29}.w"),
    ],
)
def test_a_folded_row_suggests_no_layer_that_it_lacks(tmp_path, halves, row):
    layers = {
        f"blk.{i}.w": torch.ones(4).to(torch.half if i in halves else torch.float)
        for i in range(30)
    }
    lines = run("inspect", saved(tmp_path, layers)).stdout.splitlines()
    assert [line.split()[0] for line in lines if line.startswith("blk") and "F16" in line] == [
        row.split()[0]
    ]
    assert any(line.startswith(row) for line in lines)


def test_experts_that_only_some_layers_have(tmp_path):
    experts = {f"l.{i}.e.{j}.w": torch.ones(2) for i in range(6) for j in range(8 if i > 2 else 4)}
    listing = run("inspect", saved(tmp_path, experts)).stdout
    assert "l.{0..2}.e.{0..3}.w" in listing
    assert "l.{3..5}.e.{0..7}.w" in listing


@pytest.fixture
def folder(tmp_path):
    return saved_model(make("llama", num_hidden_layers=12), tmp_path / "model")


def test_inspect_says_what_the_config_says(folder):
    found = run_json("inspect", folder)
    assert (found["architecture"], found["context_length"]) == ("LlamaForCausalLM", 256)
    assert "LlamaForCausalLM" in run("inspect", folder).stdout


@pytest.mark.parametrize("columns", [80, 120])
def test_diff_folds_its_rows_and_fits_the_window(folder, tmp_path, columns):
    out = tmp_path / "half.safetensors"
    run("convert", folder, out, "--dtype", "bf16")
    shown = run("diff", folder, out, status=1, env=os.environ | {"COLUMNS": str(columns)}).stdout
    assert "{0..11}" in shown
    assert "relative error" in " ".join(shown.split())
    assert len(shown.splitlines()) < 25
    assert max(map(len, shown.splitlines())) <= columns


def test_the_relative_error_of_the_whole(tmp_path):
    a, b = torch.randn(2, 50, dtype=torch.float64)
    paths = [saved(tmp_path, {"x": w[:9], "y": w[9:]}, name) for name, w in (("a", a), ("b", b))]
    found = run_json("diff", *paths, status=1)["relative_error"]
    assert found == pytest.approx(float((a - b).norm() / a.norm()))
