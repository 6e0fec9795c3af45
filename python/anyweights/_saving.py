"""`save` and `Writer`."""

import os
import reprlib
import threading
import warnings
from collections.abc import Hashable, Mapping
from typing import Any

from anyweights import _core, _frameworks, _options
from anyweights._errors import LossWarning, UsageError
from anyweights._options import Path, Tied
from anyweights._state import Record


class _Simplifier:
    """Tells the library what each object of a state is, and keeps its arrays alive meanwhile."""

    def __init__(self) -> None:
        self._tensors: dict[Hashable, _core.Tensor] = {}

    def __call__(self, value: Any) -> object:
        if framework := _frameworks.owner_of(value):
            identity = framework.identity(value)
            if identity not in self._tensors:
                self._tensors[identity] = framework.describe(value)
            return self._tensors[identity]
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, Record):
            return self(
                next(
                    (
                        part
                        for part in (value.entries, value.items, value.state)
                        if part is not None
                    ),
                    value.args,
                )
            )
        if hasattr(type(value), "state_dict"):
            return dict(value.state_dict())
        if isinstance(value, str | int | float | None):
            return str(value).encode(errors="backslashreplace").decode()
        return type(value).__name__


def save(
    obj: Any,
    path: Path,
    metadata: Mapping[str, str] | None = None,
    *,
    tied: Tied = "copy",
    max_shard_size: int | str | None = None,
    format: str = "",
    sync: bool = False,
    threads: int = 0,
) -> list[str]:
    """Writes the arrays of any framework, and returns the paths of the files.

    The output appears whole or not at all, and replaces what was there.

    Args:
        obj: a dict of arrays, with any strides or ties. Nested dicts and lists, and objects with a
            `state_dict`, give dotted names. Anything else in it is left out, with a `LossWarning`.
        path: a file whose extension picks the format, or a folder.
        tied: "copy" stores tied arrays under every name. "once" stores them once, and `load` ties
            them again.
        max_shard_size: split into shards of at most this many bytes, or a size such as "5GB".
        format: the format, whatever `path` is called.
        sync: flush to the disk before the file gets its name.
    """
    options = _options.saving(
        format=format, max_shard_size=max_shard_size, tied=tied, sync=sync, threads=threads
    )
    simplifier = _Simplifier()
    if isinstance(simplifier(obj), str):
        raise TypeError(f"cannot save a {type(obj).__name__}: give an array, a dict or a list")
    tensors, others = _core.flatten(obj, simplifier)
    if others:
        message = f"left out {len(others)} values that are not tensors: {reprlib.repr(others)}"
        warnings.warn(message, LossWarning, stacklevel=2)
    return _core.save(tensors, _options.metadata(metadata), os.fsencode(path), options)


class Writer:
    """Writes one tensor at a time, so that the model may be larger than memory.

    The file appears when the writer is closed, and never if a `with` block around it fails. Until
    then the tensors wait on the same disk, which needs room for them twice. The arguments are those
    of `save`.
    """

    def __init__(
        self,
        path: Path,
        metadata: Mapping[str, str] | None = None,
        *,
        max_shard_size: int | str | None = None,
        format: str = "",
        sync: bool = False,
        threads: int = 0,
    ) -> None:
        options = _options.saving(
            format=format, max_shard_size=max_shard_size, sync=sync, threads=threads
        )
        self.metadata = _options.metadata(metadata)
        """It may be changed until the writer is closed."""
        self.files: list[str] = []
        """The paths that were written, once it is closed."""
        self._writer: _core.Writer | None = _core.Writer(os.fsencode(path), options)
        self._lock = threading.Lock()

    def add(self, name: str, array: Any) -> None:
        """Takes the values now: the array may then be changed or dropped."""
        if (framework := _frameworks.owner_of(array)) is None:
            raise TypeError(f"{name!r} is a {type(array).__name__}, not an array")
        tensor = framework.describe(array)
        with self._lock:
            if self._writer is None:
                raise UsageError("the writer is closed.")
            self._writer.add(name, tensor)

    __setitem__ = add

    def close(self) -> None:
        with self._lock:
            if self._writer is not None:
                self.files = self._writer.finish(_options.metadata(self.metadata))
                self._writer = None

    def discard(self) -> None:
        """Closes the writer, and writes nothing."""
        with self._lock:
            self._writer = None

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, failure: type[BaseException] | None, *rest: object) -> None:
        try:
            if failure is None:
                self.close()
        finally:
            self.discard()
