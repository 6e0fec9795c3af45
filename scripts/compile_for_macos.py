"""Compiles every source file for macOS on Arm, with the clang and libc++ of Zig.

Nothing is linked or run. The headers of the libraries are those of the environment given, which
`environment.yml` describes, and those of Python are this Python's.

usage: compile_for_macos.py ENVIRONMENT
"""

import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nanobind

ROOT = Path(__file__).parents[1]
OUTPUT = ROOT / "build-macos"
FOLDERS = ["src", "cli", "c", "python/bindings", "examples", "tests/cpp"]
FLAGS = [
    *("-target", "aarch64-macos", "-std=c++20", "-O0", "-g0", "-ffp-contract=off"),
    *(
        "-Wall",
        "-Wextra",
        "-Wshadow",
        "-Wno-missing-field-initializers",
        "-Werror",
        "-ferror-limit=0",
    ),
    *("-Iinclude", "-Isrc", "-Ifuzz", '-DANYWEIGHTS_VERSION="0"'),
]


def units() -> dict[Path, list[Path]]:
    """The sources of each folder. As in the build, each kernel is compiled alone."""
    found: dict[Path, list[Path]] = {}
    for folder in FOLDERS:
        for source in sorted(Path(folder).rglob("*.cpp")):
            if source == Path("src/io/system/linux.cpp"):
                continue
            alone = source.parent.name in ("kernels", "cpp")
            found.setdefault(source if alone else source.parent, []).append(source)
    return found


def compiles(name: Path, sources: list[Path], flags: list[str]) -> bool:
    unit = OUTPUT / f"{'_'.join(name.parts)}.cpp"
    unit.write_text("".join(f'#include "{ROOT / source}"\n' for source in sources))
    command = [sys.executable, "-m", "ziglang", "c++", *flags, "-c", str(unit), "-o", f"{unit}.o"]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stderr, end="", flush=True)
    return done.returncode == 0


def main() -> int:
    headers = [Path(sys.argv[1]).resolve() / "include", sysconfig.get_path("include")]
    headers.append(nanobind.include_dir())
    flags = FLAGS + [f"-isystem{folder}" for folder in headers]
    os.chdir(ROOT)
    OUTPUT.mkdir(exist_ok=True)
    os.environ["ZIG_LOCAL_CACHE_DIR"] = os.environ["ZIG_GLOBAL_CACHE_DIR"] = str(OUTPUT / "cache")
    found = units()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda name: compiles(name, found[name], flags), found))
    if not all(results):
        return 1
    print(f"All {sum(map(len, found.values()))} source files compile for macOS on Arm.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
