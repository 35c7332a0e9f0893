"""What a category head adds for binary classification: a positive class and a decision threshold."""

import math
from dataclasses import replace

import numpy as np

from paceline.config.heads import CategoryHead, parse_threshold_rule
from paceline.config.user_config import to_dotted_key
from paceline.errors import PacelineError, pluralize, quote_all, suggest
from paceline.metrics import estimates, ranking
from paceline.metrics.intervals import Estimate
from paceline.metrics.thresholds import ThresholdCurve, counts_below
from paceline.rows.columns.base import Decision, Dense, HeadCalibration, weights_of
from paceline.rows.columns.heads.classes import Classes
from paceline.run.family import RowScores
from paceline.run.record import HeadDetails, Measure

ROC_AUC = Measure("ROC AUC", by_row=ranking.auc_by_row, decides=True)
BALANCED_ACCURACY = Measure("balanced accuracy", by_row=ranking.balanced_accuracy_by_row)
LISTED_THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.9, "f1", "recall>=0.8", "recall>=0.95", "precision>=0.8")
PLOTTED_POINTS = 120


def check(head: Classes, name: str, settings: CategoryHead, is_validated: bool) -> None:
    """Raise if the `threshold` or `positive` setting does not suit the head's classes or validation."""
    for key in ("threshold", "positive"):
        if getattr(settings, key) is not None and len(head.classes) != 2:
            raise PacelineError(
                f'{to_dotted_key(("heads", name, key))} is for two classes, and "{name}" has '
                f"{pluralize(len(head.classes), 'class', 'classes')}: {quote_all(head.classes)}. "
                "Leave it out; "
                "--min-confidence and --probabilities work with any number."
            )
    if settings.positive is not None and head.id_of(settings.positive) < 0:
        raise PacelineError(
            f"{to_dotted_key(('heads', name, 'positive'))}: the training data has no label "
            f'"{settings.positive}". '
            f"{suggest(settings.positive, head.classes)}"
        )
    if isinstance(settings.threshold, str) and not is_validated:
        raise PacelineError(
            f'{to_dotted_key(("heads", name, "threshold"))}: "{settings.threshold}" is chosen on held-out '
            "predictions "
            "of both classes, and this model has none. Give a probability such as 0.3, "
            "or train with --folds 5."
        )


def apply_settings(
    head: Classes, head_calibration: HeadCalibration, settings: CategoryHead
) -> HeadCalibration:
    """Return the calibration with its positive class, by default the rarer, and its log-odds threshold."""
    rarer = int(head.counts[1] <= head.counts[0])
    head_calibration = replace(
        head_calibration, positive=rarer if settings.positive is None else head.id_of(settings.positive)
    )
    return replace(head_calibration, cut=_resolve_threshold(head_calibration, settings.threshold))


def describe_shortfall(name: str, head_calibration: HeadCalibration, settings: CategoryHead) -> str | None:
    """Return a message that names the setting, if the head's threshold rule cannot be met."""
    cause = _explain_shortfall(head_calibration, settings.threshold)
    return cause and f"{to_dotted_key(('heads', name, 'threshold'))}: {cause}"


def _explain_shortfall(head_calibration: HeadCalibration, threshold: float | str | None) -> str | None:
    """Return why a rule such as "recall>=0.8" cannot be met on the held-out rows, or None if it can."""
    if not isinstance(threshold, str):
        return None
    metric, minimum = parse_threshold_rule(threshold)
    if not (curve := _build_curve(head_calibration)):
        return "the held-out rows lack one of the classes, so no threshold can be chosen on them."
    if metric == "f1" or (lower_bound := curve.confidence_bound(metric).max()) >= minimum:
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


def estimates_of(decision: Decision, batch: Dense, head_calibration: HeadCalibration) -> dict[str, Estimate]:
    """Return the positive class's metrics, if the rows have both classes."""
    if (positive := head_calibration.positive) is None:
        return {}
    truth, weights = batch["ids"] == positive, weights_of(batch) * (batch["ids"] >= 0)
    if not (weights[truth].any() and weights[~truth].any()):
        return {}
    return estimates.estimate_binary_metrics(
        truth, decision.chosen == positive, positive_log_odds(decision, positive), weights
    )


def add_details(
    details: HeadDetails, decision: Decision, batch: Dense, head_calibration: HeadCalibration
) -> HeadDetails:
    """Return `details` plus the ROC and precision-recall curves, a table of thresholds, and baselines."""
    if (positive := head_calibration.positive) is None:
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
        str(threshold): _resolve_threshold(head_calibration, threshold)
        for threshold in LISTED_THRESHOLDS
        if not _explain_shortfall(head_calibration, threshold)
    }
    return details | {
        "ranking": points[shown].round(4).tolist(),
        "thresholds": {
            setting: [sigmoid(cut), *_score_threshold(truth * weights, weights, log_odds >= cut).values()]
            for setting, cut in cuts.items()
            if cut is not None
        },
        "baseline": details["baseline"]
        | {
            "roc_auc": 0.5,
            "average_precision": prevalence,
            "precision": prevalence,
            "f1": 2 * prevalence / (1 + prevalence),
        },
    }


def _score_threshold(
    positives: np.ndarray, weights: np.ndarray, predicted_positive: np.ndarray
) -> dict[str, float]:
    """Return the predicted positive rate, precision, recall and F1 of some predictions.

    `positives` holds the sample weights, with 0 for the negative class.
    """
    true_positives, predicted, actual = (
        float(values.sum())
        for values in (positives[predicted_positive], weights[predicted_positive], positives)
    )
    return {
        "flagged": predicted / (float(weights.sum()) or 1),
        "precision": true_positives / (predicted or 1),
        "recall": true_positives / (actual or 1),
        "f1": 2 * true_positives / (predicted + actual or 1),
    }


def _build_curve(head_calibration: HeadCalibration) -> ThresholdCurve | None:
    """Return the precision-recall curve of the held-out rows, if their counts were stored."""
    if not head_calibration.counts:
        return None
    return ThresholdCurve.of(
        head_calibration.counts, head_calibration.positive or 0, head_calibration.effective_rows
    )


def _resolve_threshold(head_calibration: HeadCalibration, threshold: float | str | None) -> float | None:
    """Convert a `threshold` setting, which is a probability or a rule, to a threshold in log-odds."""
    if not isinstance(threshold, str):
        return None if threshold is None else math.log(threshold / (1 - threshold))
    if not (curve := _build_curve(head_calibration)):
        return None
    match parse_threshold_rule(threshold):
        case "recall", least:
            return curve.threshold_for_recall(least)
        case "precision", least:
            return curve.threshold_for_precision(least)
    return curve.best_f1()
