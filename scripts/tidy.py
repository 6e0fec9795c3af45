"""Runs clang-tidy on all cores, and skips each source that has passed just as it is now.

usage: tidy.py SOURCE...
"""

import functools
import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-22"
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "anyweights" / "tidy"
SETTINGS = [Path(".clang-tidy"), Path("CMakeLists.txt"), Path("src/CMakeLists.txt")]


@functools.cache
def included_by(path: Path) -> list[Path]:
    """The headers of this project that `path` names."""
    names = re.findall(r'^#include ["<](.+)[">]', path.read_text(), re.MULTILINE)
    places = (
        folder / name for name in names for folder in (path.parent, Path("src"), Path("include"))
    )
    return [place for place in places if place.is_file()]


def fingerprint(source: Path, version: bytes) -> str:
    inputs = [source]
    for path in inputs:
        inputs += [header for header in included_by(path) if header not in inputs]
    digest = hashlib.sha256(version)
    for path in inputs + SETTINGS:
        digest.update(bytes(path) + path.read_bytes())
    return digest.hexdigest()


def passes(source: Path, version: bytes) -> bool:
    stamp = PASSED / fingerprint(source, version)
    if not stamp.exists():
        done = subprocess.run(
            [TIDY, "-p", "build-lint", "--quiet", source], capture_output=True, text=True
        )
        if done.returncode != 0:
            print(done.stdout + done.stderr, flush=True)
            return False
        stamp.touch()
    return True


def main() -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    check = functools.partial(passes, version=subprocess.check_output([TIDY, "--version"]))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, map(Path, sys.argv[1:])))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
