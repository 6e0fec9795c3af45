"""What a call left out or changed, as the texts of `LossWarning`s."""

import reprlib
from collections.abc import Iterator, Sequence
from typing import Any

from anyweights import _core, _options

_FILES_NOT_READ = {"files_not_read", "files_passed_over", "adapter_not_applied", "parts_missing"}


def lost_values(written: _core.ConvertReport, dtype: Any) -> Iterator[str]:
    fields = written.fields()
    if lost := fields["lost"]:
        yield f"lost {len(lost)} tensors: {reprlib.repr(lost)}"
    if overflows := fields["overflows"]:
        name = "the model's dtypes" if dtype is None else _options.dtype_name(dtype)
        yield f"values overflowed {name}: {reprlib.repr(overflows)}"


def not_read(notes: Sequence[str], codes: Sequence[str], gives_state: bool) -> list[str]:
    """Bytes that are no tensor are not lost to a caller who gets the state that holds them."""
    wanted = _FILES_NOT_READ if gives_state else _FILES_NOT_READ | {"bytes_not_read"}
    return [note for note, code in zip(notes, codes, strict=True) if code in wanted]
