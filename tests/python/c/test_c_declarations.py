"""What repeats the C header is held to it by the C compiler."""

import os
import re
import shlex
import subprocess

import pytest
from support import ROOT

FFI = (ROOT / "examples/rust/src/ffi.rs").read_text()
SCALARS = {"usize": "size_t", "u64": "uint64_t", "c_char": "char", "c_void": "void", "": "void"}


def compiles(source):
    command = [*shlex.split(os.environ.get("CC", "cc")), "-std=c11", "-Wall", "-Werror"]
    command += ["-fsyntax-only", f"-I{ROOT}/include", "-xc", "-"]
    return subprocess.run(command, input=source, text=True).returncode == 0


def in_c(rust):
    if pointer := re.fullmatch(r"\*(const|mut) (.+)", rust):
        return in_c(pointer[2]) + (" const*" if pointer[1] == "const" else "*")
    return SCALARS.get(rust, rust)


def members(text):
    return [(name, in_c(kind.strip())) for name, kind in re.findall(r"(\w+): ([^,]+)", text)]


def declared_again(ffi):
    """C in which a declaration that differs from the header's is an error."""
    lines = ["#include <anyweights/c.h>"]
    functions = re.findall(r"pub fn (\w+)\((.*?)\)\s*(?:-> (.*?))?;", ffi, re.DOTALL)
    structs = re.findall(r"#\[repr\(C\)\]\npub struct (\w+) \{(.*?)\}", ffi, re.DOTALL)
    assert (len(functions), len(structs)) == (ffi.count(" fn "), ffi.count("\npub struct"))
    for name, parameters, result in functions:
        kinds = ", ".join(kind for _, kind in members(parameters)) or "void"
        lines.append(f'_Static_assert(_Generic(&{name}, {in_c(result)} (*)({kinds}): 1), "");')
    for name, body in structs:
        fields = members(body)
        lines.append(f"struct rust_{name} {{ {' '.join(f'{k} {f};' for f, k in fields)} }};")
        same = [f"sizeof({name}) == sizeof(struct rust_{name})"]
        for field, kind in fields:
            same.append(f"offsetof({name}, {field}) == offsetof(struct rust_{name}, {field})")
            same.append(f"_Generic((({name}*)0)->{field}, {kind}: 1)")
        lines.append(f'_Static_assert({" && ".join(same)}, "");')
    return "\n".join(lines)


def test_the_rust_example_declares_what_the_header_does():
    assert compiles(declared_again(FFI))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("-> u64", "-> bool"), ("pub is_loss: bool", "pub is_loss: u64"), ("index: usize,", "")],
)
def test_a_wrong_declaration_would_be_found(right, wrong):
    assert not compiles(declared_again(FFI.replace(right, wrong)))


def test_the_program_in_the_manual_compiles():
    (program,) = re.findall(r"^```c\n(.*?)^```", (ROOT / "docs/c.md").read_text(), re.S | re.M)
    assert compiles(program)
