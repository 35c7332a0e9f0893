"""Each member against an independent oracle, and the weights that mix them."""

import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

from paceline.rows.columns.features import Features, Sparse, Targets
from paceline.rows.ensemble.selection import fit_weights
from paceline.rows.models import conjugate_gradient, linear

# In a process of its own, as in a run: on macOS, LightGBM crashes beside torch.
TREES_AGAINST_LIGHTGBM = """
import json, sys
import numpy as np
from paceline.rows.models.boosting import _Fit
from paceline.rows.models.tree_arrays import Forest

random = np.random.default_rng(0)
columns = random.normal(size=(5, 600)).astype(np.float32).round(1)
columns[4] = 1
columns[0] = random.integers(70, size=600)
signal, rows, gaps = (columns[0] % 7 == 3) * 3 + columns[3] * columns[1] + columns[2], np.arange(600), {}
cases = {
    "number": ({"objective": "l2", "num_leaves": 300}, signal[:, None]),
    "classes": ({"objective": "multiclass", "num_class": 3}, np.digitize(signal, [-1, 1])[:, None]),
    "labels": ({"objective": "binary"}, np.c_[signal > 0, signal > 99, signal > 2]),
}
for name, (options, labels) in cases.items():
    parameters = options | {"verbosity": -1, "min_data_in_leaf": 1, "use_missing": False, "num_threads": 1}
    parameters |= {"max_cat_to_onehot": 252, "min_data_in_bin": 1}
    train = columns[:, :500], rows[:500]
    fit = _Fit(parameters, {"identities": [0]}, train, (columns, rows), labels * 1.0, 1)
    fit.grow(12)
    theirs = [booster.predict(columns.T, num_iteration=9, raw_score=True) for booster in fit.boosters]
    forest = Forest.joined([fit.forest(2), fit.forest(9)])
    both, width = np.tile(columns, (2, 1)), len(forest.leaves) // 2
    walked = np.concatenate([forest(part) for part in np.split(both, 100, 1)])
    gaps[name] = float(np.abs(np.array([forest(both), walked])[..., width:] - np.column_stack(theirs)).max())
    splits_categories = (forest.columns[forest.bins < 255] == 0).any()
    assert name != "number" or (forest.leaves.shape[2] > 256 and splits_categories)
print(json.dumps(gaps))
"""


def test_trees_as_arrays_give_lightgbms_own_scores():
    done = subprocess.run([sys.executable, "-c", TREES_AGAINST_LIGHTGBM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == pytest.approx({"number": 0, "classes": 0, "labels": 0}, abs=1e-5)


each_loss = pytest.mark.parametrize(
    ("loss", "oracle", "scale", "allowed_error"),
    [
        ("squares", Ridge(alpha=1 / 2, tol=1e-8), 1, 0.006),
        ("squared_hinge", LinearSVC(C=1, intercept_scaling=100, tol=1e-8, dual=False), 1, 0.09),
        ("logistic", LogisticRegression(C=8, tol=1e-8), 4, 0.05),
    ],
    ids=["squares", "squared_hinge", "logistic"],
)
each_storage = pytest.mark.parametrize(
    "full_columns", [0, conjugate_gradient.MIN_DENSE_COLUMNS - 1, conjugate_gradient.MIN_DENSE_COLUMNS]
)


def solve_beside(oracle, loss, scale, full_columns):
    """Yield the solver's scores and the oracle's, for two models that weigh the rows differently."""
    random = np.random.default_rng(0)
    dense = (random.random((600, 80)) * (random.random((600, 80)) < 0.2)).astype(np.float32)
    dense[:, 5 : 5 + full_columns] = random.normal(0, 0.3, (600, full_columns))
    labels = np.sign(dense @ random.normal(size=80) + random.normal(0.5, 0.5, 600)).astype(np.float32)
    weights, variances = random.choice(np.float32([0, 1, 2]), (600, 2)), np.full((1, 2), 2, np.float32)
    coefficients, biases = conjugate_gradient.solve(
        sparse.csr_array(dense), np.c_[labels, labels], weights, variances, getattr(conjugate_gradient, loss)
    )
    for model in range(2):
        oracle.fit(dense, labels, weights[:, model])
        expected = getattr(oracle, "decision_function", oracle.predict)(dense)
        yield scale * (dense @ coefficients[:, model] + biases[model]), expected


@each_loss
@each_storage
def test_the_solver_as_shipped_stops_close_to_scikit_learns_optimum(
    loss, oracle, scale, allowed_error, full_columns
):
    """A tolerance three times as loose fails this for each loss."""
    for found, expected in solve_beside(oracle, loss, scale, full_columns):
        assert np.sqrt(np.mean((found - expected) ** 2)) < allowed_error * expected.std()
        assert np.mean(np.sign(found) == np.sign(expected)) > 0.99


@each_loss
@each_storage
def test_the_solver_converges_to_scikit_learns_optimum(
    loss, oracle, scale, allowed_error, full_columns, monkeypatch
):
    monkeypatch.setattr(conjugate_gradient, "TOLERANCE", 1e-5)
    for found, expected in solve_beside(oracle, loss, scale, full_columns):
        assert found == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(("rows", "scores"), [(1, 2), (40, 2), (1, 5), (40, 5)])
def test_the_linear_models_scores_are_its_matrix_times_its_weights(rows, scores):
    random = np.random.default_rng(0)
    lengths = (np.arange(rows) + 2) % 4
    bag = Sparse(random.random(lengths.sum(), np.float32), random.integers(9, size=lengths.sum()), lengths, 9)
    features = Features(
        random.random((rows, 2, 3)),
        random.integers(3, size=(rows, 1)),
        (3,),
        random.random((rows, 2)),
        (bag,),
    )
    matrix = linear.design_matrix(features).toarray()
    weights, biases = random.normal(size=(3, 7, scores)).astype(np.float32), random.normal(size=(3, scores))
    places = random.integers(7, size=matrix.shape[1])
    np.testing.assert_allclose(
        linear.LinearMember().predict(
            {"weights": weights, "biases": biases, "places": places}, features, [0, 2]
        ),
        matrix @ weights[[0, 2]].mean(0)[places] + biases[[0, 2]].mean(0),
        atol=1e-5,
    )


def test_members_are_weighed_by_what_they_add():
    random = np.random.default_rng(0)
    truth, (one, two, three) = random.normal(size=(4000, 1)), random.normal(size=(3, 4000, 1))
    scores = {"good": truth + one, "worse": truth + 2 * two, "biased": truth + 3 * one + three}
    found = fit_weights(scores, Targets("squares", truth, np.ones_like(truth)))
    assert found.weights == pytest.approx({"good": 0.8, "worse": 0.2}, abs=0.03)


def test_a_members_weight_does_not_depend_on_the_scale_of_its_scores():
    random = np.random.default_rng(0)
    truth = np.eye(3)[random.integers(3, size=3000)]
    one, two, noise = random.normal(size=(3, 3000, 3))
    scores = {
        "timid": (truth + one) / 4,
        "rash": (truth + two) * 4,
        "lost": np.full_like(one, np.nan),
        "noise": noise,
    }
    found = fit_weights(scores, Targets("softmax", truth, np.ones((3000, 1))))
    assert (
        found.weights["timid"] == pytest.approx(found.weights["rash"], abs=0.08)
        and "lost" not in found.weights
    )
    assert found.factors["timid"] == pytest.approx(16 * found.factors["rash"], rel=0.25)
    assert found.factors.get("noise", 0) < 0.02
