import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer
from scipy import optimize, special, stats
from sklearn import metrics

from paceline.metrics import calibration, intervals, ranking, thresholds
from paceline.metrics.classes import CategoryScores
from paceline.metrics.merging import merge_accumulators
from paceline.metrics.texts import rouge

RANDOM = np.random.default_rng


@pytest.mark.parametrize("declared", [3, 9])
def test_macro_f1_ignores_unused_classes_and_counts_unseen_labels(declared):
    truth, predicted = np.array([0, 0, 1, 1, -5, -7, -5]), np.array([0, 1, 1, 2, 0, 1, 1])
    parts = [CategoryScores.empty(declared) for _ in range(2)]
    for scores, rows in zip(parts, (slice(0, 5), slice(5, 7)), strict=True):
        count = len(truth[rows])
        scores.add(
            truth[rows],
            predicted[rows],
            np.full((count, declared), -1.0),
            np.full(count, 2.0),
            np.ones(count),
        )
    result = merge_accumulators(*parts).result()
    assert result["macro_f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert (result["accuracy"], result["unseen"], result["loss"]) == (2 / 7, 3, 2.0)


def test_ranking_scores_are_exact_with_ties_and_weights_and_undefined_with_one_class():
    truth, scores, weights = (
        RANDOM(0).random(500) < 0.3,
        RANDOM(1).integers(0, 9, 500),
        RANDOM(2).integers(0, 4, 500),
    )
    for sides, given in (
        (ranking.split_scores_by_class(scores, truth, weights), weights),
        ([ranking.SortedScores(scores[mask]) for mask in (~truth, truth)], None),
    ):
        assert ranking.roc_auc(*sides) == pytest.approx(
            metrics.roc_auc_score(truth, scores, sample_weight=given), abs=1e-12
        )
        assert ranking.average_precision(*sides) == pytest.approx(
            metrics.average_precision_score(truth, scores, sample_weight=given), abs=1e-12
        )
    assert ranking.roc_auc(ranking.SortedScores(scores), ranking.SortedScores(scores[:0])) is None


def test_the_roc_auc_varies_between_samples_as_its_interval_says():
    truth, areas, reaches = np.arange(300) < 40, [], []
    for scores in RANDOM(0).normal(size=(300, 300)) + truth:
        by_row = ranking.auc_by_row(scores, truth, np.ones(300))
        areas.append(by_row.mean())
        reaches.append(intervals.Sampling().interval(intervals.estimate_mean(by_row))[0])
    assert areas[-1] == pytest.approx(metrics.roc_auc_score(truth, scores))
    assert np.mean(reaches) == pytest.approx(1.96 * np.std(areas), rel=0.1)


@pytest.mark.parametrize("positive", [0, 1])
def test_a_rule_gives_the_threshold_that_scikit_learns_curve_does(positive):
    truth = RANDOM(0).random(150) < 0.4
    margins = RANDOM(1).normal(size=150) + 1.5 * truth
    curve = thresholds.ThresholdCurve.of(thresholds.counts_below(margins, truth, np.ones(150)), positive)
    truth, scores = truth == positive, margins * (2 * positive - 1)
    precisions, recalls, _ = metrics.precision_recall_curve(truth, scores)
    assert (
        metrics.recall_score(truth, scores >= curve.threshold_for_recall(0.8))
        == recalls[recalls >= 0.8].min()
    )
    assert (
        metrics.recall_score(truth, scores >= curve.threshold_for_precision(0.9))
        == recalls[precisions >= 0.9].max()
    )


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
    assert calibration.fit_softmax_temperature(scores, truth) == pytest.approx(best.x, rel=0.01)


def test_a_threshold_is_found_between_a_labels_two_groups():
    truth = RANDOM(0).random((3000, 2)) < 0.3
    scores = RANDOM(1).normal(size=truth.shape) * 0.4 + 2 * truth + [-4, -1]
    assert calibration.fit_label_thresholds(scores, truth, np.ones(3000)) == pytest.approx([-3, 0], abs=0.3)


def test_the_share_interval_and_the_paired_test_agree_with_scipy():
    expected = stats.binomtest(47, 50).proportion_ci(method="wilson")
    assert intervals.wilson_interval(0.94, 50) == pytest.approx(
        [0.94 - expected.low, expected.high - 0.94], abs=1e-4
    )
    differences = np.array([1.0] * 30 + [-1.0] * 14 + [0.0] * 100)
    assert intervals.Sampling().p_value(differences) == pytest.approx(stats.binomtest(14, 44).pvalue)
