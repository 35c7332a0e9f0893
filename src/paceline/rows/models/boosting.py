"""Fitting the `trees` member. Only the members' own process imports this, since LightGBM and torch clash."""

import re
from functools import partial
from typing import Any

import lightgbm
import numpy as np

from paceline import seeds
from paceline.config.blend import Trees
from paceline.rows.columns.features import Tensors
from paceline.rows.models import target_encoding, trees
from paceline.rows.models.base import Problem, Workshop
from paceline.rows.models.tree_arrays import NEVER, Forest

STRIDE = 10
"""Rounds between looks at the held-out rows."""
PATIENCE = 2.0
"""Rounds without progress, times the rate."""
PROGRESS = 1e-3
"""The share by which the loss has to fall."""
_OBJECTIVES = {
    "softmax": ("multiclass", "multi_logloss"),
    "sigmoid": ("binary", "binary_logloss"),
    "squares": ("l2", "l2"),
    "absolute": ("l1", "l1"),
}


def fit(problem: Problem, settings: Trees, workshop: Workshop) -> Tensors:
    """All the fits grow side by side and stop together, so no fold's labels choose its own length."""
    tensors = target_encoding.choose_groups(problem.features, settings.crosses)
    plain, at = trees.plain_columns(problem.features), target_encoding.places(tensors, problem.features)
    labels, options = _objective(problem)
    if options["objective"] == "tweedie":
        tensors["log_from"] = np.array([problem.targets.zero])

    def begin(number: int) -> _Fit:
        learnt, judged = problem.learnt(number), problem.judged(number)
        table, own = target_encoding.fit_means(tensors, at, problem, learnt)
        columns = trees.all_columns(plain[:, learnt], own)
        held = trees.all_columns(plain[:, judged], target_encoding.looked_up(table, at[:, judged]))
        seed = seeds.derive(problem.seed, "trees", number) % 2**31
        parameters = options | _parameters(settings, len(columns)) | {"seed": seed}
        return _Fit(parameters, table, (columns, learnt), (held, judged), labels, problem.targets.weights)

    fits = workshop.each(begin, range(problem.folding.fits))
    rounds = _grown(fits, settings, workshop)
    for number, own in enumerate(fits):
        tensors |= own.forest(rounds).to_tensors(f"{number}/") | {f"{number}/means": own.table}
    return tensors


def _objective(problem: Problem) -> tuple[np.ndarray, dict[str, Any]]:
    """A column of labels for each booster, and LightGBM's names for the loss."""
    targets, values = problem.targets, problem.targets.distinct_values()
    objective, metric = _OBJECTIVES["sigmoid" if targets.is_two_classes else targets.loss]
    options: dict[str, Any] = {"objective": objective, "metric": metric}
    if objective == "multiclass":
        return values.argmax(1)[:, None], options | {"num_class": values.shape[1]}
    if targets.is_skewed_amount and _every_fit_has_amounts(problem):
        # Amounts multiply. With a log link the trees still aim at the mean, as logs of labels would not.
        return (values - targets.zero).clip(0), options | {
            "objective": "tweedie",
            "tweedie_variance_power": 1.3,
        }
    return values, options


def _every_fit_has_amounts(problem: Problem) -> bool:
    """Return whether each fit has a label above zero. A log link cannot start from a mean of zero."""
    targets = problem.targets
    is_positive = targets.values[:, 0] > targets.zero + 1e-6 * abs(targets.zero)
    return all(is_positive[problem.learnt(fit)].any() for fit in range(problem.folding.fits))


def _parameters(settings: Trees, columns: int) -> dict[str, Any]:
    return {
        "learning_rate": settings.rate,
        "num_leaves": settings.leaves,
        "min_data_in_leaf": settings.min_rows,
        "feature_fraction": min(0.8, max(0.25, 2.2 / columns**0.5)),
        "path_smooth": 10.0,
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "use_missing": False,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
        "num_threads": 1,
    }


def _grown(fits: list["_Fit"], settings: Trees, workshop: Workshop) -> int:
    """The number of rounds with the lowest loss over all the held-out rows."""
    losses: dict[int, float] = {}
    rounds = progressed = 0
    while rounds < settings.rounds and (rounds - progressed) * settings.rate < PATIENCE:
        # At first it looks after every round, since a few may be all that the labels support.
        stride = min(STRIDE, 1 + rounds // 4, settings.rounds - rounds)
        rounds += stride
        losses[rounds] = sum(workshop.each(partial(_Fit.grow, rounds=stride), fits))
        if not progressed or losses[rounds] < (1 - PROGRESS) * losses[progressed]:
            progressed = rounds
        workshop.tell(f"round {rounds:,}")
    return min(losses, key=losses.__getitem__)


class _Fit:
    """One booster, or one for each label of a multilabel head."""

    def __init__(
        self,
        parameters: dict[str, Any],
        table: np.ndarray,
        learnt: tuple[np.ndarray, np.ndarray],
        judged: tuple[np.ndarray, np.ndarray],
        labels: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self.table, self._width, self._boosters, self._held_weights = table, len(learnt[0]), [], []
        weights = np.broadcast_to(weights, labels.shape)

        def dataset(columns: np.ndarray, rows: np.ndarray, i: int, like: Any = None) -> lightgbm.Dataset:
            own = weights[rows, i]
            weight = None if (own == 1).all() else own
            return lightgbm.Dataset(columns.T, labels[rows, i], like, weight, params=parameters)

        first = None
        for i in range(labels.shape[1]):
            training = dataset(*learnt, i, first)
            first = first or training
            self._boosters.append(lightgbm.Booster(parameters, training))
            if len(judged[1]):
                self._boosters[-1].add_valid(dataset(*judged, i, training), "held")
            self._held_weights.append(float(weights[judged[1], i].sum()))

    def grow(self, rounds: int) -> float:
        """The summed loss on its held-out rows."""
        loss = 0.0
        for booster, weight in zip(self._boosters, self._held_weights, strict=True):
            for _ in range(rounds):
                booster.update()
            loss += sum(weight * result[2] for result in booster.eval_valid())
        return loss

    def forest(self, rounds: int) -> Forest:
        by_score = []
        for booster in self._boosters:
            text, scores = booster.model_to_string(rounds), booster.num_model_per_iteration()
            found = [re.findall(rf"\n{key}=(.*)", text) for key in _KEYS]
            by_score += [[lines[i::scores] for lines in found] for i in range(scores)]
        return _forest(by_score, self._width)


_KEYS = ("split_feature", "threshold", "left_child", "leaf_value")


def _forest(by_score: list[list[list[str]]], width: int) -> Forest:
    """For each score and each of `_KEYS`, a line of numbers for each tree."""
    count = max(len(own[0]) for own in by_score)
    most = max(line.count(" ") + 1 for own in by_score for line in own[-1])

    def padded(key: int, size: int, fill: float) -> np.ndarray:
        lines = [line for own in by_score for line in own[key] + [""] * (count - len(own[key]))]
        lengths = np.array([line.count(" ") + bool(line) for line in lines])
        numbers = np.full((len(lines), size), fill)
        numbers[np.arange(size) < lengths[:, None]] = np.array(" ".join(lines).split(), float)
        return numbers

    columns, thresholds = padded(0, most - 1, 0).astype(np.int32), padded(1, most - 1, np.inf)
    # A left child keeps its parent's number as a leaf, so a split's leftmost leaf is the one that it split.
    parents = padded(2, most - 1, -1).astype(int)
    for split in reversed(range(most - 1)):
        inner = np.flatnonzero(parents[:, split] >= 0)
        parents[inner, split] = parents[inner, parents[inner, split]]
    bins, cuts = np.full(columns.shape, NEVER, np.uint8), []
    for column in range(width):
        own = (columns == column) & np.isfinite(thresholds)
        distinct, bins[own] = np.unique(thresholds[own], return_inverse=True)
        cuts.append(distinct)

    def by_split(array: np.ndarray) -> np.ndarray:
        return array.reshape(len(by_score), count, most - 1).transpose(0, 2, 1)

    return Forest(
        np.concatenate(cuts),
        np.cumsum([0, *map(len, cuts)]),
        by_split(columns),
        by_split(bins),
        by_split((~parents).astype(np.uint8)),
        padded(3, most, 0.0).astype(np.float32).reshape(len(by_score), count, most),
    )
