"""Exceptions. What the operating system refuses is an ordinary `OSError`."""

import os


class Error(Exception):
    """The base of every exception of this package."""

    hint = ""
    """The way out. It is also the last line of the message."""

    code = ""
    """Tells errors of one class apart, as "cut_short" does. It stays the same in later releases."""

    rule = ""
    """The rule of the format that was broken, if the format's own library has a phrase for it."""


class CorruptError(Error):
    """The file breaks its format, or fails a checksum."""


class UnsupportedError(Error):
    """The file may be fine, but this cannot be done with it."""


class LimitError(Error):
    """The file asks for more than a limit allows."""


class UsageError(Error, ValueError):
    """The arguments make no sense."""


class LossWarning(UserWarning):
    """Something was left out, or a value did not survive as it was."""


# In the order of the library's Error::Kind. The fourth is a file that changed while it was read.
_CLASSES = (CorruptError, UnsupportedError, LimitError, CorruptError, UsageError)


def from_core(
    kind: int,
    code: str,
    message: str,
    hint: str,
    for_the_shell: str,
    rule: str,
    path: str,
    errno: int,
) -> Exception:
    error: Error | OSError
    if errno:
        # The system's words for a number would not say what a server or another rank answered.
        cause = os.strerror(errno) if path and "://" not in path else message
        cause = (cause.split(f"{path}: ", 1)[-1] if path else cause).rstrip(".")
        error = OSError(errno, f"{cause} ({hint.rstrip('.')})" if hint else cause, path or None)
    else:
        error = _CLASSES[kind](f"{message}\nhint: {hint}" if hint else message)
        error.hint, error.rule = hint, rule
    vars(error).update(code=code, _for_the_shell=for_the_shell)
    return error
