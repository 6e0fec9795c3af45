"""Splits one conversion or quantization across the ranks that torchrun starts, by output shard."""

import argparse
import contextlib
import dataclasses
import datetime
import json
import os
import sys
from collections.abc import Sequence

import torch.distributed as dist

from anyweights import ConvertReport, Error, _core, _options
from anyweights._losses import lost_values
from anyweights.distributed._converting import team_of
from anyweights.distributed._shares import default_threads

# The ranks wait for each other after each shard, and a shard may take long to quantize.
_PATIENCE = datetime.timedelta(hours=6)

_OPTIONS = [option for option in _core.describe_options() if option["works_in_a_team"]]


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Each option gives a list of what followed its flag. The library reads those texts."""
    parser = argparse.ArgumentParser("torchrun ... -m anyweights.distributed", description=__doc__)
    command = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "convert", help="`anyweights convert`, where --threads is for each rank"
    )
    command.add_argument("source", metavar="IN", help="A file, a folder or an index of shards")
    command.add_argument("target", metavar="OUT", help="On storage that all ranks share")
    command.add_argument("--json", action="store_true", help="Print the result as JSON")
    for option in _OPTIONS:
        flags = [f"-{option['letter']}"] * bool(option["letter"]) + [f"--{option['name']}"]
        takes = {"action": "append", "metavar": option["value"]}
        takes = takes if option["value"] else {"action": "append_const", "const": ""}
        command.add_argument(*flags, dest=option["keyword"], help=option["help"], **takes)
    return parser.parse_args(arguments)


def _convert(given: argparse.Namespace) -> _core.ConvertReport:
    options = _options.writing()
    for option in _OPTIONS:
        for text in vars(given)[option["keyword"]] or []:
            options.set(option["name"], os.fsencode(text))
    if not given.threads or given.threads[-1] == "0":
        options.set("threads", b"%d" % default_threads())
    options.join_team(*team_of(None))
    return _core.convert(os.fsencode(given.source), os.fsencode(given.target), options)


def _print_report(written: _core.ConvertReport, given: argparse.Namespace) -> None:
    of_program = json.loads(written.to_json())
    report = ConvertReport(**written.fields() | {"notes": of_program["notes"]})
    if given.json:
        # The program's `files` and `tensors` are lists of objects, so its fields stand apart.
        print(json.dumps(dataclasses.asdict(report) | {"convert": of_program}, indent=2))
    else:
        verb = "would write" if given.dry_run else "wrote"
        print(f"{verb} {given.target}: {len(report.tensors)} tensors")
        for path, size in report.files.items():
            print(f"  {size:>17,}  {path}")
    for note in report.notes:
        print(f"note: {note}", file=sys.stderr)
    for loss in lost_values(written, given.dtype and given.dtype[-1]):
        print(f"warning: {loss}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parse(arguments)
    if "RANK" not in os.environ:
        print("error: start this with torchrun, or use `anyweights convert`.", file=sys.stderr)
        return 2
    dist.init_process_group("gloo", timeout=_PATIENCE)
    try:
        written = _convert(given)
        if dist.get_rank() == 0:
            _print_report(written, given)
        return 0
    except (Error, OSError) as error:
        # Each machine has a log of its own.
        if os.environ.get("LOCAL_RANK", os.environ["RANK"]) == "0":
            print(f"error: {getattr(error, '_for_the_shell', error)}", file=sys.stderr, flush=True)
        with contextlib.suppress(RuntimeError):
            dist.barrier()  # torchrun kills the others as soon as one rank exits.
        return 2
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    sys.exit(main())
