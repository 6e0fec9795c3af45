"""The drop-in's errors and helpers, and the places where it is right and the reference is not."""

import inspect
import json
import mmap
import os
import pickle
import types

import anyweights
import anyweights.safetensors as ours
import anyweights.safetensors.numpy
import anyweights.safetensors.torch
import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch
from support import assert_same, saved, weights
from torch import nn

WORD = '"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}'


def framed(header, data=b""):
    text = (header if isinstance(header, str) else json.dumps(header)).encode(
        errors="surrogateescape"
    )
    return len(text).to_bytes(8, "little") + text + data


def single(dtype, shape, offsets):
    return {"a": {"dtype": dtype, "shape": shape, "data_offsets": offsets}}


def error_of(work, *arguments, **options):
    with pytest.raises(Exception) as caught:
        work(*arguments, **options)
    return caught.value


@pytest.fixture
def path(tmp_path):
    safetensors.torch.save_file({"w": torch.arange(12.0).reshape(4, 3)}, tmp_path / "m.safetensors")
    return tmp_path / "m.safetensors"


@pytest.mark.parametrize("module", ["numpy", "torch"])
def test_functions_take_the_same_arguments(module):
    def signature(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    reference = getattr(safetensors, module)
    for name, function in vars(reference).items():
        if (
            isinstance(function, types.FunctionType)
            and function.__module__ == reference.__name__
            and name[0] != "_"
        ):
            assert signature(getattr(getattr(ours, module), name)) == signature(function), name


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"version https://git-lfs.github.com/spec/v1\n",
        framed("{}")[:-1],
        framed('{"\udcff":1}'),
        framed("{"),
        framed({"__metadata__": {"step": 1}}),
        framed(single("F32", [1], [2, 6]), bytes(6)),
        framed(single("F32", [2**40, 2**40], [0, 4]), bytes(4)),
        framed(single("F4", [3], [0, 2]), bytes(2)),
        framed(single("F32", [2], [0, 4]), bytes(4)),
        framed(single("F32", [1], [0, 4]), bytes(5)),
        framed(single("F32", [1], [0, 4]), bytes(3)),
    ],
)
def test_header_errors_start_with_the_reference_phrase_and_go_on(path, data):
    path.write_bytes(data)
    for call in (
        lambda package: package.safe_open(path, "np"),
        lambda package: package.deserialize(data),
    ):
        phrase = ": ".join(str(error_of(call, safetensors)).split(": ")[:2])
        found = error_of(call, ours)
        assert isinstance(found, ours.SafetensorError)
        assert isinstance(found, anyweights.Error)
        assert str(found).startswith(phrase + ": ")
    assert str(path) in str(error_of(ours.safe_open, path, "np"))


def closed(package, path):
    with package.safe_open(path, "pt") as file:
        pass
    file.keys()


def spec(package, **fields):
    return package.TensorSpec(
        **{"dtype": "uint8", "shape": [0], "data_ptr": 0, "data_len": 0, **fields}
    )


@pytest.mark.parametrize(
    "call",
    [
        closed,
        lambda package, path: package.safe_open("no such file", "pt"),
        lambda package, path: package.safe_open(path, "caffe"),
        lambda package, path: package.safe_open(path, "pt", backend="dma"),
        lambda package, path: package.safe_open(path, "pt", "meta"),
        lambda package, path: package.safe_open(path, "np", "cuda"),
        lambda package, path: package.safe_open(path, "pt").get_tensor("x"),
        lambda package, path: package.safe_open(path, "pt").get_slice("x"),
        lambda package, path: package.serialize({"a": {}}),
        lambda package, path: spec(package, shape=[-1]),
        lambda package, path: package.torch.save([]),
        lambda package, path: package.torch.save({"a": {}}),
        lambda package, path: package.torch.save({"a": torch.eye(2).to_sparse()}),
    ],
)
def test_other_errors_are_the_reference_errors(path, call):
    expected, found = error_of(call, safetensors, path), error_of(call, ours, path)
    assert (type(found).__name__, str(found)) == (type(expected).__name__, str(expected))
    assert str(pickle.loads(pickle.dumps(found))) == str(found)


@pytest.mark.parametrize(
    "call",
    [
        lambda package, path: package.torch.save({"a": torch.ones(2, 3).t()}),
        lambda package, path: package.torch.save(dict.fromkeys("ab", torch.ones(2))),
        lambda package, path: package.numpy.save({"a": np.array(["text"])}),
        lambda package, path: package.numpy.save({}, {"step": 1}),
        lambda package, path: package.numpy.save_file({}, path.with_name("nowhere") / "m"),
        lambda package, path: package.serialize({"a": spec(package, shape=[1])}),
        lambda package, path: spec(package, dtype="F32"),
    ],
)
def test_other_errors_open_as_the_reference_errors(path, call):
    expected, found = error_of(call, safetensors, path), error_of(call, ours, path)
    assert type(found).__name__ == type(expected).__name__
    assert str(found)[:40] == str(expected).strip()[:40]


def test_tensor_spec_and_serialize_file(path):
    array = np.arange(6, dtype=np.uint8)
    fields = {
        "dtype": "float4_e2m1fn_x2",
        "shape": (2, 3),
        "data_ptr": array.ctypes.data,
        "data_len": 6,
    }
    assert repr(ours.TensorSpec(**fields)) == repr(safetensors.TensorSpec(**fields))
    ours.serialize_file({"a": ours.TensorSpec(**fields)}, path, {"k": "v"})
    assert path.read_bytes() == safetensors.serialize(
        {"a": safetensors.TensorSpec(**fields)}, {"k": "v"}
    )
    with pytest.raises(AttributeError):
        ours.TensorSpec(**fields).dtype = "F32"
    with pytest.raises(ours.SafetensorError):
        ours.TensorSpec(**fields | {"shape": [2**63]})


def test_private_helpers_agree_with_the_reference(path):
    flat = torch.zeros(8)
    state = {
        "all": flat,
        "same": flat,
        "head": flat[:2],
        "own": torch.ones(2),
        "meta": flat.to("meta"),
    }
    apart = {"left": flat[:4], "right": flat[4:], "stepped": flat[:3:2]}
    for call in (
        lambda module: [module._find_shared_tensors(tensors) for tensors in (state, apart)],
        lambda module: module._remove_duplicate_names(state),
        lambda module: module._remove_duplicate_names(state, preferred_names=["same"]),
        lambda module: module._remove_duplicate_names(state, discard_names=["all"]),
        lambda module: [
            (module._end_ptr(t), module._is_complete(t)) for t in (flat, *apart.values())
        ],
        lambda module: (module.storage_ptr(flat[2:]), module.storage_size(flat[2:])),
        lambda module: (module._getdtype("BF16"), module._to_ndarray(flat + 1)[0].size),
    ):
        assert call(ours.torch) == call(safetensors.torch)
    with path.open("rb") as file:
        assert ours._safe_open_handle(file, "pt").keys() == ["w"]


def two_layers(tied):
    first = nn.Linear(3, 3)
    return nn.Sequential(first, first if tied else nn.Linear(3, 3))


@pytest.mark.parametrize("tied_when_saved", [True, False])
@pytest.mark.parametrize("tied_when_loaded", [True, False])
def test_save_model_and_load_model(path, tied_when_saved, tied_when_loaded):
    model = two_layers(tied_when_saved)
    outcomes = []
    for package in (safetensors, ours):
        package.torch.save_model(model, path)
        target = two_layers(tied_when_loaded)
        missing, unexpected = package.torch.load_model(target, path, strict=False)
        outcomes.append([safetensors.safe_open(path, "pt").metadata(), missing, sorted(unexpected)])
        if missing or unexpected:
            outcomes[-1].append(str(error_of(package.torch.load_model, target, path)))
        else:
            assert_same(target.state_dict(), model.state_dict())
    assert outcomes[0] == outcomes[1]


def test_strided_and_conjugated_values_are_saved_rightly():
    grid = np.arange(24, dtype=np.float32).reshape(4, 6)
    packed = np.zeros(3, [("flag", "u1"), ("value", "f4")])
    packed["value"] = 1, 2, 3
    state = {
        "column": grid[:, 0],
        "fortran": np.asfortranarray(grid),
        "backwards": grid[::-1, ::-2],
        "broadcast": np.broadcast_to(grid[1], (2, 6)),
        "big_endian": grid.astype(">f4").T,
        "field": packed["value"],
    }
    found = safetensors.numpy.load(ours.numpy.save(state))
    for name, array in state.items():
        np.testing.assert_array_equal(found[name], array)
    conjugate = {"z": torch.tensor([1 + 2j]).conj()}
    assert safetensors.torch.load(ours.torch.save(conjugate))["z"].item() == 1 - 2j


@pytest.mark.parametrize("framework", ["np", "pt"])
def test_negative_and_empty_slices(path, framework):
    grid = np.arange(12.0).reshape(4, 3)
    part = ours.safe_open(path, framework, backend="pread").get_slice("w")
    for index in [
        np.s_[-2:],
        np.s_[:-1, -99:],
        np.s_[3:1],
        *([np.s_[::-1, ::-2]] if framework == "np" else []),
    ]:
        np.testing.assert_array_equal(part[index], grid[index])


@pytest.mark.parametrize(
    "name",
    [
        "bfloat16",
        "float8_e4m3fn",
        "float8_e5m2",
        "float8_e4m3fnuz",
        "float8_e5m2fnuz",
        "float8_e8m0fnu",
    ],
)
def test_narrow_floats_in_numpy(name):
    data = safetensors.torch.save({"a": torch.tensor([0.5, 4]).to(getattr(torch, name))})
    array = ours.numpy.load(data)["a"]
    assert (array.dtype, array.tolist()) == (getattr(ml_dtypes, name), [0.5, 4])
    assert ours.numpy.save({"a": array}) == data


@pytest.mark.parametrize("backend", ["mmap", "pread"])
def test_sub_byte_types(path, backend):
    values = np.array([[0.5, -6, 1, 2], [3, 4, -1.5, 0]], ml_dtypes.float4_e2m1fn)
    ours.numpy.save_file({"a": values}, path)
    pairs = safetensors.torch.load_file(path)["a"].view(torch.uint8)
    assert pairs.tolist() == [[0xF1, 0x42], [0x65, 0x0B]]
    np.testing.assert_array_equal(
        ours.safe_open(path, "np", backend=backend).get_slice("a")[:, 1:], values[:, 1:]
    )
    assert torch.equal(
        ours.safe_open(path, "pt", backend=backend).get_slice("a")[:, 1].view(torch.uint8),
        pairs[:, 1],
    )

    path.write_bytes(framed(single("F6_E2M3", [2, 4], [0, 6]), b"abcdef"))
    for module in (ours.numpy, ours.torch):
        assert module.load_file(path, backend=backend)["a"].tolist() == [list(b"abc"), list(b"def")]


def test_output_is_deterministic_valid_and_follows_the_umask(tmp_path):
    assert ours.numpy.save({}, dict.fromkeys("abc", "")) == ours.numpy.save(
        {}, dict.fromkeys("cab", "")
    )
    assert safetensors.numpy.load(ours.numpy.save({}, {})) == {}
    with pytest.raises(ours.SafetensorError, match="cannot be named"):
        ours.numpy.save({"__metadata__": np.ones(1)})
    before = os.umask(0o022)
    try:
        ours.numpy.save_file({}, tmp_path / "any.name")
    finally:
        os.umask(before)
    assert (tmp_path / "any.name").stat().st_mode & 0o777 == 0o644


def test_load_takes_any_buffer(path):
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        for data in (mapped, bytearray(mapped), memoryview(path.read_bytes())):
            assert ours.numpy.load(data)["w"].sum() == 66


def test_misaligned_data_gives_aligned_tensors(path):
    path.write_bytes(framed("{" + WORD + "}", np.float32(1.5).tobytes()))
    assert (path.stat().st_size - 4) % 4 != 0
    tensor = ours.torch.load_file(path)["a"]
    assert (tensor.data_ptr() % 4, tensor.item()) == (0, 1.5)


def test_unknown_dtype_hides_nothing_else(path):
    path.write_bytes(
        framed("{" + WORD + ',"b":{"dtype":"F3","shape":[8],"data_offsets":[4,7]}}', bytes(7))
    )
    file = ours.safe_open(path, "pt")
    assert file.get_tensor("a").item() == 0
    with pytest.raises(ours.SafetensorError, match=r"invalid JSON in header.*'b'.*'F3'"):
        file.get_tensor("b")


def test_a_folder_opens_its_shards_and_another_format_is_named(tmp_path):
    state = weights()
    anyweights.save(state, tmp_path, max_shard_size=30)
    assert_same(ours.torch.load_file(tmp_path), state)
    with pytest.raises(ours.SafetensorError, match=r"header too large: .* is a pytorch file"):
        ours.torch.load_file(saved(tmp_path, state))


def test_saving_a_meta_tensor_raises_what_the_reference_raises():
    for package in (safetensors, ours):
        with pytest.raises(RuntimeError):
            package.torch.save({"w": torch.ones(2, device="meta")})
