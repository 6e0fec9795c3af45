"""`digest` and `edit`."""

import json
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from anyweights import _core, _losses, _options
from anyweights._errors import LossWarning, UsageError
from anyweights._options import Globs, Limits, Path, Renames


@dataclass(frozen=True)
class EditReport:
    path: str
    set: list[str]
    """The keys that are new or have another value."""
    removed: list[str]
    notes: list[str]
    note_codes: list[str] = field(default_factory=list)


def digest(
    path: Path,
    *,
    variant: str = "",
    root: str = "",
    select: Globs = (),
    exclude: Globs = (),
    rename: Renames = None,
    threads: int = 0,
    limits: Limits = None,
) -> str:
    """One SHA-256 of the names, dtypes, shapes and values, whatever the format or the sharding."""
    selection = _options.selection(root, select, exclude, rename)
    found, notes, codes = _core.digest(
        os.fsencode(path), _options.limits(limits), selection, threads, variant
    )
    for loss in _losses.not_read(notes, codes, gives_state=False):
        warnings.warn(loss, LossWarning, stacklevel=2)
    return found


def edit(
    path: Path,
    set: Mapping[str, Any] | None = None,
    unset: str | Iterable[str] = (),
    *,
    set_files: Mapping[str, Path] | None = None,
    types: Mapping[str, str] | None = None,
    output: Path | None = None,
    force: bool = False,
    dry_run: bool = False,
    limits: Limits = None,
) -> EditReport:
    """Changes the metadata of a safetensors or GGUF file, and leaves its tensors as they are.

    Args:
        set: text; for GGUF also numbers, booleans and lists. A key that exists keeps its type.
        unset: the keys to remove.
        set_files: keys whose values are the text of these files, such as a chat template.
        types: for GGUF, the types of keys that are set, such as "u64" or "str[]".
        output: write a new file here. `force` lets it replace one.
    """
    set, set_files, types = set or {}, set_files or {}, types or {}
    if unused := types.keys() - set.keys() - set_files.keys():
        raise UsageError(f"{sorted(unused)} have types, but no values.")
    changes: list[tuple[str, str, str, bool, bytes | None]] = []
    for key, value in set.items():
        is_text = isinstance(value, str)
        text = value if is_text else json.dumps(value, allow_nan=False)
        changes.append((key, text, types.get(key, ""), is_text, None))
    for key, file in set_files.items():
        changes.append((key, "", types.get(key, ""), True, os.fsencode(file)))
    return EditReport(
        *_core.edit(
            os.fsencode(path),
            changes,
            [unset] if isinstance(unset, str) else list(unset),
            os.fsencode(output or ""),
            force,
            dry_run,
            _options.limits(limits),
        )
    )
