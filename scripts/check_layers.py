"""Fails if a folder includes one that stands below it in the table of docs/architecture.md."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
SEARCHED = ("src", "include")


def layers(root: Path) -> dict[Path, int]:
    """The row of each folder."""
    table = (root / "docs/architecture.md").read_text().split("## Folders")[1].split("\n## ")[0]
    rows = [re.findall(r"`(.+?)`", line.split("|")[1]) for line in re.findall(r"\n(\|.*)", table)]
    return {root / folder: row for row, folders in enumerate(rows) for folder in folders}


def complaints(root: Path) -> list[str]:
    rows = layers(root)

    def folder_of(path: Path) -> Path | None:
        return next((parent for parent in path.parents if parent in rows), None)

    found = []
    tops = {folder.relative_to(root).parts[0] for folder in rows}
    sources = (path for top in tops for path in (root / top).rglob("*"))
    for source in sorted(path for path in sources if path.suffix in (".h", ".cpp")):
        name = source.relative_to(root)
        if (own := folder_of(source)) is None:
            found.append(f"{name} lies in no folder of the table")
            continue
        for header in re.findall(r'^#include ["<](.+)[">]', source.read_text(), re.MULTILINE):
            places = (folder / header for folder in (source.parent, *(root / s for s in SEARCHED)))
            target = next((place.resolve() for place in places if place.is_file()), None)
            other = folder_of(target) if target else None
            if other is not None and other != own and rows[other] >= rows[own]:
                found.append(f"{name} includes {header}, which is not above it")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(complaints(ROOT.resolve())) or 0)
