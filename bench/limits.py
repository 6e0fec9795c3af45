"""What a refusal costs, and whether the cost of what is accepted grows in a line."""

import pickle
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from bench import hostile
from bench.measure import PROGRAM, Command, Report, race, seconds_text

MOST_SECONDS = 2
MOST_MIB = 256
MOST_GROWTH = 15  # For ten times the work. What no longer fits the caches costs a little more.
OPEN_FILES = 256


def cost(command: Command, status: int = 0) -> tuple[float, float, str]:
    """The seconds, the peak MiB and the messages of one run."""
    timer = ["bash", "-c", 'TIMEFORMAT=%R; time command time -f %M "$@" >/dev/null', "-"]
    done = subprocess.run([*timer, *command], capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"{command} exited with {done.returncode}: {done.stderr[-2000:]}")
    *_, peak, seconds = done.stderr.splitlines()
    return float(seconds), int(peak) / 1024, done.stderr


def time_refusal(report: Report, case: hostile.Hostile, folder: Path, rounds: int) -> None:
    path = folder / case.file
    size = path.write_bytes(case.make())
    command: Command = [PROGRAM, "convert", path, folder / "out.safetensors"]
    seconds, peak, message = sorted(cost(command, 2) for _ in range(rounds))[rounds // 2]
    path.unlink()
    if f"--limit {case.limit}=N" not in message:
        sys.exit(f"{case.what} was refused for another reason: {message}")
    report.row(
        [f"`{case.limit}`", case.what, f"{size:,}", seconds_text(seconds), f"{peak:.0f} MiB"],
        f"{MOST_SECONDS} s, {MOST_MIB} MiB",
        seconds <= MOST_SECONDS and peak <= MOST_MIB,
    )


def with_bytes(path: Path, count: int) -> None:
    header = b'{"w":{"dtype":"U8","shape":[%d],"data_offsets":[0,%d]}}' % (count, count)
    path.write_bytes(hostile.safetensors(header, bytes(count)))


def with_tensors(path: Path, count: int) -> None:
    entry = b'"%d":{"dtype":"F32","shape":[1],"data_offsets":[%d,%d]}'
    header = b",".join(entry % (i, 4 * i, 4 * i + 4) for i in range(count))
    path.write_bytes(hostile.safetensors(b"{%s}" % header, bytes(4 * count)))


def with_shards(path: Path, count: int) -> None:
    whole = path.with_name("whole.safetensors")
    with_tensors(whole, count)
    cost([PROGRAM, "convert", whole, f"{path}/", "--max-shard-size", "4"])


def with_objects(path: Path, count: int) -> None:
    words = {f"word {i}": [i, i / 2] for i in range(count // 5)}
    path.write_bytes(pickle.dumps({"w": np.ones(1), "words": words}))


def with_collisions(path: Path, count: int) -> None:
    """Its keys and memo indices are multiples of the sizes that hash tables grow through."""
    step = 10_273 * 85_229
    entries = b"".join(b"L%d\np%d\nN" % (i * step, i * step) for i in range(count))
    path.write_bytes(b"\x80\x02(" + hostile.ARRAY[2:] + b"}(" + entries + b"ul.")


def time_growth(
    report: Report,
    what: str,
    make: Callable[[Path, int], None],
    count: int,
    folder: Path,
    rounds: int,
) -> None:
    folder.mkdir()
    out = folder / "out"
    peaks: dict[str, float] = {}

    def convert(name: str) -> float:
        command: Command = [PROGRAM, "convert", folder / name, f"{out}/"]
        if make is with_shards:
            command = ["prlimit", f"--nofile={OPEN_FILES}", *command, "--max-shard-size", "4"]
        seconds, peaks[name], _ = cost(command)
        shutil.rmtree(out)
        return seconds

    make(folder / "1x", count)
    make(folder / "10x", 10 * count)
    took = race(
        {name: partial(convert, name) for name in ("1x", "10x")}, rounds, make is with_bytes
    )
    shutil.rmtree(folder)
    growth = took["10x"] / took["1x"]
    costs = [f"{seconds_text(took[name])}, {peaks[name]:.0f} MiB" for name in took]
    cells = [f"{count:,} {what}", *costs, f"{growth:.1f}x the time"]
    report.row(cells, f"at most {MOST_GROWTH}x", growth <= MOST_GROWTH)


def run(report: Report, folder: Path, rounds: int) -> None:
    report.table("Refusing a file", "Limit", "File", "Bytes", "Time", "Peak memory")
    for case in hostile.FILES:
        time_refusal(report, case, folder, min(rounds, 3))
    report.table("Converting ten times as much", "1x is", "1x", "10x", "Ratio")
    for what, make, count in [
        ("bytes", with_bytes, 100_000_000),
        ("tensors", with_tensors, 100_000),
        (f"shards, in and out, with {OPEN_FILES} open files", with_shards, 1_000),
        ("pickle objects", with_objects, 1_000_000),
        ("pickle keys that collide", with_collisions, 8_000),
    ]:
        time_growth(report, what, make, count, folder / "growth", rounds)
