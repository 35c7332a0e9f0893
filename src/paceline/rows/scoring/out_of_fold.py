"""The out-of-fold or hold-out predictions: the sample kept in memory, its cross-fitting, and its file."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.numpy

from paceline import seeds
from paceline.rows.columns.base import Dense, of_column
from paceline.rows.columns.head_base import PERIODS, SEGMENTS, UNITS, Decision, OutputOptions, labels_of
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.scoring.evaluator import PredictedBatch, ScoredBatch
from paceline.rows.scoring.postprocess import Postprocessor

MAX_KEPT_ROWS = 50_000
MAX_KEPT_LOGITS = 4_000_000
"""These cap the rows used for ensemble weights, calibration and the report. Metrics count every row."""

MAX_KEPT_PROBABILITIES = 20_000_000
"""Above this many for a head, only each row's prediction and confidence are kept."""

CROSS_FITTING_FOLDS, TWO_WAY_FOLDS = 5, 3
"""With both groups and periods, each is split, and a row's weights come from rows that share neither."""


def max_kept_rows(preprocessor: Preprocessor) -> int:
    """Return how many rows of predictions to keep in memory, which is fewer if there are many outputs."""
    outputs = sum(codec.width() for codec in preprocessor.heads.values())
    return max(500, min(MAX_KEPT_ROWS, MAX_KEPT_LOGITS // outputs))


def drop_inputs(
    predicted: PredictedBatch, preprocessor: Preprocessor, rows: np.ndarray | slice = slice(None)
) -> PredictedBatch:
    """Return some rows' labels and outputs without their inputs, which would take far more memory."""
    bulky = {f"{name}/{part}" for name, head in preprocessor.heads.items() for part in head.bulky_parts}

    def only(arrays: Dense) -> Dense:
        return {
            key: array[rows]
            for key, array in arrays.items()
            if key in ("rows", UNITS, PERIODS, SEGMENTS)
            or (key.rpartition("/")[0] in preprocessor.heads and key not in bulky)
        }

    return PredictedBatch(only(predicted.batch), only(predicted.outputs))


def concat_predictions(parts: list[PredictedBatch], preprocessor: Preprocessor) -> PredictedBatch:
    """Concatenate predicted batches, padding the arrays whose widths differ."""

    def join(key: str, arrays: list[np.ndarray]) -> np.ndarray:
        if len({array.shape[1:] for array in arrays}) > 1:
            name, _, part = key.rpartition("/")
            width = max(array.shape[1] for array in arrays)
            fill = preprocessor.heads[name].padding.get(part, 0)
            arrays = [
                np.pad(array, ((0, 0), (0, width - array.shape[1])), constant_values=fill) for array in arrays
            ]
        return np.concatenate(arrays)

    return PredictedBatch(
        {key: join(key, [part.batch[key] for part in parts]) for key in parts[0].batch},
        {key: join(key, [part.outputs[key] for part in parts]) for key in parts[0].outputs},
    )


class Reservoir:
    """A uniform random sample, of bounded size, of the predictions on a file of unknown length."""

    def __init__(self, preprocessor: Preprocessor) -> None:
        self._preprocessor, self._fraction, self._rng = preprocessor, 1.0, np.random.default_rng(0)
        self._parts: list[PredictedBatch] = []

    def add(self, predicted: PredictedBatch) -> None:
        assert predicted.chunk
        rows = predicted.chunk.start + predicted.batch["rows"]
        predicted = PredictedBatch(predicted.batch | {"rows": rows}, predicted.outputs)
        self._parts.append(self._subsample(predicted, self._fraction))
        if sum(len(part.batch["rows"]) for part in self._parts) > max_kept_rows(self._preprocessor):
            self._parts, self._fraction = [self._subsample(self.sample(), 0.5)], self._fraction / 2

    def sample(self) -> PredictedBatch:
        return concat_predictions(self._parts, self._preprocessor)

    def _subsample(self, predicted: PredictedBatch, fraction: float) -> PredictedBatch:
        is_kept = self._rng.random(len(predicted.batch["rows"])) < fraction
        return drop_inputs(predicted, self._preprocessor, is_kept)


def serialize_predictions(predicted: PredictedBatch) -> bytes:
    """Serialize the row indices, the labels and every model's outputs as safetensors."""
    arrays = {f"batch/{name}": array for name, array in predicted.batch.items()}
    arrays |= {f"outputs/{name}": array for name, array in predicted.outputs.items()}
    numeric = {key: np.ascontiguousarray(array) for key, array in arrays.items() if array.dtype != object}
    return safetensors.numpy.save(numeric)


def keep_decisions(scored: ScoredBatch, total_rows: int) -> Dense:
    """Return the decisions of a batch, as they are kept for each of `total_rows` held-out rows."""
    batch = scored.predicted.batch
    kept = {"rows": batch["rows"]}
    for name, decision in scored.decisions.items():
        parts = {"chosen": decision.chosen, "confidence": decision.confidence}
        log_probs = decision.log_probs
        if log_probs is not None and total_rows * log_probs.shape[1] <= MAX_KEPT_PROBABILITIES:
            parts["log_probs"] = log_probs.astype(np.float32)
        kept |= {f"{name}/{part}": array for part, array in parts.items() if array is not None}
    return kept


def serialize_decisions(parts: list[Dense], table_rows: int) -> bytes:
    """Serialize the results of `keep_decisions` as safetensors. Texts and spans go in as JSON."""
    arrays = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    for key in [key for key, array in arrays.items() if array.dtype.kind in "OU"]:
        arrays[f"{key}_json"] = np.frombuffer(json.dumps(arrays.pop(key).tolist()).encode(), np.uint8)
    return safetensors.numpy.save(arrays | {"table_rows": np.array([table_rows])})


def read_decisions(content: bytes, preprocessor: Preprocessor) -> dict[str, list[Any]]:
    """Return the columns of `predict` for each row of the training table, or None if it was not held out."""
    arrays, columns = safetensors.numpy.load(content), {}
    for name, codec in preprocessor.heads.items():
        parts = of_column(arrays, name)
        if "chosen_json" in parts:
            parts["chosen"] = np.fromiter(json.loads(parts["chosen_json"].tobytes()), object)
        log_probs = parts.get("log_probs", np.empty((len(arrays["rows"]), 0))).astype(float)
        decision = Decision(parts["chosen"], log_probs, parts.get("confidence"))
        options = OutputOptions(probabilities="log_probs" in parts)
        for suffix, values in codec.columns(decision, options).items():
            if suffix == "predicted" and codec.json_values():
                values = np.fromiter(codec.python_labels(), object)[decision.chosen]
            column = np.full(arrays["table_rows"][0], None, object)
            column[arrays["rows"]] = values
            columns[f"{name}_{suffix}"] = column.tolist()
    return columns


def cross_fit(
    sample: PredictedBatch, uncalibrated: Postprocessor, fit: Callable[[PredictedBatch], Postprocessor]
) -> dict[str, Decision] | None:
    """Return each head's cross-fitted decisions, or None if the rows are too many for it to matter.

    Each row is decided with the weights, calibration and thresholds that were fitted on other rows.
    """
    batch, preprocessor = sample.batch, uncalibrated.preprocessor
    if PERIODS not in batch and not any(
        f"{name}/labelled" in batch
        and head.needs_cross_fitting(labels_of(batch, name), uncalibrated.heads[name])
        for name, head in preprocessor.heads.items()
    ):
        return None
    clusterings = [batch[name] for name in (UNITS, PERIODS) if name in batch and batch[name].any()]
    clusterings = clusterings or [np.arange(len(batch["rows"]))]
    if not clusterings[0].any():
        return None
    # These folds are independent of the models', since one fold's luck shows in the others' predictions too.
    folds = CROSS_FITTING_FOLDS if len(clusterings) == 1 else TWO_WAY_FOLDS
    random = seeds.generator(0, "cross-fitting")
    fold_ids = np.array([(random.permutation(units.max() + 1) % folds)[units] for units in clusterings]).T
    cells, cell_ids = np.unique(fold_ids, axis=0, return_inverse=True)
    by_fold = []
    for number, cell in enumerate(cells):
        is_scored, is_unrelated = cell_ids.ravel() == number, (fold_ids != cell).all(1)
        fitted = fit(drop_inputs(sample, preprocessor, is_unrelated if is_unrelated.any() else ~is_scored))
        scored = drop_inputs(sample, preprocessor, is_scored)
        by_fold.append(fitted.decide(scored.outputs, scored.batch))
    original_order = np.argsort(np.argsort(cell_ids.ravel(), kind="stable"))
    return {
        name: _concatenate([fold[name] for fold in by_fold]).only(original_order)
        for name in preprocessor.heads
    }


def _concatenate(decisions: list[Decision]) -> Decision:
    fields = {name: [vars(decision)[name] for decision in decisions] for name in vars(decisions[0])}
    return Decision(**{name: np.concatenate(parts) for name, parts in fields.items() if parts[0] is not None})
