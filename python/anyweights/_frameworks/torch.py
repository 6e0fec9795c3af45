from collections.abc import Hashable
from typing import Any

import torch

from anyweights import _core, _transfer
from anyweights._errors import UsageError
from anyweights._frameworks import Framework, Request

# Older releases of torch lack some. The 6-bit types have no agreed packing, and come as bytes.
DTYPES: dict[str, Any] = {
    dtype: getattr(torch, name) for dtype, name in _core.array_names.items() if hasattr(torch, name)
} | {"F6_E2M3": torch.uint8, "F6_E3M2": torch.uint8}


def _has_memory(array: Any) -> bool:
    """Lazy, XLA and wrapper tensors have none, so their addresses tell nothing apart."""
    return not array.numel() or bool(array.data_ptr() - array.storage_offset() * array.itemsize > 0)


class Adapter(Framework):
    name = "torch"

    def __init__(self) -> None:
        self.plain_types = {"torch.Size": torch.Size, "torch.device": torch.device}

    def constant(self, name: str) -> Any:
        found = vars(torch).get(name.removeprefix("torch."))
        return found if type(found) in (torch.dtype, torch.qscheme) and str(found) == name else None

    def read(self, stored: list[_core.Tensor], dtypes: list[str], request: Request) -> list[Any]:
        if request.device is None:
            return super().read(stored, dtypes, request)
        device = torch.device(request.device)
        if device.type == "cuda":
            flat = _transfer.stream(
                stored, _transfer.CudaLink(device), request.verify, request.threads
            )
            return [self._typed(*parts) for parts in zip(flat, stored, dtypes, strict=True)]
        return super().read(
            stored, dtypes, request._replace(device=None if device.type == "cpu" else device)
        )

    def wrap(self, buffer: _core.Buffer, stored: _core.Tensor, dtype: str) -> Any:
        element = self._dtype(stored, dtype)
        if len(buffer) == 0:
            return torch.empty(stored.shape, dtype=element, device="cpu")
        flat, shape = torch.frombuffer(buffer, dtype=element), stored.shape
        return flat if len(shape) == 1 else flat.view(shape)

    def to_device(self, array: Any, device: Any) -> Any:
        return array.to(device)

    def meta(self, tensor: _core.Tensor) -> Any:
        return torch.empty(tensor.shape, dtype=self._dtype(tensor, tensor.dtype), device="meta")

    def quantized(self, values: Any, scale: Any, zero_point: Any, axis: int | None) -> Any:
        if axis is None:
            return torch._make_per_tensor_quantized_tensor(values, scale.item(), zero_point.item())
        return torch._make_per_channel_quantized_tensor(values, scale, zero_point, axis)

    def trainable(self, array: Any, parameter: bool, requires_grad: bool) -> Any:
        requires_grad = requires_grad and (array.is_floating_point() or array.is_complex())
        if parameter:
            return torch.nn.Parameter(array, requires_grad)
        return array.detach().requires_grad_(requires_grad)

    def owns(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def describe(self, array: Any) -> _core.Tensor:
        if array.is_quantized:
            return self._describe_quantized(array.cpu())
        if array.is_meta:
            raise UsageError("a meta tensor has no values to save.")
        if hasattr(type(array), "trigger_wait"):  # The result of a collective.
            array = array.wait()
        array = array.detach()
        array = (array if array.layout == torch.strided else array.to_dense()).cpu()
        array = array.resolve_conj().resolve_neg()
        if not _has_memory(array):
            raise UsageError(
                f"a {type(array).__name__} has no memory of its own; save a plain tensor."
            )
        dtype = str(array.dtype).removeprefix("torch.")
        return _core.from_memory(array.data_ptr(), dtype, array.shape, array.stride(), array)

    def identity(self, array: Any) -> Hashable:
        if array.layout != torch.strided or array.is_quantized or not _has_memory(array):
            return id(array)
        place = array.device, array.data_ptr(), array.shape, array.stride()
        return *place, array.dtype, array.is_conj(), array.is_neg()

    def _describe_quantized(self, array: Any) -> _core.Tensor:
        values = array.int_repr()
        if values.shape != array.shape:
            raise UsageError(f"{array.dtype} cannot be saved; dequantize it first.")
        if array.qscheme() == torch.per_tensor_affine:
            scale = torch.tensor(array.q_scale(), dtype=torch.float64)
            zero_point, axis = torch.tensor(array.q_zero_point()), None
        else:
            scale = array.q_per_channel_scales()
            zero_point, axis = array.q_per_channel_zero_points(), array.q_per_channel_axis()
        return self.describe(values).quantized(
            self.describe(scale), self.describe(zero_point), axis
        )

    def _dtype(self, stored: _core.Tensor, dtype: str) -> Any:
        if dtype not in DTYPES:
            raise self.lacks(stored, dtype)
        return DTYPES[dtype]

    def _typed(self, flat: Any, stored: _core.Tensor, dtype: str) -> Any:
        element = self._dtype(stored, dtype)
        return (
            flat.view(element).view(stored.shape)
            if len(flat)
            else flat.new_empty(stored.shape, dtype=element)
        )
