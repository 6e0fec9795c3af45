"""Distributed checkpoints, as torch writes them."""

import dataclasses
import io
import os
import pickle
import shutil
import tarfile

import anyweights
import pytest
import ranks
import safetensors.torch
import saving_cases
import torch
import torch.distributed.checkpoint as dcp
from support import (
    DTYPES,
    assert_same,
    converted,
    failure,
    flip_a_bit_of,
    io_counter,
    random_bits,
    raw,
    run,
    run_json,
)
from torch.distributed.checkpoint._extension import StreamTransformExtension
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.metadata import MetadataIndex


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    failures = ranks.launch([saving_cases], 4, folder)
    assert not any(failures.values()), "".join(failures.values())
    return folder


@pytest.fixture
def folder(written, tmp_path):
    """A checkpoint of four processes that a test may damage."""
    return shutil.copytree(written / "case_weights/dcp", tmp_path / "dcp")


def saved(folder, state, **options):
    writer = dcp.FileSystemWriter(folder / "dcp", sync_files=False, **options)
    dcp.save(state, storage_writer=writer, no_dist=True)
    return folder / "dcp"


def edit_metadata(folder, change):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    change(metadata)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


def comparable(state):
    if isinstance(state, torch.Tensor):
        return state.dtype, state.shape, raw(state)
    if isinstance(state, dict):
        return {key: comparable(value) for key, value in state.items()}
    return type(state)(map(comparable, state)) if isinstance(state, list | tuple) else state


@pytest.mark.parametrize("case", ranks.cases_of(saving_cases))
def test_what_a_group_saved_comes_back_whole(written, case):
    path = written / case / "dcp"
    expected = torch.load(written / case / "expected.pt")
    assert comparable(anyweights.load(path)) == comparable(expected)
    assert run_json("verify", path)["results"][0]["format"] == "dcp"
    assert {result["verdict"] for result in run_json("scan", path)["results"]} == {"data only"}


def test_consolidating_gives_what_torchs_converter_does(written, tmp_path):
    path = written / "case_training/dcp"
    dcp_to_torch_save(path, tmp_path / "theirs.pt")
    assert "--root model" in run("convert", path, tmp_path / "ours.pt").stderr
    theirs = torch.load(tmp_path / "theirs.pt")
    assert comparable(torch.load(tmp_path / "ours.pt")) == comparable(theirs)
    run("convert", path, f"{tmp_path}/model/", "--root", "model")
    assert os.listdir(tmp_path / "model") == ["model.safetensors"]
    assert_same(safetensors.torch.load_file(tmp_path / "model/model.safetensors"), theirs["model"])


@pytest.mark.parametrize("serialization", SerializationFormat)
def test_every_dtype_and_layout_and_state_that_is_not_tensors(tmp_path, serialization):
    dtypes = [dtype for dtype in DTYPES if dtype != torch.float8_e8m0fnu]
    state = {
        "types": {str(dtype): random_bits(dtype, 3, 4) for dtype in dtypes},
        "empty": torch.zeros(0, 3),
        "list": [torch.tensor(1), "between", {"deep": torch.ones(2)}],
        "tuple": (torch.ones(3), 4),
        "plain": {"rate": 0.1, "betas": [0.9, 0.99], "name": "run", "nothing": None, "raw": b"\0"},
    }
    if serialization == SerializationFormat.TORCH_SAVE:
        state["transposed"] = torch.randn(3, 5).T
    found = anyweights.load(saved(tmp_path, state, serialization_format=serialization))
    assert comparable(found) == comparable(state)
    assert list(found) == list(state)


def test_a_checkpoint_with_no_planner_data_is_flat(folder, written):
    edit_metadata(folder, lambda metadata: setattr(metadata, "planner_data", None))
    assert_same(anyweights.load(folder), torch.load(written / "case_weights/expected.pt"))


@pytest.mark.parametrize("entry", [".metadata", "__2_0.distcp", "../dcp.tar.gz"])
def test_any_of_its_files_or_an_archive_opens_it(folder, written, entry):
    with tarfile.open(folder.with_suffix(".tar.gz"), "w:gz", compresslevel=1) as archive:
        archive.add(folder, "dcp")
    assert_same(converted(folder / entry), torch.load(written / "case_weights/expected.pt"))


def test_another_model_in_the_folder_is_named(folder):
    torch.save({"seed": torch.ones(1)}, folder / "common.pt")
    assert "beside the distributed checkpoint: 'common.pt'" in run("inspect", folder).stderr


def test_opening_reads_no_chunk(folder):
    anyweights.open(folder)
    before = io_counter("rchar")
    anyweights.open(folder)
    assert io_counter("rchar") - before < (folder / ".metadata").stat().st_size + 8192


def move_a_chunk(metadata):
    chunk = metadata.state_dict_metadata["rows"].chunks[1]
    place = metadata.storage_data[MetadataIndex("rows", chunk.offsets)]
    chunk.offsets = torch.Size([chunk.offsets[0] - 1, 0])
    metadata.storage_data = {
        MetadataIndex("rows", chunk.offsets) if value is place else key: value
        for key, value in metadata.storage_data.items()
    }


def swap_two_chunks(metadata):
    places = metadata.storage_data
    a, b = MetadataIndex("rows", [0, 0]), MetadataIndex("one_row", [0, 0])
    places[a], places[b] = places[b], places[a]


def name_an_outside_file(metadata):
    for place in metadata.storage_data.values():
        place.relative_path = "../dcp/" + place.relative_path


def chunks(metadata):
    return metadata.state_dict_metadata["rows"].chunks


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda metadata: chunks(metadata).pop(1), "leave a hole"),
        (lambda metadata: chunks(metadata).append(chunks(metadata)[0]), "overlap"),
        (move_a_chunk, "overlap"),
        (swap_two_chunks, "but should be F32"),
        (lambda metadata: metadata.storage_data.pop(MetadataIndex("rows", [2, 0])), "[2, 0]"),
        (lambda metadata: metadata.planner_data.update(plain=("rows", 0)), "something else lies"),
        (name_an_outside_file, "lies outside"),
    ],
)
def test_a_wrong_list_of_chunks_is_damage(folder, change, message):
    edit_metadata(folder, change)
    assert message in failure("convert", folder, folder.with_suffix(".pt"))
    assert message in run("verify", folder, status=1).stdout


def test_a_missing_or_short_file_is_named(folder, written):
    os.truncate(folder / "__3_0.distcp", (folder / "__3_0.distcp").stat().st_size - 1)
    assert "__3_0.distcp is cut short" in failure("inspect", folder)
    salvaged = converted(folder, "--salvage")
    expected = torch.load(written / "case_weights/expected.pt")
    assert len(salvaged) == len(expected) - 1
    assert_same(salvaged, {name: expected[name] for name in salvaged})
    (folder / "__1_0.distcp").unlink()
    assert "'__1_0.distcp', which is not beside it" in failure("inspect", folder)
    (folder / ".metadata").unlink()
    assert "'.metadata', which is not beside it" in failure("inspect", folder)


def test_a_flipped_bit_fails_its_checksum(tmp_path):
    state = {"good": torch.randn(9), "bad": torch.randn(9)}
    path = saved(tmp_path, state)
    flip_a_bit_of(path / "__0_0.distcp", state["bad"])
    assert "checksum" in failure("convert", path, tmp_path / "out.safetensors")
    problems = run_json("verify", path, status=1)["results"][0]["problems"]
    assert [problem["tensor"] for problem in problems] == ["bad"]


@pytest.mark.parametrize("lost", [[1], [2], [4], [2, 3, 4]])
def test_a_missing_hugging_face_shard_is_an_error(written, tmp_path, lost):
    path = shutil.copytree(written / "case_hugging_face_shards/dcp", tmp_path / "dcp")
    (path / "config.json").write_text('{"vocab_size": 8, "hidden_size": 3}')
    assert "do not record whole shapes" in run("inspect", path).stderr
    for number in lost:
        (path / f"shard-0000{number}-model-00001-of-00001.safetensors").unlink()
    assert f"of rank {lost[0] - 1}," in failure("inspect", path)


class Unchanged(StreamTransformExtension):
    registry_name = get_descriptor = staticmethod(lambda: "stream.unchanged")
    from_descriptor = transform_to = transform_from = staticmethod(lambda stream: stream)


def test_what_cannot_be_read_is_refused_by_name(tmp_path):
    path = saved(tmp_path, {"w": torch.ones(2)}, _extensions=[Unchanged()])
    assert "extension 'stream.unchanged'" in failure("inspect", path)


def test_a_process_that_saves_by_itself_has_its_own_metadata(tmp_path):
    path = tmp_path / "alone"
    dcp.save({"w": torch.ones(2)}, checkpoint_id=path, no_dist=True, use_collectives=False)
    for entry in (path, path / "__0.metadata"):
        assert_same(anyweights.load(entry), {"w": torch.ones(2)})


@dataclasses.dataclass
class Payload:
    marker: str

    def __reduce__(self):
        return os.mkdir, (self.marker,)


def replace_chunk(folder, index, value):
    def change(metadata):
        torch.save(value, buffer := io.BytesIO())
        place = metadata.storage_data[index]
        with open(folder / place.relative_path, "ab") as file:
            place.offset, place.length = file.tell(), file.write(buffer.getvalue())

    edit_metadata(folder, change)


@pytest.mark.parametrize("where", ["metadata", "object", "chunk", "empty chunk"])
def test_scan_finds_a_call_wherever_it_lies_and_nothing_runs(tmp_path, where):
    payload = Payload(str(tmp_path / "ran"))
    path = saved(tmp_path, {"w": torch.ones(2), "none": torch.ones(0), "step": 1})
    indexes = {"object": ("step",), "chunk": ("w", [0]), "empty chunk": ("none", [0])}
    if where == "metadata":
        edit_metadata(path, lambda metadata: setattr(metadata, "version", payload))
    else:
        replace_chunk(path, MetadataIndex(*indexes[where]), payload)
    results = run_json("scan", path, status=1)["results"]
    assert "posix.mkdir" in [finding["name"] for finding in results[0]["findings"]]
    anyweights.verify(path)
    assert not (tmp_path / "ran").exists()
