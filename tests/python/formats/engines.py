"""The outsides of TensorRT engines. Building a real one takes a GPU."""

import json
import struct
import zlib

BODY = bytes(range(256))


def payload(tag, version, body):
    return b"".join(struct.pack("<IB", tag, part) for part in version) + body


def version_7(body=BODY):
    data = payload(0x10002, (7, 1, 3, 0), body)
    return struct.pack("<4sIIQI", b"ptrt", 0x61, 211, len(data), zlib.crc32(data)) + data


def version_8(body=BODY):
    data = payload(0x18002, (8, 2, 1, 8), body)
    return struct.pack("<4sIIIQ", b"ptrt", 0, 205, 0, len(data)) + data


def version_10(body=BODY):
    table = struct.pack("<4sIQQ4sIQQ", b"NGNE", 0, 80, len(body), b"THGW", 0, 80 + len(body), 16)
    size = 80 + len(body) + 16
    header = struct.pack("<4sIQQ4B4s", b"ftrt", 0, 2, size, 10, 15, 1, 29, b"rtrt")
    return header + table + body + bytes(16)


def with_ultralytics_prefix(engine, **metadata):
    text = json.dumps(metadata).encode()
    return struct.pack("<i", len(text)) + text + engine
