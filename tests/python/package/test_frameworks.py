"""JAX, TensorFlow, MLX and Paddle. They do not all get on in one process, so each has its own."""

import numpy as np
import pytest
import safetensors.torch
import torch
from support import assert_same, python, saved

SCRIPT = """
    import importlib, sys
    import anyweights

    module, framework, array_type, source, folder = sys.argv[1:]
    ours = importlib.import_module(f"anyweights.safetensors.{module}")
    theirs = importlib.import_module(f"safetensors.{module}")
    package, _, name = array_type.rpartition(".")

    arrays = anyweights.load(source, framework)
    assert all(isinstance(array, getattr(sys.modules[package], name)) for array in arrays.values())
    anyweights.save(arrays, f"{folder}/own.safetensors")
    ours.save_file(ours.load_file(f"{folder}/own.safetensors"), f"{folder}/file.safetensors")
    open(f"{folder}/bytes.safetensors", "wb").write(ours.save(ours.load(ours.save(arrays))))

    plain = {name: arrays[name] for name in ("f32", "i32", "flags")}
    assert ours.save(plain) == theirs.save(dict(plain))
    assert ours.save(theirs.load(ours.save(plain))) == ours.save(plain)
    file = anyweights.safetensors.safe_open(f"{folder}/own.safetensors", module)
    part = file.get_slice("f32")[1:, -1]
    assert ours.save({"part": part}) == ours.save({"part": arrays["f32"][1:, -1]})
"""


@pytest.mark.parametrize(
    "names",
    [
        ("flax", "jax", "jax.Array"),
        ("tensorflow", "tensorflow", "tensorflow.Tensor"),
        ("mlx", "mlx", "mlx.core.array"),
        ("paddle", "paddle", "paddle.Tensor"),
    ],
    ids=lambda names: names[0],
)
def test_values_survive_every_path(tmp_path, names):
    state = {
        "f32": torch.randn(4, 3).t(),
        "bf16": torch.randn(5).bfloat16(),
        "i32": torch.arange(3, dtype=torch.int32),
        "flags": torch.tensor([True, False]),
        "scalar": torch.tensor(2.5).half(),
        "empty": torch.ones(0, 2),
    }
    if names[1] != "jax":
        state |= {"f64": torch.randn(2, dtype=torch.float64), "i64": torch.tensor([2**40])}
    python(SCRIPT, *names, saved(tmp_path, state), tmp_path)
    for name in ("own", "file", "bytes"):
        assert_same(safetensors.torch.load_file(tmp_path / f"{name}.safetensors"), state)


def test_jax_never_narrows_silently(tmp_path):
    state = {
        "small": torch.tensor([7]),
        "large": torch.tensor([2**40]),
        "fine": torch.tensor([np.pi], dtype=torch.float64),
    }
    script = """
        import sys, anyweights, jax, pytest

        model = anyweights.open(sys.argv[1], "jax")
        assert model["small"].tolist() == [7]
        with pytest.raises(anyweights.UnsupportedError, match="jax_enable_x64"):
            model["large"]
        with pytest.warns(anyweights.LossWarning, match="'fine'"):
            model["fine"]
        jax.config.update("jax_enable_x64", True)
        assert model["large"].tolist() == [2**40]
    """
    python(script, saved(tmp_path, state))


def test_jax_arrays_go_to_no_device_but_the_one_asked_for(tmp_path):
    script = """
        import os, sys
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
        import anyweights, jax

        put, visited = jax.device_put, set()
        def watched(*arguments):
            array = put(*arguments)
            visited.update(array.devices())
            return array
        jax.device_put = watched
        assert anyweights.load(sys.argv[1], "jax", device="cpu:1")["w"].tolist() == [1, 1]
        assert visited == {jax.devices()[1]}
    """
    python(script, saved(tmp_path, {"w": torch.ones(2)}))
