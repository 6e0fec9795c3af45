"""h5py writes each layout, and we read equal values."""

import tarfile

import h5py
import numpy as np
import pytest
from support import failure, run, run_json
from weights_as_arrays import arrays, assert_all_equal, findings, names, noise

VERSIONS = pytest.mark.parametrize("version", ["earliest", "v108", "latest"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.h5"


def assert_read_as_h5py_does(path):
    expected = {}

    def collect(name, item):
        if isinstance(item, h5py.Dataset):
            expected[name] = item[()]

    with h5py.File(path) as file:
        file.visititems(collect)
    assert_all_equal(arrays(path), expected)
    run("verify", path)


def low_level(file, name, values, prepare):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    prepare(properties)
    file.create_dataset(name, data=values, dcpl=properties)


@VERSIONS
def test_types_and_plain_layouts(path, version):
    with h5py.File(path, "w", libver=version) as file:
        for order in "<>":
            for code in ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8"]:
                file[f"types/{order}{code}"] = np.abs(noise(3, 5)).astype(order + code)
        file["bool"], file["scalar"], file["empty"] = noise(7) > 0, np.float32(2), noise(0, 3)
        file["named"] = np.dtype("f4")
        file.create_dataset("of a named type", data=noise(4), dtype=file["named"])
        file.create_dataset("unwritten", (3, 4), "f4")
        file.create_dataset("filled", (3, 4), ">i2", fillvalue=7)
        low_level(file, "compact", noise(3, 4), lambda p: p.set_layout(h5py.h5d.COMPACT))
    assert_read_as_h5py_does(path)
    assert run_json("inspect", path)["format"] == "hdf5"


@pytest.mark.parametrize("version", ["earliest", "latest"])
@pytest.mark.parametrize(
    "filters",
    [{}, {"compression": 4}, {"compression": 1, "shuffle": True, "fletcher32": True}],
    ids=["plain", "deflate", "all"],
)
def test_every_index_of_chunks(path, version, filters):
    with h5py.File(path, "w", libver=version) as file:

        def add(name, shape, chunks, **options):
            file.create_dataset(name, data=noise(*shape), chunks=chunks, **filters, **options)

        add("single", (5, 7), (5, 7))
        add("edges", (9, 10, 11), (4, 3, 5))
        add("paged", (50, 60), (1, 2))
        add("bounded", (9, 10), (2, 3), maxshape=(20, 30))
        add("rows grow", (700, 6), (1, 2), maxshape=(None, 6))
        add("columns grow", (6, 70), (2, 3), maxshape=(8, None))
        add("both grow", (60, 70), (1, 2), maxshape=(None, None))
        add("shrunk", (9, 10), (2, 3), maxshape=(None, 10))
        file["shrunk"].resize((4, 7))
        holes = {"chunks": (1,), "fillvalue": 2.5, **filters}
        file.create_dataset("holes", (3000,), "f4", **holes)[2500:2510] = 1
        if not filters:  # Only this far out does a growing index divide its blocks into pages.
            file.create_dataset("far", (140_000,), "f4", maxshape=(None,), **holes)[-9000::999] = 1
    assert_read_as_h5py_does(path)


def test_chunks_that_are_allocated_early_have_no_index(path):
    def prepare(properties):
        properties.set_chunk((2, 3))
        properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)

    with h5py.File(path, "w", libver="latest") as file:
        low_level(file, "implicit", noise(5, 7), prepare)
    assert_read_as_h5py_does(path)


def test_chunks_larger_than_a_read(path):
    values = np.arange(5_000_000, dtype=np.float32).reshape(2000, 2500)
    with h5py.File(path, "w") as file:
        file.create_dataset("a", data=values, chunks=(2000, 1300), compression=1, shuffle=True)
    assert_read_as_h5py_does(path)


@VERSIONS
@pytest.mark.parametrize("track_order", [False, True])
def test_large_groups_and_many_attributes(path, version, track_order):
    with h5py.File(path, "w", libver=version, track_order=track_order) as file:
        for i in range(1500):
            file[f"a rather long name for dataset {i}"] = np.int32(i)
        attributes = {f"key {i}": "é" * i for i in range(40)}
        file.attrs.update(attributes)
        file.attrs["fixed"] = np.bytes_("x" * 9000)
    assert names(path) == [f"a rather long name for dataset {i}" for i in range(1500)]
    assert run_json("inspect", path)["metadata"] == {**attributes, "fixed": "x" * 9000}


@VERSIONS
def test_a_user_block_is_passed_over(path, version):
    with h5py.File(path, "w", libver=version, userblock_size=2048) as file:
        file["plain"] = noise(3)
        file.create_dataset("chunked", data=noise(9), chunks=(2,))
    assert_read_as_h5py_does(path.rename(path.with_name("unnamed")))


def test_a_tar_header_is_not_taken_for_a_user_block(path):
    with h5py.File(path, "w") as file:
        file["a"] = noise(3)
    with tarfile.open(path.with_suffix(".tar"), "w", format=tarfile.USTAR_FORMAT) as archive:
        archive.add(path, "one.h5")
        archive.add(path, "two.h5")
    assert names(path.with_suffix(".tar")) == ["one.h5.a", "two.h5.a"]


@VERSIONS
def test_links_within_the_file_are_tied_and_cycles_end(path, version):
    with h5py.File(path, "w", libver=version) as file:
        file["group/a"] = noise(3)
        file["group/hard"], file["group/soft"] = file["group/a"], h5py.SoftLink("a")
        file["group/up"], file["nowhere"] = file["/"], h5py.SoftLink("/nowhere")
        file["text"], file["records"] = ["a", "b"], np.zeros(2, "i4,f4")
    assert_all_equal(arrays(path), {f"group/{name}": noise(3) for name in ["a", "hard", "soft"]})
    report = run_json("inspect", path)
    assert report["parameters"] == 3
    assert report["extras"] == ["group/up", "nowhere", "records", "text"]
    assert findings(path, status=0) == {}


def add_link(file, other):
    file["odd"] = h5py.ExternalLink(str(other), "/a")


def add_storage(file, other):
    file.create_dataset("odd", (8,), "u1", external=[(str(other), 0, 8)])


def add_virtual(file, other):
    layout = h5py.VirtualLayout((3,), "f4")
    layout[:] = h5py.VirtualSource(str(other), "a", (3,))
    file.create_virtual_dataset("odd", layout)


def add_plugin(file, other):
    file.create_dataset("odd", (3,), "f4", compression=32015, allow_unknown_filter=True)


def add_lzf(file, other):
    file.create_dataset("odd", data=noise(3), compression="lzf")


@VERSIONS
@pytest.mark.parametrize(
    ("add", "named", "finding"),
    [
        (add_link, "never followed", "other.h5"),
        (add_storage, "external storage", "other.h5"),
        (add_virtual, "virtual dataset", "virtual"),
        (add_plugin, "Zstandard", "32015"),
        (add_lzf, "LZF", None),
    ],
)
def test_other_features_are_refused_by_name(path, version, add, named, finding):
    with h5py.File(path.with_name("other.h5"), "w") as other:
        other["a"] = noise(3)
    with h5py.File(path, "w", libver=version) as file:
        file["fine"] = noise(2)
        add(file, path.with_name("other.h5"))
    assert named in failure("convert", path, path.with_name("out.safetensors"))
    assert list(arrays(path, "--skip-unsupported")) == ["fine"]
    assert [finding in name for name in findings(path, int(bool(finding)))] == [True] * bool(
        finding
    )


@pytest.mark.parametrize("filters", [{"fletcher32": True}, {"compression": 0}])
def test_a_changed_value_in_a_checked_chunk_is_caught(path, filters):
    with h5py.File(path, "w") as file:
        file.create_dataset("a", data=noise(64), **filters)
    data = bytearray(path.read_bytes())
    data[data.index(noise(64).tobytes()) + 9] ^= 1
    path.write_bytes(data)
    assert "checksum" in run("verify", path, status=1).stdout
    assert "checksum" in failure("convert", path, path.with_name("out.safetensors"))


def test_a_cut_file_and_a_huge_empty_dataset_are_refused(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("a", (1 << 40,), "f4", chunks=(1024,))
    assert "expanded_bytes" in failure("inspect", path)
    path.write_bytes(path.read_bytes()[:-10])
    assert "cut short" in failure("inspect", path)
