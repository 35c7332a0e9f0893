"""Confidence intervals from influences, against scikit-learn's scores and a real bootstrap."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from paceline.metrics import calibration, estimates
from paceline.metrics.intervals import Sampling, estimate_mean, estimate_ratio
from paceline.metrics.thresholds import ThresholdCurve, counts_below

ROWS = 600
RANDOM = np.random.default_rng(0)
GROUPS = np.arange(ROWS) // 6
WEIGHTS = RANDOM.uniform(0.5, 2, ROWS)
SIGNAL = RANDOM.normal(size=(100, 3))[GROUPS] + 0.5 * RANDOM.normal(size=(ROWS, 3))
GUESS = SIGNAL + RANDOM.normal(size=(100, 3))[GROUPS]
CLASSES, LABELS = (SIGNAL.argmax(1), GUESS.argmax(1)), (SIGNAL > 0.5, GUESS > 0.5)
POSITIVES, NUMBERS = (SIGNAL[:, 0] > 0.5, GUESS[:, 0] > 0.5), (SIGNAL[:, 0], GUESS[:, 0] / 2)
RANKED = (POSITIVES[0], GUESS[:, 0])
CASES = {
    "accuracy": (estimates.estimate_class_metrics, CLASSES, metrics.accuracy_score, CLASSES, {}),
    "macro_f1": (estimates.estimate_class_metrics, CLASSES, metrics.f1_score, CLASSES, {"average": "macro"}),
    "micro_f1": (
        estimates.estimate_multilabel_metrics,
        LABELS,
        metrics.f1_score,
        LABELS,
        {"average": "micro"},
    ),
    "macro_f1 of labels": (
        estimates.estimate_multilabel_metrics,
        LABELS,
        metrics.f1_score,
        LABELS,
        {"average": "macro"},
    ),
    "rmse": (estimates.estimate_regression_metrics, NUMBERS, metrics.root_mean_squared_error, NUMBERS, {}),
    "mae": (estimates.estimate_regression_metrics, NUMBERS, metrics.mean_absolute_error, NUMBERS, {}),
    "r2": (estimates.estimate_regression_metrics, NUMBERS, metrics.r2_score, NUMBERS, {}),
} | {
    name: (
        estimates.estimate_binary_metrics,
        (*POSITIVES, RANKED[1]),
        getattr(metrics, f"{name}_score"),
        given,
        {},
    )
    for names, given in (
        (("precision", "recall", "f1"), POSITIVES),
        (("roc_auc", "average_precision"), RANKED),
    )
    for name in names
}


@pytest.mark.parametrize("case", CASES)
def test_an_influence_is_the_derivative_of_scikit_learns_score(case):
    estimate_of, arrays, oracle, given, options = CASES[case]
    estimate = estimate_of(*arrays, WEIGHTS)[case.split()[0]]
    nudge = 1e-5 * np.random.default_rng(1).normal(size=ROWS)
    before, after = (oracle(*given, sample_weight=w, **options) for w in (WEIGHTS, WEIGHTS * (1 + nudge)))
    assert estimate.value == pytest.approx(before, rel=1e-6)
    assert estimate.influence @ nudge == pytest.approx(after - before, rel=0.01)


@pytest.mark.parametrize("case", ["macro_f1", "roc_auc", "rmse"])
def test_an_interval_is_as_wide_as_a_bootstrap_of_whole_groups(case):
    estimate_of, arrays, oracle, given, options = CASES[case]
    draws = np.random.default_rng(2).multinomial(100, np.full(100, 0.01), 200)[:, GROUPS]
    spread = np.std([oracle(*given, sample_weight=WEIGHTS * draw, **options) for draw in draws])
    estimate = estimate_of(*arrays, WEIGHTS)[case]
    assert sum(Sampling((GROUPS,)).interval(estimate)) == pytest.approx(2 * 1.96 * spread, rel=0.15)
    assert sum(Sampling().interval(estimate)) < 0.7 * 2 * 1.96 * spread


def test_a_sample_of_the_rows_gives_the_interval_of_all():
    random = np.random.default_rng(3)
    groups = np.arange(40_000) // 20
    values, kept = (
        0.3 * random.normal(size=2000)[groups] + random.normal(size=40_000),
        random.random(40_000) < 0.25,
    )
    whole = Sampling((groups,)).interval(estimate_mean(values))
    assert Sampling((groups[kept],), share=0.25).interval(estimate_mean(values[kept])) == pytest.approx(
        whole, rel=0.15
    )


def test_a_perfect_score_on_few_rows_is_not_certain():
    ones = np.ones(12)
    assert 1 - Sampling().interval(estimate_ratio(ones, ones))[0] == pytest.approx(
        stats.binomtest(12, 12).proportion_ci(method="wilson").low, abs=1e-4
    )


def test_one_mistake_gives_wilsons_interval():
    hits = np.arange(47) > 0
    below, above = Sampling().interval(estimate_ratio(hits * 1.0, np.ones(47)))
    expected = stats.binomtest(46, 47).proportion_ci(method="wilson")
    assert (46 / 47 - below, 46 / 47 + above) == pytest.approx(expected, abs=0.01)


def test_a_paired_test_counts_groups():
    differences = np.repeat([1.0] * 7 + [-1.0] * 3, 50)
    assert Sampling().p_value(differences) < 1e-10
    assert Sampling((np.arange(500) // 50,)).p_value(differences) == pytest.approx(
        stats.binomtest(3, 10).pvalue
    )


@pytest.mark.parametrize("rows", [150, 600, 3000])
@pytest.mark.parametrize("score", ["recall", "precision"])
def test_a_threshold_that_promises_a_score_mostly_keeps_it(score, rows):
    """The scores of the two classes are normal, so each threshold's true recall and precision are known."""
    held = []
    for seed in range(100):
        random = np.random.default_rng([seed, rows])
        truth = random.random(rows) < 0.4
        counts = counts_below(random.normal(size=rows) + 2.5 * truth, truth, np.ones(rows))
        curve = ThresholdCurve.of(counts, 1, [(~truth).sum(), truth.sum()])
        if curve.confidence_bound(score).max() >= 0.8:
            cut = getattr(curve, f"threshold_for_{score}")(0.8)
            recall, false = stats.norm.sf(cut - 2.5), stats.norm.sf(cut)
            held.append(recall if score == "recall" else 0.4 * recall / (0.4 * recall + 0.6 * false))
    assert len(held) >= 50 and np.mean(np.array(held) >= 0.8) >= 0.85
    assert np.mean(held) < 0.8 + 1.5 / rows**0.5


def test_a_weight_of_two_counts_as_two_rows_in_a_labels_threshold():
    weights = np.where(LABELS[0][:, 0], 1, 4)
    repeated = [np.repeat(array, weights, 0) for array in (GUESS, LABELS[0])]
    weighted = calibration.fit_label_thresholds(GUESS, LABELS[0], weights)
    assert weighted == pytest.approx(calibration.fit_label_thresholds(*repeated, np.ones(weights.sum())))
    assert weighted[0] > calibration.fit_label_thresholds(GUESS, LABELS[0], np.ones(ROWS))[0]


def test_a_few_large_periods_can_show_a_real_gap():
    periods = np.arange(400) // 100
    differences = np.random.default_rng(0).normal(0.5, 1, 400)
    expected = stats.ttest_1samp(np.bincount(periods, differences), 0).pvalue
    assert Sampling((periods,)).p_value(differences) == pytest.approx(expected) and expected < 0.05
