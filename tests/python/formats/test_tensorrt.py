"""What can be said of an engine without TensorRT."""

import engines
import pytest
from support import failure, output_for, run, run_json

ENGINES = {
    "7.1.3.0": engines.version_7(),
    "8.2.1.8": engines.version_8(),
    "10.15.1.29": engines.version_10(),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.engine"


@pytest.mark.parametrize("version", ENGINES)
def test_version_and_truncation(path, version):
    path.write_bytes(ENGINES[version])
    assert f"TensorRT {version}" in run("inspect", path).stdout
    run("verify", path)
    path.write_bytes(ENGINES[version][:-1])
    assert "cut short" in failure("inspect", path)
    assert "cut short" in run("verify", path, status=1).stdout


def test_sections(path):
    path.write_bytes(engines.version_10())
    metadata = run_json("inspect", path)["metadata"]
    assert metadata["section.ENGN"] == "256 bytes at byte 80"
    assert metadata["section.WGHT"] == "16 bytes at byte 336"


@pytest.mark.parametrize("version", ENGINES)
@pytest.mark.parametrize("classes", [1, 80])
def test_ultralytics_prefix_is_shown_and_stripped(path, tmp_path, version, classes):
    names = {str(number): f"class {number}" for number in range(classes)}
    metadata = {"task": "detect", "imgsz": [640, 640], "names": names}
    path.write_bytes(engines.with_ultralytics_prefix(ENGINES[version], **metadata))
    shown = run_json("inspect", path)["metadata"]
    assert (shown["ultralytics.task"], shown["ultralytics.imgsz"]) == ("detect", "[640,640]")
    run("convert", path, tmp_path / "plain.engine")
    assert (tmp_path / "plain.engine").read_bytes() == ENGINES[version]


def test_weights_are_refused_with_the_reason_and_the_way_out(path):
    path.write_bytes(engines.version_10())
    message = failure("convert", path, output_for(path))
    assert "weights cannot be extracted" in message
    assert "convert the ONNX" in message
    assert "weights cannot be extracted" in failure("diff", path, path)


def test_checksum_of_version_7(path, tmp_path):
    path.write_bytes(engines.version_7()[:-1] + b"\0")
    assert "CRC-32" in run("verify", path, status=1).stdout
    assert "CRC-32" in failure("convert", path, tmp_path / "plain.engine")


def test_unknown_layout_gets_no_version(path):
    path.write_bytes(b"ptrt" + bytes(100))
    report = run_json("inspect", path)
    assert report["metadata"] == {}
    assert "unknown layout" in report["notes"][0]


@pytest.mark.parametrize(("machine", "libraries"), [(190, False), (62, True)])
def test_scan_tells_host_libraries_from_gpu_kernels(path, machine, libraries):
    elf = b"\x7fELF" + bytes(12) + bytes([3, 0, machine, 0])
    path.write_bytes(engines.version_10(bytes((1 << 20) - 90) + elf))
    (result,) = run_json("scan", path, status=1)["results"]
    assert result["verdict"] == "would run code"
    assert ("embedded libraries" in [found["name"] for found in result["findings"]]) == libraries
