"""Splits one conversion or quantization across the ranks that torchrun starts, by output shard."""

import argparse
import contextlib
import dataclasses
import datetime
import json
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import torch.distributed as dist

from anyweights import ConvertReport, Error, LossWarning
from anyweights.distributed import convert

# The ranks wait for each other after each shard, and a shard may take long to quantize.
_PATIENCE = datetime.timedelta(hours=6)

_VALUES = {
    "--dtype": ("DTYPE", "cast floating tensors: f64, f32, f16, bf16, f8_e4m3, f8_e5m2"),
    "--max-shard-size": ("SIZE", "the size of the shards that are shared out, such as 5GB"),
    "--root": ("KEY", "take only what lies under KEY, and strip it from the names"),
    "--tied": ("copy|once", "store tied weights under every name (default), or once"),
    "--quantize": ("MIX", "GGUF: a mix of types, such as Q4_K_M"),
    "--imatrix": ("FILE", "GGUF: weigh errors by an importance matrix"),
    "--pre-tokenizer": ("NAME", "GGUF: set tokenizer.ggml.pre"),
}
_SWITCHES = {
    "--dequantize": "write quantized tensors as floats",
    "--pure": "GGUF: use the mix's main type for every matrix",
    "--skip-unsupported": "leave out tensors that cannot be converted, and name them",
    "--checksum": "store a checksum of each tensor in safetensors",
    "--salvage": "recover the whole tensors of a file that is cut short",
    "--dry-run": "show what would be written, and write nothing",
    "--sync": "flush OUT to the disk before it gets its name, as shards always are",
    "--json": "print the result as JSON",
}
_RULES = {
    "--rename": ("rename", "REGEX=TEXT", "replace matches in names; \\1 is a group"),
    "--tensor-type": ("tensor_types", "GLOB=TYPE", "GGUF: give matrices a type of their own"),
    "--limit": ("limits", "NAME=N", "raise a limit that an error has named"),
}


class _AddRule(argparse.Action):
    """Splits at the first `=` that has no backslash before it."""

    def __call__(self, parser: Any, namespace: Any, rule: Any, flag: str | None = None) -> None:
        if not (match := re.fullmatch(r"((?:\\.|[^\\=])*)=(.*)", rule, re.DOTALL)):
            parser.error(f"{flag} takes {self.metavar}, not {rule!r}")
            return
        rules = vars(namespace).setdefault(self.dest, {})
        if match[1] in rules:
            parser.error(f"{flag} is given twice for {match[1]!r}")
        if self.dest == "limits" and not match[2].isdecimal():
            parser.error(f"{flag} takes a plain number, not {match[2]!r}")
        rules[match[1]] = int(match[2]) if self.dest == "limits" else match[2]


def _parse(arguments: Sequence[str] | None) -> dict[str, Any]:
    parser = argparse.ArgumentParser("torchrun ... -m anyweights.distributed", description=__doc__)
    command = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "convert", help="the same as `anyweights convert`", argument_default=argparse.SUPPRESS
    )
    command.add_argument("source", metavar="IN", help="a file, a folder or an index of shards")
    command.add_argument("target", metavar="OUT", help="on storage that all ranks share")
    for flag, (metavar, text) in _VALUES.items():
        command.add_argument(flag, metavar=metavar, help=text)
    for flag, text in (("--select", "take only"), ("--exclude", "leave out")):
        command.add_argument(flag, action="append", metavar="GLOB", help=f"{text} what matches")
    for flag, (name, metavar, text) in _RULES.items():
        command.add_argument(flag, action=_AddRule, dest=name, metavar=metavar, help=text)
    command.add_argument("--to", dest="format", help="the output format, whatever OUT is called")
    command.add_argument("--threads", type=int, metavar="N", help="for each rank")
    command.add_argument("-f", "--force", action="store_true", help="replace OUT if it exists")
    for flag, text in _SWITCHES.items():
        command.add_argument(flag, action="store_true", help=text)
    return vars(parser.parse_args(arguments))


def _print_report(report: ConvertReport, options: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(dataclasses.asdict(report), indent=2))
    else:
        verb = "would write" if options.get("dry_run") else "wrote"
        print(f"{verb} {options['target']}: {len(report.tensors)} tensors")
        for path, size in report.files.items():
            print(f"  {size:>17,}  {path}")
    for note in report.notes:
        print(f"note: {note}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    as_json = options.pop("json", False)
    if "RANK" not in os.environ:
        print("error: start this with torchrun, or use `anyweights convert`.", file=sys.stderr)
        return 2
    dist.init_process_group("gloo", timeout=_PATIENCE)
    try:
        with warnings.catch_warnings(record=True) as losses:
            warnings.simplefilter("always", LossWarning)
            report = convert(**options)
        if dist.get_rank() == 0:
            _print_report(report, options, as_json)
            for loss in losses:
                print(f"warning: {loss.message}", file=sys.stderr)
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
