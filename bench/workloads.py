"""The files that the benchmarks read. Each is written by torch or safetensors themselves."""

import os
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch

WIDTH = 4096
LAYERS = 32


def state(
    layers: int = LAYERS, fill: Callable[..., torch.Tensor] = torch.randn
) -> dict[str, torch.Tensor]:
    """F32 matrices of 64 MiB, each with a bias. The default is 2 GiB."""
    shapes = {"weight": (WIDTH, WIDTH), "bias": (WIDTH,)}
    return {
        f"layers.{i}.{kind}": fill(shape) for i in range(layers) for kind, shape in shapes.items()
    }


def write(path: Path, make: Callable[[], dict[str, torch.Tensor]], seed: int = 0) -> Path:
    """Writes the file, unless it is there, and waits until the disk is quiet again."""
    if not path.exists():
        torch.manual_seed(seed)
        (safetensors.torch.save_file if path.suffix == ".safetensors" else torch.save)(make(), path)
        os.sync()
    return path


def checkpoint(folder: Path) -> Path:
    return write(folder / "model.pt", state)


def same_as_safetensors(folder: Path) -> Path:
    return write(folder / "model.safetensors", state)
