"""A whole file opens or is named for what it is, and a message claims no more than is so."""

import json
import pickle
import struct
import zipfile

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch
from support import ROOT, assert_same, converted, failure, notes_of, run, saved, weights
from torch.package import PackageExporter


def assert_is_named(path, words):
    message = failure("inspect", path)
    assert words in message
    assert "damaged" not in message


def test_torch_package(tmp_path):
    with PackageExporter(str(tmp_path / "package.pt")) as exporter:
        exporter.extern("**")
        exporter.save_pickle("models", "model", torch.nn.Linear(2, 2))
    assert_is_named(tmp_path / "package.pt", "torch.package")
    run("scan", tmp_path / "package.pt", status=1)


@pytest.mark.parametrize("name", ["model.ubj", "model.json"])
def test_the_native_models_of_xgboost(tmp_path, name):
    import xgboost

    rows = xgboost.DMatrix(np.eye(4), label=[0, 1, 0, 1])
    xgboost.train({"nthread": 1}, rows, 1).save_model(tmp_path / name)
    assert_is_named(tmp_path / name, "an XGBoost model")


@pytest.mark.parametrize(("name", "words"), [("a.caffemodel", "Caffe"), ("a.t7", "Lua Torch")])
def test_formats_that_only_their_name_tells(tmp_path, name, words):
    (tmp_path / name).write_bytes(b"\x0a\x05LeNet\xa2\x06" + bytes(range(128, 256)))
    assert_is_named(tmp_path / name, words)


def test_the_pickle_of_an_unpacked_checkpoint_points_to_its_folder(tmp_path):
    zipfile.ZipFile(saved(tmp_path, weights())).extractall(tmp_path / "unpacked")
    assert_is_named(tmp_path / "unpacked/model/data.pkl", "folder")
    run("scan", tmp_path / "unpacked")


def test_a_text_pickle_with_windows_line_ends(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"w": np.ones(3)}, 0).replace(b"\n", b"\r\n"))
    assert "CRLF" in failure("inspect", tmp_path / "a.pkl")


@pytest.mark.parametrize("prefix", [b"\0\0", b"\0\0\0\0"])
def test_a_bundle_of_mediapipe_is_a_zip_after_some_bytes(tmp_path, prefix):
    model = ROOT / "tests/fixtures/model.tflite"
    with (tmp_path / "bundle.task").open("wb") as file:
        file.write(prefix)
        with zipfile.ZipFile(file, "w") as archive:
            archive.write(model, "detector.tflite")
    run("diff", tmp_path / "bundle.task", model)


def test_salvage_is_offered_where_it_works(tmp_path):
    path = tmp_path / "model.safetensors"
    safetensors.torch.save_file({"a": torch.ones(64), "b": torch.ones(64)}, path)
    path.write_bytes(path.read_bytes()[:-8])
    assert "--salvage" in failure("convert", path, tmp_path / "out.pt")
    path.write_bytes(path.read_bytes()[:20])
    assert "--salvage" not in failure("convert", path, tmp_path / "out.pt")


def test_salvage_mends_a_number_in_the_metadata(tmp_path):
    entry = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}
    header = json.dumps({"__metadata__": {"steps": 10}, "a": entry}).encode()
    path = tmp_path / "model.safetensors"
    path.write_bytes(struct.pack("<Q", len(header)) + header + struct.pack("<f", 1))
    assert "--salvage" in failure("inspect", path)
    run("convert", path, tmp_path / "out.safetensors", "--salvage")
    with safetensors.safe_open(tmp_path / "out.safetensors", "pt") as mended:
        assert (mended.metadata()["steps"], mended.get_tensor("a").tolist()) == ("10", [1])


def test_no_checksums_match_where_there_are_none(tmp_path):
    (tmp_path / "none.pkl").write_bytes(pickle.dumps({"blob": bytes(100)}))
    tensors = {"empty": torch.ones(0), "a": torch.ones(1)}
    safetensors.torch.save_file(tensors, tmp_path / "empty.safetensors")
    for path in tmp_path.iterdir():
        assert "there are no checksums, so" in run("verify", path).stdout


@pytest.mark.parametrize("stored_as", ["F32", "Q8_0"])
def test_comfyui_stores_a_tensor_in_another_shape(tmp_path, stored_as):
    kind, values = gguf.GGMLQuantizationType[stored_as], torch.randn(2, 256).numpy()
    blocks = gguf.quantize(values, kind)
    path = tmp_path / "unet.gguf"
    writer = gguf.GGUFWriter(path, "sdxl")
    writer.add_array("comfy.gguf.orig_shape.conv.weight", [8, 16, 2, 2])
    writer.add_tensor("conv.weight", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert "stored_reshaped" in notes_of("inspect", path)
    expected = torch.from_numpy(gguf.dequantize(blocks, kind)).reshape(8, 16, 2, 2)
    assert_same(converted(path, "--dtype", "f32"), {"conv.weight": expected})
    run("diff", path, tmp_path / "out.safetensors")
    run("convert", path, tmp_path / "again.gguf")
    assert gguf.GGUFReader(tmp_path / "again.gguf").tensors[0].shape.tolist() == [256, 2]
