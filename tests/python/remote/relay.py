"""Stands before the real S3 server, and passes requests on until a test tells it otherwise."""

import http.client
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from scripted import Reply


@dataclass
class Call:
    method: str
    target: str
    headers: dict
    body: bytes
    upstream: str

    @property
    def kind(self):
        kinds = {"list-type": "list", "uploads": "begin", "partNumber": "part"}
        kinds["uploadId"] = "abort" if self.method == "DELETE" else "complete"
        query = urlsplit(self.target).query
        return next((kind for word, kind in kinds.items() if f"{word}=" in query), self.method)

    def forward(self):
        connection = http.client.HTTPConnection(self.upstream)
        connection.request(self.method, self.target, self.body, self.headers)
        answer = connection.getresponse()
        framing = ("content-length", "transfer-encoding", "connection")
        headers = {name: text for name, text in answer.getheaders() if name.lower() not in framing}
        reply = Reply(answer.status, headers, answer.read())
        connection.close()
        return reply


def refusal(status, code, more="", **headers):
    return Reply(status, headers, f"<Error><Code>{code}</Code>{more}</Error>".encode())


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        call = Call(self.command, self.path, dict(self.headers), body, self.server.upstream)
        self.server.calls.append(call)
        reply = self.server.meddle(call) or call.forward()
        self.close_connection = reply.status is None or reply.cut_after is not None
        if reply.status is None:
            return
        self.send_response_only(reply.status)
        for name, value in (reply.headers | {"Content-Length": len(reply.body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body[: reply.cut_after])

    do_PUT = do_POST = do_DELETE = do_GET


class Relay(ThreadingHTTPServer):
    """`meddle(call)` may give a reply in the place of the server's."""

    request_queue_size = 64

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.upstream = f"http://127.0.0.1:{self.server_port}", urlsplit(url).netloc
        self.calls = []
        self.meddle = lambda call: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()

    def handle_error(self, *_):
        """A client may hang up."""

    def once(self, kind, fault):
        """The first call of a kind gets `fault(call)`."""
        unused = threading.Lock()
        self.meddle = lambda call: call.kind == kind and unused.acquire(False) and fault(call)
