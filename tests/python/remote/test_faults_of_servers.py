"""What a server may do wrong: the result is the right values, or an error and no output."""

import email.utils
import gzip
import os
import signal
import subprocess
import sys
import time

import anyweights
import pytest
import safetensors.torch
import torch
from scripted import Reply, Server, part_of
from support import PROGRAM, assert_same, failure, run

from bench.nginx import free_port


class Model:
    def __init__(self, server, folder):
        self.state = {name: torch.randn(700, 1000) for name in "abc"}
        self.path, self.out = folder / "model.safetensors", folder / "out.safetensors"
        safetensors.torch.save_file(self.state, self.path)
        self.data, self.url = self.path.read_bytes(), server.put(self.path)

    def converts(self):
        done = run("convert", self.url, self.out)
        assert_same(safetensors.torch.load_file(self.out), self.state)
        return done.stderr

    def fails(self):
        message = failure("convert", self.url, self.out)
        assert not self.out.exists()
        assert self.url in message
        assert "hint: " in message
        return message


@pytest.fixture
def model(server, tmp_path):
    return Model(server, tmp_path)


def test_a_dropped_connection_resumes_in_the_middle_of_a_tensor(server, model):
    sent = []

    def cut(request, reply):
        reply.cut_after = 100_001
        sent.append(len(reply.body[: reply.cut_after]))

    server.meddle = cut
    assert model.converts() == ""
    assert len(sent) > 80
    assert sum(sent) == len(model.data)


@pytest.mark.parametrize("status", [None, 408, 429, 500, 502, 503, 504])
def test_a_passing_failure_is_tried_again(server, model, status):
    server.meddle = lambda request, _: Reply(status) if request.number in (0, 2, 3) else None
    assert model.converts() == ""


def test_tries_back_off_and_end(server, model, monkeypatch):
    times = []
    server.meddle = lambda *_: times.append(time.monotonic()) or Reply(503)
    monkeypatch.setenv("ANYWEIGHTS_RETRIES", "3")
    assert "answered 503" in model.fails()
    assert len(times) == 4
    assert times[3] - times[2] > 0.7


@pytest.mark.parametrize("header", [{"Retry-After": "1"}, {"RateLimit": '"resolvers";r=0;t=1'}])
def test_the_wait_that_a_server_asks_for_is_kept(server, model, header):
    times = []

    def limit(request, _):
        times.append(time.monotonic())
        return Reply(429, header) if request.number == 0 else None

    server.meddle = limit
    model.converts()
    assert times[1] - times[0] >= 1


def test_a_wait_of_hours_is_an_error(server, model):
    server.meddle = lambda *_: Reply(429, {"Retry-After": "7200"})
    assert "too many requests" in model.fails()
    assert len(server.requests) == 1


def stalling(request, reply):
    if request.number == 1:
        reply.cut_after, reply.stall = 0, True


def test_a_silent_connection_counts_as_dropped(server, model, monkeypatch):
    server.meddle = stalling
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
    model.converts()


@pytest.mark.parametrize("front", ["program", "python"])
@pytest.mark.parametrize("stalled", [0, 1])
def test_ctrl_c_ends_a_wait(server, model, monkeypatch, front, stalled):
    def stall(request, reply):
        if request.number >= stalled:
            reply.cut_after, reply.stall = 0, True

    server.meddle = stall
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1000")
    script = "import anyweights, sys; anyweights.convert(*sys.argv[1:])"
    start = [PROGRAM, "convert"] if front == "program" else [sys.executable, "-c", script]
    with subprocess.Popen(
        [*start, model.url, model.out],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while len(server.requests) <= stalled and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == -signal.SIGINT
    assert not model.out.exists()


@pytest.mark.parametrize(
    ("status", "advice", "exception"),
    [
        (401, "wants a login", PermissionError),
        (403, "ask the owner", PermissionError),
        (404, "check the URL", FileNotFoundError),
    ],
)
def test_a_refusal_says_what_to_do_at_once(server, model, status, advice, exception):
    server.meddle = lambda *_: Reply(status, {"X-Error-Message": "\x1b[2Jno"}, b"x" * 200_000)
    message = model.fails()
    assert f"answered {status}" in message
    assert advice in message
    assert "\x1b" not in message
    assert [request.path for request in server.requests].count("/model.safetensors") == 1
    with pytest.raises(exception, match=f"answered {status}.*{advice}"):
        anyweights.load(model.url)


def test_an_address_where_nothing_listens_fails_at_once(monkeypatch):
    monkeypatch.setenv("ANYWEIGHTS_RETRIES", "1000")
    assert "cannot be reached" in failure("inspect", f"http://127.0.0.1:{free_port()}/model.pt")
    assert "not a valid URL" in failure("inspect", "https:///model.pt")


def dated(reply, day):
    del reply.headers["ETag"]
    reply.headers["Last-Modified"] = f"Mon, {day} Jan 2024 00:00:00 GMT"


CHANGES = {
    "its tag": lambda reply, later: later and reply.headers.update(ETag='"other"'),
    "its date": lambda reply, later: dated(reply, 15 if later else 22),
    "no tag any more": lambda reply, later: later and reply.headers.pop("ETag"),
    "its size": lambda reply, later: (
        later and reply.headers.update({"Content-Range": reply.headers["Content-Range"] + "0"})
    ),
    "it is shorter": lambda reply, later: later and setattr(reply, "status", 416),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_is_never_a_mixture(server, model, change):
    def meddle(request, reply):
        CHANGES[change](reply, request.number >= 2)

    server.meddle = meddle
    assert "changed on the server" in model.fails()


def test_a_tag_that_turns_weak_is_the_same_version(server, model):
    server.meddle = lambda request, reply: reply.headers.update(
        ETag="W/" * (request.number % 2) + reply.headers["ETag"]
    )
    model.converts()


def test_a_server_that_names_no_version_gets_a_warning(server, model):
    server.meddle = lambda _, reply: reply.headers.pop("ETag") and None
    assert "neither ETag nor Last-Modified" in model.converts()


def unsized(reply):
    reply.headers["Content-Range"] = reply.headers["Content-Range"].split("/")[0] + "/*"


ODD_RANGES = {
    "shorter": lambda data, start, end: (start, min(end, start + 300_000)),
    "earlier": lambda data, start, end: (start // 4096 * 4096, end),
    "longer": lambda data, start, end: (start, len(data)),
    "whole after the first": lambda data, start, end: None if start else (start, end),
    "whole": lambda data, start, end: None,
}


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("manner", ODD_RANGES)
def test_other_ranges_than_were_asked_for_give_the_right_bytes(server, model, manner, chunked):
    def answer(request, _):
        reply = part_of(model.data, ODD_RANGES[manner](model.data, *request.range))
        reply.chunked = chunked
        if request.number == 1:
            reply.cut_after = 1_000_000
        return reply

    server.meddle = answer
    assert ("ignores range requests" in model.converts()) == (manner == "whole")


def test_a_server_may_keep_the_size_to_itself(server, model):
    server.meddle = lambda _, reply: unsized(reply)
    model.converts()


@pytest.mark.parametrize("extent", ["bytes 999999999-1000000000/8400216", "nonsense", ""])
def test_a_part_that_cannot_be_placed_is_an_error(server, model, extent):
    server.meddle = lambda request, reply: (
        reply.headers.update({"Content-Range": extent}) if request.number == 1 else None
    )
    assert "another part" in model.fails()


@pytest.mark.parametrize(
    ("location", "cause"),
    [("file://{path}", "other than a web address"), ("/model.safetensors", "without end")],
)
def test_a_redirect_never_leads_to_a_local_file_or_round_and_round(server, model, location, cause):
    server.meddle = lambda *_: Reply(302, {"Location": location.format(path=model.path)})
    assert cause in model.fails()


@pytest.mark.parametrize("uses", [1, 2])
def test_a_signed_url_that_expires_is_renewed(server, model, uses):
    left = {}

    def sign(request, reply):
        if not request.query:
            left[str(request.number)] = uses
            return Reply(302, {"Location": f"{request.path}?{request.number}"})
        left[request.query] -= 1
        return reply if left[request.query] >= 0 else Reply(403)

    server.meddle = sign
    assert_same(anyweights.load(model.url, threads=1), model.state)
    assert len(left) > 1
    assert sum(count < 0 for count in left.values()) <= uses


def test_urls_that_differ_in_their_queries_are_different_files(server, model):
    other = safetensors.torch.save({name: value + 1 for name, value in model.state.items()})
    server.meddle = lambda request, _: part_of(other, request.range) if request.query else None
    run("diff", model.url, f"{model.url}?version=2", status=1)
    run("diff", f"{model.url}?version=2", model.url, status=1)


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_a_proxy_is_used_unless_the_host_is_exempt(server, model, variable):
    with Server() as proxy:
        proxy.files = server.files
        run("verify", model.url, env=os.environ | {variable: proxy.url})
        assert proxy.requests
        assert not server.requests
        run("verify", model.url, env=os.environ | {variable: proxy.url, "NO_PROXY": "127.0.0.1"})
        assert server.requests


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("numbers", [{0}, {1}, range(100)], ids=["first", "later", "all"])
def test_parts_that_a_proxy_compresses_are_an_error(server, model, numbers, chunked):
    def compress(request, reply):
        if request.number in numbers:
            reply.body, reply.chunked = gzip.compress(reply.body, 0), chunked
            reply.headers["Content-Encoding"] = "gzip"

    server.meddle = compress
    assert "compresses parts of it" in model.fails()


def test_a_compressed_file_that_is_labelled_so_is_read(server, model):
    server.files["/model.safetensors"] = gzip.compress(model.data, 1)
    server.meddle = lambda _, reply: reply.headers.update({"Content-Encoding": "gzip"})
    model.converts()


def test_a_server_may_refuse_a_range_that_runs_past_the_end(server, tmp_path):
    state = {"w": torch.randn(3)}
    safetensors.torch.save_file(state, tmp_path / "small.safetensors")
    url, size = server.put(tmp_path / "small.safetensors"), len(server.files["/small.safetensors"])
    refusal = Reply(416, {"Content-Range": f"bytes */{size}"})
    server.meddle = lambda request, _: request.range[1] > size and refusal
    assert_same(anyweights.load(url), state)


def test_a_wait_may_be_given_as_a_date(server, model):
    then = int(time.time()) + 2
    later = Reply(503, {"Retry-After": email.utils.formatdate(then, usegmt=True)})
    server.meddle = lambda *_: time.time() < then and later
    assert "503" not in model.converts()
    assert len([request for request in server.requests if request.range[0] == 0]) <= 2


@pytest.mark.parametrize(("status", "advice"), [(407, "wants a login"), (403, "no_proxy")])
def test_a_proxy_that_refuses_is_named_at_once(server, monkeypatch, status, advice):
    server.meddle = lambda *_: Reply(status)
    monkeypatch.setenv("https_proxy", server.url)
    message = failure("inspect", f"https://127.0.0.1:{free_port()}/model.pt")
    assert f"the proxy answered {status}" in message
    assert advice in message
    assert len(server.requests) == 1
