"""`safe_open`."""

import os
import re
from typing import IO, Any

from anyweights import _core, _frameworks, _options
from anyweights._errors import Error, UsageError
from anyweights._options import Path
from anyweights._reader import Reader
from anyweights.safetensors._errors import SafetensorError, translated
from anyweights.safetensors._slice import PySafeSlice

_DEVICE = re.compile(r"cpu|mps(:0)?|(cuda|musa|npu|xpu|xla|mlu|hpu)(:\d+)?")


def _reader(framework: str, device: Any, backend: str) -> Reader:
    try:
        name = _frameworks.canonical(framework)
    except UsageError:
        raise SafetensorError(f"framework {framework} is invalid") from None
    if backend not in ("mmap", "pread"):
        raise SafetensorError(f'backend "{backend}" is invalid (expected one of: "mmap", "pread")')
    if device is not None and not (type(device) is int and device >= 0):
        if not _DEVICE.fullmatch(str(device)):
            raise SafetensorError(f"device {device} is invalid")
        # As in the reference, a bare "cuda" is the first device, whichever is current.
        device = (
            str(device) if ":" in str(device) or str(device) in ("cpu", "mps") else f"{device}:0"
        )
    if device == "cpu":
        device = None
    if device is not None and name not in ("torch", "paddle"):
        raise SafetensorError(
            f"Device {device} is not supported for framework {'flax' if name == 'jax' else name}"
        )
    # As in the reference, other frameworks get copies, which a change to the file cannot reach.
    return Reader(name, device, mmap=backend == "mmap" and name == "torch")


def _other_format(path: bytes) -> str | None:
    try:
        return _core.open(path, _options.limits(None), _options.selection(), False).format
    except Error:
        return None


def _open(filename: Path) -> _core.Model:
    path = os.fsencode(filename)
    try:
        if os.path.isdir(path):
            return _core.open(path, _options.limits(None), _options.selection(), False)
        return _core.open_safetensors(path)
    except FileNotFoundError as error:
        missing = FileNotFoundError(f"No such file or directory: {os.fsdecode(path)}")
        missing.errno = error.errno
        raise missing from None
    except Error as error:
        if error.rule and (other := _other_format(path)) not in (None, "safetensors"):
            error.args = (f"{os.fsdecode(path)} is a {other} file, which anyweights.load reads.",)
        raise translated(error) from None


class safe_open:
    """An open safetensors file, or a folder of shards. Only headers have been read.

    With torch and the "mmap" backend, tensors are mapped with no copy. Otherwise they are read on
    all cores. Either way they can be written to, and each read gives the values of the file.
    """

    def __init__(
        self, filename: Path, framework: str, device: Any = "cpu", *, backend: str = "mmap"
    ) -> None:
        self._reader = _reader(framework, device, backend)
        self._filename = filename
        self._opened: _core.Model | None = _open(filename)

    def keys(self) -> list[str]:
        return self._model.names(sorted=True)

    def offset_keys(self) -> list[str]:
        return self._model.names(sorted=False)

    def metadata(self) -> dict[str, str] | None:
        return self._model.metadata

    def get_tensor(self, name: str) -> Any:
        try:
            return self._reader.read_one(self._tensor(name))
        except Error as error:
            raise translated(error) from None

    def get_tensors(self) -> dict[str, Any]:
        try:
            return self._reader.read_named(self._model.tensors())
        except Error as error:
            raise translated(error) from None

    def get_slice(self, name: str) -> PySafeSlice:
        return PySafeSlice(self._tensor(name), self._reader)

    def __enter__(self) -> "safe_open":
        return self

    def __exit__(self, *exception: object) -> None:
        self._opened = None
        self._reader.close()

    def __getstate__(self) -> tuple[Path, Reader]:
        """Another process opens the path again."""
        return self._filename, self._reader

    def __setstate__(self, state: tuple[Path, Reader]) -> None:
        self._filename, self._reader = state
        self._opened = _open(self._filename)

    @property
    def _model(self) -> _core.Model:
        if (model := self._opened) is None:
            raise SafetensorError("File is closed")
        return model

    def _tensor(self, name: str) -> _core.Tensor:
        if (tensor := self._model.find(name)) is None:
            raise SafetensorError(f"File does not contain tensor {name}")
        return tensor


class _safe_open_handle(safe_open):
    """The same, for the file that `f` has open."""

    def __init__(
        self, f: IO[bytes], framework: str, device: Any = "cpu", *, backend: str = "mmap"
    ) -> None:
        super().__init__(f.name, framework, device, backend=backend)


def load_all(filename: Path, framework: str, device: Any, backend: str) -> dict[str, Any]:
    with safe_open(filename, framework, device, backend=backend) as file:
        return file.get_tensors()
