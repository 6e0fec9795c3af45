"""URLs, against a real nginx."""

import json
import os
import shutil
import struct
import subprocess
import tarfile

import anyweights
import pytest
import safetensors.torch
import torch
import transformers
from support import PROGRAM, ROOT, assert_same, failure, python, run, run_json, weights

FIXTURES = [path for path in sorted((ROOT / "tests/fixtures").iterdir()) if path.suffix != ".py"]
MIB = 1 << 20


def layers(count=6, rows=1024):
    shapes = {"weight": (rows, 1024), "bias": (1024,)}
    return {
        f"h.{i}.{kind}": torch.randn(shape) for i in range(count) for kind, shape in shapes.items()
    }


def write(path, state):
    (torch.save if path.suffix == ".pt" else safetensors.torch.save_file)(state, path)
    return path


def fetched(nginx):
    return sum(hit.sent for hit in nginx.hits())


def outcome(command, source, *flags):
    done = subprocess.run(
        [PROGRAM, command, source, "--json", *flags], capture_output=True, text=True
    )
    return done.returncode, done.stdout.replace(str(source), "SOURCE")


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_every_format_reads_as_its_local_copy_does(nginx, tmp_path, fixture):
    path = tmp_path / fixture.name
    shutil.copy(fixture, path)
    for command, *flags in (["inspect", "--hash"], ["verify"], ["scan"]):
        assert outcome(command, nginx.at(path), *flags) == outcome(command, path, *flags)
    assert nginx.hits()


def test_the_c_library_reads_a_url(nginx, tmp_path):
    values = torch.randn(300, 1000)
    path = write(tmp_path / "model.safetensors", {"w": values})
    script = """
        import sys
        from c_library import mapped, opened, read, tensors_of

        tensor = tensors_of(opened(sys.argv[1]))["w"]
        assert mapped(tensor) == read(tensor)
        print(read(tensor).hex())
    """
    trusting = os.environ | {"SSL_CERT_FILE": str(nginx.certificate)}
    found = python(script, nginx.at(path, secure=True), cwd=ROOT / "tests/python/c", env=trusting)
    assert bytes.fromhex(found) == values.numpy().tobytes()


@pytest.mark.parametrize(("name", "most"), [("model.safetensors", 1), ("model.pt", 2)])
def test_inspect_fetches_only_headers(nginx, tmp_path, name, most):
    path = write(tmp_path / name, layers())
    assert len(run_json("inspect", nginx.at(path))["tensors"]) == 12
    hits = nginx.hits()
    assert len(hits) <= most
    assert sum(hit.sent for hit in hits) <= MIB // 4


@pytest.mark.parametrize(("name", "most"), [("model.safetensors", 3), ("model.pt", 6)])
def test_thousands_of_tensors_take_few_requests(nginx, tmp_path, name, most):
    state = {f"model.layers.{i}.mlp.experts.weight": torch.zeros(1024) for i in range(4000)}
    run("inspect", nginx.at(write(tmp_path / name, state)))
    hits = nginx.hits()
    assert len(hits) <= most
    assert sum(hit.sent for hit in hits) < 2 * MIB


@pytest.mark.parametrize("flags", [[], ["--dtype", "bf16"]])
@pytest.mark.parametrize("name", ["model.safetensors", "model.pt"])
def test_select_fetches_only_the_chosen_tensors(nginx, tmp_path, name, flags):
    state, out = layers(), tmp_path / "out.safetensors"
    run("convert", nginx.at(write(tmp_path / name, state)), out, "--select", "h.[24].*", *flags)
    dtype = torch.bfloat16 if flags else torch.float32
    chosen = {key: value.to(dtype) for key, value in state.items() if key[2] in "24"}
    assert_same(safetensors.torch.load_file(out), chosen)
    assert 8 * MIB < fetched(nginx) < 8.5 * MIB


def test_convert_streams_over_several_connections_and_keeps_no_copy(nginx, tmp_path):
    state, out = layers(4, 6000), tmp_path / "out.safetensors"
    path = write(tmp_path / "model.pt", state)
    run("convert", nginx.at(path), out, env=os.environ | {"TMPDIR": str(tmp_path / "nowhere")})
    assert_same(safetensors.torch.load_file(out), state)
    hits = nginx.hits()
    assert len({hit.connection for hit in hits}) > 1
    assert sum(hit.sent for hit in hits) < 1.01 * path.stat().st_size


def test_small_tensors_share_requests(nginx, tmp_path):
    state = {f"w{i}": torch.randn(2000) for i in range(3000)}
    path = write(tmp_path / "model.pt", state)
    assert_same(anyweights.load(nginx.at(path)), state)
    hits = nginx.hits()
    assert len(hits) < 100
    assert sum(hit.sent for hit in hits) < 1.01 * path.stat().st_size


def test_python_opens_loads_and_slices(nginx, tmp_path):
    state = layers()
    url = nginx.at(write(tmp_path / "model.pt", state))
    with anyweights.open(url) as model:
        assert torch.equal(model.slice("h.3.weight")[100:400], state["h.3.weight"][100:400])
        assert fetched(nginx) < 2 * MIB
        assert torch.equal(model.slice("h.1.weight")[:, 5:9], state["h.1.weight"][:, 5:9])
    assert_same(anyweights.load(url), state)
    assert_same(anyweights.load(url, mmap=True), state)
    assert anyweights.verify(url).ok


def test_a_forked_process_has_connections_of_its_own(nginx, tmp_path):
    path = write(tmp_path / "model.safetensors", layers())
    script = """
        import os, sys, anyweights
        model, local = (anyweights.open(path, framework="numpy") for path in sys.argv[1:])
        def same(): return all((model[name] == local[name]).all() for name in [*local] * 3)
        assert same()
        if (child := os.fork()) == 0: os._exit(0 if same() else 1)
        print(same(), os.waitpid(child, 0)[1])
    """
    printed = python(script, nginx.at(path), path, env=os.environ | {"ANYWEIGHTS_RETRIES": "0"})
    assert printed == "True 0\n"


def test_diff_edit_and_into_take_urls(nginx, tmp_path):
    path = write(tmp_path / "model.safetensors", weights())
    run("diff", nginx.at(path), path)
    run("edit", nginx.at(path), "--set", "a=b", "--output", tmp_path / "edited.safetensors")
    assert run_json("inspect", tmp_path / "edited.safetensors")["metadata"] == {"a": "b"}
    assert "--output" in failure("edit", nginx.at(path), "--set", "a=b")

    model = tmp_path / "model.onnx"
    shutil.copy(ROOT / "tests/fixtures/model.onnx", model)
    floats = {k: v + 1 for k, v in anyweights.load(model).items() if v.dtype == torch.float32}
    del floats["sparse"]
    write(path, floats)
    run("convert", path, tmp_path / "local.onnx", "--into", model)
    run("convert", nginx.at(path), tmp_path / "remote.onnx", "--into", nginx.at(model))
    written = (tmp_path / "remote.onnx").read_bytes()
    assert written == (tmp_path / "local.onnx").read_bytes() != model.read_bytes()


def test_a_url_is_never_an_output(nginx, tmp_path):
    path = write(tmp_path / "model.pt", weights())
    assert "is a URL" in failure("convert", path, f"{nginx.url}/out.safetensors", cwd=tmp_path)
    with pytest.raises(anyweights.UsageError, match="is a URL"):
        anyweights.save(weights(), "hf://org/model/model.safetensors")
    assert os.listdir(tmp_path) == ["model.pt"]


@pytest.mark.parametrize("under", ["", "/friendly"])
@pytest.mark.parametrize("entry", ["/", "/model.safetensors.index.json"])
def test_a_sharded_folder_converts_with_its_config(nginx, tmp_path, under, entry):
    model = transformers.GPT2Model(transformers.GPT2Config(n_layer=2, n_embd=8, n_head=2))
    model.save_pretrained(tmp_path / "model", max_shard_size="100KB")
    done = run("convert", nginx.at(tmp_path / "model", under) + entry, f"{tmp_path}/out/")
    assert sorted(os.listdir(tmp_path / "out")) == ["config.json", "model.safetensors"]
    assert "cannot be listed" in done.stderr
    copy = transformers.GPT2Model.from_pretrained(tmp_path / "out")
    assert_same(copy.state_dict(), model.state_dict())


def test_models_of_several_files_find_their_neighbours(nginx, tmp_path):
    state = {"w": torch.randn(64, 64), "v": torch.randn(64, 64)}
    path = write(tmp_path / "model.pt", state)
    run("convert", path, tmp_path / "ckpt.index")
    run("convert", path, tmp_path / "m.gguf", "--max-shard-size", "20KB")
    for name in ("ckpt", "ckpt.index", "ckpt.data-00000-of-00001", "m-00002-of-00002.gguf"):
        assert_same(anyweights.load(nginx.at(tmp_path / name)), state)

    with tarfile.open(ROOT / "tests/fixtures/saved-model.tar") as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    folder = next((tmp_path / "unpacked").rglob("saved_model.pb")).parent
    for url in (nginx.at(folder) + "/", nginx.at(folder / "saved_model.pb")):
        assert_same(anyweights.load(url), anyweights.load(folder))


def test_a_scan_refuses_a_folder_that_it_cannot_see_all_of(nginx, tmp_path):
    write(tmp_path / "model.safetensors", weights())
    assert "cannot be listed" in failure("scan", nginx.at(tmp_path / "x")[:-1])


def test_names_need_no_encoding_and_may_have_it(nginx, tmp_path):
    state = weights()
    write(tmp_path / "a é #1 100%.safetensors", state)
    index = {"weight_map": dict.fromkeys(state, "a é #1 100%.safetensors")}
    (tmp_path / "mö del.index.json").write_text(json.dumps(index))
    for name in ("mö del.index.json", "m%C3%B6%20del.index.json?download=true#top"):
        assert_same(anyweights.load(nginx.at(tmp_path / name)), state)


@pytest.mark.parametrize(
    "shard", ["{local}", "../{name}", "{url}", "hf://org/model/x", "%2e%2e/{name}"]
)
def test_a_file_cannot_name_a_local_file_or_a_url(nginx, tmp_path, shard):
    secret = write(tmp_path / "secret.safetensors", weights())
    shard = shard.format(local=secret, name=secret.name, url=nginx.at(secret))
    index = tmp_path / "model" / "model.index.json"
    index.parent.mkdir()
    index.write_text(json.dumps({"weight_map": dict.fromkeys(weights(), shard)}))
    for source in (nginx.at(index), index.name):
        message = failure("inspect", source, cwd=index.parent)
        assert ("is missing" if "%" in shard else "outside of it") in message
    assert {hit.path.split("/")[-1] for hit in nginx.hits() if hit.status < 300} == {index.name}


def test_https_is_verified_and_never_downgraded(nginx, tmp_path, monkeypatch):
    state = layers(1)
    path = write(tmp_path / "model.pt", state)
    assert "not trusted" in failure("inspect", nginx.at(path, secure=True))
    monkeypatch.setenv("SSL_CERT_FILE", str(nginx.certificate))
    assert_same(anyweights.load(nginx.at(path, secure=True)), state)
    assert "plain http" in failure("inspect", nginx.at(path, "/downgrade", secure=True))


def test_a_bundle_of_authorities_may_be_a_folder(nginx, tmp_path, monkeypatch):
    state = {"w": torch.randn(3)}
    (tmp_path / "trusted").mkdir()
    shutil.copy(nginx.certificate, tmp_path / "trusted")
    subprocess.run(["openssl", "rehash", tmp_path / "trusted"], check=True)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "trusted"))
    assert_same(anyweights.load(nginx.at(write(tmp_path / "model.pt", state), secure=True)), state)


def test_a_redirect_is_followed_once(nginx, tmp_path):
    state = layers()
    assert_same(anyweights.load(nginx.at(write(tmp_path / "model.pt", state), "/moved")), state)
    assert [hit.status for hit in nginx.hits()].count(302) == 1


def test_a_server_without_ranges_works_with_a_warning(nginx, tmp_path):
    state, out = layers(), tmp_path / "out.safetensors"
    url = nginx.at(write(tmp_path / "model.pt", state), "/whole")
    assert run("convert", url, out).stderr.count("warning: 127.0.0.1") == 1
    assert_same(safetensors.torch.load_file(out), state)
    assert {hit.status for hit in nginx.hits()} == {200}
    with pytest.warns(RuntimeWarning, match="ignores range requests"):
        assert_same(anyweights.load(url), state)


def test_passwords_and_queries_stay_out_of_what_is_printed(nginx, tmp_path):
    url = nginx.at(write(tmp_path / "model.pt", weights()), "/private")
    other = write(tmp_path / "other.pt", {"x": torch.ones(1)})
    assert "USER:PASSWORD" in failure("inspect", url)
    url = url.replace("://", "://reader:s3cret@") + "?signature=s3cret"
    for status, source in ((0, url), (2, url.replace("model.pt", "gone.pt"))):
        for flags in ([], ["--json"]):
            runs = [
                run(verb, source, *flags, status=status) for verb in ("inspect", "verify", "scan")
            ]
            runs.append(run("diff", source, other, *flags, status=status or 1))
            assert "s3cret" not in "".join(done.stdout + done.stderr for done in runs)
    assert "s3cret" not in repr(anyweights.open(url))
    page = tmp_path / "page.html"
    run("diff", url, url, "--html", page)
    assert "s3cret" not in page.read_text()
    run("inspect", url, "--html", page)
    assert "s3cret" not in page.read_text()
    assert '"verdict":"data only"' in page.read_text()


@pytest.mark.parametrize("entry", ["blk.0.ffn_up.weight", "other"])
def test_the_password_of_an_importance_matrix_is_not_recorded(nginx, tmp_path, entry):
    model = write(tmp_path / "model.pt", {"blk.0.ffn_up.weight": torch.randn(4, 32)})
    matrix, output = tmp_path / "imatrix.dat", tmp_path / "out.gguf"
    figures = struct.pack("<2I32f", 1, 32, *[1] * 32)
    matrix.write_bytes(struct.pack("<2I", 1, len(entry)) + entry.encode() + figures)
    url = nginx.at(matrix, "/private").replace("://", "://reader:s3cret@") + "?signature=s3cret"
    flags = ("--quantize", "Q4_0", "--imatrix", url)
    if entry == "other":
        text = failure("convert", model, output, *flags).encode()
    else:
        run("convert", model, output, *flags)
        text = output.read_bytes()
    assert b"imatrix.dat" in text and b"s3cret" not in text


def test_a_file_that_is_replaced_is_an_error(nginx, tmp_path):
    path = write(tmp_path / "model.safetensors", layers())
    with anyweights.open(nginx.at(path)) as model:
        os.utime(write(path, layers()), (0, 0))
        with pytest.raises(anyweights.CorruptError, match="changed on the server"):
            model["h.4.weight"]
    assert anyweights.diff(nginx.at(path), path).same


def test_an_empty_file_and_a_page_are_named_for_what_they_are(nginx, tmp_path):
    (tmp_path / "empty.pt").touch()
    assert "empty" in failure("inspect", nginx.at(tmp_path / "empty.pt")).replace("empty.pt", "")
    assert "an HTML or XML page" in failure("inspect", f"{nginx.url}/page.html")
