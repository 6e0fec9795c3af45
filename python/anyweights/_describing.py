"""The objects of a state, on their way to a file."""

import collections
import copyreg
import types
from collections.abc import Hashable, Mapping
from typing import Any

from anyweights import _core, _frameworks, _kinds
from anyweights._state import Record, Symbol

Description = tuple[Any, ...]


def _encoded(text: str) -> bytes:
    return str.encode(text, errors="surrogatepass")


def _name_of(named: Any) -> str:
    return f"{named.__module__}.{named.__qualname__}"


class Describer:
    """Tells the library what each object of a state is, and keeps its arrays alive meanwhile."""

    def __init__(self) -> None:
        self._tensors: dict[Hashable, _core.Tensor] = {}
        self.left_out: list[str] = []
        """The types of the objects that have no description, and are stored as None."""

    def __call__(self, value: Any) -> Description:
        if framework := _frameworks.owner_of(value):
            return self._array(value, framework)
        return self._scalar(value) or self._container(value) or self._object(value)

    def _array(self, array: Any, framework: _frameworks.Framework) -> Description:
        identity = framework.identity(array)
        if identity not in self._tensors:
            self._tensors[identity] = framework.describe(array)
        classes = {_name_of(base) for base in type(array).__mro__}
        kind = _kinds.TENSOR
        if "torch.nn.parameter.Parameter" in classes:
            kind = _kinds.PARAMETER
        elif framework.name == "numpy":
            kind = _kinds.NUMPY_ARRAY if "numpy.ndarray" in classes else _kinds.NUMPY_SCALAR
        return "array", kind, self._tensors[identity], getattr(array, "requires_grad", 0) is True

    @staticmethod
    def _scalar(value: Any) -> Description | None:
        if value is None:
            return ("none",)
        if isinstance(value, str):
            return "text", _encoded(value)
        if isinstance(value, bool):
            return "bool", value
        if isinstance(value, float):
            return "float", float(value)
        if isinstance(value, int):
            if -(1 << 63) <= value < 1 << 63:
                return "int", int(value)
            return "big", value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
        for kind, blob in enumerate(_kinds.BLOBS):
            if isinstance(value, blob):
                return "blob", kind, bytes(value)
        return None

    @staticmethod
    def _container(value: Any) -> Description | None:
        if isinstance(value, collections.OrderedDict):
            return "map", _kinds.ORDERED, dict(value), vars(value) or None
        if isinstance(value, Mapping):
            kind = _kinds.COUNTER if isinstance(value, collections.Counter) else _kinds.DICT
            return "map", kind, dict(value), None
        for kind, container in enumerate(_kinds.LISTS):
            if isinstance(value, container) and _name_of(type(value)) != "torch.Size":
                return "list", kind, list(value)
        return None

    def _object(self, value: Any) -> Description:
        if isinstance(value, Record):
            parts = value.kwargs, value.state, value.items, value.entries
            return "record", Symbol(value.type), tuple(value.args), *parts
        if isinstance(value, Symbol):
            return "symbol", _encoded(value.name)
        if isinstance(value, type | types.FunctionType):
            return "symbol", _encoded(_name_of(value))
        if hasattr(type(value), "state_dict"):
            return self(value.state_dict())
        try:
            reduced = value.__reduce_ex__(2)  # What pickle would store. None of it is called.
        except (TypeError, RuntimeError):
            self.left_out.append(_name_of(type(value)))
            return ("none",)
        if isinstance(reduced, str):
            module = getattr(value, "__module__", None) or type(value).__module__
            return "symbol", _encoded(f"{module}.{reduced}")
        maker, args, *rest = reduced
        state, items, entries = (*rest, None, None, None)[:3]
        if maker is vars(copyreg)["__newobj__"]:
            maker, args = args[0], args[1:]
        return "record", maker, args, None, state, items and list(items), entries and dict(entries)
