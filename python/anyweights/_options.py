"""Keyword arguments that several functions share, in the form that the library takes."""

import os
from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

from anyweights import _core
from anyweights._errors import UsageError

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Globs: TypeAlias = str | Iterable[str]
Renames: TypeAlias = Mapping[str, str] | None
Limits: TypeAlias = Mapping[str, int] | None
Tied: TypeAlias = Literal["copy", "once"]


def is_second(name: str, value: str, first: str, second: str) -> bool:
    """For an argument that chooses between two words."""
    if value not in (first, second):
        raise UsageError(f"{name} must be {first!r} or {second!r}, not {value!r}.")
    return value == second


def limits(settings: Limits) -> _core.Limits:
    return _core.Limits(dict(settings or {}))


def selection(
    root: str = "", select: Globs = (), exclude: Globs = (), rename: Renames = None
) -> _core.Selection:
    def listed(globs: Globs) -> list[str]:
        return [globs] if isinstance(globs, str) else list(globs)

    return _core.Selection(root, listed(select), listed(exclude), list((rename or {}).items()))


def metadata(entries: Mapping[str, str] | None) -> dict[str, str] | None:
    if entries is None:
        return None
    for key, text in entries.items():
        if not isinstance(key, str) or not isinstance(text, str):
            wrong = type(text if isinstance(key, str) else key).__name__
            raise TypeError(
                f"argument 'metadata': '{wrong}' object is not an instance of 'str', at key {key!r}"
            )
    return dict(entries)


def saving(
    *,
    format: str = "",
    max_shard_size: int | str | None = None,
    tied: Tied = "copy",
    force: bool = True,
    sync: bool = False,
    dry_run: bool = False,
    threads: int = 0,
    checksum: bool = False,
) -> _core.SaveOptions:
    size = "" if max_shard_size is None else str(max_shard_size)
    once = is_second("tied", tied, "copy", "once")
    return _core.SaveOptions(format, size, once, force, sync, dry_run, threads, checksum)
