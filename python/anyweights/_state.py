"""The objects around the tensors of a pickled checkpoint."""

import dataclasses
import reprlib
from collections.abc import Callable
from typing import Any

from anyweights import _core, _frameworks, _kinds
from anyweights._reader import Reader


@dataclasses.dataclass(frozen=True)
class Symbol:
    """A class or function that the file named. It was not imported."""

    name: str


@dataclasses.dataclass(eq=False, repr=False)
class Record:
    """An object that the file described. It was not made: this is only the description.

    What the object would have had as attributes or items can be read as such: `args.lr`.
    """

    type: str
    """The dotted name of its class, or of the function that would have made it."""
    args: Any = ()
    kwargs: Any = None
    state: Any = None
    """Usually a dict of its attributes."""
    items: Any = None
    """A list of what would have been appended to it."""
    entries: Any = None
    """A dict of what would have been assigned to it by key."""

    def __getattr__(self, name: str) -> Any:
        for part in (vars(self).get("state"), vars(self).get("entries")):
            if isinstance(part, dict) and name in part and not name.startswith("__"):
                return part[name]
        raise AttributeError(f"the record of {vars(self).get('type')!r} has no attribute {name!r}")

    def __getitem__(self, key: Any) -> Any:
        for part in (self.entries, self.items):
            if part is not None:
                return part[key]
        return self.args[key]

    def __repr__(self) -> str:
        parts = [
            f"{name}={reprlib.repr(part)}"
            for name, part in vars(self).items()
            if _is_shown(name, part)
        ]
        return f"Record({', '.join([repr(self.type), *parts])})"


def _is_shown(name: str, part: object) -> bool:
    return name != "type" and part is not None and not (isinstance(part, tuple) and not part)


class Builder:
    """Makes what the library cannot, as it turns the state of a file into Python objects."""

    record = Record

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._framework = _frameworks.named(reader.framework)
        # The only calls that are ever made for a file, and it cannot add to them.
        self.plain_types: dict[str, Callable[..., Any]] = {"builtins.complex": complex}
        self.plain_types |= self._framework.plain_types

    def plain(self, type: str, args: tuple[Any, ...]) -> Any:
        """None, unless the arguments are plain numbers and text that make a valid value."""
        parts = args[0] if len(args) == 1 and isinstance(args[0], tuple) else args
        if len(parts) > 256 or not all(isinstance(part, int | float | str) for part in parts):
            return None
        try:
            return self.plain_types[type](*args)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            return None

    def symbol(self, name: str) -> Any:
        return self._framework.constant(name) or Symbol(name)

    @staticmethod
    def integer(data: bytes) -> int:
        return int.from_bytes(data, "little", signed=True)

    @staticmethod
    def mapping(kind: int) -> Any:
        return _kinds.MAPPINGS[kind]()

    @staticmethod
    def set_attributes(target: Any, attributes: Any) -> None:
        """Such as the `_metadata` of a state dict. None may hide something of the class."""
        if isinstance(attributes, dict) and hasattr(target, "__dict__"):
            for name, value in attributes.items():
                if (
                    isinstance(name, str)
                    and not name.startswith("__")
                    and not hasattr(target, name)
                ):
                    vars(target)[name] = value

    def arrays(self, requests: list[tuple[_core.Tensor, int, bool]]) -> list[Any]:
        """What was saved from NumPy comes back as NumPy's, as from `torch.load`."""
        from_numpy = [tensor for tensor, kind, _ in requests if kind >= _kinds.NUMPY_ARRAY]
        native = [
            tensor
            for tensor, kind, _ in requests
            if kind < _kinds.NUMPY_ARRAY and not tensor.is_meta
        ]
        numpy_reader = dataclasses.replace(self._reader, framework="numpy", device=None)
        numpy_arrays, native_arrays = (
            iter(numpy_reader.read(from_numpy)),
            iter(self._reader.read(native)),
        )

        arrays = []
        for tensor, kind, requires_grad in requests:
            if kind >= _kinds.NUMPY_ARRAY:
                array = next(numpy_arrays)
                arrays.append(array[()] if kind == _kinds.NUMPY_SCALAR else array)
                continue
            array = self._placeholder(tensor) if tensor.is_meta else next(native_arrays)
            if tensor.quantization:
                array = self._quantized(array, tensor.quantization)
            arrays.append(self._framework.trainable(array, kind == _kinds.PARAMETER, requires_grad))
        return arrays

    def _placeholder(self, tensor: _core.Tensor) -> Any:
        meta = self._framework.meta(tensor)
        return (
            Record("meta tensor", state={"dtype": tensor.dtype, "shape": tuple(tensor.shape)})
            if meta is None
            else meta
        )

    def _quantized(self, values: Any, parameters: dict[str, _core.Tensor]) -> Any:
        scales, zeros = self._reader.read([parameters["scale"], parameters["zero_point"]])
        axis = int(self._reader.read_one(parameters["axis"])) if "axis" in parameters else None
        array = self._framework.quantized(values, scales, zeros, axis)
        state = {"values": values, "scale": scales, "zero_point": zeros, "axis": axis}
        return Record("quantized tensor", state=state) if array is None else array
