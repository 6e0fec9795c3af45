"""Awkward layouts at one and at ten times the size: their cost must grow in a line."""

import json
import re
import resource
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bench import awkward
from bench.measure import PROGRAM, Command, Report, peak_mib, race, seconds_text, wall_seconds
from bench.nginx import serving
from bench.slow_server import serving_slowly

LATENCY = 0.05


@dataclass
class Outcome:
    work: str
    text: str
    met: bool
    peak: float


def report_growth(
    report: Report,
    folder: Path,
    measure: Callable[[Path, int], Iterator[Outcome]],
    sizes: tuple[int, int],
    target: str,
    most_mib: int,
) -> None:
    by_size = []
    for size in sizes:
        with tempfile.TemporaryDirectory(dir=folder) as own:
            by_size.append(list(measure(Path(own), size)))
    for outcomes in zip(*by_size, strict=True):
        report.row(
            [outcomes[-1].work, *(f"{each.text}, {each.peak:.0f} MiB" for each in outcomes)],
            f"{target}, {most_mib} MiB",
            all(each.met and each.peak <= most_mib for each in outcomes),
        )


def cpu_seconds(command: Command) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    wall_seconds(command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime) - (before.ru_utime + before.ru_stime)


def bytes_read_from(path: Path, command: Command) -> int:
    trace: Command = [
        "strace",
        "-f",
        "-qq",
        "-s0",
        "-e",
        "trace=read,pread64,copy_file_range",
        "-P",
        path,
    ]
    done = subprocess.run([*trace, *command], capture_output=True, text=True, check=True)
    return sum(map(int, re.findall(r"= (\d+)$", done.stderr, re.MULTILINE)))


def transposed(rounds: int, folder: Path, mib: int) -> Iterator[Outcome]:
    out = folder / "out.safetensors"

    def convert(name: str, threads: int) -> Command:
        return [PROGRAM, "convert", folder / name, out, "--threads", str(threads)]

    def timed(command: Command) -> float:
        seconds = cpu_seconds(command)
        out.unlink()
        return seconds

    for side, shape in (("first", (1024, 256 * mib)), ("last", (256 * mib, 1024))):
        matrix = awkward.values(*shape)
        np.save(folder / "plain.npy", matrix)
        np.save(folder / "transposed.npy", matrix.T)
        for threads in (2, 16):
            commands = {name: convert(f"{name}.npy", threads) for name in ("plain", "transposed")}
            took = race({name: partial(timed, line) for name, line in commands.items()}, rounds)
            ratio = took["transposed"] / took["plain"]
            peak = peak_mib(commands["transposed"])
            out.unlink()
            work = f"a transposed matrix of {mib:,} MiB, long side {side}, on {threads} threads"
            yield Outcome(work, f"{ratio:.1f}x", ratio <= 5, peak)


def unpacked(folder: Path, mib: int) -> Iterator[Outcome]:
    makers: dict[str, Callable[[Path, int], Path]] = {
        "a transposed matrix, deflated": awkward.transposed_and_deflated,
        "HDF5 in deflated column chunks": partial(awkward.column_chunks, compression=1),
        "views in reverse order, deflated": awkward.views_in_reverse,
    }
    for what, make in makers.items():
        path = make(folder, mib)
        command: Command = [PROGRAM, "convert", path, folder / "out.safetensors", "--force"]
        passes = round(bytes_read_from(path, command) / path.stat().st_size, 2)
        yield Outcome(f"{what}, {mib} MiB", f"{passes:.2f}x", 0.99 < passes <= 2, peak_mib(command))
        path.unlink()


def fetched(folder: Path, mib: int) -> Iterator[Outcome]:
    makers: dict[str, Callable[[Path, int], Path]] = {
        "a transposed matrix, remote": awkward.transposed,
        "HDF5 in column chunks, remote": awkward.column_chunks,
    }
    with tempfile.TemporaryDirectory() as work, serving(folder.resolve(), Path(work)) as server:
        for what, make in makers.items():
            path = make(folder, mib)
            url = f"{server.url}/{path.name}"
            peak = peak_mib([PROGRAM, "convert", url, folder / "out.safetensors", "--force"])
            passes = sum(hit.sent for hit in server.hits()) / path.stat().st_size
            yield Outcome(f"{what}, {mib} MiB", f"{passes:.2f}x", 0.99 < passes <= 2, peak)
            path.unlink()


def tarball(rounds: int, folder: Path, files: int) -> Iterator[Outcome]:
    path = awkward.tarball(folder, files)
    commands: dict[str, Command] = {name: [PROGRAM, name, path] for name in ("scan", "inspect")}
    contenders: dict[str, Command] = {**commands, "gzip": ["gzip", "-t", path]}
    took = race({k: partial(wall_seconds, line) for k, line in contenders.items()}, rounds, False)
    for name, command in commands.items():
        ratio = took[name] / took["gzip"]
        work = f"`{name}` of a .tar.gz of {files:,} files"
        yield Outcome(work, f"{ratio:.1f}x", ratio <= 5, peak_mib(command))


def pickles(folder: Path, count: int) -> Iterator[Outcome]:
    command: Command = [PROGRAM, "inspect", awkward.zip_of_pickles(folder, count), "--json"]
    found = len(json.loads(subprocess.check_output(command))["tensors"])
    work = f"`inspect` of a zip of {count} compressed pickles of 8 MB"
    yield Outcome(work, seconds_text(wall_seconds(command)), found == count, peak_mib(command))


def experts(folder: Path, count: int) -> Iterator[Outcome]:
    tolerances = ["--rtol", "0.07", "--atol", "0.01"]
    paths = awkward.experts(folder, count)
    command: Command = [PROGRAM, "diff", *paths, "--by", "value", *tolerances]
    pairs = json.loads(subprocess.run([*command, "--json"], capture_output=True).stdout)["tensors"]
    paired = sum(pair["status"] == "close" for pair in pairs)
    work = f"`diff --by value` of {count:,} experts and their FP8"
    if paired < count:
        yield Outcome(work, f"{count - paired:,} unpaired", False, 0)
    else:
        yield Outcome(work, seconds_text(wall_seconds(command)), True, peak_mib(command))


def distant(rounds: int, folder: Path, count: int) -> Iterator[Outcome]:
    with serving_slowly(folder, LATENCY) as url:
        for suffix in (".npz", ".h5"):
            name = awkward.layers(folder, count, suffix).name
            command: Command = [PROGRAM, "inspect", f"{url}/{name}"]
            seconds = race({name: partial(wall_seconds, command)}, rounds, False)[name]
            work = f"`inspect` of a {suffix} of {count} tensors, at 50 ms a request"
            yield Outcome(work, seconds_text(seconds), seconds <= 1, peak_mib(command))


def run(report: Report, folder: Path, rounds: int) -> None:
    report.table("Awkward layouts", "Work, at 10x", "1x", "10x")
    grow = partial(report_growth, report, folder)
    grow(partial(transposed, rounds), (102, 1024), "5x the CPU time of the plain one", 128)
    grow(unpacked, (32, 320), "each byte unpacked at most twice", 128)
    grow(fetched, (32, 320), "each byte fetched at most twice", 128)
    grow(partial(tarball, rounds), (1_000, 10_000), "5x the time of `gzip -t`", 128)
    grow(pickles, (30, 300), "all are read", 256)
    grow(experts, (7_000, 70_000), "all pair up", 256)
    grow(partial(distant, rounds), (26, 256), "1 s", 128)
