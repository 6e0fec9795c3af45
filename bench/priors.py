"""Prints the table of src/llm/priors.cpp. usage: python -m bench.priors MODEL.gguf IMATRIX ..."""

import re
import sys
from collections import defaultdict

import anyweights
import numpy as np

SUFFIX = ".sensitivity.v1"
DEPTHS = ("first", "early", "middle", "late", "last")


def depth_of(layer: int, layers: int) -> str:
    if layer in (0, layers - 1):
        return "last" if layer else "first"
    return DEPTHS[1 + 3 * layer // layers]


def sensitivities(model: str, matrix: str) -> dict[tuple[str, str], float]:
    """By role and depth: the median KL divergence for a relative error of 1, times the layers."""
    figures = anyweights.load(matrix, framework="numpy", select="*" + SUFFIX)
    layers = 1 + max(int(number) for number in re.findall(r"blk\.(\d+)", " ".join(figures)))
    found = defaultdict(list)
    for key, rows in figures.items():
        name = key.removesuffix(SUFFIX)
        weights = anyweights.load(model, framework="numpy", select=name, dtype="f32")[name]
        whole = float(rows.ravel() @ np.square(weights).mean(-1).ravel() / 2)
        if place := re.match(r"blk\.(\d+)\.(\w+)", name):
            found[place[2], depth_of(int(place[1]), layers)].append(whole * layers)
        else:
            role = name.removesuffix(".weight") if "output.weight" + SUFFIX in figures else "tied"
            found[role, "middle"].append(whole)
    return {key: float(np.median(values)) for key, values in found.items()}


def main() -> None:
    models = [sensitivities(*pair) for pair in zip(sys.argv[1::2], sys.argv[2::2], strict=True)]
    for role in sorted({role for model in models for role, _ in model}):
        cells = ([m[role, depth] for m in models if (role, depth) in m] for depth in DEPTHS)
        print(role, *(f"{np.exp(np.log(cell).mean()):.2g}" for cell in cells if cell))


if __name__ == "__main__":
    main()
