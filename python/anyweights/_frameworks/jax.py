import warnings
from typing import Any

import jax
import numpy as np

from anyweights import _core
from anyweights._errors import LossWarning, UnsupportedError
from anyweights._frameworks import numpy

_ADVICE = 'JAX needs jax.config.update("jax_enable_x64", True) for that.'


class Adapter(numpy.Adapter):
    name = "jax"

    def wrap(self, buffer: _core.Buffer, stored: _core.Tensor, dtype: str) -> Any:
        array = super().wrap(buffer, stored, dtype)
        # By default JAX narrows 64-bit values, and says nothing.
        narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
        if narrow.dtype != array.dtype and not np.array_equal(narrow, array, equal_nan=True):
            message = f"tensor {stored.name!r} has values that do not fit {narrow.dtype}. {_ADVICE}"
            if array.dtype.kind in "iu":
                raise UnsupportedError(message)
            warnings.warn(message, LossWarning, stacklevel=2)
        return jax.device_put(narrow)

    def to_device(self, array: Any, device: Any) -> Any:
        if isinstance(device, str):
            platform, _, number = device.partition(":")
            device = jax.devices(platform)[int(number or 0)]
        return jax.device_put(array, device)

    def owns(self, value: object) -> bool:
        return isinstance(value, jax.Array)
