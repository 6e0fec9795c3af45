"""The real llama.cpp, which scripts/install-llama-cpp puts in place."""

import contextlib
import ctypes
import functools
import itertools
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import gguf
import httpx
import numpy as np
import pytest
from support import ROOT

PREFIX = Path(os.environ.get("LLAMA_CPP_PREFIX", ROOT / ".llama.cpp" / "programs"))
EXACT = ("-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", 1, "--no-warmup", "-fit", "off")
PICTURE = "<picture>"


def installed(path):
    if not (PREFIX / path).exists():
        pytest.skip("llama.cpp is not installed: run scripts/install-llama-cpp")
    return PREFIX / path


def llama(program, *arguments, stream="stdout", **options):
    command = [installed(f"bin/llama-{program}"), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, timeout=900, **options)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return getattr(done, stream).decode(errors="replace")


def log_of_loading(model):
    """It logs on a thread that it does not wait for at its exit, so it is kept at its prompt."""
    command = [installed("bin/llama-completion"), "-m", model, "-v", "-no-cnv", "-p", "a", "-if"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, errors="replace", **pipes) as process:
        log = "".join(itertools.takewhile(lambda line: "sampler chain" not in line, process.stderr))
        process.kill()
    return log


def evaluate(model, text, *flags):
    """The ids of `text`, and the logits after its last token or else its embeddings."""
    out = model.with_suffix(".out")
    saving = ("--save-logits", "--logits-output-dir", out)
    llama("debug", "-m", model, "-p", text, *saving, *EXACT, *flags)
    (tokens,) = out.glob("*-tokens.bin")
    values = tokens.with_name(tokens.name.replace("-tokens", ""))
    return np.fromfile(tokens, np.int32).tolist(), np.fromfile(values, np.float32)


def token_ids(model, text):
    flags = ("--ids", "--stdin", "--no-escape", "--log-disable")
    return json.loads(llama("tokenize", "-m", model, *flags, input=text.encode()))


@functools.cache
def ggml():
    return ctypes.CDLL(installed("lib/libggml-base.so"))


def ggml_quantized(matrix, name, importance=None):
    """The blocks that ggml's own quantizer makes."""
    kind = gguf.GGMLQuantizationType[name]
    out = np.zeros(gguf.quant_shape_to_byte_shape(matrix.shape, kind), np.uint8)
    sizes = map(ctypes.c_int64, (0, *matrix.shape))
    weights = None if importance is None else importance.ctypes
    ggml().ggml_quantize_chunk(int(kind), matrix.ctypes, out.ctypes, *sizes, weights)
    return out


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def types_of(path):
    return {name: tensor.tensor_type.name for name, tensor in tensors_of(path).items()}


def values_of(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


def write_gguf(path, fill, architecture="test", **options):
    """A file from the gguf package, after `fill` has had its writer."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    fill(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@contextlib.contextmanager
def server(model, *flags):
    """A function that posts to llama-server, which listens on a socket of its own."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        socket = f"{folder}/llama.sock"
        command = [installed("bin/llama-server"), "-m", model, "--host", socket, *EXACT, *flags]
        environment = os.environ | {"LLAMA_MEDIA_MARKER": PICTURE}
        process = subprocess.Popen(map(str, command), stdout=log, stderr=log, env=environment)
        client = httpx.Client(transport=httpx.HTTPTransport(uds=socket), base_url="http://llama")

        def post(path, **fields):
            while process.poll() is None:
                with contextlib.suppress(httpx.TransportError):
                    if (reply := client.post(path, json=fields, timeout=100)).status_code != 503:
                        assert reply.is_success, reply.text
                        return reply.json()
                time.sleep(0.02)
            log.seek(0)
            pytest.fail(log.read()[-3000:])

        try:
            yield post
        finally:
            process.kill()
            process.wait()
