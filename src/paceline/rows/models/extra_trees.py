"""The `extra_trees` member: extremely randomised trees (Geurts and others, 2006), grown in NumPy.

All the trees of a fit grow together, one level at a time, and a leaf holds a value for every output.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from paceline import seeds
from paceline.config.blend import ExtraTrees
from paceline.config.search import Range
from paceline.config.user_config import Values
from paceline.rows.columns.features import Features, Targets, Tensors
from paceline.rows.models import tree_columns
from paceline.rows.models.base import FitContext, Problem
from paceline.rows.models.tree_arrays import Forest
from paceline.rows.models.trees import ForestMember, has_columns_to_split

if TYPE_CHECKING:
    from paceline.rows.columns.summary import DataSummary

MAX_TREE_ROWS = 12_000
"""Each tree grows on at most this many rows, which bounds its size."""
MAX_DEPTH = 40
MAX_CANDIDATES = 10
BINS = 250
SHRINKAGE_ROWS = 1.0
"""A node's value is shrunk towards its parent's by the weight of this many rows, so no leaf is a label."""
MAX_OUTPUTS = 8
FLOOR = 0.02
"""This is added to the votes for each class, since a forest's zero is not a certainty."""


class ExtraTreesMember(ForestMember):
    name, description, Settings = "extra_trees", "extremely randomised trees", ExtraTrees

    def is_default(self, summary: "DataSummary") -> bool:
        is_affordable = summary.rows <= summary.preset.extra_trees_max_rows and summary.outputs <= MAX_OUTPUTS
        return has_columns_to_split(summary) and summary.is_table and is_affordable

    def default_settings(self, summary: "DataSummary") -> Values:
        return {"trees": summary.preset.extra_trees_count}

    def supports(self, targets: Targets) -> bool:
        return targets.loss != "quantile"

    def search_space(self, settings: ExtraTrees) -> dict[str, Range]:
        return {"min_rows": Range(low=2, high=10 * settings.min_rows, log=True)}

    def fit(self, problem: Problem, settings: ExtraTrees, context: FitContext) -> Tensors:
        groups, targets = tree_columns.encoded_groups(problem.features, 0), problem.targets
        values, weights = targets.distinct_values(), targets.weights
        # An unknown label of a multilabel head counts as that label's mean.
        values = np.where(weights > 0, values, (values * weights).sum(0) / weights.sum(0).clip(1e-9))

        def fit_one(fit: int) -> Tensors:
            tensors, columns = tree_columns.fit_columns(problem, fit, groups)
            rows = problem.train_indices(fit)
            random = seeds.generator(problem.seed, self.name, fit)
            forest = grow(
                columns, len(tensors["identities"]), values[rows], weights[rows].mean(1), settings, random
            )
            context.tell(f"fit {fit + 1}")
            return tensors | forest.to_tensors()

        link = (
            {}
            if targets.is_number
            else {"softmax": np.array([values.shape[1] > 1 and targets.loss == "softmax"])}
        )
        return link | tree_columns.to_tensors(context.each(fit_one, range(problem.folds.fits)))

    def compile(self, tensors: Tensors, fits: Sequence[int]) -> Callable[[Features], np.ndarray]:
        sums = tree_columns.compile_fits(tensors, fits)

        def predict(features: Features) -> np.ndarray:
            means = sums(features).mean(1)
            if "softmax" not in tensors:
                return means
            return np.log(means + FLOOR) - (0 if tensors["softmax"][0] else np.log(1 - means + FLOOR))

        return predict


MEMBER = ExtraTreesMember()


def grow(
    columns: np.ndarray,
    categorical: int,
    labels: np.ndarray,
    weights: np.ndarray,
    settings: ExtraTrees,
    random: np.random.Generator,
) -> Forest:
    """Grow a forest that predicts the mean of `labels`. The first `categorical` columns hold category ids."""
    (width, count), trees = columns.shape, settings.trees
    cuts = [
        np.arange(BINS + 1.0) if i < categorical else _choose_cuts(column) for i, column in enumerate(columns)
    ]
    binned = np.array(
        [column_cuts.searchsorted(column) for column_cuts, column in zip(cuts, columns, strict=True)],
        np.uint8,
    ).ravel()
    addends = np.vstack([np.ones(count), weights, (labels * weights[:, None]).T]).astype(np.float32)
    # `rows` lists the rows of each node that is still growing, one node after another.
    sizes = np.full(trees, min(count, MAX_TREE_ROWS))
    rows = np.concatenate([random.permutation(count)[:MAX_TREE_ROWS] for _ in range(trees)])
    tree_ids, leaf_ids, leaf_counts = np.arange(trees), np.zeros(trees, int), np.ones(trees, int)
    max_leaves = max(1, sizes[0] // settings.min_rows)
    split_columns, parents = np.zeros((2, max_leaves, trees), int)
    thresholds, leaves = np.full((max_leaves, trees), np.inf), np.zeros((labels.shape[1], trees, max_leaves))
    leaves[:, :, 0] = np.average(labels, 0, weights)[:, None]
    cut_table = np.array([np.pad(column_cuts, (0, BINS + 1 - len(column_cuts))) for column_cuts in cuts])

    for _ in range(MAX_DEPTH):
        starts, row_addends = sizes.cumsum() - sizes, addends.take(rows, 1)
        totals = np.add.reduceat(row_addends, starts, 1).astype(float)
        best_gains = np.full(len(sizes), 1e-6)
        best = np.zeros((2, len(sizes)), int)
        best_sums = np.zeros_like(totals)
        moves = np.zeros(len(rows), bool)
        for _ in range(min(MAX_CANDIDATES, 2 + width // 3)):
            candidates = random.integers(width, size=len(sizes))
            values = binned.take((candidates * count).repeat(sizes) + rows)
            is_category = candidates < categorical
            # A threshold is uniform over the node's range, and a category is that of a random row.
            low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
            draws = random.random(len(sizes))
            bins = np.where(
                is_category,
                values[starts + (draws * sizes).astype(int)],
                low + (draws * (high - low)).astype(np.uint8),
            )
            is_moved = values > bins.repeat(sizes)
            if categorical:
                is_moved |= values < (bins * is_category).repeat(sizes)
            sums = np.add.reduceat(row_addends * is_moved, starts, 1)
            rest = totals - sums
            gaps = sums[2:] / sums[1].clip(1e-9) - rest[2:] / rest[1].clip(1e-9)
            gains = np.square(gaps).sum(0) * sums[1] * rest[1] / totals[1]
            is_better = (gains > best_gains) & (np.minimum(sums[0], rest[0]) >= settings.min_rows)
            best_gains = np.where(is_better, gains, best_gains)
            best = np.where(is_better, [candidates, bins], best)
            best_sums = np.where(is_better, sums, best_sums)
            moves ^= (moves ^ is_moved) & is_better.repeat(sizes)
        is_split = best_sums[0] > 0
        split = np.flatnonzero(is_split)
        by_tree = split[np.argsort(tree_ids[split], kind="stable")]
        new_ids = np.zeros_like(leaf_ids)
        new_ids[by_tree] = (
            leaf_counts[tree_ids[by_tree]]
            + np.arange(len(split))
            - tree_ids[by_tree].searchsorted(tree_ids[by_tree])
        )
        tree_ids, leaf_ids, new_ids = tree_ids[split], leaf_ids[split], new_ids[split]
        leaf_counts += np.bincount(tree_ids, minlength=trees)
        split_columns[new_ids - 1, tree_ids], parents[new_ids - 1, tree_ids] = best[0, split], leaf_ids
        thresholds[new_ids - 1, tree_ids] = cut_table[best[0, split], best[1, split]]
        # The rows that stay come first, in their nodes' order, and then those that move.
        is_kept = is_split.repeat(sizes)
        rows = np.concatenate([rows[is_kept & ~moves], rows[moves]])
        sums = np.c_[(totals - best_sums)[:, split], best_sums[:, split]]
        prior = np.tile(leaves[:, tree_ids, leaf_ids], 2) * SHRINKAGE_ROWS
        tree_ids, leaf_ids, sizes = np.tile(tree_ids, 2), np.r_[leaf_ids, new_ids], sums[0].astype(int)
        leaves[:, tree_ids, leaf_ids] = (sums[2:] + prior) / (sums[1].clip(0) + SHRINKAGE_ROWS)
        can_split = sizes >= 2 * settings.min_rows
        rows = rows[can_split.repeat(sizes)]
        tree_ids = tree_ids[can_split]
        leaf_ids = leaf_ids[can_split]
        sizes = sizes[can_split]
        if not len(rows):
            break
    used = leaf_counts.max()
    split_columns, thresholds, parents = (
        part[None, : used - 1] for part in (split_columns, thresholds, parents)
    )
    leaves = (leaves[..., :used] / trees).astype(np.float32)
    return Forest.from_splits(split_columns, thresholds, parents, leaves, width, range(categorical))


def _choose_cuts(values: np.ndarray) -> np.ndarray:
    """Return up to `BINS` thresholds, each half way between two quantiles."""
    quantiles = np.unique(np.sort(values)[np.linspace(0, len(values) - 1, BINS + 1).astype(int)]).astype(
        float
    )
    return (quantiles[1:] + quantiles[:-1]) / 2
