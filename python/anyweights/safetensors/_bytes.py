"""The part of the API that knows no framework, and what the frameworks' modules share."""

import errno
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

from anyweights import _core, _frameworks, _options
from anyweights._options import Path
from anyweights._reader import Reader
from anyweights.safetensors._errors import SafetensorError, reading, writing

_BYTES_PREFIX = "Error while deserializing"
_DTYPES = {
    name: dtype
    for dtype, name in _core.array_names.items()
    if dtype not in ("C32", "C128", "F6_E2M3", "F6_E3M2")
}


def _unknown_dtype(name: str) -> SafetensorError:
    return SafetensorError(f'Unknown dtype "{name}". Supported dtypes: {", ".join(_DTYPES)}')


def _unsigned(number: int) -> int:
    if (number := operator.index(number)) < 0:
        raise OverflowError("can't convert negative int to unsigned")
    return number


class TensorSpec:
    """A tensor by its address. The memory must stay as it is until it has been serialized."""

    __slots__ = ("_data_len", "_data_ptr", "_dtype", "_shape")

    def __init__(self, *, dtype: str, shape: Sequence[int], data_ptr: int, data_len: int) -> None:
        if dtype not in _DTYPES:
            raise _unknown_dtype(dtype)
        self._dtype = _DTYPES[dtype]
        self._shape = [_unsigned(size) for size in shape]
        self._data_ptr = _unsigned(data_ptr)
        self._data_len = _unsigned(data_len)
        if self._dtype == "F4" and self._shape:
            self._shape[-1] *= 2
        if any(size >= 2**64 for size in self._shape):
            raise SafetensorError(f"the shape {list(shape)} of {dtype} overflows")

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def shape(self) -> list[int]:
        return list(self._shape)

    @property
    def data_ptr(self) -> int:
        return self._data_ptr

    @property
    def data_len(self) -> int:
        return self._data_len

    def __repr__(self) -> str:
        memory = f"data_ptr={self.data_ptr}, data_len={self.data_len}"
        return f"TensorSpec(dtype={self.dtype!r}, shape={self.shape}, {memory})"


def _require(value: object, expected: type) -> None:
    if not isinstance(value, expected):
        found = type(value).__name__
        raise TypeError(
            f"argument 'tensor_dict': '{found}' object is not an instance of '{expected.__name__}'"
        )


def _from_specs(specs: Mapping[str, TensorSpec]) -> dict[str, _core.Tensor]:
    tensors = {}
    for name, spec in specs.items():
        _require(name, str)
        _require(spec, TensorSpec)
        if spec.data_len and not spec.data_ptr:
            raise SafetensorError(f"tensor {name!r} has a null data_ptr")
        tensors[name] = _core.from_span(spec.data_ptr, spec.data_len, spec.dtype, spec.shape)
    return tensors


def from_arrays(arrays: Mapping[str, Any], framework: str) -> dict[str, _core.Tensor]:
    """Over the arrays' own memory, whatever their strides."""
    adapter = _frameworks.named(framework)
    tensors = {}
    for name, array in arrays.items():
        _require(name, str)
        owner = adapter if adapter.owns(array) else _frameworks.owner_of(array)
        if owner is None:
            raise ValueError(
                f"Key `{name}` is invalid, expected a {framework} array but received {type(array)}"
            )
        dtype = str(getattr(array.dtype, "name", array.dtype)).rpartition(".")[2].lower()
        if dtype not in _DTYPES and dtype != "float4_e2m1fn":
            raise _unknown_dtype(dtype)
        with writing():
            tensors[name] = owner.describe(array)
    return tensors


def to_bytes(tensors: dict[str, _core.Tensor], metadata: Mapping[str, str] | None) -> bytes:
    with writing():
        return _core.serialize(tensors, _options.metadata(metadata))


def to_file(
    tensors: dict[str, _core.Tensor], filename: Path, metadata: Mapping[str, str] | None
) -> None:
    with writing():
        if os.path.isdir(filename) or os.fsdecode(filename).endswith("/"):
            raise IsADirectoryError(errno.EISDIR, "", os.fsdecode(filename))
        os.stat(os.path.dirname(filename) or ".")  # Unlike `anyweights.save`, this makes no folder.
        options = _options.writing(force=True, format="safetensors")
        _core.save_safetensors(tensors, _options.metadata(metadata), os.fsencode(filename), options)


def from_bytes(data: Any, framework: str, device: Any = None) -> dict[str, Any]:
    with reading(_BYTES_PREFIX):
        return Reader(framework, device).read_named(_core.parse_safetensors(data).tensors())


def serialize(
    tensor_dict: Mapping[str, TensorSpec], metadata: Mapping[str, str] | None = None
) -> bytes:
    return to_bytes(_from_specs(tensor_dict), metadata)


def serialize_file(
    tensor_dict: Mapping[str, TensorSpec], filename: Path, metadata: Mapping[str, str] | None = None
) -> None:
    to_file(_from_specs(tensor_dict), filename, metadata)


def deserialize(bytes: Any) -> list[tuple[str, dict[str, Any]]]:
    """Each tensor's name, and its "shape", "dtype" and "data", in the order of the file."""
    found = []
    with reading(_BYTES_PREFIX):
        for tensor in _core.parse_safetensors(bytes).tensors():
            data = bytearray(tensor.nbytes)
            tensor.read_into(0, data, 0)
            found.append(
                (tensor.name, {"shape": tensor.shape, "dtype": tensor.dtype, "data": data})
            )
    return found
