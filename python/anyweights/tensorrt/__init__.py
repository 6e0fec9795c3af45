"""Building a TensorRT engine from an ONNX model.

This calls NVIDIA's builder: `pip install anyweights[tensorrt]`. TensorRT-RTX needs no GPU.
"""

import importlib
import importlib.util
import os
import pathlib
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from anyweights import _core, _options
from anyweights._errors import UnsupportedError, UsageError
from anyweights._operations import convert
from anyweights._options import Path

__all__ = ["BuildReport", "build"]

_HALF = ("f16", "fp16", "float16", "half")


@dataclass(frozen=True)
class BuildReport:
    size: int
    builder: str
    """Such as "TensorRT-RTX 1.7.1"."""
    notes: list[str]
    """Those of putting the weights in, and the builder's warnings."""


def _library(gpus: list[str]) -> Any:
    """Plain TensorRT builds only for the GPU that it runs on."""
    if gpus == ["current"] and importlib.util.find_spec("tensorrt"):
        return importlib.import_module("tensorrt")
    importlib.import_module("tensorrt_rtx_libs")
    return importlib.import_module("tensorrt_rtx_bindings")


_messages: list[tuple[bool, str]] = []
_loggers: dict[str, Any] = {}


def _logger(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given, for the life of the process."""

    def log(_: Any, severity: Any, text: str) -> None:
        if int(severity) <= int(trt.ILogger.WARNING):
            is_error = int(severity) < int(trt.ILogger.WARNING)
            _messages.append((is_error, _core.printable(" ".join(text.split()))))

    if trt.__name__ not in _loggers:
        _loggers[trt.__name__] = type("Logger", (trt.ILogger,), {"log": log})()
    return _loggers[trt.__name__]


def _failure(name: str, step: str, causes: Iterable[str] = ()) -> UnsupportedError:
    said = list(causes) or [text for is_error, text in _messages if is_error]
    lines = "".join(f"\n  {line}" for line in dict.fromkeys(said))
    return UnsupportedError(f"TensorRT cannot {step} {name}:{lines or ' it gives no reason.'}")


def _aim(trt: Any, config: Any, gpus: list[str]) -> None:
    if not hasattr(trt, "ComputeCapability"):
        return
    known = [name.lower() for name in trt.ComputeCapability.__members__ if name != "NONE"]
    if not gpus or not set(gpus) <= set(known):
        raise UsageError(f"gpus must be among {', '.join(known)}, not {gpus}.")
    config.num_compute_capabilities = len(gpus)
    for index, gpu in enumerate(gpus):
        config.set_compute_capability(getattr(trt.ComputeCapability, gpu.upper()), index)


def _narrow(path: pathlib.Path) -> None:
    """An engine computes in the types of its graph. Its inputs and outputs keep theirs."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.shape_inference.infer_shapes_path(path)
    narrowed = convert_float_to_float16(
        onnx.load(path), keep_io_types=True, disable_shape_infer=True
    )
    onnx.save(narrowed, path, save_as_external_data=True, location="narrowed.data")


def build(
    onnx: Path,
    engine: Path,
    gpus: str | Iterable[str] = ("sm89",),
    weights: Path | None = None,
    dtype: Any = None,
    *,
    force: bool = False,
) -> BuildReport:
    """Builds `engine` for `gpus`, such as "sm86", or "current" for this machine's.

    `weights` is any model that can be opened, and is put into the graph as `into` does. With
    `dtype="f16"` the engine computes in that. The engine appears whole or not at all.
    """
    targets = list(dict.fromkeys(gpu.lower().replace("_", "") for gpu in _options.listed(gpus)))
    if dtype is not None and _options.dtype_name(dtype).lower() not in _HALF:
        raise UsageError(f"dtype must be f16, not {dtype!r}; for another, export the graph in it.")
    _core.save_bytes(b"", os.fsencode(engine), force=force, dry_run=True)

    trt = _library(targets)
    _messages.clear()
    builder = trt.Builder(_logger(trt))
    config = builder.create_builder_config()
    _aim(trt, config, targets)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, _logger(trt))
    name = _core.printable(_core.without_secrets(os.fsencode(onnx)))
    with tempfile.TemporaryDirectory() as folder:
        # NVIDIA's parser opens whatever path a model names, so it is only given our own copy.
        copy = pathlib.Path(folder, "model.onnx")
        notes = convert(weights or onnx, copy, into=onnx, match_dtypes=True).notes
        if dtype is not None:
            _narrow(copy)
        if not parser.parse_from_file(str(copy)):
            errors = map(parser.get_error, range(parser.num_errors))
            said = (
                f"{error.node_operator()} {error.node_name()!r}: {error.desc()}" for error in errors
            )
            raise _failure(name, "read", (_core.printable(" ".join(line.split())) for line in said))
        built = builder.build_serialized_network(network, config)
    if built is None:
        raise _failure(name, "build")
    _core.save_bytes(memoryview(built), os.fsencode(engine), force=force, dry_run=False)
    product = "TensorRT-RTX" if hasattr(trt, "ComputeCapability") else "TensorRT"
    warned = [text for _, text in _messages]
    return BuildReport(built.nbytes, f"{product} {trt.__version__}", [*notes, *warned])
