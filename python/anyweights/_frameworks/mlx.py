from typing import Any

import mlx.core as mx
import numpy as np

from anyweights import _core
from anyweights._frameworks import numpy


class Adapter(numpy.Adapter):
    name = "mlx"

    def wrap(self, buffer: _core.Buffer, stored: _core.Tensor, dtype: str) -> Any:
        array = super().wrap(buffer, stored, dtype)
        # Left to itself, MLX would narrow float64.
        element = getattr(mx, "bool_" if dtype == "BOOL" else array.dtype.name, None)
        if element is None:
            raise self.lacks(stored, dtype)
        if dtype == "BF16":
            return mx.array(array.view(np.uint16)).view(element)
        return mx.array(array, dtype=element)

    def owns(self, value: object) -> bool:
        return isinstance(value, mx.array)

    def describe(self, array: Any) -> _core.Tensor:
        if array.dtype == mx.bfloat16:
            array = np.asarray(array.view(mx.uint16)).view(numpy.dtype_of("BF16"))
        return super().describe(array)
