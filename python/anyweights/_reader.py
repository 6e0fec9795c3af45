"""Turning lazy tensors into a framework's arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from anyweights import _core, _frameworks, _indexing


@dataclass(frozen=True)
class Reader:
    framework: str
    device: Any = None
    """None is the framework's own default, which for torch and NumPy is the CPU."""
    mmap: bool = False
    threads: int = 0
    _mapped: dict[str, _core.Tensor] = field(default_factory=dict, init=False, compare=False)
    """By name, the tensors that parts have been gathered from. Mapping one again is slow."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.framework, self.device, self.mmap, self.threads)

    def close(self) -> None:
        self._mapped.clear()

    def stored(self, tensor: _core.Tensor) -> _core.Tensor:
        """The tensor in the shape that its array will have, which differs for packed dtypes."""
        return _frameworks.named(self.framework).stored(tensor)

    def read(self, tensors: Sequence[_core.Tensor]) -> list[Any]:
        """An array for each tensor. Tied tensors give the very same array."""
        ties = _core.find_ties(tensors)
        firsts = [place for place, first in enumerate(ties) if place == first]
        arrays = self._arrays(
            [self.stored(tensors[i]) for i in firsts], [tensors[i].dtype for i in firsts], True
        )
        by_place = dict(zip(firsts, arrays, strict=True))
        return [by_place[first] for first in ties]

    def read_one(self, tensor: _core.Tensor) -> Any:
        return self._arrays([self.stored(tensor)], [tensor.dtype], True)[0]

    def read_named(self, tensors: Sequence[_core.Tensor]) -> dict[str, Any]:
        return {
            tensor.name: array for tensor, array in zip(tensors, self.read(tensors), strict=True)
        }

    def read_part(self, tensor: _core.Tensor, index: Any) -> Any:
        """A checksum covers a whole tensor, so a part is not held to it."""
        part = _indexing.take(self.stored(tensor), index)
        if self.mmap and not part.is_mappable:
            # Scattered bytes are gathered faster from a mapping than by a system call for each run.
            if (mapped := self._mapped.get(tensor.name)) is None:
                mapped = self._mapped[tensor.name] = tensor.through_mapping()
            part = _indexing.take(self.stored(mapped), index)
        return self._arrays([part], [tensor.dtype], False)[0]

    def _arrays(self, stored: list[_core.Tensor], dtypes: list[str], verify: bool) -> list[Any]:
        framework = _frameworks.named(self.framework)
        return framework.read(
            stored, dtypes, _frameworks.Request(self.device, self.mmap, verify, self.threads)
        )
