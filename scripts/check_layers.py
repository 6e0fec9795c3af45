"""Holds the C++ code to the rules under "Folders" in docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
SEARCHED = ("src", "include")
FRONTS = ("src/report", "cli", "c", "python")
# What the formats share. All else in src/formats is private to one of them.
SHARED_BY_FORMATS = ("src/formats/format.h", "src/formats/common", "src/formats/python_objects")
FORMAT_NAMES = r"safetensors|gguf|dcp|pytorch|torchscript|pt2|keras|hdf5|tflite|coreml|npy|npz"
FORMAT_NAMES += r"|tensorrt|pickle|joblib|onnx|tf-checkpoint|tf-graph|saved-model"
TEXT_TESTS = r"(\.(starts_with|ends_with|find|rfind|substr|compare)\(| [=!]= )"


def layers(root: Path) -> dict[Path, int]:
    """The row of each folder."""
    table = (root / "docs/architecture.md").read_text().split("## Folders")[1].split("\n## ")[0]
    rows = [re.findall(r"`(.+?)`", line.split("|")[1]) for line in re.findall(r"\n(\|.*)", table)]
    return {Path(folder): row for row, folders in enumerate(rows) for folder in folders}


def within(path: Path, *places: str) -> bool:
    return any(path.is_relative_to(place) for place in places)


def headers_of(root: Path, source: Path, text: str) -> Iterator[Path]:
    """Those of this project that `source` includes."""
    for name in re.findall(r'^#include ["<](.+)[">]', text, re.MULTILINE):
        places = (root / folder / name for folder in (source.parent, *SEARCHED))
        if found := next((place for place in places if place.is_file()), None):
            yield found.resolve().relative_to(root)


def faults_above_formats(source: Path, text: str, headers: list[Path]) -> Iterator[str]:
    knows_gguf = within(source, "src/llm")
    shared = SHARED_BY_FORMATS + (("src/formats/gguf",) if knows_gguf else ())
    for header in headers:
        if within(header, "src/formats") and not within(header, *shared):
            yield f"includes {header}, which is private to a format"
    code = re.sub(r"//.*", "", text)
    for name in re.findall(rf'"({FORMAT_NAMES})"', code):
        if not (knows_gguf and name == "gguf"):
            yield f"knows the format {name} by its name"
    parsed = rf"[.>](layout|what\(\)|message\(\)|hint\(\)){TEXT_TESTS}|\b(note|hint){TEXT_TESTS}"
    if found := re.search(rf"{parsed}|has_word\(\w+\.layout", code):
        yield f"parses text for people, in `{found.group().strip()}`"


def hidden_constants(root: Path, source: Path, text: str) -> Iterator[str]:
    """A folder is one unit, so a constant of one file would hide that of a header from the next."""
    for schema in (root / source.parent).glob("schema.h"):
        for name in re.findall(r"^constexpr [^=(]*?\b(k[A-Z]\w*) =", text, re.MULTILINE):
            if source.suffix == ".cpp" and re.search(rf"\b{name} =", schema.read_text()):
                yield f"defines {name}, as its folder's schema.h does"


def faults_of(root: Path, source: Path, rows: dict[Path, int]) -> Iterator[str]:
    def folder_of(path: Path) -> Path | None:
        return next((parent for parent in path.parents if parent in rows), None)

    if (own := folder_of(source)) is None:
        yield "lies in no folder of the table"
        return
    text = (root / source).read_text()
    headers = list(headers_of(root, source, text))
    for header in headers:
        other = folder_of(header)
        if other is None or other == own:
            continue
        if rows[other] >= rows[own]:
            yield f"includes {header}, which is not above it"
        elif within(source, *FRONTS) and not within(header, "include"):
            yield f"includes {header}, which is not public"
    if rows[own] > rows[Path("src/formats")]:
        yield from faults_above_formats(source, text, headers)
    yield from hidden_constants(root, source, text)


def complaints(root: Path) -> list[str]:
    rows = layers(root)
    paths = (
        path for top in {folder.parts[0] for folder in rows} for path in (root / top).rglob("*")
    )
    sources = sorted(path.relative_to(root) for path in paths if path.suffix in (".h", ".cpp"))
    return [f"{source} {fault}" for source in sources for fault in faults_of(root, source, rows)]


if __name__ == "__main__":
    sys.exit("\n".join(complaints(ROOT.resolve())) or 0)
