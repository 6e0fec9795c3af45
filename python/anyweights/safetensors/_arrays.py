"""The four functions of the frameworks whose modules differ only in that framework."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from anyweights._options import Path
from anyweights.safetensors import _bytes
from anyweights.safetensors._handle import load_all


@dataclass(frozen=True)
class Functions:
    framework: str

    def save(self, tensors: Mapping[str, Any], metadata: Mapping[str, str] | None = None) -> bytes:
        return _bytes.to_bytes(_bytes.from_arrays(tensors, self.framework), metadata)

    def save_file(
        self, tensors: Mapping[str, Any], filename: Path, metadata: Mapping[str, str] | None = None
    ) -> None:
        _bytes.to_file(_bytes.from_arrays(tensors, self.framework), filename, metadata)

    def load(self, data: Any) -> dict[str, Any]:
        return _bytes.from_bytes(data, self.framework)

    def load_file(self, filename: Path, *, backend: str = "mmap") -> dict[str, Any]:
        return load_all(filename, self.framework, "cpu", backend)
