import gc
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
    cross_val_score,
    train_test_split,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import poul
from poul import InputError
from poul.estimators import Classifier, Regressor
from poul.protocol.log.frames import read_log
from tests.runs import cli
from verifier import verify

SMALL = {"n_estimators": 8, "learning_rate": 0.5, "min_child_samples": 3, "min_data_per_group": 3}
random = np.random.default_rng(0)
NUMBERS = random.normal(size=(150, 3))
REGION = random.integers(0, 4, 150)
COLUMNS = {"z": NUMBERS[:, 0], "region": [f"r{n}" for n in REGION], "a": NUMBERS[:, 1]}
LEVEL = NUMBERS[:, 0] * 2 + (REGION == 2)
CLASSES = np.array([10, 9, -1])[np.digitize(LEVEL, [-0.7, 1])]
IDS = [f"p{n}" for n in range(150)]

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("labels", [CLASSES, CLASSES.astype(str), LEVEL > 0, np.where(LEVEL > 0, "NA", "eu")])
def test_classes_keep_their_type_and_order(labels):
    model = Classifier(**SMALL).fit(pd.DataFrame(COLUMNS), labels)
    chances = model.predict_proba(pd.DataFrame(COLUMNS))
    assert model.classes_.tolist() == sorted(set(labels.tolist()))
    assert (model.classes_[chances.argmax(axis=1)] == labels).mean() > 0.95
    np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-12)


def test_every_kind_of_table_gives_the_same_model():
    indexed = pd.DataFrame(COLUMNS, index=pd.Index(IDS, name="person"))
    tables = [indexed, pl.DataFrame(COLUMNS), indexed.to_numpy(), indexed.to_numpy().tolist()]
    first, *others = [Regressor(**SMALL).fit(table, LEVEL).predict(table) for table in tables]
    assert first.shape == (150,) and all(np.array_equal(first, other) for other in others)


def test_columns_are_found_by_name_and_ranked_in_the_frames_order():
    frame = pd.DataFrame(COLUMNS).assign(person=IDS, region=pd.Categorical(REGION))
    level = LEVEL + (REGION == 2)
    targets = pd.DataFrame({"z": level, "twice": 2 * level})
    model = Regressor(max_cat_to_onehot=8, **SMALL).fit(frame, targets, ids="person")
    assert np.array_equal(model.predict(frame), model.predict(frame[["a", "region", "z"]]))
    assert model.predict(frame).shape == (150, 2)
    assert {column.name: column.kind for column in model.run_.schema.columns}["region"] == "category"
    z, region, a, person = model.feature_importances_
    assert z > region > a >= person == 0 and z + region + a == pytest.approx(1)
    assert model.feature_names_in_.tolist() == ["z", "region", "a", "person"]


def test_forgetting_gives_the_model_that_never_saw_them():
    model = Classifier(**SMALL).fit(NUMBERS, CLASSES, ids=IDS, path="run")
    before, pickled = model.predict_proba(NUMBERS), pickle.dumps(model)
    model.forget(IDS[:2])
    cli("forget", "run", "--id", "p2")
    never = Classifier(**SMALL).fit(NUMBERS[3:], CLASSES[3:]).predict_proba(NUMBERS)
    assert not np.array_equal(before, never)
    for each in (model, pickle.loads(pickled)):
        assert np.array_equal(each.predict_proba(NUMBERS), never)
    assert verify("run").verdict == "accept"
    with pytest.raises(InputError):
        clone(model).fit(NUMBERS, CLASSES, path="run")


def test_a_frames_own_index_gives_the_ids():
    frame = pd.DataFrame(COLUMNS).assign(y=LEVEL)
    train, test = train_test_split(frame, random_state=0)
    model = Regressor(**SMALL).fit(train.drop(columns="y"), train["y"]).forget(train.index[:2])
    never = Regressor(**SMALL).fit(train[2:].drop(columns="y"), train["y"][2:])
    assert np.array_equal(model.predict(test), never.predict(test))
    assert model.run_.add(test, defer=True).records == 148


@pytest.mark.parametrize(
    ("index", "column"),
    [(None, None), (list(range(150)), None), ([0, 1] * 75, None), (pd.RangeIndex(150, name="no"), "no")],
)
def test_a_default_or_repeated_index_gives_no_ids(index, column):
    assert Regressor(n_estimators=1).fit(pd.DataFrame(COLUMNS, index), LEVEL).run_.schema.id == column


def test_people_are_declared_as_for_the_command():
    frame = pd.DataFrame(COLUMNS).assign(customer=pd.Categorical(np.arange(150) // 2), payee=IDS)
    with pytest.raises(InputError, match="owners='customer'"):
        Regressor(**SMALL).fit(frame, LEVEL)
    with pytest.raises(InputError, match="held as a float"):
        Regressor(**SMALL).fit(frame, LEVEL, owners=np.float32(np.arange(150) + 2**24))
    model = Regressor(**SMALL).fit(frame, LEVEL, owners=["customer", "payee"], aliases={"login": IDS[::-1]})
    schema = model.run_.schema
    assert (schema.owners, schema.aliases, len(schema.columns)) == (("customer", "payee"), ("login",), 3)
    assert (
        model.predict(pd.DataFrame(COLUMNS)).shape == (150,) and verify(model.run_.path).verdict == "accept"
    )


@pytest.mark.parametrize(
    ("computed", "rounded"),
    [
        ({"scale_pos_weight": 194 / 17}, {"scale_pos_weight": 11}),
        ({"class_weight": {0: 211 / 388, 1: 211 / 34}}, {"class_weight": {0: 0.54, 1: 6.2}}),
        ({"class_weight": {1: 194 / 17}, "model": "linear"}, {"class_weight": {1: 11}, "model": "linear"}),
    ],
)
def test_weights_that_count_the_classes_do_not_reach_the_log(computed, rounded):
    def sealed(settings):
        model = Classifier(**settings).fit(NUMBERS, (np.median(LEVEL) < LEVEL).astype(int))
        return read_log((model.run_.path / "log.bin").read_bytes()).seal.program

    with pytest.warns(poul.PoulWarning, match="rounded to two digits"):
        assert sealed(computed) == sealed(rounded)
    assert sealed({"scale_pos_weight": 11.4}) != sealed({"scale_pos_weight": 11})


def test_a_temporary_run_ends_with_its_estimator():
    model = Regressor(**SMALL).fit(NUMBERS, LEVEL)
    first = model.run_.path
    model.fit(NUMBERS, LEVEL).forget(rows=np.int64(4))
    second, expected, copy = model.run_.path, model.predict(NUMBERS), pickle.loads(pickle.dumps(model))
    assert second.exists() and not first.parent.exists()
    del model
    gc.collect()
    assert not second.parent.exists() and np.array_equal(copy.predict(NUMBERS), expected)
    with pytest.raises(InputError, match="path="):
        copy.forget(rows=5)


def test_cross_validation_and_search():
    scores = cross_val_score(Classifier(**SMALL), pl.DataFrame(COLUMNS), CLASSES, cv=2, params={"ids": IDS})
    assert scores.min() > 0.75
    search = GridSearchCV(Regressor(**SMALL), {"n_estimators": np.array([1, 8])}, cv=2).fit(NUMBERS, LEVEL)
    assert search.best_estimator_.get_params() == SMALL | {"seed": None, "types": None}


def test_a_class_weight_raises_its_chance():
    plain, weighed = (
        Classifier(class_weight=w, **SMALL).fit(NUMBERS[:, 1:], CLASSES) for w in (None, {9: 20})
    )
    assert weighed.predict_proba(NUMBERS[:, 1:])[:, 1].sum() > plain.predict_proba(NUMBERS[:, 1:])[:, 1].sum()


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_scikit_learns_own_checks(kind):
    """LightGBM's estimators are excused the same two: bins are fitted to rows, whatever their weights."""
    excused = {f"check_sample_weight_equivalence_on_{form}_data": "bins" for form in ("dense", "sparse")}
    with warnings.catch_warnings(action="ignore"):  # a mark would yield to the module's
        check_estimator(kind(n_estimators=20, min_child_samples=2), expected_failed_checks=excused)


@pytest.mark.parametrize(
    ("wrapper", "inner"),
    [
        (lambda: make_pipeline(StandardScaler(), Classifier(**SMALL)), lambda fitted: fitted[-1]),
        (
            lambda: CalibratedClassifierCV(Classifier(**SMALL), cv=2),
            lambda fitted: fitted.calibrated_classifiers_[0].estimator,
        ),
    ],
)
def test_forget_claims_nothing_that_it_cannot_reach(wrapper, inner):
    with pytest.warns(UserWarning, match="(StandardScaler|CalibratedClassifierCV) was fitted on everyone"):
        fitted = wrapper().fit(NUMBERS, CLASSES)
    with pytest.raises(InputError, match="would claim too much"):
        inner(fitted).forget(rows=3)


def test_a_run_that_takes_requests_stands_alone():
    with pytest.raises(InputError, match="StandardScaler was fitted on everyone"):
        make_pipeline(StandardScaler(), Regressor()).fit(NUMBERS, LEVEL, regressor__path="run")
    stateless = make_pipeline(FunctionTransformer(np.tanh), Classifier(**SMALL))
    model = stateless.fit(NUMBERS, CLASSES, classifier__path="run")[-1].forget(rows=3)
    CalibratedClassifierCV(FrozenEstimator(model), cv=2).fit(NUMBERS, CLASSES)
    with pytest.raises(InputError, match="CalibratedClassifierCV was fitted on everyone"):
        model.forget(rows=4)


def test_a_threshold_that_is_tuned_later_is_beyond_reach_too():
    model = Classifier(**SMALL).fit(NUMBERS, LEVEL > 0)
    FixedThresholdClassifier(FrozenEstimator(model)).fit(NUMBERS, LEVEL > 0).predict(NUMBERS)
    model.forget(rows=3)
    TunedThresholdClassifierCV(model, cv="prefit", refit=False).fit(NUMBERS, LEVEL > 0)
    with pytest.raises(InputError, match="TunedThresholdClassifierCV was fitted on everyone"):
        model.forget(rows=4)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_a_column_that_is_given_as_the_owners_is_no_input(make):
    X = make(COLUMNS | {"acct": np.arange(150) // 2})
    schema = Regressor(**SMALL).fit(X, LEVEL, owners=X["acct"], path="run").run_.schema
    assert (schema.owner, [column.name for column in schema.columns]) == ("acct", ["a", "region", "z"])


@pytest.mark.parametrize(
    ("name", "remedy"), [("eval_set", "early_stopping_round"), ("categorical_feature", "constructor")]
)
def test_the_rest_of_lightgbms_fit_is_refused_with_its_remedy(name, remedy):
    with pytest.raises(InputError, match=remedy):
        Classifier().fit(NUMBERS, CLASSES, **{name: [0]})


def test_a_search_leaves_only_its_last_fit_at_the_path():
    search = GridSearchCV(Classifier(**SMALL), {"n_estimators": [1, 8]}, cv=2, error_score="raise")
    best = search.fit(NUMBERS, CLASSES, ids=IDS, path="run").best_estimator_
    assert best.run_.path == Path("run").absolute() and best.run_.status().records == 150
    opened = Classifier.open("run").forget("p0")
    assert opened.classes_.tolist() == [-1, 9, 10]
    assert np.array_equal(opened.predict_proba(NUMBERS), best.predict_proba(NUMBERS))
    with pytest.raises(InputError, match="no regression of a table"):
        Regressor.open("run")


def test_a_commands_run_opens_as_an_estimator():
    frame = pd.DataFrame(COLUMNS).assign(level=LEVEL)
    frame.to_csv("table.csv", index=False)
    cli("record", "table.csv", "--label", "level", "--model", "linear", "--out", "run")
    model = Regressor.open("run")
    assert model.score(frame, LEVEL) > 0.99 and not hasattr(model, "feature_importances_")
    assert model.coefficients(frame)["level"]["z"] == pytest.approx(2, rel=0.02)
    with pytest.raises(InputError, match="give a frame"):
        model.predict(NUMBERS)


def test_a_linear_estimator_takes_weights_and_offsets():
    weights, offsets = (LEVEL > 0) * 1.0, NUMBERS[:, 2] * 5
    y = np.where(LEVEL > 0, NUMBERS[:, 1], 100) + offsets
    model = Regressor(model="linear", lambda_l2=0).fit(NUMBERS[:, :2], y, weights, init_score=offsets)
    assert model.predict(NUMBERS[:, :2]) == pytest.approx(NUMBERS[:, 1], abs=1e-3)
    assert model.predict(NUMBERS[:, :2], init_score=offsets) == pytest.approx(
        NUMBERS[:, 1] + offsets, abs=1e-3
    )
    assert verify(model.run_.path).verdict == "accept"


def test_lightgbms_arguments_go_by_the_frames_order():
    frame = pd.DataFrame(COLUMNS).assign(region=REGION)
    settings = {"monotone_constraints": [-1, 0, 0], "categorical_feature": [1], "n_jobs": 1}
    model = Classifier(class_weight="balanced", **settings, **SMALL).fit(frame, LEVEL > 1)
    rising = model.predict_proba(pd.DataFrame({"z": np.linspace(-3, 3, 50), "region": 2, "a": 0.0}))[:, 1]
    assert (np.diff(rising) <= 0).all() and model.run_.schema.columns[1].kind == "category"


@pytest.mark.parametrize(
    ("named", "kind"), [("1", "category"), ("name:region", "category"), ("auto", "number")]
)
def test_categorical_columns_may_be_named_as_in_a_dict_of_parameters(named, kind):
    frame = pd.DataFrame(COLUMNS).assign(region=REGION)
    model = Regressor(categorical_feature=named, class_weight=None, **SMALL).fit(frame, LEVEL)
    assert model.run_.schema.columns[1].kind == kind


@pytest.mark.parametrize("settings", [SMALL, {"model": "linear"}])
def test_true_and_false_are_1_and_0(settings):
    frame = pd.get_dummies(pd.DataFrame(COLUMNS))
    model = Regressor(**settings).fit(frame, REGION)
    assert model.score(frame, REGION) > 0.99
    for same in (frame.astype(float), frame.to_numpy(float)):
        assert np.array_equal(model.predict(same), model.predict(frame))
    digits = frame.astype(dict.fromkeys(frame.columns[2:], int))
    model = Regressor(categorical_feature=[2, 3, 4, 5], **settings).fit(digits, REGION)
    assert np.array_equal(model.predict(frame), model.predict(digits))


@pytest.mark.parametrize(
    "column",
    [
        pd.cut(LEVEL, [-9, 0, 9]),
        pd.Categorical(pd.period_range("2024-01", periods=2, freq="M")[(LEVEL > 0) * 1]),
    ],
)
def test_categories_of_other_types_are_predicted_as_they_were_learnt(column):
    frame = pd.DataFrame({"band": column})
    assert Classifier(**SMALL).fit(frame, LEVEL > 0).score(frame, LEVEL > 0) == 1


@pytest.mark.parametrize("classes", [("Fraud", "clean"), ("10", "9")])
def test_the_second_class_is_never_another_than_lightgbms(classes):
    labels = np.where(LEVEL > 0, *classes)
    with pytest.raises(InputError, match="give y as 0 and 1"):
        Classifier(scale_pos_weight=4).fit(NUMBERS, labels)
    with pytest.raises(InputError, match="give y as 0 and 1"):
        Classifier().fit(NUMBERS, labels, init_score=LEVEL)


def test_class_weights_are_taken_as_scikit_learn_gives_them():
    model = Classifier(class_weight={0: np.int64(1), 1: np.float32(5)}, model="linear").fit(
        NUMBERS, LEVEL > 0
    )
    assert list(poul.load(model.run_.path).model.recipe.program.class_weights) == [1, 5]


def test_what_lightgbm_takes_is_learnt():
    endless = np.where(LEVEL > 0, np.inf, NUMBERS[:, 2])[:, None]
    for X in (
        endless,
        csr_array((LEVEL > 0)[:, None] * 1.0),
        pd.DataFrame({"t": pd.to_timedelta(LEVEL, "h")}),
    ):
        labels = (LEVEL > 0).astype(int).astype(object)
        assert (Classifier(**SMALL).fit(X, labels).predict(X) == labels).mean() > 0.97


def test_slips_are_named():
    with pytest.raises(NotFittedError):
        Classifier().predict(NUMBERS)
    for model, given, cause in (
        (Classifier(num_leavs=4), {}, "num_leaves"),
        (Classifier(class_weight="balanced"), {}, "outlast"),
        (Classifier(), {"ids": IDS[1:]}, "150 rows, but the list of id names has 149"),
        (Classifier(), {"ids": ["same"] * 150}, "duplicate id"),
    ):
        with pytest.raises(InputError, match=cause):
            model.fit(NUMBERS, CLASSES, **given)
    with pytest.raises(InputError, match="expecting 3"):
        Regressor(**SMALL).fit(NUMBERS, LEVEL).predict(NUMBERS[:, 1:])


def test_torch_is_not_imported():
    script = (
        "import sys; from poul.estimators import Regressor; X = [[n] for n in range(50)]\n"
        "Regressor(n_estimators=1).fit(X, range(50)).forget(rows=3).predict(X)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, lambda _: NUMBERS])
def test_a_large_table_is_predicted_in_pieces_with_the_same_answers(make, monkeypatch):
    X = make(COLUMNS)
    model = Regressor(**SMALL).fit(X, LEVEL)
    whole = model.predict(X)
    monkeypatch.setattr("poul.data.tables.single.PIECE_BYTES", 500)
    assert np.array_equal(model.predict(X), whole)
