"""What loading a file with its own framework would do. No file here is ever loaded that way."""

import argparse
import collections
import datetime
import gzip
import io
import os
import pathlib
import pickle
import struct
import tarfile
import zipfile

import joblib
import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from support import DTYPES, failure, random_bits, run, run_json, saved, weights

CALL = b"cposix\ngetpid\n)R"


class Call:
    def __init__(self, function=os.getpid, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bin"


def scanned(path):
    """The verdict on a file that does not pass, and its findings by name."""
    (result,) = run_json("scan", path, status=1)["results"]
    return result["verdict"], {found["name"]: found for found in result["findings"]}


def verdicts_under(folder, status=1):
    results = run_json("scan", folder, status=status)["results"]
    return {os.path.relpath(result["path"], folder): result["verdict"] for result in results}


def torch_bytes(state, **options):
    torch.save(state, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("as_zip", [True, False])
def test_training_checkpoint_is_data(tmp_path, as_zip, protocol):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(3, 2)).sum().backward()
    optimizer.step()
    state = {
        "model": model.state_dict(keep_vars=True),
        "optimizer": optimizer.state_dict(),
        "args": argparse.Namespace(out=pathlib.Path("runs"), device=torch.device("cpu")),
        "dtypes": [random_bits(dtype, 2) for dtype in DTYPES] if as_zip else [],
        "odd": [
            torch.eye(2).to_sparse(),
            torch.quantize_per_tensor(torch.ones(2), 1, 0, torch.qint8),
        ],
        "numpy": [np.random.get_state(), np.float64(1), np.full(200_000, 0x88, "u1")],
        "more": [datetime.datetime(2020, 1, 1), {1j, b"\xff"}, collections.defaultdict(list)],
        "version": torch.__version__,
    }
    path = saved(tmp_path, state, pickle_protocol=protocol, _use_new_zipfile_serialization=as_zip)
    assert run("scan", path).stdout == f"{path}: data only (pytorch)\n"


def write_npz(state, file):
    np.savez_compressed(file, plain=np.ones(2), state=state)


def write_in_joblib_objects(state, file):
    joblib.dump([np.ones(3), np.array(state)], file, compress="xz")


WRITERS = {
    "torch": torch.save,
    "legacy": lambda state, file: torch.save(state, file, _use_new_zipfile_serialization=False),
    "npy": lambda state, file: np.save(file, state),
    "npz": write_npz,
    "joblib": write_in_joblib_objects,
    "gzip": lambda state, file: file.write(gzip.compress(pickle.dumps(state))),
    **{f"protocol {n}": lambda state, file, n=n: pickle.dump(state, file, n) for n in range(6)},
}


@pytest.mark.parametrize("writer", WRITERS)
def test_call_is_named_in_every_container(path, writer):
    with path.open("wb") as file:
        WRITERS[writer]({"w": np.ones(2), "hook": Call(), "class": zipfile.ZipFile}, file)
    verdict, findings = scanned(path)
    assert verdict == "would run code"
    assert {name: (found["kind"], found["what"]) for name, found in findings.items()} == {
        "posix.getpid": ("code", "called by its pickle"),
        "zipfile.ZipFile": ("code", "imported by its pickle"),
    }


def test_framework_classes_stand_apart(tmp_path):
    path = saved(tmp_path, [torch.nn.Linear(2, 2), Call()])
    assert run("scan", path, status=1).stdout.splitlines()[1:] == [
        "  would run or reach:",
        "    posix.getpid: called by its pickle",
        "  well-known framework classes:",
        "    torch.nn.modules.linear.Linear: called by its pickle",
    ]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"\x80\x02" + CALL + b"0N.", "posix.getpid"),  # Its result is thrown away.
        (b"\x80\x02N.\x80\x02" + CALL + b".", "posix.getpid"),
        (b"(iposix\ngetpid\n.", "posix.getpid"),
        (b"\x80\x02\x82\x07.", "copyreg.extension_7"),
        (b"\x80\x04ctorch.nn.modules\nsubprocess.Popen\n.", "torch.nn.modules.subprocess.Popen"),
        (b"\x80\x02ctorch.utils.x\nFloatStorage\n.", "torch.utils.x.FloatStorage"),
        (b"\x80\x02ctorch\nTensor\n}b.", "torch.Tensor"),  # The class itself is changed.
        (b"\x80\x02ctorch.storage\n_load_from_bytes\n\x85.", "torch.storage._load_from_bytes"),
    ],
)
def test_roundabout_ways_to_a_name(path, content, name):
    path.write_bytes(content)
    verdict, findings = scanned(path)
    assert (verdict, findings[name]["kind"]) == ("would run code", "code")


@pytest.mark.parametrize(
    "inner",
    [
        CALL + b".",
        pickle.dumps(pickle.dumps(Call())),
        torch_bytes([torch.ones(2), Call()]),
        torch_bytes([torch.ones(2), Call()], _use_new_zipfile_serialization=False),
    ],
    ids=["text", "twice", "zip", "legacy"],
)
def test_nested_pickle(path, inner):
    path.write_bytes(pickle.dumps(Call(pickle.loads, inner), 2))
    _, findings = scanned(path)
    assert sorted(findings) == ["pickle.loads", "posix.getpid"]
    assert findings["posix.getpid"]["what"] == "called by a pickle nested in it"


def test_embedded_storage_is_data_only_if_its_pickle_is(path):
    path.write_bytes(pickle.dumps(weights()))
    run("scan", path)
    inner = torch_bytes(Call(), _use_new_zipfile_serialization=False)
    path.write_bytes(pickle.dumps(Call(torch.storage._load_from_bytes, inner)))
    assert list(scanned(path)[1]) == ["posix.getpid"]


@pytest.mark.parametrize(
    "content",
    [b"\x80\x02" + CALL + b"\xff", b"\x80\x02N." + CALL + b".", b"I1\n0" + CALL + b"."],
    ids=["broken", "trailing", "unrecognised"],
)
def test_what_is_not_read_in_full_still_shows_its_calls(path, content):
    path.write_bytes(content)
    verdict, findings = scanned(path)
    assert verdict == "could not be read in full"
    assert "posix.getpid" in findings


@pytest.mark.parametrize(
    "content",
    [
        torch_bytes(weights())[:-50],
        safetensors.torch.save(weights())[:-4],
        b"\x80\x04\x95" + struct.pack("<Q", 3) + b"C\x04abcd.",
        b"version https://git-lfs.github.com/spec/v1\n",
        b"",
    ],
    ids=["torch", "safetensors", "frame", "pointer", "empty"],
)
def test_damage_never_passes(path, content):
    path.write_bytes(content)
    assert scanned(path)[0] == "could not be read in full"
    assert verdicts_under(path.parent) == {path.name: "could not be read in full"}


def test_safetensors_file_that_is_also_a_pickle(path):
    # The length of the header is also the opcode BINBYTES, for 512 bytes. In the metadata, that
    # lands on UNICODE, which runs to the first newline, in the data of the tensor.
    length = b"B\x00\x02".ljust(8, b"\0")
    data = b"\n" + CALL + b"."
    header = b'{"__metadata__":{"k":"' + b"V" * 600 + b'"},"w":{"dtype":"U8",'
    header += b'"shape":[%d],"data_offsets":[0,%d]}}' % (len(data), len(data))
    path.write_bytes(length + header.ljust(int.from_bytes(length, "little")) + data)
    assert list(safetensors.torch.load_file(path)) == ["w"]
    verdict, findings = scanned(path)
    assert (verdict, list(findings)) == ("would run code", ["posix.getpid"])


def test_joblib_array_that_pickle_would_run(path):
    data = np.frombuffer(CALL + b".", "u1")
    joblib.dump(data, path, protocol=2)
    run("scan", path)
    # Before joblib 1.2, nothing stood between the pickle and the array.
    content = path.read_bytes().replace(b"alignment_bytes", b"alignment_xxxxx")
    end = content.index(data.tobytes())
    path.write_bytes(content[: len(content[:end].rstrip(b"\xff")) - 1] + content[end:])
    assert scanned(path)[1]["posix.getpid"]["what"] == "called by a pickle hidden in it"


def test_second_pickle_in_a_torch_zip(tmp_path):
    path = saved(tmp_path, weights())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("model/DATA.PKL", pickle.dumps(Call(), 2))
    whole = run_json("scan", path, status=1)["results"][0]
    assert (whole["path"], whole["findings"][0]["name"]) == (str(path), "posix.getpid")


class Saving(torch.nn.Module):
    def forward(self, x):
        torch.save(x, "copy.pt")
        return x


def test_torchscript_and_exported_programs_are_code(tmp_path):
    torch.jit.script(Saving()).save(tmp_path / "script.pt")
    verdict, findings = scanned(tmp_path / "script.pt")
    assert verdict == "would run code"
    assert sorted(findings) == ["TorchScript", "__torch__.test_scan.Saving", "torch.save"]
    exported = pathlib.Path(__file__).parents[2] / "fixtures" / "exported.pt2"
    assert "exported program" in scanned(exported)[1]


def test_folder_is_walked(tmp_path):
    (tmp_path / "deep" / "er").mkdir(parents=True)
    safetensors.torch.save_file(weights(), tmp_path / "model.safetensors")
    saved(tmp_path / "deep", weights())
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "vocab.txt").write_text("cat\ndog\n")
    (tmp_path / "loop").symlink_to(tmp_path / "deep")
    passing = {"model.safetensors": "data only", "deep/model.pt": "data only"}
    assert verdicts_under(tmp_path, status=0) == passing
    assert run_json("scan", tmp_path)["ok"] is True

    (tmp_path / "deep" / "er" / "notes.txt").write_bytes(pickle.dumps(Call()))
    assert verdicts_under(tmp_path) == passing | {"deep/er/notes.txt": "would run code"}
    assert run_json("scan", tmp_path, status=1)["ok"] is False


def test_file_that_a_model_names_as_its_data_is_still_scanned(tmp_path):
    data = onnx.numpy_helper.from_array(np.zeros(4, "u1"), "w")
    onnx.external_data_helper.set_external_data(data, "b.data", 0, 4)
    data.ClearField("raw_data")
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], [data]))
    (tmp_path / "a.onnx").write_bytes(model.SerializeToString())
    joblib.dump(Call(), tmp_path / "b.data", compress=3)
    assert verdicts_under(tmp_path) == {"a.onnx": "data only", "b.data": "would run code"}


def test_link_to_another_folder_is_not_followed_and_does_not_pass(tmp_path):
    for name in ("here", "there"):
        (tmp_path / name).mkdir()
    (tmp_path / "here" / "link").symlink_to(tmp_path / "there")
    assert verdicts_under(tmp_path / "here") == {"link": "could not be read in full"}


def test_every_member_of_an_archive_is_scanned(tmp_path):
    safetensors.torch.save_file(weights(), tmp_path / "model.safetensors")
    saved(tmp_path, Call(), "training_args.bin")
    with tarfile.open(tmp_path / "all.tgz", "w:gz") as archive:
        for name in ("model.safetensors", "training_args.bin"):
            archive.add(tmp_path / name, name)
    expected = {"model.safetensors": "data only", "training_args.bin": "would run code"}
    assert verdicts_under(tmp_path / "all.tgz") == expected


def test_nothing_to_scan_is_an_error(tmp_path):
    assert "holds no model" in failure("scan", tmp_path)
    assert "No such file" in failure("scan", tmp_path / "missing.pt")
    report = run_json("scan", saved(tmp_path, weights()), tmp_path / "missing.pt", status=2)
    assert [result["verdict"] for result in report["results"]] == [
        "data only",
        "could not be read in full",
    ]


def test_names_cannot_steer_the_terminal(path):
    path.write_bytes(b"\x80\x02c\x1b[2J\nx\n.")
    assert "\x1b" not in run("scan", path, status=1).stdout
