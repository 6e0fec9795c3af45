"""Turns public headers into a source file that compiles only while all that they declare works."""

import json
import subprocess

HEAD = """// Written by tests/releases/record.py. It compiles while the API of {commit} works.
// NOLINTBEGIN

#include <concepts>

{includes}

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace anyweights::release_{commit} {{

template <class T>
T some();

"""
NOT_ALONE = ("operator=", "operator<=>", "operator==")


def declarations(include):
    command = ["clang++-22", "-std=c++20", "-fsyntax-only", f"-I{include}", "-xc++", "-"]
    command += ["-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=anyweights"]
    includes = "\n".join(f'#include "anyweights/{p.name}"' for p in sorted(include.glob("*/*.h")))
    text = subprocess.check_output(command, input=includes, text=True)
    found = json.loads("[" + text.replace("}\n{", "},{") + "]")
    # The filter also lets the names of c.h through.
    namespaces = [node for node in found if node["kind"] == "NamespaceDecl"]
    return includes, [node for namespace in namespaces for node in namespace["inner"]]


def type_of(node):
    return node["type"]["qualType"]


def children(node, kind):
    return [child for child in node.get("inner", []) if child["kind"] == kind]


def calls(node, callee):
    """With all of its arguments, and without those that have defaults."""
    parameters = children(node, "ParmVarDecl")
    for given in {len(parameters), sum("init" not in each for each in parameters)}:
        call = f"{callee}({', '.join(f'some<{type_of(each)}>()' for each in parameters[:given])})"
        if node["kind"] == "CXXConstructorDecl":
            yield f"static_assert(sizeof({call}) > 0);"
        else:
            result = type_of(node).split("(")[0].strip()
            yield f"static_assert(std::convertible_to<decltype({call}), {result}>);"


def public_members(record):
    is_public = record["tagUsed"] == "struct"
    for member in record.get("inner", []):
        if member["kind"] == "AccessSpecDecl":
            is_public = member["access"] == "public"
        elif is_public and not (member.get("isImplicit") or member.get("explicitlyDeleted")):
            yield member


def record_checks(record, name):
    members = list(public_members(record))
    yield f"struct {name.replace('::', '')}Members : {name} {{"
    for member in members:
        kind, own = member["kind"], member.get("name")
        if kind == "FieldDecl":
            now, then = f"decltype({name}::{own})", type_of(member)
            yield f"static_assert(std::convertible_to<{now}*, {then}*>);"
        elif kind == "CXXMethodDecl" and own not in NOT_ALONE:
            const = "const " if type_of(member).endswith("const") else ""
            yield from calls(member, f"some<{const}{name}&>().{own}")
        elif kind == "CXXConstructorDecl":
            yield from calls(member, name)
    fields = [member for member in members if member["kind"] == "FieldDecl"]
    if fields and record["definitionData"].get("isAggregate"):
        values = [f"some<{type_of(field)}>()" for field in fields]
        named = [f".{field['name']} = {value}" for field, value in zip(fields, values, strict=True)]
        yield from (
            f"static_assert(sizeof({name}{{{', '.join(v)}}}) > 0);" for v in (values, named)
        )
    yield "};"
    yield from checks([m for m in members if m["kind"] != "FunctionDecl"], name + "::")


def checks(nodes, scope=""):
    for node in nodes:
        kind, name = node["kind"], scope + node.get("name", "")
        if kind == "FunctionDecl":
            yield from calls(node, name)
        elif kind == "TypeAliasDecl":
            yield f"static_assert(sizeof({name}) > 0);"
        elif kind == "EnumDecl":
            for number, value in enumerate(children(node, "EnumConstantDecl")):
                yield f"static_assert(static_cast<int>({name}::{value['name']}) == {number});"
        elif kind == "CXXRecordDecl" and node.get("completeDefinition"):
            yield from record_checks(node, name)


def api_test(include, commit):
    includes, nodes = declarations(include)
    head = HEAD.format(commit=commit, includes=includes)
    return head + "\n".join(checks(nodes)) + "\n\n}\n// NOLINTEND\n"
