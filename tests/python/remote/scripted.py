"""A small server on loopback that serves files properly, until a test tells it otherwise."""

import hashlib
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


@dataclass
class Reply:
    status: int | None  # None closes the connection without a word.
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    cut_after: int | None = None
    stall: bool = False  # After the cut, say nothing more and keep the connection.
    chunked: bool = False


@dataclass
class Request:
    path: str
    query: str
    headers: dict
    number: int

    @property
    def range(self):
        found = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("range", ""))
        return found and (int(found[1]), int(found[2] or 1 << 62) + 1)


def part_of(data, wanted):
    tag = {"ETag": f'"{hashlib.sha1(data).hexdigest()}"'}
    if not wanted:
        return Reply(200, tag, data)
    start, end = wanted[0], min(wanted[1], len(data))
    if start >= len(data):
        return Reply(416, {"Content-Range": f"bytes */{len(data)}"})
    extent = {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"}
    return Reply(206, tag | extent, data[start:end])


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        parts = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.answer(unquote(parts.path), parts.query, headers)
        self.close_connection = reply.status is None or reply.cut_after is not None
        if reply.status is None:
            return
        self.send_response(reply.status)
        framing = {"Content-Length": len(reply.body)}
        body = reply.body
        if reply.chunked:
            framing = {"Transfer-Encoding": "chunked"}
            body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        for name, value in (framing | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: reply.cut_after])
        if reply.stall:
            self.server.closing.wait()

    do_HEAD = do_CONNECT = do_GET

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`meddle(request, reply)` may change the proper reply, or return another."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []
        self.meddle = lambda request, reply: None
        self.lock = threading.Lock()
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_close(self):
        self.closing.set()
        self.shutdown()
        super().server_close()

    def handle_error(self, *_):
        """A client may hang up."""

    def put(self, path):
        self.files[f"/{path.name}"] = path.read_bytes()
        return f"{self.url}/{path.name}"

    def proper(self, request):
        data = self.files.get(request.path)
        return Reply(404) if data is None else part_of(data, request.range)

    def answer(self, path, query, headers):
        with self.lock:
            request = Request(path, query, headers, len(self.requests))
            self.requests.append(request)
            reply = self.proper(request)
            return self.meddle(request, reply) or reply
