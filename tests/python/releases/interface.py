"""What programs rely on today: Python names, flags, JSON fields and the declarations of c.h."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
import shutil
import subprocess
import sys

import anyweights
from support import ROOT, run, run_json

FIXTURES = ROOT / "tests" / "fixtures"
C_HEADER = ROOT / "include" / "anyweights" / "c.h"
PYTHON_COMMANDS = ("distributed convert", "calibrate", "tensorrt")
SPECIAL_METHODS = ("__init__", "__bool__", "__len__", "__iter__", "__contains__", "__enter__")
SPECIAL_METHODS += ("__getitem__", "__setitem__", "__getattr__")
# Their keys come from the file.
OPEN_OBJECTS = ("metadata", "operators", "overflows", "set")


def parameters_of(function):
    """Keyword-only parameters may come in any order, so only the others have a position."""
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = "*" if parameter.kind == parameter.KEYWORD_ONLY else position
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        yield f"({where}: {parameter.name}{default})"


def python_facts(name, value):
    yield name
    if inspect.isfunction(value):
        yield from (name + parameter for parameter in parameters_of(value))
    if not inspect.isclass(value):
        return
    yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-1])
    if dataclasses.is_dataclass(value):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
    for member, inner in vars(value).items():
        if not member.startswith("_") or member in SPECIAL_METHODS:
            yield from python_facts(f"{name}.{member}", inner)


def public_modules(package):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def python_names():
    for module in public_modules(anyweights):
        public = [name for name in vars(module) if not name.startswith("_")]
        own = [n for n in public if "anyweights" in getattr(vars(module)[n], "__module__", "")]
        for name in getattr(module, "__all__", own):
            yield from python_facts(f"{module.__name__}.{name}", getattr(module, name))


def flags():
    listed = run("--help").stdout.partition("Subcommands:")[2].partition("\n\n")[0]
    commands = re.findall(r"^  (\w+)", listed, re.MULTILINE)
    helps = {command: run(command, "--help").stdout for command in commands}
    for command in PYTHON_COMMANDS:
        arguments = [sys.executable, "-m", *f"anyweights.{command} --help".split()]
        helps[command] = subprocess.check_output(arguments, text=True)
    for command, text in helps.items():
        for names in re.findall(r"^  ((?:-\w, ?)?--[\w-]+)", text, re.MULTILINE):
            yield from (f"{command} {name.strip()}" for name in names.split(","))


def fields_of(path, value):
    yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"
    if isinstance(value, list):
        for item in value:
            yield from fields_of(f"{path}[]", item)
    if isinstance(value, dict) and not path.endswith(OPEN_OBJECTS):
        for key, item in value.items():
            yield from fields_of(f"{path}.{key}", item)


def json_fields(folder):
    example, state = ROOT / "examples" / "checkpoint.pt", FIXTURES / "state.safetensors"
    copy, cut = folder / "copy.safetensors", folder / "cut.safetensors"
    shutil.copy(FIXTURES / "linear.safetensors", copy)
    cut.write_bytes(copy.read_bytes()[:-1])
    calls = [
        (0, "inspect", state, "--hash", "--stats"),
        (0, "inspect", example),
        (0, "inspect", FIXTURES / "model.onnx"),
        (0, "inspect", FIXTURES / "model.engine"),
        (0, "convert", example, folder / "out.npz", "--dtype", "f16"),
        (0, "convert", cut, folder / "salvaged.safetensors", "--salvage"),
        (0, "merge", copy, copy, "--output", folder / "merged.safetensors"),
        (1, "verify", example, cut),
        (1, "scan", example, FIXTURES / "script.pt"),
        (1, "diff", example, folder / "out.npz"),
        (1, "diff", example, state),
        (0, "edit", copy, "--set", "a=b", "--unset", "c"),
        (0, "formats"),
    ]
    for status, command, *arguments in calls:
        yield from fields_of(command, run_json(command, *arguments, status=status))


def c_declarations(header):
    """Enumerators, and whole structs and prototypes. The names of parameters do not count."""
    code = re.sub(r"//.*|^#.*", "", header, flags=re.MULTILINE)
    code = " ".join(code.partition('extern "C" {')[2].split()).replace("( ", "(")
    yield from re.findall(r"ANYWEIGHTS_\w+ = -?\d+", code)
    code = re.sub(r"enum \{.*?\};", "", code)
    for declaration in re.findall(r"\w(?:\{.*?\}|[^;])*;", code):
        yield re.sub(r"(?<=[\w*]) \w+(?=[,)])", "", declaration)


def current(folder):
    kinds = {"python": python_names(), "flags": flags(), "json": json_fields(folder)}
    kinds["c"] = c_declarations(C_HEADER.read_text())
    return {kind: sorted(set(facts)) for kind, facts in kinds.items()}
