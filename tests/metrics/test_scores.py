import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer
from scipy import optimize, special, stats
from sklearn import metrics

from paceline.metrics import calibration, intervals
from paceline.metrics.classes import CategoryScores, roc_auc
from paceline.metrics.merging import added
from paceline.metrics.texts import rouge

RANDOM = np.random.default_rng


@pytest.mark.parametrize("declared", [3, 9])
def test_macro_f1_ignores_unused_classes_and_counts_unseen_labels(declared):
    truth, predicted = np.array([0, 0, 1, 1, -5, -7, -5]), np.array([0, 1, 1, 2, 0, 1, 1])
    parts = [CategoryScores.empty(declared) for _ in range(2)]
    for scores, rows in zip(parts, (slice(0, 5), slice(5, 7)), strict=True):
        count = len(truth[rows])
        scores.add(truth[rows], predicted[rows], np.full((count, declared), -1.0), np.full(count, 2.0))
    result = added(*parts).result()
    assert result["macro_f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert (result["accuracy"], result["unseen"], result["loss"]) == (2 / 7, 3, 2.0)


def test_roc_auc_is_exact_with_ties_and_undefined_with_one_class():
    truth, scores = RANDOM(0).integers(0, 2, 500), RANDOM(1).integers(0, 9, 500)
    assert roc_auc(scores[truth == 0], scores[truth == 1]) == pytest.approx(
        metrics.roc_auc_score(truth, scores), abs=1e-12
    )
    assert roc_auc(scores, scores[:0]) is None


def test_rouge_agrees_with_the_rouge_score_package():
    words, random = ["The", "cat's", "mat", "sat,", "on", "£3.5bn", "U.S.", "a_b", "-"], RANDOM(0)
    oracle = RougeScorer(["rouge1", "rougeL"])
    for _ in range(200):
        pair = [" ".join(random.choice(words, random.integers(0, 9))) for _ in range(2)]
        assert rouge(*pair) == pytest.approx([score.fmeasure for score in oracle.score(*pair).values()])


def test_the_temperature_is_the_one_with_the_lowest_loss():
    scores = RANDOM(0).normal(size=(4000, 5)) * 6
    truth = (scores / 3 + RANDOM(1).gumbel(size=scores.shape)).argmax(1)
    best = optimize.minimize_scalar(
        lambda t: metrics.log_loss(truth, special.softmax(scores / t, 1)), bounds=(1, 9)
    )
    assert calibration.softmax_temperature(scores, truth) == pytest.approx(best.x, rel=0.01)


def test_a_threshold_is_found_between_a_labels_two_groups():
    truth = RANDOM(0).random((3000, 2)) < 0.3
    scores = RANDOM(1).normal(size=truth.shape) * 0.4 + 2 * truth + [-4, -1]
    assert calibration.thresholds(scores, truth) == pytest.approx([-3, 0], abs=0.3)


def test_the_share_interval_and_the_paired_test_agree_with_scipy():
    expected = stats.binomtest(47, 50).proportion_ci(method="wilson")
    assert intervals.of_share(47, 50) == pytest.approx([0.94 - expected.low, expected.high - 0.94], abs=1e-4)
    differences = np.array([1.0] * 30 + [-1.0] * 14 + [0.0] * 100)
    assert intervals.paired_p_value(differences) == pytest.approx(stats.binomtest(14, 44).pvalue)
