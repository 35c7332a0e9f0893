import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_iris
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import paceline
from paceline.sklearn import PacelineClassifier, PacelineRegressor
from tests import samples

SMALL = {"machine.threads": 1, "trunk.hidden": [16], "trunk.members": 1, "data.valid": 0}
QUICK = {"preset": "fast", "members": ["network"], "overrides": SMALL | {"train.steps": 40}}
BRIEF = QUICK | {"overrides": SMALL | {"train.steps": 15, "train.schedule.warmup": 0}}
EXPECTED_FAILURES = dict.fromkeys(
    ("check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"),
    "A weight of 2 and a repeated row give the same loss, but other batches and folds, as in SGDClassifier.",
)


@pytest.mark.parametrize("estimator", [PacelineClassifier(**BRIEF), PacelineRegressor(**QUICK)], ids=type)
def test_scikit_learns_own_checks_pass(estimator):
    results = check_estimator(estimator, expected_failed_checks=EXPECTED_FAILURES, on_fail=None, on_skip=None)
    assert [
        (check["check_name"], check["exception"]) for check in results if check["status"] == "failed"
    ] == []
    assert sum(check["status"] == "passed" for check in results) > 45


def test_the_default_blend_learns_survives_pickling_and_leaves_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    X, y = load_iris(return_X_y=True, as_frame=True)
    names = np.array(["-1", "N/A", "n/a"])[y]  # each means something else in a file
    fitted = PacelineClassifier(preset="fast").fit(X[::2], names[::2])
    assert os.listdir(tmp_path) == []
    assert fitted.score(X[1::2], names[1::2]) > 0.9
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(fitted)).predict_proba(X), fitted.predict_proba(X)
    )
    assert not hasattr(clone(fitted), "model_")
    with pytest.raises(ValueError, match="feature names should match"):
        fitted.predict(X[X.columns[::-1]])


def test_a_pipeline_is_searched_over_numpy_numbers():
    X, y = load_diabetes(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), PacelineRegressor(preset="fast", overrides=SMALL))
    search = GridSearchCV(pipeline, {"pacelineregressor__epochs": np.array([0.01, 4])}, cv=2).fit(X, y)
    assert search.best_params_ == {"pacelineregressor__epochs": 4} and search.best_score_ > 0.3


def test_strings_mixed_frames_and_wide_sparse_matrices_are_learnt_from():
    frame = pd.DataFrame(samples.tickets(160)).rename(columns={"size": "y"})
    texts, classifier = frame["body"].tolist(), PacelineClassifier(**QUICK)
    assert cross_val_score(classifier, texts, frame["topic"], cv=2).min() > 0.9
    wide = make_pipeline(TfidfVectorizer(ngram_range=(1, 3)), classifier).fit(texts, frame["topic"])
    assert wide[-1].n_features_in_ > 400 and wide.score(texts, frame["topic"]) > 0.9
    mixed = frame[["y", "plan"]]
    for X in (mixed, pl.from_pandas(mixed), mixed.to_numpy(), mixed.to_numpy().tolist()):
        assert PacelineRegressor(**QUICK).fit(X, frame["hours"]).score(X, frame["hours"]) > 0.8


def test_weights_decide_between_rows_that_disagree():
    X, y = np.tile(np.arange(20.0), 2)[:, None], np.repeat([0.0, 10.0], 20)
    for weights, wanted in ((np.where(y, 9, 1), 9), (np.where(y, 1, 4), 2)):
        fitted = PacelineRegressor(**QUICK).fit(X, y, sample_weight=weights)
        assert fitted.predict(X).mean() == pytest.approx(wanted, abs=0.7)


def test_a_wrong_parameter_is_a_value_error_that_names_it():
    with pytest.raises(ValueError, match=r'^epochs: "train.epochs" is -1'):
        PacelineClassifier(epochs=-1).fit(*load_iris(return_X_y=True))


def test_class_weights_thresholds_and_the_positive_class_name_the_labels_of_y():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"y": random.normal(size=400)})  # a feature may have the target's name
    is_rare = X["y"] + random.normal(size=400) > 1.2
    linear = {"preset": "fast", "members": ["linear"], "folds": 2}
    for common, rare, settings in (
        (2, 1, {"class_weights": {np.int64(1): np.float32(20)}}),
        ("ham", "spam", {"class_weights": {"spam": 20}}),
        (False, True, {"threshold": "recall>=0.9"}),
        (1, 0, {"positive": 0, "threshold": 0.05}),
    ):
        y, overrides = np.where(is_rare, rare, common), {f"heads.y.{key}": settings[key] for key in settings}
        predicted = PacelineClassifier(**linear, overrides=overrides).fit(X, y).predict(X)
        assert (predicted[is_rare] == rare).mean() > 0.85 and (predicted == common).mean() > 0.2
    with pytest.raises(ValueError, match='y has no label "2"'):
        PacelineClassifier(overrides={"heads.y.class_weights": {2: 5}}).fit(X, y)


def test_a_row_alone_is_predicted_as_in_a_batch_for_each_of_several_targets():
    versions = np.tile(np.array(["3.1", "3.10", "007", "beta", 7, True], object), 20)
    X = np.stack([versions, np.arange(120) % 7], 1)
    y = np.stack([np.arange(120) % 6 * 10, -X[:, 1]], 1).astype(float)
    fitted = PacelineRegressor(preset="fast", members=["linear"], folds=2).fit(X, y)
    assert fitted.score(X, y) > 0.9
    alone = [fitted.predict(X[i : i + 1])[0] for i in range(6)]
    np.testing.assert_allclose(alone, fitted.predict(X)[:6], atol=1e-3)


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="it lists open files as Linux does")
def test_categories_are_believed_and_no_file_is_open_when_the_folder_is_removed(monkeypatch):
    cleanup, still_open = tempfile.TemporaryDirectory.cleanup, {}

    def listing(folder):
        names = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
        names += Path("/proc/self/maps").read_text().splitlines()
        still_open[folder.name] = [name for name in names if folder.name in name]
        cleanup(folder)

    monkeypatch.setattr(tempfile.TemporaryDirectory, "cleanup", listing)
    X = pd.DataFrame({"shop": pd.Categorical(np.arange(60) % 15 * 7), "size": np.arange(60.0)})
    fitted = PacelineRegressor(preset="fast").fit(X, X["size"])
    assert still_open and not any(still_open.values())
    assert fitted.model_._trained.config.inputs["shop"].type == "category"


def test_small_fits_share_one_worker_which_ends_when_it_is_idle_or_is_replaced_if_dead(monkeypatch):
    from sklearn.datasets import load_iris

    from paceline import children

    X, y = load_iris(return_X_y=True)
    started, start = [], children.Child.__init__
    monkeypatch.setattr(children, "_idle", {})
    monkeypatch.setattr(children.Child, "__init__", lambda self, *a: started.append(self) or start(self, *a))
    first, second = (PacelineClassifier(preset="fast").fit(X, y) for _ in range(2))
    assert len(started) == 1 and first.score(X, y) > 0.95
    assert np.array_equal(first.predict_proba(X), second.predict_proba(X))
    with pytest.raises(paceline.PacelineError, match="trained without"):
        first.model_.embed([{f"x{i}": 1.0 for i in range(4)}])

    started[0].process.kill()
    started[0].process.wait()
    monkeypatch.setattr(children, "IDLE_SECONDS", 0)
    assert np.array_equal(
        PacelineClassifier(preset="fast").fit(X, y).predict_proba(X), first.predict_proba(X)
    )
    assert started[1].process.wait(60) != 0
