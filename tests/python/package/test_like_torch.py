"""`load` and `save` take the arguments that `torch.load` and `torch.save` are called with."""

import gzip
import io

import anyweights
import pytest
import safetensors.torch
import torch
from support import assert_same, saved, weights


@pytest.mark.parametrize(
    "map_location",
    ["cpu", torch.device("cpu"), {"cuda:0": "cpu"}, lambda storage, location: storage],
)
@pytest.mark.parametrize("weights_only", [True, False])
def test_map_location_and_weights_only(tmp_path, map_location, weights_only):
    path = saved(tmp_path, weights())
    options = {"map_location": map_location, "weights_only": weights_only}
    assert_same(anyweights.load(path, **options), torch.load(path, **options))


def test_map_location_moves_the_tensors(tmp_path):
    path = saved(tmp_path, weights())
    assert anyweights.load(path, map_location="meta")["fc.bias"].is_meta
    with pytest.raises(anyweights.UsageError, match="several devices"):
        anyweights.load(path, map_location={"cpu": "meta", "cuda:0": "cpu"})


@pytest.mark.parametrize("dtype", [torch.bfloat16, "bf16"])
def test_dtype_casts_floats_and_keeps_ties(tmp_path, dtype):
    state = weights()
    found = anyweights.load(saved(tmp_path, {"model": state, "w": state["fc.bias"]}), dtype=dtype)
    halves = {name: state[name].bfloat16() for name in ("fc.weight", "fc.bias")}
    assert_same(found["model"], state | halves)
    assert found["w"].data_ptr() == found["model"]["fc.bias"].data_ptr()


def test_dtype_warns_of_what_it_loses(tmp_path):
    with pytest.warns(anyweights.LossWarning, match="overflowed"):
        anyweights.load(saved(tmp_path, {"w": torch.tensor([1e9])}), dtype="f16")


def test_load_reads_file_objects_from_where_they_stand(tmp_path):
    path = saved(tmp_path, state := weights())
    (tmp_path / "after").write_bytes(b"head" + path.read_bytes())
    (tmp_path / "packed").write_bytes(gzip.compress(path.read_bytes()))
    with path.open("rb") as plain, gzip.open(tmp_path / "packed") as packed:
        for file in (plain, packed, io.BytesIO(path.read_bytes())):
            assert_same(anyweights.load(file), state)
    with (tmp_path / "after").open("rb") as file:
        file.read(4)
        assert_same(anyweights.load(file), state)
    with path.open() as text, pytest.raises(anyweights.UsageError, match="open for text"):
        anyweights.load(text)


def test_save_writes_to_file_objects(tmp_path):
    state = weights()
    anyweights.save(state, buffer := io.BytesIO())
    assert_same(safetensors.torch.load(buffer.getvalue()), state)
    anyweights.save(state, buffer := io.BytesIO(), format="pytorch")
    assert_same(torch.load(io.BytesIO(buffer.getvalue())), state)
    with (tmp_path / "model.pt").open("wb") as file:
        anyweights.save(state, file)
    assert_same(torch.load(tmp_path / "model.pt"), state)
    with pytest.raises(anyweights.UsageError, match="give a path"):
        anyweights.save(state, io.BytesIO(), max_shard_size=32)
