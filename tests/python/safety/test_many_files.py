"""A model may have more shards than a process may have open files."""

import resource

import pytest
import torch
from support import assert_same, converted, python, run, saved

STATE = {f"w{i}": torch.full((4,), float(i)) for i in range(150)}


def few_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))


@pytest.mark.parametrize("name", ["model.safetensors", "model.gguf", "model.pt", "model.index"])
def test_they_are_written_read_and_replaced(tmp_path, name):
    source, folder = saved(tmp_path, STATE), tmp_path / "shards"
    sharded = (folder / name, "--max-shard-size", "16", "--force")
    run("convert", source, *sharded, preexec_fn=few_files)
    files = sorted(folder.iterdir())
    assert len(files) >= len(STATE)
    run("verify", folder, preexec_fn=few_files)
    run("scan", folder, preexec_fn=few_files)
    run("convert", folder, *sharded, preexec_fn=few_files)
    assert sorted(folder.iterdir()) == files
    assert_same(converted(folder, preexec_fn=few_files), STATE)


@pytest.mark.parametrize("change", ["replace", "overwrite", "remove"])
def test_a_shard_that_changed_while_it_was_closed_is_an_error(tmp_path, change):
    run("convert", saved(tmp_path, STATE), tmp_path / "shards", "--max-shard-size", "16")
    script = """
        import anyweights, os, pathlib, resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 1000))
        os.chdir(sys.argv[1])
        assert len(anyweights.load(".", framework="numpy")) == 150
        model = anyweights.open(".", framework="numpy")
        os.chdir("/")
        assert model["w148"].tolist() == [148] * 4
        path = pathlib.Path(sys.argv[1], "model-00150-of-00150.safetensors")
        data, status = path.read_bytes(), path.stat()
        if sys.argv[2] != "overwrite":
            path.unlink()
        if sys.argv[2] != "remove":
            path.write_bytes(data[:-16] + bytes(16))
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        try:
            print(model["w149"])
        except (OSError, anyweights.CorruptError) as error:
            print(error)
    """
    message = python(script, tmp_path / "shards", change)
    assert ("No such file" if change == "remove" else "was changed or replaced") in message
