"""The training defaults for tabular data, which numbers, dates, categories and vectors share."""

import numpy as np

from paceline.config.user_config import Values, deep_merge
from paceline.rows.columns.inputs.compared_with import comparison_defaults
from paceline.rows.columns.presets import LARGE_TABLE
from paceline.rows.columns.row_chunk import Cells
from paceline.rows.columns.summary import DataSummary

FEW_ROWS = 10_000

MIN_CATEGORIES = 16
"""Fewer values are told apart well enough as numbers."""
STANDARD_ERRORS = 3.5
"""This is so high that random labels almost never pass, so the choice leaks no label into validation."""
_LENGTH_KEYS = ("epochs", "steps", "patience", "schedule")


def table_defaults(summary: DataSummary, columns: list[str]) -> Values:
    """Return the default input, trunk and training settings for the tabular `columns`."""
    wide = len(columns) > 100 or bool(summary.of_type("vector"))
    bins = round(summary.rows**0.5 if summary.rows > 2000 else summary.rows / 50)
    common = {
        "inputs": {name: {"codes": True} for name in find_integer_categories(summary)},
        "trunk": {"number_bins": max(2, min(8 if wide else 128, bins))},
        "train": {"optimizer": {"type": "muon"}, "schedule": {"type": "linear", "warmup": 20}},
    }
    if summary.is_blend and summary.is_table:
        network = _choose_ensemble_network(summary, columns)
    else:
        network = _choose_standalone_network(summary, columns, wide)
    return deep_merge(deep_merge(common, network), comparison_defaults(summary.of_type("date"), most=6))


def _choose_standalone_network(summary: DataSummary, columns: list[str], wide: bool) -> Values:
    """Return the defaults for a network that is not part of a tabular ensemble."""
    preset = summary.preset
    is_costly = wide or len(columns) < len(summary.inputs)
    return {
        "trunk": {
            "hidden": [preset.standalone_width] * preset.standalone_depth,
            "members": preset.standalone_trunk_members // (2 if is_costly else 1),
            "dropout": 0.1,
            "column_width": max(1, min(8, 400 // len(columns))),
        },
        "train": summary.length(preset.standalone_epochs, 256, preset.standalone_min_steps, 20_000)
        | {"optimizer": {"lr": 0.02, "adamw_lr": 0.01, "weight_decay": 0.05}},
    }


def _choose_ensemble_network(summary: DataSummary, columns: list[str]) -> Values:
    """Return the defaults for the network in a tabular ensemble.

    Folds and other models do the averaging, so a small network is worth the most. It is wider where there are
    enough rows, and where the ensemble has no trees. Classes are noisier than numbers, so they get dropout
    and fewer epochs. On noisy labels, the moving average of the weights soon stops improving, which ends it.
    """
    preset, has_trees = summary.preset, "trees" in summary.members
    is_regression = len(summary.heads_of_type("number")) == len(summary.heads)
    width = preset.ensemble_width_on_few_rows if summary.rows < FEW_ROWS else preset.ensemble_width
    members = preset.ensemble_trunk_members_in_folds if summary.folds > 1 else preset.ensemble_trunk_members
    stretch = 1.5 if is_regression or not has_trees else 1.0
    if has_trees and summary.rows > LARGE_TABLE:  # the trees make better use of the cores
        stretch = 0.5
    epochs, min_steps = stretch * preset.ensemble_epochs, round(stretch * preset.ensemble_min_steps)
    length = summary.length(epochs, preset.ensemble_batch_size, min_steps, 20_000, batches=10)
    defaults: Values = {
        "trunk": {
            "hidden": [width if has_trees else 3 * width // 2] * preset.ensemble_depth,
            "members": members,
            "dropout": preset.ensemble_dropout if has_trees and not is_regression else 0.0,
            "column_width": max(2, min(6, 200 // len(columns))),
        },
        "train": length | {"optimizer": {"lr": 0.04, "adamw_lr": 0.02, "weight_decay": 0.2, "iterations": 3}},
    }
    if not preset.ensemble_stops_early or any(summary.user_config.get("train", key) for key in _LENGTH_KEYS):
        return defaults
    steps = length["epochs"] * summary.rows / length["batch_size"]
    defaults["train"] |= {"patience": 2, "average_from": "recent"}
    return defaults | {"evaluate": {"every": int(steps / 10) + 1}}


def find_integer_categories(summary: DataSummary) -> list[str]:
    """Return the names of the numeric inputs that are identifiers, and so are also encoded as categories."""
    columns = [
        c
        for c in map(summary.column, summary.of_type("number"))
        if (c.is_whole or c.invalid_cells) and MIN_CATEGORIES < c.distinct < (summary.rows - c.missing) / 1.5
    ]
    if not columns:
        return []
    sample = summary.sample([*(column.name for column in columns), *summary.heads])
    targets = [_encode_target(summary, sample.cells(name)) for name in summary.heads]
    numbers = {column.name: sample.cells(column.name).numbers(column.number_format) for column in columns}
    return [
        name for name, values in numbers.items() if any(_is_categorical(values, target) for target in targets)
    ]


def _encode_target(summary: DataSummary, cells: Cells) -> np.ndarray:
    """Return a head's labels as one number for each row: a rank, an arbitrary number for a class, or NaN."""
    column = summary.column(cells.name)
    if column.type == "number":
        values = cells.numbers(column.number_format)
        return np.where(np.isnan(values), np.nan, np.sort(values).searchsorted(values))
    texts, inverse = cells.distinct()
    return np.array([np.nan if text is None else i % 3 for i, text in enumerate(texts)])[inverse]


def _is_categorical(numbers: np.ndarray, target: np.ndarray) -> bool:
    """Return whether targets covary much more among rows with equal numbers than with adjacent ones.

    That holds for an identifier, but not for a measurement.
    """
    known = ~np.isnan(numbers + target)
    _, inverse, counts = np.unique(numbers[known], return_inverse=True, return_counts=True)
    if len(counts) < 2 or not target[known].std():
        return False
    target = (target[known] - target[known].mean()) / target[known].std()
    sums, squares = np.bincount(inverse, target), np.bincount(inverse, target**2)
    pairs, weights = (counts * (counts - 1.0)).clip(1)[:-1], np.minimum(counts - 1, 50)[:-1]
    next_pairs = counts[:-1] * counts[1:].astype(float)
    within_covariance = weights @ ((sums**2 - squares)[:-1] / pairs)
    adjacent_covariance = weights @ (sums[:-1] * sums[1:] / next_pairs)
    standard_error = np.sqrt(weights**2 @ (2 / pairs + 1 / next_pairs))
    excess = within_covariance - adjacent_covariance
    return bool(within_covariance > 2 * adjacent_covariance and excess > STANDARD_ERRORS * standard_error)
