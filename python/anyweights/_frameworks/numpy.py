import functools
import sys
import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np

from anyweights import _core
from anyweights._errors import LossWarning, UsageError
from anyweights._frameworks import Framework

# ml_dtypes gives a 4-bit float a byte to itself. The 6-bit ones have no agreed packing.
_SPECIAL = {"F4": "float4_e2m1fn", "F6_E2M3": "uint8", "F6_E3M2": "uint8"}


@functools.cache
def dtype_of(dtype: str) -> "np.dtype[Any] | None":
    name = _SPECIAL.get(dtype) or _core.array_names[dtype]
    if hasattr(np, f"{name}_" if name == "bool" else name):
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name)) if hasattr(ml_dtypes, name) else None


class Adapter(Framework):
    """Also the base of the frameworks that take their arrays from NumPy."""

    name = "numpy"

    def stored(self, tensor: _core.Tensor) -> _core.Tensor:
        return tensor.unpacked() if tensor.dtype == "F4" else super().stored(tensor)

    def wrap(self, buffer: _core.Buffer, stored: _core.Tensor, dtype: str) -> Any:
        if (element := dtype_of(dtype)) is None:
            raise self.lacks(stored, dtype)
        return np.ndarray(stored.shape, element, memoryview(buffer))

    def owns(self, value: object) -> bool:
        return isinstance(value, np.ndarray | np.number | np.bool_)

    def describe(self, array: Any) -> _core.Tensor:
        # Importing numpy.ma is slow, and no array is masked until someone has.
        if (masked := sys.modules.get("numpy.ma")) and masked.is_masked(array):
            message = "left out the mask of an array, so the values under it count as any others. "
            message += "Save `array.filled(...)`, or `array.mask` beside it."
            warnings.warn(message, LossWarning, stacklevel=4)
        array = np.asarray(array)
        if array.dtype.name == _SPECIAL["F4"]:
            if array.size % 2:
                raise UsageError(
                    f"an array of {array.size} 4-bit floats does not fill whole bytes."
                )
            return Adapter.describe(self, array.view(np.uint8)).packed()
        if array.dtype.name.startswith("float6_"):
            raise UsageError(f"{array.dtype.name} cannot be saved: it has no agreed packing.")
        size = array.itemsize or 1
        if not array.dtype.isnative or any(stride % size for stride in array.strides):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        strides = [stride // size for stride in array.strides]
        return _core.from_memory(array.ctypes.data, array.dtype.name, array.shape, strides, array)

    def identity(self, array: Any) -> Hashable:
        if not isinstance(array, np.ndarray) or hasattr(array, "mask"):
            return id(array)
        return array.ctypes.data, array.dtype, array.shape, array.strides
