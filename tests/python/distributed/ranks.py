"""Real groups of processes, on gloo and the loopback interface.

Starting one is slow, so a single launch runs every `case_*` function of a module.
"""

import datetime
import importlib
import json
import os
import subprocess
import sys
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def cases_of(module):
    return [name for name in vars(module) if name.startswith("case_")]


def launch(module, size, folder):
    """For each case, what it raised on each rank where it failed."""
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | LOOPBACK | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    command = [sys.executable, __file__, module.__name__, str(size), folder]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    results = [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(size)]
    return {case: "".join(result[case] for result in results) for case in cases_of(module)}


def _run_rank(rank, module, size, folder):
    patience = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{folder}/store", patience, size, rank)
    failures = {}
    for case in cases_of(module):
        torch.manual_seed(0)
        (folder / case).mkdir(exist_ok=True)
        try:
            getattr(module, case)(folder / case)
            failures[case] = ""
        except BaseException:
            failures[case] = f"rank {rank}: {traceback.format_exc()}"
            print(failures[case], file=sys.stderr)
        dist.barrier()
    (folder / f"rank{rank}.json").write_text(json.dumps(failures))
    dist.destroy_process_group()


if __name__ == "__main__":
    size = int(sys.argv[2])
    arguments = importlib.import_module(sys.argv[1]), size, Path(sys.argv[3])
    torch.multiprocessing.start_processes(_run_rank, arguments, size, start_method="fork")
