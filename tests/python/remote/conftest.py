import os
import subprocess

import pytest
from scripted import Server

from bench.nginx import free_port, serving

LOCATIONS = """
listen 127.0.0.1:{port} ssl;
ssl_certificate {work}/certificate.pem;
ssl_certificate_key {work}/key.pem;
location /whole/ {{ alias {root}/; max_ranges 0; }}
location /friendly/ {{ alias {root}/; error_page 404 =200 /page.html; }}
location /private/ {{ alias {root}/; auth_basic closed; auth_basic_user_file {work}/users; }}
location ~ ^/moved/(.*) {{ return 302 /$1; }}
location ~ ^/downgrade/(.*) {{ return 302 http://127.0.0.1:{port}/$1; }}
"""


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """No token, cache or proxy of the user's, and a hub where nothing listens."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf-home"))
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_port()}")


@pytest.fixture(scope="session")
def running_nginx(tmp_path_factory):
    root, work, port = tmp_path_factory.mktemp("www"), tmp_path_factory.mktemp("nginx"), free_port()
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    subprocess.run(request.split(), cwd=work, capture_output=True, check=True)
    (work / "users").write_text("reader:{PLAIN}s3cret\n")
    (root / "page.html").write_text("<!doctype html><html>Nothing here.</html>")
    with serving(root, work, LOCATIONS.format(port=port, work=work, root=root)) as nginx:
        nginx.secure_url, nginx.certificate = f"https://127.0.0.1:{port}", work / "certificate.pem"
        yield nginx


@pytest.fixture
def nginx(running_nginx, tmp_path):
    """It serves `tmp_path`: `nginx.at(path)` is the URL of a path in there."""
    link = running_nginx.root / tmp_path.name
    link.symlink_to(tmp_path)
    running_nginx.at = lambda path, under="", secure=False: (
        f"{running_nginx.secure_url if secure else running_nginx.url}{under}/{link.name}/"
        f"{path.relative_to(tmp_path)}"
    )
    running_nginx.hits()
    yield running_nginx
    link.unlink()


@pytest.fixture
def server():
    with Server() as server:
        yield server
