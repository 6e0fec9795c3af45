"""Files that NumPy writes."""

import zipfile

import ml_dtypes
import numpy as np
import pytest
from numpy_support import assert_reads, digest, digests_in, numbers, structures, under, variety
from support import failure, output_for, run, run_json

CODES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"]


@pytest.fixture
def npy(tmp_path):
    return tmp_path / "a.npy"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_every_dtype_in_both_byte_orders_and_layouts(tmp_path, save):
    arrays = {
        f"{code}/{endian}{order}": np.asarray(numbers(endian + code, 3, 4, 5), order=order)
        for code in CODES
        for endian in "<>"
        for order in "CF"
    }
    save(tmp_path / "a.npz", **arrays)
    assert digests_in(tmp_path / "a.npz") == {name: digest(a) for name, a in arrays.items()}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archive_of_all_kinds(tmp_path, save):
    array, leaves = structures()
    others = {"names": np.array(["a", "bc"]), "when": np.array(["2020"], "M8[D]")}
    save(tmp_path / "a.npz", **variety(), **others, table=array, state={"w": np.ones(2)})
    expected = variety() | under("table", leaves) | {"state.w": np.ones(2)}
    assert_reads(tmp_path / "a.npz", expected)
    report = run_json("inspect", tmp_path / "a.npz")
    assert (report["format"], report["extras"]) == ("npz", ["names", "table.label", "when"])


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("align", [False, True])
def test_structured_array_gives_a_tensor_for_each_field(npy, version, order, align):
    array, leaves = structures(align)
    with npy.open("wb") as file:
        np.lib.format.write_array(file, np.asarray(array, order=order), version)
    assert_reads(npy, leaves)


@pytest.mark.parametrize("name", variety())
def test_single_array(npy, name):
    np.save(npy, variety()[name])
    assert_reads(npy, {"tensor": variety()[name]})


def test_dict_of_weights(npy):
    np.save(npy, {"conv": variety(), "epoch": 3})
    assert_reads(npy, under("conv", variety()))


def test_grid_of_objects_in_fortran_order(npy):
    grid = np.empty((2, 3), object, order="F")
    for i, j in np.ndindex(2, 3):
        grid[i, j] = np.arange(3 * i + j)
    np.save(npy, grid)
    assert_reads(npy, {f"{i}.{j}": grid[i, j] for i, j in np.ndindex(2, 3)})


def test_arrays_saved_one_after_the_other(npy):
    with npy.open("wb") as file:
        for array in (np.ones(2), {"w": np.arange(3)}, np.zeros(4)):
            np.save(file, array)
    assert_reads(npy, {"0": np.ones(2), "1.w": np.arange(3), "2": np.zeros(4)})


def test_bfloat16_has_lost_its_type_and_is_not_guessed_at(npy):
    array = numbers(ml_dtypes.bfloat16, 3)
    np.save(npy, array)
    assert_reads(npy, {"tensor": array.view("u1").reshape(3, 2)})
    assert "bfloat16" in run("inspect", npy).stderr


def test_long_double_does_not_hide_the_others(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, wide=np.ones(2, np.longdouble), plain=np.ones(2))
    assert "unsupported dtype 'f16'" in failure("convert", path, output_for(path))
    run("convert", path, output_for(path), "--skip-unsupported")
    assert digests_in(output_for(path)) == {"plain": digest(np.ones(2))}


def test_description_added_to_an_archive(tmp_path):
    np.savez(tmp_path / "a.npz", w=np.ones(2))
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        archive.writestr("config.json", "{}")
    assert_reads(tmp_path / "a.npz", {"w": np.ones(2)})


def test_changed_bit_in_an_archive_is_caught(tmp_path):
    path, array = tmp_path / "a.npz", numbers("f4", 5000)
    np.savez(path, w=array)
    data = bytearray(path.read_bytes())
    data[data.index(array.tobytes()) + 15000] ^= 1
    path.write_bytes(data)
    assert "CRC-32" in failure("convert", path, output_for(path))
    run("verify", path, status=1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"(3, 4)", b"(3, 5)", "cut short"),
        (b"(3, 4)", b"(3,-4)", "lacks a valid"),
        (b"(3, 4), }" + b" " * 20, b"(3, 4, 4611686018427387904,)}", "overflows"),
        (b"'<f4'", b"'<x4'", "unknown dtype '<x4'"),
        (b"False", b"f(1) ", "makes no sense"),
        (b"NUMPY\1", b"NUMPY\4", "version 4"),
    ],
)
def test_bad_header(npy, old, new, cause):
    np.save(npy, numbers("f4", 3, 4))
    npy.write_bytes(npy.read_bytes().replace(old, new))
    assert cause in failure("inspect", npy)
