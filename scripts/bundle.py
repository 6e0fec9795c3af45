"""Makes a wheel that was built in a conda environment stand alone, and an archive of its program.

Every library that is not part of glibc comes along, even libstdc++, because conda-forge's need a
newer one than old systems have. auditwheel will not carry that one. A second copy of a library in
Python's process would be mixed up with the first, so ours get other file names and other symbols.

usage: bundle.py ENVIRONMENT OUTPUT_FOLDER WHEEL...
"""

import json
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

OLDEST_GLIBC = (2, 28)
OF_THE_SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s))\.so\.\d+")
# The versions of libgcc_s up to this one are on every system with that glibc.
NEWEST_LIBGCC = (7, 0, 0)
# The library opens it at the first URL, and finds its functions by name.
CURL = "libcurl.so.4"
KEPT_SYMBOLS = re.compile(r"curl_.*|_init|_fini|_end|_edata|__bss_start")
LAUNCHER = """#!python
import importlib.util, os, signal, sys

# Python ignores these, and the program would inherit that.
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
package = os.path.dirname(importlib.util.find_spec("anyweights").origin)
os.execv(os.path.join(package, "..", "anyweights.libs", "anyweights"), sys.argv)
"""


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def needed_by(file: Path) -> list[str]:
    names = run("patchelf", "--print-needed", file).split()
    return [name for name in names if not OF_THE_SYSTEM.fullmatch(name)]


def private_name(library: str) -> str:
    return library.replace(".so", "-anyweights.so", 1)


def require_old_enough(file: Path) -> None:
    needs = run("objdump", "--private-headers", file).partition("Version References")[2]
    for name, newest in (("GLIBC", OLDEST_GLIBC), ("GCC", NEWEST_LIBGCC)):
        for version in re.findall(rf"\b{name}_(\S+)", needs):
            if tuple(map(int, version.split("."))) > newest:
                sys.exit(f"{file.name} needs {name} {version}, which old systems lack.")


class Libraries:
    """Private copies, in `folder`, of all that `files` load from `environment`."""

    def __init__(self, environment: Path, files: list[Path], folder: Path) -> None:
        self.environment, self.folder = environment, folder
        names = list(dict.fromkeys([CURL, *(name for file in files for name in needed_by(file))]))
        for name in names:
            names += [more for more in needed_by(environment / "lib" / name) if more not in names]
        originals = [environment / "lib" / name for name in names]

        listed = run("nm", "--dynamic", "--defined-only", "--without-symbol-versions", *originals)
        symbols = set(re.findall(r"^\w+ [^A] (\S+)$", listed, re.MULTILINE))
        self.renames = folder.with_name("symbols.txt")
        self.renames.write_text(
            "".join(
                f"{old} aw_{old}\n" for old in sorted(symbols) if not KEPT_SYMBOLS.fullmatch(old)
            )
        )
        folder.mkdir()
        for original in originals:
            copy = Path(shutil.copy(original, folder / private_name(original.name)))
            self.adopt(copy, "$ORIGIN")
            run("patchelf", "--set-soname", copy.name, copy)
        originals.append(environment / "ssl" / "cacert.pem")
        shutil.copyfile(originals[-1], folder / "cacert.pem")
        self.copy_licenses(originals)

    def adopt(self, file: Path, search_path: str) -> None:
        """Has `file` load the private copies, from `search_path`."""
        run("strip", file)
        # OpenSSL and Kerberos would load settings and plugins from the builder's folder.
        built_in = bytes(self.environment)
        nowhere = b"/nonexistent".ljust(len(built_in), b"/")
        file.write_bytes(file.read_bytes().replace(built_in, nowhere))
        run("patchelf", "--rename-dynamic-symbols", self.renames, file)
        for name in needed_by(file):
            run("patchelf", "--replace-needed", name, private_name(name), file)
        # Unlike a RUNPATH, this comes before LD_LIBRARY_PATH.
        run("patchelf", "--force-rpath", "--set-rpath", search_path, file)
        require_old_enough(file)

    def copy_licenses(self, originals: list[Path]) -> None:
        paths = {str(file.resolve().relative_to(self.environment)) for file in originals}
        lines = []
        for record in sorted(self.environment.glob("conda-meta/*.json")):
            package = json.loads(record.read_text())
            if paths.isdisjoint(package["files"]):
                continue
            lines.append(f"{package['name']} {package['version']}: {package['license']}\n")
            texts = Path(package["link"]["source"]) / "info" / "licenses"
            if texts.is_dir():
                shutil.copytree(texts, self.folder / "licenses" / package["name"])
        (self.folder / "licenses" / "PACKAGES.txt").write_text("".join(lines))


def unpack(wheel: Path, folder: Path) -> Path:
    run("wheel", "unpack", "--dest", folder, wheel)
    return next(folder.iterdir())


def binaries_of(tree: Path) -> list[Path]:
    """The extension and the program."""
    return [*tree.glob("anyweights/_core*.so"), *tree.glob("*.data/scripts/anyweights")]


def make_wheel(tree: Path, libraries: Libraries, output: Path) -> None:
    extension, script = binaries_of(tree)
    folder = Path(shutil.copytree(libraries.folder, tree / "anyweights.libs"))
    libraries.adopt(extension, "$ORIGIN/../anyweights.libs")
    # No relative path leads from the scripts to the packages in every kind of install.
    libraries.adopt(Path(shutil.copy(script, folder)), "$ORIGIN")
    script.write_text(LAUNCHER)
    tags = next(tree.glob("*.dist-info/WHEEL"))
    manylinux = "-manylinux_{}_{}_".format(*OLDEST_GLIBC)
    tags.write_text(tags.read_text().replace("-linux_", manylinux))
    print(run("wheel", "pack", "--dest-dir", output, tree), end="")


def make_archive(tree: Path, libraries: Libraries, output: Path) -> None:
    name = f"{tree.name}-linux-{platform.machine()}"
    top = libraries.folder.with_name(name)
    shutil.copytree(libraries.folder, top / "lib" / "anyweights")
    shutil.copytree(next(tree.glob("*.data/data/share")), top / "share")
    shutil.copy(Path(__file__).parents[1] / "LICENSE", top)
    (top / "bin").mkdir()
    program = Path(shutil.copy(binaries_of(tree)[1], top / "bin"))
    libraries.adopt(program, "$ORIGIN/../lib/anyweights")
    archive = output / f"{name}.tar.gz"
    run(
        "tar", "--create", "--gzip", "--owner=0", "--group=0", "-f", archive, "-C", top.parent, name
    )
    print(f"Packed {archive}")


def main() -> None:
    environment, output, *wheels = (Path(argument).resolve() for argument in sys.argv[1:])
    output.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        trees = [unpack(wheel, Path(work) / wheel.stem) for wheel in wheels]
        libraries = Libraries(environment, binaries_of(trees[0]), Path(work) / "libraries")
        make_archive(trees[0], libraries, output)
        for tree in trees:
            make_wheel(tree, libraries, output)


if __name__ == "__main__":
    main()
