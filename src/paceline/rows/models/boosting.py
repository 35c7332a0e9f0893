"""Fitting boosted trees with LightGBM. Only the members' subprocess imports this, as torch clashes."""

import re
import threading
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import lightgbm
import numpy as np

from paceline import seeds
from paceline.config.blend import Trees
from paceline.rows.columns.features import Tensors
from paceline.rows.models import generated_features, target_encoding, tree_columns
from paceline.rows.models.base import FitContext, Problem
from paceline.rows.models.tree_arrays import Forest, concatenate_padded

if TYPE_CHECKING:
    from paceline.rows.models.trees import TreesMember

VALIDATE_EVERY = 10
"""The largest number of boosting rounds between validations."""
PATIENCE = 2.0
"""The early stopping patience, in rounds times the learning rate."""
MIN_IMPROVEMENT = 1e-3
"""The fraction by which the loss must fall to count as an improvement."""
AUDITION_LENGTH = 12.0
"""After so many rounds times the learning rate, trees that add nothing to the earlier members are stopped."""
PILOT_ROUNDS = 15
SKEWED_POWER = 1.3
_OBJECTIVES = {"softmax": "multiclass", "sigmoid": "binary", "squares": "l2", "absolute": "l1"}
_COMMON = {
    "use_missing": False,
    "max_cat_to_onehot": tree_columns.MAX_IDENTITIES + 2,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
    "num_threads": 1,
}

Parameters = dict[str, Any]


def fit(member: "TreesMember", problem: Problem, settings: Trees, context: FitContext) -> Tensors:
    """Fit boosted trees for every fold, and return them as tensors.

    All the fits grow side by side and stop together, so no fold's labels choose its own number of rounds.
    """
    labels, objective = _choose_objective(problem)
    shared = {"log_from": np.array([problem.targets.zero])} if objective["objective"] == "tweedie" else {}
    groups = tree_columns.encoded_groups(problem.features, settings.crosses, member.min_encoded_size)

    def start_fit(index: int) -> _Fit:
        seed = seeds.derive(problem.seed, member.name, index) % 2**31
        parameters = _COMMON | objective | {"seed": seed}
        has_generated = settings.formulas or settings.column_sets
        generated = _generate(problem, index, labels, parameters, settings) if has_generated else ()
        tensors, columns = tree_columns.fit_columns(problem, index, groups, *generated)
        parameters |= member.parameters(*columns.shape) | {
            "learning_rate": settings.rate,
            "num_leaves": settings.leaves,
            "min_data_in_leaf": settings.min_rows,
            "num_threads": context.threads_for_each_fit(problem),
        }
        valid_rows = problem.valid_indices(index)
        valid = tree_columns.build_columns([tensors], problem.features.take(valid_rows)), valid_rows
        return _Fit(
            parameters,
            tensors,
            (columns, problem.train_indices(index)),
            valid,
            labels,
            problem.targets.weights,
        )

    def to_tensors(rounds: int) -> Tensors:
        return shared | tree_columns.to_tensors(
            [fit.tensors | fit.forest(rounds).to_tensors() for fit in fits]
        )

    fits = context.each(start_fit, range(problem.folds.fits))
    losses: dict[int, float] = {}
    rounds = last_improved = 0
    while rounds < settings.rounds and (rounds - last_improved) * settings.rate < PATIENCE:
        # Validate after every round at first, since a few may be all that the labels support.
        stride = min(VALIDATE_EVERY, 1 + rounds // 4, settings.rounds - rounds)
        # In two parts, five fits keep two cores equally busy.
        context.each(
            lambda work: work(),
            [partial(fit.grow, part) for part in (stride // 2, stride - stride // 2) for fit in fits],
        )
        rounds += stride
        losses[rounds] = sum(fit.valid_loss() for fit in fits)
        if not last_improved or losses[rounds] < (1 - MIN_IMPROVEMENT) * losses[last_improved]:
            last_improved = rounds
        context.tell(f"round {rounds:,}")
        is_audition = rounds - stride < AUDITION_LENGTH / settings.rate <= rounds == last_improved
        if is_audition and not context.earns_weight(partial(to_tensors, rounds)):
            break
    return to_tensors(min(losses, key=losses.__getitem__))


def _choose_objective(problem: Problem) -> tuple[np.ndarray, Parameters]:
    """Return a column of labels for each booster, and LightGBM's parameters for the loss."""
    targets, values = problem.targets, problem.targets.distinct_values()
    if targets.loss == "softmax" and not targets.is_two_classes:
        return values.argmax(1)[:, None], {"objective": "multiclass", "num_class": values.shape[1]}
    if targets.loss == "quantile":
        return values, {"objective": "quantile", "alpha": targets.parameter}
    if targets.has_log_link and _every_fit_has_amounts(problem):
        # Effects on amounts multiply. A log link still predicts the mean, unlike taking logs of the labels.
        power = targets.parameter if targets.loss == "tweedie" else SKEWED_POWER
        metric = {"metric": "poisson" if power == 1 else "tweedie" if targets.loss == "tweedie" else "l2"}
        return (values - targets.zero).clip(0), {
            "objective": "tweedie",
            "tweedie_variance_power": power,
        } | metric
    return values, {"objective": "binary" if targets.is_two_classes else _OBJECTIVES.get(targets.loss, "l2")}


def _every_fit_has_amounts(problem: Problem) -> bool:
    """Return whether each fit has a label above zero. A log link cannot start from a mean of zero."""
    targets = problem.targets
    is_positive = targets.values[:, 0] > targets.zero + 1e-6 * abs(targets.zero)
    return all(is_positive[problem.train_indices(fit)].any() for fit in range(problem.folds.fits))


def _generate(
    problem: Problem, fit: int, labels: np.ndarray, parameters: Parameters, settings: Trees
) -> tuple[list[tuple[int, ...]], Tensors]:
    """Choose a fit's column sets and generated columns, by what a short run leaves unexplained."""
    random = seeds.generator(problem.seed, "generated features", fit)
    all_rows = random.permutation(problem.train_indices(fit))
    rows = all_rows[: generated_features.screened_rows(len(all_rows))]
    features, categories = problem.features.take(rows), len(problem.features.sizes)
    ids, ranks, _ = tree_columns.plain_columns(features, np.arange(categories))
    columns = np.concatenate([ids.clip(max=30), ranks], dtype=np.float32)
    if not len(columns):
        return [], {}
    parameters = parameters | {
        "num_leaves": 8,
        "learning_rate": 0.2,
        "max_bin": 31,
        "feature_fraction_bynode": 0.4,
    }
    pilot = _Fit(
        parameters,
        {"identities": np.arange(categories)},
        (columns, rows),
        (columns[:, :0], rows[:0]),
        labels,
        problem.targets.weights,
    )
    pilot.grow(PILOT_ROUNDS)
    predicted = np.column_stack([booster.predict(columns.T, num_threads=1) for booster in pilot.boosters])
    truth = labels[rows] if problem.targets.is_number else problem.targets.distinct_values()[rows]
    weights = problem.targets.weights[rows]
    hessians = weights if problem.targets.is_number else weights * predicted * (1 - predicted)
    importances = np.sum([booster.feature_importance("gain") for booster in pilot.boosters], 0)
    found = generated_features.Pilot(importances, weights * (truth - predicted), hessians.mean(1))
    training = problem.features.take(all_rows)
    # Each set gives a column for each of several classes.
    count = -(-settings.column_sets // (1 if truth.shape[1] == 1 else 3))
    sets = generated_features.choose_column_sets(
        target_encoding.category_codes(training), categories, found, count, random
    )
    if not settings.formulas:
        return sets, {}
    formulas = generated_features.choose_formulas(features, found, settings.formulas, random)
    return sets, {"formulas": formulas} | generated_features.fit_group_means(training, found)


class _Fit:
    """The trees of one fold: one booster, or one for each label of a multilabel head."""

    def __init__(
        self,
        parameters: Parameters,
        tensors: Tensors,
        train: tuple[np.ndarray, np.ndarray],
        valid: tuple[np.ndarray, np.ndarray],
        labels: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self.tensors, self.boosters, self._valid_weights = tensors, [], []
        self._width, self._lock = len(train[0]), threading.Lock()
        self._categorical = list(range(len(tensors["identities"])))
        weights = np.broadcast_to(weights, labels.shape)

        def dataset(columns: np.ndarray, rows: np.ndarray, i: int, reference: Any = None) -> lightgbm.Dataset:
            weight = None if (weights[rows, i] == 1).all() else weights[rows, i]
            return lightgbm.Dataset(
                columns.T,
                labels[rows, i],
                reference,
                weight,
                categorical_feature=self._categorical,
                params=parameters,
            )

        first = None
        for i in range(labels.shape[1]):
            training = dataset(*train, i, first)
            first = first or training
            self.boosters.append(lightgbm.Booster(parameters, training))
            if len(valid[1]):
                self.boosters[-1].add_valid(dataset(*valid, i, training), "held")
            self._valid_weights.append(float(weights[valid[1], i].sum()))

    def grow(self, rounds: int) -> None:
        with self._lock:
            for booster in self.boosters:
                for _ in range(rounds):
                    booster.update()

    def valid_loss(self) -> float:
        """Return the summed loss on the validation rows, rounded as its last digits depend on threads."""
        results = zip(self.boosters, self._valid_weights, strict=True)
        return sum(
            weight * float(np.float32(result[2]))
            for booster, weight in results
            for result in booster.eval_valid()
        )

    def forest(self, rounds: int) -> Forest:
        return to_forest(self.boosters, self._width, rounds, self._categorical)


def to_forest(
    boosters: list[lightgbm.Booster], width: int, rounds: int, categorical: Sequence[int] = ()
) -> Forest:
    """Return the trees of the first `rounds` rounds as plain arrays, with each booster's outputs in turn."""
    parts = [
        _parse_trees(booster.model_to_string(rounds), booster.num_model_per_iteration())
        for booster in boosters
    ]
    columns, thresholds, parents, leaves = map(
        concatenate_padded, zip(*parts, strict=True), (0, np.inf, 0, 0)
    )
    return Forest.from_splits(columns, thresholds, parents, leaves, width, categorical)


def _parse_trees(text: str, outputs: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the splits' columns, thresholds and parents, and the leaves, from LightGBM's text format."""

    def numbers(key: str) -> np.ndarray:
        return np.array(" ".join(re.findall(rf"\n{key}=(.*)", text)).split(), float)

    def padded(values: np.ndarray, lengths: np.ndarray, fill: float) -> np.ndarray:
        array = np.full((len(lengths), lengths.max()), fill)
        array[np.arange(lengths.max()) < lengths[:, None]] = values
        return array

    sizes, thresholds = numbers("num_leaves").astype(int), numbers("threshold")
    # A categorical split stores its one category as a bitset, whose last word alone is not zero.
    words = numbers("cat_threshold")
    categories = 32 * (np.diff(np.flatnonzero(words), prepend=-1) - 1) + np.log2(words[words > 0]).round()
    thresholds[numbers("decision_type") % 2 == 1] = categories
    # A left child keeps its parent's number as a leaf, so a split's leftmost leaf is the one that it split.
    parents = padded(numbers("left_child"), sizes - 1, -1)
    for split in reversed(range(parents.shape[1])):
        inner = np.flatnonzero(parents[:, split] >= 0)
        parents[inner, split] = parents[inner, parents[inner, split]]
    splits = padded(numbers("split_feature"), sizes - 1, 0), padded(thresholds, sizes - 1, np.inf), ~parents
    columns, thresholds, parents = (
        part.reshape(len(sizes) // outputs, outputs, part.shape[1]).transpose(1, 2, 0) for part in splits
    )
    leaves = padded(numbers("leaf_value"), sizes, 0.0).astype(np.float32)
    return columns, thresholds, parents, leaves.reshape(-1, outputs, sizes.max()).transpose(1, 0, 2)
