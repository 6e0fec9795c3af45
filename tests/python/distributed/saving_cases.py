"""Checkpoints that a group of processes writes, each beside the whole state that it should give."""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from support import random_bits
from torch.distributed._shard import sharded_tensor, sharding_spec
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh


def expect(folder, state):
    if dist.get_rank() == 0:
        torch.save(state, folder / "expected.pt")


def save_weights(folder, writer=None, **options):
    line = init_device_mesh("cpu", (dist.get_world_size(),))
    grid = init_device_mesh("cpu", (2, dist.get_world_size() // 2))
    plans = {
        "rows": (torch.randn(8, 6), line, [Shard(0)]),
        "model.embed_tokens.weight": (torch.randn(8, 3), line, [Shard(0)]),
        "uneven_rows": (torch.randn(9, 3).bfloat16(), line, [Shard(0)]),
        "one_row": (torch.randn(1, 5), line, [Shard(0)]),
        "columns": (torch.randn(700, 1001), line, [Shard(1)]),
        "few_columns": (torch.randn(4, 3).half(), line, [Shard(1)]),
        "middle": (random_bits(torch.int64, 3, 7, 2), line, [Shard(1)]),
        "grid": (torch.randn(7, 9), grid, [Shard(0), Shard(1)]),
        "twice": (torch.randn(11, 2), grid, [Shard(0), Shard(0)]),
        "replicas": (torch.randn(5, 5), grid, [Replicate(), Shard(1)]),
    }
    state = {name: distribute_tensor(*plan, src_data_rank=None) for name, plan in plans.items()}
    plain = {"scalar": torch.tensor(2.5), "plain": torch.arange(6)}
    dcp.save(
        state | plain, storage_writer=writer or dcp.FileSystemWriter(folder / "dcp", **options)
    )
    expect(folder, {name: plan[0] for name, plan in plans.items()} | plain)


def case_weights(folder):
    save_weights(folder)


def case_threads(folder):
    save_weights(folder, thread_count=3)


def case_a_file_for_each_chunk(folder):
    save_weights(folder, single_file_per_rank=False)


def case_safetensors_serialization(folder):
    save_weights(folder, serialization_format=SerializationFormat.SAFETENSORS)


def case_hugging_face_shards(folder):
    save_weights(folder, dcp.HuggingFaceStorageWriter(str(folder / "dcp"), save_distributed=True))


def case_sharded_tensor(folder):
    whole = torch.randn(5, 10)
    places = [f"rank:{rank}/cpu" for rank in range(dist.get_world_size())]
    tensor = sharded_tensor.empty(sharding_spec.ChunkShardingSpec(1, places), 5, 10)
    for shard in tensor.local_shards():
        start, size = shard.metadata.shard_offsets[1], shard.metadata.shard_sizes[1]
        shard.tensor.copy_(whole[:, start : start + size])
    dcp.save({"table": tensor}, checkpoint_id=folder / "dcp")
    expect(folder, {"table": whole})


def case_training(folder):
    model = fully_shard(torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.Linear(5, 3)))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(2, 6)).sum().backward()
    optimizer.step()

    def state(**options):
        weights, moments = get_state_dict(model, optimizer, options=StateDictOptions(**options))
        return {"model": weights, "optimizer": moments, "step": 12}

    dcp.save(state(), checkpoint_id=folder / "dcp")
    expect(folder, state(full_state_dict=True))
