"""Open any model-weights file, running no code from it. Importing this imports no framework."""

from anyweights import _core, calibrate, safetensors
from anyweights._errors import (
    CorruptError,
    Error,
    LimitError,
    LossWarning,
    UnsupportedError,
    UsageError,
)
from anyweights._inspecting import Histogram, Statistics, report, statistics
from anyweights._integrity import EditReport, digest, edit
from anyweights._model import Model, Slicer, TensorInfo, load, open
from anyweights._operations import (
    ConvertReport,
    DiffReport,
    Finding,
    Problem,
    ScanReport,
    ScanResult,
    ScanWarning,
    Team,
    TensorDiff,
    VerifyReport,
    convert,
    diff,
    merge,
    scan,
    verify,
)
from anyweights._saving import Writer, save
from anyweights._state import Record, Symbol

__version__ = _core.version

__all__ = [
    "ConvertReport",
    "CorruptError",
    "DiffReport",
    "EditReport",
    "Error",
    "Finding",
    "Histogram",
    "LimitError",
    "LossWarning",
    "Model",
    "Problem",
    "Record",
    "ScanReport",
    "ScanResult",
    "ScanWarning",
    "Slicer",
    "Statistics",
    "Symbol",
    "Team",
    "TensorDiff",
    "TensorInfo",
    "UnsupportedError",
    "UsageError",
    "VerifyReport",
    "Writer",
    "calibrate",
    "convert",
    "diff",
    "digest",
    "edit",
    "load",
    "merge",
    "open",
    "report",
    "safetensors",
    "save",
    "scan",
    "statistics",
    "verify",
]
