"""A server on loopback that takes its time to answer, as a distant one does."""

import http.server
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, root: Path, delay: float, *arguments: Any) -> None:
        self.root, self.delay = root, delay
        super().__init__(*arguments)

    def do_GET(self) -> None:
        time.sleep(self.delay)
        path = self.root / Path(self.path).name
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not path.is_file() or not asked:
            self.send_error(404)
            return
        size = path.stat().st_size
        first, last = int(asked[1]), min(int(asked[2]), size - 1)
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{last}/{size}")
        self.send_header("Content-Length", str(last + 1 - first))
        self.send_header("ETag", '"1"')
        self.end_headers()
        with path.open("rb") as file:
            self.connection.sendfile(file, first, last + 1 - first)

    def log_message(self, *_: Any) -> None:
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serving_slowly(root: Path, delay: float) -> Iterator[str]:
    """Serves ranges of the files in `root`, each after `delay` seconds. Gives its URL."""
    with Server(("127.0.0.1", 0), partial(Handler, root, delay)) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
