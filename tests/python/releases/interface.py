"""What programs rely on: Python names, flags and JSON fields, as the installed version has them."""

import dataclasses
import importlib
import inspect
import re
import shutil
import subprocess
import sys

from support import ROOT, run, run_json

FIXTURES = ROOT / "tests" / "fixtures"
STAND_INS = ("torch", "numpy", "flax", "tensorflow", "mlx", "paddle")
MODULES = ["anyweights", "anyweights.distributed", "anyweights.safetensors"]
MODULES += [f"anyweights.safetensors.{name}" for name in STAND_INS]
COMMANDS = ("inspect", "convert", "verify", "scan", "diff", "edit", "formats")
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


def python_names():
    for module in map(importlib.import_module, MODULES):
        public = [name for name in vars(module) if not name.startswith("_")]
        own = [n for n in public if "anyweights" in getattr(vars(module)[n], "__module__", "")]
        for name in getattr(module, "__all__", own):
            yield from python_facts(f"{module.__name__}.{name}", getattr(module, name))


def flags():
    helps = {command: run(command, "--help").stdout for command in COMMANDS}
    distributed = [sys.executable, "-m", "anyweights.distributed", "convert", "--help"]
    helps["distributed convert"] = subprocess.check_output(distributed, text=True)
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
        (1, "verify", example, cut),
        (1, "scan", example, FIXTURES / "script.pt"),
        (1, "diff", example, folder / "out.npz"),
        (1, "diff", example, state),
        (0, "edit", copy, "--set", "a=b", "--unset", "c"),
        (0, "formats"),
    ]
    for status, command, *arguments in calls:
        yield from fields_of(command, run_json(command, *arguments, status=status))


def current(folder):
    kinds = {"python": python_names(), "flags": flags(), "json": json_fields(folder)}
    return {kind: sorted(set(facts)) for kind, facts in kinds.items()}
