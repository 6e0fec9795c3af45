"""One conversion, shared out among the ranks of a process group."""

from collections.abc import Iterable
from typing import Any

import torch.distributed as dist

from anyweights import _operations
from anyweights._errors import UsageError
from anyweights._operations import ConvertReport, Team
from anyweights._options import Path
from anyweights.distributed._shares import default_threads


def team_of(group: Any) -> Team:
    if not dist.is_initialized():
        raise UsageError("call torch.distributed.init_process_group first.")
    if (rank := dist.get_rank(group)) < 0:
        raise UsageError("this process is not in the group.")
    size = dist.get_world_size(group)

    def exchange(message: bytes) -> list[bytes]:
        messages = [b""] * size
        dist.all_gather_object(messages, message, group)
        return messages

    return Team(rank, size, exchange)


def convert(
    source: Path, target: Path, *, group: Any = None, threads: int = 0, **options: Any
) -> ConvertReport:
    """`anyweights.convert`, with each rank of `group` writing some of the output's shards.

    Every rank makes the same call, and gets the same report or the same error. `target` must lie
    on storage that they share. Shards that an unfinished run left whole are kept. A rank waits
    for the slowest in a collective of `group`, so give a large model one with a long timeout.
    """
    return _operations.convert(
        source, target, team=team_of(group), threads=threads or default_threads(), **options
    )


def merge(
    models: Path | Iterable[Path],
    output: Path,
    method: str = "",
    *,
    group: Any = None,
    threads: int = 0,
    **options: Any,
) -> ConvertReport:
    """`anyweights.merge`, shared out as `convert` is."""
    return _operations.merge(
        models, output, method, team=team_of(group), threads=threads or default_threads(), **options
    )
