"""`scan` in CI: it fails what runs code, has a way to let the known pass, and warns of the rest."""

import json
import os
import pickle
import urllib.parse

import anyweights
import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from llm.tiny_models import edit_json, make, saved_model, to_gguf
from support import failure, notes_of, run, run_json, saved


class Call:
    def __reduce__(self):
        return os.getpid, ()


def warnings_in(path):
    return {warning["code"]: warning for warning in run_json("scan", path)["warnings"]}


@pytest.fixture
def folder(tmp_path):
    return saved_model(make("llama"), tmp_path / "model")


def test_stable_baselines_keeps_pickles_in_base64(tmp_path):
    from stable_baselines3 import PPO

    agent = PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [4]})
    agent.payload = Call()
    agent.save(tmp_path / "agent.zip")
    results = run_json("scan", tmp_path / "agent.zip", status=1)["results"]
    assert "posix.getpid" in {found["name"] for result in results for found in result["findings"]}


@pytest.mark.parametrize(("optimizer", "status"), [("Custom>Adam", 0), ("Custom>Mine", 1)])
def test_keras_2_calls_its_own_optimizers_custom(tmp_path, optimizer, status):
    layers = [{"class_name": "Dense", "config": {"name": "d", "units": 2}}]
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file.attrs["keras_version"] = "2.13.1"
        model = {"class_name": "Sequential", "config": {"layers": layers}}
        file.attrs["model_config"] = json.dumps(model)
        training = {"optimizer_config": {"class_name": optimizer, "config": {}}}
        file.attrs["training_config"] = json.dumps(training)
        file["model_weights/d/kernel:0"] = np.ones((3, 2), "f4")
    run("scan", tmp_path / "model.h5", status=status)


def test_the_arguments_of_a_trainer_have_ways_to_pass(folder):
    saved(folder, transformers.TrainingArguments(folder, use_cpu=True), "training_args.bin")
    assert "--allow-frameworks" in run("scan", folder, status=1).stderr
    for flags in (
        ["--allow-frameworks"],
        ["--allow", "training_args.bin"],
        ["--allow", "transformers.*", "--allow", "accelerate.*", "--allow", "torch.*"],
    ):
        verdicts = [result["verdict"] for result in run_json("scan", folder, *flags)["results"]]
        assert verdicts == ["data only", "allowed"]


def test_an_allowance_lets_nothing_else_pass(tmp_path):
    path = saved(tmp_path, [torch.nn.Linear(2, 2), Call()], "torch.nn.pt")
    for options in ({"allow_frameworks": True}, {"allow": "torch.*"}):
        (result,) = anyweights.scan(path, **options).results
        assert [finding.name for finding in result.findings] == ["posix.getpid"]
        assert [finding.name for finding in result.allowed] == ["torch.nn.modules.linear.Linear"]
    assert anyweights.scan(path, allow=["torch.*", "posix.getpid"]).ok


def test_an_allowance_that_does_nothing_says_so(folder):
    assert run_json("scan", folder, "--allow", "sklearn.*")["note_codes"] == ["allowance_unused"]


def test_a_folder_with_no_model_may_be_allowed(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    failure("scan", tmp_path)
    assert run_json("scan", tmp_path, "--allow-empty")["results"] == []


def test_code_that_a_config_names_is_a_warning(folder):
    assert warnings_in(folder) == {}
    edit_json(folder / "config.json", auto_map={"AutoModel": "modeling_mine.Mine"})
    assert "modeling_mine.Mine" in warnings_in(folder)["remote_code"]["message"]
    assert [warning.code for warning in anyweights.scan(folder).warnings] == ["remote_code"]


@pytest.mark.parametrize(
    ("template", "reaches"),
    [
        ("{% for m in messages %}{{ m['content'] }}{{ m.role_name }}{% endfor %}", False),
        ("{{ cycler.__init__.__globals__.os.getpid() }}", True),
        ("{{ messages['__class__'] }}", True),
        ("{{ messages | attr('_' ~ '_class_' ~ '_') }}", True),
    ],
)
def test_a_template_that_reaches_for_python_is_a_warning(folder, template, reaches):
    expected = ["template_reaches_python"] * reaches
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    assert list(warnings_in(folder)) == list(warnings_in(to_gguf(folder))) == expected
    edit_json(folder / "tokenizer_config.json", chat_template=None)
    (folder / "chat_template.jinja").write_text(template)
    assert list(warnings_in(folder)) == expected


def test_a_file_in_no_known_format_is_named(folder):
    (folder / "weights.dat").write_bytes(np.linspace(1, 2, 999).tobytes())
    assert "weights.dat" in warnings_in(folder)["files_not_read"]["message"]
    assert "weights.dat" in notes_of("inspect", folder)["files_not_read"]


def test_sarif_has_each_finding_and_warning(tmp_path):
    (tmp_path / "a b#.pkl").write_bytes(pickle.dumps(Call()))
    saved(tmp_path, torch.nn.ReLU())
    safetensors.torch.save_file({"w": torch.ones(1)}, tmp_path / "model.safetensors")
    edit_json(tmp_path / "config.json", auto_map={"AutoModel": "mine.Mine"})
    for _ in ("new", "again"):
        run("scan", ".", "--allow-frameworks", "--sarif", "out.sarif", status=1, cwd=tmp_path)
    (sarif,) = json.loads((tmp_path / "out.sarif").read_text())["runs"]
    found = {}
    for result in sarif["results"]:
        uri = result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
        found[urllib.parse.unquote(urllib.parse.urlparse(uri).path)] = result["level"]
        assert result["ruleId"] in {rule["id"] for rule in sarif["tool"]["driver"]["rules"]}
    assert found == {"a b#.pkl": "error", "model.pt": "note", "config.json": "warning"}


def test_sarif_never_takes_the_place_of_a_model(folder):
    weights = folder / "model.safetensors"
    before = weights.read_bytes()
    assert "no SARIF" in failure("scan", folder, "--sarif", weights)
    assert weights.read_bytes() == before
