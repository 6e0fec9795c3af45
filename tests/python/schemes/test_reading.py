"""Each scheme decodes to what its own library gives, and none passes for floats."""

import json

import anyweights
import numpy as np
import pytest
import safetensors.torch
import torch
from layouts import MXFP4, NAME, NVFP4, awq, compressed, folder_of, gptq, uneven
from support import assert_same, failure, notes_of, run, run_json, saved

ONE_BF16_ROUNDING = 2**-7


def assert_decodes(path, expected, rtol=1e-6, name=f"{NAME}.weight", atol=1e-9):
    found = anyweights.load(path, dequantize=True, dtype="f32")
    assert set(found) - {"model.norm.weight"} == {name}
    torch.testing.assert_close(found[name], expected.float(), rtol=rtol, atol=atol)
    listed = run_json("inspect", path)
    assert listed["parameters"] == sum(tensor.numel() for tensor in found.values())
    assert listed["quantization"][0]["parameters"] == expected.numel()
    with anyweights.open(path, dequantize=True) as model:
        assert torch.equal(model.slice(name)[1::2, ..., 3:-2], model[name][1::2, ..., 3:-2])


def in_folder(tmp_path, layout):
    parts, config, real = layout
    return folder_of(tmp_path / "in", parts, quantization_config=config), real


@pytest.mark.parametrize("scattered", [False, True])
@pytest.mark.parametrize("format", ["gptq", "gptq_v2"])
@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_gptq(tmp_path, bits, format, scattered):
    assert_decodes(*in_folder(tmp_path, gptq(bits, format, scattered)))


@pytest.mark.parametrize(
    ("format", "bits", "symmetric"),
    [
        *(("auto_gptq", bits, True) for bits in (2, 3, 4, 8)),
        *(("auto_gptq", 4, False), ("auto_awq", 4, False)),
    ],
)
def test_gptq_and_awq_as_auto_round_writes_them(tmp_path, monkeypatch, format, bits, symmetric):
    from auto_round import AutoRound
    from llm.tiny_models import make, saved_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    monkeypatch.setenv("AR_WORK_SPACE", str(tmp_path / "work"))
    source = saved_model(
        make("llama", hidden_size=128, intermediate_size=256).half(), tmp_path / "in"
    )

    def written_as(kind):
        model = [auto.from_pretrained(source) for auto in (AutoModelForCausalLM, AutoTokenizer)]
        rounding = {"bits": bits, "group_size": 64, "sym": symmetric, "disable_opt_rtn": True}
        # With amp, a CPU that has BF16 would round the reference to it.
        AutoRound(*model, iters=0, device_map="cpu", amp=False, **rounding).quantize_and_save(
            str(tmp_path / kind), format=kind
        )
        return next((tmp_path / kind).rglob("config.json")).parent

    found = anyweights.load(
        written_as(format), dequantize=True, dtype="f32", select="*_proj.weight"
    )
    assert len(found) == 14
    expected = anyweights.load(written_as("fake"), select="*_proj.weight")
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_gptq_with_its_config_in_a_file_of_its_own_and_other_bits_in_a_layer(tmp_path):
    parts, config, real = gptq(8, "gptq_v2", shape=(64, 128))
    del parts["g_idx"]
    folder = folder_of(tmp_path / "in", parts)
    (folder / "quantize_config.json").write_text(json.dumps(config | {"bits": 4}))
    assert_decodes(folder, real)
    for out in (tmp_path / "out", folder):
        run("convert", folder, f"{out}/", "--dequantize", "--force")
        assert not (out / "quantize_config.json").exists()


@pytest.mark.parametrize("layout", [gptq, lambda _, shape: awq(shape)])
def test_a_layer_of_many_pieces(tmp_path, layout):
    folder, real = in_folder(tmp_path, layout(4, shape=(2056, 2112)))
    run("convert", folder, tmp_path / "out.pt", "--dequantize", "--threads", 16)
    assert torch.equal(torch.load(tmp_path / "out.pt")[f"{NAME}.weight"], real.half())


def test_awq(tmp_path):
    from compressed_tensors.entrypoints.convert.converters.autoawq import AutoAWQConverter

    parts, config, real = awq()
    unpacked = AutoAWQConverter.unpack_awq(parts["qweight"], parts["qzeros"], 4)
    codes, zeros = (each & 15 for each in AutoAWQConverter.reverse_awq_order(*unpacked, 4))
    steps = codes.int() - zeros.repeat_interleave(64, 0)
    assert torch.equal((steps * parts["scales"].float().repeat_interleave(64, 0)).T, real)
    assert_decodes(*in_folder(tmp_path, (parts, config, real)))


@pytest.mark.parametrize("storage", [torch.uint8, torch.bfloat16])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("kind", ["nf4", "fp4"])
def test_bitsandbytes_of_4_bits(tmp_path, kind, nested, storage):
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    options = {"quant_type": kind, "compress_statistics": nested, "quant_storage": storage}
    codes, state = quantize_4bit(uneven(300, 100), **options)
    parts = {f"weight.{key}": part for key, part in state.as_dict(packed=True).items()}
    layout = parts | {"weight": codes}, {"load_in_4bit": True}, dequantize_4bit(codes, state)
    folder, real = in_folder(tmp_path, layout)
    assert_decodes(folder, real, 2e-4)
    assert_same(
        anyweights.load(folder, dtype="f16", select="*.up_proj.weight"), {f"{NAME}.weight": codes}
    )


def test_bitsandbytes_int8(tmp_path):
    from bitsandbytes.functional import int8_vectorwise_dequant, int8_vectorwise_quant

    codes, largest, _ = int8_vectorwise_quant(uneven(33, 70).half())
    parts = {"weight": codes, "SCB": largest, "weight_format": torch.tensor(0, dtype=torch.uint8)}
    real = int8_vectorwise_dequant(codes, largest)
    assert_decodes(*in_folder(tmp_path, (parts, {"quant_method": "bitsandbytes"}, real)))


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("strategy", ["group", "channel", "tensor"])
@pytest.mark.parametrize("bits", [2, 3, 4, 6, 8])
def test_compressed_tensors_packed(tmp_path, bits, strategy, symmetric):
    fields = {"num_bits": bits, "symmetric": symmetric, "strategy": strategy}
    weight = uneven(37, 96 if strategy == "group" else 75)
    fields |= {"group_size": 32} if strategy == "group" else {}
    assert_decodes(*in_folder(tmp_path, compressed(weight, "pack-quantized", **fields)))


@pytest.mark.parametrize(
    ("format", "fields"),
    [
        ("int-quantized", {"strategy": "channel"}),
        ("int-quantized", {"strategy": "group", "group_size": 32, "symmetric": False}),
        ("float-quantized", {"type": "float", "strategy": "tensor"}),
        ("float-quantized", {"type": "float", "strategy": "channel"}),
        ("float-quantized", {"type": "float", "strategy": "block", "block_structure": [128, 128]}),
        ("nvfp4-pack-quantized", NVFP4),
        ("mxfp4-pack-quantized", MXFP4),
        ("mxfp8-quantized", MXFP4 | {"num_bits": 8}),
    ],
)
def test_compressed_tensors(tmp_path, format, fields):
    layout = compressed(uneven(200, 160), format, **fields)
    assert_decodes(*in_folder(tmp_path, layout), ONE_BF16_ROUNDING if "fp4" in format else 1e-6)


@pytest.mark.parametrize("name", ["weight_scale_inv", "scale", "qscale_weight"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e8m0fnu])
def test_fp8_with_partial_blocks(tmp_path, name, dtype):
    codes, scales = (uneven(200, 300) * 99).to(torch.float8_e4m3fn), torch.rand(2, 3).to(dtype)
    spread = scales.float().repeat_interleave(128, 0).repeat_interleave(128, 1)[:200, :300]
    parts = {"weight": codes, name: scales, "input_scale": torch.ones(1)}
    config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    assert_decodes(*in_folder(tmp_path, (parts, config, codes.float() * spread)))


def test_deepseeks_fp4_experts(tmp_path):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    codes = torch.randint(-128, 128, (6, 48), dtype=torch.int8)
    scales = torch.rand(6, 3).to(torch.float8_e8m0fnu)
    real = Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)
    parts = {"weight": codes, "scale": scales}
    assert_decodes(*in_folder(tmp_path, (parts, {"quant_method": "fp8"}, real)))


@pytest.mark.parametrize("kind", ["NVFP4", "FP8"])
def test_modelopt(tmp_path, kind):
    from modelopt.torch.quantization import qtensor

    if kind == "FP8":
        codes, scale = qtensor.FP8QTensor.quantize(uneven(20, 48))
        parts, real = {}, codes.dequantize(torch.float32, scale=scale)
    else:
        codes, scale, second = qtensor.NVFP4QTensor.quantize(uneven(20, 48), 16)
        parts = {"weight_scale_2": second}
        real = codes.dequantize(
            torch.float32, scale=scale, double_scale=second, block_sizes={-1: 16}
        )
    folder = folder_of(tmp_path, {"weight": codes._quantized_data, "weight_scale": scale} | parts)
    (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": {"quant_algo": kind}}))
    assert_decodes(folder, real)


def test_gpt_oss(tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks = torch.randint(0, 256, (3, 70, 5, 16), dtype=torch.uint8)
    scales = torch.randint(118, 130, (3, 70, 5), dtype=torch.uint8)
    config = {"quantization_config": {"quant_method": "mxfp4"}}
    folder = folder_of(tmp_path, {"blocks": blocks, "scales": scales}, "experts.up_", **config)
    assert_decodes(folder, convert_moe_packed_tensors(blocks, scales), name="experts.up")


@pytest.mark.parametrize(
    ("mode", "bits", "group"),
    [
        *(("affine", bits, 32) for bits in (2, 3, 4, 5, 6, 8)),
        *(("mxfp4", 4, 32), ("nvfp4", 4, 16), ("mxfp8", 8, 32)),
    ],
)
def test_mlx(tmp_path, mode, bits, group):
    import mlx.core as mx

    own = {"mode": mode, "bits": bits, "group_size": group}
    arrays = mx.quantize(mx.array(uneven(7, 96).numpy()), **own)
    real = torch.from_numpy(np.array(mx.dequantize(*arrays, **own).astype(mx.float32)))
    names = ("weight", "scales", "biases")
    parts = {n: torch.from_numpy(np.array(a)) for n, a in zip(names, arrays, strict=False)}
    config = {"bits": 4, "group_size": 64, NAME: own}
    assert_decodes(folder_of(tmp_path, parts, quantization=config), real, atol=1e-6)


@pytest.mark.parametrize("manner", ["old", "tensor", "metadata"])
def test_comfyui_fp8(tmp_path, manner):
    import comfy_kitchen

    scale = torch.tensor(0.01)
    codes = comfy_kitchen.quantize_per_tensor_fp8(uneven(8, 24), scale)
    described = {"format": "float8_e4m3fn"}
    tensors = {"m.a.weight": codes, "m.a.weight_scale": scale}
    metadata = {"_quantization_metadata": json.dumps({"layers": {"a": described}})}
    if manner == "old":
        marker = torch.zeros(2, dtype=codes.dtype)
        tensors = {"m.a.weight": codes, "m.a.scale_weight": scale, "m.scaled_fp8": marker}
    if manner == "tensor":
        tensors["m.a.comfy_quant"] = torch.tensor(list(json.dumps(described).encode())).byte()
    path = tmp_path / "model.safetensors"
    safetensors.torch.save_file(tensors, path, metadata if manner == "metadata" else None)
    real = comfy_kitchen.dequantize_per_tensor_fp8(codes, scale, torch.float32)
    assert_decodes(path, real, name="m.a.weight")
    run("convert", path, tmp_path / "out.safetensors", "--dequantize")
    assert run_json("inspect", tmp_path / "out.safetensors")["metadata"] == {}


@pytest.mark.parametrize("manner", ["tensorwise", "rowwise"])
def test_comfyui_int8(tmp_path, manner):
    import comfy_kitchen

    codes, scale = getattr(comfy_kitchen, f"quantize_int8_{manner}")(uneven(8, 24))
    described = json.dumps({"layers": {NAME: {"format": "int8_tensorwise"}}})
    parts = {"weight": codes, "weight_scale": scale}
    folder = folder_of(tmp_path, parts, metadata={"_quantization_metadata": described})
    assert_decodes(folder, comfy_kitchen.dequantize_int8_simple(codes, scale))


def test_comfyui_nvfp4_has_its_high_bits_first_and_its_scales_in_tiles(tmp_path):
    import comfy_kitchen

    scale = torch.tensor(0.002)
    codes, scales = comfy_kitchen.quantize_nvfp4(uneven(144, 96), scale)
    parts = {"weight": codes, "weight_scale": scales, "weight_scale_2": scale}
    metadata = {"_quantization_metadata": json.dumps({"layers": {NAME: {"format": "nvfp4"}}})}
    real = comfy_kitchen.dequantize_nvfp4(codes, scale, scales, torch.float32)
    assert_decodes(folder_of(tmp_path, parts, metadata=metadata), real)


@pytest.mark.parametrize("ending", [".pt", ".safetensors"])
@pytest.mark.parametrize("kind", ["Int8", "Float8"])
def test_torchao(tmp_path, ending, kind):
    from torchao import quantization
    from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict

    model = torch.nn.Sequential(torch.nn.Linear(70, 33, bias=False))
    quantization.quantize_(model, getattr(quantization, f"{kind}WeightOnlyConfig")())
    path = saved(tmp_path, model.state_dict(), f"model{ending}")
    if ending == ".safetensors":
        tensors, metadata = flatten_tensor_state_dict(model.state_dict())
        safetensors.torch.save_file(tensors, path, metadata)
    assert_decodes(path, model[0].weight.dequantize(), name="0.weight")


def test_dequantizing_changes_nothing_else_of_the_config(tmp_path):
    folder, real = in_folder(tmp_path, gptq(4))
    scheme = json.dumps(json.loads((folder / "config.json").read_text())["quantization_config"])
    text = '{\n\t"text_config": {%s"dtype": "bfloat16"},\n\t"n": 1e400%s\n}'
    both = f'"quantization_config": {scheme}, ', f',\n\t"quantization_config": {scheme}'
    (folder / "config.json").write_text(text.replace("1e400", "NaN") % both)
    run("convert", folder, f"{tmp_path}/out/", "--dequantize", "--select", "*.weight")
    assert (tmp_path / "out/config.json").read_text() == text.replace("1e400", "NaN") % ("", "")
    assert torch.equal(anyweights.load(tmp_path / "out")[f"{NAME}.weight"], real.bfloat16())


def test_with_no_flag_or_a_cast_the_stored_tensors_stay(tmp_path):
    layout = compressed(uneven(8, 32), "float-quantized", type="float", strategy="channel")
    folder, _ = in_folder(tmp_path, layout)
    stored = anyweights.load(folder)
    assert notes_of("convert", folder, f"{tmp_path}/copy/") == {}
    assert_same(anyweights.load(tmp_path / "copy"), stored)
    assert "scales_not_applied" in notes_of("convert", folder, f"{tmp_path}/b/", "--dtype", "bf16")
    cast = {"model.norm.weight": torch.ones(4).bfloat16()}
    assert_same(anyweights.load(tmp_path / "b"), stored | cast)
    assert len(run_json("diff", folder, tmp_path / "copy")["tensors"]) == 3
    assert len(run_json("diff", folder, tmp_path / "copy", "--dequantize")["tensors"]) == 2


def test_diff_and_load_into_need_no_flag(tmp_path):
    from anyweights.distributed import load_into

    weight = uneven(8, 64)
    parts, config, real = compressed(
        weight, "pack-quantized", num_bits=4, strategy="group", group_size=32
    )
    folder = folder_of(tmp_path / "in", parts, "", quantization_config=config)
    base = folder_of(tmp_path / "base", {"weight": weight}, "")
    (pair,) = run_json("diff", base, folder, "--select", "weight", status=1)["tensors"]
    assert pair["relative_error"] == pytest.approx(float((weight - real).norm() / weight.norm()))
    floats = torch.nn.Linear(64, 8, bias=False)
    load_into(floats, folder, strict=False)
    assert torch.equal(floats.weight, real)
    packed = torch.nn.Module()
    for name, part in parts.items():
        packed.register_buffer(name, torch.zeros_like(part))
    load_into(packed, folder, exclude="model.*")
    assert_same(packed.state_dict(), parts)


def with_part(layout, name, tensor):
    return layout[0] | {name: tensor}, *layout[1:]


@pytest.mark.parametrize(
    ("layout", "change", "named"),
    [
        (lambda: gptq(4), {"checkpoint_format": "marlin"}, "marlin"),
        (lambda: gptq(4), {"quant_method": "hqq"}, "hqq"),
        (awq, {"version": "GEMV"}, "gemv"),
        (awq, {"quant_method": "gptq"}, "do not fit"),
        (lambda: with_part(awq(), "act.scales", torch.full((192,), 2.0)), {}, "act.scales"),
        (
            lambda: compressed(uneven(4, 8), "int-quantized", strategy="channel"),
            {"transform_config": {"config_groups": {}}},
            "transforms",
        ),
        (
            lambda: ({"weight": torch.ones(4, 4).to(torch.float8_e5m2)}, {}, None),
            {"quant_method": "fp8"},
            "no scale",
        ),
    ],
)
def test_an_unknown_variant_is_refused_by_name_and_still_copies(tmp_path, layout, change, named):
    parts, config, _ = layout()
    folder = folder_of(tmp_path / "in", parts, quantization_config=config | change)
    base = folder_of(tmp_path / "base", {"weight": torch.ones(2)})
    for flags in (["--dequantize"], ["--dtype", "bf16"], ["--quantize", "W4A16"], ["--to", "gguf"]):
        assert named in failure("convert", folder, f"{tmp_path}/out/", *flags)
    assert named in failure("diff", base, folder)
    assert named in notes_of("inspect", folder)["unknown_scheme"]
    run("convert", folder, f"{tmp_path}/out/")
    run("diff", folder, tmp_path / "out")


GROUPS = {"num_bits": 8, "strategy": "group", "group_size": 32}


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("format", ["int-quantized", "pack-quantized"])
def test_compressed_tensors_with_reordered_groups(tmp_path, format, symmetric):
    parts, config, real = compressed(uneven(8, 128), format, symmetric=symmetric, **GROUPS)
    # A word holds four codes, so whole words can change places.
    order = (4 * torch.randperm(32)[:, None] + torch.arange(4)).flatten()
    name, moved = ("weight", order) if "weight" in parts else ("weight_packed", order[::4] // 4)
    parts |= {name: parts[name][:, moved], "weight_g_idx": (order // 32).int()}
    assert_decodes(*in_folder(tmp_path, (parts, config, real[:, order])))


@pytest.mark.parametrize("format", ["int-quantized", "pack-quantized"])
@pytest.mark.parametrize(
    ("declared", "missing"),
    [({"symmetric": False}, "weight_zero_point"), ({"actorder": "group"}, "weight_g_idx")],
)
def test_a_part_that_the_config_declares_must_be_there(tmp_path, format, declared, missing):
    parts, config, real = compressed(uneven(8, 128), format, **GROUPS)
    config["config_groups"]["group_0"]["weights"] |= declared
    folder, _ = in_folder(tmp_path, (parts, config, real))
    assert missing in failure("convert", folder, tmp_path / "out.pt", "--dequantize")


def test_gptq_in_the_order_of_activations_needs_its_groups(tmp_path):
    parts, config, real = gptq(4, scattered=True)
    del parts["g_idx"]
    folder, _ = in_folder(tmp_path, (parts, config | {"desc_act": True}, real))
    assert "g_idx" in failure("convert", folder, tmp_path / "out.pt", "--dequantize")


def test_a_group_that_has_no_scale_is_damage(tmp_path):
    parts, config, real = gptq(4)
    parts["g_idx"][7] = 3
    folder, _ = in_folder(tmp_path, (parts, config, real))
    assert "g_idx" in failure("convert", folder, tmp_path / "out.pt", "--dequantize")


def test_a_config_that_is_not_json_is_named_as_the_cause(tmp_path):
    folder, _ = in_folder(tmp_path, gptq(4))
    (folder / "config.json").write_text('{"quantization_config": {"quant_method": "gptq",}}')
    message = failure("convert", folder, tmp_path / "out.pt", "--dequantize")
    assert "config.json" in message
    assert "not valid JSON" in message


def test_the_same_bytes_under_other_settings_are_other_weights(tmp_path):
    parts = {"weight": torch.randint(0, 99, (2, 8)).to(torch.uint32)}
    parts |= {"scales": torch.rand(2, 1), "biases": torch.rand(2, 1)}
    a = folder_of(tmp_path / "a", parts, quantization={"bits": 4, "group_size": 64})
    b = folder_of(tmp_path / "b", parts, quantization={"bits": 8, "group_size": 32})
    assert "shapes differ" in run("diff", a, b, status=1).stdout
