"""Numbers as a reader wants them."""

import math
from typing import Any, TypeGuard

from paceline import errors

ABSENT = "–"
SHARES = {"accuracy", "macro_f1", "micro_f1", "all_right", "exact_match", "unknown_rate"}
_TITLES = {
    "all_right": "All heads right",
    "macro_f1": "Macro F1",
    "micro_f1": "Micro F1",
    "roc_auc": "ROC AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "rouge_1": "ROUGE-1",
    "rouge_l": "ROUGE-L",
    "unseen": "Rows with an unseen label",
}


def is_finite(value: Any) -> TypeGuard[float]:
    # The bound leaves room to subtract and to scale.
    return isinstance(value, int | float) and abs(value) < 1e300


def number(value: Any) -> str:
    if not is_finite(value):
        return ABSENT
    if isinstance(value, int) or 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.3f}" if 0.01 <= abs(value) < 10 else f"{value:.4g}" if abs(value) > 1 else f"{value:.2g}"


def percent(value: Any) -> str:
    return f"{value:.1%}" if is_finite(value) else ABSENT


def score(metric: str, value: Any) -> str:
    return percent(value) if metric in SHARES else number(value)


def title(metric: str) -> str:
    return _TITLES.get(metric) or metric.replace("_", " ").capitalize()


def duration(seconds: Any) -> str:
    return errors.duration(seconds) if is_finite(seconds) else ABSENT


def exp(value: Any) -> float:
    return math.exp(value) if is_finite(value) and value < 700 else math.nan
