"""Our errors, under the classes and opening phrases that users of the reference catch and match."""

import contextlib
import os
from collections.abc import Iterator

from anyweights._errors import Error

FILE_PREFIX = "Error while deserializing header"


class SafetensorError(Error):
    pass


def translated(error: Error, prefix: str = FILE_PREFIX) -> SafetensorError:
    if isinstance(error, SafetensorError):
        return error
    translation = SafetensorError(f"{prefix}: {error.rule}: {error}" if error.rule else str(error))
    translation.hint, translation.rule = error.hint, error.rule
    return translation


@contextlib.contextmanager
def reading(prefix: str = FILE_PREFIX) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise translated(error, prefix) from None


@contextlib.contextmanager
def writing() -> Iterator[None]:
    prefix = "Error while serializing"
    try:
        yield
    except OSError as error:
        cause = f"{os.strerror(error.errno or 0)} (os error {error.errno})"
        raise SafetensorError(f'{prefix}: I/O error: {cause} at path "{error.filename}"') from error
    except SafetensorError:
        raise
    except Error as error:
        raise SafetensorError(": ".join(filter(None, [prefix, error.rule, str(error)]))) from None
