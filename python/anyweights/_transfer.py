"""Streaming tensors to a GPU through a ring of pinned buffers.

While the device copies out of one buffer, the next is being read into. So the disk and the bus
work at once, and the host holds no more than the ring.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import torch

from anyweights import _core

SLOTS = 3
SLOT_BYTES = 32 << 20


class Event(Protocol):
    def synchronize(self) -> None: ...


class Link(Protocol):
    """The way to a device. Every tensor here is of bytes."""

    def staging(self, size: int) -> Any: ...

    def allocate(self, size: int) -> Any: ...

    def send(self, staged: Any, target: Any) -> None:
        """Starts a copy, and may return before it is done."""

    def mark(self) -> Event:
        """An event that passes once all copies so far are done."""


class CudaLink:
    def __init__(self, device: Any) -> None:
        self._device = device

    def staging(self, size: int) -> Any:
        # Torch keeps pinned memory that is freed, so the next call gets these buffers again.
        with torch.cuda.device(self._device):  # Or pinning would start a context on GPU 0.
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def allocate(self, size: int) -> Any:
        return torch.empty(size, dtype=torch.uint8, device=self._device)

    def send(self, staged: Any, target: Any) -> None:
        target.copy_(staged, non_blocking=True)

    def mark(self) -> Event:
        event: Event = torch.cuda.current_stream(self._device).record_event()
        return event


class _Ring:
    """Hands out staging room, and waits before it hands out the same room again."""

    def __init__(self, link: Link, slot_bytes: int) -> None:
        self._link = link
        self._slot_bytes = slot_bytes
        self._in_flight: list[tuple[Any, Event]] = []
        self._slot = link.staging(slot_bytes)
        self._used = 0

    def take(self, wanted: int) -> Any:
        """Room for at most `wanted` bytes. Small tensors share a slot."""
        if self._used == self._slot_bytes:
            self._in_flight.append((self._slot, self._link.mark()))
            if len(self._in_flight) < SLOTS:
                self._slot = self._link.staging(self._slot_bytes)
            else:
                self._slot, oldest = self._in_flight.pop(0)
                oldest.synchronize()
            self._used = 0
        room = self._slot[self._used : self._used + wanted]
        self._used += len(room)
        return room


def stream(
    tensors: Sequence[_core.Tensor],
    link: Link,
    verify: bool,
    threads: int,
    slot_bytes: int = SLOT_BYTES,
) -> list[Any]:
    """The bytes of each tensor, on the device. Every copy is done when this returns or raises."""
    ring = _Ring(link, min(slot_bytes, sum(tensor.nbytes for tensor in tensors)))
    targets = []
    try:
        for tensor in tensors:
            targets.append(target := link.allocate(tensor.nbytes))
            offset = 0
            while offset < tensor.nbytes:
                room = ring.take(tensor.nbytes - offset)
                tensor.read_into(offset, room.numpy(), threads)
                link.send(room, target[offset : offset + len(room)])
                offset += len(room)
        if verify:
            for tensor in tensors:
                tensor.verify()
    finally:
        link.mark().synchronize()
    return targets
