"""2 GiB on an nginx on loopback: what `inspect` fetches, and `convert` against curl."""

import tempfile
from functools import partial
from pathlib import Path

from bench import workloads
from bench.measure import PROGRAM, Command, Report, peak_mib, race, wall_seconds
from bench.nginx import Nginx, serving

MOST_FETCHED = 2 << 20


def inspect(report: Report, server: Nginx, name: str, most_requests: int) -> None:
    server.hits()
    wall_seconds([PROGRAM, "inspect", f"{server.url}/{name}"])
    hits = server.hits()
    fetched = sum(hit.sent for hit in hits)
    report.row(
        [f"`inspect` of {name}", f"{fetched / 1024:.0f} KiB; requests: {len(hits)}", "", ""],
        f"under 2 MiB, in at most {most_requests}",
        0 < fetched < MOST_FETCHED and len(hits) <= most_requests,
    )


def convert(report: Report, url: str, out: Path, rounds: int) -> None:
    commands: dict[str, Command] = {
        "curl": ["curl", "--silent", "--fail", "-o", out, url],
        "as it is": [PROGRAM, "convert", url, out],
        "to BF16": [PROGRAM, "convert", url, out, "--dtype", "bf16"],
    }

    def timed(command: Command) -> float:
        seconds = wall_seconds(command)
        out.unlink()
        return seconds

    took = race({name: partial(timed, line) for name, line in commands.items()}, rounds)
    for manner in ("as it is", "to BF16"):
        work = f"`convert` of {Path(url).name}, {manner}"
        report.at_most(work, took[manner], "`curl -o`", took["curl"], 1.3)
        report.memory(work, peak_mib(commands[manner]), 256)
        out.unlink()


def run(report: Report, folder: Path, rounds: int) -> None:
    report.table("Remote files")
    models = {workloads.same_as_safetensors(folder): 3, workloads.checkpoint(folder): 6}
    with tempfile.TemporaryDirectory() as work, serving(folder.resolve(), Path(work)) as server:
        for model, most_requests in models.items():
            inspect(report, server, model.name, most_requests)
            convert(report, f"{server.url}/{model.name}", folder / "fetched.safetensors", rounds)
