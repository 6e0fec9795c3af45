"""What is not read is named, and no command vouches for it."""

import pickle
import shutil
import zipfile

import anyweights
import numpy as np
import pytest
import safetensors.torch
import torch
from support import flip_a_bit_of, notes_of, rezipped, run, run_json, saved


def with_opaque_weights(folder, kind, seed):
    values = np.random.default_rng(seed).standard_normal(300)
    opaque = {
        "bytes": values.tobytes(),
        "bytearray": bytearray(values.tobytes()),
        "floats": values.tolist(),
        "rows of floats": values.reshape(30, 10).tolist(),
    }[kind]
    path = folder / f"{seed}.pkl"
    path.write_bytes(pickle.dumps({"mean": np.ones(3), "engine": {"state": opaque}}))
    return path


@pytest.mark.parametrize("kind", ["bytes", "bytearray", "floats", "rows of floats"])
def test_a_large_run_in_a_pickle_is_named_and_compared(tmp_path, kind):
    a, b = (with_opaque_weights(tmp_path, kind, seed) for seed in (0, 1))
    for command in (("inspect", a), ("convert", a, tmp_path / "out.npz"), ("verify", a)):
        assert "'engine.state'" in notes_of(*command)["bytes_not_read"]
    assert run_json("diff", a, b, status=1)["other_bytes"] == ["engine.state"]
    assert run("diff", a, shutil.copy(a, tmp_path / "copy.pkl")).stdout.startswith("same")
    with pytest.warns(anyweights.LossWarning, match="engine.state"):
        anyweights.digest(a)


def test_pickles_with_no_tensor_are_not_the_same_for_that(tmp_path):
    for slope in (1, 2):
        (tmp_path / f"{slope}.pkl").write_bytes(pickle.dumps({"slope": slope / 3}))
    run("diff", tmp_path / "1.pkl", tmp_path / "2.pkl", status=1)
    run("diff", tmp_path / "1.pkl", tmp_path / "1.pkl")


def test_small_values_get_no_note(tmp_path):
    path = saved(
        tmp_path, {"w": torch.ones(2), "betas": [0.9, 0.99], "id": b"1234", "t": "é" * 999}
    )
    assert "bytes_not_read" not in notes_of("inspect", path)


def test_a_member_that_its_format_does_not_use_is_named_compared_and_verified(tmp_path):
    extra = torch.randn(500)
    path = saved(tmp_path, {"w": torch.ones(2)})
    plain = rezipped(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("model/extra.dat", extra.numpy().tobytes())
    assert "extra.dat" in notes_of("inspect", path)["bytes_not_read"]
    assert run_json("diff", path, plain, status=1)["other_bytes"] == ["model/extra.dat"]
    run("verify", path)
    flip_a_bit_of(path, extra)
    assert "extra.dat" in run("verify", path, status=1).stdout


@pytest.fixture
def twins(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        safetensors.torch.save_file({"w": torch.ones(2)}, tmp_path / name / "model.safetensors")
    return tmp_path / "a", tmp_path / "b"


def test_diff_compares_the_files_that_lie_beside_both(twins):
    saved(twins[0], {"head": torch.ones(2)}, "head.pt")
    report = run_json("diff", *twins)
    assert report["not_compared"] == [str(twins[0] / "head.pt")]
    assert run("diff", *twins).stdout.startswith("the tensors agree")
    shutil.copy(twins[0] / "head.pt", twins[1])
    assert run("diff", *twins).stdout.startswith("same")
    saved(twins[1], {"head": torch.zeros(2)}, "head.pt")
    assert anyweights.diff(*twins).other_bytes == ["head.pt"]


def test_a_base_is_not_the_same_as_the_base_with_an_adapter(twins):
    safetensors.torch.save_file({"lora_A": torch.ones(2)}, twins[1] / "adapter_model.safetensors")
    assert run_json("diff", *twins, status=1)["other_bytes"] == ["adapter_model.safetensors"]
    with pytest.warns(anyweights.LossWarning) as caught:
        anyweights.load(twins[1])
    assert any("not applied" in str(warning.message) for warning in caught)
