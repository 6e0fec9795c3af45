"""Comparing what we read with NumPy arrays."""

import hashlib

import numpy as np
import safetensors.numpy
from support import output_for, run, run_json


def little(array):
    array = np.asarray(array)
    return array.astype(array.dtype.newbyteorder("<"))


def assert_reads(path, expected, *, only=True):
    """Converting `path` gives these names, dtypes, shapes and bits."""
    run("convert", path, output_for(path), "--force")
    found = safetensors.numpy.load_file(output_for(path))
    if only:
        assert sorted(found) == sorted(expected)
    for name, array in expected.items():
        array = little(array)
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
        assert found[name].tobytes() == array.tobytes(), name


def digest(array):
    return hashlib.sha256(little(array).tobytes()).hexdigest()


def digests_in(path):
    return {t["name"]: t["sha256"] for t in run_json("inspect", path, "--hash")["tensors"]}


def numbers(dtype, *shape):
    return np.random.default_rng(0).uniform(0, 100, shape).astype(dtype)


def variety():
    return {
        "plain": numbers("f4", 3, 4),
        "fortran": np.asfortranarray(numbers("f8", 3, 4, 5)),
        "swapped": numbers(">i2", 7),
        "both": np.asfortranarray(numbers(">c8", 2, 3)),
        "large": numbers("f4", 300, 100),
        "scalar": np.array(2.5),
        "empty": np.zeros((0, 3), "f2"),
    }


def structures(align=False):
    """A structured array, and its fields under the names that they get."""
    inner = [("x", ">f4"), ("y", "u2", (2,))]
    fields = [
        ("flag", "?"),
        ("größe", "f8"),
        ("label", "U3"),
        ("grid", "i4", (2, 3)),
        ("at", inner),
    ]
    array = np.zeros((4, 5), np.dtype(fields, align=align))
    leaves = {name: array[name] for name in ("flag", "größe", "grid")}
    leaves |= {f"at.{name}": array["at"][name] for name in ("x", "y")}
    for offset, leaf in enumerate(leaves.values()):
        leaf[...] = numbers("f8", *leaf.shape).round() * (offset + 1) % 7
    return array, leaves


def under(prefix, arrays):
    return {f"{prefix}.{name}": array for name, array in arrays.items()}
