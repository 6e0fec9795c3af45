"""coremltools writes ML Programs, and its own decompression is the oracle."""

import shutil

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types
from coremltools.libmilstoragepython import _BlobStorageWriter
from coremltools.proto import Model_pb2
from support import failure, run_json
from weights_as_arrays import arrays, assert_all_equal, assert_equal, findings, names, noise

SPECIFICATION = "Data/com.apple.CoreML/model.mlmodel"
WEIGHTS = "Data/com.apple.CoreML/weights/weight.bin"


def package(folder, build, target=ct.target.iOS18):
    """Saves a program with the constants that `build` yields, and gives their values too."""
    expected = {}

    @mb.program([mb.TensorSpec((1,))], opset_version=target)
    def program(x):
        outputs = []
        for constant in build():
            op = constant.op
            value = constant.val if op.op_type == "const" else op.materialized_val_inference()
            expected[constant.name] = np.asarray(value)
            outputs.append(mb.add(x=x, y=mb.cast(x=constant, dtype="fp32")))
        return outputs

    model = ct.convert(
        program,
        minimum_deployment_target=target,
        pass_pipeline=ct.PassPipeline.EMPTY,
        compute_precision=ct.precision.FLOAT32,
    )
    model.save(str(folder / "model.mlpackage"))
    return folder / "model.mlpackage", expected


def integers(type, *shape):
    builtin = types.string_to_builtin(type)
    bounds = types.type_mapping.builtin_to_range(builtin)
    values = np.random.default_rng(sum(shape)).integers(bounds.low, bounds.high + 1, shape)
    return values.astype(types.nptype_from_builtin(builtin))


def halves(*shape):
    return noise(*shape, dtype=np.float16) / np.float16(30)


def plain():
    for dtype in (np.float16, np.float32, np.int32, np.int8, np.uint8, np.int16, np.uint16):
        for shape in [(), (3,), (5, 7)]:
            yield mb.const(val=noise(*shape, 1, dtype=dtype).reshape(shape)[()])
    yield mb.const(val=noise(4) > 0)


def ios16():
    for axis, scale in [(0, halves(6)), (-1, noise(10)), (0, np.float16(0.3))]:
        values, zero = integers("uint8", 6, 10), integers("uint8", 1, *np.shape(scale))[0]
        yield mb.constexpr_affine_dequantize(
            quantized_data=values, zero_point=zero, scale=scale, axis=axis
        )
    yield mb.constexpr_affine_dequantize(
        quantized_data=integers("int8", 6, 10), zero_point=np.int8(-3), scale=halves(10), axis=1
    )
    for bits in (1, 2, 4, 6, 8):
        indices = integers("uint8", (35 * bits + 7) // 8)
        yield mb.constexpr_lut_to_dense(
            indices=indices, lut=halves(2**bits), shape=np.uint32([5, 7])
        )
    mask = noise(130, 131) > 20
    packed, shape = np.packbits(mask, bitorder="little"), np.uint32(mask.shape)
    yield mb.constexpr_sparse_to_dense(nonzero_data=halves(mask.sum()), mask=packed, shape=shape)
    yield mb.constexpr_cast(source_val=halves(4, 5), output_dtype="fp32")


def ios18():
    for type in ("int4", "uint4", "int8", "uint8"):
        values, scale = integers(type, 6, 12), halves(2, 3)
        yield mb.constexpr_blockwise_shift_scale(data=values, scale=scale)
        yield mb.constexpr_blockwise_shift_scale(
            data=values, scale=scale, offset=integers(type, 2, 3)
        )
        yield mb.constexpr_blockwise_shift_scale(data=values, scale=scale, offset=scale * scale)
    for bits in (1, 2, 3, 4, 6, 8):
        indices = integers(f"uint{bits}", 6, 9)
        yield mb.constexpr_lut_to_dense(indices=indices, lut=halves(2, 3, 2**bits, 1))
    for axis in (0, 1, -1):
        indices, table = integers("uint2", 4, 6, 3), noise(2, 3, 1, 4, 3)
        yield mb.constexpr_lut_to_dense(indices=indices, lut=table, vector_axis=axis)
    mask = integers("uint1", 6, 12)
    yield mb.constexpr_sparse_to_dense(nonzero_data=halves(int(mask.sum())), mask=mask)


def joint():
    mask = integers("uint1", 6, 12)
    nonzero = integers("uint4", int(mask.sum()))
    sparse = [
        mb.constexpr_sparse_blockwise_shift_scale(
            data_mask=mask, nonzero_data=nonzero, scale=halves(3, 2), offset=integers("uint4", 3, 2)
        ),
        mb.constexpr_lut_to_sparse(
            indices_mask=mask, indices_nonzero_data=nonzero, lut=halves(2, 1, 16, 1)
        ),
        mb.constexpr_lut_to_sparse(
            indices_mask=mask, indices_nonzero_data=nonzero, lut=halves(1, 1, 16, 2), vector_axis=0
        ),
    ]
    for new_mask, values in sparse:
        yield mb.constexpr_sparse_to_dense(nonzero_data=values, mask=new_mask)


@pytest.mark.parametrize(
    ("build", "target"),
    [(plain, "iOS17"), (ios16, "iOS16"), (ios18, "iOS18"), (joint, "iOS18")],
)
def test_constants_equal_coremltools(tmp_path, build, target):
    path, expected = package(tmp_path, build, getattr(ct.target, target))
    assert_all_equal(arrays(path, "--dequantize"), expected)
    assert findings(path, status=0) == {}


def test_integers_are_exported_with_their_tables_and_scales(tmp_path):
    indices, table, scale = (
        integers("uint3", 4, 6),
        integers("int8", 1, 1, 8, 1),
        halves(1, 1, 1, 1),
    )

    def build():
        scaled = mb.constexpr_blockwise_shift_scale(data=table, scale=scale)
        weights = mb.constexpr_lut_to_dense(indices=indices, lut=scaled, name="w")
        weights.op.materialized_val_inference = lambda: (table * scale).ravel()[indices]
        yield weights

    path, expected = package(tmp_path, build)
    assert_all_equal(arrays(path), {"w": indices, "w.lut": table, "w.lut.scale": scale})
    assert_all_equal(arrays(path, "--dequantize"), expected)


@pytest.fixture
def simple(tmp_path):
    return package(tmp_path, lambda: [mb.const(val=noise(5, 7), name="w")])[0]


def edit(path, change):
    spec = Model_pb2.Model.FromString((path / SPECIFICATION).read_bytes())
    change(spec.mlProgram.functions)
    (path / SPECIFICATION).write_bytes(spec.SerializeToString())


def operations(function):
    return function.block_specializations[function.opset].operations


def test_a_package_opens_zipped_or_by_its_specification(simple):
    archive = shutil.make_archive(simple.with_name("zipped"), "zip", simple.parent, simple.name)
    for path in (simple, simple / SPECIFICATION, simple.with_name("zipped.zip")):
        assert_all_equal(arrays(path), {"w": noise(5, 7)})
    assert run_json("inspect", archive)["graph"]["producer"] == f"coremltools {ct.__version__}"


def test_functions_that_share_weights_are_tied(simple):
    edit(simple, lambda functions: functions["other"].CopyFrom(functions["main"]))
    assert names(simple) == ["w", "other/w"]
    assert run_json("inspect", simple)["parameters"] == 35


def test_a_missing_or_cut_weight_file_is_refused(simple):
    (simple / WEIGHTS).write_bytes((simple / WEIGHTS).read_bytes()[:-4])
    assert "cut short" in failure("inspect", simple)
    (simple / WEIGHTS).unlink()
    assert "weight.bin" in failure("inspect", simple)


@pytest.mark.parametrize("prefix", ["@model_path/../com.apple.CoreML/", "@model_path//", ""])
def test_weights_outside_the_package_are_not_read(simple, prefix):
    def change(functions):
        blob = operations(functions["main"])[0].attributes["val"].blobFileValue
        blob.fileName = prefix + "weights/weight.bin"

    edit(simple, change)
    assert "outside" in failure("inspect", simple)
    assert findings(simple) == {"": "unread"}


def test_scan_names_a_custom_layer(simple):
    def change(functions):
        operation = operations(functions["main"]).add(type="custom_layer")
        operation.attributes["class_name"].type.tensorType.dataType = 2
        operation.attributes["class_name"].immediateValue.tensor.strings.values.append("Mine")

    edit(simple, change)
    assert findings(simple) == {"Mine": "code"}


# Only Apple's systems compile a model, so the text is written here, in both of its dialects.
PROGRAM = """program(1.3)
[buildInfo = dict<string, string>({{"coremltools-version", "9.0"}})]
{
    func main<ios18>(tensor<fp16, [1, ?]> x, state<tensor<fp16, [2]>> s) [Shapes = dict<string,
            list<tensor<int32, [2]>, ?>>({{"x", [[1, 1], [1, 9]]}})] {
        tensor<fp16, [3, 4]> w = const()[name = tensor<string, []>("w"), val = tensor<fp16, [3, 4]>(
            BLOBFILE(path = tensor<string, []>("@model_path/weights/weight.bin"),
                     offset = tensor<uint64, []>(64)))];
        int32 axis = const()[name = string("a \\"quoted\\" ]; name"), val = int32(-1)];
        tensor<bool, [2]> flags = const()[val = tensor<bool, [2]>([true, false])];
        tensor<fp32, [2, 2]> reals = const()[val = tensor<fp32, [2, 2]>(
            [[0x1.8p+1, -0x0p+0], [-inf, 0.5]])];
        tensor<fp16, [4]> packed = constexpr_lut_to_dense()[indices = tensor<uint8, [1]>([13]),
            lut = tensor<fp16, [2]>([-0x1p+0, 0x1p-2]), shape = tensor<uint32, [1]>([4])];
        tensor<fp16, [1, 2]> a, tensor<fp16, [1, 2]> b = split(axis = axis, x = x);
        write_state(data = a, input = s)[name = string("write")];
        tensor<fp16, [1, 4]> y = concat(axis = axis, values = (a, b))[name = string("y")];
    } -> (y);
}"""


def compiled(folder, text=PROGRAM):
    (folder / "weights").mkdir(parents=True, exist_ok=True)
    (folder / "analytics").mkdir()
    for marker in ("coremldata.bin", "analytics/coremldata.bin"):
        (folder / marker).write_bytes(bytes(range(1, 9)))
    (folder / "model.mil").write_text(text)
    writer = _BlobStorageWriter(str(folder / "weights" / "weight.bin"))
    assert writer.write_fp16_data(halves(3, 4).ravel().view(np.uint16)) == 64
    return folder


def test_a_compiled_program(tmp_path):
    path = compiled(tmp_path / "model.mlmodelc")
    expected = {
        "w": halves(3, 4),
        "axis": np.int32(-1),
        "flags": [True, False],
        "reals": np.float32([[3, -0.0], [-np.inf, 0.5]]),
        "packed": np.float16([0.25, -1, 0.25, 0.25]),
    }
    assert_all_equal(arrays(path, "--dequantize"), expected)
    graph = run_json("inspect", path)["graph"]
    assert graph["inputs"][0] == {"name": "x", "type": "F16 [1, ?]"}
    assert graph["outputs"] == [{"name": "y", "type": "F16 [1, 4]"}]
    assert graph["operators"]["write_state"] == 1
    assert findings(path, status=0) == {}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(64)", "(128)", "no fp16 weights at byte 128"),
        ("[3, 4]", "[3, 5]", "is stored in 24 bytes"),
        ("([13])", "([256])", "'256' in the place of a uint8"),
        ("} -> (y);\n}", "", "cut short"),
    ],
)
def test_a_misdescribed_compiled_program_is_refused(tmp_path, old, new, message):
    assert message in failure("inspect", compiled(tmp_path, PROGRAM.replace(old, new)))


def test_a_compiled_pipeline_and_a_compiled_network(tmp_path):
    path = tmp_path / "model.mlmodelc"
    path.mkdir()
    (path / "coremldata.bin").write_bytes(b"")
    assert "not an ML Program" in failure("convert", path, tmp_path / "out.safetensors")
    compiled(path / "model0")
    assert_equal(arrays(path)["model0/w"], halves(3, 4))
