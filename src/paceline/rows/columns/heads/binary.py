"""What a category head adds for binary classification: a positive class and a decision threshold."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from paceline.config.heads import CategoryHead, parse_threshold_rule
from paceline.config.user_config import to_dotted_key
from paceline.errors import PacelineError, pluralize, quote_all, suggest
from paceline.metrics import estimates, ranking
from paceline.metrics.intervals import Estimate, estimate_ratio
from paceline.metrics.thresholds import MARGINS, ThresholdCurve, counts_below
from paceline.rows.columns.base import Dense
from paceline.rows.columns.head_base import Decision, HeadCalibration, ScoredRows, weights_of
from paceline.rows.columns.heads.classes import Classes
from paceline.run.family import RowScores
from paceline.run.record import HeadDetails, Measure

ROC_AUC = Measure("ROC AUC", by_row=ranking.auc_by_row, decides=True)
BALANCED_ACCURACY = Measure("balanced accuracy", by_row=ranking.balanced_accuracy_by_row)
LISTED_THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.9, "f1", "recall>=0.8", "recall>=0.95", "precision>=0.8")
LISTED_COSTS = ("cost=5", "cost=20")
LIFT_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
PLOTTED_POINTS = 120


class BinaryClasses(Classes):
    """The settings of a category head that apply only if it has two classes."""

    def check(self, name: str, settings: CategoryHead, is_validated: bool) -> None:
        super().check(name, settings, is_validated)
        prefix, classes = to_dotted_key(("heads", name)), self.classes
        for key in ("threshold", "positive"):
            if getattr(settings, key) is not None and len(classes) != 2:
                raise PacelineError(
                    f'{prefix}.{key} is for two classes, and "{name}" has '
                    f"{pluralize(len(classes), 'class', 'classes')}: {quote_all(classes)}. Leave it out; "
                    "--min-confidence and --probabilities work with any number."
                )
        if (label := settings.positive) is not None and self.id_of(label) < 0:
            hint = suggest(label, classes)
            raise PacelineError(f'{prefix}.positive: the training data has no label "{label}". {hint}')
        if isinstance(settings.threshold, str) and not is_validated:
            raise PacelineError(
                f'{prefix}.threshold: "{settings.threshold}" is chosen on held-out predictions of both '
                "classes, and this model has none. Give a probability such as 0.3, or train with --folds 5."
            )

    def apply_settings(self, calibration: HeadCalibration, settings: CategoryHead) -> HeadCalibration:
        """Return the calibration with its positive class, by default the rarer, and its threshold."""
        if len(self.classes) != 2:
            return calibration
        rarer = int(self.counts[1] <= self.counts[0])
        positive = rarer if settings.positive is None else self.id_of(settings.positive)
        rule = parse_threshold_rule(settings.threshold) if isinstance(settings.threshold, str) else ("", 0.0)
        calibration = replace(calibration, positive=positive, miss_cost=rule[1] * (rule[0] == "cost"))
        return replace(calibration, cut=_resolve_threshold(calibration, settings.threshold))

    def describe_shortfall(self, name: str, calibration: HeadCalibration, settings: Any) -> str | None:
        cause = _explain_shortfall(calibration, settings.threshold)
        return cause and f"{to_dotted_key(('heads', name, 'threshold'))}: {cause}"


def _explain_shortfall(calibration: HeadCalibration, threshold: float | str | None) -> str | None:
    """Return why a rule such as "recall>=0.8" cannot be met on the held-out rows, or None if it can."""
    if not isinstance(threshold, str):
        return None
    metric, minimum = parse_threshold_rule(threshold)
    if not (curve := _build_curve(calibration)):
        return "the held-out rows lack one of the classes, so no threshold can be chosen on them."
    if metric not in MARGINS or (lower_bound := curve.confidence_bound(metric).max()) >= minimum:
        return None
    observed = curve.precision if metric == "precision" else curve.recall
    if observed.max() < minimum:
        cause = f"no threshold gives a precision of {minimum:g} on the held-out rows"
    else:
        cause = f"the held-out rows are too few to promise a {metric} of {minimum:g} on new ones"
    return (
        f"{cause}. Using the surest threshold, which can promise {math.floor(100 * lower_bound) / 100:.2f}. "
        "Ask for less, or give more rows of the positive class."
    )


def positive_log_odds(decision: Decision, positive: int) -> np.ndarray:
    """Return each row's log-odds of the positive class."""
    assert decision.log_probs is not None
    return decision.log_probs[:, positive] - decision.log_probs[:, 1 - positive]


def sigmoid(log_odds: float) -> float:
    """Convert log-odds to a probability."""
    return 0.5 + 0.5 * math.tanh(log_odds / 2)


def comparison_scores(row_scores: RowScores, compared: Dense) -> list[RowScores]:
    """Return the per-row scores for ROC AUC and balanced accuracy, given those for accuracy."""
    known, is_positive = compared["classes"] >= 0, compared["classes"] == 1
    log_probs = compared["log_chances"].clip(max=-1e-15)
    log_odds = np.where(is_positive, 1, -1) * (log_probs - np.log(-np.expm1(log_probs)))
    return [
        replace(row_scores, measure=measure, values=np.where(known, values, np.nan), is_positive=is_positive)
        for measure, values in ((ROC_AUC, log_odds), (BALANCED_ACCURACY, row_scores.values))
    ]


def estimates_of(scored: ScoredRows) -> dict[str, Estimate]:
    """Return the positive class's shares and, if the rows have both classes, its metrics."""
    decision, batch, positive = scored.decision, scored.batch, scored.calibration.positive
    if positive is None:
        return {}
    truth, weights = batch["ids"] == positive, weights_of(batch) * (batch["ids"] >= 0)
    is_predicted, all_weights = decision.chosen == positive, weights_of(batch)
    shares = {
        "predicted_positive": estimate_ratio(all_weights * is_predicted, all_weights),
        "actual_positive": estimate_ratio(all_weights * truth, all_weights),
    }
    if not (weights[truth].any() and weights[~truth].any()):
        return shares
    log_odds = positive_log_odds(decision, positive)
    return estimates.estimate_binary_metrics(truth, is_predicted, log_odds, weights) | shares


def add_details(details: HeadDetails, scored: ScoredRows) -> HeadDetails:
    """Return `details` plus the ROC and precision curves, tables of thresholds and lift, and baselines."""
    decision, batch, calibration = scored.decision, scored.batch, scored.calibration
    if (positive := calibration.positive) is None:
        return details
    details = details | {"positive": details["classes"][positive]}
    known = batch["ids"] >= 0
    log_odds, weights = positive_log_odds(decision, positive)[known], weights_of(batch)[known]
    truth = batch["ids"][known] == positive
    if not (counts := counts_below(log_odds, truth, weights)):
        return details
    curve, prevalence = ThresholdCurve.of(counts, 1), float(np.average(truth, weights=weights))
    points = np.stack([curve.false / curve.false[-1], curve.recall, curve.precision], 1)
    shown = np.unique(np.linspace(0, len(points) - 1, PLOTTED_POINTS).astype(int))
    cuts = {
        str(threshold): _resolve_threshold(calibration, threshold)
        for threshold in (*LISTED_THRESHOLDS, *LISTED_COSTS)
        if not _explain_shortfall(calibration, threshold)
    }
    by_chance = {"roc_auc": 0.5, "average_precision": prevalence, "precision": prevalence}
    return details | {
        "ranking": points[shown].round(4).tolist(),
        "thresholds": {
            setting: [sigmoid(cut), *_score_threshold(truth, weights, log_odds >= cut)]
            for setting, cut in cuts.items()
            if cut is not None
        },
        "lift": ranking.lift_table(log_odds, truth, weights, LIFT_SHARES),
        "baseline": details["baseline"] | by_chance | {"f1": 2 * prevalence / (1 + prevalence)},
    }


def _score_threshold(truth: np.ndarray, weights: np.ndarray, is_predicted: np.ndarray) -> list[float]:
    """Return the predicted positive rate, precision, recall and F1 of some predictions."""
    hits, predicted, actual = (float(weights @ rows) for rows in (truth & is_predicted, is_predicted, truth))
    rate = predicted / (float(weights.sum()) or 1)
    return [rate, hits / (predicted or 1), hits / (actual or 1), 2 * hits / (predicted + actual or 1)]


def _build_curve(calibration: HeadCalibration) -> ThresholdCurve | None:
    """Return the precision-recall curve of the held-out rows, if their counts were stored."""
    counts, positive = calibration.counts, calibration.positive or 0
    return ThresholdCurve.of(counts, positive, calibration.effective_rows) if counts else None


def _resolve_threshold(calibration: HeadCalibration, threshold: float | str | None) -> float | None:
    """Convert a `threshold` setting, which is a probability or a rule, to a threshold in log-odds."""
    if not isinstance(threshold, str):
        return None if threshold is None else math.log(threshold / (1 - threshold))
    if not (curve := _build_curve(calibration)):
        return None
    match parse_threshold_rule(threshold):
        case "recall", least:
            return curve.threshold_for_recall(least)
        case "precision", least:
            return curve.threshold_for_precision(least)
        case "cost", miss_cost:
            return curve.cheapest_threshold(miss_cost)
        case "top", share:
            return curve.threshold_for_share(share)
    return curve.best_f1()
