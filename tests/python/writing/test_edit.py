"""`edit`, with the reference libraries as readers."""

import resource

import anyweights
import gguf
import numpy as np
import pytest
import safetensors.torch
import torch
from support import assert_same, failure, run, run_json, saved, weights


def parts_of(path):
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    return start, content[start:]


@pytest.fixture
def large(tmp_path):
    state = weights() | {"large": torch.randn(700, 1000)}
    safetensors.torch.save_file(state, tmp_path / "a.safetensors", {"old": "1"})
    return tmp_path / "a.safetensors"


def test_safetensors_keeps_its_data_and_its_place_within_a_block(large):
    before, (start, data) = large.read_bytes(), parts_of(large)
    large.chmod(0o640)
    report = run_json("edit", large, "--set", "a:b=x=é", "--set", "n=5", "--unset", "old")
    assert (report["set"], report["removed"]) == ({"a:b": "x=é", "n": "5"}, ["old"])
    with safetensors.safe_open(large, "pt") as file:
        assert file.metadata() == {"a:b": "x=é", "n": "5"}
    assert (parts_of(large)[0] % 4096, parts_of(large)[1]) == (start % 4096, data)
    assert large.stat().st_mode & 0o777 == 0o640

    assert anyweights.edit(large, {"old": "1"}, ["a:b", "n"]).set == ["old"]
    assert large.read_bytes() == before


def test_state_and_checksums_outlive_an_edit(tmp_path):
    state = {"m": weights(), "epoch": 1}
    anyweights.save(state, path := tmp_path / "a.safetensors", checksum=True)
    run("edit", path, "--set", "k=v")
    assert_same(anyweights.load(path, verify=True)["m"], state["m"])


def test_an_edit_that_fails_midway_leaves_the_old_file(large):
    before = large.read_bytes()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    assert "cannot write" in failure("edit", large, "--set", "a=b", preexec_fn=limit)
    run("edit", large, "--set", "a=b", "--dry-run")
    assert (large.read_bytes(), list(large.parent.iterdir())) == (before, [large])


@pytest.fixture
def model(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "llama")
    writer.add_custom_alignment(64)
    writer.add_context_length(2048)
    writer.add_token_list(["a", "b"])
    writer.add_tensor("w" * 70, np.arange(5, dtype=np.float32))
    writer.add_tensor("q", np.arange(34, dtype=np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return tmp_path / "a.gguf"


def fields_of(path):
    fields = gguf.GGUFReader(path).fields.values()
    return {field.name: (field.types[-1].name, field.contents()) for field in fields}


def tensors_of(path):
    return [(t.name, t.tensor_type, t.data.tobytes()) for t in gguf.GGUFReader(path).tensors]


def test_gguf_values_keep_get_or_are_given_their_types(tmp_path, model):
    template = "{% for m in messages %}\r\n{{ m }}é{% endfor %}\n"
    (tmp_path / "t.jinja").write_bytes(template.encode("utf-8-sig"))
    settings = {
        "llama.context_length=8192": ("UINT32", 8192),
        "general.version=2": ("STRING", "2"),
        "new.count=7": ("UINT32", 7),
        "new.negative=-7": ("INT32", -7),
        "new.real=0.5": ("FLOAT32", 0.5),
        "new.flag=true": ("BOOL", True),
        "new.text=hello": ("STRING", "hello"),
        'new.texts=["x"]': ("STRING", ["x"]),
        "new.wide:u64=18446744073709551615": ("UINT64", 2**64 - 1),
        "new.small:i8[]=[-128, 127]": ("INT8", [-128, 127]),
    }
    out = tmp_path / "out.gguf"
    flags = [f"--set={setting}" for setting in settings]
    flags += ["--set-file", f"tokenizer.chat_template={tmp_path}/t.jinja"]
    run("edit", model, *flags, "--unset", "tokenizer.ggml.tokens", "--output", out)
    fields = fields_of(out)
    for setting, expected in settings.items():
        assert fields[setting.split("=")[0].split(":")[0]] == expected
    assert fields["tokenizer.chat_template"] == ("STRING", template)
    assert "tokenizer.ggml.tokens" not in fields
    assert tensors_of(out) == tensors_of(model)


def test_gguf_from_python(model):
    before = model.read_bytes()
    anyweights.edit(model, {"a": "7", "b": [1.5], "c": 7}, types={"c": "u16"})
    found = [fields_of(model)[key] for key in "abc"]
    assert found == [("STRING", "7"), ("FLOAT32", [1.5]), ("UINT16", 7)]
    anyweights.edit(model, unset=["a", "b", "c"])
    assert model.read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set=llama.context_length=many"], "is u32"),
        (["--set=llama.context_length=4294967296"], "is u32"),
        (["--set=llama.context_length=-1"], "is u32"),
        (["--set=tokenizer.ggml.tokens=a"], "is str[]"),
        (["--set=a:f32=1e60"], "is f32"),
        (["--set=general.alignment=32"], "where the tensors lie"),
        (["--set=a"], "has no '='"),
        (["--set-file=a=missing"], "missing"),
        ([], "nothing to change"),
    ],
)
def test_a_bad_setting_changes_nothing(model, flags, message):
    before = model.read_bytes()
    assert message in failure("edit", model, *flags, cwd=model.parent)
    assert model.read_bytes() == before


def test_what_cannot_be_edited_says_so(tmp_path, large):
    assert "only text" in failure("edit", large, "--set=a:u32=1")
    assert "cannot be edited" in failure("edit", saved(tmp_path, weights()), "--set=a=b")
    large.write_bytes(large.read_bytes()[:-1])
    assert "cut short" in failure("edit", large, "--set=a=b")
