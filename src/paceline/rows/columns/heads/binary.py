"""What a category head adds when it has two classes: one that is sought, and a threshold for it."""

import math
from dataclasses import replace

import numpy as np

from paceline.config.heads import CategoryHead, threshold_rule
from paceline.config.user_config import dotted
from paceline.errors import PacelineError, counted, quoted, suggest
from paceline.metrics import estimates, ranking
from paceline.metrics.intervals import Estimate
from paceline.metrics.thresholds import Curve, counts_below
from paceline.rows.columns.base import Adjustment, Decision, Dense, weights_of
from paceline.rows.columns.heads.classes import Classes
from paceline.run.family import Merits
from paceline.run.record import HeadDetails, Measure

ROC_AUC = Measure("ROC AUC", by_row=ranking.auc_by_row, decides=True)
BALANCED_ACCURACY = Measure("balanced accuracy", by_row=ranking.balanced_by_row)
LISTED_THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.9, "f1", "recall>=0.8", "recall>=0.95", "precision>=0.8")
PLOTTED_POINTS = 120


def check(head: Classes, name: str, settings: CategoryHead, is_validated: bool) -> None:
    for key in ("threshold", "positive"):
        if getattr(settings, key) is not None and len(head.classes) != 2:
            raise PacelineError(
                f'{dotted(("heads", name, key))} is for two classes, and "{name}" has '
                f"{counted(len(head.classes), 'class', 'classes')}: {quoted(head.classes)}. Leave it out; "
                "--min-confidence and --probabilities work with any number."
            )
    if settings.positive is not None and head.id_of(settings.positive) < 0:
        raise PacelineError(
            f'{dotted(("heads", name, "positive"))}: the training data has no label "{settings.positive}". '
            f"{suggest(settings.positive, head.classes)}"
        )
    if isinstance(settings.threshold, str) and not is_validated:
        raise PacelineError(
            f'{dotted(("heads", name, "threshold"))}: "{settings.threshold}" is chosen on held-out '
            "predictions "
            "of both classes, and this model has none. Give a chance such as 0.3, or train with --folds 5."
        )


def settled(head: Classes, adjustment: Adjustment, settings: CategoryHead) -> Adjustment:
    rarer = int(head.counts[1] <= head.counts[0])
    adjustment = replace(
        adjustment, positive=rarer if settings.positive is None else head.id_of(settings.positive)
    )
    return replace(adjustment, cut=_cut(adjustment, settings.threshold))


def shortfall(name: str, adjustment: Adjustment, settings: CategoryHead) -> str | None:
    cause = _shortfall(adjustment, settings.threshold)
    return cause and f"{dotted(('heads', name, 'threshold'))}: {cause}"


def _shortfall(adjustment: Adjustment, threshold: float | str | None) -> str | None:
    if not isinstance(threshold, str):
        return None
    score, least = threshold_rule(threshold)
    if not (curve := _curve(adjustment)):
        return "the held-out rows lack one of the classes, so no threshold can be chosen on them."
    if score == "f1" or (assured := curve.assured(score).max()) >= least:
        return None
    best = curve.precision if score == "precision" else curve.recall
    if best.max() < least:
        cause = f"no threshold gives a precision of {least:g} on the held-out rows"
    else:
        cause = f"the held-out rows are too few to promise a {score} of {least:g} on new ones"
    return (
        f"{cause}. Using the surest threshold, which can promise {math.floor(100 * assured) / 100:.2f}. "
        "Ask for less, or give more rows of the positive class."
    )


def margins(decision: Decision, positive: int) -> np.ndarray:
    assert decision.log_chances is not None
    return decision.log_chances[:, positive] - decision.log_chances[:, 1 - positive]


def chance(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)


def comparable(hits: Merits, compared: Dense) -> list[Merits]:
    known, classes = compared["classes"] >= 0, compared["classes"] == 1
    own = compared["log_chances"].clip(max=-1e-15)
    scores = np.where(classes, 1, -1) * (own - np.log(-np.expm1(own)))
    return [
        replace(hits, measure=measure, values=np.where(known, values, np.nan), is_positive=classes)
        for measure, values in ((ROC_AUC, scores), (BALANCED_ACCURACY, hits.values))
    ]


def estimates_of(decision: Decision, batch: Dense, adjustment: Adjustment) -> dict[str, Estimate]:
    """Return the positive class's scores, if the rows have both classes."""
    if (positive := adjustment.positive) is None:
        return {}
    truth, weights = batch["ids"] == positive, weights_of(batch) * (batch["ids"] >= 0)
    if not (weights[truth].any() and weights[~truth].any()):
        return {}
    return estimates.for_positives(truth, decision.chosen == positive, margins(decision, positive), weights)


def added_to(details: HeadDetails, decision: Decision, batch: Dense, adjustment: Adjustment) -> HeadDetails:
    """The curves, what some thresholds would give, and the positive class's baselines."""
    if (positive := adjustment.positive) is None:
        return details
    details = details | {"positive": details["classes"][positive]}
    known = batch["ids"] >= 0
    scores, weights = margins(decision, positive)[known], weights_of(batch)[known]
    truth = batch["ids"][known] == positive
    if not (counts := counts_below(scores, truth, weights)):
        return details
    curve, share = Curve.of(counts, 1), float(np.average(truth, weights=weights))
    points = np.stack([curve.false / curve.false[-1], curve.recall, curve.precision], 1)
    shown = np.unique(np.linspace(0, len(points) - 1, PLOTTED_POINTS).astype(int))
    cuts = {
        str(threshold): _cut(adjustment, threshold)
        for threshold in LISTED_THRESHOLDS
        if not _shortfall(adjustment, threshold)
    }
    return details | {
        "ranking": points[shown].round(4).tolist(),
        "thresholds": {
            setting: [chance(cut), *_outcome(truth * weights, weights, scores >= cut).values()]
            for setting, cut in cuts.items()
            if cut is not None
        },
        "baseline": details["baseline"]
        | {"roc_auc": 0.5, "average_precision": share, "precision": share, "f1": 2 * share / (1 + share)},
    }


def _outcome(positives: np.ndarray, weights: np.ndarray, flagged: np.ndarray) -> dict[str, float]:
    """`positives` are the weights, with 0 for the other class."""
    hits, predicted, actual = (float(own.sum()) for own in (positives[flagged], weights[flagged], positives))
    return {
        "flagged": predicted / (float(weights.sum()) or 1),
        "precision": hits / (predicted or 1),
        "recall": hits / (actual or 1),
        "f1": 2 * hits / (predicted + actual or 1),
    }


def _curve(adjustment: Adjustment) -> Curve | None:
    if not adjustment.counts:
        return None
    return Curve.of(adjustment.counts, adjustment.positive or 0, adjustment.effective_rows)


def _cut(adjustment: Adjustment, threshold: float | str | None) -> float | None:
    if not isinstance(threshold, str):
        return None if threshold is None else math.log(threshold / (1 - threshold))
    if not (curve := _curve(adjustment)):
        return None
    match threshold_rule(threshold):
        case "recall", least:
            return curve.reaching_recall(least)
        case "precision", least:
            return curve.reaching_precision(least)
    return curve.best_f1()
