"""The reference and the drop-in, side by side on random input."""

import anyweights.safetensors as ours
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import DTYPES, assert_same, random_bits

names = st.text(max_size=6).filter(lambda name: name != "__metadata__")
shapes = st.lists(st.integers(0, 4), max_size=4)
tensors = st.builds(
    lambda dtype, shape: random_bits(
        dtype, *(shape or [1] if dtype == torch.float4_e2m1fn_x2 else shape)
    ),
    st.sampled_from(DTYPES),
    shapes,
)
numpy_dtypes = st.sampled_from(
    ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"]
)
metadata = st.none() | st.dictionaries(st.text(max_size=4), st.text(max_size=4), max_size=4)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "model.safetensors"


@given(st.dictionaries(names, tensors, min_size=1, max_size=5), metadata)
def test_torch_writes_the_same_bytes_and_reads_the_same_values(path, state, entries):
    data = ours.torch.save(state, entries)
    if len(entries or ()) <= 1:  # With more, the reference's order is random.
        assert data == safetensors.torch.save(state, entries)
    ours.torch.save_file(state, path, entries)
    assert path.read_bytes() == data

    assert sorted(ours.deserialize(data)) == sorted(safetensors.deserialize(data))
    assert_same(ours.torch.load(data), state)
    for backend in ("mmap", "pread"):
        with (
            safetensors.safe_open(path, "pt") as theirs,
            ours.safe_open(path, "pt", backend=backend) as file,
        ):
            assert file.metadata() == theirs.metadata() == entries
            assert file.keys() == theirs.keys()
            assert_same(file.get_tensors(), state)
            assert_same({name: file.get_tensor(name) for name in state}, state)
            assert_same({name: file.get_slice(name)[...] for name in state}, state)
            if all(tensor.numel() for tensor in state.values()):
                assert file.offset_keys() == theirs.offset_keys()


@given(st.dictionaries(names, arrays.arrays(numpy_dtypes, shapes.map(tuple)), max_size=5))
def test_numpy_writes_the_same_bytes_and_reads_the_same_values(path, state):
    data = safetensors.numpy.save(state)
    assert ours.numpy.save(state) == data
    path.write_bytes(data)
    for found in (ours.numpy.load(data), ours.numpy.load_file(path)):
        assert found.keys() == state.keys()
        for name, array in state.items():
            np.testing.assert_array_equal(found[name], array, strict=True)


bounds = st.none() | st.integers(-7, 7)
parts = st.one_of(
    st.integers(-7, 7),
    st.builds(slice, bounds, bounds, st.none() | st.integers(-2, 3)),
    st.sampled_from([..., None, slice(None), [0, 1], [], 1.5]),
)
indices = parts | st.lists(parts, max_size=4).map(tuple)
GRID = np.arange(4 * 5 * 3, dtype=np.float32).reshape(4, 5, 3)


def outcome(package, path, framework, backend, index):
    try:
        with package.safe_open(path, framework, backend=backend) as file:
            return np.asarray(file.get_slice("grid")[index])
    except BaseException as error:
        # A panic of the reference is no Exception, and has no importable class.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        return error


def has_negative(index, *fields):
    slices = [
        part for part in (index if isinstance(index, tuple) else [index]) if isinstance(part, slice)
    ]
    return any((getattr(part, field) or 0) < 0 for part in slices for field in fields)


@pytest.mark.parametrize(
    ("framework", "backend"), [("np", "mmap"), ("pt", "mmap"), ("pt", "pread")]
)
@given(index=indices)
@settings(max_examples=1000)
def test_slices_give_the_same_values_or_the_same_error(tmp_path_factory, framework, backend, index):
    path = tmp_path_factory.getbasetemp() / "grid.safetensors"
    if not path.exists():
        safetensors.numpy.save_file({"grid": GRID}, path)
    expected = outcome(safetensors, path, framework, backend, index)
    found = outcome(ours, path, framework, backend, index)

    reversed_array = framework == "np" and has_negative(index, "step")
    by_torch = (framework, backend) == ("pt", "mmap")
    answered = isinstance(expected, np.ndarray | safetensors.SafetensorError)
    if not (by_torch or answered) or "abi3" in str(expected) or reversed_array:
        # The reference falls over here. Whatever we give must be NumPy's.
        if not isinstance(found, ours.SafetensorError):
            np.testing.assert_array_equal(found, GRID[index], strict=True)
    elif isinstance(expected, Exception):
        assert (type(found).__name__, str(found)) == (type(expected).__name__, str(expected))
    else:
        np.testing.assert_array_equal(found, expected, strict=True)
