"""Runs the benchmarks, prints their tables as Markdown, and fails if a target is missed."""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench import (
    buckets,
    command_line,
    distributed,
    families,
    fit,
    formats,
    gpu,
    into,
    limits,
    linear,
    llama,
    merging,
    package,
    remote,
    schemes,
    statistics,
    training,
    writers,
)
from bench.measure import ROOT, Command, Report


def run_gpu(report: Report, folder: Path, rounds: int) -> None:
    """That script stands alone, and has a fork server of its own."""
    command: Command = [sys.executable, gpu.__file__, "--folder", folder, "--rounds", str(rounds)]
    report.missed |= subprocess.run(command, check=False).returncode not in (0, gpu.NO_DEVICE)


SUITES = {
    "cli": command_line.run,
    "python": package.run,
    "gpu": run_gpu,
    "gguf": llama.run,
    "kernels": llama.run_kernels,
    "fit": fit.run,
    "families": families.run,
    "schemes": schemes.run,
    "divergence": schemes.run_divergence,
    "engines": schemes.run_engines,
    "merging": merging.run,
    "formats": formats.run,
    "into": into.run,
    "writers": writers.run,
    "remote": remote.run,
    "distributed": distributed.run,
    "training": training.run,
    "buckets": buckets.run,
    "limits": limits.run,
    "linear": linear.run,
    "statistics": statistics.run,
}


def passes(suite: str, folder: Path, rounds: int) -> bool:
    """Each has a process of its own. The memory that torch keeps after running a model would
    otherwise push the next suite's input out of the page cache."""

    def run() -> None:
        report = Report()
        SUITES[suite](report, folder, rounds)
        sys.exit(report.missed)

    start = time.monotonic()
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    print(f"\nThe suite `{suite}` took {(time.monotonic() - start) / 60:.1f} minutes.", flush=True)
    return process.exitcode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench BENCH_FLAGS=", description=__doc__)
    parser.add_argument("--suite", choices=SUITES, action="append", help="default: all")
    parser.add_argument("--rounds", type=int, default=7, help="runs of each contender")
    parser.add_argument("--folder", type=Path, default=ROOT / "build", help="the disk to work on")
    parser.add_argument("--large", action="store_true", help="also 20 GiB; needs 41 GiB of disk")
    arguments = parser.parse_args()

    report = Report()
    with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.folder) as name:
        suites = arguments.suite or SUITES
        failed = [suite for suite in suites if not passes(suite, Path(name), arguments.rounds)]
        if arguments.large:
            command_line.run_large(report, Path(name))
    if failed:
        print(f"These suites failed or missed a target: {', '.join(failed)}.", file=sys.stderr)
    return 1 if failed or report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
