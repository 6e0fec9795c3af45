"""Keyword arguments that several functions share, in the form that the library takes."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

from anyweights import _core
from anyweights._errors import UsageError

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Globs: TypeAlias = str | Iterable[str]
Renames: TypeAlias = Mapping[str, str] | None
Limits: TypeAlias = Mapping[str, int] | None
Loras: TypeAlias = Path | Iterable[Path | tuple[Path, float]] | Mapping[Any, float] | None
Tied: TypeAlias = Literal["copy", "once"]


def is_second(name: str, value: str, first: str, second: str) -> bool:
    """For an argument that chooses between two words."""
    if value not in (first, second):
        raise UsageError(f"{name} must be {first!r} or {second!r}, not {value!r}.")
    return value == second


def limits(settings: Limits) -> _core.Limits:
    return _core.Limits(dict(settings or {}))


def listed(globs: Globs) -> list[str]:
    return [globs] if isinstance(globs, str) else list(globs)


def selection(
    root: str = "", select: Globs = (), exclude: Globs = (), rename: Renames = None
) -> _core.Selection:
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


def dtype_name(dtype: Any) -> str:
    """From a name, `torch.bfloat16`, `numpy.float16` or the like."""
    name = getattr(dtype, "__name__", None) or getattr(dtype, "name", None) or str(dtype)
    return name.rpartition(".")[2]


def paths(given: Path | Iterable[Any]) -> list[Any]:
    return [given] if isinstance(given, str | bytes | os.PathLike) else list(given)


def adapters(lora: Loras) -> list[bytes]:
    """As they would follow `--lora`."""
    is_pair = isinstance(lora, tuple) and len(lora) == 2 and isinstance(lora[1], int | float)
    given: Iterable[Any] = [lora] if is_pair else paths(() if lora is None else lora)
    if isinstance(lora, Mapping):
        given = lora.items()
    given = [(each, 1) if isinstance(each, os.PathLike) else each for each in given]
    return [
        os.fsencode(each[0]) + b":%r" % float(each[1])
        if isinstance(each, tuple)
        else os.fsencode(each)
        for each in given
    ]


def _texts(value: Any) -> list[bytes]:
    """What would follow each use of the flag."""
    if value is None or value is False or value == "":
        return []
    if isinstance(value, Mapping):
        return [f"{key}={item}".encode() for key, item in value.items()]
    return [os.fsencode(value if isinstance(value, bytes | os.PathLike) else str(value))]


_SWITCHES = {each["keyword"] for each in _core.describe_options() if not each["value"]}


def writing(**given: Any) -> _core.ConvertOptions:
    """The keywords are those of the library's table of options."""
    chosen = {key: given.pop(key) for key in given.keys() & {"root", "select", "exclude", "rename"}}
    options = _core.ConvertOptions(limits(given.pop("limits", None)), selection(**chosen))
    if given.get("dtype") is not None:
        given["dtype"] = dtype_name(given["dtype"])
    for text in adapters(given.pop("lora", None)):
        options.set("lora", text)
    for keyword, value in given.items():
        for text in _texts(bool(value) if keyword in _SWITCHES else value):
            options.set(keyword, text)
    return options
