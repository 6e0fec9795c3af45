"""One conversion by a group. The test has put a Hugging Face folder beside each case's own."""

import os

import anyweights
import pytest
import torch.distributed as dist
from anyweights.distributed import convert


def contents(folder):
    """Hidden files and folders too."""
    return {
        path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")
    }


def assert_as_one_process(folder, name, **options):
    source = folder.parent / "llama"
    report = convert(source, f"{folder}/team/{name}", **options)
    if dist.get_rank() == 0:
        alone = anyweights.convert(source, f"{folder}/alone/{name}", **options)
        assert contents(folder / "team") == contents(folder / "alone")
        assert list(report.files.values()) == list(alone.files.values())
    return report


def case_safetensors_shards(folder):
    report = assert_as_one_process(folder, "", max_shard_size="300KB", dtype="f16", checksum=True)
    assert len(report.files) > 2 * dist.get_world_size()


def case_pytorch_shards(folder):
    assert_as_one_process(folder, "", max_shard_size="1MB", format="pytorch")


def case_quantized_gguf_parts(folder):
    report = assert_as_one_process(folder, "model.gguf", max_shard_size="100KB", quantize="Q4_K_M")
    assert len(report.files) > dist.get_world_size()


def case_one_file(folder):
    assert "rank 0 did all the work" in assert_as_one_process(folder, "model.gguf").notes[-1]


def case_an_error_on_one_rank_ends_all_with_its_message(folder):
    source = folder.parent / "llama"
    with pytest.raises(anyweights.UsageError, match="nowhere"):
        convert(source, folder / "out", select="nowhere" if dist.get_rank() == 1 else "*")
    with pytest.raises(anyweights.UsageError, match="ranks 0 and 1 would not write the same"):
        convert(source, folder / "out", dtype="f16" if dist.get_rank() == 1 else "bf16")
    assert os.listdir(folder) == []
