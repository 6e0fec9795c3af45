"""Comparing what we read with NumPy arrays, in any dtype."""

import hashlib
import json
import subprocess

import numpy as np
from support import PROGRAM, run_json

NAMES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    "complex128": "C128",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
}


def digest(array):
    array = np.asarray(array)
    dtype = NAMES.get(array.dtype.name) or f"{array.dtype.kind.upper()}{array.itemsize * 8}"
    return dtype, list(array.shape), hashlib.sha256(array.tobytes()).hexdigest()


def digests_in(path):
    tensors = run_json("inspect", path, "--hash")["tensors"]
    return {t["name"]: (t["dtype"], t["shape"], t["sha256"]) for t in tensors}


def assert_holds(path, arrays, and_more=False):
    """Equal names, dtypes, shapes and bits."""
    found = digests_in(path)
    if and_more:
        found = {name: found.get(name) for name in arrays}
    assert found == {name: digest(array) for name, array in arrays.items()}


def random_array(dtype, *shape):
    """Whole numbers over the type's range, or floats of both signs."""
    generator, dtype = np.random.default_rng([7, *shape]), np.dtype(dtype)
    if dtype.kind in "iu":
        return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    values = np.asarray(generator.standard_normal(shape))
    if dtype.kind == "c":
        values = values + 1j * generator.standard_normal(shape)
    if dtype.name == "float8_e8m0fnu":
        values = abs(values)
    return np.asarray(values > 0 if dtype.kind == "b" else values).astype(dtype)


def findings_in(path):
    """The names of what would run or be reached, and "unread" if a part could not be read."""
    done = subprocess.run([PROGRAM, "scan", path, "--json"], capture_output=True, timeout=60)
    results = json.loads(done.stdout)["results"]
    findings = [finding for result in results for finding in result["findings"]]
    assert done.returncode == (1 if findings else 0)
    return {finding["name"] or finding["kind"] for finding in findings}
