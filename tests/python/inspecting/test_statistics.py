"""`inspect --stats` and `verify --finite`, against NumPy in float64."""

import math
import os
from dataclasses import asdict
from fractions import Fraction

import anyweights
import gguf
import numpy as np
import pytest
import torch
from support import DTYPES, failure, flip_a_bit_of, random_bits, run, run_json, saved

REAL_DTYPES = [dtype for dtype in DTYPES if dtype not in (torch.float4_e2m1fn_x2, torch.complex64)]


def stats_of(path, *flags):
    return {t["name"]: t["stats"] for t in run_json("inspect", path, "--stats", *flags)["tensors"]}


def assert_describes(stats, values):
    values = np.asarray(values, np.float64).ravel()
    finite = values[np.isfinite(values)]
    assert stats["count"] == values.size
    assert stats["zeros"] == np.sum(values == 0)
    assert stats["nans"] == np.isnan(values).sum()
    assert stats["infinities"] == np.isinf(values).sum()
    if not finite.size:
        assert [stats[key] for key in ("min", "max", "mean", "std")] == [None] * 4
        assert stats["histogram"]["counts"] == []
        return
    assert (stats["min"], stats["max"]) == (finite.min(), finite.max())
    # Brought near 1, so that NumPy's own squares neither overflow nor vanish.
    exponent = math.frexp(np.abs(finite).max())[1]
    near_one = np.ldexp(finite, -exponent)
    mean, std = (math.ldexp(value, exponent) for value in (near_one.mean(), near_one.std()))
    assert stats["mean"] == pytest.approx(mean, rel=1e-13, abs=1e-13 * std)
    assert stats["std"] == pytest.approx(std, rel=1e-11, abs=0)

    width = stats["histogram"]["width"]
    bins = np.floor(finite / width).astype(np.int64)
    bins[(finite < 0) & (bins == 0)] = -1  # The quotient underflowed.
    assert math.frexp(width)[0] == 0.5
    assert stats["histogram"]["start"] == max(int(bins.min()) * width, -np.finfo(np.float64).max)
    assert stats["histogram"]["counts"] == np.bincount(bins - bins.min()).tolist()
    assert len(stats["histogram"]["counts"]) <= 32


def test_every_dtype_with_any_bits_and_any_size(tmp_path):
    sizes = (0, 1, 2, 63, 4097, 70_000)
    state = {f"{dtype}-{size}": random_bits(dtype, size) for dtype in REAL_DTYPES for size in sizes}
    stats = stats_of(saved(tmp_path, state))
    for name, tensor in state.items():
        assert_describes(stats[name], tensor.double())


def test_awkward_values(tmp_path):
    noise = torch.randn(600_000, dtype=torch.float64)
    state = {
        "large mean": (1e4 + noise * 1e-2).float(),
        "growing": (noise * torch.logspace(-20, 20, len(noise))).float(),
        "outlier first": torch.cat([torch.tensor([1e6]), noise.float()]),
        "huge": noise * 1e307,
        "tiny": noise * 1e-300,
        "subnormal": (noise * 1e-43).float(),
        "barely negative": torch.tensor([-1e-44, 3e38, -0.0]),
        "constant": torch.full((9000,), 0.1),
        "zeros then ones": torch.cat([torch.zeros(9000), torch.ones(9000)]),
        "no finite value": torch.tensor([math.nan, math.inf, -math.inf]),
        "NaN then numbers": torch.cat([torch.full((9000,), math.nan), noise.float()]),
        "transposed": noise.reshape(600, 1000).half().T,
    }
    stats = stats_of(saved(tmp_path, state))
    for name, tensor in state.items():
        assert_describes(stats[name], tensor.double())


def test_a_spread_near_the_precision_of_the_mean(tmp_path):
    values = 1e9 + torch.randn(20_000, dtype=torch.float64) * 1e-4
    stats = stats_of(saved(tmp_path, {"x": values}))["x"]
    exact = [Fraction(value) for value in values.tolist()]
    mean = sum(exact) / len(exact)
    assert stats["mean"] == float(mean)
    variance = sum((value - mean) ** 2 for value in exact) / len(exact)
    assert stats["std"] == pytest.approx(math.sqrt(variance), rel=1e-7)


def test_bins_are_the_narrowest_that_fit(tmp_path):
    state = {
        "32 wide": torch.tensor([0, 31]),
        "33 wide": torch.tensor([0, 32]),
        "bool": torch.tensor([True, False, True]),
        "float": torch.tensor([-0.3, 0.6]),
    }
    found = {name: stats["histogram"] for name, stats in stats_of(saved(tmp_path, state)).items()}
    assert [histogram["width"] for histogram in found.values()] == [1, 2, 1, 1 / 32]
    assert found["bool"] == {"start": 0, "width": 1, "counts": [1, 2]}


def test_no_bit_depends_on_threads_or_instructions(tmp_path):
    values = torch.randn(1500, 2001, dtype=torch.float64) + 3
    state = {"f64": values, "bf16": values.bfloat16(), "scattered": values.float().T}
    path = saved(tmp_path, state)
    outputs = {
        run(
            *("inspect", path, "--stats", "--json", "--threads", threads),
            env={**os.environ, "ANYWEIGHTS_ISA": isa},
        ).stdout
        for threads, isa in [(1, "baseline"), (3, "avx2"), (200, "")]
    }
    assert len(outputs) == 1


def test_complex_packed_tied_and_meta_tensors(tmp_path):
    state = {
        "complex": torch.randn(100, dtype=torch.complex64),
        "f4": torch.tensor([0x72, 0x0F], dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
        "meta": torch.empty(3, device="meta"),
    }
    state["tied"] = state["complex"]
    stats = stats_of(saved(tmp_path, state))
    assert_describes(stats["complex"], torch.view_as_real(state["complex"]))
    assert_describes(stats["f4"], [1, 6, -6, 0])
    assert stats["tied"] == stats["complex"]
    assert stats["meta"] is None


def test_integers_with_scales_are_described_as_stored_or_as_reals(tmp_path):
    tensor = torch.quantize_per_tensor(torch.randn(500), 0.05, 3, torch.qint8)
    path = saved(tmp_path, {"w": tensor})
    assert_describes(stats_of(path)["w"], tensor.int_repr())
    assert stats_of(path)["w.zero_point"]["max"] == 3
    assert_describes(stats_of(path, "--dequantize")["w"], tensor.dequantize())


def as_gguf(folder, blocks, kind):
    writer = gguf.GGUFWriter(folder / "model.gguf", "test")
    writer.add_tensor("w", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "model.gguf"


def test_block_types_are_described_and_checked_as_floats(tmp_path):
    kind = gguf.GGMLQuantizationType.Q4_0
    blocks = gguf.quantize(torch.randn(9, 1024).numpy(), kind)
    blocks[4, :2] = np.array([np.nan], np.float16).view(np.uint8)
    path = as_gguf(tmp_path, blocks, kind)
    assert_describes(stats_of(path)["w"], gguf.dequantize(blocks, kind))
    assert "32 NaNs" in run("verify", path, "--finite", status=1).stdout


def test_table_in_the_terminal(tmp_path):
    path = saved(tmp_path, {"w": torch.tensor([0.0] * 12 + [3, 3, 3, math.nan]).double()})
    done = run("inspect", path, "--stats")
    assert done.stdout.splitlines()[-1].split() == (
        ["w", "F64", "[16]", "0", "3", "0.6", "1.2", "12", "1", "0", "█", "▅"]
    )
    assert "NaNs or infinities in 'w'" in done.stderr


def test_a_failed_checksum_is_an_error_and_not_a_statistic(tmp_path):
    tensor = torch.randn(100)
    path = saved(tmp_path, {"w": tensor})
    flip_a_bit_of(path, tensor)
    assert "cannot read tensor 'w'" in failure("inspect", path, "--stats")


def test_python_gives_what_the_program_does(tmp_path):
    path = saved(tmp_path, {"a": torch.randn(5000), "b": torch.empty(1, device="meta")})
    found = anyweights.statistics(path)
    assert {"a": asdict(found["a"]), "b": found["b"]} == stats_of(path)
    assert list(anyweights.statistics(path, select="b")) == ["b"]


def test_verify_finite_names_each_tensor(tmp_path):
    state = {str(dtype): random_bits(dtype, 300_000) for dtype in REAL_DTYPES}
    state["complex"] = torch.tensor([complex(1, math.inf)])
    state["tied"] = state["complex"]
    path = saved(tmp_path, state)
    expected = {"complex": (0, 1), "tied": (0, 1)}
    for dtype in REAL_DTYPES:
        if not (values := state[str(dtype)].double()).isfinite().all():
            expected[str(dtype)] = (values.isnan().sum(), values.isinf().sum())

    run("verify", path)
    problems = run_json("verify", path, "--finite", status=1)["results"][0]["problems"]
    assert {p["tensor"]: (p["nans"], p["infinities"]) for p in problems} == expected
    text = run("verify", path, "--finite", status=1).stdout
    assert f"{len(expected)} of {len(state)} tensors are not finite" in text
    assert "tensor 'tied': it holds 1 infinite value." in text
    assert anyweights.verify(path)
    report = anyweights.verify(path, finite=True)
    assert {p.tensor: (p.nans, p.infinities) for p in report.problems} == expected


def test_verify_finite_says_what_it_could_not_see(tmp_path):
    path = as_gguf(tmp_path, np.zeros((1, 292), np.uint8), gguf.GGMLQuantizationType.Q8_K)
    done = run("verify", path, "--finite")
    assert "found no NaN or infinity" in done.stdout
    assert "the values of 'w' cannot be read" in done.stderr
