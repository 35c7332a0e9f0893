"""How far a score could be from the one that more data would give: 95% intervals, and paired tests."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from paceline.metrics.classes import CategoryScores
from paceline.metrics.texts import rouge

Z = 1.96
RESAMPLES = 200
Interval = list[float]
"""How far the interval reaches below and above the score."""


def of_mean(values: np.ndarray) -> Interval:
    reach = Z * float(np.std(values, ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else 0.0
    return [reach, reach]


def of_share(hits: int, count: int) -> Interval:
    """Wilson's, which stays sensible near 0 and 1."""
    share, centre = hits / count, (hits + Z**2 / 2) / (count + Z**2)
    reach = Z * math.sqrt(hits * (1 - share) + Z**2 / 4) / (count + Z**2)
    return [share - (centre - reach), centre + reach - share]


def category(truth: np.ndarray, chosen: np.ndarray, scores: CategoryScores) -> dict[str, Interval]:
    found = resampled(lambda rows: category_scores(truth[rows], chosen[rows]), len(truth))
    found["accuracy"] = of_share(int(scores.hits.sum()), scores.rows)
    if (area := scores.result().get("roc_auc")) is not None:  # Hanley and McNeil's standard error
        negatives, positives = scores.actual.tolist()
        spread = (positives - 1) * (area / (2 - area) - area**2) + (negatives - 1) * (
            2 * area**2 / (1 + area) - area**2
        )
        reach = Z * math.sqrt(max(0, area * (1 - area) + spread) / (negatives * positives))
        found["roc_auc"] = [min(reach, area), min(reach, 1 - area)]
    return found


def number(truth: np.ndarray, chosen: np.ndarray) -> dict[str, Interval]:
    return resampled(lambda rows: number_scores(truth[rows], chosen[rows]), len(truth))


def category_scores(truth: np.ndarray, chosen: np.ndarray) -> dict[str, float]:
    truth, chosen = truth.clip(-1) + 1, chosen + 1
    size = max(truth.max(), chosen.max()) + 1
    hits = np.bincount(truth[truth == chosen], minlength=size)
    f1 = f1_scores(hits, np.bincount(truth, minlength=size) + np.bincount(chosen, minlength=size))
    return {"accuracy": f1["micro_f1"], "macro_f1": f1["macro_f1"], "roc_auc": 0.5}


def number_scores(truth: np.ndarray, chosen: np.ndarray) -> dict[str, float]:
    squared = float(np.square(truth - chosen).mean())
    return {
        "rmse": squared**0.5,
        "mae": float(np.abs(truth - chosen).mean()),
        "r2": 1 - squared / (float(truth.var()) or 1),
    }


def text_scores(truth: Sequence[str], written: Sequence[str]) -> dict[str, float]:
    unigrams, subsequence = np.mean([rouge(*pair) for pair in zip(truth, written, strict=True)], 0).tolist()
    return {"rouge_1": unigrams, "rouge_l": subsequence}


def paired_p_value(differences: np.ndarray) -> float:
    """The chance of so large a sum if each pair's sign were a coin toss.

    For hits and misses it is McNemar's test.
    """
    differences = differences[differences != 0]
    count, observed = len(differences), abs(float(differences.sum()))
    if not count:
        return 1.0
    if count > 2000:
        return math.erfc(observed / math.sqrt(2 * float(np.square(differences).sum())))
    if len(set(np.abs(differences).tolist())) == 1:
        fewer = min(int((differences > 0).sum()), int((differences < 0).sum()))
        return min(1.0, 2 * sum(math.comb(count, k) for k in range(fewer + 1)) / 2**count)
    signs = np.random.default_rng(0).integers(0, 2, (4999, count), np.int8) * 2 - 1
    return (1 + int((np.abs(signs @ differences) >= observed * (1 - 1e-9)).sum())) / 5000


def f1_scores(hits: np.ndarray, involved: np.ndarray) -> dict[str, float]:
    used = involved > 0
    macro = float((2 * hits[used] / involved[used]).mean()) if used.any() else 0.0
    return {"micro_f1": float(2 * hits.sum() / max(1, involved.sum())), "macro_f1": macro}


def resampled(score: Callable[[np.ndarray], dict[str, float]], rows: int) -> dict[str, Interval]:
    random = np.random.default_rng(0)
    draws = [score(random.integers(0, rows, rows)) for _ in range(RESAMPLES)]
    return {name: [Z * float(np.std([draw[name] for draw in draws]))] * 2 for name in draws[0]}
