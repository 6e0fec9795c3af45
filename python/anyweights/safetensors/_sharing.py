"""Which torch tensors share memory. Other libraries import these names, private ones too."""

from collections.abc import Iterable, Mapping
from typing import Any


def storage_ptr(tensor: Any) -> int:
    try:
        return int(tensor.untyped_storage().data_ptr())
    except (RuntimeError, NotImplementedError):
        return 0  # A tensor subclass may have no storage.


def storage_size(tensor: Any) -> int:
    try:
        return int(tensor.untyped_storage().nbytes())
    except (RuntimeError, NotImplementedError):
        return int(tensor.numel() * tensor.element_size())


def _end_ptr(tensor: Any) -> int:
    """The address just past its last element."""
    last = sum(
        (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return int(tensor.data_ptr() + (last + 1 if tensor.numel() else 0) * tensor.element_size())


def _is_complete(tensor: Any) -> bool:
    """Whether it is the whole of its storage."""
    extent = tensor.data_ptr(), tensor.numel() * tensor.element_size()
    return extent == (storage_ptr(tensor), storage_size(tensor))


def _find_shared_tensors(state_dict: Mapping[str, Any]) -> list[set[str]]:
    """The names of all tensors with memory, in groups whose memory overlaps."""
    storages: dict[tuple[Any, int, int], list[str]] = {}
    for name, tensor in state_dict.items():
        storage = tensor.device, storage_ptr(tensor), storage_size(tensor)
        if not tensor.is_meta and all(storage[1:]):
            storages.setdefault(storage, []).append(name)

    groups: list[set[str]] = []
    for names in storages.values():
        reached = 0
        for begin, end, name in sorted(
            (state_dict[n].data_ptr(), _end_ptr(state_dict[n]), n) for n in names
        ):
            if begin >= reached:
                groups.append(set())
            groups[-1].add(name)
            reached = max(reached, end)
    return groups


def _remove_duplicate_names(
    state_dict: Mapping[str, Any],
    *,
    preferred_names: Iterable[str] | None = None,
    discard_names: Iterable[str] | None = None,
) -> dict[str, list[str]]:
    """From the name to keep in each group to the names that it makes redundant."""
    preferred, discarded = set(preferred_names or ()), set(discard_names or ())
    redundant = {}
    for group in _find_shared_tensors(state_dict):
        whole = [name for name in group if _is_complete(state_dict[name])]
        if not whole:
            raise RuntimeError(
                "Error while trying to find names to remove to save state dict, but found no "
                f"suitable name to keep for saving amongst: {group}. None is covering the entire "
                "storage. Clone these tensors, or use anyweights.save, which takes any views."
            )
        kept = min(
            whole,
            key=lambda name: (
                name not in preferred,
                name not in preferred and name in discarded,
                name,
            ),
        )
        if len(group) > 1:
            redundant[kept] = sorted(group - {kept})
    return redundant
