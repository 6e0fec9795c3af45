"""s3://, against a real server. boto3 writes what we read, and reads what we write."""

import io
import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import anyweights
import pytest
import safetensors.torch
import torch
from relay import Relay, refusal
from scripted import Reply
from support import PROGRAM, ROOT, assert_same, failure, flip_a_bit_of, run, saved, weights
from teams import together

from bench import seaweed
from bench.seaweed import BUCKET, SECRET

SHARDED = ("--max-shard-size", "100")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    if not seaweed.WEED.exists():
        pytest.skip("SeaweedFS is not installed: run scripts/install-programs")
    with seaweed.serving_buckets(tmp_path_factory.mktemp("seaweed")) as store:
        yield store


class Prefix:
    """A test's own folder in the bucket."""

    def __init__(self, client):
        self.client, self.key = client, f"{uuid.uuid4().hex}/"

    def __truediv__(self, name):
        return f"s3://{BUCKET}/{self.key}{name}"

    def put(self, path, name=None):
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            key = self.key + str((name or path.name) / file.relative_to(path))
            self.client.put_object(Bucket=BUCKET, Key=key, Body=file.read_bytes())
        return self / (name or path.name)

    def contents(self, folder=""):
        start = self.key + folder
        listed = self.client.list_objects_v2(Bucket=BUCKET, Prefix=start).get("Contents", [])
        keys = [each["Key"] for each in listed if not each["Key"].endswith("/")]
        read = self.client.get_object
        return {key[len(start) :]: read(Bucket=BUCKET, Key=key)["Body"].read() for key in keys}

    def uploads(self):
        return self.client.list_multipart_uploads(Bucket=BUCKET, Prefix=self.key).get("Uploads", [])


@pytest.fixture
def s3(store, monkeypatch):
    for name, value in store.environment().items():
        monkeypatch.setenv(name, value)
    prefix = Prefix(store.client)
    yield prefix
    assert not prefix.uploads()


@pytest.fixture
def relay(store, s3, monkeypatch):
    with Relay(store.url) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        yield relay


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text('{"dtype": "float32"}')
    (tmp_path / "model/empty.txt").touch()
    safetensors.torch.save_file(weights(), tmp_path / "model/model.safetensors")
    return tmp_path / "model"


def large():
    """Three parts of an upload, whose ends lie inside tensors."""
    return {f"w{i}": torch.randn(1000, 1501) for i in range(3)}


def local_contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["model.pt", "a b+c%20?#&=<é>'.pt"])
def test_an_object_opens_whatever_its_name(s3, tmp_path, name):
    state = weights()
    url = s3.put(saved(tmp_path, state), f"in/{name}")
    assert_same(anyweights.load(url), state)
    assert_same(anyweights.load(s3 / "in"), state)
    run("convert", url, s3 / f"out/{name}")
    assert_same(torch.load(io.BytesIO(s3.contents("out/")[name])), state)


def test_every_command_takes_a_folder(s3, folder):
    url = s3.put(folder)
    for command in ("inspect", "verify", "scan"):
        run(command, url)
    run("diff", url + "/", folder)
    assert "nothing lies there" in failure("inspect", s3 / "none/")
    assert "NoSuchKey" in failure("inspect", s3 / "none.pt")
    assert "NoSuchBucket" in failure("inspect", "s3://no-such-bucket/model.pt")
    assert "s3://BUCKET/KEY" in failure("inspect", s3 / "a/../model")


@pytest.mark.parametrize("fixture", ["dcp", "deepspeed", "fsdp", "orbax"])
def test_a_training_checkpoint_opens_where_it_lies(s3, tmp_path, fixture):
    (archive,) = (ROOT / "tests/fixtures").glob(f"{fixture}.tar*")
    subprocess.run(["tar", "-xf", archive, "-C", tmp_path], check=True)
    run("diff", s3.put(tmp_path / fixture), archive)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("m.safetensors", ["--checksum"]),
        ("m.pt", ["--dtype", "f64"]),
        ("m.npz", []),
        ("m.gguf", ["--max-shard-size", "13MB"]),
        ("m.index", []),
    ],
)
def test_an_upload_has_the_bytes_of_the_local_output(s3, tmp_path, name, flags):
    source = saved(tmp_path, large())
    run("convert", source, tmp_path / "out" / name, *flags)
    run("convert", s3.put(source), s3 / f"out/{name}", *flags)
    assert s3.contents("out/") == local_contents(tmp_path / "out")


def test_a_compressed_source_is_uploaded_with_no_temporary_file(s3, tmp_path):
    safetensors.torch.save_file(large(), source := tmp_path / "m.safetensors")
    subprocess.run(["gzip", "-1k", source], check=True)
    run("convert", f"{source}.gz", s3 / source.name, env=os.environ | {"TMPDIR": "/nowhere"})
    assert s3.contents() == {source.name: source.read_bytes()}


def test_the_other_writers_take_a_bucket(s3, folder, tmp_path):
    anyweights.save(state := weights(), s3 / "saved.safetensors")
    with anyweights.Writer(s3 / "streamed.safetensors") as writer:
        for name, tensor in state.items():
            writer.add(name, tensor)
    run("merge", *[s3 / "saved.safetensors"] * 2, "--output", s3 / "merged.safetensors")
    run("edit", s3 / "saved.safetensors", "--set", "a=b", "--output", s3 / "edited.safetensors")
    assert len(s3.contents()) == 4
    for content in s3.contents().values():
        assert_same(safetensors.torch.load(content), state)
    graph = ROOT / "tests/fixtures/model.onnx"
    run("convert", graph, s3 / "m.onnx", "--into", graph)
    assert s3.contents()["m.onnx"] == graph.read_bytes()


def test_nothing_is_replaced_without_force_and_nothing_old_stays_with_it(s3, folder, tmp_path):
    run("convert", folder, s3 / "out/", *SHARDED)
    before = s3.contents("out/")
    assert "model.safetensors.index.json" in before
    (folder / "config.json").rename(tmp_path / "config.json")
    (folder / "empty.txt").unlink()
    assert "already exists" in failure("convert", folder, s3 / "out")
    run("convert", folder, s3 / "out", "--force", "--dry-run")
    assert s3.contents("out/") == before
    run("convert", s3 / "out", s3 / "out", "--force", "--dtype", "bf16")
    after = s3.contents("out/")
    assert sorted(after) == ["config.json", "empty.txt", "model.safetensors"]
    assert json.loads(after["config.json"]) == {"dtype": "bfloat16"}


def test_the_index_comes_last_and_after_every_part(s3, relay, folder):
    run("convert", folder, s3 / "out/", *SHARDED)
    kinds = [call.kind for call in relay.calls]
    assert "part" not in kinds[kinds.index("complete") :]
    assert relay.calls[-1].kind == "complete" and ".index.json?" in relay.calls[-1].target


def test_of_two_writers_one_wins(s3, relay, folder, tmp_path):
    def rival(call):
        if call.kind == "complete" and "index.json" in call.target:
            s3.put(folder / "config.json", "out/model.safetensors.index.json")

    relay.meddle = rival
    assert "already exists" in failure("convert", folder, s3 / "out/", *SHARDED)
    assert s3.contents("out/") == {"model.safetensors.index.json": b'{"dtype": "float32"}'}


def lose_the_answer(call):
    call.forward()
    return Reply(None)


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("list", lambda call: refusal(503, "SlowDown")),
        ("begin", lambda call: refusal(500, "InternalError")),
        ("part", lambda call: Reply(None)),
        ("part", lambda call: refusal(400, "RequestTimeout")),
        ("complete", lambda call: refusal(200, "InternalError")),
        ("complete", lambda call: refusal(501, "NotImplemented")),
        ("complete", lose_the_answer),
        ("GET", lambda call: Reply(**vars(call.forward()) | {"cut_after": 50})),
    ],
)
def test_a_passing_fault_changes_nothing(s3, relay, folder, kind, fault):
    url = s3.put(folder / "model.safetensors")
    relay.once(kind, fault)
    run("convert", url, s3 / "out.safetensors")
    assert s3.contents()["out.safetensors"] == (folder / "model.safetensors").read_bytes()
    assert kind in [call.kind for call in relay.calls]


def change_a_byte(call):
    call.body = b"?" + call.body[1:]


@pytest.mark.parametrize(
    ("kind", "fault", "message"),
    [
        ("part", lambda call: refusal(403, "AccessDenied"), "403, AccessDenied"),
        ("part", change_a_byte, "BadDigest"),
        ("complete", lambda call: refusal(200, "InvalidPart"), "InvalidPart"),
        ("complete", lambda call: Reply(200), "did not confirm"),
    ],
)
def test_a_failure_aborts_every_upload(s3, relay, folder, kind, fault, message):
    relay.once(kind, fault)
    assert message in failure("convert", folder, s3 / "out/", *SHARDED)
    assert not s3.contents()


def test_a_damaged_source_leaves_nothing(s3, tmp_path):
    flip_a_bit_of(source := saved(tmp_path, state := large()), state["w2"])
    assert "checksum" in failure("convert", source, s3 / "m.safetensors")
    assert not s3.contents()


def test_an_interrupt_aborts_the_upload(s3, relay, folder):
    arrived, ended = threading.Event(), threading.Event()
    relay.once("part", lambda call: arrived.set() or (ended.wait(60) and Reply(None)))
    with subprocess.Popen(
        ["env", "--default-signal", PROGRAM, "convert", folder, s3 / "out/"]
    ) as process:
        assert arrived.wait(60) and s3.uploads()
        process.send_signal(signal.SIGINT)
    ended.set()
    assert process.returncode != 0 and not s3.contents()


def test_an_object_that_changes_while_it_is_read_is_an_error(s3, tmp_path):
    url = s3.put(saved(tmp_path, large()))
    with anyweights.open(url) as model:
        s3.put(saved(tmp_path, large()))
        with pytest.raises(anyweights.Error, match="changed on the server"):
            model["w1"]


def test_a_listing_of_several_pages_is_whole(s3, tmp_path):
    for number in range(1001):
        s3.client.put_object(Bucket=BUCKET, Key=f"{s3.key}{number}.log", Body=b"")
    s3.put(saved(tmp_path, state := weights(), "pytorch_model.bin"))
    assert_same(anyweights.load(s3 / ""), state)


def test_a_team_writes_what_one_process_does(s3, relay, folder, tmp_path):
    reports = together(folder, s3 / "out/", 3, max_shard_size=100, dtype="f16")
    assert isinstance(reports[0], anyweights.ConvertReport) and reports == reports[:1] * 3
    anyweights.convert(folder, tmp_path / "alone", max_shard_size=100, dtype="f16")
    assert s3.contents("out/") == local_contents(tmp_path / "alone")
    relay.meddle = lambda call: "00002" in call.target and call.kind == "part" and Reply(403)
    assert all(isinstance(end, OSError) for end in together(folder, s3 / "no/", max_shard_size=100))
    assert not s3.contents("no/")


@pytest.fixture
def no_keys(s3, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


def test_credentials_and_the_endpoint_come_from_a_profile(s3, store, no_keys, folder, monkeypatch):
    url = s3.put(folder)
    assert "no credentials were found" in failure("inspect", url)
    monkeypatch.setenv("AWS_PROFILE", "my work")
    assert "no AWS profile 'my work'" in failure("inspect", url)
    keys = f"aws_access_key_id={seaweed.KEY_ID}\r\naws_secret_access_key = {SECRET} \r\n"
    other = "[default]\naws_access_key_id = a\naws_secret_access_key = b\n"
    Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"]).write_text(f"\ufeff[my work]\r\n{keys}{other}")
    config = Path(os.environ["AWS_CONFIG_FILE"])
    # If the profile's endpoint were not followed, the request would end at this proxy.
    monkeypatch.setenv("https_proxy", os.environ["HF_ENDPOINT"])
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    for text in (
        "endpoint_url = {}",
        "  output =\n  endpoint_url = {}",
        "services = own\n[services own]\ns3 =\n  region =\n  endpoint_url = {}/",
    ):
        config.write_text(f"# Mine.\n[profile 'my work']\n{text.format(store.url)}\n")
        run("inspect", url)
    config.write_text("[profile my work]\nsso_session = company\n")
    assert "export-credentials" in failure("inspect", url)


def test_a_credential_process_runs_once_and_is_never_quoted(s3, no_keys, folder, tmp_path):
    answer = {"Version": 1, "AccessKeyId": seaweed.KEY_ID, "SecretAccessKey": SECRET}
    answer["Expiration"] = "2999-01-01T00:00:00+01:00"
    script, runs = tmp_path / "log in.py", tmp_path / "runs"
    script.write_text(f"open({str(runs)!r}, 'a').write('x'); print({json.dumps(answer)!r})")
    command = f'{sys.executable} "{script}"'
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(f"[default]\ncredential_process = {command}\n")
    run("convert", s3.put(folder), s3 / "out/")
    assert runs.read_text() == "x"
    script.write_text(f"print({SECRET!r})")
    message = failure("inspect", s3 / "out/")
    assert "gave no credentials" in message and SECRET not in message


def test_one_who_may_not_list_reads_an_object(s3, folder, monkeypatch):
    url = s3.put(folder)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", seaweed.READER_ID)
    run("diff", f"{url}/model.safetensors", folder / "model.safetensors")
    assert "AccessDenied" in failure("inspect", f"{url}/")


def test_a_secret_reaches_no_message_and_no_other_host(s3, relay, server, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "the-token")
    monkeypatch.setenv("HF_TOKEN", "the-hub-token")
    relay.meddle = lambda call: refusal(403, "the-token", f"<Request>{call.headers}</Request>")
    assert "the-token" not in failure("inspect", s3 / "m.pt")
    assert relay.calls[0].headers["x-amz-security-token"] == "the-token"
    assert not any(word in str(relay.calls) for word in (SECRET, "the-hub-token"))
    relay.meddle = lambda call: Reply(307, {"Location": server.url + call.target})
    assert "never followed" in failure("inspect", s3 / "m.pt")
    assert SECRET not in failure("inspect", f"s3://key:{SECRET.replace('/', '')}@{BUCKET}/m.pt")
    assert not server.requests


def test_a_buckets_region_is_learned(s3, relay, folder):
    url = s3.put(folder)
    moved = refusal(301, "PermanentRedirect", **{"x-amz-bucket-region": "eu-west-3"})
    relay.meddle = lambda call: "/eu-west-3/s3/" not in call.headers["Authorization"] and moved
    run("convert", url, s3 / "out/")
    assert s3.contents("out/").keys() == local_contents(folder).keys()


@pytest.mark.parametrize(
    ("bucket", "host"),
    [("plain", "plain.s3.eu-west-3.amazonaws.com"), ("a.b", "s3.eu-west-3.amazonaws.com")],
)
def test_with_no_endpoint_it_asks_for_amazons(server, monkeypatch, bucket, host):
    monkeypatch.setenv("https_proxy", server.url)
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert f"the proxy answered 404 for {host}" in failure("inspect", f"s3://{bucket}/m.pt")
    assert len(server.requests) == 1
