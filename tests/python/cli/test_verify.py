import zipfile

import pytest
import safetensors.torch
import torch
import torch.utils.serialization
from support import failure, flip_a_bit_of, output_for, run, run_json, saved, weights


def damaged_tensors(path):
    problems = run_json("verify", path, status=1)["results"][0]["problems"]
    return [problem["tensor"] for problem in problems]


def test_says_what_it_could_check(tmp_path):
    checked = saved(tmp_path, weights())
    assert "all checksums match" in run("verify", checked).stdout
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        unchecked = saved(tmp_path, weights(), "unchecked.pt")
    legacy = saved(tmp_path, weights(), "legacy.pt", _use_new_zipfile_serialization=False)
    safetensors.torch.save_file(weights(), output_for(checked))
    assert run("verify", unchecked, legacy, output_for(checked)).stdout.count("no checksums") == 3


def test_names_each_damaged_tensor(tmp_path):
    flat = torch.randn(1_000_000)
    state = {"a": torch.randn(9), "b": torch.randn(9), "flat": flat, "view": flat[:2]}
    path = saved(tmp_path, state)
    flip_a_bit_of(path, state["a"])
    flip_a_bit_of(path, flat)
    assert damaged_tensors(path) == ["a", "flat", "view"]
    assert "tensor 'flat'" in run("verify", path, status=1).stdout


@pytest.mark.parametrize("view", [lambda t: t, torch.t, lambda t: t[:1]])
def test_every_command_that_reads_values_checks_them(tmp_path, view):
    tensor = torch.randn(2000, 1000)
    path = saved(tmp_path, {"w": view(tensor)})
    flip_a_bit_of(path, tensor)
    for command in (
        ["convert", path, output_for(path)],
        ["diff", path, path],
        ["inspect", path, "--hash"],
    ):
        message = failure(*command)
        assert "'w'" in message
        assert "checksum" in message
    assert not output_for(path).exists()


def test_outer_checksum_covers_a_format_that_has_none(tmp_path):
    state = weights()
    with zipfile.ZipFile(tmp_path / "outer.zip", "w") as archive:
        archive.writestr("m.safetensors", safetensors.torch.save(state))
    flip_a_bit_of(tmp_path / "outer.zip", state["fc.bias"])
    assert "checksum" in run("verify", tmp_path / "outer.zip", status=1).stdout


def test_damage_outside_the_tensors_is_found(tmp_path):
    path = saved(tmp_path, weights())
    identity = zipfile.ZipFile(path).read("model/.data/serialization_id")
    path.write_bytes(path.read_bytes().replace(identity, identity[::-1]))
    assert damaged_tensors(path) == [None]


def test_names_the_tensors_that_a_cut_took(tmp_path):
    path = tmp_path / "cut.safetensors"
    path.write_bytes(safetensors.torch.save({name: torch.ones(4) for name in "abc"})[:-20])
    assert damaged_tensors(path) == [None, "b", "c"]


def test_many_tensors_with_one_problem_share_a_line(tmp_path):
    path = tmp_path / "cut.safetensors"
    names = "abcdefghijk"
    path.write_bytes(safetensors.torch.save({name: torch.ones(4) for name in names})[:-150])
    assert damaged_tensors(path) == [None, *names[1:]]
    lines = run("verify", path, status=1).stdout.splitlines()
    assert len(lines) == 3
    assert "each of 'b', 'c', 'd' and 7 more" in lines[2]
    assert run("scan", path, status=1).stdout.count("cannot read tensor 'b'") == 1


def test_warns_of_a_file_saved_with_no_data(tmp_path):
    with torch.serialization.skip_data():
        path = saved(tmp_path, weights())
    assert "skip_data" in run("verify", path).stderr


def test_checks_every_path_and_an_error_outranks_damage(tmp_path):
    good = saved(tmp_path, weights())
    (tmp_path / "empty").touch()
    run("verify", tmp_path / "empty", good, status=1)
    report = run_json("verify", tmp_path / "absent", tmp_path / "empty", good, status=2)
    outcomes = [(result["checked"], result["ok"]) for result in report["results"]]
    assert outcomes == [(False, False), (True, False), (True, True)]
