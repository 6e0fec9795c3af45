"""The file itself, against the gguf package and llama.cpp's tools."""

import anyweights
import gguf
import numpy as np
import pytest
import safetensors.numpy
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value
from llama_cpp import evaluate, llama, tensors_of, values_of, write_gguf
from support import failure, run, run_json
from tiny_models import TEXT, make, saved_model, to_gguf

VALUES = {
    Value.UINT8: 200, Value.INT8: -100, Value.UINT16: 60000, Value.INT16: -30000,
    Value.UINT32: 2**32 - 1, Value.INT32: -(2**31), Value.UINT64: 2**64 - 1, Value.INT64: -(2**63),
    Value.FLOAT32: 0.25, Value.FLOAT64: 0.1, Value.BOOL: True, Value.STRING: "né\x1b[2J",
}  # fmt: skip
PLAIN = {
    name: np.arange(-3, 12).reshape(3, 5).astype(name)
    for name in ("float16", "float32", "float64", "int8", "int16", "int32", "int64")
}
DECODABLE = [kind for kind in gguf.quants._type_traits if kind != Type.BF16]


def everything(writer):
    for kind, value in VALUES.items():
        writer.add_key_value(kind.name, value, kind)
        writer.add_key_value(f"{kind.name}s", [value, value], Value.ARRAY, kind)
    writer.add_array("nested", [[1, 2], [3]])
    for name, array in PLAIN.items():
        writer.add_tensor(name, array.copy())


@pytest.mark.parametrize("form", ["v3", "v2", "big-endian"])
def test_typed_metadata_and_plain_tensors(form, tmp_path):
    order = gguf.GGUFEndian.BIG if form == "big-endian" else gguf.GGUFEndian.LITTLE
    path = write_gguf(tmp_path / "model.gguf", everything, endianess=order)
    if form == "v2":
        path.write_bytes(b"GGUF\x02" + path.read_bytes()[5:])
    expected = {"general.architecture": "test", "nested": [[1, 2], [3]]}
    for kind, value in VALUES.items():
        expected |= {kind.name: value, f"{kind.name}s": [value, value]}
    assert run_json("inspect", path)["metadata"] == expected
    assert "\x1b" not in run("inspect", path, "--all").stdout
    with anyweights.open(path, "numpy") as model:
        assert model.metadata == expected and model.metadata["BOOL"] is True
        np.testing.assert_equal(dict(model), PLAIN)

    run("convert", path, tmp_path / "copy.gguf")
    usual = write_gguf(tmp_path / "usual.gguf", everything)
    assert (tmp_path / "copy.gguf").read_bytes() == usual.read_bytes()


def test_alignment_is_followed_and_kept(tmp_path):
    def fill(writer):
        writer.add_custom_alignment(256)
        everything(writer)

    path = write_gguf(tmp_path / "model.gguf", fill)
    run("convert", path, tmp_path / "copy.gguf")
    assert (tmp_path / "copy.gguf").read_bytes() == path.read_bytes()
    run("convert", path, tmp_path / "part.gguf", "--max-shard-size", 100)
    assert run_json("diff", path, next(tmp_path.glob("part-00001-*")))["same"]


def random_blocks(kind, rows=5):
    shape = gguf.quant_shape_to_byte_shape((rows, 512), kind)
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", DECODABLE, ids=lambda kind: kind.name)
def test_every_block_type_decodes_as_in_the_gguf_package(kind, tmp_path):
    blocks = random_blocks(kind, 200)
    path = write_gguf(tmp_path / "a.gguf", lambda w: w.add_tensor("w", blocks, raw_dtype=kind))
    expected = gguf.dequantize(blocks, kind)
    run("convert", path, tmp_path / "a.safetensors")
    np.testing.assert_array_equal(
        safetensors.numpy.load_file(tmp_path / "a.safetensors")["w"], expected, strict=True
    )
    assert run_json("diff", path, tmp_path / "a.safetensors")["tensors"][0]["dtype"] == kind.name
    with anyweights.open(path, "numpy") as model:
        assert (model.info("w").dtype, model.info("w").nbytes) == (kind.name, blocks.size)
        np.testing.assert_array_equal(model.slice("w")[3:9, 7:300], expected[3:9, 7:300])


@pytest.mark.parametrize(
    ("kind", "words"), [(Type.Q8_0, [0]), (Type.Q4_K, [0, 2]), (Type.Q6_K, [208])]
)
def test_scales_within_big_endian_blocks(kind, words, tmp_path):
    blocks = random_blocks(kind)
    swapped = blocks.reshape(-1, gguf.GGML_QUANT_SIZES[kind][1]).copy()
    for at in words:
        swapped[:, [at, at + 1]] = swapped[:, [at + 1, at]]
    path = write_gguf(
        tmp_path / "big.gguf",
        lambda writer: writer.add_tensor("w", swapped.reshape(blocks.shape), raw_dtype=kind),
        endianess=gguf.GGUFEndian.BIG,
    )
    run("convert", path, tmp_path / "little.gguf")
    assert np.array_equal(tensors_of(tmp_path / "little.gguf")["w"].data, blocks)


def test_block_types_take_the_dtype_that_is_asked_for(tmp_path):
    path = to_gguf(saved_model(make("llama"), tmp_path / "model"), "--quantize", "Q8_0")
    run("convert", path, tmp_path / "out.safetensors", "--dtype", "f16")
    found = safetensors.numpy.load_file(tmp_path / "out.safetensors")
    expected = {name: values_of(t).astype(np.float16) for name, t in tensors_of(path).items()}
    np.testing.assert_equal(found, expected)


def test_an_unknown_type_hides_nothing_else(tmp_path):
    path = write_gguf(tmp_path / "model.gguf", everything)
    field = tensors_of(path)["int16"].field
    at = field.offset + sum(part.nbytes for part in field.parts[:4])
    data = bytearray(path.read_bytes())
    data[at] = 199
    path.write_bytes(data)
    listed = {tensor["name"]: tensor for tensor in run_json("inspect", path)["tensors"]}
    assert listed["int16"]["shape"] == [3, 5] and "199" in listed["int16"]["unreadable"]
    assert "int16" in failure("convert", path, tmp_path / "out.safetensors")
    assert np.array_equal(anyweights.open(path, "numpy")["int32"], PLAIN["int32"])


def test_llama_cpp_runs_our_splits_and_we_read_its(tmp_path):
    whole = to_gguf(saved_model(make("llama"), tmp_path / "model"))
    run("convert", whole, tmp_path / "ours/m.gguf", "--max-shard-size", "100kB")
    ours = sorted((tmp_path / "ours").iterdir())
    assert len(ours) > 3
    assert np.array_equal(evaluate(ours[0], TEXT)[1], evaluate(whole, TEXT)[1])

    (tmp_path / "theirs").mkdir()
    llama("gguf-split", "--split-max-tensors", 5, whole, tmp_path / "theirs/m")
    theirs = sorted((tmp_path / "theirs").iterdir())
    for path in (theirs[0], theirs[2], tmp_path / "theirs", ours[0]):
        run("convert", path, tmp_path / "joined.gguf", "--force")
        assert (tmp_path / "joined.gguf").read_bytes() == whole.read_bytes()

    theirs[1].unlink()
    assert theirs[1].name in failure("inspect", theirs[0])
    assert theirs[1].name in run("verify", theirs[0], status=1).stdout
    assert "one of 5 parts" in failure("inspect", theirs[0].rename(tmp_path / "alone.gguf"))


def test_a_cut_file_says_how_much_is_whole(tmp_path):
    path = write_gguf(tmp_path / "model.gguf", everything)
    path.write_bytes(path.read_bytes()[:-40])
    message = failure("inspect", path)
    assert "cut short" in message and "6 of 7 tensors are whole" in message


@pytest.mark.parametrize(
    ("tensors", "named"),
    [
        ({"x" * 64: np.ones(2, np.float32)}, "--rename"),
        ({"w": np.ones([1] * 5, np.float32)}, "dimensions"),
        ({"w": np.ones(2, bool)}, "BOOL"),
    ],
)
def test_what_ggml_would_refuse_is_not_written(tensors, named, tmp_path):
    safetensors.numpy.save_file(tensors, tmp_path / "in.safetensors")
    assert named in failure("convert", tmp_path / "in.safetensors", tmp_path / "out.gguf")


def test_an_unknown_architecture_has_no_way_back(tmp_path):
    path = write_gguf(tmp_path / "model.gguf", everything, "rwkv7")
    assert "rwkv7" in failure("convert", path, f"{tmp_path}/back/")
