"""Open files, where `load` and `save` otherwise take a path."""

import contextlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO

from anyweights import _core
from anyweights._errors import UsageError
from anyweights._options import Path


def _name_of(file: IO[bytes]) -> str:
    name = getattr(file, "name", None)
    return os.fsdecode(name) if isinstance(name, str | bytes) else "the file object"


def _require_binary(file: IO[bytes] | io.TextIOBase, method: str) -> None:
    if not hasattr(file, method):
        raise TypeError(f"expected a path or an object with `{method}`, not {type(file).__name__}")
    if isinstance(file, io.TextIOBase):
        raise UsageError(f"the file is open for text: open it with mode '{method[0]}b'.")


def _is_all_of_its_path(file: IO[bytes]) -> bool:
    if type(file) not in (io.BufferedReader, io.FileIO) or not os.path.isfile(_name_of(file)):
        return False
    return os.path.samestat(os.stat(file.name), os.fstat(file.fileno())) and file.tell() == 0


def to_read(source: Path | IO[bytes]) -> tuple[Path, bytes | None]:
    """A path; or a name, and all that is left to read."""
    if isinstance(source, str | bytes | os.PathLike):
        return source, None
    _require_binary(source, "read")
    if _is_all_of_its_path(source):  # Then it needs no second copy in memory.
        source.seek(0, os.SEEK_END)
        return os.path.abspath(source.name), None
    return _name_of(source), source.read()


@contextlib.contextmanager
def to_write(file: IO[bytes], format: str) -> Iterator[str]:
    """A path, whose content goes to `file` once it is whole."""
    _require_binary(file, "write")
    extension = os.path.splitext(_name_of(file))[1].lower()
    if extension not in _core.written_extensions():
        extension = ".safetensors"
    with tempfile.TemporaryDirectory() as folder:
        yield os.path.join(folder, "model" + ("" if format else extension))
        written = [os.path.join(top, name) for top, _, names in os.walk(folder) for name in names]
        if len(written) != 1:
            raise UsageError(f"a file object cannot hold {len(written)} files: give a path.")
        with open(written[0], "rb") as whole:
            shutil.copyfileobj(whole, file)
