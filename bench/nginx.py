"""A real nginx on loopback, for the benchmarks and the tests."""

import getpass
import shutil
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

CONFIG = """
daemon off;
user {user};
worker_processes 1;
pid {work}/pid;
events {{}}
http {{
    log_format brief escape=none
        '$status\t$body_bytes_sent\t$connection\t$uri\t$http_authorization';
    access_log {work}/access.log brief;
    client_body_temp_path {work}; proxy_temp_path {work}; fastcgi_temp_path {work};
    uwsgi_temp_path {work}; scgi_temp_path {work};
    types {{ text/html html; }}
    default_type application/octet-stream;
    sendfile on;
    server {{
        listen 127.0.0.1:{port};
        root {root};
        location = /mark {{ return 204; }}
        {extra}
    }}
}}
"""


@dataclass
class Hit:
    status: int
    sent: int
    connection: int
    path: str
    authorization: str


@dataclass
class Nginx:
    url: str
    root: Path
    log: Path
    seen: int = 0

    def hits(self) -> list[Hit]:
        """The requests since the last call."""
        # One worker serves in turn, so whatever has been answered is logged before this is.
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(f"{self.url}/mark").close()
        lines = self.log.read_text(errors="replace").split("\n")[:-1]
        fields = [line.split("\t") for line in lines[self.seen :]]
        self.seen = len(lines)
        return [Hit(int(a), int(b), int(c), d, e) for a, b, c, d, e in fields if d != "/mark"]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def serving(root: Path, work: Path, extra: str = "") -> Iterator[Nginx]:
    """Serves the files under `root`. `extra` goes into the server's block of the configuration."""
    port = free_port()
    config = CONFIG.format(user=getpass.getuser(), work=work, port=port, root=root, extra=extra)
    (work / "nginx.conf").write_text(config)
    program = shutil.which("nginx") or "/usr/sbin/nginx"
    command = [program, "-c", f"{work}/nginx.conf", "-e", f"{work}/error.log"]
    with subprocess.Popen(command) as process:
        try:
            while not (work / "pid").exists():  # It is written once the ports are open.
                if process.poll() is not None:
                    raise RuntimeError((work / "error.log").read_text())
                time.sleep(0.01)
            yield Nginx(f"http://127.0.0.1:{port}", root, work / "access.log")
        finally:
            process.terminate()
