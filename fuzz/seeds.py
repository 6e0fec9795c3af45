"""Turns sample files into the first inputs of the fuzzers."""

import hashlib
import io
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

LONGEST_INPUT = 24 << 10

Members = dict[str, bytes]


def pack(members: Members) -> bytes:
    """Several files as one input. targets.cpp takes it apart."""
    return b"\n".join(b"==> %s\n%s" % (name.encode(), data) for name, data in members.items())


def members_of(data: bytes) -> Members:
    try:
        if data.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                small = [item for item in archive.infolist() if item.file_size <= LONGEST_INPUT]
                return {item.filename: archive.read(item) for item in small}
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            small_files = (item for item in tar if item.isfile() and item.size <= LONGEST_INPUT)
            files = {item.name: tar.extractfile(item) for item in small_files}
            return {name: file.read() for name, file in files.items() if file}
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, OSError, RuntimeError):
        return {}  # It is no archive, or one that a test has damaged.


def small_files_in(folder: Path) -> Members:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.suffix != ".py")
    small = (path for path in paths if path.stat().st_size <= 4 * LONGEST_INPUT)
    return {str(path.relative_to(folder)): path.read_bytes() for path in small}


def inputs_from(folder: Path) -> Iterator[bytes]:
    """Each file, each archive and folder as a pack, and each member by itself."""
    for data in small_files_in(folder).values():
        members = members_of(data)
        yield from (data, pack(members), *members.values())
    for below in folder.rglob("*/"):
        yield pack(small_files_in(below))


def write_seeds(samples: list[Path], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for sample in samples:
        for data in inputs_from(sample):
            if 0 < len(data) <= LONGEST_INPUT:
                (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)
