"""safetensors for NumPy, with bfloat16 and the narrow floats as the dtypes of ml_dtypes."""

from collections.abc import Mapping
from typing import Any

from anyweights._options import Path
from anyweights.safetensors import _bytes
from anyweights.safetensors._handle import load_all, safe_open

__all__ = ["load", "load_file", "safe_open", "save", "save_file"]


def save(tensor_dict: Mapping[str, Any], metadata: Mapping[str, str] | None = None) -> bytes:
    return _bytes.to_bytes(_bytes.from_arrays(tensor_dict, "numpy"), metadata)


def save_file(
    tensor_dict: Mapping[str, Any], filename: Path, metadata: Mapping[str, str] | None = None
) -> None:
    _bytes.to_file(_bytes.from_arrays(tensor_dict, "numpy"), filename, metadata)


def load(data: Any) -> dict[str, Any]:
    return _bytes.from_bytes(data, "numpy")


def load_file(filename: Path, *, backend: str = "mmap") -> dict[str, Any]:
    return load_all(filename, "numpy", "cpu", backend)
