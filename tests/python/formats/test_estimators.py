"""scikit-learn, XGBoost and LightGBM."""

import pickle

import joblib
import lightgbm
import numpy as np
import pytest
import sklearn
import xgboost
from numpy_support import assert_reads
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier, VotingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from support import failure, run, run_json

X = np.random.default_rng(0).normal(size=(200, 4))
Y = (X[:, 0] > 0).astype(int) + (X[:, 1] > 0)
SMALL = {"n_estimators": 3, "n_jobs": 1}


@pytest.fixture(params=["pickle 2", "pickle 5", "joblib"])
def dump(request, tmp_path):
    def save(model):
        path = tmp_path / "model.pkl"
        if request.param == "joblib":
            joblib.dump(model, path, compress=3)
        else:
            path.write_bytes(pickle.dumps(model, int(request.param[-1])))
        return path

    return save


def test_pipeline_shows_its_version_and_parameters(dump):
    classifier = LogisticRegression(C=np.float64(0.25), class_weight={0: 1, 1: 2.0, 2: 1})
    model = Pipeline([("scale", StandardScaler()), ("clf", classifier)]).fit(X, Y)
    path = dump(model)
    arrays = {"steps.0.1.mean_": model[0].mean_, "steps.1.1.coef_": classifier.coef_}
    assert_reads(path, arrays, only=False)

    metadata = run_json("inspect", path)["metadata"]
    assert metadata["estimator"] == "sklearn.pipeline.Pipeline"
    assert metadata["sklearn_version"] == sklearn.__version__
    assert metadata["params.steps"] == (
        "[('scale', StandardScaler(...)), ('clf', LogisticRegression(...))]"
    )
    expected = {name: value for name, value in model.get_params().items() if "__" in name}
    for name, value in (expected | {"clf__C": 0.25}).items():
        assert metadata[f"params.{name}"] == repr(value)


def nodes_of(prefix, tree):
    state = tree.tree_.__getstate__()
    fields = {f"nodes.{name}": state["nodes"][name] for name in state["nodes"].dtype.names}
    return {f"{prefix}.tree_.{n}": a for n, a in (fields | {"values": state["values"]}).items()}


def test_trees_give_a_tensor_for_each_field_of_their_nodes(dump):
    forest = RandomForestClassifier(**SMALL).fit(X, np.array(["a", "b", "c"])[Y])
    boosted = GradientBoostingRegressor(n_estimators=2).fit(X, Y)
    path = dump({"forest": forest, "boosted": boosted})
    expected = nodes_of("boosted.estimators_.1.0", boosted.estimators_[1, 0])
    for i, tree in enumerate(forest.estimators_):
        expected |= nodes_of(f"forest.estimators_.{i}", tree)
    assert_reads(path, expected, only=False)
    report = run_json("inspect", path)
    assert report["metadata"]["forest.params.n_estimators"] == "3"
    assert report["weights_root"] is None


@pytest.mark.parametrize("form", ["estimator", "booster", "pipeline"])
def test_xgboost_loads_the_native_model_and_predicts_identically(dump, form):
    model = xgboost.XGBClassifier(**SMALL).fit(X, Y)
    forms = {
        "estimator": model,
        "booster": model.get_booster(),
        "pipeline": Pipeline([("m", model)]),
    }
    path = dump(forms[form])
    run("convert", path, path.with_suffix(".ubj"))
    loaded = xgboost.XGBClassifier()
    loaded.load_model(path.with_suffix(".ubj"))
    assert np.array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert "ends in .ubj" in failure("convert", path, path.with_suffix(".txt"))


@pytest.mark.parametrize("trees", [2, 60])  # The text of the second is too long to keep in memory.
def test_lightgbm_loads_the_native_model_and_predicts_identically(dump, trees):
    model = lightgbm.LGBMClassifier(n_estimators=trees, n_jobs=1, verbose=-1).fit(X, Y + 5)
    path = dump(model)
    assert "'_classes'" in run("convert", path, path.with_suffix(".txt")).stderr
    loaded = lightgbm.Booster(model_file=path.with_suffix(".txt"))
    assert np.array_equal(loaded.predict(X), model.predict_proba(X))
    assert_reads(path, {"_classes": model.classes_}, only=False)


def test_several_boosters_go_to_numbered_files(dump, tmp_path):
    parts = [(f"depth{n}", xgboost.XGBRegressor(max_depth=n, **SMALL)) for n in (1, 2)]
    model = VotingRegressor(parts).fit(X, Y)
    notes = run("convert", dump(model), tmp_path / "out.ubj").stderr
    assert "out-2.ubj is the XGBoost model at 'estimators_.1._Booster'" in notes
    for number, part in enumerate(model.estimators_, 1):
        loaded = xgboost.Booster(model_file=tmp_path / f"out-{number}.ubj")
        assert np.array_equal(loaded.inplace_predict(X), part.predict(X))


def with_snapshot(tmp_path, snapshot):
    """A pickled booster whose snapshot has the layout of an older XGBoost."""
    state = pickle.dumps({"handle": bytearray(snapshot)}, 2)[2:-1]
    (tmp_path / "old.pkl").write_bytes(b"\x80\x02cxgboost.core\nBooster\n)\x81" + state + b"b.")
    return tmp_path / "old.pkl"


def test_older_xgboost_snapshots(tmp_path):
    native = bytes(xgboost.XGBRegressor(**SMALL).fit(X, Y).get_booster().save_raw("json"))
    path = with_snapshot(tmp_path, b'{"Config":{"Model":["\\"}"]},"Model":' + native + b"}")
    run("convert", path, tmp_path / "out.json")
    assert (tmp_path / "out.json").read_bytes() == native

    path = with_snapshot(tmp_path, b"CONFIG-offset:" + (6).to_bytes(8, "little") + b"binf..{}")
    run("convert", path, tmp_path / "out.model")
    assert (tmp_path / "out.model").read_bytes() == b"binf.."

    path = with_snapshot(tmp_path, b"{L" + bytes(7) + b"\1a" + b"[" * 1000)
    assert "UBJSON in it is invalid" in failure("inspect", path)
