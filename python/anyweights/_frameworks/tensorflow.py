from typing import Any

import tensorflow as tf

from anyweights import _core
from anyweights._frameworks import numpy


class Adapter(numpy.Adapter):
    name = "tensorflow"

    def wrap(self, buffer: _core.Buffer, stored: _core.Tensor, dtype: str) -> Any:
        try:
            return tf.convert_to_tensor(super().wrap(buffer, stored, dtype))
        except (TypeError, ValueError) as error:
            raise self.lacks(stored, dtype) from error

    def to_device(self, array: Any, device: Any) -> Any:
        with tf.device(device):
            return tf.identity(array)

    def owns(self, value: object) -> bool:
        return isinstance(value, tf.Tensor | tf.Variable)

    def describe(self, array: Any) -> _core.Tensor:
        return super().describe(array.numpy())
