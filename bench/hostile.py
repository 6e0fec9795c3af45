"""For each limit, files that pass it at its default in the most costly ways that we know."""

import bz2
import gzip
import io
import lzma
import pickle
import struct
import zipfile
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

TENSORS = 1_000_001
OBJECTS = 20_000_001
ARRAY = pickle.dumps(np.ones(1), 2)[:-1]


@dataclass(frozen=True)
class Hostile:
    limit: str
    what: str
    file: str
    make: Callable[[], bytes]


def safetensors(header: bytes, data: bytes = b"") -> bytes:
    return struct.pack("<Q", len(header)) + header + data


def empty_tensors(count: int, shape: bytes = b"0") -> bytes:
    entry = b'"%d":{"dtype":"U8","shape":[%s],"data_offsets":[0,0]}'
    return safetensors(b"{" + b",".join(entry % (i, shape) for i in range(count)) + b"}")


def gguf(tensors: int, entries: int, rest: bytes) -> bytes:
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, entries) + rest


def gguf_list(content: bytes) -> bytes:
    return gguf(0, 1, struct.pack("<Q1sI", 1, b"k", 9) + content)


def varint(number: int) -> bytes:
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def field(number: int, payload: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def onnx(graph: bytes, rest: bytes = b"") -> bytes:
    return b"\x08\x08" + field(7, graph) + rest


def nested_graphs(levels: int) -> bytes:
    graph = b""
    for _ in range(levels):
        graph = field(1, field(4, b"If") + field(5, field(6, graph)))
    return onnx(graph)


def tflite_tables(count: int) -> bytes:
    """Every operator code is the same empty table."""
    head = struct.pack("<I4s4HiI", 16, b"TFL3", 8, 8, 0, 4, 8, 4) + struct.pack("<I", count)
    offsets: bytes = np.arange(4 * count + 4, 4, -4, dtype=np.uint32).tobytes()
    return head + offsets + struct.pack("<2Hi", 4, 4, 4)


def zipped(members: dict[str, bytes], method: int = zipfile.ZIP_DEFLATED) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def many_members(count: int) -> bytes:
    """Each entry of the directory points at the one member."""
    entry = b"PK\1\2" + bytes(24) + struct.pack("<H", 11) + bytes(16) + b"%07d.npy"
    directory = b"".join(entry % i for i in range(count))
    end = b"PK\5\6" + bytes(8) + struct.pack("<IIH", len(directory), 30, 0)
    return b"PK\3\4" + bytes(26) + directory + end


def doubling(levels: int, key: str = "") -> bytes:
    state: object = np.ones(1)
    for _ in range(levels):
        state = {key + "0": state, key + "1": state}
    return pickle.dumps(state)


def shared_state(count: int) -> bytes:
    """As many estimators as one state has attributes, all with that state."""
    state = b"}(" + b"".join(b"I%d\nN" % i for i in range(count)) + b"uq\0"
    return b"\x80\x02(" + state + b"csklearn.tree\nTree\nq\1" + b"h\1)\x81h\0b" * count + b"l."


def torch_broadcast() -> bytes:
    import torch

    file = io.BytesIO()
    torch.save({"w": torch.ones(1).expand(2**60)}, file)
    return file.getvalue()


def zeros(compress: Callable[[bytes], bytes], copies: int) -> bytes:
    return compress(bytes(40_000_000)) * copies


def zips_in_zips() -> bytes:
    data = gzip.compress(pickle.dumps(np.zeros(20_000_000, np.uint8)))
    for ending in ("pkl", "npz", "npz", "npz"):
        data = zipped({f"{i}.{ending}": data for i in range(16)})
    return data


FILES = [
    Hostile(
        "header_bytes",
        "safetensors header",
        "a.safetensors",
        lambda: safetensors(b"{" + bytes(10**8)),
    ),
    Hostile(
        "header_bytes",
        "GGUF of long texts",
        "a.gguf",
        lambda: gguf_list(
            struct.pack("<IQ", 8, 101) + (struct.pack("<Q", 10**6) + bytes(10**6)) * 101
        ),
    ),
    Hostile("header_bytes", "zip directory", "a.npz", lambda: many_members(1_800_000)),
    Hostile("tensors", "safetensors", "a.safetensors", lambda: empty_tensors(TENSORS)),
    Hostile("tensors", "GGUF", "a.gguf", lambda: gguf(TENSORS, 0, bytes(24 * TENSORS))),
    Hostile(
        "tensors",
        "ONNX initializers",
        "a.onnx",
        lambda: onnx(field(5, b"\x08\x00\x10\x01") * TENSORS),
    ),
    Hostile("tensors", "zip members", "a.npz", lambda: many_members(1_700_000)),
    Hostile(
        "tensors",
        "index of shards",
        "a.index.json",
        lambda: b'{"weight_map":{%s}}' % b",".join(b'"%d":"a"' % i for i in range(TENSORS)),
    ),
    Hostile("tensors", "pickle that doubles 20 times", "a.pkl", lambda: doubling(20)),
    Hostile(
        "tensors",
        "pickle of one array, many times",
        "a.pkl",
        lambda: b"\x80\x02(" + ARRAY[2:] + b"2" * TENSORS + b"l.",
    ),
    Hostile(
        "rank",
        "safetensors shape",
        "a.safetensors",
        lambda: empty_tensors(1, b"0," * 19_999_000 + b"0"),
    ),
    Hostile(
        "rank",
        "ONNX shape",
        "a.onnx",
        lambda: onnx(field(5, field(1, bytes(OBJECTS - 2)) + b"\x10\x01")),
    ),
    Hostile("depth", "pickle of tuples", "a.pkl", lambda: ARRAY + b"\x85" * 1_000_000 + b"."),
    Hostile(
        "depth", "GGUF lists", "a.gguf", lambda: gguf_list(struct.pack("<IQ", 9, 1) * 8_000_000)
    ),
    Hostile("depth", "ONNX subgraphs", "a.onnx", lambda: nested_graphs(5_000)),
    Hostile("objects", "pickle of Nones", "a.pkl", lambda: b"\x80\x02" + b"N" * OBJECTS + b"."),
    Hostile(
        "objects",
        "the same, in gzip",
        "a.pkl",
        lambda: gzip.compress(b"\x80\x02" + b"N" * OBJECTS + b"."),
    ),
    Hostile(
        "objects",
        "pickle that fills its memo",
        "a.pkl",
        lambda: b"\x80\x04N" + b"\x94" * OBJECTS + b".",
    ),
    Hostile("objects", "pickle that doubles 200 times", "a.pkl", lambda: doubling(200)),
    Hostile(
        "objects", "the same 12 times, with long keys", "a.pkl", lambda: doubling(12, "k" * 60_000)
    ),
    Hostile(
        "objects",
        "safetensors header",
        "a.safetensors",
        lambda: empty_tensors(1, b"0," * 49_000_000 + b"0"),
    ),
    Hostile("objects", "estimators that share a state", "a.pkl", lambda: shared_state(80_000)),
    Hostile("objects", "JSON", "a.index.json", lambda: b'{"a":[' + b"0," * 49_000_000 + b"0]}"),
    Hostile("objects", "protobuf list", "a.onnx", lambda: onnx(field(11, b"") * OBJECTS)),
    Hostile("objects", "FlatBuffers list", "a.tflite", lambda: tflite_tables(OBJECTS)),
    Hostile("expanded_bytes", "PyTorch broadcast", "a.pt", torch_broadcast),
    Hostile("compression_ratio", "bzip2 of 16 GB", "a.bz2", lambda: zeros(bz2.compress, 400)),
    Hostile(
        "compression_ratio",
        "xz in gzip, of 4 GB",
        "a.gz",
        lambda: gzip.compress(zeros(lzma.compress, 100)),
    ),
    Hostile(
        "compression_ratio",
        "gzip in gzip, of 4 GB",
        "a.gz",
        lambda: gzip.compress(zeros(gzip.compress, 100)),
    ),
    Hostile("compression_ratio", "zips in zips, of 1 TB", "a.zip", zips_in_zips),
]
