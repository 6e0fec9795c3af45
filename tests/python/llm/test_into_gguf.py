"""New weights in an existing GGUF."""

import gguf
import numpy as np
import pytest
import safetensors.numpy
from llama_cpp import evaluate, tensors_of, write_gguf
from support import failure, run
from tiny_models import TEXT, make, saved_model, to_gguf


def test_a_tuned_folder_gives_what_a_fresh_conversion_would(tmp_path):
    old, wanted = (
        to_gguf(saved_model(make("llama"), tmp_path / name), "--quantize", "Q8_0")
        for name in ("old", "tuned")
    )
    command = "convert", tmp_path / "tuned", tmp_path / "new.gguf", "--into", old
    assert "--match-dtypes" in failure(*command)
    run(*command, "--match-dtypes")
    found, expected = (evaluate(path, TEXT)[1] for path in (tmp_path / "new.gguf", wanted))
    assert np.array_equal(found, expected) and not np.array_equal(found, evaluate(old, TEXT)[1])


def test_quantized_parts_survive_a_round_trip(tmp_path):
    folder = saved_model(make("llama"), tmp_path / "model")
    run("convert", folder, tmp_path / "old.gguf", "--max-shard-size", "30KB", "--quantize", "Q4_1")
    parts = sorted(tmp_path.glob("old-*.gguf"))
    run("convert", parts[0], tmp_path / "taken.safetensors")
    run("convert", tmp_path / "taken.safetensors", tmp_path / "new.gguf", "--into", parts[-1])
    assert len(parts) > 1
    for part in parts:
        assert part.with_name(part.name.replace("old", "new")).read_bytes() == part.read_bytes()


@pytest.mark.parametrize("order", gguf.GGUFEndian)
def test_either_byte_order(tmp_path, order):
    w = np.arange(12, dtype=np.float32).reshape(3, 4)

    def written(name, values):
        return write_gguf(tmp_path / name, lambda out: out.add_tensor("w", values), endianess=order)

    safetensors.numpy.save_file({"w": -w}, tmp_path / "tuned.safetensors")
    new = tmp_path / "new.gguf"
    run("convert", tmp_path / "tuned.safetensors", new, "--into", written("old.gguf", w.copy()))
    assert new.read_bytes() == written("wanted.gguf", -w).read_bytes()
    assert np.array_equal(tensors_of(new)["w"].data, -w)
