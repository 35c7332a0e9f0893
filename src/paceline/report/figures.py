"""Format numbers and metric names for people to read."""

import math
from typing import Any, TypeGuard

from paceline import errors
from paceline.config.user_config import Values
from paceline.run.record import Effect, Importance

ABSENT = "–"
_FRACTIONS = {
    "accuracy": "The share of rows that it gets right.",
    "all_right": "The share of rows in which every prediction is right.",
    "macro_f1": "The mean of each class's F1, so that a rare class counts as much as a common one.",
    "mean_f1": "The mean F1 of the targets of spans.",
    "micro_f1": "The F1 over all labels of all rows.",
    "f1": "The harmonic mean of precision and recall.",
    "precision": "Of its positive predictions, the share that are right.",
    "recall": "The share of the actual positives that it finds.",
    "exact_match": "The share of rows that it matches exactly.",
}
"""These metrics are shown as percentages. Each has its meaning."""
_SCORES = {
    "roc_auc": "How often it ranks a positive row above a negative one; a coin gets 0.5.",
    "average_precision": "Its precision, averaged over every threshold.",
    "r2": "The share of the values' variance that it explains.",
    "rouge_1": "The overlap of its words with the true text's.",
    "rouge_l": "The overlap of its words with the true text's, in order.",
}
"""These are at most 1, like the fractions, but are shown as plain numbers."""
_ERRORS = {
    "loss": "The error that training reduces.",
    "mase": "Its mean error over that of repeating the last season, within each series' own history.",
    "wape": "Its total absolute error, as a share of the true total.",
    "rmse": "Its typical error in the column's units, with large ones counting more.",
    "mae": "Its mean error in the column's units.",
    "perplexity": "The number of equal choices that it is torn between at each token.",
    "bits_per_byte": "The bits that it needs for each byte of the text, whatever its tokens are.",
    "calibration_error": "The gap between how sure it is and how often it is right.",
    "unknown_rate": "The share of tokens that it does not know, and has to spell out.",
}
"""For these, lower is better."""
_NEUTRAL = {
    "bias": "How far its forecasts add up to more than the true total. Nearer to zero is better.",
    "coverage": "The share of true values inside its 90% interval. Nearer to 90% is better.",
}
_NUMBER_LOSSES = {
    "l2": "MSE of standardised target",
    "l1": "MAE of standardised target",
    "quantile": "pinball loss, standardised",
    "poisson": "Poisson deviance",
    "tweedie": "Tweedie deviance",
}
_SHARES = ("unknown_rate", "wape", "predicted_positive", "actual_positive", "answered", "answered_right")
FRACTION_METRICS = {*_FRACTIONS, *_NEUTRAL, *_SHARES}
HIGHER_IS_BETTER = _FRACTIONS | _SCORES
_TITLES = {
    "all_right": "Exact match of all targets",
    "macro_f1": "Macro F1",
    "mean_f1": "Mean F1",
    "micro_f1": "Micro F1",
    "r2": "R²",
    "rouge_1": "ROUGE-1",
    "rouge_l": "ROUGE-L",
    "unseen": "Rows with an unseen label",
} | {acronym: acronym.upper().replace("_", " ") for acronym in ("roc_auc", "rmse", "mae", "mase", "wape")}


def meaning(metric: str) -> str:
    """Return a plain explanation of a metric, or "" for a count or a custom metric."""
    if metric in HIGHER_IS_BETTER:
        return f"{HIGHER_IS_BETTER[metric]} Higher is better."
    return f"{_ERRORS[metric]} Lower is better." if metric in _ERRORS else _NEUTRAL.get(metric, "")


def describe_loss(settings: Values, target: str = "") -> str:
    """Return the name and the unit of a target's loss, or of the whole model's."""
    targets = settings.get("heads") or {}
    if settings.get("language"):
        return "cross-entropy, nats per token"
    if not target and len(targets) != 1:
        return "weighted sum of targets' losses" if targets else "mean of step's loss"
    head = targets.get(target) or next(iter(targets.values()))
    loss = head.get("loss", "cross_entropy")
    if head["type"] == "number":
        return _NUMBER_LOSSES.get(loss, loss)
    return "cross-entropy, nats" if loss == "cross_entropy" else loss


def is_finite(value: Any) -> TypeGuard[float]:
    # The bound leaves room to subtract and to scale.
    return isinstance(value, int | float) and abs(value) < 1e300


def number(value: Any) -> str:
    """Format a number with a precision that suits its size, or as a dash if it is not finite."""
    if not is_finite(value):
        return ABSENT
    if isinstance(value, int) or 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.3f}" if 0.01 <= abs(value) < 10 else f"{value:.4g}" if abs(value) > 1 else f"{value:.2g}"


def percent(value: Any) -> str:
    """Format a fraction as a percentage, or return a placeholder if it is not a finite number."""
    return f"{value:z.1%}" if is_finite(value) else ABSENT


def score(metric: str, value: Any) -> str:
    """Format a metric's value, as a percentage if the metric is a fraction."""
    return percent(value) if metric in FRACTION_METRICS else number(value)


def format_with_margin(value: Any, margin: float | None, as_percent: bool = False) -> str:
    """Format a value with the digits that its margin of error justifies, or with three if it has none."""
    if not is_finite(value):
        return ABSENT
    scale = 100 if as_percent else 1
    if margin and is_finite(margin):
        most = _count_decimals(scale * max(abs(value), margin)) + 2
        decimals = min(-math.floor(math.log10(scale * margin / 3)), most)
    else:
        decimals = _count_decimals(scale * value)
    if not -12 < decimals < 7:
        return f"{value:.3g}"
    return f"{round(scale * value, decimals) + 0.0:,.{max(0, decimals)}f}" + "%" * as_percent


def distinguishing_margin(value: float, other: float | None, margin: float | None) -> float | None:
    """Return a margin of error with which `format_with_margin` formats two different values differently."""
    if other is None or value == other:
        return margin
    looks_equal = format_with_margin(value, margin) == format_with_margin(other, margin)
    return 3 * abs(value - other) if looks_equal else margin


def _count_decimals(value: float) -> int:
    """Return the number of decimal places that gives three significant digits."""
    return 2 - math.floor(math.log10(abs(value) or 1))


def rank_importance(importance: Importance) -> list[tuple[str, float, str, str]]:
    """Return each column's name, its share of the largest importance, its value, and two standard errors."""
    largest, errors = max(*importance["importance"].values(), 1e-30), importance["standard_errors"]
    return [
        (name, max(0, rise / largest), format_with_margin(rise, margin), format_with_margin(margin, margin))
        for name, rise in importance["importance"].items()
        for margin in [2 * errors[name]]
    ]


def format_partial_dependence(effect: Effect, prediction: float) -> str:
    """Format one prediction of a partial dependence plot, as a percentage if it is a probability."""
    if effect["chance_of"] is not None:
        return percent(prediction)
    return format_with_margin(prediction, (max(effect["predictions"]) - min(effect["predictions"])) / 10)


def title(metric: str) -> str:
    """Return a metric's display name."""
    return _TITLES.get(metric) or metric.replace("_", " ").capitalize()


def duration(seconds: Any) -> str:
    """Format seconds as a duration, or return a placeholder if the value is not a finite number."""
    return errors.format_duration(seconds) if is_finite(seconds) else ABSENT


def exp(value: Any) -> float:
    """Return e to the power of `value`, or NaN if the value is missing or would overflow."""
    return math.exp(value) if is_finite(value) and value < 700 else math.nan
