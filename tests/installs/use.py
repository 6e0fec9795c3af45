"""Uses an installed copy as its user would, in a folder that has checkpoint.pt and a certificate.

It needs nothing but that copy. usage: use.py COMMAND..., which runs the program.
"""

import functools
import http.server
import importlib.resources
import importlib.util
import io
import json
import re
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import anyweights


class Ranges(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        path = Path(self.translate_path(self.path))
        if not path.is_file():
            return self.send_error(404)
        data = path.read_bytes()
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        part = data[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        return io.BytesIO(part)

    def log_message(self, *_):
        pass


def serve():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Ranges)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("certificate.pem", "key.pem")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


run = functools.partial(subprocess.run, capture_output=True, text=True)
program = sys.argv[1:]
package = importlib.resources.files(anyweights)
assert not importlib.util.find_spec("torch")
assert all((package / name).is_file() for name in ("py.typed", "_core.pyi"))

done = run([*program, "convert", "checkpoint.pt", "model.safetensors", "--root", "model", "-f"])
assert done.returncode == 0, done.stderr
assert anyweights.diff("checkpoint.pt", "model.safetensors", root="model").same
local = anyweights.open("model.safetensors")["embed.weight"]
assert local.shape == (32, 8)

port = serve()
url = f"https://127.0.0.1:{port}/model.safetensors"
assert (anyweights.open(url)["embed.weight"] == local).all()
done = run([*program, "inspect", url, "--json"])
assert done.returncode == 0, done.stderr
assert "embed.weight" in [tensor["name"] for tensor in json.loads(done.stdout)["tensors"]]

# The certificate is not for this name. The error also has to find its way out of C++.
try:
    anyweights.open(f"https://localhost:{port}/model.safetensors")
except OSError as error:
    assert "certificate" in str(error), error
else:
    raise AssertionError("a wrong certificate passed")
