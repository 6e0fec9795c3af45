"""Runs a language model on a text, and writes an importance matrix for --imatrix and --fit."""

import argparse
import sys

from anyweights import Error
from anyweights.calibrate import CONTEXT, TOKENS, calibrate


def _show_progress(done: int, total: int) -> None:
    print(f"\rchunk {done} of {total}", end="\n" if done == total else "", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m anyweights.calibrate", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="a folder with config.json")
    parser.add_argument(
        "text", metavar="TEXT", help="a file of UTF-8, like what the model will see"
    )
    parser.add_argument("output", metavar="OUT.gguf")
    for flag, default in (("--tokens", TOKENS), ("--context", CONTEXT)):
        usual = f"at most (default: {default})"
        parser.add_argument(flag, type=int, default=default, metavar="N", help=usual)
    parser.add_argument("--device", help="cpu, cuda:1, ... (default: a GPU if there is one)")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"])
    parser.add_argument("-f", "--force", action="store_true", help="replace OUT if it exists")
    given = vars(parser.parse_args())
    try:
        report = calibrate(**given, progress=_show_progress if sys.stderr.isatty() else None)
    except ImportError as error:
        print(f"error: {error}\nhint: pip install 'anyweights[calibrate]'", file=sys.stderr)
        return 2
    except (Error, OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    for path, size in report.files.items():
        print(f"wrote {path}: {size:,} bytes")
    for note in report.notes:
        print(f"note: {note}", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
