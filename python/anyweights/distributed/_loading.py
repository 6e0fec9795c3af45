"""Filling a sharded model."""

import reprlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor

from anyweights import _core, _frameworks, _model
from anyweights._errors import LossWarning, UnsupportedError, UsageError
from anyweights._options import Globs, Limits, Loras, Path, Renames, adapters
from anyweights.distributed._shares import default_threads, local_part, share_of

_TORCH = _frameworks.named("torch")


class MismatchError(UsageError, RuntimeError):
    """The file does not fit the model. `load_state_dict` raises a `RuntimeError` for that."""


class LoadReport(NamedTuple):
    missing_keys: list[str]
    """In the model's state dict, and not filled."""
    unexpected_keys: list[str]
    """In the file, and not used."""


@dataclass
class _Slot:
    """A parameter or buffer, under all of its names."""

    tensor: Any
    name: str
    keys: list[str] = field(default_factory=list)
    """Its names in the state dict. A buffer that is not persistent has none."""
    source: _core.Tensor | None = None


def _match(model: Any, file: _core.Model) -> tuple[list[_Slot], LoadReport]:
    # This comes first, since it makes FSDP put its shards back in the place of whole parameters.
    state = model.state_dict(keep_vars=True)
    owned = [*model.named_parameters(), *model.named_buffers()]
    slots = {id(tensor): _Slot(tensor, name) for name, tensor in owned}
    for key, value in state.items():
        if slot := slots.get(id(value)):
            slot.keys.append(key)
            slot.source = file.find(key) or slot.source
    filled = {key for slot in slots.values() if slot.source for key in slot.keys}
    missing = [key for key in state if key not in filled]
    unexpected = [name for name in file.names(sorted=False) if name not in filled]
    return list(slots.values()), LoadReport(missing, unexpected)


def _match_best(
    model: Any, open_file: Callable[[bool], _core.Model], dequantize: bool
) -> tuple[list[_Slot], LoadReport]:
    """A model that has a place for all the codes and scales of a scheme gets those as they are."""
    try:
        file = open_file(dequantize)
    except UnsupportedError:
        stored = _match(model, open_file(False))
        if any(stored[1]):
            raise
        return stored
    real = _match(model, file)
    if "scales_applied" not in file.note_codes or not real[1].missing_keys:
        return real
    stored = _match(model, open_file(False))
    return stored if len(stored[1].missing_keys) < len(real[1].missing_keys) else real


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more


def _hint_at_root(report: LoadReport) -> list[str]:
    for name in report.unexpected_keys if report.missing_keys else []:
        if (root := name.removesuffix("." + report.missing_keys[0])) != name:
            return [f"hint: the weights seem to lie under root={root!r}."]
    return []


def _check(slots: list[_Slot], report: LoadReport, strict: bool) -> None:
    faults = [
        f"size mismatch for {slot.name!r}: the file has {shape}, and the model "
        f"{list(slot.tensor.shape)}."
        for slot in slots
        if slot.source and (shape := _TORCH.stored(slot.source).shape) != list(slot.tensor.shape)
    ]
    if strict:
        if report.missing_keys:
            faults.append(f"missing keys: {_some(report.missing_keys)}.")
        if report.unexpected_keys:
            faults.append(f"unexpected keys: {_some(report.unexpected_keys)}.")
        if unsaved := [slot.name for slot in slots if not slot.keys and slot.tensor.is_meta]:
            faults.append(
                f"on the meta device, but in no state dict: {_some(unsaved)}. "
                "Compute these buffers on a real device before loading."
            )
    if faults:
        lines = ["the file does not fit the model:", *faults]
        raise MismatchError("\n".join(["\n  ".join(lines), *_hint_at_root(report)]))


def _default_device(slots: list[_Slot]) -> Any:
    meshes = (slot.tensor.device_mesh for slot in slots if isinstance(slot.tensor, DTensor))
    return next((mesh.device_type for mesh in meshes), "cpu")


def _read(parts: list[tuple[_core.Tensor, str, Any]], threads: int) -> None:
    """Each part is a lazy tensor, its dtype in the file, and the local tensor that it goes into."""
    tensors, memories = [], []
    for part, dtype, local in parts:
        is_plain = type(local) in (torch.Tensor, torch.nn.Parameter) and local.is_contiguous()
        cast = _core.try_cast(part, str(local.dtype).removeprefix("torch."))
        if is_plain and local.is_cpu and cast and part.dtype == dtype:
            tensors.append(cast)
            memories.append(local.detach().view(-1).view(torch.uint8).numpy())
            torch.autograd.graph.increment_version(local)
        else:
            request = _frameworks.Request(local.device, False, False, threads)
            local.detach().copy_(_TORCH.read([part], [dtype], request)[0])
    _core.fill(tensors, memories, threads)


def _materialize(tensor: Any, local: Any) -> None:
    """The object stays the same one, so that ties hold, and FSDP and optimizers still know it."""
    real = local
    if isinstance(tensor, DTensor):
        real = DTensor(local, tensor._spec, requires_grad=False)
    if isinstance(tensor, torch.nn.Parameter):
        real = torch.nn.Parameter(real, tensor.requires_grad)
        if type(real) is torch.nn.Parameter:
            real.__class__ = type(tensor)  # A subclass may have any constructor.
    vars(real).update(vars(tensor))
    torch.utils.swap_tensors(tensor, real)


def load_into(
    model: Any,
    path: Path,
    *,
    strict: bool = True,
    device: Any = None,
    dequantize: bool = True,
    lora: Loras = None,
    root: str = "",
    select: Globs = (),
    exclude: Globs = (),
    rename: Renames = None,
    threads: int = 0,
    limits: Limits = None,
) -> LoadReport:
    """Fills a `torch.nn.Module` from a file in any format, reading only this rank's shards.

    Values are cast to the model's dtypes. Ranks do not talk to each other.

    Args:
        strict: raise `MismatchError`, before changing anything, if a key is missing or unexpected
            or if anything would stay on the meta device. A wrong shape always raises.
        device: where tensors on the meta device go. By default, that of the model's mesh.
        dequantize: read quantized weights as the floats that they stand for, unless the model is
            quantized in the same way.
        threads: 0 means this rank's part of the machine's cores.

    The other arguments are those of `anyweights.load`.
    """
    selection: dict[str, Any] = {
        "root": root,
        "select": select,
        "exclude": exclude,
        "rename": rename,
        "lora": adapters(lora),
    }
    slots, report = _match_best(model, partial(_model._open, path, limits, **selection), dequantize)
    _check(slots, report, strict)
    device = _default_device(slots) if device is None else device

    parts, fresh = [], []
    for slot in slots:
        if not slot.source:
            continue
        local = local_part(slot.tensor)
        if local.is_meta:
            local = torch.empty_like(local, device=device, memory_format=torch.contiguous_format)
            fresh.append((slot.tensor, local))
        # A rank that is outside of a tensor's mesh holds nothing of it.
        if isinstance(slot.tensor, DTensor) and slot.tensor.device_mesh.get_coordinate() is None:
            continue
        share = [[(r.start, len(r)) for r in runs] for runs in share_of(slot.name, slot.tensor)]
        if local.numel() > 0:
            part = _core.take_share(_TORCH.stored(slot.source), share)
            parts.append((part, slot.source.dtype, local))
    _read(parts, threads or default_threads())
    for tensor, local in fresh:
        _materialize(tensor, local)

    if left := [slot.name for slot in slots if slot.tensor.is_meta]:
        message = f"{len(left)} tensors are still on the meta device: {reprlib.repr(left)}"
        warnings.warn(message, LossWarning, stacklevel=2)
    return report
