import warnings
from typing import Any

import jax
import numpy as np

from anyweights import _core
from anyweights._errors import LossWarning, UnsupportedError
from anyweights._frameworks import Request, numpy

_ADVICE = 'JAX needs jax.config.update("jax_enable_x64", True) for that.'


class Adapter(numpy.Adapter):
    name = "jax"

    def read(self, stored: list[_core.Tensor], dtypes: list[str], request: Request) -> list[Any]:
        arrays = super().read(stored, dtypes, request)
        return arrays if request.device is not None else [jax.device_put(each) for each in arrays]

    def wrap(self, buffer: _core.Buffer, stored: _core.Tensor, dtype: str) -> Any:
        """Still NumPy's, so that it goes to no device but the one that was asked for."""
        array = super().wrap(buffer, stored, dtype)
        # By default JAX narrows 64-bit values, and says nothing.
        narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
        if narrow.dtype != array.dtype and not np.array_equal(narrow, array, equal_nan=True):
            message = f"tensor {stored.name!r} has values that do not fit {narrow.dtype}. {_ADVICE}"
            if array.dtype.kind in "iu":
                raise UnsupportedError(message)
            warnings.warn(message, LossWarning, stacklevel=2)
        return narrow

    def to_device(self, array: Any, device: Any) -> Any:
        if isinstance(device, str):
            platform, _, number = device.partition(":")
            device = jax.local_devices(backend=platform)[int(number or 0)]
        return jax.device_put(array, device)

    def owns(self, value: object) -> bool:
        return isinstance(value, jax.Array)
