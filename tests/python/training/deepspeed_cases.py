"""DeepSpeed's checkpoints, each after a step of training. `ranks.launch` runs these."""

import os

os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import deepspeed.comm.torch
import torch
import torch.distributed as dist

# Its shortcut through shared memory would be compiled first, which takes a minute.
deepspeed.comm.torch.build_shm_op = lambda: None


class Network(torch.nn.Module):
    """No size is a multiple of the ranks, and some are less."""

    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(13, 7)
        self.frozen = torch.nn.Linear(7, 5).requires_grad_(False)
        self.norm = torch.nn.BatchNorm1d(5)
        self.wide = torch.nn.Linear(5, 7)
        self.gain = torch.nn.Parameter(torch.tensor(1.5))
        self.head = torch.nn.Linear(7, 13, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        return self.head(self.gain * self.wide(self.norm(self.frozen(self.embedding(tokens)))))


def join_ranks():
    rank, size = str(dist.get_rank()), str(dist.get_world_size())
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=size, LOCAL_SIZE=size)


def trained(stage, zero=None, **settings):
    join_ranks()
    network = Network().to(torch.bfloat16 if "bf16" in settings else torch.float32)
    learning = [weight for weight in network.parameters() if weight.requires_grad]
    groups = [
        {"params": [w for w in learning if (w.ndim == 2) == is_matrix]} for is_matrix in (1, 0)
    ]
    buckets = dict.fromkeys(["reduce_bucket_size", "allgather_bucket_size"], 1000)
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "zero_optimization": {"stage": stage, **buckets, **(zero or {})},
        **settings,
    }
    optimizer = torch.optim.AdamW(groups, lr=0.1)
    engine = deepspeed.initialize(model=network, optimizer=optimizer, config=config)[0]
    engine.backward(engine(torch.arange(4) + dist.get_rank() % 9).float().square().mean())
    engine.step()
    return engine


def case_stage_1(folder):
    trained(1).save_checkpoint(folder)


def case_stage_2(folder):
    trained(2).save_checkpoint(folder)


def case_stage_2_in_bf16(folder):
    trained(2, bf16={"enabled": True}).save_checkpoint(folder)


def case_stage_1_with_the_bf16_optimizer(folder):
    settings = {"bf16": {"enabled": True}, "data_types": {"grad_accum_dtype": "fp32"}}
    trained(1, **settings).save_checkpoint(folder)


def case_stage_3(folder):
    trained(3).save_checkpoint(folder)


def case_stage_3_in_bf16_and_small_groups(folder):
    trained(3, {"sub_group_size": 3}, bf16={"enabled": True}).save_checkpoint(folder)


def case_stage_3_without_frozen(folder):
    trained(3).save_checkpoint(folder, exclude_frozen_parameters=True)
