"""Writes checkpoint.pt: a tiny training checkpoint, with tied weights and an optimizer's state."""

import argparse
from pathlib import Path

import torch
from torch import nn


def main() -> None:
    torch.manual_seed(0)
    layers = [nn.ModuleDict({"mix": nn.Linear(8, 8), "norm": nn.LayerNorm(8)}) for _ in range(4)]
    model = nn.ModuleDict(
        {
            "embed": nn.Embedding(32, 8),
            "layers": nn.ModuleList(layers),
            "head": nn.Linear(8, 32, bias=False),
        }
    )
    model["head"].weight = model["embed"].weight
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    torch.stack([weight.square().sum() for weight in model.parameters()]).sum().backward()
    optimizer.step()
    checkpoint = {
        "epoch": 3,
        "args": argparse.Namespace(lr=0.01),  # This alone makes torch's safe mode refuse the file.
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
    }
    torch.save(checkpoint, Path(__file__).with_name("checkpoint.pt"))


if __name__ == "__main__":
    main()
