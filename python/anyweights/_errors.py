"""Exceptions. What the operating system refuses is an ordinary `OSError`."""

import os
import re


class Error(Exception):
    """The base of every exception of this package."""

    hint = ""
    """The way out. It is also the last line of the message."""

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


def _in_python_terms(hint: str) -> str:
    hint = re.sub(r"--limit (\w+)=N", r'limits={"\1": N}', hint)
    hint = hint.replace("--force", "force=True").replace("--to.", "format=.")
    return re.sub(r"--([a-z-]+)", lambda flag: flag[1].replace("-", "_") + "=", hint)


def _with_hint(message: str, hint: str) -> str:
    return f"{message}\nhint: {hint}" if hint else message


def from_core(kind: int, message: str, hint: str, rule: str, path: str, errno: int) -> Exception:
    for_the_shell = _with_hint(message, hint)
    hint = _in_python_terms(hint)
    error: Error | OSError
    if errno:
        # The system's words for a number would not say what a server answered.
        cause = message.split(f"{path}: ", 1)[-1].rstrip(".") if "://" in path else None
        cause = cause or os.strerror(errno)
        error = OSError(errno, f"{cause} ({hint.rstrip('.')})" if hint else cause, path)
    else:
        error = _CLASSES[kind](_with_hint(message, hint))
        error.hint, error.rule = hint, rule
    vars(error)["_for_the_shell"] = for_the_shell
    return error
