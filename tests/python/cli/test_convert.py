"""The output of `convert`: its bytes, and the flags that choose and cast tensors."""

import os

import pytest
import safetensors.torch
import torch
from support import (
    DTYPES,
    assert_same,
    converted,
    failure,
    output_for,
    random_bits,
    run,
    run_json,
    saved,
    weights,
)

FLOATS = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f8_e4m3": torch.float8_e4m3fn,
    "f8_e5m2": torch.float8_e5m2,
    "f8_e4m3fnuz": torch.float8_e4m3fnuz,
    "f8_e5m2fnuz": torch.float8_e5m2fnuz,
    "f8_e8m0": torch.float8_e8m0fnu,
}


def test_writes_the_bytes_of_the_reference(tmp_path):
    state = {str(dtype): random_bits(dtype, 2, 3) for dtype in DTYPES}
    names = ["", "é\u2028/\x7f", '"\\\n\t\b\f\r\x01\x00', "Z", "a", "a.10", "a.9"]
    state |= {name: torch.randn(2) for name in names}
    state |= {"scalar": torch.tensor(1.0), "empty": torch.ones(3, 0)}
    path = saved(tmp_path, state)
    for threads in (1, 7):
        run("convert", path, output_for(path), "--force", "--threads", threads)
        assert output_for(path).read_bytes() == safetensors.torch.save(state, {"format": "pt"})


@pytest.mark.parametrize("metadata", [None, {}, {key: key * 3 for key in "zya\né"}])
def test_safetensors_to_safetensors_changes_no_byte(tmp_path, metadata):
    path = tmp_path / "in.safetensors"
    safetensors.torch.save_file(weights(), path, metadata)
    run("convert", path, output_for(path))
    assert output_for(path).read_bytes() == path.read_bytes()


@pytest.fixture(scope="module")
def awkward_floats(tmp_path_factory):
    """Every narrow number, and wide ones at, just under and just over each point of rounding."""
    state = {}
    for name, dtype in FLOATS.items():
        if dtype.itemsize <= 2:
            codes = torch.arange(256**dtype.itemsize)
            state[name] = codes.to({1: torch.uint8, 2: torch.int16}[dtype.itemsize]).view(dtype)
    steps = torch.arange(2**20, dtype=torch.int64)[:, None] << 12
    state["f32"] = (steps + torch.tensor([-1, 0, 1])).to(torch.int32).view(torch.float32)
    near = state["f32"][::16, 1].double()
    state["f64"] = torch.cat([near, near * (1 + 2**-40), near * (1 - 2**-40), near**2])
    return saved(tmp_path_factory.mktemp("floats"), state), state


@pytest.mark.parametrize("isa", ["baseline", "best"])
@pytest.mark.parametrize("target", FLOATS)
def test_casts_bit_for_bit_as_torch_does(awkward_floats, target, isa):
    path, state = awkward_floats
    found = converted(path, "--dtype", target, env=os.environ | {"ANYWEIGHTS_ISA": isa})
    bits = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[FLOATS[target].itemsize]
    for name, tensor in state.items():
        expected = tensor.to(FLOATS[target])
        nan = expected.double().isnan()
        assert torch.equal(found[name].double().isnan(), nan), name
        assert torch.equal(found[name].view(bits)[~nan], expected.view(bits)[~nan]), name


def test_cast_leaves_other_types_and_counts_overflows(tmp_path):
    big = torch.randn(1_000_000)
    big[::1000] = 1e6
    big[1] = torch.inf
    state = {"big": big, "again": big, "ids": torch.arange(3), "turned": torch.randn(900, 800).t()}
    path = saved(tmp_path, state)
    report = run_json("convert", path, output_for(path), "--dtype", "f16")
    assert report["overflows"] == {"big": 1000}
    warning = run("convert", path, output_for(path), "--dtype", "fp16", "--force").stderr
    assert "1,000 values overflowed F16" in warning
    expected = {name: t.half() if t.is_floating_point() else t for name, t in state.items()}
    assert_same(safetensors.torch.load_file(output_for(path)), expected)


def test_root_select_exclude_and_rename_apply_in_that_order(tmp_path):
    inner = {f"module.layer{i}.{kind}": torch.randn(2) for i in range(3) for kind in ("w", "b")}
    path = saved(tmp_path, {"net": inner, "network": {"x": torch.ones(1)}})
    found = converted(
        path,
        *("--root", "net", "--select", "*.w", "--select", "*[0].b", "--exclude", "*1*"),
        *("--rename", r"^module\.=", "--rename", r"layer(\d)=h.\1", "--rename", r"\.(b)$=.$1ias"),
    )
    names = {"h.0.w": "layer0.w", "h.0.bias": "layer0.b", "h.2.w": "layer2.w"}
    assert_same(found, {new: inner[f"module.{old}"] for new, old in names.items()})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--root", "model"], "no tensors under 'model'"),
        (["--select", "fc"], "matches 'fc'"),
        (["--rename", "weight|bias=x"], "would both be renamed to 'fc.x'"),
        (["--rename", "(=x"], "cannot rename"),
        (["--rename", "steps"], "has no '='"),
        (["--rename", "steps=__metadata__"], "cannot be named"),
        (["--dtype", "int8"], "cannot cast to I8"),
        (["--dtype", "f17"], "is not a dtype"),
        (["--tied", "never"], "copy or once"),
        (["--max-shard-size", "big"], "is not a size"),
        (["--to", "torchscript"], "not a format that this version writes"),
        (["--limit", "speed=1"], "no limit named"),
        (["--colour"], "--help"),
    ],
)
def test_mistaken_flags_write_nothing(tmp_path, flags, message):
    path = saved(tmp_path, weights())
    assert message in failure("convert", path, output_for(path), *flags)
    assert not output_for(path).exists()


def test_the_output_name_picks_the_format(tmp_path):
    path = saved(tmp_path, weights())
    assert "cannot tell the format" in failure("convert", path, tmp_path / "out")
    assert "cannot be written" in failure("convert", path, tmp_path / "out.onnx")
    run("convert", path, tmp_path / "out", "--to", "safetensors")
    assert run_json("inspect", tmp_path / "out")["format"] == "safetensors"


def test_dry_run_gives_the_size_and_writes_nothing(tmp_path):
    path = saved(tmp_path, weights())
    planned = run_json("convert", path, output_for(path), "--dry-run")["files"]
    assert not output_for(path).exists()
    run("convert", path, output_for(path))
    assert planned == [{"path": str(output_for(path)), "bytes": output_for(path).stat().st_size}]
