from typing import Any

import paddle

from anyweights import _core
from anyweights._frameworks import Framework


class Adapter(Framework):
    name = "paddle"

    def wrap(self, buffer: _core.Buffer, stored: _core.Tensor, dtype: str) -> Any:
        element = getattr(paddle, _core.array_names[stored.dtype], None)
        if element is None:
            raise self.lacks(stored, dtype)
        if len(buffer) == 0:
            return paddle.empty(stored.shape, element).cpu()
        return paddle.base.core.frombuffer(buffer, element).reshape(stored.shape)

    def to_device(self, array: Any, device: Any) -> Any:
        place = f"gpu:{device}" if isinstance(device, int) else device
        return array.to(place.replace("cuda", "gpu") if isinstance(place, str) else place)

    def owns(self, value: object) -> bool:
        return isinstance(value, paddle.Tensor)

    def describe(self, array: Any) -> _core.Tensor:
        array = array.detach().cpu().contiguous()
        dtype = str(array.dtype).rpartition(".")[2]
        shape = list(array.shape)
        address = array.data_ptr() if all(shape) else 0
        return _core.from_memory(address, dtype, shape, array.strides, array)
