"""Slices. Where the reference refuses an index with a message, this gives the same message."""

import operator
from typing import Any

from anyweights import _core
from anyweights._errors import Error
from anyweights._reader import Reader
from anyweights.safetensors._errors import SafetensorError, translated


def _as_typed(part: int | slice) -> str:
    if isinstance(part, int):
        return str(part)
    ends = ":".join("" if end is None else str(end) for end in (part.start, part.stop))
    return ends if part.step in (None, 1) else f"{ends}:{part.step}"


def _plain(part: Any, axis: int, size: int, reversible: bool) -> int | slice:
    """An int that is not negative, or a slice of ints."""
    if isinstance(part, slice):
        start, stop, step = (
            None if n is None else operator.index(n) for n in (part.start, part.stop, part.step)
        )
        if step is not None and (step == 0 or (step < 0 and not reversible)):
            raise SafetensorError(f"Slice step must be a positive integer, got {step}")
        return slice(start, stop, step)
    try:
        index = operator.index(part)
    except TypeError:
        message = f"Unsupported slice index at position {axis}: expected slice, int, or ellipsis"
        raise SafetensorError(message) from None
    if index < -size:
        raise SafetensorError(f"Invalid index {index} for dimension {axis} of size {size}")
    return index + size if index < 0 else index


def _beyond(part: int | slice, size: int) -> int | None:
    """The index at which a part leaves its dimension, if it does."""
    if isinstance(part, int):
        return part if part >= size else None
    if (part.step or 1) < 0:
        return None
    if part.start and part.start >= size:
        return int(part.start)
    return part.stop - 1 if part.stop is not None and part.stop > size else None


def _checked(index: Any, shape: list[int], reversible: bool) -> tuple[Any, ...]:
    if isinstance(index, list):
        if index:
            raise SafetensorError("Non empty lists are not implemented")
        index = slice(0, 0)
    given = index if isinstance(index, tuple) else (index,)
    if sum(part is ... for part in given) > 1:
        raise SafetensorError("Only one ellipsis (...) is allowed in slice index")

    parts: list[Any] = []
    for part in given:
        if part is ...:
            parts += [slice(None)] * (len(shape) - len(given) + 1)
        else:
            axis = len(parts)
            parts.append(_plain(part, axis, shape[axis] if axis < len(shape) else 0, reversible))

    def refusal(cause: str) -> SafetensorError:
        return SafetensorError(
            f"Error during slicing [{', '.join(map(_as_typed, parts))}] with shape {shape}: {cause}"
        )

    if len(parts) > len(shape):
        raise refusal("more slicing indexes than dimensions in tensor")
    for axis, (part, size) in reversed(list(enumerate(zip(parts, shape, strict=False)))):
        if (beyond := _beyond(part, size)) is not None:
            raise refusal(
                f"index {beyond} out of bounds for tensor dimension #{axis} of size {size}"
            )
    return tuple(parts)


def _is_basic(index: Any) -> bool:
    """Whether torch and the reader mean the same by it."""
    return all(
        part is ...
        or type(part) is int
        or (isinstance(part, slice) and (part.step is None or part.step > 0))
        for part in (index if isinstance(index, tuple) else (index,))
    )


class PySafeSlice:
    """Indexing this reads only the bytes of that part of a tensor."""

    def __init__(self, tensor: _core.Tensor, reader: Reader) -> None:
        self._tensor = tensor
        self._reader = reader

    def get_shape(self) -> list[int]:
        return self._tensor.shape

    def get_dtype(self) -> str:
        return self._tensor.dtype

    def __getitem__(self, index: Any) -> Any:
        try:
            if self._reader.mmap:
                return self._as_torch_would(index)
            shape = self._reader.stored(self._tensor).shape
            reversible = self._reader.framework != "torch"
            return self._reader.read_part(self._tensor, _checked(index, shape, reversible))
        except Error as error:
            raise translated(error) from None

    def _as_torch_would(self, index: Any) -> Any:
        """With mmap, the reference hands any index to torch, whose errors are then its errors."""
        try:
            if _is_basic(index):
                return self._reader.read_part(self._tensor, index)
        except (IndexError, TypeError):
            pass
        whole = Reader("torch", mmap=True).read_one(self._tensor)[index]
        return whole if self._reader.device is None else whole.to(self._reader.device)
