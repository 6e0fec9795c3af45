"""The commands of the program, with reports in place of output."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from anyweights import _core, _options
from anyweights._errors import LossWarning
from anyweights._losses import lost_values
from anyweights._options import Globs, Limits, Loras, Path, Renames, Tied


class Team(NamedTuple):
    """Several processes that write one output. `anyweights.distributed` makes it from a group."""

    rank: int
    size: int
    exchange: Callable[[bytes], Sequence[bytes]]
    """An all-gather: waits for every process, and gives what each passed, in the order of ranks."""


@dataclass(frozen=True)
class ConvertReport:
    files: dict[str, int]
    """The size of each file, by its path."""
    tensors: list[str]
    overflows: dict[str, int]
    """How many values of each tensor were too large for the new dtype."""
    notes: list[str]
    """What was left out or changed."""
    weights_root: str | None
    """If more than weights was written: the `root` that gives the weights alone."""
    lost: list[str]
    """With `salvage`: the tensors that could not be recovered."""
    note_codes: list[str] = field(default_factory=list)
    """For each note, a name for what it says, which stays the same in later releases."""
    underflows: dict[str, int] = field(default_factory=dict)
    """How many values of each tensor were too small for the new dtype, and became zero."""
    predicted_kl: float | None = None
    """With `fit`: the KL divergence from the original that the chosen types should cause."""


@dataclass(frozen=True)
class Problem:
    tensor: str | None
    """None if the fault is the file's as a whole."""
    message: str
    hint: str
    nans: int = 0
    """With `finite`: if this or `infinities` is not 0, nothing else is wrong with the tensor."""
    infinities: int = 0
    code: str = ""


@dataclass(frozen=True)
class VerifyReport:
    """True if the model is sound."""

    format: str | None
    tensors: int
    bytes: int
    checksummed: int
    """How many tensors have a checksum. A changed value in another cannot be seen."""
    problems: list[Problem]
    notes: list[str]
    note_codes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class Finding:
    kind: Literal["code", "framework_code", "unread"]
    name: str
    what: str


@dataclass(frozen=True)
class ScanResult:
    path: str
    format: str | None
    verdict: Literal["data only", "would run code", "could not be read in full", "allowed"]
    findings: list[Finding]
    allowed: list[Finding] = field(default_factory=list)
    """What was let pass. It is not in `findings`."""


@dataclass(frozen=True)
class ScanWarning:
    """What deserves a look, and fails no scan."""

    path: str
    code: str
    message: str


@dataclass(frozen=True)
class ScanReport:
    """True if every file holds data only, or only what was allowed."""

    results: list[ScanResult]
    warnings: list[ScanWarning] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    note_codes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return all(result.verdict in ("data only", "allowed") for result in self.results)

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class TensorDiff:
    name: str
    name_b: str
    dtype: str
    dtype_b: str
    shape: tuple[int, ...]
    shape_b: tuple[int, ...]
    status: Literal["equal", "close", "different", "shape", "incomparable"]
    mismatches: int
    max_error: float
    relative_error: float
    cosine: float
    reason: str
    transposed: bool


@dataclass(frozen=True)
class DiffReport:
    same: bool
    only_in_a: list[str]
    only_in_b: list[str]
    tensors: list[TensorDiff]
    notes: list[str]
    note_codes: list[str] = field(default_factory=list)
    other_bytes: list[str] = field(default_factory=list)
    """What is no tensor, and differs all the same."""
    not_compared: list[str] = field(default_factory=list)
    """Files beside the models that may hold weights. `same` says nothing of these."""
    relative_error: float = 0
    """Of all the pairs together."""
    is_search: bool = False
    """One side is a TensorRT engine. What is only in the other was not found in it."""

    def __bool__(self) -> bool:
        raise TypeError("`if diff(a, b)` could be read either way; ask for `.same`")


def convert(
    source: Path,
    target: Path,
    *,
    into: Path | None = None,
    match_dtypes: bool = False,
    external_data: Path | None = None,
    inline_data: bool = False,
    dtype: Any = None,
    dequantize: bool = False,
    lora: Loras = None,
    base: Path | None = None,
    quantize: str | None = None,
    fit: int | float | str | None = None,
    pure: bool = False,
    tensor_types: Mapping[str, str] | None = None,
    imatrix: Path | None = None,
    pre_tokenizer: str | None = None,
    mmproj: Path | None = None,
    variant: str = "",
    root: str = "",
    select: Globs = (),
    exclude: Globs = (),
    rename: Renames = None,
    max_shard_size: int | str | None = None,
    tied: Tied = "copy",
    skip_unsupported: bool = False,
    checksum: bool = False,
    salvage: bool = False,
    format: str = "",
    dry_run: bool = False,
    force: bool = False,
    sync: bool = False,
    threads: int = 0,
    limits: Limits = None,
    team: Team | None = None,
) -> ConvertReport:
    """Converts in constant memory. The arguments are the flags of `anyweights convert`."""
    given = {
        key: value for key, value in locals().items() if key not in ("source", "target", "team")
    }
    options = _options.writing(**given)
    if team:
        options.join_team(*team)
    return _reported(_core.convert(os.fsencode(source), os.fsencode(target), options), dtype)


def merge(
    models: Path | Iterable[Path],
    output: Path,
    method: str = "",
    *,
    weights: Iterable[float] = (),
    decay: float | None = None,
    density: float | None = None,
    scale: float | None = None,
    seed: int | None = None,
    team: Team | None = None,
    **options: Any,
) -> ConvertReport:
    """Averages or merges `models`, which may be one recipe of mergekit, in constant memory.

    The arguments are the flags of `anyweights merge`. `options` are those of `convert`, such as
    `base`, `dtype` and `quantize`.
    """
    writing = _options.writing(**options)
    if team:
        writing.join_team(*team)
    how = _core.MergeOptions(method, [float(each) for each in weights], decay, density, scale, seed)
    sources = [os.fsencode(model) for model in _options.paths(models)]
    return _reported(_core.merge(sources, os.fsencode(output), how, writing), options.get("dtype"))


def _reported(written: _core.ConvertReport, dtype: Any) -> ConvertReport:
    for loss in [*lost_values(written, dtype), *written.warnings()]:
        warnings.warn(loss, LossWarning, stacklevel=3)
    return ConvertReport(**written.fields())


def verify(
    path: Path, *, finite: bool = False, threads: int = 0, limits: Limits = None
) -> VerifyReport:
    """Checks the structure, reads every tensor and compares every checksum.

    Damage goes into the report. Only a failure to check at all, such as a missing file, raises.
    With `finite`, a tensor that holds a NaN or an infinity is a problem too.
    """
    fields = _core.verify(os.fsencode(path), _options.limits(limits), threads, finite)
    fields["problems"] = [Problem(**problem) for problem in fields["problems"]]
    return VerifyReport(**fields)


def scan(
    path: Path,
    *,
    allow: Globs = (),
    allow_frameworks: bool = False,
    allow_empty: bool = False,
    sarif: Path | None = None,
    threads: int = 0,
    limits: Limits = None,
) -> ScanReport:
    """Says what each model at or under `path` would do if its own framework loaded it.

    The arguments are the flags of `anyweights scan`.
    """
    fields = _core.scan(
        os.fsencode(path),
        _options.limits(limits),
        threads,
        _options.listed(allow),
        allow_frameworks,
        allow_empty,
        None if sarif is None else os.fsencode(sarif),
    )
    for result in fields["results"]:
        for key in ("findings", "allowed"):
            result[key] = [Finding(**finding) for finding in result[key]]
    fields["results"] = [ScanResult(**result) for result in fields["results"]]
    fields["warnings"] = [ScanWarning(**warning) for warning in fields["warnings"]]
    return ScanReport(**fields)


def diff(
    a: Path,
    b: Path,
    *,
    atol: float = 0,
    rtol: float = 0,
    by: Literal["name", "value"] = "name",
    dequantize: bool = False,
    html: Path | None = None,
    force: bool = False,
    variant: str = "",
    root: str = "",
    select: Globs = (),
    exclude: Globs = (),
    rename: Renames = None,
    threads: int = 0,
    limits: Limits = None,
) -> DiffReport:
    """Compares values across formats and dtypes. They agree if |a - b| <= atol + rtol * |b|.

    `html` is where to write a web page of the result. With `force` it may replace any file.
    """
    fields = _core.diff(
        os.fsencode(a),
        os.fsencode(b),
        _options.limits(limits),
        _options.selection(root, select, exclude, rename),
        atol,
        rtol,
        _options.is_second("by", by, "name", "value"),
        threads,
        None if html is None else _core.ReportFile(os.fsencode(html), force),
        variant,
        dequantize,
    )
    fields["tensors"] = [TensorDiff(**pair) for pair in fields["tensors"]]
    return DiffReport(**fields)
