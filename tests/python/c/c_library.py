"""libanyweights-c through ctypes, with the types that its header declares."""

import ctypes
import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
HEADER = ROOT / "include/anyweights/c.h"
FILE = "libanyweights-c.1.dylib" if sys.platform == "darwin" else "libanyweights-c.so.1"
DECLARATION = r"^ANYWEIGHTS_(?:API|FALLIBLE) ([\w\s*]+?)\s(anyweights_\w+)\((.*?)\);"


class String(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t))

    @classmethod
    def from_param(cls, text):
        return cls(ctypes.cast(text, ctypes.c_void_p), len(text))

    def __bytes__(self):
        return ctypes.string_at(self.data, self.size)

    def __str__(self):
        return bytes(self).decode()


class Note(ctypes.Structure):
    _fields_ = (("code", String), ("text", String), ("is_loss", ctypes.c_bool))


class Entry(ctypes.Structure):
    _fields_ = (("key", String), ("text", String), ("value", ctypes.c_void_p))


class Failure(Exception):
    """Its text is "CODE: MESSAGE"."""


TYPES = {"void": None, "bool": ctypes.c_bool, "int32_t": ctypes.c_int32, "size_t": ctypes.c_size_t}
TYPES |= {"uint64_t": ctypes.c_uint64, "anyweights_string": String}
TYPES |= dict.fromkeys(("anyweights_progress", "anyweights_release"), ctypes.c_void_p)


def type_of(declared):
    return ctypes.c_void_p if "*" in declared else TYPES[declared.split()[0]]


def raise_any(error, *_):
    if error:
        failure = Failure(f"{c.error_code(error)}: {c.error_message(error)}")
        c.error_free(error)
        raise failure


class Library:
    """Its functions lack their prefix, and raise their errors. The tests free no handles."""

    def __init__(self):
        library = ctypes.CDLL(ROOT / "build" / FILE)
        for result, name, parameters in re.findall(DECLARATION, HEADER.read_text(), re.M | re.S):
            function = library[name]
            function.restype = type_of(result)
            function.argtypes = [type_of(each) for each in parameters.split(",") if each != "void"]
            if result.strip() == "anyweights_error*":
                function.errcheck = raise_any
            setattr(self, name.removeprefix("anyweights_"), function)


c = Library()


def got(function, *arguments, kind=ctypes.c_void_p):
    """What a function leaves in its last argument."""
    result = kind()
    function(*arguments, ctypes.byref(result))
    return result


def options_of(**settings):
    options = got(c.options_new)
    for name, value in settings.items():
        c.options_set(options, name.encode(), None if value is True else os.fsencode(value))
    return options


def opened(path, **settings):
    return got(c.open, os.fsencode(path), options_of(**settings))


def tensors_of(model):
    tensors = [got(c.model_tensor, model, i) for i in range(c.model_tensor_count(model))]
    return {str(c.tensor_name(tensor)): tensor for tensor in tensors}


def note_codes(model):
    notes = c.model_notes(model)
    return [str(got(c.notes_get, notes, i, kind=Note).code) for i in range(c.notes_count(notes))]


def shape_of(tensor):
    sizes = ctypes.cast(c.tensor_shape(tensor), ctypes.POINTER(ctypes.c_uint64))
    return tuple(sizes[axis] for axis in range(c.tensor_rank(tensor)))


def read(tensor):
    out = ctypes.create_string_buffer(c.tensor_byte_count(tensor))
    c.tensor_read(tensor, None, out, len(out))
    return out.raw


def mapped(tensor):
    buffer = got(c.tensor_map, tensor, None)
    return ctypes.string_at(c.buffer_data(buffer), c.buffer_size(buffer))
