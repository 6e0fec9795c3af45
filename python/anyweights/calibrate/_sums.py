"""Adding up what each matrix of a running model is multiplied with, and the gradients it gets."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from anyweights import _core

SPAN = _core.calibration_span
# For each function, the place of the input among its arguments. The weight comes next.
PRODUCTS = {
    functional.linear: 0,
    torch.matmul: 0,
    torch.bmm: 0,
    torch.Tensor.matmul: 0,
    torch.Tensor.__matmul__: 0,
    torch.addmm: 1,
}


class Sums:
    """For one use of a matrix, or of a stack of them. `anyweights/calibration.h` defines each."""

    def __init__(self, weight: Any, inputs_last: bool) -> None:
        self._shape = list(weight.shape)
        self._inputs_last = inputs_last
        count = weight.shape[0] if weight.ndim == 3 else 1
        outputs, inputs = weight.shape[-2:][:: 1 if inputs_last else -1]

        def zeros(*shape: int) -> Any:
            return torch.zeros(shape, dtype=torch.float32, device=weight.device)

        self._counts = zeros(count)
        self._squares = zeros(count, inputs)
        self._gradients = zeros(count, outputs)
        self._products = zeros(-(-inputs // SPAN) if weight.ndim == 2 else 0, SPAN, SPAN)

    def _add_inputs(self, index: int, inputs: Any, weights: Any) -> None:
        self._counts[index] += len(inputs)
        self._squares[index] += inputs.square().sum(0)
        if len(self._products):
            padded = functional.pad(inputs, (0, -inputs.shape[1] % SPAN))
            spans = padded.unflatten(1, (-1, SPAN)).transpose(0, 1)
            self._products.baddbmm_(spans.mT * weights, spans)

    def add_product(self, index: int, inputs: Any, gradient: Any) -> None:
        inputs, squares = _by_token(inputs), _by_token(gradient).square()
        # In theory a token counts by its squared gradient, but then a few would decide.
        self._add_inputs(index, inputs, squares.sum(1).sqrt())
        self._gradients[index] += inputs.square().sum(1) @ squares

    def add_lookup(self, ids: Any, gradient: Any) -> None:
        gradient = _by_token(gradient)
        self._add_inputs(0, gradient, 1)
        self._gradients[0].index_add_(0, ids.flatten(), gradient.square().sum(1))

    def named(self, name: str) -> _core.MatrixSums:
        products = self._products.flatten(0, 1)[: self._squares.shape[1]]
        sums = (self._counts, self._squares, self._gradients, products)
        return _core.MatrixSums(
            name, self._shape, self._inputs_last, *(each.cpu().numpy().tobytes() for each in sums)
        )


def _by_token(values: Any) -> Any:
    return values.detach().reshape(-1, values.shape[-1]).float()


class Recorder(TorchFunctionMode):  # type: ignore[misc]
    """Watches functions and not modules, since each family has modules of its own for experts."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._names = {
            weight: name for name, weight in model.named_parameters() if weight.ndim in (2, 3)
        }
        self._sums: dict[tuple[str, bool], Sums] = {}

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        arguments: tuple[Any, ...] = (),
        keywords: dict[str, Any] | None = None,
    ) -> Any:
        result = function(*arguments, **(keywords or {}))
        if function is functional.embedding:
            return self._watch_lookup(arguments[0], arguments[1], result)
        if function in PRODUCTS and len(arguments) > PRODUCTS[function] + 1:
            inputs, weight = arguments[PRODUCTS[function] :][:2]
            self._watch_product(
                inputs, weight if function is functional.linear else weight.mT, result
            )
        return result

    def _sums_of(self, weight: Any, inputs_last: bool, is_lookup: bool = False) -> Sums:
        key = self._names[weight], is_lookup
        if key not in self._sums:
            self._sums[key] = Sums(weight, inputs_last)
        return self._sums[key]

    def _watch_lookup(self, ids: Any, table: Any, result: Any) -> Any:
        if table not in self._names:
            return result
        sums = self._sums_of(table, inputs_last=True, is_lookup=True)
        # Gradients start here, since no weight needs any.
        result = result.requires_grad_().clone()
        result.register_hook(lambda gradient: sums.add_lookup(ids, gradient))
        return result

    def _watch_product(self, inputs: Any, matrix: Any, result: Any) -> None:
        """`matrix` has its inputs last, and may be a view of a weight."""
        weight = matrix if matrix._base is None else matrix._base
        if weight not in self._names or not result.requires_grad:
            return
        if sorted(matrix.shape[-2:]) != sorted(weight.shape[-2:]):
            return
        sums = self._sums_of(weight, inputs_last=matrix.stride(-1) == weight.stride(-1))
        offset = matrix.storage_offset() - weight.storage_offset()
        first = offset // weight.stride(0) if weight.ndim == 3 else 0

        def add(gradient: Any) -> None:
            pairs = zip(inputs, gradient, strict=True) if matrix.ndim == 3 else [(inputs, gradient)]
            for index, pair in enumerate(pairs, first):
                sums.add_product(index, *pair)

        result.register_hook(add)

    def take_sums(self) -> Iterator[_core.MatrixSums]:
        """A table that is also the head comes as the head first."""
        for key in sorted(self._sums):
            yield self._sums.pop(key).named(key[0])
