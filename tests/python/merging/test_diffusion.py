"""Adapters of diffusion models, as diffusers and LyCORIS write and merge them."""

import copy

import anyweights
import diffusers
import peft
import pytest
import safetensors.torch
import torch
from adapted import assert_close, stirred
from support import failure, run, run_json
from tiny_pipeline import make_pipeline


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("pipeline")
    make_pipeline().save_pretrained(folder / "base")
    return folder / "base"


def load(folder):
    return diffusers.DiffusionPipeline.from_pretrained(folder)


def weights_of(pipeline):
    parts = {"unet": pipeline.unet, "text": pipeline.text_encoder}
    return torch.nn.ModuleDict(parts).state_dict()


def trained(base, only_attention=False):
    """The keys of each part, as the training scripts of diffusers take them, and its config."""
    pipeline, layers, configs = load(base), {}, {}
    targets = {"unet": ["to_q", "to_out.0"], "text_encoder": ["q_proj", "out_proj"]}
    if not only_attention:
        targets["unet"] += ["conv1", "proj_in"]
    for name, alpha in (("unet", 6), ("text_encoder", 1)):
        configs[name] = peft.LoraConfig(r=2, lora_alpha=alpha, target_modules=targets[name])
        part = getattr(pipeline, name).requires_grad_(False)
        part.add_adapter(configs[name])
        layers[name] = peft.get_peft_model_state_dict(stirred(part))
    return layers, configs


def assert_fuses_as_diffusers(base, adapter, out):
    run("convert", base, f"{out}/", "--lora", f"{adapter}:0.7")
    theirs = load(base)
    theirs.load_lora_weights(adapter)
    theirs.fuse_lora(lora_scale=0.7)
    theirs.unload_lora_weights()
    assert_close(weights_of(load(out)), weights_of(theirs))
    changed = [
        p["name"] for p in run_json("diff", base, out, status=1)["tensors"] if p["mismatches"]
    ]
    assert {name.split("/")[0] for name in changed} == {"unet", "text_encoder"}


@pytest.mark.parametrize("form", ["with its config", "bare", "old names"])
def test_the_files_of_diffusers(base, tmp_path, form):
    layers, configs = trained(base, only_attention=form == "old names")
    if form == "old names":
        layers = {k: diffusers.utils.convert_state_dict_to_diffusers(v) for k, v in layers.items()}
    parts = {f"{name}_lora_layers": own for name, own in layers.items()}
    if form == "with its config":
        parts |= {f"{name}_lora_adapter_metadata": own.to_dict() for name, own in configs.items()}
    diffusers.StableDiffusionPipeline.save_lora_weights(tmp_path / "adapter", **parts)
    assert_fuses_as_diffusers(base, tmp_path / "adapter", tmp_path / "out")


def in_kohyas_names(base, path):
    layers, _ = trained(base)
    tensors = {}
    for part, start in (("unet", "lora_unet_"), ("text_encoder", "lora_te_text_model_")):
        for key, value in layers[part].items():
            module, factor = key.removeprefix("text_model.").split(".lora_")
            name = start + module.replace(".", "_")
            tensors[f"{name}.lora_{'down' if factor[0] == 'A' else 'up'}.weight"] = value
            tensors[f"{name}.alpha"] = torch.tensor(3.0)
    safetensors.torch.save_file(tensors, path)
    return path


def test_kohyas_names(base, tmp_path):
    adapter = in_kohyas_names(base, tmp_path / "style.safetensors")
    assert_fuses_as_diffusers(base, adapter, tmp_path / "out")
    assert "transformer_blocks" not in str(run_json("inspect", adapter)["adapter"]["targets"])


def test_a_single_file_and_one_that_lacks_the_text_encoder(base, tmp_path):
    adapter = in_kohyas_names(base, tmp_path / "style.safetensors")
    rename = {"^unet/": "model.diffusion_model.", "^text_encoder/": "cond_stage_model.transformer."}
    anyweights.save(anyweights.load(base, rename=rename), tmp_path / "all.safetensors")
    expected = anyweights.load(base, lora=adapter, rename=rename)
    assert_close(anyweights.load(tmp_path / "all.safetensors", lora=adapter), expected)
    assert "lora_te_" in failure("convert", base / "unet", f"{tmp_path}/out/", "--lora", adapter)


@pytest.mark.parametrize(
    "options",
    [
        {"algo": "locon"},
        {"algo": "locon", "use_tucker": True, "rs_lora": True},
        {"algo": "locon", "dora_wd": True},
        {"algo": "locon", "dora_wd": True, "wd_on_output": False},
        {"algo": "loha"},
        {"algo": "loha", "use_tucker": True},
        {"algo": "lokr"},
        {"algo": "lokr", "use_tucker": True, "factor": 2},
        {"algo": "lokr", "decompose_both": True},
        {"algo": "lokr", "full_matrix": True},
        {"algo": "locon", "train_norm": True},
        {"algo": "full"},
    ],
    ids=str,
)
def test_lycoris(tmp_path, options):
    import lycoris

    layers = {"to_q": torch.nn.Linear(100, 144), "conv_in": torch.nn.Conv2d(36, 64, 3)}
    layers |= {"skip": torch.nn.Conv2d(36, 36, 1), "norm": torch.nn.LayerNorm(9)}
    model = torch.nn.Sequential(torch.nn.ModuleDict(layers))
    safetensors.torch.save_file(model.state_dict(), tmp_path / "base.safetensors")
    plain = copy.deepcopy(model)
    lycoris.LycorisNetwork.apply_preset({"target_name": [".*"], "target_module": []})
    network = lycoris.create_lycoris(model, 1.0, 2, 5.0, conv_dim=2, conv_alpha=3, **options)
    network.apply_to()
    stirred(network).save_weights(str(tmp_path / "adapter.safetensors"), torch.float32, None)
    ours = anyweights.load(tmp_path / "base.safetensors", lora=tmp_path / "adapter.safetensors")
    # Its own merge scales LoHa and LoKr twice, so the reference is what it computes in training.
    inputs = {"to_q": torch.randn(5, 100), "norm": torch.randn(5, 9)}
    inputs |= dict.fromkeys(["conv_in", "skip"], torch.randn(2, 36, 4, 4))
    assert not torch.allclose(plain[0].to_q(inputs["to_q"]), model[0].to_q(inputs["to_q"]), 0, 1e-3)
    plain.load_state_dict(ours)
    for name, values in inputs.items():
        torch.testing.assert_close(
            plain[0][name](values), model[0][name](values), rtol=0, atol=2e-5
        )
