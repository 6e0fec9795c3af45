"""The C++ library. Private: paths are bytes, and dtypes have their safetensors names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

version: str
array_names: dict[str, str]
"""From "BF16" to "bfloat16", for every dtype."""

def usable_cores() -> int: ...

class Buffer:
    """Writable memory, through the buffer protocol."""

    def __len__(self) -> int: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class Tensor:
    """A tensor whose values have not been read."""

    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> list[int]: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def quantization(self) -> dict[str, Tensor]:
        """The parameters by their roles. Empty for a plain tensor."""

    @property
    def is_meta(self) -> bool: ...
    @property
    def is_mappable(self) -> bool: ...
    def sliced(self, ranges: Sequence[tuple[int, int, int]], shape: Sequence[int], /) -> Tensor:
        """Each range is a start, a count and a step. `shape` may drop or add dimensions of one."""

    def through_mapping(self) -> Tensor: ...
    def as_bytes(self) -> Tensor: ...
    def unpacked(self) -> Tensor:
        """F4 as one U8 for each element."""

    def packed(self) -> Tensor:
        """The reverse."""

    def quantized(self, scale: Tensor, zero_point: Tensor, axis: int | None) -> Tensor: ...
    def read_into(self, offset: int, out: Any, threads: int, /) -> None: ...
    def verify(self) -> None: ...

class Limits:
    def __init__(self, settings: Mapping[str, int], /) -> None: ...

class Selection:
    def __init__(
        self,
        root: str,
        select: Sequence[str],
        exclude: Sequence[str],
        rename: Sequence[tuple[str, str]],
        /,
    ) -> None: ...

class ConvertOptions:
    def __init__(self, limits: Limits, selection: Selection, /) -> None: ...
    def set(self, name: str, value: bytes, /) -> None:
        """Takes the name of a flag or its keyword, and what would follow the flag."""

    def join_team(
        self, rank: int, size: int, exchange: Callable[[bytes], Sequence[bytes]], /
    ) -> None: ...

class ConvertReport:
    def fields(self) -> dict[str, Any]: ...
    def losses(self) -> list[str]:
        """The notes on what was left out."""

    def warnings(self) -> list[str]:
        """Those of them that say that a cast did more than round."""

    def to_json(self) -> str:
        """What the command line prints."""

class Model:
    def __len__(self) -> int: ...
    def names(self, sorted: bool) -> list[str]: ...
    def find(self, name: str, /) -> Tensor | None: ...
    def find_stored(self, name: str, /) -> Tensor | None:
        """With its block type, where `find` gives F32."""

    def did_you_mean(self, name: str, /) -> str:
        """A sentence that suggests the nearest name, or nothing if none is near."""

    def tensors(self) -> list[Tensor]: ...
    def cast_report(self) -> ConvertReport:
        """What the `dtype` that it was opened with lost, once each tensor has been read."""

    @property
    def metadata(self) -> dict[str, Any] | None: ...
    @property
    def format(self) -> str: ...
    @property
    def notes(self) -> list[str]: ...
    @property
    def note_codes(self) -> list[str]: ...

class Writer:
    def __init__(self, path: bytes, options: ConvertOptions, /) -> None: ...
    def add(self, name: str, tensor: Tensor, /) -> None: ...
    def finish(self, metadata: Mapping[str, str] | None) -> tuple[list[str], list[str]]:
        """The paths, and the notes on what was left out."""

class ReportFile:
    def __init__(self, path: bytes, force: bool, /) -> None: ...
    def write(
        self,
        path: bytes,
        limits: Limits,
        selection: Selection,
        dequantize: bool,
        stats: bool,
        threads: int,
        variant: str,
        /,
    ) -> None: ...

def statistics(model: Model, threads: int, /) -> dict[str, dict[str, Any] | None]: ...
def open(
    path: bytes,
    limits: Limits,
    selection: Selection,
    dequantize: bool,
    variant: str = "",
    dtype: str | None = None,
    content: bytes | None = None,
    lora: Sequence[bytes] = ...,
) -> Model:
    """With `content`, the path is only a name."""

def written_extensions() -> list[str]: ...
def without_secrets(path: bytes) -> str: ...
def printable(text: str, /) -> str: ...
def save_bytes(data: Any, path: bytes, force: bool, dry_run: bool) -> None: ...
def open_safetensors(path: bytes, /) -> Model:
    """One safetensors file, just as it is stored."""

def parse_safetensors(data: Any, /) -> Model: ...
def fetch(tensors: Sequence[Tensor], mapped: bool, verify: bool, threads: int, /) -> list[Buffer]:
    """Tied tensors give the very same buffer."""

def find_ties(tensors: Sequence[Tensor], /) -> list[int]: ...
def take_share(tensor: Tensor, runs: Sequence[Sequence[tuple[int, int]]], /) -> Tensor:
    """For each dimension, the starts and counts of the runs that are taken."""

def try_cast(tensor: Tensor, dtype: str, /) -> Tensor | None:
    """None unless the dtypes are the same, or both are floating."""

def fill(tensors: Sequence[Tensor], memories: Sequence[Any], threads: int, /) -> None: ...
def describe_options() -> list[dict[str, Any]]: ...
def has_state(model: Model, /) -> bool: ...
def fault_of_state(model: Model, threads: int, /) -> str | None:
    """Why the state in the metadata of a safetensors file cannot be trusted, if it cannot."""

def compare_checksums(model: Model, threads: int, /) -> int:
    """Raises on a mismatch, and returns how many tensors have no checksum."""

def digest(
    path: bytes, limits: Limits, selection: Selection, threads: int, variant: str, /
) -> tuple[str, list[str], list[str]]:
    """With the notes on the model, and their codes."""

def edit(
    path: bytes,
    changes: Sequence[tuple[str, str, str, bool, bytes | None]],
    unset: Sequence[str],
    output: bytes,
    force: bool,
    dry_run: bool,
    limits: Limits,
    /,
) -> tuple[str, list[str], list[str], list[str], list[str]]:
    """A change is a key, a value, a type, whether it is text, and a file to take the value from."""

def build_state(model: Model, builder: object, limits: Limits, /) -> Any: ...
def from_memory(
    address: int, dtype: str, shape: Sequence[int], strides: Sequence[int], owner: object, /
) -> Tensor:
    """The memory stays valid only while the result, which keeps `owner` alive, does."""

def from_span(address: int, size: int, dtype: str, shape: Sequence[int], /) -> Tensor: ...
def save(
    root: object,
    describe: Callable[[Any], tuple[Any, ...]],
    metadata: Mapping[str, str] | None,
    path: bytes,
    options: ConvertOptions,
) -> ConvertReport:
    """`describe` gives a tag and parts for an object."""

def save_safetensors(
    tensors: dict[str, Tensor],
    metadata: Mapping[str, str] | None,
    path: bytes,
    options: ConvertOptions,
) -> None: ...
def serialize(tensors: dict[str, Tensor], metadata: Mapping[str, str] | None) -> bytes: ...

class MergeOptions:
    def __init__(
        self,
        method: str,
        weights: Sequence[float],
        decay: float | None,
        density: float | None,
        scale: float | None,
        seed: int | None,
    ) -> None: ...

def merge(
    sources: Sequence[bytes], target: bytes, how: MergeOptions, options: ConvertOptions, /
) -> ConvertReport: ...

calibration_span: int

class MatrixSums:
    def __init__(
        self, name: str, shape: Sequence[int], has_inputs_last: bool, /, *sums: bytes
    ) -> None: ...

def write_importance_matrix(
    model: bytes,
    output: bytes,
    dataset: bytes,
    chunks: int,
    chunk_size: int,
    sums: Iterable[MatrixSums],
    options: ConvertOptions,
    /,
) -> ConvertReport: ...
def convert(source: bytes, target: bytes, options: ConvertOptions, /) -> ConvertReport: ...
def scan(
    path: bytes,
    limits: Limits,
    threads: int,
    allow: Sequence[str],
    allow_frameworks: bool,
    allow_empty: bool,
    sarif: bytes | None,
    /,
) -> dict[str, Any]: ...
def verify(path: bytes, limits: Limits, threads: int, finite: bool, /) -> dict[str, Any]: ...
def diff(
    a: bytes,
    b: bytes,
    limits: Limits,
    selection: Selection,
    atol: float,
    rtol: float,
    by_value: bool,
    threads: int,
    page: ReportFile | None,
    variant: str,
    dequantize: bool,
    /,
) -> dict[str, Any]: ...
