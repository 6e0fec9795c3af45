"""Comparing nested states exactly: types, key order and bits."""

import struct

import numpy as np
import torch
from support import raw


def assert_same_state(found, expected, place="state"):
    assert type(found) is type(expected), place
    if isinstance(expected, torch.Tensor):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), place
        assert (raw(found), found.requires_grad) == (raw(expected), expected.requires_grad), place
    elif isinstance(expected, np.ndarray | np.generic):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), place
        assert found.tobytes() == expected.tobytes(), place
    elif isinstance(expected, dict):
        assert_same_state(list(found), list(expected), f"the keys of {place}")
        for key, value in expected.items():
            assert_same_state(found[key], value, f"{place}[{key!r}]")
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected), place
        for i, value in enumerate(expected):
            assert_same_state(found[i], value, f"{place}[{i}]")
    elif isinstance(expected, float):
        assert struct.pack("d", found) == struct.pack("d", expected), place
    else:
        assert found == expected, place
