"""`open` and `load`."""

import importlib.util
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, TypeGuard

from anyweights import _core, _file_objects, _frameworks, _losses, _options
from anyweights._errors import LossWarning, UsageError
from anyweights._options import Globs, Limits, Loras, Path, Renames
from anyweights._reader import Reader
from anyweights._state import Builder


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: str
    """The safetensors or ggml name, such as "BF16" or "Q4_K". Block types are read as F32."""
    shape: tuple[int, ...]
    nbytes: int


def _is_name(name: object) -> TypeGuard[str]:
    """Names are UTF-8, so text with a lone surrogate is none."""
    return isinstance(name, str) and (name.isascii() or not re.search("[\ud800-\udfff]", name))


class MissingTensor(KeyError):
    """It looks for the nearest name only when it is shown, so a miss that is caught stays cheap."""

    def __init__(self, name: object, model: _core.Model | None = None) -> None:
        super().__init__(name)
        self._model = model

    def __str__(self) -> str:
        name = self.args[0]
        hint = self._model.did_you_mean(name) if self._model and _is_name(name) else ""
        return super().__str__() + (f"; {hint}" if hint else "")

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyError, self.args


class Slicer:
    """Indexing this reads only the bytes of that part of a tensor."""

    def __init__(self, tensor: _core.Tensor, reader: Reader) -> None:
        self._tensor = tensor
        self._reader = reader

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._reader.stored(self._tensor).shape)

    def __getitem__(self, index: Any) -> Any:
        return self._reader.read_part(self._tensor, index)


class Model(Mapping[str, Any]):
    """An open model, from `open`: a mapping that reads a tensor each time that it is asked for one.

    Threads and forked processes can share it. What it has given stays valid after it is closed.
    """

    def __init__(self, opener: "partial[_core.Model]", reader: Reader) -> None:
        self._opener = opener
        self._reader = reader
        self._opened: _core.Model | None = opener()

    @property
    def format(self) -> str:
        return self._model.format

    @property
    def metadata(self) -> dict[str, Any]:
        """Text; in GGUF also numbers, booleans and lists."""
        return self._model.metadata or {}

    @property
    def notes(self) -> list[str]:
        """What a user should know about the file, short of damage."""
        return self._model.notes

    @property
    def note_codes(self) -> list[str]:
        """For each note, a name for what it says, which stays the same in later releases."""
        return self._model.note_codes

    def info(self, name: str) -> TensorInfo:
        """Reads no values."""
        if not _is_name(name) or (tensor := self._model.find_stored(name)) is None:
            raise MissingTensor(name, self._opened)
        return TensorInfo(name, tensor.dtype, tuple(tensor.shape), tensor.nbytes)

    def slice(self, name: str) -> Slicer:
        return Slicer(self._tensor(name), self._reader)

    def close(self) -> None:
        self._opened = None
        self._reader.close()

    def __getitem__(self, name: str) -> Any:
        return self._reader.read_one(self._tensor(name))

    def __contains__(self, name: object) -> bool:
        return _is_name(name) and self._model.find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._model.names(sorted=False))

    def __len__(self) -> int:
        return len(self._model)

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the path again."""
        return Model, (self._opener, self._reader)

    def __repr__(self) -> str:
        held = "closed" if self._opened is None else f"{self.format}, {len(self)} tensors"
        path = _core.without_secrets(os.fsencode(self._opener.args[0]))
        return f"<anyweights.Model {path!r}: {held}>"

    # Mapping's own comparison would read every tensor.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def _model(self) -> _core.Model:
        if (model := self._opened) is None:
            raise UsageError("the model is closed.")
        return model

    def _tensor(self, name: str) -> _core.Tensor:
        if not _is_name(name) or (tensor := self._model.find(name)) is None:
            raise MissingTensor(name, self._opened)
        return tensor


def _open(
    path: Path,
    limits: Limits,
    dequantize: bool,
    variant: str = "",
    dtype: str | None = None,
    content: bytes | None = None,
    lora: Sequence[bytes] = (),
    **selection: Any,
) -> _core.Model:
    chosen = _options.selection(**selection)
    return _core.open(
        os.fsencode(path),
        _options.limits(limits),
        chosen,
        dequantize,
        variant,
        dtype,
        content,
        lora,
    )


def _device_of(map_location: Any) -> Any:
    """Where a tensor was saved from is not kept, so all go to one place."""
    if isinstance(map_location, Mapping):
        if len(targets := {str(target) for target in map_location.values()}) > 1:
            raise UsageError("map_location names several devices: load to one, and move the rest.")
        return next(iter(targets), None)
    if callable(map_location):
        moved = map_location(importlib.import_module("torch").UntypedStorage(), "cpu")
        return None if moved is None else moved.device
    return map_location


def open(
    path: Path,
    framework: str | None = None,
    *,
    device: Any = None,
    mmap: bool = False,
    dequantize: bool = False,
    lora: Loras = None,
    variant: str = "",
    root: str = "",
    select: Globs = (),
    exclude: Globs = (),
    rename: Renames = None,
    threads: int = 0,
    limits: Limits = None,
) -> Model:
    """Opens a file, a folder or an index of shards, reading only its headers.

    Tensors have their flat, dotted names. By default they are torch's if torch is installed, and
    NumPy's if not. The other arguments are those of `load`.
    """
    framework = framework or ("torch" if importlib.util.find_spec("torch") else "numpy")
    reader = Reader(_frameworks.canonical(framework), device, mmap, threads)
    return Model(
        partial(
            _open,
            path,
            limits,
            dequantize,
            variant,
            lora=_options.adapters(lora),
            root=root,
            select=select,
            exclude=exclude,
            rename=rename,
        ),
        reader,
    )


def load(
    path: Path | IO[bytes],
    framework: str = "torch",
    *,
    device: Any = None,
    map_location: Any = None,
    weights_only: bool | None = None,
    dtype: Any = None,
    mmap: bool = False,
    verify: bool = False,
    flat: bool = False,
    dequantize: bool = False,
    lora: Loras = None,
    variant: str = "",
    root: str = "",
    select: Globs = (),
    exclude: Globs = (),
    rename: Renames = None,
    threads: int = 0,
    limits: Limits = None,
) -> Any:
    """Reads a model in any format, and runs nothing from it.

    Nested state comes back nested and tied tensors tied. An object of any other class comes back
    as an inert `Record`.

    Args:
        path: a file, a folder, a URL, or a binary file object, which is read to its end.
        framework: "torch", "numpy", "jax", "tensorflow", "mlx" or "paddle".
        device: where the tensors go. To "cuda", they stream through pinned buffers.
        map_location: `device`, as `torch.load` takes it.
        weights_only: taken as `torch.load` takes it. Nothing is run whatever it says.
        dtype: cast floating tensors to this type as they are read, but for step counters.
        mmap: map tensors from the file where their bytes allow it. Those are not held to their
            checksums, and the file must not shrink while they are in use.
        verify: hold mapped tensors to their checksums too, and warn if the file has none.
        flat: give one dict of tensors under their dotted names. `dequantize`, `lora`, `root`,
            `select`, `exclude` and `rename` imply it.
        dequantize: give integers that have scales as the floats that they stand for.
        lora: adapters to merge: a path, several, or a dict from paths to strengths.
        variant: of a folder, the weights with this word in their names, such as "fp16".
        root: take only what lies under this key, and strip the key from the names.
        select: take only the names that match these globs.
        exclude: leave out the names that match these globs.
        rename: from regular expressions to their replacements.
        threads: 0 means all cores.
        limits: raises the limits that an error has named.
    """
    if map_location is not None:
        if device is not None:
            raise UsageError("give device or map_location, not both.")
        device = _device_of(map_location)
    reader = Reader(_frameworks.canonical(framework), device, mmap, threads)
    name, content = _file_objects.to_read(path)
    cast_to = None if dtype is None else _options.dtype_name(dtype)
    selection = {"root": root, "select": select, "exclude": exclude, "rename": rename}
    adapters = _options.adapters(lora)
    model = _open(name, limits, dequantize, variant, cast_to, content, adapters, **selection)
    if verify and (unchecked := _core.compare_checksums(model, threads)):
        message = f"{unchecked} of {len(model)} tensors have no checksum to compare with."
        warnings.warn(message, stacklevel=2)
    flat = flat or dequantize or bool(adapters)
    if not flat and (fault := _core.fault_of_state(model, threads)):
        warnings.warn(fault, LossWarning, stacklevel=2)
        flat = True
    gives_state = not flat and _core.has_state(model)
    if gives_state:
        loaded = _core.build_state(model, Builder(reader), _options.limits(limits))
    else:
        loaded = reader.read_named(model.tensors())
    losses = _losses.not_read(model.notes, model.note_codes, gives_state)
    if dtype is not None:
        cast = model.cast_report()
        losses += [*_losses.lost_values(cast, dtype), *cast.warnings()]
    for loss in losses:
        warnings.warn(loss, LossWarning, stacklevel=2)
    return loaded
