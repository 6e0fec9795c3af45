"""A cast says what it does beyond rounding, and leaves alone what it would break."""

import anyweights
import pytest
import torch
from support import assert_same, converted, failure, notes_of, run, run_json, saved


@pytest.fixture
def training(tmp_path):
    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.AdamW(model.parameters())
    (model(torch.randn(4, 8)).square().mean() * 1e-3).backward()
    optimizer.step()
    for state in optimizer.state.values():
        state["step"].fill_(1001)
    return saved(tmp_path, {"model": model.state_dict(), "optimizer": optimizer.state_dict()})


@pytest.mark.parametrize("source", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("f16", torch.float16), ("f8_e4m3", torch.float8_e4m3fn), ("f8_e5m2", torch.float8_e5m2)],
)
def test_values_that_become_zero_are_counted(tmp_path, source, name, dtype):
    values = (torch.randn(5003) * 10.0 ** torch.randint(-12, 0, (5003,))).to(source)
    values[::7] = 0
    path = saved(tmp_path, {"w": values, "ones": torch.ones(3)})
    with pytest.warns(anyweights.LossWarning, match="became zero"):
        report = anyweights.convert(path, tmp_path / "out.safetensors", dtype=name)
    assert report.underflows == {"w": int(((values.to(dtype).float() == 0) & (values != 0)).sum())}


def test_a_rare_underflow_is_a_note_and_no_warning(tmp_path):
    values = torch.ones(1000)
    values[0] = 1e-30
    report = anyweights.convert(saved(tmp_path, {"w": values}), tmp_path / "a.pt", dtype="f16")
    assert "values_became_zero" in report.note_codes


def test_steps_keep_their_count_and_narrowing_the_optimizer_is_said(training, tmp_path):
    notes = notes_of("convert", training, tmp_path / "out.pt", "--dtype", "bf16")
    assert "exp_avg" in notes["optimizer_state_narrowed"]
    state = torch.load(tmp_path / "out.pt")["optimizer"]["state"][0]
    assert (state["step"].item(), state["exp_avg"].dtype) == (1001, torch.bfloat16)
    dry_run = "convert", training, tmp_path / "dry.pt", "--dtype", "f16", "--dry-run"
    assert "optimizer_state_narrowed" in notes_of(*dry_run)
    assert "optimizer_state_narrowed" not in notes_of(*dry_run, "--tensor-type", "optimizer.*=f32")


def test_inspect_counts_the_optimizer_apart(training):
    found = run_json("inspect", training)
    assert (found["parameters"], found["optimizer_parameters"]) == (3 * 72 + 2, 2 * 72 + 2)
    assert "optimizer" in run("inspect", training).stdout.split("\n\n")[0]


@pytest.mark.parametrize("ending", [".safetensors", ".pt", ".npz", ".gguf", ".index", "/"])
def test_tensor_type_works_for_every_format(tmp_path, ending):
    tensors = {"conv.weight": torch.randn(4, 4), "bn.var": torch.rand(4), "n": torch.tensor([3])}
    out = f"{tmp_path}/out{ending}"
    run("convert", saved(tmp_path, tensors), out, "--dtype", "f16", "--tensor-type", "bn.*=f32")
    casts = {"conv.weight": tensors["conv.weight"].half()}
    assert_same(anyweights.load(out, flat=True), tensors | casts)


def test_tensor_type_alone_changes_only_what_it_names(tmp_path):
    tensors = {"a": torch.randn(3), "b": torch.randn(3)}
    path = saved(tmp_path, tensors)
    assert_same(
        converted(path, "--tensor-type", "a=bf16"), tensors | {"a": tensors["a"].bfloat16()}
    )
    out = tmp_path / "new.safetensors"
    assert "no floating tensor matches" in failure("convert", path, out, "--tensor-type", "c=f16")
    assert "for GGUF" in failure("convert", path, out, "--tensor-type", "a=Q4_K")
