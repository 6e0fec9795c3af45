"""Python gives what the program does, for the fixture of each format."""

import hashlib
import json
import subprocess

import anyweights
import numpy as np
import pytest
from support import PROGRAM, ROOT, run, run_json

FIXTURES = sorted(
    path
    for path in (ROOT / "tests/fixtures").iterdir()
    if path.is_file() and path.suffix not in (".py", ".engine")
)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.name)
@pytest.mark.parametrize("dequantize", [False, True])
def test_load_gives_the_values_that_convert_writes(path, dequantize, tmp_path):
    run("convert", path, tmp_path / "out.safetensors", *["--dequantize"] * dequantize)
    written = run_json("inspect", tmp_path / "out.safetensors", "--hash")["tensors"]
    arrays = anyweights.load(path, "numpy", flat=True, dequantize=dequantize)
    assert arrays
    found = {
        name: hashlib.sha256(np.asarray(a).tobytes()).hexdigest() for name, a in arrays.items()
    }
    assert found == {tensor["name"]: tensor["sha256"] for tensor in written}
    assert anyweights.load(path, dequantize=dequantize) is not None


@pytest.mark.parametrize(
    "name",
    [
        "model.onnx",
        "keras.h5",
        "model.keras",
        "frozen.pb",
        "model.tflite",
        "network.mlmodel",
        "model.gguf",
        "tensorflow-v1.ckpt",
    ],
)
def test_a_new_weight_goes_into_a_model(name, tmp_path):
    model = ROOT / "tests/fixtures" / name
    with anyweights.open(model, "numpy") as old:
        weights = dict(old)
        first = next(key for key in old if old.info(key).dtype == "F32")
    weights[first] = weights[first] + 1
    anyweights.save({first: weights[first]}, tmp_path / "tuned.safetensors")
    anyweights.convert(tmp_path / "tuned.safetensors", tmp_path / name, into=model)
    np.testing.assert_equal(anyweights.load(tmp_path / name, "numpy"), weights)


def test_an_engine_says_why_it_has_no_weights_to_load():
    with pytest.raises(anyweights.UnsupportedError, match="TensorRT"):
        anyweights.load(ROOT / "tests/fixtures/model.engine")


def test_scan_gives_the_programs_findings():
    folder = ROOT / "tests/fixtures"
    printed = subprocess.run([PROGRAM, "scan", folder, "--json"], capture_output=True).stdout
    report = anyweights.scan(folder)
    assert not report
    found = [{**vars(r), "findings": list(map(vars, r.findings))} for r in report.results]
    assert found == [result | {"allowed": []} for result in json.loads(printed)["results"]]
    assert anyweights.scan(folder / "linear.safetensors").ok
