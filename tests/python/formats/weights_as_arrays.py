"""What the program reads from a model, as NumPy arrays, for the Keras and mobile formats."""

import ml_dtypes
import numpy as np
import torch
from support import converted, raw, run_json


def as_array(tensor):
    if tensor.dtype == torch.bfloat16:
        return np.frombuffer(raw(tensor), ml_dtypes.bfloat16).reshape(tensor.shape)
    return tensor.numpy()


def arrays(path, *flags):
    return {name: as_array(tensor) for name, tensor in converted(path, *flags).items()}


def assert_equal(found, expected, name=""):
    """Equal dtypes, shapes and bits."""
    expected = np.asarray(expected)
    expected = expected.astype(expected.dtype.newbyteorder("="))
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
    assert found.tobytes() == expected.tobytes(), name


def assert_all_equal(found, expected):
    assert sorted(found) == sorted(expected), set(found) ^ set(expected)
    for name, values in expected.items():
        assert_equal(found[name], values, name)


def names(path):
    return [tensor["name"] for tensor in run_json("inspect", path)["tensors"]]


def findings(path, status=1):
    """The kind of each finding of `scan`, by name. A bundle and its model each get a report."""
    reports = run_json("scan", path, status=status)["results"]
    assert reports[0]["path"] == str(path)
    return {found["name"]: found["kind"] for report in reports for found in report["findings"]}


def noise(*shape, dtype=np.float32):
    return (np.random.default_rng(sum(shape)).standard_normal(shape) * 40).astype(dtype)
