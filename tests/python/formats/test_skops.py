"""scikit-learn's models as skops saves them: a zip of arrays, and a schema that names classes."""

import json
import os

import numpy as np
import pytest
import skops.io
from digests import assert_holds, findings_in, random_array
from sklearn import ensemble, linear_model, pipeline, preprocessing
from support import failure, rezipped, run, run_json

ROWS, LABELS = random_array("f8", 30, 4), np.arange(30) % 2


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.skops"


def test_arrays_have_the_names_that_a_pickle_gives_them(path):
    steps = preprocessing.StandardScaler(), linear_model.LogisticRegression()
    skops.io.dump(pipeline.make_pipeline(*steps).fit(ROWS, LABELS), path)
    arrays = {"steps.0.1.mean_": steps[0].mean_, "steps.1.1.coef_": steps[1].coef_}
    assert_holds(path, arrays, and_more=True)
    found = run_json("inspect", path)
    assert (found["format"], found["unread"]) == ("skops", [])


def test_the_trees_of_a_forest(path):
    forest = ensemble.RandomForestClassifier(2).fit(ROWS, LABELS)
    skops.io.dump(forest, path, compression=8)
    thresholds = {"estimators_.1.tree_.nodes.threshold": forest[1].tree_.threshold}
    assert_holds(path, thresholds, and_more=True)


def test_plain_data_passes_a_scan_and_a_function_does_not(path):
    skops.io.dump({"w": ROWS, "rate": 0.1}, path)
    assert findings_in(path) == set()
    skops.io.dump(preprocessing.FunctionTransformer(os.getpid), path)
    assert "posix.getpid" in findings_in(path)
    run("scan", path, "--allow-frameworks", status=1)


def test_a_schema_that_names_a_missing_member_is_an_error(path):
    def change(name, data):
        if name != "schema.json":
            return data
        schema = json.loads(data)
        schema["content"]["w"]["file"] = "../outside.npy"
        return json.dumps(schema)

    skops.io.dump({"w": ROWS}, path)
    assert "outside.npy" in failure("inspect", rezipped(path, change))
