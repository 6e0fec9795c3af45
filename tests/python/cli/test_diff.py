import pytest
import torch
from support import DTYPES, failure, output_for, random_bits, run, run_json, saved


def compare(tmp_path, a, b, *flags, status):
    paths = saved(tmp_path, a, "a.pt"), saved(tmp_path, b, "b.pt")
    assert run("diff", *paths, *flags, status=status).stdout
    return run_json("diff", *paths, *flags, status=status)


def statuses(report):
    return {tensor["name"]: tensor["status"] for tensor in report["tensors"]}


def test_a_model_equals_its_conversion_in_every_dtype(tmp_path):
    path = saved(tmp_path, {str(dtype): random_bits(dtype, 30, 70) for dtype in DTYPES})
    run("convert", path, output_for(path))
    assert run("diff", path, output_for(path)).stdout == f"same: {len(DTYPES)} tensors equal\n"


def test_one_changed_element_shows_in_every_dtype(tmp_path):
    a = {
        str(dtype): torch.ones(5000 * dtype.itemsize, dtype=torch.uint8).view(dtype)
        for dtype in DTYPES
    }
    b = {name: tensor.view(torch.uint8).clone().view(tensor.dtype) for name, tensor in a.items()}
    for tensor in b.values():
        tensor.view(torch.uint8)[-tensor.itemsize] = 0
    report = compare(tmp_path, a, b, status=1)
    assert [tensor["mismatches"] for tensor in report["tensors"]] == [1] * len(DTYPES)


def test_errors_agree_with_torch_for_any_number_of_threads(tmp_path):
    a = torch.randn(1500, 1000)
    b = (a + torch.randn_like(a) / 10).bfloat16()
    reports = [
        compare(tmp_path, {"w": a}, {"w": b}, "--atol=0.2", f"--threads={n}", status=1)
        for n in (1, 4)
    ]
    assert reports[0] == reports[1]
    found = reports[0]["tensors"][0]
    a, b = a.double().flatten(), b.double().flatten()
    assert found["max_error"] == (a - b).abs().max().item()
    assert found["mismatches"] == ((a - b).abs() > 0.2).sum().item()
    assert found["relative_error"] == pytest.approx(((a - b).norm() / a.norm()).item(), rel=1e-9)
    assert found["cosine"] == pytest.approx(torch.cosine_similarity(a, b, 0).item(), rel=1e-9)


def test_values_count_and_dtypes_do_not(tmp_path):
    w = torch.randn(100)
    a = {
        "w": w,
        "ids": torch.arange(5),
        "f4": torch.tensor([0x2F], dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
    }
    b = {"w": w.double(), "ids": torch.arange(5.0), "f4": torch.tensor([-6.0, 1.0])}
    assert compare(tmp_path, a, b, status=0)["same"]
    compare(tmp_path, {"w": w}, {"w": w.bfloat16()}, status=1)
    close = compare(tmp_path, {"w": w}, {"w": w.bfloat16()}, "--rtol", "0.004", status=0)
    assert statuses(close) == {"w": "close"}


def test_missing_names_shapes_and_what_cannot_be_compared(tmp_path):
    one = torch.ones(2)
    a = {"left": one, "shape": one, "nan": one, "meta": one, "complex": one}
    b = {
        "right": one,
        "shape": one[None],
        "nan": one * torch.nan,
        "meta": one.to("meta"),
        "complex": one + 0j,
    }
    report = compare(tmp_path, a, b, "--atol", "1e9", status=1)
    assert (report["only_in_a"], report["only_in_b"]) == (["left"], ["right"])
    assert list(statuses(report).values()) == ["shape", "different", "incomparable", "incomparable"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_by_value_pairs_renamed_tensors(tmp_path, dtype):
    a = {f"a{i}": torch.randn(40, 8) for i in range(700)}
    a |= {f"a{700 + i}": torch.eye(3000)[i * 900].clone() for i in range(3)}
    b = {f"b{name[1:]}": a[name].to(dtype) for name in reversed(a)}
    report = compare(tmp_path, a, b, "--by", "value", "--rtol", "0.004", status=0)
    assert [tensor["name_b"] for tensor in report["tensors"]] == [f"b{i}" for i in range(703)]


def test_by_value_prefers_values_to_names_and_pairs_no_strangers(tmp_path):
    x, y = torch.randn(2, 500)
    a = {"p": x, "q": y, "ones1": torch.ones(3), "ones2": torch.ones(3), "lost": torch.randn(500)}
    b = {"p": y, "q": x, "ones2": torch.ones(3), "ones1": torch.ones(3), "new": torch.randn(500)}
    report = compare(tmp_path, a, b, "--by", "value", status=1)
    assert [tensor["name_b"] for tensor in report["tensors"]] == ["q", "p", "ones1", "ones2"]
    assert (report["only_in_a"], report["only_in_b"]) == (["lost"], ["new"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_by_value_pairs_transposed_matrices(tmp_path, dtype):
    a = {"wide": torch.randn(30, 700), "square": torch.randn(64, 64), "kept": torch.randn(64, 64)}
    a["symmetric"] = a["square"] + a["square"].T
    b = {name.upper(): (w if name == "kept" else w.T).to(dtype) for name, w in a.items()}
    report = compare(tmp_path, a, b, "--by", "value", "--rtol", "0.004", status=0)
    pairs = {tensor["name_b"]: tensor["transposed"] for tensor in report["tensors"]}
    assert pairs == {"WIDE": True, "SQUARE": True, "KEPT": False, "SYMMETRIC": False}


def test_by_value_uses_a_matrix_once_and_sees_a_change_in_its_transpose(tmp_path):
    w = torch.randn(50, 50)
    report = compare(tmp_path, {"p": w, "q": w.T}, {"r": w.T}, "--by", "value", status=1)
    assert (statuses(report), report["only_in_a"]) == ({"q": "equal"}, ["p"])
    changed = w.T.clone()
    changed[3, 40] += 1
    (pair,) = compare(tmp_path, {"p": w}, {"r": changed}, "--by", "value", status=1)["tensors"]
    assert (pair["transposed"], pair["mismatches"]) == (True, 1)


def test_root_applies_to_the_side_that_has_it(tmp_path):
    inner = {"w": torch.randn(3)}
    compare(
        tmp_path,
        inner,
        {"state_dict": inner, "step": torch.ones(())},
        "--root=state_dict",
        status=0,
    )
    assert "no tensors under" in failure("diff", tmp_path / "a.pt", tmp_path / "b.pt", "--root=x")
    assert "tolerance" in failure("diff", tmp_path / "a.pt", tmp_path / "b.pt", "--atol=-1")
