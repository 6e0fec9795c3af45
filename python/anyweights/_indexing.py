"""From an index such as `[2:, -1]` to the ranges that the library reads."""

import operator
from typing import Any

from anyweights import _core


def without_ellipsis(index: Any, rank: int) -> list[Any]:
    """The parts of an index, with its `...` replaced by as many `:` as it stands for."""
    parts = list(index) if isinstance(index, tuple) else [index]
    ellipses = [place for place, part in enumerate(parts) if part is ...]
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis (...)")
    if ellipses:
        used = sum(part is not None and part is not ... for part in parts)
        parts[ellipses[0] : ellipses[0] + 1] = [slice(None)] * (rank - used)
    return parts


def take(tensor: _core.Tensor, index: Any) -> _core.Tensor:
    """The lazy part that NumPy's basic indexing would give: integers, slices, None and `...`."""
    sizes = tensor.shape
    ranges: list[tuple[int, int, int]] = []
    shape: list[int] = []
    for part in without_ellipsis(index, len(sizes)):
        if part is None:
            shape.append(1)
            continue
        if len(ranges) == len(sizes):
            raise IndexError(f"too many indices for {tensor.name!r}, whose shape is {sizes}")
        size = sizes[len(ranges)]
        if isinstance(part, slice):
            chosen = range(size)[part]
            ranges.append(
                (max(chosen.start, 0), len(chosen), chosen.step if len(chosen) > 1 else 1)
            )
            shape.append(len(chosen))
        elif (
            isinstance(part, bool) or getattr(part, "ndim", None) or not hasattr(part, "__index__")
        ):
            raise TypeError(
                f"a slice takes integers, slices, None and ..., not {type(part).__name__}"
            )
        elif -size <= (place := operator.index(part)) < size:
            ranges.append((place % size, 1, 1))
        else:
            raise IndexError(
                f"index {place} is out of bounds for dimension {len(ranges)} with size {size}"
            )
    return tensor.sliced(ranges, shape + sizes[len(ranges) :])
