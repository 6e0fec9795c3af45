"""Ordinary files whose layout makes a careless reader's cost grow with the square of their size."""

import gzip
import io
import pickle
import random
import tarfile
import zipfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from numpy.typing import NDArray


def values(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def deflated(path: Path) -> Path:
    """Packs the members of a zip again, as `zip -1` would."""
    stored = path.rename(path.with_name("stored.zip"))
    with (
        zipfile.ZipFile(stored) as source,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name))
    stored.unlink()
    return path


def transposed(folder: Path, mib: int) -> Path:
    torch.save({"w": torch.from_numpy(values(256 * mib, 1024)).t()}, folder / "transposed.pt")
    return folder / "transposed.pt"


def transposed_and_deflated(folder: Path, mib: int) -> Path:
    np.savez(folder / "transposed.npz", w=values(256 * mib, 1024).T)
    return deflated(folder / "transposed.npz")


def column_chunks(folder: Path, mib: int, **filters: Any) -> Path:
    with h5py.File(folder / "columns.h5", "w") as file:
        file.create_dataset("w", data=values(16384, 16 * mib), chunks=(16384, 4), **filters)
    return folder / "columns.h5"


def views_in_reverse(folder: Path, mib: int) -> Path:
    views = torch.from_numpy(values(16 * mib, 128, 128)).unbind()
    torch.save({f"p{i}": view for i, view in enumerate(reversed(views))}, folder / "views.pt")
    return deflated(folder / "views.pt")


def tarball(folder: Path, files: int) -> Path:
    """One small model among texts of 8 kB, in no order, as tar finds them."""
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghij", k=7)) for _ in range(500)]
    members = [
        (f"data/{i:05}.txt", ("# " + " ".join(chance.choices(words, k=1000))).encode())
        for i in range(files)
    ]
    members.append(("weights.safetensors", safetensors.numpy.save({"w": values(4)})))
    chance.shuffle(members)
    with tarfile.open(folder / "files.tar.gz", "w:gz", compresslevel=1) as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return folder / "files.tar.gz"


def zip_of_pickles(folder: Path, count: int) -> Path:
    """Each unpacks to 8 MB."""
    packed = gzip.compress(pickle.dumps({"w": np.zeros(2_000_000, "f4")}))
    with zipfile.ZipFile(folder / "folds.zip", "w") as archive:
        for i in range(count):
            archive.writestr(f"fold{i}.pkl.gz", packed)
    return folder / "folds.zip"


def experts(folder: Path, count: int) -> tuple[Path, Path]:
    """In F32, and in FP8 in another order and under other names."""
    exact = torch.from_numpy(values(count, 16, 16))
    rounded = exact[np.random.default_rng(0).permutation(count)].to(torch.float8_e4m3fn)
    paths = folder / "f32.safetensors", folder / "fp8.safetensors"
    for path, weights in zip(paths, (exact, rounded), strict=True):
        named = {f"{path.stem}.{i}": weight.clone() for i, weight in enumerate(weights)}
        safetensors.torch.save_file(named, path)
    return paths


def layers(folder: Path, count: int, suffix: str) -> Path:
    """Tensors of 1 MiB, as .npz or .h5."""
    arrays: dict[str, Any] = {f"layers.{i}.w": w for i, w in enumerate(values(count, 512, 512))}
    path = folder / f"layers{suffix}"
    if suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path
