"""Every way in which torch lays a checkpoint out on disk."""

import gzip
import sys
import tarfile
import zipfile
from unittest import mock

import pytest
import safetensors
import torch
from legacy_tar import save_legacy_tar
from support import (
    assert_same,
    converted,
    failure,
    output_for,
    random_bits,
    rezipped,
    run,
    run_json,
    saved,
    weights,
)
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(2, 3)
        self.second = nn.Linear(2, 3)
        self.second.weight = self.first.weight
        self.register_buffer("window", torch.randn(4, 3).t()[1:])
        self.register_buffer("nothing", torch.ones(0))

    def forward(self, x):
        return self.first(x) + self.second(x) + self.window.sum()


@pytest.mark.parametrize("protocol", range(1, 6))
@pytest.mark.parametrize("as_zip", [True, False])
def test_zip_and_legacy_stream_in_every_protocol(tmp_path, as_zip, protocol):
    state = weights()
    path = saved(tmp_path, state, pickle_protocol=protocol, _use_new_zipfile_serialization=as_zip)
    assert_same(converted(path), state)


@pytest.mark.parametrize("name", ["no-extension", "mödel 1.safetensors", "a.json", "b.tar.gz"])
def test_the_name_decides_nothing(tmp_path, name):
    state = weights()
    assert_same(converted(saved(tmp_path, state).rename(tmp_path / name)), state)


def test_legacy_tar_reads_as_torch_reads_it(tmp_path):
    windows = {"plain": ((3, 4), (4, 1), 0), "turned": ((2, 3), (1, 5), 1), "view": ((4,), (2,), 3)}
    save_legacy_tar(tmp_path / "old.pth", torch.randn(16), windows)
    expected = torch.load(tmp_path / "old.pth", weights_only=False)
    assert_same(converted(tmp_path / "old.pth"), expected)


def test_deflated_zip_with_views_of_a_large_storage(tmp_path):
    big = torch.randn(1500, 2000)
    state = {"z": big, "turned": big.t(), "tail": big[-3:], "a": torch.randn(3)}
    path = rezipped(saved(tmp_path, state), compression=zipfile.ZIP_DEFLATED)
    assert_same(converted(path), state)


def test_big_endian_zip(tmp_path):
    dtypes = [torch.bfloat16, torch.float32, torch.int64, torch.complex64, torch.uint32, torch.int8]
    state = {str(dtype): random_bits(dtype, 4, 6).t() for dtype in dtypes}

    def swapped(tensor):
        copy = tensor.clone()
        copy.untyped_storage().byteswap(tensor.dtype)
        return copy

    with mock.patch.object(sys, "byteorder", "big"):
        path = saved(tmp_path, {name: swapped(tensor) for name, tensor in state.items()})
    assert torch.equal(torch.load(path)["torch.int64"], state["torch.int64"])
    assert_same(converted(path), state)


def test_zip64_past_4_gib(tmp_path):
    big = torch.zeros(2**32 + 8, dtype=torch.uint8)
    big[-4:] = torch.tensor([1, 2, 3, 4])
    path = saved(tmp_path, {"big": big, "after": torch.arange(5)})
    del big
    run("convert", path, output_for(path))
    with safetensors.safe_open(output_for(path), "pt") as file:
        assert file.get_slice("big")[2**32 + 2 :].tolist() == [0, 0, 1, 2, 3, 4]
        assert file.get_tensor("after").tolist() == [0, 1, 2, 3, 4]


def test_checkpoint_that_a_browser_unzipped(tmp_path):
    state = weights()
    zipfile.ZipFile(saved(tmp_path, state)).extractall(tmp_path)
    assert_same(converted(tmp_path / "model"), state)


@pytest.mark.parametrize("as_zip", [True, False])
@pytest.mark.parametrize("wrapper", ["zip", "deflate", "w", "w:gz", "gnu", "gzip"])
def test_checkpoint_inside_an_archive(tmp_path, wrapper, as_zip):
    state = weights()
    inner = saved(tmp_path, state, _use_new_zipfile_serialization=as_zip)
    (tmp_path / "config").write_text("sample_rate: 16000\n")
    members = {"./model_config.yaml": tmp_path / "config", f"./{'é' * 80}/weights": inner}
    outer = tmp_path / "model.nemo"
    if wrapper == "gzip":
        outer.write_bytes(gzip.compress(inner.read_bytes()))
    elif wrapper in ("zip", "deflate"):
        method = zipfile.ZIP_STORED if wrapper == "zip" else zipfile.ZIP_DEFLATED
        with zipfile.ZipFile(outer, "w", method) as archive:
            for name, path in members.items():
                archive.write(path, name)
    else:
        options = (
            {"mode": "w", "format": tarfile.GNU_FORMAT} if wrapper == "gnu" else {"mode": wrapper}
        )
        with tarfile.open(outer, **options) as archive:
            for name, path in members.items():
                archive.add(path, name)
    assert_same(converted(outer), state)


def test_several_checkpoints_in_one_archive_keep_apart(tmp_path):
    states = {"a.pt": weights(), "b.pt": weights()}
    with tarfile.open(tmp_path / "both.tar", "w") as archive:
        for name, state in states.items():
            archive.add(saved(tmp_path, state, name), name)
    assert len(converted(tmp_path / "both.tar")) == 6
    assert_same(converted(tmp_path / "both.tar", "--root", "b.pt"), states["b.pt"])


def test_member_in_an_unknown_compression_is_named(tmp_path):
    path = rezipped(saved(tmp_path, weights()), compression=zipfile.ZIP_BZIP2)
    assert "zip method 12" in failure("inspect", path)


def test_torchscript_gives_its_state_dict(tmp_path):
    net = Net()
    torch.jit.script(net).save(tmp_path / "net.pt")
    assert run_json("inspect", tmp_path / "net.pt")["format"] == "torchscript"
    assert_same(converted(tmp_path / "net.pt"), net.state_dict())


def test_torchscript_with_lists_sparse_and_newer_dtypes(tmp_path):
    class Holder(nn.Module):
        def __init__(self):
            super().__init__()
            self.listed = [torch.randn(2), torch.randn(3)]
            self.keyed = {"k": torch.randn(2)}
            self.register_buffer("coo", torch.eye(3).to_sparse())
            self.register_buffer("csr", torch.eye(3).to_sparse_csr())
            self.register_buffer("fp8", torch.randn(4).to(torch.float8_e4m3fn))

        def forward(self):
            return self.listed[0] + self.keyed["k"]

    holder = Holder()
    torch.jit.script(holder).save(tmp_path / "holder.pt")
    expected = {"listed.0": holder.listed[0], "listed.1": holder.listed[1], "fp8": holder.fp8}
    expected |= {"keyed.k": holder.keyed["k"], "coo": torch.eye(3), "csr": torch.eye(3)}
    assert_same(converted(tmp_path / "holder.pt"), expected)


def test_frozen_torchscript_gives_its_constants(tmp_path):
    conv = nn.Conv1d(2, 3, 2).eval()
    torch.jit.freeze(torch.jit.script(conv)).save(tmp_path / "frozen.pt")
    found = converted(tmp_path / "frozen.pt")
    assert_same(found, {"CONSTANTS.c0": conv.weight, "CONSTANTS.c1": conv.bias})


def test_pt2_gives_weights_and_constants_with_their_ties(tmp_path):
    net = Net()
    net.register_buffer("cache", torch.randn(2, dtype=torch.bfloat16), persistent=False)
    program = torch.export.export(net, (torch.ones(1, 2),))
    torch.export.save(program, tmp_path / "net.pt2")
    assert_same(converted(tmp_path / "net.pt2"), {**program.state_dict, **program.constants})
    tensors = {
        tensor["name"]: tensor for tensor in run_json("inspect", tmp_path / "net.pt2")["tensors"]
    }
    assert tensors["second.weight"]["tied_to"] == "first.weight"


def test_pt2_of_torch_2_8_reads_as_torch_reads_it(tmp_path):
    linear = nn.Linear(2, 3)
    torch.export.save(torch.export.export(linear, (torch.ones(2),)), tmp_path / "net.pt2")
    path = rezipped(tmp_path / "net.pt2", lambda name, data: None if "/weights/" in name else data)
    with zipfile.ZipFile(path, "a") as archive:
        archive.write(saved(tmp_path, dict(linear.named_parameters())), "net/data/weights/model.pt")
    assert_same(converted(path), torch.export.load(path).state_dict)
