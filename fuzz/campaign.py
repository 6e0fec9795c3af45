"""Runs the fuzzers in turns, on time that nothing else wants, and keeps their score.

The next turn goes to the target that has run least since its last finding. A campaign can be
stopped and started again, and takes up a rebuilt program at its next turn.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path

from seeds import LONGEST_INPUT, write_seeds

ROOT = Path(__file__).parents[1]
TURN_CPU_SECONDS = 60
# After this many crashes a target would only repeat itself, so it waits for another program.
MOST_CRASHES = 3
# libFuzzer's clocks are on the wall, so they are off. The program has its own, of CPU time.
FLAGS = [
    *("-timeout=0", "-report_slow_units=1000000"),
    *(f"-max_len={LONGEST_INPUT}", "-malloc_limit_mb=256", "-rss_limit_mb=2048"),
    *("-print_final_stats=1", "-print_funcs=0", "-reload=0", "-detect_leaks=0"),
]
SANITIZERS = {
    "ASAN_OPTIONS": "quarantine_size_mb=16:malloc_context_size=2:detect_stack_use_after_return=0",
    "UBSAN_OPTIONS": "print_stacktrace=1",
}


@dataclass
class Score:
    executions: int = 0
    edges: int = 0
    findings: list[str] = field(default_factory=list)
    cpu_seconds: float = 0
    # Both since the last finding, and only while the target ran.
    clean_cpu_seconds: float = 0
    clean_wall_seconds: float = 0


def read_scores(folder: Path) -> dict[str, Score]:
    path = folder / "scores.json"
    saved = json.loads(path.read_text()) if path.exists() else {}
    return {target: Score(**score) for target, score in saved.items()}


def print_table(scores: dict[str, Score]) -> None:
    print("| Target | Executions | Edges | Findings | CPU s | Clean CPU s | Clean wall s |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for target, score in scores.items():
        counts = (score.executions, score.edges, len(score.findings), score.cpu_seconds)
        cells = (*counts, score.clean_cpu_seconds, score.clean_wall_seconds)
        print(f"| {target} |", " | ".join(f"{cell:,.0f}" for cell in cells), "|")


def cpu_seconds_of(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def last_number(label: str, log: str) -> int:
    return int((re.findall(rf"{label}: +(\d+)", log) or [0])[-1])


def signature_of(log: str) -> str:
    """What tells one finding from another: the broken promise, or our innermost source file."""
    found = re.search(r"broken promise: .*|terminate called.*|/src/\S+\.cpp:\d+", log)
    return found.group() if found else "unknown"


class Campaign:
    def __init__(self, built: Path, folder: Path, goal_seconds: float, only: list[str]) -> None:
        self.only = only
        self.built, self.folder, self.goal_seconds = built, folder, goal_seconds
        self.scores = read_scores(folder)
        self.running: set[str] = set()
        self.crashes: dict[str, int] = {}
        self.program = Path()
        self.stamp = 0
        self.lock = threading.Lock()
        self.stopping = threading.Event()

    def take_up_program(self) -> None:
        """Runs a copy, so that a build may replace the original at any time."""
        with contextlib.suppress(OSError, subprocess.CalledProcessError):  # It is being linked.
            stamp = self.built.stat().st_mtime_ns
            if stamp == self.stamp:
                return
            copy = self.folder / "programs" / str(stamp)
            if not copy.exists():
                copy.parent.mkdir(exist_ok=True)
                shutil.copy(self.built, copy)
            for target in subprocess.check_output([copy], text=True).split():
                self.scores.setdefault(target, Score())
            for other in set(copy.parent.iterdir()) - {copy, self.program}:
                other.unlink()
            self.program, self.stamp, self.crashes = copy, stamp, {}

    def unfinished(self) -> list[str]:
        return [
            target
            for target, score in self.scores.items()
            if score.clean_cpu_seconds < self.goal_seconds
            and (not self.only or target in self.only)
            and self.crashes.get(target, 0) < MOST_CRASHES
        ]

    def work(self) -> None:
        while not self.stopping.is_set():
            with self.lock:
                self.take_up_program()
                waiting = [target for target in self.unfinished() if target not in self.running]
                if not waiting:
                    return
                target = min(waiting, key=lambda name: self.scores[name].clean_cpu_seconds)
                self.running.add(target)
            self.take_turn(target)

    def take_turn(self, target: str) -> None:
        corpus, findings = self.folder / "corpus" / target, self.folder / "findings"
        corpus.mkdir(parents=True, exist_ok=True)
        findings.mkdir(exist_ok=True)
        command = ["chrt", "--idle", "0", str(self.program), f"--target={target}", *FLAGS]
        command += [
            f"-artifact_prefix={findings}/{target}-",
            str(corpus),
            str(self.folder / "seeds"),
        ]

        began = time.monotonic()
        cpu_seconds, log = self.run(command)
        with self.lock:
            score = self.scores[target]
            self.running.remove(target)
            score.executions += last_number("number_of_executed_units", log)
            score.edges = last_number("cov", log) or score.edges
            score.cpu_seconds += cpu_seconds
            score.clean_cpu_seconds += cpu_seconds
            score.clean_wall_seconds += time.monotonic() - began
            if written := re.search(r"Test unit written to (.*)", log):
                Path(written[1] + ".log").write_text(log)
                print(f"{written[1]}: {signature_of(log)}", flush=True)
                score.findings = sorted({*score.findings, signature_of(log)})
                score.clean_cpu_seconds = score.clean_wall_seconds = 0
                self.crashes[target] = self.crashes.get(target, 0) + 1
            elif "stat::" not in log and not self.stopping.is_set():
                print(f"{target} did not run: {log[-2000:]}", flush=True)
                self.crashes[target] = MOST_CRASHES
            saved = {name: asdict(each) for name, each in self.scores.items()}
            (self.folder / "scores.new").write_text(json.dumps(saved, indent=1))
            (self.folder / "scores.new").replace(self.folder / "scores.json")

    def run(self, command: list[str]) -> tuple[float, str]:
        """Gives the CPU seconds and the log of one turn."""
        with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
            log = Path(scratch, "log")
            with log.open("wb") as output:
                variables = {**SANITIZERS, **os.environ, "TMPDIR": scratch}
                process = subprocess.Popen(command, stdout=output, stderr=output, env=variables)
            cpu_seconds = 0.0
            while process.poll() is None:
                cpu_seconds = cpu_seconds_of(process.pid)
                if cpu_seconds >= TURN_CPU_SECONDS or self.stopping.is_set():
                    process.send_signal(signal.SIGUSR1)  # It ends after the input in hand.
                time.sleep(0.5)
            return cpu_seconds, log.read_text(errors="replace")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build-fuzz" / "anyweights_fuzz")
    parser.add_argument("--folder", type=Path, default=ROOT / "build-fuzz" / "campaign")
    parser.add_argument("--samples", type=Path, action="append", default=[], help="more seeds")
    parser.add_argument("--target", action="append", default=[], help="default: all")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--minutes", type=float, default=10, help="of CPU time with no finding")
    parser.add_argument("--table", action="store_true", help="print the scores, and run nothing")
    options = parser.parse_args()
    if options.table:
        print_table(read_scores(options.folder))
        return 0
    if not options.program.exists():
        parser.error(f"{options.program} is missing: `make fuzz` builds it")

    samples = [
        ROOT / "tests" / "fixtures",
        ROOT / "fuzz" / "samples",
        ROOT / "fuzz" / "regressions",
    ]
    samples += options.samples
    write_seeds(samples, options.folder / "seeds")
    campaign = Campaign(
        options.program, options.folder.resolve(), options.minutes * 60, options.target
    )
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: campaign.stopping.set())
    with ThreadPoolExecutor(options.workers) as pool:
        for worker in [pool.submit(campaign.work) for _ in range(options.workers)]:
            worker.result()
    print_table(campaign.scores)
    return 1 if any(campaign.crashes.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
