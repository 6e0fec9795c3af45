"""`save` and `Writer`."""

import os
import threading
import warnings
from collections.abc import Mapping
from typing import IO, Any

from anyweights import _core, _file_objects, _frameworks, _options
from anyweights._describing import Describer
from anyweights._errors import LossWarning, UsageError
from anyweights._losses import lost_values
from anyweights._options import Path, Tied


def save(
    obj: Any,
    path: Path | IO[bytes],
    metadata: Mapping[str, str] | None = None,
    *,
    dtype: Any = None,
    quantize: str | None = None,
    tied: Tied = "copy",
    max_shard_size: int | str | None = None,
    format: str = "",
    checksum: bool = False,
    sync: bool = False,
    threads: int = 0,
) -> list[str]:
    """Writes the arrays of any framework, and returns the paths of the files.

    The output appears whole or not at all, and replaces what was there.

    Args:
        obj: a dict of arrays, with any strides or ties. Nested dicts and lists, and objects with a
            `state_dict`, give dotted names. safetensors and PyTorch files also keep all that is not
            an array, for `load` to give back. What a format leaves out gets a `LossWarning`.
        path: a file whose extension picks the format, or a folder. A binary file object gets the
            format that its name picks, or else safetensors, and no paths are returned.
        dtype: cast floating arrays to this type. What overflows or vanishes gets a `LossWarning`.
        quantize: for GGUF, a mix of types such as "Q8_0". For a scheme, see `convert`.
        tied: "copy" stores tied arrays under every name. "once" stores them once, and `load` ties
            them again.
        max_shard_size: split into shards of at most this many bytes, or a size such as "5GB".
        format: the format, whatever `path` is called.
        checksum: store a checksum of each tensor in safetensors.
        sync: flush to the disk before the file gets its name.
    """
    options = _options.writing(
        force=True,
        dtype=dtype,
        quantize=quantize,
        format=format,
        max_shard_size=max_shard_size,
        tied=tied,
        checksum=checksum,
        sync=sync,
        threads=threads,
    )
    if obj is None or isinstance(obj, str | bytes | int | float | os.PathLike):
        raise TypeError(f"cannot save a {type(obj).__name__}: give an array, a dict or a list")
    describer = Describer()
    given = obj, describer, _options.metadata(metadata)
    if isinstance(path, str | bytes | os.PathLike):
        written = _core.save(*given, os.fsencode(path), options)
        files = list(written.fields()["files"])
    elif sync:
        raise UsageError("sync=True needs a path: flush a file object yourself.")
    else:
        with _file_objects.to_write(path, format) as temporary:
            written = _core.save(*given, os.fsencode(temporary), options)
        files = []
    losses = [*written.losses(), *lost_values(written, dtype)]
    if describer.left_out:
        losses.append(f"left out objects that cannot be described: {sorted({*describer.left_out})}")
    for loss in losses:
        warnings.warn(loss, LossWarning, stacklevel=2)
    return files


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
        checksum: bool = False,
        sync: bool = False,
        threads: int = 0,
    ) -> None:
        options = _options.writing(
            force=True,
            format=format,
            max_shard_size=max_shard_size,
            checksum=checksum,
            sync=sync,
            threads=threads,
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
                self.files, losses = self._writer.finish(_options.metadata(self.metadata))
                self._writer = None
                for loss in losses:
                    warnings.warn(loss, LossWarning, stacklevel=2)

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
