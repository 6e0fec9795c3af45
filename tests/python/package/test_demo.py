"""examples/demo, which `make demo` runs."""

import os
import subprocess

from support import PROGRAM, ROOT


def demo(program, folder):
    command = [ROOT / "examples/demo", program]
    settings = os.environ | {"TMPDIR": str(folder)}
    return subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True)


def test_it_shows_each_job_and_leaves_nothing_behind(tmp_path):
    done = demo(os.path.relpath(PROGRAM, tmp_path), tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "$ anyweights scan downloads/\n" in done.stdout
    for shown in ("posix.system", "merged 2 layers", "wrote trained.safetensors", "'weight'"):
        assert shown in done.stdout
    assert list(tmp_path.iterdir()) == []


def test_it_stops_at_a_command_with_the_wrong_status(tmp_path):
    done = demo("/bin/true", tmp_path)
    assert (done.returncode, done.stderr) == (1, "demo: that command exited with 0, and not 1.\n")
    assert list(tmp_path.iterdir()) == []
