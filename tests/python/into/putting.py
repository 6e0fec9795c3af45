"""Taking the weights out of a model, and putting others in."""

import numpy as np
import safetensors.numpy
from support import failure, run


def noise(*shape, dtype=np.float32, seed=0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * 3).astype(dtype)


def weights_file(model, arrays):
    path = model.parent / "tuned.safetensors"
    safetensors.numpy.save_file({name: np.array(a, order="C") for name, a in arrays.items()}, path)
    return path


def taken_out(model):
    path = model.parent / "taken.safetensors"
    run("convert", model, path, "--force")
    return path


def weights_of(model):
    return safetensors.numpy.load_file(taken_out(model))


def beside(model, stem="new"):
    return model.with_name(stem + "".join(model.suffixes))


def put(arrays, model, *flags, output=None):
    output = output or beside(model)
    run("convert", weights_file(model, arrays), output, "--into", model, "--force", *flags)
    return output


def refusal(arrays, model, *flags, output=None):
    """The error, after which nothing new may lie beside the model."""
    weights = weights_file(model, arrays)
    before = set(model.parent.iterdir())
    error = failure("convert", weights, output or beside(model), "--into", model, *flags)
    assert set(model.parent.iterdir()) == before
    return error


def content(path):
    if not path.is_dir():
        return path.read_bytes()
    return {file.relative_to(path): file.read_bytes() for file in path.rglob("*") if file.is_file()}


def assert_survives_a_round_trip(model):
    again = beside(model, "again")
    run("convert", taken_out(model), again, "--into", model)
    assert content(again) == content(model)
