"""hf://, against a hub on loopback that huggingface_hub reads too."""

import json
import os
import pickle
from pathlib import Path

import anyweights
import huggingface_hub
import pytest
import safetensors.torch
import tokenizers
import torch
import transformers
from scripted import Reply, part_of
from small_hub import Hub, refusal
from support import assert_same, failure, loaded_among_others, run, run_json

from bench.nginx import free_port

MODEL = "hf://org/model"
TOKEN = "hf_s3cret"


@pytest.fixture
def hub(nginx, monkeypatch):
    with Hub(nginx) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        yield hub


def published(hub, folder, branch="main"):
    """Pushes a new sharded model, and returns its weights."""
    sizes = {"hidden_size": 64, "intermediate_size": 1024, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=256, num_hidden_layers=2, **sizes)
    model = transformers.LlamaForCausalLM(config)
    model.save_pretrained(folder, max_shard_size="600KB")
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {letter: i for i, letter in enumerate([*letters[:255], "ab"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("a", "b")]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    hub.push(folder, branch)
    return model.state_dict()


@pytest.fixture
def state(hub, tmp_path):
    return published(hub, tmp_path / "model")


def downloaded(hub, **options):
    options = {"cache_dir": Path(os.environ["HF_HOME"]) / "hub", "token": False} | options
    return Path(huggingface_hub.snapshot_download("org/model", endpoint=hub.url, **options))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_repository_is_what_the_hubs_own_library_downloads(hub, state, tmp_path):
    snapshot = downloaded(hub, cache_dir=tmp_path / "elsewhere")
    shards = [safetensors.torch.load_file(path) for path in snapshot.glob("*.safetensors")]
    assert len(shards) > 2
    assert_same(anyweights.load(MODEL), {k: v for shard in shards for k, v in shard.items()})
    assert_same(anyweights.load(f"{MODEL}/model.safetensors.index.json"), state)
    run("convert", MODEL, f"{tmp_path}/ours/")
    run("convert", snapshot, f"{tmp_path}/theirs/")
    assert contents(tmp_path / "ours") == contents(tmp_path / "theirs")
    assert "tokenizer.json" in contents(tmp_path / "ours")
    assert not Path(os.environ["HF_HOME"]).exists()


def test_a_repository_quantizes_as_its_folder_does(hub, state, tmp_path):
    for source, name in ((f"{MODEL}@main", "remote.gguf"), (tmp_path / "model", "local.gguf")):
        run("convert", source, tmp_path / name, "--quantize", "Q8_0")
    assert (tmp_path / "remote.gguf").read_bytes() == (tmp_path / "local.gguf").read_bytes()


def test_revisions_files_and_folders(hub, state, tmp_path):
    first = hub.branches["main"]
    nested = {"w": torch.randn(3)}
    (tmp_path / "next/text encoder").mkdir(parents=True)
    safetensors.torch.save_file(nested, tmp_path / "next/text encoder/a#b.safetensors")
    newer = published(hub, tmp_path / "next", "refs/pr/7")
    assert_same(loaded_among_others(f"{MODEL}@refs/pr/7"), newer)
    assert_same(anyweights.load(f"hf://models/org/model@{first}/"), state)
    for path in ("text encoder", "text encoder/", "text encoder/a#b.safetensors"):
        assert_same(anyweights.load(f"{MODEL}@refs%2Fpr%2F7/{path}"), nested)


def test_a_push_in_the_middle_changes_nothing(hub, state, tmp_path):
    (tmp_path / "next").mkdir()
    (tmp_path / "next/config.json").write_text("{}")
    later = hub.push(tmp_path / "next", "later")
    hub.meddle = lambda *_: hub.branches.update(main=later)
    run("convert", MODEL, f"{tmp_path}/out/")
    assert_same(anyweights.load(tmp_path / "out"), state)
    assert contents(tmp_path / "out")["config.json"] == contents(tmp_path / "model")["config.json"]
    assert "holds no model" in failure("inspect", MODEL)


def test_scan_reads_every_file_of_a_repository(hub, state, tmp_path):
    (tmp_path / "model/deep/down").mkdir(parents=True)
    (tmp_path / "model/deep/down/notes.txt").write_bytes(b"cposix\nsystem\n(Vtrue\ntR.")
    (tmp_path / "model/plain.pkl").write_bytes(pickle.dumps([1]))
    hub.push(tmp_path / "model")
    local = json.dumps(run_json("scan", tmp_path / "model", status=1))
    assert "posix.system" in local
    assert json.dumps(run_json("scan", MODEL, status=1)) == local.replace(
        f"{tmp_path}/model", MODEL
    )


def test_files_in_the_cache_are_not_fetched(hub, state, tmp_path, nginx):
    downloaded(hub)
    (tmp_path / "model/README.md").write_text("A later commit, with the same weights.")
    for _ in range(2):
        nginx.hits()
        assert_same(anyweights.load(MODEL), state)
        assert nginx.hits() == []
        hub.push(tmp_path / "model")
    newer = published(hub, tmp_path / "model")
    assert_same(anyweights.load(MODEL), newer)


def test_a_cached_file_that_is_cut_short_is_fetched(hub, state):
    os.truncate(next(downloaded(hub).glob("*.safetensors")), 100)
    assert_same(anyweights.load(MODEL), state)


def test_offline_only_the_cache_is_read(hub, state, monkeypatch):
    downloaded(hub)
    hub.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert_same(anyweights.load(MODEL), state)
    for source in (f"{MODEL}@v2", f"{MODEL}/other.pt", f"{hub.url}/org/model/resolve/main/x.pt"):
        assert "HF_HUB_OFFLINE is set" in failure("inspect", source)
    assert hub.requests == []


def test_the_cache_stands_in_for_a_hub_that_is_down_or_wants_a_login(hub, state, monkeypatch):
    downloaded(hub)
    hub.token = TOKEN
    with pytest.warns(RuntimeWarning, match="401.*may be older"):
        assert_same(anyweights.load(MODEL), state)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    with pytest.warns(RuntimeWarning, match="may be older"):
        assert_same(anyweights.load(MODEL), state)


def test_part_of_a_snapshot_does_not_pass_for_the_repository(hub, state, tmp_path, monkeypatch):
    adapter = {"lora_A": torch.ones(2)}
    safetensors.torch.save_file(adapter, tmp_path / "model/adapter_model.safetensors")
    hub.push(tmp_path / "model")
    downloaded(hub, allow_patterns="adapter*")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "the cache has only other files" in failure("inspect", MODEL)
    assert_same(anyweights.load(f"{MODEL}/adapter_model.safetensors"), adapter)
    downloaded(hub, ignore_patterns="tokenizer.json")
    assert_same(loaded_among_others(MODEL), state)
    assert "tokenizer.json" in failure("convert", MODEL, f"{tmp_path}/out/")


@pytest.mark.parametrize("home", ["$PLACE/hf-home", "${PLACE}/hf-home"])
def test_variables_in_the_path_of_the_cache_are_expanded(hub, state, tmp_path, monkeypatch, home):
    downloaded(hub)
    for name, value in {"PLACE": tmp_path, "HF_HOME": home, "HF_HUB_OFFLINE": 1}.items():
        monkeypatch.setenv(name, str(value))
    assert_same(anyweights.load(MODEL), state)


def test_replicas_may_tag_the_file_of_a_commit_differently(hub, state):
    def replica(request, reply):
        if reply.status == 302:
            reply = part_of(
                hub.commits[hub.branches["main"]][Path(request.path).name], request.range
            )
            reply.headers["ETag"] = f'"{request.number}"'
        return reply

    hub.meddle = replica
    assert_same(anyweights.load(MODEL), state)


def test_the_address_of_a_page_on_a_mirror_opens(hub, state):
    for page in ("tree/main", "blob/main/model.safetensors.index.json"):
        assert_same(anyweights.load(f"{hub.url}/org/model/{page}"), state)


@pytest.mark.parametrize("place", ["HF_TOKEN", "HF_HOME", "HF_TOKEN_PATH"])
def test_the_token_goes_to_the_hub_alone(hub, state, nginx, tmp_path, monkeypatch, place):
    hub.token = TOKEN
    assert "hf auth login" in failure("inspect", MODEL)
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n")
    values = {"HF_TOKEN": TOKEN, "HF_HOME": tmp_path, "HF_TOKEN_PATH": tmp_path / "token"}
    monkeypatch.setenv(place, str(values[place]))
    assert_same(anyweights.load(MODEL), state)
    run("verify", f"{hub.url}/org/model/resolve/main/model.safetensors.index.json")
    run("verify", nginx.at(tmp_path / "model") + "/")
    assert {hit.authorization for hit in nginx.hits()} == {""}
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    assert "401" in failure("inspect", MODEL)


def test_another_host_cannot_borrow_the_token(hub, state, server, monkeypatch):
    hub.token = TOKEN
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    target = f"{hub.url}/org/model/resolve/main/config.json"
    server.meddle = lambda *_: Reply(302, {"Location": target})
    assert "401" in failure("inspect", f"{server.url}/model.pt")
    assert not any("authorization" in seen.headers for seen in server.requests + hub.requests)


def test_no_message_has_the_token_or_a_signature(hub, state, nginx, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    for blob in nginx.root.glob("?" * 64):
        blob.unlink()
    message = failure("inspect", MODEL)
    assert "404" in message
    assert "SIGNED" not in message
    hub.meddle = lambda *_: Reply(401, {"X-Error-Message": f"{TOKEN} has expired"})
    message = failure("inspect", MODEL)
    assert "*** has expired" in message
    assert "renew your token" in message


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("hf://org/other", "If the repository is private"),
        (f"{MODEL}@nope", "check the branch, tag or commit"),
        (f"{MODEL}/model.pt", "It holds 'config.json'"),
        ("hf://buckets/org/model/a.pt", "only its repositories"),
        ("hf://model", "hf://OWNER/NAME"),
        (f"{MODEL}/../other", "hf://OWNER/NAME"),
        (f"{MODEL}@..%2F..", "hf://OWNER/NAME"),
    ],
)
def test_a_wrong_address_says_what_to_check(hub, state, source, advice):
    assert advice in failure("inspect", source)


def test_a_gated_repository_says_to_accept_its_terms(hub, state):
    hub.meddle = lambda request, _: refusal(403, "GatedRepo") if "resolve" in request.path else None
    assert "Accept its terms" in failure("inspect", MODEL)


def test_questions_to_the_hub_are_tried_again(hub, state):
    def meddle(request, reply):
        reply.cut_after = 10 if request.number == 2 else None
        return Reply(503) if request.number == 0 else None

    hub.meddle = meddle
    assert_same(anyweights.load(MODEL), state)


def test_the_hub_cannot_name_a_local_file(hub, state, tmp_path):
    secret = tmp_path / "secret.safetensors"
    safetensors.torch.save_file({"secret": torch.ones(1)}, secret)
    downloaded(hub)
    entry = {"type": "file", "path": "model.safetensors", "size": secret.stat().st_size}
    lies = [
        ("revision", {"sha": "../../../.."}, "does not answer as a hub does"),
        ("tree", [entry | {"path": "../../../../../secret.safetensors"}], "lies outside"),
        ("tree", [entry | {"path": str(secret)}], "lies outside"),
        ("tree", [entry | {"oid": "../../../../secret.safetensors"}], "answered 404"),
    ]
    for action, answer, cause in lies:
        lie = Reply(200, body=json.dumps(answer).encode())
        hub.meddle = lambda request, _, action=action, lie=lie: action in request.path and lie
        assert cause in failure("inspect", MODEL)


def test_a_file_of_another_size_than_its_commit_lists_is_an_error(hub, state, nginx):
    for blob in nginx.root.glob("?" * 64):
        blob.write_bytes(blob.read_bytes() + b" ")
    assert "changed on the server" in failure("inspect", MODEL)


def test_a_base_an_adapter_and_the_models_of_a_recipe_may_be_on_the_hub(hub, state, tmp_path):
    import peft

    model = transformers.LlamaForCausalLM.from_pretrained(tmp_path / "model")
    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    peft.get_peft_model(model, config).save_pretrained(tmp_path / "adapter")
    hub.push(tmp_path / "adapter", "tuned")
    expected = anyweights.load(tmp_path / "model", lora=f"{tmp_path}/adapter:0.5")
    assert not torch.equal(*(t["model.layers.0.mlp.up_proj.weight"] for t in (expected, state)))
    run("convert", MODEL, f"{tmp_path}/out/", "--lora", f"{MODEL}@tuned:0.5")
    assert_same(anyweights.load(tmp_path / "out"), expected)

    recipe = "models: [{model: org/model}, {model: org/model+org/model@tuned}]\n"
    (tmp_path / "r.yml").write_text(recipe + "merge_method: linear\nparameters: {weight: 1}")
    run("merge", tmp_path / "r.yml", "--output", f"{tmp_path}/mean/")
    run("diff", tmp_path / "mean", tmp_path / "out", "--atol", "1e-6")
