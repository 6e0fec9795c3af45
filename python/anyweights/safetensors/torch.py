"""safetensors for PyTorch.

Saving refuses what the reference refuses, in its words, because callers catch and match those
errors. `anyweights.save` takes strided, tied and sparse tensors.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from anyweights import _core
from anyweights._frameworks.torch import DTYPES as _TYPES
from anyweights._options import Path
from anyweights.safetensors import _bytes
from anyweights.safetensors._bytes import TensorSpec, deserialize, serialize, serialize_file
from anyweights.safetensors._handle import load_all, safe_open
from anyweights.safetensors._sharing import (
    _end_ptr,
    _find_shared_tensors,
    _is_complete,
    _remove_duplicate_names,
    storage_ptr,
    storage_size,
)

__all__ = [
    "TensorSpec",
    "_end_ptr",
    "_find_shared_tensors",
    "_is_complete",
    "_remove_duplicate_names",
    "deserialize",
    "load",
    "load_file",
    "load_model",
    "safe_open",
    "save",
    "save_file",
    "save_model",
    "serialize",
    "serialize_file",
    "storage_ptr",
    "storage_size",
]

_SIZE = {dtype: dtype.itemsize for dtype in _TYPES.values()}


def _getdtype(dtype_str: str) -> Any:
    return _TYPES[dtype_str]


def _to_ndarray(tensor: Any) -> tuple[Any, Any]:
    """The bytes of a tensor's values as a NumPy array, and the tensor that owns them."""
    dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy(), dense


def _described(tensors: Mapping[str, Any]) -> dict[str, _core.Tensor]:
    if not isinstance(tensors, dict):
        raise ValueError(f"Expected a dict of [str, torch.Tensor] but received {type(tensors)}")
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            raise ValueError(
                f"Key `{name}` is invalid, expected torch.Tensor but received {type(tensor)}"
            )
    if sparse := [name for name, tensor in tensors.items() if tensor.layout != torch.strided]:
        raise ValueError(
            f"You are trying to save a sparse tensors: `{sparse}` which this library does not "
            "support. You can make it a dense tensor before saving with `.to_dense()` but be aware "
            "this might make a much larger file than needed."
        )
    if shared := [group for group in _find_shared_tensors(tensors) if len(group) > 1]:
        raise RuntimeError(
            "Some tensors share memory, this will lead to duplicate memory on disk and potential "
            f"differences when loading them again: {shared}. Use `save_model`, or anyweights.save."
        )
    for name, tensor in tensors.items():
        if tensor.is_meta:
            raise NotImplementedError(f"Cannot copy out of meta tensor `{name}`; it has no data.")
        if not tensor.is_contiguous():
            raise ValueError(
                f"You are trying to save a non contiguous tensor: `{name}` which is not allowed. "
                "Call `.contiguous()` on it, or use anyweights.save."
            )
    return _bytes.from_arrays(tensors, "torch")


def save(tensors: Mapping[str, Any], metadata: Mapping[str, str] | None = None) -> bytes:
    return _bytes.to_bytes(_described(tensors), metadata)


def save_file(
    tensors: Mapping[str, Any], filename: Path, metadata: Mapping[str, str] | None = None
) -> None:
    _bytes.to_file(_described(tensors), filename, metadata)


def load(data: Any) -> dict[str, Any]:
    return _bytes.from_bytes(data, "torch")


def load_file(filename: Path, device: Any = "cpu", *, backend: str = "mmap") -> dict[str, Any]:
    return load_all(filename, "torch", device, backend)


def save_model(
    model: Any,
    filename: Path,
    metadata: Mapping[str, str] | None = None,
    force_contiguous: bool = True,
) -> None:
    """Saves each tied tensor once. The metadata maps each dropped name to the kept one."""
    state = model.state_dict()
    aliases = {
        name: kept for kept, names in _remove_duplicate_names(state).items() for name in names
    }
    stored = {
        name: tensor.contiguous() if force_contiguous else tensor
        for name, tensor in state.items()
        if name not in aliases
    }
    try:
        save_file(stored, filename, {**aliases, **(metadata or {})} if aliases else metadata)
    except ValueError as error:
        raise ValueError(f"{error} Or use save_model(..., force_contiguous=True).") from None


def _listed(kind: str, names: Iterable[str]) -> str:
    quoted = ", ".join(f'"{name}"' for name in sorted(names))
    return f"\n    {kind} key(s) in state_dict: {quoted}" if quoted else ""


def load_model(
    model: Any, filename: Path, strict: bool = True, device: Any = "cpu", *, backend: str = "mmap"
) -> tuple[set[str], list[str]]:
    """Fills a module, whose tied tensors need one name each. Returns (missing, unexpected)."""
    state = load_file(filename, device, backend=backend)
    redundant = _remove_duplicate_names(model.state_dict(), preferred_names=state)
    aliases = {name for names in redundant.values() for name in names}
    absent, unknown = model.load_state_dict(state, strict=False)
    missing = set(absent) - aliases
    unexpected = [*unknown, *sorted(aliases - set(absent))]
    if strict and (missing or unexpected):
        problems = _listed("Missing", missing) + _listed("Unexpected", unexpected)
        raise RuntimeError(f"Error(s) in loading state_dict for {type(model).__name__}:{problems}")
    return missing, unexpected
