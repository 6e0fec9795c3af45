"""Checksums, the digest and salvage."""

import hashlib
import json

import anyweights
import anyweights.safetensors.torch
import pytest
import safetensors.torch
import torch
from support import assert_same, failure, flip_a_bit_of, raw, run, run_json, saved, weights

CHECKSUMS = "anyweights.crc32c.v1"


def metadata_of(path):
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata() or {}


def test_the_checksum_is_crc32c(tmp_path):
    with anyweights.Writer(path := tmp_path / "a.safetensors", checksum=True) as writer:
        writer.add("digits", torch.tensor(list(b"123456789"), dtype=torch.uint8))
        writer.add("empty", torch.ones(0))
    listed = json.loads(metadata_of(path)[CHECKSUMS])
    assert listed == {"digits": "e3069283", "empty": "00000000"}


@pytest.mark.parametrize("victim", ["fc.bias", "large"])
def test_a_flipped_bit_is_named(tmp_path, victim):
    state = weights() | {"large": torch.randn(900, 1000)}
    run("convert", saved(tmp_path, state), path := tmp_path / "a.safetensors", "--checksum")
    assert_same(safetensors.torch.load_file(path), state)
    assert_same(anyweights.load(path, mmap=True, verify=True), state)
    assert "all checksums match" in run("verify", path).stdout

    flip_a_bit_of(path, state[victim])
    problems = run_json("verify", path, status=1)["results"][0]["problems"]
    assert [problem["tensor"] for problem in problems] == [victim]
    anyweights.load(path, mmap=True)
    for options in ({}, {"mmap": True, "verify": True}):
        with pytest.raises(anyweights.CorruptError, match=victim):
            anyweights.load(path, **options)
    assert victim in failure("convert", path, tmp_path / "b.pt")
    assert run_json("convert", path, tmp_path / "b.pt", "--salvage")["lost"] == [victim]


def test_checksums_stay_with_their_file(tmp_path):
    anyweights.save(state := weights(), first := tmp_path / "a.safetensors", checksum=True)
    run("convert", first, second := tmp_path / "b.safetensors", "--dtype=f16")
    assert metadata_of(second) == {}
    with pytest.warns(UserWarning, match="3 of 3 tensors have no checksum"):
        anyweights.load(second, verify=True)

    state["new"] = torch.ones(1)
    anyweights.safetensors.torch.save_file(state, second, metadata_of(first))
    assert second.read_bytes() == safetensors.torch.save(state, metadata_of(first))
    assert "disagree on 'new'" in run("verify", second, status=1).stdout


def test_the_digest_is_as_documented_in_every_format(tmp_path):
    state = weights()
    state["é"] = state["fc.bias"]
    expected = hashlib.sha256()
    for name, tensor in sorted(state.items()):
        dtype = {torch.float32: "F32", torch.int64: "I64"}[tensor.dtype]
        shape, values = ",".join(map(str, tensor.shape)), hashlib.sha256(raw(tensor)).hexdigest()
        expected.update(f"{len(name.encode())} {name} {dtype} [{shape}] {values}\n".encode())

    source = saved(tmp_path, state)
    run("convert", source, f"{tmp_path}/shards/", "--max-shard-size=50", "--tied=once")
    assert run_json("inspect", source, "--hash")["digest"] == expected.hexdigest()
    assert expected.hexdigest() in run("inspect", tmp_path / "shards", "--hash").stdout
    assert anyweights.digest(tmp_path / "shards") == expected.hexdigest()


def test_a_model_without_values_has_no_digest(tmp_path):
    source = saved(tmp_path, {"w": torch.ones(1, device="meta")})
    assert run_json("inspect", source, "--hash")["digest"] is None
    with pytest.raises(anyweights.UnsupportedError, match="meta"):
        anyweights.digest(source)


WRITERS = {
    "safetensors": safetensors.torch.save_file,
    "gguf": lambda state, path: anyweights.save(state, path, format="gguf"),
    "torch": torch.save,
    "legacy torch": lambda state, path: torch.save(
        state, path, _use_new_zipfile_serialization=False
    ),
    "our torch": lambda state, path: anyweights.save(state, path, format="pytorch"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_salvage_recovers_the_whole_tensors(tmp_path, writer):
    state = {f"w{i}": torch.randn(200, 100) for i in range(5)}
    state["w0"].view(torch.int32)[:] = 0x08074B50  # What ends a member of a zip.
    WRITERS[writer](state, path := tmp_path / "model.bin")
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) * 7 // 10])
    kept = {name: tensor for name, tensor in state.items() if raw(tensor) in path.read_bytes()}
    lost = sorted(state.keys() - kept.keys())
    assert len(lost) == 2

    out = tmp_path / "out.safetensors"
    assert "cut short" in failure("convert", path, out)
    assert (
        "lost 2 tensors:\n  " + "\n  ".join(lost) in run("convert", path, out, "--salvage").stderr
    )
    assert_same(safetensors.torch.load_file(out), kept)
    with pytest.warns(anyweights.LossWarning, match="lost 2"):
        assert anyweights.convert(path, out, salvage=True, force=True).lost == lost

    path.write_bytes(whole[:5000])
    assert "nothing to salvage" in failure("convert", path, tmp_path / "no.pt", "--salvage")


def test_salvage_does_not_take_reserved_zeros_for_values(tmp_path):
    state = {"a": torch.randn(1000), "b": torch.randn(1000)}
    whole = (path := saved(tmp_path, state)).read_bytes()
    path.write_bytes(whole[: whole.index(raw(state["b"])) + 100].ljust(len(whole), b"\0"))
    assert run_json("convert", path, tmp_path / "out.pt", "--salvage")["lost"] == ["b"]


def test_salvage_keeps_the_state_if_only_the_directory_is_lost(tmp_path):
    path = saved(tmp_path, {"model": weights(), "epoch": 3})
    path.write_bytes(path.read_bytes()[:-200])
    assert run_json("convert", path, tmp_path / "out.pt", "--salvage")["lost"] == []
    assert torch.load(tmp_path / "out.pt")["epoch"] == 3
