"""`anyweights.open`: lazy reads, zero-copy, and handles under threads, forks and Ctrl-C."""

import gc
import os
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor

import anyweights
import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis.extra.numpy import basic_indices
from support import io_counter, is_mapped_from, python, saved

GRID = torch.arange(256 * 8192, dtype=torch.float32).reshape(256, 8192)


@pytest.fixture(scope="module", params=["model.pt", "model.safetensors"])
def path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("open") / request.param
    write = torch.save if path.suffix == ".pt" else safetensors.torch.save_file
    write({"grid": GRID, "ids": torch.arange(3, dtype=torch.int16)}, path)
    return path


def test_is_a_lazy_mapping(path):
    before = io_counter("rchar")
    with anyweights.open(path) as model:
        assert (list(model.keys()), len(model)) == (["grid", "ids"], 2)
        assert model.info("grid") == anyweights.TensorInfo("grid", "F32", (256, 8192), 2**23)
        assert ("grid" in model, "other" in model, 1 in model) == (True, False, False)
        assert model.metadata == ({"format": "pt"} if model.format == "pytorch" else {})
        assert io_counter("rchar") - before < 100_000
        assert torch.equal(model["grid"], GRID)
        for absent in ("other", "other \udcff"):
            with pytest.raises(KeyError, match="other"):
                model[absent]
    with pytest.raises(anyweights.Error, match="closed"):
        model["grid"]


@given(basic_indices((5, 4, 3), allow_newaxis=True))
def test_slices_as_numpy_does(tmp_path_factory, index):
    turned = torch.arange(60).reshape(3, 4, 5).permute(2, 1, 0)
    model = anyweights.open(saved(tmp_path_factory.getbasetemp(), {"w": turned}), "numpy")
    np.testing.assert_array_equal(model.slice("w")[index], turned.numpy()[index], strict=True)


@pytest.mark.parametrize("index", [np.s_[32:64], np.s_[:, 1024:2048], np.s_[7, 3:7]])
def test_a_slice_reads_only_its_own_bytes(path, index):
    grid = anyweights.open(path).slice("grid")
    grid[0, 0]
    before = io_counter("rchar")
    part = grid[index]
    assert io_counter("rchar") - before < part.nbytes + 1000
    assert torch.equal(part, GRID[index])


@pytest.mark.parametrize("mmap", [True, False])
def test_tensors_are_aligned_private_and_outlive_the_handle(path, mmap):
    stored = path.read_bytes()
    with anyweights.open(path, mmap=mmap) as model:
        tensor = model["grid"]
        tensor[0] = -1
        assert torch.equal(model["grid"], GRID)
    del model
    gc.collect()
    address = tensor.data_ptr()
    assert is_mapped_from(path, address) == mmap
    assert address % (4 if mmap else 64) == 0
    assert (tensor[0, 5], tensor[1, 5]) == (-1, GRID[1, 5])
    assert path.read_bytes() == stored
    del tensor
    assert not is_mapped_from(path, address)


def test_more_tensors_than_a_process_may_have_mappings(tmp_path):
    anyweights.save({str(i): np.array([i]) for i in range(70_000)}, tmp_path / "many.safetensors")
    arrays = dict(anyweights.open(tmp_path / "many.safetensors", "numpy", mmap=True))
    assert all(int(name) == array[0] for name, array in arrays.items())


def test_file_that_shrinks_is_an_exception(tmp_path):
    model = anyweights.open(saved(tmp_path, {"w": GRID}))
    os.truncate(tmp_path / "model.pt", 5000)
    with pytest.raises(anyweights.Error, match="became shorter"):
        model["w"]


def test_no_read_permission():
    script = """
        import os, sys, anyweights, pytest
        if os.geteuid() == 0:
            os.seteuid(65534)
        for call in (anyweights.open, lambda path: anyweights.safetensors.safe_open(path, "np")):
            with pytest.raises(PermissionError):
                call(sys.argv[1])
    """
    with tempfile.NamedTemporaryFile() as file:
        os.chmod(file.name, 0)
        python(script, file.name)


class Rows(torch.utils.data.Dataset):
    def __init__(self, path):
        self.model = anyweights.open(path)

    def __len__(self):
        return 16

    def __getitem__(self, row):
        return self.model["grid"][row] + self.model.slice("grid")[row]


def test_a_handle_survives_threads_forks_and_pickling(path):
    rows = Rows(path)
    with ThreadPoolExecutor(8) as pool:
        assert torch.equal(torch.stack(list(pool.map(rows.__getitem__, range(16)))), 2 * GRID[:16])
    loader = torch.utils.data.DataLoader(rows, 4, num_workers=2, multiprocessing_context="fork")
    assert torch.equal(torch.cat(list(loader)), 2 * GRID[:16])
    assert torch.equal(pickle.loads(pickle.dumps(rows))[3], 2 * GRID[3])


def test_other_threads_run_during_long_work_and_ctrl_c_stops_it(tmp_path):
    # The work would take hours, so the script ends only if the timer runs and its signal is heard.
    script = """
        import os, signal, sys, threading, anyweights, pytest
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
            anyweights.verify(sys.argv[1], limits={"expanded_bytes": 2**50})
    """
    python(script, saved(tmp_path, {"w": torch.ones(1).expand(2**46)}))
