"""Permutation importance of each input, and the partial dependence on the most important ones."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline import seeds
from paceline.rows.analysis.explain.perturb import Perturber, take_rows
from paceline.rows.columns.base import Dense, Predictor, of_column
from paceline.rows.columns.head_base import weights_of
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.columns.row_chunk import Fetch
from paceline.rows.scoring.evaluator import Evaluator, PredictedBatch
from paceline.rows.scoring.postprocess import Postprocessor
from paceline.run.record import Effect, Importance

MIN_ROWS, MAX_ROWS = 200, 5_000
MAX_SHUFFLES = 5
SLOW_FACTOR = 16
"""About how many times longer a row of text takes than a row of a table."""
LEADING_COLUMNS, EFFECT_VALUES, EFFECT_ROWS = 4, 7, 200


@dataclass(frozen=True)
class HeldOutBatch:
    """A batch of labelled rows in random order, and a model that did not train on them."""

    batch: Dense
    predictor: Predictor


def rows_per_input(preprocessor: Preprocessor, predictions: int) -> int:
    """Return how many rows to predict for each input, for a total cost of `predictions` tabular rows."""
    row_cost = 1 if preprocessor.is_table else SLOW_FACTOR
    return max(MIN_ROWS, predictions // len(preprocessor.inputs) // row_cost)


def permutation_importance(
    postprocessor: Postprocessor, batches: Sequence[HeldOutBatch], budget: int, fetch: Fetch
) -> dict[str, Importance]:
    """Return each head's permutation importance, with standard errors and partial dependence.

    `budget` is the number of rows to predict for each input, from `rows_per_input`.
    """
    preprocessor, perturber = postprocessor.preprocessor, Perturber(postprocessor.preprocessor)
    heads = [
        name
        for name, codec in preprocessor.heads.items()
        if codec.supports_attribution and f"{name}/labelled" in batches[0].batch
    ]
    rows = sum(len(held_out.batch["rows"]) for held_out in batches)
    shuffles = int(np.clip(budget // rows, 1, MAX_SHUFFLES))
    by_batch = [_permuted_losses(postprocessor, perturber, held_out, heads, shuffles) for held_out in batches]
    results: dict[str, Importance] = {}
    for head in heads:
        labels = [of_column(held_out.batch, head) for held_out in batches]
        weights = np.concatenate([weights_of(part) * part["labelled"] for part in labels])
        if not weights.any():
            continue
        losses = np.concatenate([batch_losses[head] for batch_losses in by_batch], 1)
        weights = weights / weights.sum()
        increases = losses[1:].reshape(len(preprocessor.inputs), shuffles, -1).mean(1) - losses[0]
        means = (increases * weights).sum(1)
        standard_errors = np.sqrt(np.square((increases - means[:, None]) * weights).sum(1))
        if not np.isfinite(standard_errors).all():
            continue
        order, names = np.argsort(-means, kind="stable").tolist(), list(preprocessor.inputs)
        significant = [
            names[i] for i in order if means[i] > 2 * standard_errors[i] and names[i] in perturber.leading
        ]
        results[head] = {
            "rows": int((weights > 0).sum()),
            "loss": float((losses[0] * weights).sum()),
            "importance": {names[i]: float(means[i]) for i in order},
            "standard_errors": {names[i]: float(standard_errors[i]) for i in order},
            "effects": {name: {} for name in significant[:LEADING_COLUMNS]},
        }
    _add_partial_dependence(results, postprocessor, perturber, batches, fetch)
    return results


def _permuted_losses(
    postprocessor: Postprocessor,
    perturber: Perturber,
    held_out: HeldOutBatch,
    heads: list[str],
    shuffles: int,
) -> Dense:
    """Return each head's per-row losses as [variants, rows]: first unchanged, then each input's shuffles."""
    batch, rows = held_out.batch, np.arange(len(held_out.batch["rows"]))
    donors = [take_rows(batch, np.roll(rows, 1 + i % max(1, len(rows) - 1))) for i in range(shuffles)]
    shuffled = (perturber.replace_input(batch, name, donor) for name in perturber.places for donor in donors)
    losses: dict[str, list[np.ndarray | None]] = {head: [] for head in heads}
    for predicted in perturber.predicted(held_out.predictor, itertools.chain([batch], shuffled)):
        results_by_head = Evaluator(postprocessor).add(predicted).results
        for head in heads:
            losses[head].append(results_by_head[head].losses)
    return {
        head: np.where(batch[f"{head}/labelled"], np.array(head_losses), 0)
        for head, head_losses in losses.items()
    }


def _add_partial_dependence(
    results: dict[str, Importance],
    postprocessor: Postprocessor,
    perturber: Perturber,
    batches: Sequence[HeldOutBatch],
    fetch: Fetch,
) -> None:
    """Fill in the partial dependence: the mean prediction when every row is given one value of a column."""
    names = list(dict.fromkeys(name for result in results.values() for name in result["effects"]))
    shared = [key for key in batches[0].batch if "/" not in key]
    pool = {key: np.concatenate([held_out.batch[key] for held_out in batches]) for key in shared}
    donors = {name: _choose_grid_rows(perturber.ordering_keys(name, pool)) for name in names}
    steps = [(name, take_rows(pool, slice(row, row + 1))) for name in names for row in donors[name]]
    by_batch: list[list[Dense]] = []
    for held_out in batches:
        count = -(-EFFECT_ROWS * len(held_out.batch["rows"]) // len(pool["rows"]))
        subset = take_rows(held_out.batch, slice(count))
        replaced = (perturber.replace_input(subset, name, donor) for name, donor in steps)
        variants = perturber.predicted(held_out.predictor, replaced)
        by_batch.append([_predict_values(postprocessor, predicted, list(results)) for predicted in variants])
    fetched = fetch(int(donor["rows"][0]) for _, donor in steps)
    for head, result in results.items():
        by_step = zip(*by_batch, strict=True)
        means = np.array([np.concatenate([part[head] for part in step]).mean(0) for step in by_step])
        for name in result["effects"]:
            indices = [i for i, (column, _) in enumerate(steps) if column == name]
            values = [fetched[int(steps[i][1]["rows"][0])].shown(name, 40)[0] for i in indices]
            result["effects"][name] = _build_curve(postprocessor, head, values, means[indices])


def _choose_grid_rows(keys: np.ndarray) -> list[int]:
    """Return the rows that supply the grid: the commonest categories, or quantiles of a number."""
    if keys.dtype.kind == "f":
        wanted = np.unique(np.quantile(keys, np.linspace(0.03, 0.97, EFFECT_VALUES), method="nearest"))
    else:
        ids, counts = np.unique(keys, return_counts=True)
        wanted = ids[np.argsort(-counts, kind="stable")[:EFFECT_VALUES]]
    return [int((keys == key).argmax()) for key in wanted]


def _predict_values(postprocessor: Postprocessor, predicted: PredictedBatch, heads: list[str]) -> Dense:
    """Return each head's class probabilities or predicted number, as [rows, outputs]."""
    decisions = postprocessor.decide(predicted.outputs, predicted.batch)
    return {
        head: decision.levels() if decision.log_probs is None else np.exp(decision.log_probs)
        for head, decision in decisions.items()
        if head in heads
    }


def _build_curve(postprocessor: Postprocessor, head: str, values: list[str], means: np.ndarray) -> Effect:
    """Return one partial dependence curve, for the positive class or else the class that varies most."""
    positive = postprocessor.head_calibrations[head].positive
    classes = postprocessor.preprocessor.heads[head].class_names()
    output_id = int(np.ptp(means, axis=0).argmax()) if positive is None else positive
    label = classes[output_id] if classes else None
    return {"values": values, "predictions": means[:, output_id].tolist(), "chance_of": label}


def sample_shuffled(rows: np.ndarray, limit: int) -> np.ndarray:
    """Return up to `limit` of the rows, in a random order that is the same each time."""
    return seeds.generator(0, "importance").choice(rows, min(len(rows), limit, MAX_ROWS), replace=False)
