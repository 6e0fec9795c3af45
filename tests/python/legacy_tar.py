"""Writes the tar layout of torch 0.1, which torch still reads but no longer writes."""

import io
import pickle
import struct
import tarfile

import torch


def save_legacy_tar(path, flat, windows):
    """Saves windows (shape, strides, offset) on the F32 tensor `flat`.

    A name that starts with "view" lies on a view of the storage, from its third element on.
    """
    storages = pickle.dumps(1, 2) + pickle.dumps((100, "cpu", torch.FloatStorage), 2)
    storages += struct.pack("<q", flat.numel()) + flat.numpy().tobytes()
    storages += pickle.dumps([(101, 100, 2, flat.numel() - 2)], 2)

    tensors = pickle.dumps(len(windows), 2)
    for key, (name, (shape, strides, offset)) in enumerate(windows.items()):
        tensors += pickle.dumps((key, 101 if name.startswith("view") else 100, None), 2)
        tensors += struct.pack(f"<q{2 * len(shape)}qq", len(shape), *shape, *strides, offset)

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return str(value) if isinstance(value, int) else None

    root = io.BytesIO()
    Pickler(root, 2).dump({name: key for key, name in enumerate(windows)})

    members = {"storages": storages, "tensors": tensors, "pickle": root.getvalue()}
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
