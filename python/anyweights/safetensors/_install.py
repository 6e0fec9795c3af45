import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_OURS = "anyweights.safetensors"
_ALIASES = {
    f"safetensors.{name}": f"{_OURS}.{name}"
    for name in ("torch", "numpy", "tensorflow", "flax", "mlx", "paddle")
} | {"safetensors._safetensors_rust": _OURS}


class _Redirect:
    """Finds and loads `safetensors.torch` and the rest, as the very modules that are ours."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _ALIASES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_ALIASES[module.__name__])


def install() -> None:
    """From here on, `import safetensors` gives this package.

    Call it early: a library that has been imported already keeps what it took.
    """
    if not any(isinstance(finder, _Redirect) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Redirect())
    for name in _ALIASES:
        sys.modules.pop(name, None)
    sys.modules["safetensors"] = sys.modules[_OURS]
