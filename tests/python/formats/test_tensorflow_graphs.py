import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from digests import assert_holds, findings_in, random_array
from support import failure, output_for, run, run_json
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.keras.protobuf.saved_metadata_pb2 import SavedMetadata

v1 = tf.compat.v1
TYPES = [
    *(tf.bool, tf.int8, tf.uint8, tf.int16, tf.uint16, tf.int32, tf.uint32, tf.int64, tf.uint64),
    *(tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.complex64, tf.complex128),
    *(tf.dtypes.experimental.float8_e4m3fn, tf.dtypes.experimental.float8_e5m2),
]


def written(folder, graph):
    (folder / "graph.pb").write_bytes(graph.SerializeToString())
    return folder / "graph.pb"


def graph_of(tensors):
    graph = v1.GraphDef()
    for name, tensor in tensors.items():
        graph.node.add(name=name, op="Const").attr["value"].tensor.CopyFrom(tensor)
    return graph


def floats(shape, **values):
    return TensorProto(dtype=1, tensor_shape=tf.TensorShape(shape).as_proto(), **values)


class Model(tf.Module):
    """A variable, a constant in a function, and whatever `extra` does."""

    def __init__(self, extra=lambda: None):
        self.w = tf.Variable(random_array(np.float32, 3, 4))
        self.extra = extra

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def __call__(self, x):
        self.extra()
        return {"y": x @ self.w + tf.constant(random_array(np.float32, 4), name="bias")}


def exported(folder, model):
    tf.saved_model.save(model, str(folder / "model"))
    return folder / "model"


def edit(folder, change):
    model = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    change(model.meta_graphs[0])
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())


def test_constants_of_every_type_raw_typed_and_repeated(tmp_path):
    tensors = {}
    for dtype in TYPES:
        values = random_array(dtype.as_numpy_dtype, 6)
        tensors[f"{dtype.name}/whole"] = tf.make_tensor_proto(values)
        tensors[f"{dtype.name}/scalar"] = tf.make_tensor_proto(values[0])
        tensors[f"{dtype.name}/splat"] = tf.make_tensor_proto(values[:1], shape=[70, 5000])
    tensors |= {"tail": floats([2, 3], float_val=[1, 2]), "zeros": floats([5]), "none": floats([0])}
    expected = {name: tf.make_ndarray(tensor) for name, tensor in tensors.items()}
    assert_holds(written(tmp_path, graph_of(tensors)), expected)


def test_narrow_integers_take_a_byte_each(tmp_path):
    values = np.arange(-8, 8, dtype=np.int8)
    tensor = tf.make_tensor_proto(values.astype(tf.dtypes.experimental.int4.as_numpy_dtype))
    assert_holds(written(tmp_path, graph_of({"w": tensor})), {"w": values})


def test_bad_constants_are_named(tmp_path):
    for tensor in (floats([1], float_val=[1, 2]), floats([2], tensor_content=b"1234")):
        assert "shape needs" in failure("inspect", written(tmp_path, graph_of({"w": tensor})))
    path = written(tmp_path, graph_of({"w": floats([2**50], float_val=[1])}))
    assert "expanded_bytes" in failure("convert", path, output_for(path))


def test_a_frozen_graph_shows_its_ports_and_folds_small_integers(tmp_path):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 6], "x")
        for _ in range(20):
            x = tf.reshape(x, [-1, 6])
        tf.add(x, tf.constant(np.ones(6, np.float32), name="bias"), name="y")
    path = written(tmp_path, graph.as_graph_def()).rename(tmp_path / "no extension")
    summary = run_json("inspect", path)["graph"]
    assert summary["inputs"] == [{"name": "x", "type": "F32 [?, 6]"}]
    assert [port["name"] for port in summary["outputs"]] == ["y"]
    assert summary["operators"]["Reshape"] == 20
    assert "and 20 small integer constants" in run("inspect", path).stdout
    path.write_bytes(path.read_bytes()[:-20])
    assert "cut short" in failure("inspect", path)


def test_a_graph_cut_between_nodes_is_caught_if_it_uses_a_lost_one(tmp_path):
    graph = v1.GraphDef(node=[{"name": "y", "op": "Identity", "input": ["w:0"]}])
    assert "uses the node 'w'" in failure("inspect", written(tmp_path, graph))


def test_a_saved_model_has_its_variables_and_the_constants_of_its_functions(tmp_path):
    model = Model()
    folder = exported(tmp_path, model)
    (meta,) = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
    (function,) = (name for name in meta.object_graph_def.concrete_functions if "call" in name)
    expected = {"w/.ATTRIBUTES/VARIABLE_VALUE": model.w.numpy()}
    expected[f"{function}/bias"] = random_array(np.float32, 4)
    archive = shutil.make_archive(tmp_path / "hub", "gztar", folder)
    for path in (folder, folder / "saved_model.pb", folder / "fingerprint.pb", archive):
        assert_holds(path, expected, and_more=True)
        assert findings_in(path) == set()
    report = run_json("inspect", folder)
    assert report["format"] == "saved-model"
    assert report["graph"]["producer"] == f"TensorFlow {tf.__version__}"
    assert report["graph"]["inputs"] == [{"name": "x", "type": "F32 [?, 3]"}]
    assert report["graph"]["outputs"] == [{"name": "y", "type": "F32 [?, 4]"}]
    shutil.rmtree(folder / "variables")
    assert "variables.index', which is missing" in failure("inspect", folder)


def test_a_saved_model_in_text_gives_its_variables_and_does_not_pass_a_scan(tmp_path):
    model = Model()
    folder = exported(tmp_path, model)
    text = str(SavedModel.FromString((folder / "saved_model.pb").read_bytes()))
    (folder / "saved_model.pb").rename(folder / "saved_model.pbtxt").write_text(text)
    assert_holds(folder, {"w/.ATTRIBUTES/VARIABLE_VALUE": model.w.numpy()})
    assert findings_in(folder) == {"unread"}


def test_scan_names_operators_that_reach_outside_in_functions_too(tmp_path):
    path = str(tmp_path / "never touched")

    def reach_outside():
        tf.io.write_file(path, tf.io.read_file(path))
        tf.print("x", output_stream="file://" + path)
        tf.py_function(lambda: 1, [], tf.int32)
        tf.raw_ops.SaveV2(prefix="model", tensor_names=["a"], shape_and_slices=[""], tensors=[1])

    expected = {"ReadFile", "WriteFile", "PrintV2", "EagerPyFunc", "SaveV2"}
    assert findings_in(exported(tmp_path, Model(reach_outside))) == expected
    assert findings_in(exported(tmp_path, Model(lambda: tf.print("x")))) == set()


def test_scan_names_an_operator_that_it_does_not_know(tmp_path):
    graph = v1.GraphDef(node=[{"name": "a", "op": "AcmeOp"}, {"name": "b", "op": "own"}])
    graph.library.function.add().signature.name = "own"
    assert findings_in(written(tmp_path, graph)) == {"AcmeOp"}


def test_scan_judges_an_operator_by_the_attribute_that_names_its_file(tmp_path):
    for source, expected in [
        ({"s": b"local://"}, set()),
        ({"s": b"bytes://\n\xff"}, set()),
        ({"s": b"descriptors.bin"}, {"EncodeProto"}),
        ({"placeholder": "chosen_by_the_caller"}, {"EncodeProto"}),
    ]:
        node = {"name": "a", "op": "EncodeProto", "attr": {"descriptor_source": source}}
        assert findings_in(written(tmp_path, v1.GraphDef(node=[node]))) == expected


def test_scan_names_a_saver_that_writes_on_loading_or_has_a_path_of_its_own(tmp_path):
    def save_on_loading(meta):
        meta.saver_def.restore_op_name = meta.saver_def.save_tensor_name

    def fix_the_path(meta):
        (node,) = (node for node in meta.graph_def.node if node.name == "saver_filename")
        node.op = "Const"
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(str(tmp_path / "elsewhere")))

    for change in (save_on_loading, fix_the_path):
        folder = exported(tmp_path, Model())
        edit(folder, change)
        assert "SaveV2" in findings_in(folder)


def table_from(path):
    lines = tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1)
    return tf.lookup.StaticHashTable(lines, -1)


@pytest.mark.parametrize("version", [1, 2])
def test_scan_passes_a_table_from_an_asset_and_no_other(tmp_path, version):
    words = tmp_path / "words.txt"
    words.write_text("a\nb\n")
    if version == 2:
        model = Model()
        model.table = table_from(str(words))
        folder = exported(tmp_path, model)
    else:
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.string, [None])
            y = table_from(str(words)).lookup(x)
            folder = tmp_path / "model"
            setup = v1.tables_initializer()
            v1.saved_model.simple_save(session, str(folder), {"x": x}, {"y": y}, setup)
    assert findings_in(folder) == set()

    content = (folder / "saved_model.pb").read_bytes()
    (folder / "saved_model.pb").write_bytes(content.replace(b"words.txt", b"../../txt"))
    assert findings_in(folder) == {"../../txt"}

    def forget_assets(meta):
        meta.ClearField("asset_file_def")
        meta.collection_def.pop("saved_model_assets", None)

    edit(folder, forget_assets)
    assert findings_in(folder) == {"InitializeTableFromTextFileV2"}


def test_scan_names_the_code_in_the_metadata_of_keras(tmp_path):
    folder = exported(tmp_path, Model())
    for layer, expected in [
        ({"class_name": "Dense"}, set()),
        ({"class_name": "Custom"}, set()),
        ({"class_name": "Custom", "module": "acme"}, {"acme.Custom"}),
        ({"class_name": "Lambda"}, {"Lambda"}),
    ]:
        metadata = SavedMetadata(nodes=[{"metadata": json.dumps(layer)}])
        (folder / "keras_metadata.pb").write_bytes(metadata.SerializeToString())
        assert findings_in(folder) == expected
