"""Folders of one layer in each scheme, with the weight that the scheme's own library decodes.

Where no library writes a layout on a CPU, it is packed here after its description.
"""

import json

import numpy as np
import safetensors.torch
import torch

NAME = "model.layers.0.mlp.up_proj"


def folder_of(folder, parts, prefix=f"{NAME}.", metadata=None, **config):
    """Each tensor has a shard to itself, unless there is metadata."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {prefix + name: part.contiguous() for name, part in parts.items()}
    tensors["model.norm.weight"] = torch.ones(4)
    if metadata:
        safetensors.torch.save_file(tensors, folder / "model.safetensors", metadata)
    else:
        shard = f"model-{{:05}}-of-{len(tensors):05}.safetensors".format
        shards = {name: shard(i + 1) for i, name in enumerate(tensors)}
        for name, file in shards.items():
            safetensors.torch.save_file({name: tensors[name]}, folder / file)
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", **config}, indent=2))
    return folder


def uneven(rows, columns):
    """Off centre, and of another size in each row and column, so that no mix-up goes unseen."""
    return (torch.randn(rows, columns) + 0.4) * torch.rand(rows, 1) * (torch.rand(columns) + 0.5)


def packed(codes, bits):
    """Each row as a little-endian stream of bits, in I32."""
    stream = (codes.numpy().astype(np.uint8)[..., None] >> np.arange(bits, dtype=np.uint8)) & 1
    stream = stream.reshape(*codes.shape[:-1], -1)
    stream = np.pad(stream, [(0, 0)] * (stream.ndim - 1) + [(0, -stream.shape[-1] % 32)])
    return torch.from_numpy(np.packbits(stream, axis=-1, bitorder="little").copy().view("<i4"))


def gptq(bits, format="gptq", scattered=False, symmetric=False, shape=(96, 160), group=64):
    rows, columns = shape
    groups = -(-columns // group)
    codes = torch.randint(0, 2**bits, shape)
    zeros = torch.randint(0, 2**bits, (groups, rows))
    if symmetric:
        zeros.fill_(2 ** (bits - 1))
    scales = (torch.rand(groups, rows) / 50 + 0.001).half()
    order = (torch.randperm(columns) if scattered else torch.arange(columns)) // group
    stored = packed(zeros, bits)
    if format == "gptq" and bits == 3:
        stored = packed((zeros - 1) % 8, bits)
    elif format == "gptq":
        stored = stored - packed(torch.ones_like(zeros), bits)
    parts = {"qweight": packed(codes, bits).T, "qzeros": stored, "scales": scales}
    config = {"quant_method": "gptq", "bits": bits, "group_size": group}
    real = (codes - zeros[order].T) * scales[order].T.float()
    return parts | {"g_idx": order.int()}, config | {"checkpoint_format": format}, real


def awq(shape=(40, 192), group=64):
    codes = torch.randint(0, 16, shape).T
    zeros = torch.randint(0, 16, (shape[1] // group, shape[0]))
    scales = (torch.rand(zeros.shape) / 50).half()

    def words(nibbles):
        return packed(nibbles.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1), 4)

    parts = {"qweight": words(codes), "qzeros": words(zeros), "scales": scales}
    config = {"quant_method": "awq", "bits": 4, "group_size": group, "version": "gemm"}
    spread = [each.repeat_interleave(group, 0) for each in (zeros, scales.float())]
    return parts, config, ((codes - spread[0]) * spread[1]).T


def compressed(weight, format, **fields):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    arguments = QuantizationArgs(**fields)
    rows, columns = weight.shape
    block = {
        "tensor": (rows, columns),
        "channel": (1, columns),
        "block": arguments.block_structure,
    }.get(fields["strategy"], (1, arguments.group_size))
    padded = torch.nn.functional.pad(weight, (0, -columns % block[1], 0, -rows % block[0]))
    blocks = padded.unflatten(1, (-1, block[1])).unflatten(0, (-1, block[0]))
    state = {"weight": weight}
    if fields["strategy"] == "tensor_group":
        state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    ends = blocks.amin((1, 3)), blocks.amax((1, 3))
    scale, zero = calculate_qparams(*ends, arguments, state.get("weight_global_scale"))
    if fields["strategy"] == "tensor":
        scale, zero = scale.reshape(1), zero.reshape(1)
    scheme = QuantizationScheme(targets=["Linear"], weights=arguments, format=format)
    compressor = BaseCompressor.get_value_from_registry(format)
    state |= {"weight_scale": scale, "weight_zero_point": zero}
    parts = compressor.compress(state, scheme)
    groups = {"group_0": scheme.model_dump(mode="json")}
    config = {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}
    return parts, config, compressor.decompress(parts, scheme)["weight"]


NVFP4 = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
NVFP4 |= {"scale_dtype": torch.float8_e4m3fn}
MXFP4 = NVFP4 | {"strategy": "group", "group_size": 32, "scale_dtype": torch.uint8}


def quantize_projections(folder, layout):
    """Puts a saved model into a scheme. Gives the weights that it then stands for."""
    state = safetensors.torch.load_file(folder / "model.safetensors")
    stored, real = dict(state), dict(state)
    for name in (name for name in state if name.endswith("_proj.weight")):
        parts, config, real[name] = layout(stored.pop(name))
        stored |= {name[:-6] + key: part.contiguous() for key, part in parts.items()}
    safetensors.torch.save_file(stored, folder / "model.safetensors", {"format": "pt"})
    whole = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(whole | {"quantization_config": config}))
    return real
