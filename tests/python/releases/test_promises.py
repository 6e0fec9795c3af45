"""Programs that were written for a release keep working, and its files keep opening.

tests/releases/record.py has recorded each. The C++ tests compile each one's api.cpp.
"""

import json
import re

import interface
import pytest
from contents import contents
from support import ROOT

RELEASES = sorted(path.parent for path in (ROOT / "tests" / "releases").glob("*/files.json"))
NAMES = sorted(path for release in RELEASES for path in release.glob("*.txt"))
FILES = [
    pytest.param(release / "files" / name, expected, id=f"{release.name}/{name}")
    for release in RELEASES
    for name, expected in json.loads((release / "files.json").read_text()).items()
]


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    return interface.current(tmp_path_factory.mktemp("interface"))


@pytest.mark.parametrize("names", NAMES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_all_that_a_release_had_is_still_there(names, current):
    promised = names.read_text().splitlines()
    assert promised
    assert sorted(set(promised) - set(current[names.stem])) == []


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("ANYWEIGHTS_ERROR_IO = 4", "ANYWEIGHTS_ERROR_IO = 9", True),
        ("  int64_t step;\n", "  int64_t step;\n  bool more;\n", True),
        ("uint64_t offset,", "uint32_t offset,", True),
        ("uint64_t done, uint64_t total", "uint64_t done", True),
        ("anyweights_version(void)", "anyweights_release_name(void)", True),
        ("uint64_t offset,", "uint64_t start,", False),
        ("ANYWEIGHTS_OK = 0,", "ANYWEIGHTS_OK = 0, ANYWEIGHTS_ERROR_NEW = 9,", False),
    ],
)
def test_a_change_to_the_c_header_is_found_if_it_breaks_programs(old, new, breaks):
    header = interface.C_HEADER.read_text()
    assert old in header
    before, after = (set(interface.c_declarations(h)) for h in (header, header.replace(old, new)))
    assert bool(before - after) == breaks


@pytest.mark.parametrize(("path", "expected"), FILES)
def test_a_file_of_a_release_opens_whole(path, expected, tmp_path):
    found = contents(path, tmp_path)
    if "config" in expected:  # It may gain fields.
        promised = json.loads(expected["config"])
        assert promised == {key: json.loads(found["config"]).get(key) for key in promised}
    assert found | {"config": None} == expected | {"config": None}


def test_each_key_of_the_first_release_is_in_one_of_its_files():
    files = (ROOT / "tests/releases/46b63ff/files").rglob("*.*")
    stored = b"".join(path.read_bytes() for path in files)
    keys = {key.decode() for key in re.findall(rb"anyweights\.(\w+)\.v1", stored)}
    assert keys == {"aliases", "crc32c", "state", "ties", "llama3_rope", "model_type"}
