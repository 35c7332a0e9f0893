"""Fitting the `trees` member with LightGBM. Only the members' subprocess imports this, as torch clashes."""

import re
from functools import partial
from typing import Any

import lightgbm
import numpy as np

from paceline import seeds
from paceline.config.blend import Trees
from paceline.rows.columns.features import Tensors
from paceline.rows.models import target_encoding
from paceline.rows.models.base import FitContext, Problem
from paceline.rows.models.tree_arrays import PADDING_BIN, Forest

VALIDATE_EVERY = 10
"""The largest number of boosting rounds between validations."""
PATIENCE = 2.0
"""The early stopping patience, in rounds times the learning rate."""
MIN_IMPROVEMENT = 1e-3
"""The fraction by which the loss must fall to count as an improvement."""
_OBJECTIVES = {
    "softmax": ("multiclass", "multi_logloss"),
    "sigmoid": ("binary", "binary_logloss"),
    "squares": ("l2", "l2"),
    "absolute": ("l1", "l1"),
}


def fit(problem: Problem, settings: Trees, context: FitContext) -> Tensors:
    """Fit boosted trees for every fold, and return them as tensors.

    All the fits grow side by side and stop together, so no fold's labels choose its own number of rounds.
    """
    tensors = target_encoding.choose_groups(problem.features, settings.crosses)
    plain, key_indices = (
        target_encoding.plain_columns(problem.features),
        target_encoding.find_key_indices(tensors, problem.features),
    )
    labels, options = _choose_objective(problem)
    if options["objective"] == "tweedie":
        tensors["log_from"] = np.array([problem.targets.zero])

    def start_fit(index: int) -> _Fit:
        train_rows, valid_rows = problem.train_indices(index), problem.valid_indices(index)
        table, train_encoded = target_encoding.fit_means(tensors, key_indices, problem, train_rows)
        train_columns = target_encoding.all_columns(plain[:, train_rows], train_encoded)
        valid_columns = target_encoding.all_columns(
            plain[:, valid_rows], target_encoding.encode_keys(table, key_indices[:, valid_rows])
        )
        seed = seeds.derive(problem.seed, "trees", index) % 2**31
        parameters = options | _lightgbm_parameters(settings, len(train_columns)) | {"seed": seed}
        return _Fit(
            parameters,
            table,
            (train_columns, train_rows),
            (valid_columns, valid_rows),
            labels,
            problem.targets.weights,
        )

    fits = context.each(start_fit, range(problem.folding.fits))
    rounds = _boost(fits, settings, context)
    for index, fold_fit in enumerate(fits):
        tensors |= fold_fit.forest(rounds).to_tensors(f"{index}/") | {f"{index}/means": fold_fit.table}
    return tensors


def _choose_objective(problem: Problem) -> tuple[np.ndarray, dict[str, Any]]:
    """Return a column of labels for each booster, and LightGBM's options for the loss."""
    targets, values = problem.targets, problem.targets.distinct_values()
    objective, metric = _OBJECTIVES["sigmoid" if targets.is_two_classes else targets.loss]
    options: dict[str, Any] = {"objective": objective, "metric": metric}
    if objective == "multiclass":
        return values.argmax(1)[:, None], options | {"num_class": values.shape[1]}
    if targets.is_skewed_amount and _every_fit_has_amounts(problem):
        # Effects on amounts multiply. A log link still predicts the mean, unlike taking logs of the labels.
        return (values - targets.zero).clip(0), options | {
            "objective": "tweedie",
            "tweedie_variance_power": 1.3,
        }
    return values, options


def _every_fit_has_amounts(problem: Problem) -> bool:
    """Return whether each fit has a label above zero. A log link cannot start from a mean of zero."""
    targets = problem.targets
    is_positive = targets.values[:, 0] > targets.zero + 1e-6 * abs(targets.zero)
    return all(is_positive[problem.train_indices(fit)].any() for fit in range(problem.folding.fits))


def _lightgbm_parameters(settings: Trees, columns: int) -> dict[str, Any]:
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


def _boost(fits: list["_Fit"], settings: Trees, context: FitContext) -> int:
    """Boost until early stopping, and return the round with the lowest total validation loss."""
    losses: dict[int, float] = {}
    rounds = last_improved = 0
    while rounds < settings.rounds and (rounds - last_improved) * settings.rate < PATIENCE:
        # Validate after every round at first, since a few may be all that the labels support.
        stride = min(VALIDATE_EVERY, 1 + rounds // 4, settings.rounds - rounds)
        rounds += stride
        losses[rounds] = sum(context.each(partial(_Fit.grow, rounds=stride), fits))
        if not last_improved or losses[rounds] < (1 - MIN_IMPROVEMENT) * losses[last_improved]:
            last_improved = rounds
        context.tell(f"round {rounds:,}")
    return min(losses, key=losses.__getitem__)


class _Fit:
    """The trees of one fold: one booster, or one for each label of a multilabel head."""

    def __init__(
        self,
        parameters: dict[str, Any],
        table: np.ndarray,
        train: tuple[np.ndarray, np.ndarray],
        valid: tuple[np.ndarray, np.ndarray],
        labels: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self.table, self._width, self._boosters, self._valid_weights = table, len(train[0]), [], []
        weights = np.broadcast_to(weights, labels.shape)

        def dataset(columns: np.ndarray, rows: np.ndarray, i: int, reference: Any = None) -> lightgbm.Dataset:
            row_weights = weights[rows, i]
            weight = None if (row_weights == 1).all() else row_weights
            return lightgbm.Dataset(columns.T, labels[rows, i], reference, weight, params=parameters)

        first = None
        for i in range(labels.shape[1]):
            training = dataset(*train, i, first)
            first = first or training
            self._boosters.append(lightgbm.Booster(parameters, training))
            if len(valid[1]):
                self._boosters[-1].add_valid(dataset(*valid, i, training), "held")
            self._valid_weights.append(float(weights[valid[1], i].sum()))

    def grow(self, rounds: int) -> float:
        """Add `rounds` boosting rounds, and return the summed loss on the validation rows."""
        loss = 0.0
        for booster, weight in zip(self._boosters, self._valid_weights, strict=True):
            for _ in range(rounds):
                booster.update()
            loss += sum(weight * result[2] for result in booster.eval_valid())
        return loss

    def forest(self, rounds: int) -> Forest:
        """Return the trees of the first `rounds` rounds as plain arrays."""
        by_output = []
        for booster in self._boosters:
            text, outputs = booster.model_to_string(rounds), booster.num_model_per_iteration()
            lines_by_key = [re.findall(rf"\n{key}=(.*)", text) for key in _KEYS]
            by_output += [[lines[i::outputs] for lines in lines_by_key] for i in range(outputs)]
        return _parse_forest(by_output, self._width)


_KEYS = ("split_feature", "threshold", "left_child", "leaf_value")


def _parse_forest(by_output: list[list[list[str]]], width: int) -> Forest:
    """Build a `Forest` from LightGBM's text format.

    `by_output` holds, for each output and each of `_KEYS`, a line of numbers for each tree.
    """
    tree_count = max(len(output[0]) for output in by_output)
    max_leaves = max(line.count(" ") + 1 for output in by_output for line in output[-1])

    def padded(key: int, size: int, fill: float) -> np.ndarray:
        lines = [
            line for output in by_output for line in output[key] + [""] * (tree_count - len(output[key]))
        ]
        lengths = np.array([line.count(" ") + bool(line) for line in lines])
        numbers = np.full((len(lines), size), fill)
        numbers[np.arange(size) < lengths[:, None]] = np.array(" ".join(lines).split(), float)
        return numbers

    columns, thresholds = padded(0, max_leaves - 1, 0).astype(np.int32), padded(1, max_leaves - 1, np.inf)
    # A left child keeps its parent's number as a leaf, so a split's leftmost leaf is the one that it split.
    parents = padded(2, max_leaves - 1, -1).astype(int)
    for split in reversed(range(max_leaves - 1)):
        inner = np.flatnonzero(parents[:, split] >= 0)
        parents[inner, split] = parents[inner, parents[inner, split]]
    bins, cuts = np.full(columns.shape, PADDING_BIN, np.uint8), []
    for column in range(width):
        in_column = (columns == column) & np.isfinite(thresholds)
        distinct, bins[in_column] = np.unique(thresholds[in_column], return_inverse=True)
        cuts.append(distinct)

    def by_split(array: np.ndarray) -> np.ndarray:
        return array.reshape(len(by_output), tree_count, max_leaves - 1).transpose(0, 2, 1)

    return Forest(
        np.concatenate(cuts),
        np.cumsum([0, *map(len, cuts)]),
        by_split(columns),
        by_split(bins),
        by_split((~parents).astype(np.uint8)),
        padded(3, max_leaves, 0.0).astype(np.float32).reshape(len(by_output), tree_count, max_leaves),
    )
