"""Teams whose members are threads, which start fast."""

import threading
from concurrent.futures import ThreadPoolExecutor

import anyweights

SHARDED = {"max_shard_size": 1024}


class Stopped(Exception):
    pass


def together(source, target, size=2, meetings=None, **options):
    """What each member returned or raised. They are stopped after so many `meetings`."""
    messages, barrier = [b""] * size, threading.Barrier(size, timeout=120)

    def member(rank):
        met = 0

        def exchange(message):
            nonlocal met
            if met == meetings:
                raise Stopped
            met += 1
            messages[rank] = message
            barrier.wait()
            told = list(messages)
            barrier.wait()
            return told

        team = anyweights.Team(rank, size, exchange)
        return anyweights.convert(source, target, team=team, **(SHARDED | options))

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(member, rank) for rank in range(size)]
        return [future.exception() or future.result() for future in futures]
