"""The system fails at each step of each writer and reader in turn. Nothing may be lost, and no
part or mixture may be left under a final name."""

import itertools
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tarfile

import pytest
from support import PROGRAM, ROOT, run, run_json

FIXTURES = ROOT / "tests" / "fixtures"
LIBRARY = PROGRAM.parent / "tests" / "cpp" / "libanyweights_faults.so"
WEIGHTS = FIXTURES / "linear.safetensors"
WRITABLE = [each for each in run_json("formats")["formats"] if each["write"]]
TEMPLATES = ["frozen.pb", "keras.h5", "model.gguf", "model.keras", "model.onnx", "model.tflite"]
TEMPLATES += ["network.mlmodel", "tensorflow-v1.ckpt"]
WRITER = """
import anyweights, numpy, sys
try:
    with anyweights.Writer("out.safetensors") as writer:
        writer.add("a", numpy.arange(9))
except OSError as error:
    print(error, file=sys.stderr)
    sys.exit(2)
"""


def converting(*arguments):
    return [PROGRAM, "convert", *arguments, "--force", "--threads", "1"]


def commands():
    """Each writes in the working folder."""
    for each in WRITABLE:
        output = "out" + each["extensions"][0]
        yield each["name"], converting(WEIGHTS, output)
        if each["name"] != "npz":
            yield each["name"] + " shards", converting(WEIGHTS, output, "--max-shard-size", "16")
    for name in TEMPLATES:
        yield "into " + name, converting(FIXTURES / name, name, "--into", FIXTURES / name)
    onnx = FIXTURES / "model.onnx"
    yield "external data", converting(onnx, "o.onnx", "--into", onnx, "--external-data", "o.data")
    for name in ("model", "model.mlpackage"):
        yield "into " + name, converting(f"../{name}", name, "--into", f"../{name}")
    for name in ("linear.safetensors", "model.gguf"):
        yield "edit " + name, [PROGRAM, "edit", name, "--set", "a=b"]
    yield "Writer", [sys.executable, "-c", WRITER]


COMMANDS = dict(commands())


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def visible(files):
    return {name: data for name, data in files.items() if ".anyweights-" not in name}


def faulty(command, folder, fault, at, **variables):
    variables |= {"LD_PRELOAD": str(LIBRARY), "FAULT": fault, "FAULT_AT": str(at)}
    options = {"cwd": folder, "env": os.environ | variables, "timeout": 300}
    return subprocess.run(command, capture_output=True, text=True, **options)


class Stage:
    """A folder with an older output in it, and what the command makes of that if all goes well."""

    def __init__(self, name, tmp_path):
        assert LIBRARY.exists(), "`make test` builds it"
        self.command, self.folder = COMMANDS[name], tmp_path / "out"
        for archive in ("saved-model.tar", "mlpackage.tar"):
            with tarfile.open(FIXTURES / archive) as tar:
                tar.extractall(tmp_path)
        edited = self.command[2] if name.startswith("edit") else None
        self.old = {edited: (FIXTURES / edited).read_bytes()} if edited else {}
        self.reset()
        subprocess.run(self.command, cwd=self.folder, check=True, capture_output=True)
        self.new = files_in(self.folder)
        self.old = self.old or {name: b"old " + name.encode() for name in self.new}

    def reset(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        for name, data in self.old.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(data)

    def outcomes(self, fault, **variables):
        """What is left after a fault at the first step, at the second, and so on."""
        for at in itertools.count(1):
            self.reset()
            done = faulty(self.command, self.folder, fault, at, **variables)
            if "injected" not in done.stderr:
                assert at > 3
                assert (done.returncode, files_in(self.folder)) == (0, self.new), done.stderr
                return
            yield done, files_in(self.folder)

    def assert_unmixed(self, left):
        shown = visible(left).items()
        assert shown <= self.old.items() or shown <= self.new.items()
        assert shown == self.new.items() or set(self.old.values()) <= set(left.values())
        if len(self.new) == 1:
            assert visible(left) in (self.old, self.new)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_failed_step_leaves_the_old_output_and_nothing_else(name, tmp_path):
    stage = Stage(name, tmp_path)
    for done, left in stage.outcomes("error"):
        # Some steps have a way around them.
        assert (done.returncode, left) in [(2, stage.old), (0, stage.new)], done.stderr
        assert done.returncode == 0 or re.search("No space left|Input.output error", done.stderr)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_kill_leaves_no_mixture(name, tmp_path):
    stage = Stage(name, tmp_path)
    for done, left in stage.outcomes("kill"):
        assert done.returncode == -signal.SIGKILL
        stage.assert_unmixed(left)


@pytest.mark.parametrize("name", COMMANDS)
def test_short_writes_are_finished(name, tmp_path):
    stage = Stage(name, tmp_path)
    done, left = next(stage.outcomes("short"))
    assert (done.returncode, left) == (0, stage.new), done.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_a_limit_on_file_size_leaves_the_old_output(name, tmp_path):
    stage = Stage(name, tmp_path)
    stage.reset()
    most = max(map(len, stage.new.values())) - 1
    done = subprocess.run(
        stage.command,
        cwd=stage.folder,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most, most)),
    )
    assert (done.returncode, files_in(stage.folder)) == (2, stage.old), done.stderr


def test_a_disk_that_stays_away_hides_the_old_files_at_worst(tmp_path):
    stage = Stage("safetensors shards", tmp_path)
    hidden = 0
    for done, left in stage.outcomes("outage"):
        assert done.returncode == 2
        stage.assert_unmixed(left)
        assert left == stage.old or "Rename them back" in done.stderr
        hidden += left != stage.old
    assert hidden > 0


@pytest.mark.parametrize("old", [True, False])
@pytest.mark.parametrize("name", ["safetensors", "safetensors shards"])
def test_a_file_system_with_no_unnamed_files(name, old, tmp_path):
    stage = Stage(name, tmp_path)
    stage.old = stage.old if old else {}
    for done, left in stage.outcomes("error", FAULT_NO_TMPFILE="1"):
        assert (done.returncode, left) == (2, stage.old), done.stderr


@pytest.mark.parametrize(
    "name", sorted(path.name for path in FIXTURES.glob("*.*") if path.suffix != ".py")
)
def test_a_file_that_shrinks_at_any_read_is_an_error(name, tmp_path):
    shutil.copy(FIXTURES / name, tmp_path)
    whole = json.loads(run("inspect", name, "--hash", "--json", cwd=tmp_path).stdout)
    command = [PROGRAM, "inspect", name, "--hash", "--json"]
    at = 1
    while "injected" in (done := faulty(command, tmp_path, "shrink", at)).stderr:
        assert done.returncode == 2, at
        assert "became shorter" in done.stderr, at
        shutil.copy(FIXTURES / name, tmp_path)
        at += 1 + at // 8
    assert at > 1
    assert json.loads(done.stdout) == whole
