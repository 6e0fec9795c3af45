"""safetensors for Paddle."""

from collections.abc import Mapping
from typing import Any

from anyweights._options import Path
from anyweights.safetensors import _bytes
from anyweights.safetensors._handle import load_all, safe_open

__all__ = ["load", "load_file", "safe_open", "save", "save_file"]


def save(tensors: Mapping[str, Any], metadata: Mapping[str, str] | None = None) -> bytes:
    return _bytes.to_bytes(_bytes.from_arrays(tensors, "paddle"), metadata)


def save_file(
    tensors: Mapping[str, Any], filename: Path, metadata: Mapping[str, str] | None = None
) -> None:
    _bytes.to_file(_bytes.from_arrays(tensors, "paddle"), filename, metadata)


def load(data: Any, device: Any = "cpu") -> dict[str, Any]:
    return _bytes.from_bytes(data, "paddle", None if device == "cpu" else device)


def load_file(filename: Path, device: Any = "cpu", *, backend: str = "mmap") -> dict[str, Any]:
    return load_all(filename, "paddle", device, backend)
