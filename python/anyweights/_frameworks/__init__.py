"""One adapter for each framework. None is imported until it is asked for."""

import functools
import importlib
import sys
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from anyweights import _core
from anyweights._errors import UnsupportedError, UsageError

_NAMES = {
    "torch": ("torch", "pt", "pytorch"),
    "numpy": ("numpy", "np"),
    "jax": ("jax", "flax"),
    "tensorflow": ("tensorflow", "tf"),
    "mlx": ("mlx",),
    "paddle": ("paddle",),
}

SUB_BYTE = frozenset({"F4", "F6_E2M3", "F6_E3M2"})


class Request(NamedTuple):
    device: Any
    mmap: bool
    verify: bool
    threads: int


class Framework:
    """Moves arrays between a framework and the library. Dtypes have their safetensors names."""

    name: str
    plain_types: Mapping[str, Callable[..., Any]] = {}
    """Types of plain values that a file may ask for, such as "torch.Size"."""

    # Reading

    def stored(self, tensor: _core.Tensor) -> _core.Tensor:
        """One element for each of its array's. By default, sub-byte types come as bytes."""
        return tensor.as_bytes() if tensor.dtype in SUB_BYTE else tensor

    def read(self, stored: list[_core.Tensor], dtypes: list[str], request: Request) -> list[Any]:
        if request.device is None:
            buffers = _core.fetch(stored, request.mmap, request.verify, request.threads)
            return [self.wrap(*parts) for parts in zip(buffers, stored, dtypes, strict=True)]
        # One at a time, so that the host never holds them all.
        on_host = request._replace(device=None)
        return [
            self.to_device(Framework.read(self, [tensor], [dtype], on_host)[0], request.device)
            for tensor, dtype in zip(stored, dtypes, strict=True)
        ]

    def wrap(self, buffer: _core.Buffer, stored: _core.Tensor, dtype: str) -> Any:
        raise NotImplementedError

    def to_device(self, array: Any, device: Any) -> Any:
        if device != "cpu":
            raise UsageError(f"{self.name} arrays cannot be put on the device {device!r}.")
        return array

    def lacks(self, tensor: _core.Tensor, dtype: str) -> Exception:
        return UnsupportedError(
            f"tensor {tensor.name!r} is {dtype}, which {self.name} does not have."
        )

    # What only torch has. None means that a `Record` must stand in.

    def constant(self, name: str) -> Any:
        """What a file may name, such as "torch.float16"."""
        return None

    def meta(self, tensor: _core.Tensor) -> Any:
        return None

    def quantized(self, values: Any, scale: Any, zero_point: Any, axis: int | None) -> Any:
        return None

    def trainable(self, array: Any, parameter: bool, requires_grad: bool) -> Any:
        return array

    # Writing

    def owns(self, value: object) -> bool:
        raise NotImplementedError

    def describe(self, array: Any) -> _core.Tensor:
        """A tensor over the array's own memory where possible, which it keeps alive."""
        raise NotImplementedError

    def identity(self, array: Any) -> Hashable:
        """Equal for arrays that are tied, for as long as they live."""
        return id(array)


def canonical(name: str) -> str:
    for framework, aliases in _NAMES.items():
        if name in aliases:
            return framework
    raise UsageError(f"framework {name!r} is not one of {', '.join(_NAMES)}.")


@functools.cache
def named(name: str) -> Framework:
    try:
        adapter: Framework = importlib.import_module(f"{__name__}.{name}").Adapter()
    except ModuleNotFoundError as error:
        message = f'{error}. Install it, or ask for framework="numpy".'
        raise ModuleNotFoundError(message, name=error.name) from error
    return adapter


def owner_of(value: object) -> Framework | None:
    """The framework of an array. One that has not been imported cannot have made it."""
    if isinstance(value, str | dict | list):
        return None
    imported = (named(name) for name in _NAMES if name in sys.modules)
    return next((framework for framework in imported if framework.owns(value)), None)
