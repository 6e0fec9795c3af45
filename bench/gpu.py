"""Loading to a GPU against safetensors and other loaders, with a warm cache."""

from functools import partial
from pathlib import Path

import torch

from bench import package, workloads
from bench.measure import Report, race

PEERS = ["safetensors mmap", "safetensors pread", *package.LOADERS]


def experts() -> dict[str, torch.Tensor]:
    """Eight layers of Qwen3-30B-A3B's experts: 3,072 BF16 matrices of 3 MiB."""
    matrix = torch.randn(768, 2048).bfloat16()
    return {f"experts.{i}.weight": matrix.roll(i) for i in range(8 * 128 * 3)}


def run(report: Report, folder: Path, rounds: int) -> None:
    if not torch.cuda.is_available():
        print("\nThere is no CUDA device, so loading to one was not measured.")
        return
    report.table(f"To {torch.cuda.get_device_name()}")
    models = {
        "2 GiB in matrices of 64 MiB": workloads.same_as_safetensors(folder),
        "9 GiB in matrices of 3 MiB": workloads.write(folder / "experts.safetensors", experts),
    }
    for title, path in models.items():
        timed = partial(package.seconds, "to_gpu", path=path)
        took = race({name: partial(timed, name) for name in ["anyweights", *PEERS]}, rounds)
        for peer in PEERS:
            report.faster(title, took["anyweights"], peer, took[peer], 1)
