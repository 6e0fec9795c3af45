"""Builds a TensorRT engine from an ONNX model, with NVIDIA's builder."""

import argparse
import sys

from anyweights import Error
from anyweights.tensorrt import build


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m anyweights.tensorrt", description=__doc__)
    parser.add_argument("onnx", metavar="MODEL.onnx")
    parser.add_argument("engine", metavar="OUT.engine")
    parser.add_argument(
        "--gpus",
        type=lambda text: text.split(","),
        default=["sm89"],
        metavar="sm86,sm89",
        help="or current, for this machine's (default: sm89)",
    )
    parser.add_argument("--weights", metavar="MODEL", help="put these into the graph first")
    parser.add_argument("--dtype", metavar="f16", help="what the engine computes in")
    parser.add_argument("-f", "--force", action="store_true", help="replace OUT if it exists")
    given = vars(parser.parse_args())
    try:
        report = build(**given)
    except ImportError as error:
        print(f"error: {error}\nhint: pip install 'anyweights[tensorrt]'", file=sys.stderr)
        return 2
    except (Error, OSError) as error:
        print(f"error: {getattr(error, '_for_the_shell', error)}", file=sys.stderr)
        return 2
    print(f"wrote {given['engine']}: {report.size:,} bytes, by {report.builder}")
    for note in report.notes:
        print(f"note: {note}", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
