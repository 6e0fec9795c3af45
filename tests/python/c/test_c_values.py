"""The C library gives the values that the frameworks do."""

import ctypes
import os
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch
from c_library import (
    Entry,
    Failure,
    String,
    c,
    got,
    mapped,
    note_codes,
    opened,
    options_of,
    read,
    shape_of,
    tensors_of,
)
from support import DTYPES, assert_same, python, random_bits, raw, saved


def name_of(dtype):
    return str(dtype).removeprefix("torch.").encode()


def read_as(tensor, dtype):
    out = torch.empty(shape_of(tensor), dtype=dtype)
    losses = (ctypes.c_uint64 * 2)()
    c.tensor_read_as(tensor, name_of(dtype), None, out.data_ptr(), out.nbytes, losses)
    return out


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_every_dtype_is_read_and_mapped_as_torch_saved_it(tmp_path):
    state = {str(dtype): random_bits(dtype, 3, 4) for dtype in DTYPES}
    state["transposed"] = torch.randn(5, 7).T
    tensors = tensors_of(opened(saved(tmp_path, state)))
    assert list(tensors) == list(state)
    for name, tensor in tensors.items():
        assert read(tensor) == mapped(tensor) == raw(state[name]), name


@pytest.mark.parametrize(
    "target", [torch.float32, torch.float16, torch.bfloat16, torch.float8_e5m2]
)
def test_casts_round_as_torch_does(tmp_path, target):
    values = torch.randn(300, 1000) * 10
    sources = (torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn)
    state = {str(dtype): values.to(dtype) for dtype in sources}
    tensors = tensors_of(opened(saved(tmp_path, state)))
    found = {name: read_as(tensor, target) for name, tensor in tensors.items()}
    assert_same(found, {name: tensor.to(target) for name, tensor in state.items()})


def test_a_slice_is_that_of_numpy(tmp_path):
    values = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6)
    np.savez_compressed(tmp_path / "a.npz", w=values)
    ranges = (ctypes.c_int64 * 9)(1, 2, 2, 4, 3, -2, 2, 3, 1)
    part = got(c.tensor_slice, tensors_of(opened(tmp_path / "a.npz"))["w"], ranges, 3)
    expected = values[1::2, ::-2, 2:5]
    assert (shape_of(part), read(part)) == (expected.shape, expected.tobytes())


@pytest.mark.parametrize("name", ["Q4_0", "Q5_1", "Q8_0", "TQ2_0"])
def test_blocks_are_dequantized_as_gguf_does(tmp_path, name):
    kind = gguf.GGMLQuantizationType[name]
    blocks = gguf.quantize(torch.randn(3, 256).numpy(), kind)
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    writer.add_tensor("w", blocks, raw_dtype=kind)
    finish(writer)
    tensor = tensors_of(opened(tmp_path / "model.gguf"))["w"]
    assert (str(c.tensor_dtype(tensor)), read(tensor)) == (name, blocks.tobytes())
    expected = torch.from_numpy(gguf.dequantize(blocks, kind))
    for dtype in (torch.float32, torch.bfloat16):
        assert torch.equal(read_as(tensor, dtype), expected.to(dtype))


def test_a_true_shape_is_kept_through_a_rename(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "sd1")
    writer.add_array("comfy.gguf.orig_shape.conv", [8, 4, 4, 4])
    writer.add_tensor("conv", torch.randn(2, 256).numpy())
    finish(writer)
    assert shape_of(tensors_of(opened(tmp_path / "model.gguf"))["conv"]) == (8, 4, 4, 4)
    renamed = tensors_of(opened(tmp_path / "model.gguf", rename="conv=other"))
    assert shape_of(renamed["other"]) == (8, 4, 4, 4)


def test_metadata_is_exact_or_an_error(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    writer.add_uint64("most", 2**64 - 1)
    writer.add_int8("negative", -3)
    writer.add_bool("flag", True)
    writer.add_token_list([b"\xff", b"a\0b"])
    finish(writer)
    model = opened(tmp_path / "model.gguf")

    def item(key, function, kind, index=0):
        value = got(c.model_find_metadata, model, key, kind=Entry).value
        return got(function, value, index, kind=kind)

    assert item(b"most", c.value_uint64, ctypes.c_uint64).value == 2**64 - 1
    assert item(b"negative", c.value_int64, ctypes.c_int64).value == -3
    assert item(b"flag", c.value_int64, ctypes.c_int64).value == 1
    tokens = [bytes(item(b"tokenizer.ggml.tokens", c.value_text, String, i)) for i in range(2)]
    assert tokens == [b"\xff", b"a\0b"]
    for key, function in ((b"most", c.value_int64), (b"negative", c.value_uint64)):
        with pytest.raises(Failure, match="out_of_range"):
            item(key, function, ctypes.c_int64)


def test_fp8_codes_are_not_taken_for_their_weights(tmp_path):
    codes, scale = torch.randn(4, 8).to(torch.float8_e4m3fn), torch.tensor([0.25])
    state = {"fc.weight": codes, "fc.weight_scale": scale}
    safetensors.torch.save_file(state, tmp_path / "model.safetensors")
    config = tmp_path / "config.json"
    config.write_text('{"dtype": "float32", "quantization_config": {"quant_method": "fp8"}}')

    for settings in ({}, {"select": "fc.weight"}):
        model = opened(tmp_path, **settings)
        assert "scales_not_applied" in note_codes(model)
        tensor = tensors_of(model)["fc.weight"]
        assert read(tensor) == raw(codes)
        for each in (tensor, got(c.tensor_slice, tensor, (ctypes.c_int64 * 3)(0, 1, 1), 1)):
            with pytest.raises(Failure, match="scales_not_applied"):
                read_as(each, torch.float32)
    assert read_as(tensors_of(opened(tmp_path))["fc.weight_scale"], torch.float64) == 0.25

    model = opened(tmp_path, dequantize=True)
    assert "scales_not_applied" not in note_codes(model)
    found = {name: read_as(tensor, torch.float32) for name, tensor in tensors_of(model).items()}
    assert_same(found, {"fc.weight": codes.float() * scale})

    config.write_text('{"quantization_config": {"quant_method": "novel"}}')
    model = opened(tmp_path)
    assert "unknown_scheme" in note_codes(model)
    with pytest.raises(Failure, match="scales_not_applied"):
        read_as(tensors_of(model)["fc.weight"], torch.float32)


def test_an_adapter_is_merged_as_the_model_opens(tmp_path):
    weight, down, up = torch.randn(6, 8), torch.randn(2, 8), torch.randn(6, 2)
    base = saved(tmp_path, {"fc.weight": weight})
    lora = tmp_path / "lora.safetensors"
    state = {"fc.lora_down.weight": down, "fc.lora_up.weight": up, "fc.alpha": torch.tensor(2.0)}
    safetensors.torch.save_file(state, lora)
    merged = tensors_of(opened(base, lora=f"{lora}:0.5"))["fc.weight"]
    torch.testing.assert_close(read_as(merged, torch.float32), weight + 0.5 * up @ down)


def test_a_meta_tensor_has_no_values_to_give(tmp_path):
    tensor = tensors_of(opened(saved(tmp_path, {"w": torch.empty(3, device="meta")})))["w"]
    assert not c.tensor_has_values(tensor)
    for way in (read, mapped):
        with pytest.raises(Failure, match="meta_tensor"):
            way(tensor)


@pytest.mark.parametrize(
    ("name", "load"), [("out.safetensors", safetensors.torch.load_file), ("out.pt", torch.load)]
)
def test_the_frameworks_read_what_is_written(tmp_path, name, load):
    dtypes = (torch.bfloat16, torch.int64, torch.bool)
    state = {str(dtype): random_bits(dtype, 3, 4) for dtype in dtypes}
    model = got(c.model_new)
    for key, values in state.items():
        shape = (ctypes.c_uint64 * 2)(*values.shape)
        tensor = got(
            c.tensor_new, name_of(values.dtype), shape, 2, values.data_ptr(), values.nbytes
        )
        c.model_set_tensor(model, key.encode(), tensor)
    got(c.write, model, os.fsencode(tmp_path / name), options_of())
    assert_same(load(tmp_path / name), state)


def test_running_out_of_memory_is_an_error(tmp_path):
    path = saved(tmp_path, {"vast": torch.ones(1).expand(1 << 32), "small": torch.ones(1)})
    script = f"""
        import resource
        from c_library import Failure, mapped, opened, tensors_of

        tensors = tensors_of(opened({str(path)!r}))
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        try:
            mapped(tensors["vast"])
        except Failure as failure:
            assert str(failure).startswith("out_of_memory"), failure
        else:
            raise AssertionError("16 GiB fitted in 1")
        assert mapped(tensors["small"]) == {raw(torch.ones(1))!r}
    """
    python(script, cwd=Path(__file__).parent)
