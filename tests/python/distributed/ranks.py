"""Real groups of processes, on gloo and the loopback interface.

Starting one is slow, so a single launch runs every `case_*` function of some modules.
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


def environment():
    tests = Path(__file__).parents[1]
    paths = filter(None, [str(tests), str(tests / "training"), os.environ.get("PYTHONPATH")])
    settings = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    return os.environ | settings | {"PYTHONPATH": os.pathsep.join(paths)}


def cases_of(*modules):
    members = (member for module in modules for member in vars(module).items())
    return {name: function for name, function in members if name.startswith("case_")}


def launch(modules, size, folder):
    """For each case, what it raised on each rank where it failed."""
    command = [sys.executable, __file__, str(size), folder, *(each.__name__ for each in modules)]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    results = [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(size)]
    return {case: "".join(result[case] for result in results) for case in cases_of(*modules)}


def _run_rank(rank, cases, size, folder):
    patience = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{folder}/store", patience, size, rank)
    failures = dict.fromkeys(cases, "")
    for name, case in cases.items():
        torch.manual_seed(0)
        (folder / name).mkdir(exist_ok=True)
        try:
            case(folder / name)
        except BaseException:
            failures[name] = f"rank {rank}: {traceback.format_exc()}"
            print(failures[name], file=sys.stderr)
        dist.barrier()
    (folder / f"rank{rank}.json").write_text(json.dumps(failures))
    dist.destroy_process_group()


if __name__ == "__main__":
    size, folder = int(sys.argv[1]), Path(sys.argv[2])
    cases = cases_of(*map(importlib.import_module, sys.argv[3:]))
    torch.multiprocessing.start_processes(
        _run_rank, (cases, size, folder), size, start_method="fork"
    )
