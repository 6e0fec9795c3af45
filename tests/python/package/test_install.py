"""Unchanged libraries on the drop-in. Each test has an interpreter of its own."""

import pytest
from support import python

# The reference's native module must never be loaded, whatever a library imports.
ONLY_OURS = """
        assert "_safetensors_rust" not in open("/proc/self/maps").read()
"""


def test_importing_imports_no_framework():
    script = """
        import sys, anyweights
        anyweights.safetensors.install()
        import safetensors, safetensors.flax
        print(sorted({"torch", "numpy", "jax", "tensorflow"} & set(sys.modules)))
    """
    assert python(script) == "[]\n"


def test_every_form_of_import_gives_ours_even_after_the_reference():
    python("""
        import safetensors.numpy as reference
        import anyweights.safetensors as ours
        ours.install()
        ours.install()
        import importlib.util, safetensors.numpy
        from safetensors import mlx, safe_open
        from safetensors.numpy import load
        from safetensors._safetensors_rust import SafetensorError
        assert safetensors is ours and safe_open is ours.safe_open and mlx is ours.mlx
        assert load is ours.numpy.load is not reference.load
        assert SafetensorError is ours.SafetensorError
        assert importlib.util.find_spec("safetensors.numpy").name == "anyweights.safetensors.numpy"
    """)


@pytest.fixture(scope="module")
def reference_logits(tmp_path_factory):
    import torch
    from transformers import AutoModelForCausalLM

    path = tmp_path_factory.mktemp("logits") / "logits.pt"
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    torch.save(model(torch.arange(8)[None]).logits.detach(), path)
    return path


def test_transformers_loads_and_saves(reference_logits, tmp_path):
    script = """
        import sys, anyweights.safetensors
        anyweights.safetensors.install()
        import torch
        from transformers import AutoModelForCausalLM as Model

        expected = torch.load(sys.argv[1])
        model = Model.from_pretrained("distilbert/distilgpt2")
        model.save_pretrained(sys.argv[2], max_shard_size="100MB")
        again = [Model.from_pretrained(sys.argv[2], disable_mmap=eager) for eager in (False, True)]
        for loaded in (model, *again):
            assert torch.equal(loaded(torch.arange(8)[None]).logits, expected)
    """
    python(script + ONLY_OURS, reference_logits, tmp_path)
    assert (tmp_path / "model.safetensors.index.json").exists()


def test_accelerate_saves_dispatches_and_resumes(tmp_path):
    script = """
        import sys, anyweights.safetensors
        anyweights.safetensors.install()
        import accelerate, torch

        def make():
            return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8))

        folder, model, x = sys.argv[1], make(), torch.randn(8)
        accelerator = accelerate.Accelerator(cpu=True)
        accelerator.save_model(model, f"{folder}/sharded", max_shard_size=300)
        with accelerate.init_empty_weights():
            empty = make()
        placed = accelerate.load_checkpoint_and_dispatch(
            empty, f"{folder}/sharded", {"0": "cpu", "1": "disk"}, offload_folder=f"{folder}/disk"
        )
        expected = model(x)
        assert torch.equal(placed(x), expected)

        model = accelerator.prepare(model)
        accelerator.save_state(f"{folder}/state")
        torch.nn.init.zeros_(model[0].weight)
        accelerator.load_state(f"{folder}/state")
        assert torch.equal(model(x), expected)
    """
    python(script + ONLY_OURS, tmp_path)
    assert len(list((tmp_path / "sharded").glob("*.safetensors"))) == 2
