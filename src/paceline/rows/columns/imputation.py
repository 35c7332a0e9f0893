"""Multiple imputation of missing values in columns that had too few in training for a model to learn from.

The row is predicted with each of many training values in the gap, and the predictions are averaged.
"""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import safetensors.numpy

from paceline import seeds
from paceline.data.cache import Arrays
from paceline.data.privacy import MIN_SHARED_ROWS
from paceline.metrics.calibration import log_softmax
from paceline.rows.columns.base import Dense, Predictor
from paceline.rows.columns.head_base import Head
from paceline.rows.columns.preprocessor import Preprocessor

FILE = "imputation.safetensors"
STORED_DRAWS = 128
"""The number of values stored for each column. An interval needs them all, as its ends lie in the tails."""
MEAN_DRAWS = 32
COSTLY_DIVISOR = 4
"""A model that also reads texts or images takes fewer draws, since each is encoded again for each draw."""
LEARNABLE_ROWS = 20
"""With fewer missing cells than this, trees cannot give them a leaf, and read them as low values."""
MAX_IMPUTED_SHARE = 0.01
"""The largest share of training rows to impute, so that gaps in many columns do not slow validation."""
MISSING_ID = 1
"""The id of a missing value in every categorical column."""
COUNTED_ROWS, SAMPLED_ROWS, SAMPLED_CELLS = 100_000, 4096, 1_000_000


@dataclass(frozen=True)
class Imputer:
    """Fills unexpected missing values with draws from the training data, and averages the predictions."""

    preprocessor: Preprocessor
    tensors: Dense
    """The fitted arrays for each `KEY` of a batch. A model may have none.

    `draws/KEY` holds values in rising order. `imputed/KEY` marks the columns to impute, and `complete/KEY`
    those that had no missing cell in training.
    """
    _donors_by_count: dict[int, Dense] = field(default_factory=dict)
    """A cache of the sets of donor rows, keyed by how many rows each has."""

    @staticmethod
    def fit(preprocessor: Preprocessor, arrays: Arrays, rows: np.ndarray, seed: int) -> "Imputer":
        """Fit an imputer to the given rows of the encoded training table."""
        spans, random = input_columns(preprocessor), seeds.generator(seed, "imputation")
        tables = {key: np.asarray(arrays[key]) for input_spans in spans.values() for key in input_spans}
        if not tables:
            return Imputer(preprocessor, {})
        width = sum(table.shape[1] for table in tables.values())
        size = min(len(rows), SAMPLED_ROWS, max(STORED_DRAWS, SAMPLED_CELLS // width))
        sampled = np.sort(random.choice(rows, size, replace=False))
        counted = rows[:: 1 + len(rows) // COUNTED_ROWS]
        chunks = np.array_split(counted, 1 + len(counted) * width // SAMPLED_CELLS)
        counts: Dense = {}
        for key, table in tables.items():
            missing_counts = np.sum([_is_missing(key, table[chunk]).sum(0) for chunk in chunks], 0)
            counts[key] = missing_counts * len(rows) / len(counted)
        missing = [max(float(counts[key][at].max()) for key, at in span.items()) for span in spans.values()]
        max_missing = _find_max_missing(missing, len(rows))
        tensors: Dense = {}
        for key, table in tables.items():
            tensors[f"draws/{key}"] = np.zeros((STORED_DRAWS, *table.shape[1:]), table.dtype)
            tensors[f"imputed/{key}"] = counts[key] <= max_missing
            tensors[f"complete/{key}"] = counts[key] == 0
        sample = {key: table[sampled] for key, table in tables.items()}
        for input_spans in spans.values():
            for key, draws in _draw_values(sample, input_spans, random).items():
                tensors[f"draws/{key}"][:, input_spans[key]] = draws
        if "numbers" in sample:
            tensors["draws/numbers"] = average_rare_values(tensors["draws/numbers"], sample["numbers"])
        vectors = (f"draws/{key}" for key in tables if key.endswith("/vector"))
        return Imputer(preprocessor, tensors | {name: tensors[name].astype(np.float16) for name in vectors})

    def to_files(self) -> dict[str, bytes]:
        return {FILE: safetensors.numpy.save(self.tensors)} if self.tensors else {}

    @staticmethod
    def from_files(preprocessor: Preprocessor, files: Mapping[str, bytes]) -> "Imputer":
        return Imputer(preprocessor, safetensors.numpy.load(files[FILE]) if FILE in files else {})

    def find_unexpected_missing(self, arrays: Arrays) -> dict[str, np.ndarray]:
        """Return a mask of the missing rows for each input that is missing here but never in training."""
        masks = self._find_missing(arrays, "complete")
        missing_by_input: dict[str, Any] = {}
        for name, spans in self._spans.items() if masks else ():
            key, columns = next(iter(spans.items()))
            if key in masks:
                missing_by_input[name] = np.any(masks[key], 1) if "/" in key else masks[key][:, columns.start]
        return {name: rows for name, rows in missing_by_input.items() if rows.any()}

    def rows(self, batch: Dense) -> np.ndarray:
        """Return the positions of the batch's rows that need imputing."""
        masks = [mask.any(1) for mask in self._find_missing(batch, "imputed").values()]
        return np.flatnonzero(np.any(masks, 0)) if masks else np.empty(0, np.int64)

    def completed(
        self, batch: Dense, rows: np.ndarray, draws: int = STORED_DRAWS
    ) -> Iterator[tuple[np.ndarray, Dense]]:
        """Yield groups of `rows`, each with a batch that repeats every row once for each imputation."""
        size = self.preprocessor.scoring_rows
        if any(codec.is_text or codec.is_costly for _, codec in self.preprocessor.codecs()):
            draws //= COSTLY_DIVISOR
        elif len(rows):
            width = sum(batch[key][0].size for key in self._keys)
            size = max(size, min(SAMPLED_ROWS, SAMPLED_CELLS // width))
        donors, step = self.donors(draws), max(1, size // draws)
        for row_slice in (rows[start : start + step] for start in range(0, len(rows), step)):
            copies = {key: array[np.repeat(row_slice, draws)] for key, array in batch.items()}
            for key, mask in self._find_missing(copies, "imputed").items():
                copy_rows, columns = np.nonzero(mask)
                copies[key][copy_rows, columns] = donors[key][copy_rows % draws, columns]
            yield row_slice, copies

    def predict(self, predictor: Predictor, batch: Dense) -> Dense:
        """Return the predictor's outputs, with each head's averaged over the draws where a row needs it."""
        outputs, rows = predictor(batch), self.rows(batch)
        heads = {name: head for name, head in self.preprocessor.heads.items() if head.supports_attribution}
        if not len(rows) or not heads:
            return outputs
        pooled = {key: array.copy() for key, array in outputs.items() if key.rpartition("/")[0] in heads}
        for row_slice, copies in self.completed(batch, rows, MEAN_DRAWS):
            copy_outputs = predictor(copies)
            for key, array in pooled.items():
                name, _, part = key.rpartition("/")
                by_row = copy_outputs[key].reshape(len(row_slice), -1, *array.shape[1:]).astype(np.float64)
                array[row_slice] = (
                    by_row.mean(1) if part == "contrast" else _average_draws(heads[name], by_row)
                )
        return outputs | pooled

    @functools.cached_property
    def _spans(self) -> dict[str, dict[str, slice]]:
        return input_columns(self.preprocessor) if self.tensors else {}

    @functools.cached_property
    def _keys(self) -> list[str]:
        """The names of the batch arrays for which replacement values are stored."""
        return [name.removeprefix("draws/") for name in self.tensors if name.startswith("draws/")]

    def _find_missing(self, arrays: Arrays | Dense, flag: str) -> Dense:
        """Return masks of the missing cells in the columns that `flag` ("imputed" or "complete") marks."""
        masks = {k: _is_missing(k, np.asarray(arrays[k])) & self.tensors[f"{flag}/{k}"] for k in self._keys}
        return {key: mask for key, mask in masks.items() if mask.any()}

    def donors(self, count: int) -> Dense:
        """Return evenly spaced draws, in another order for each input: a Latin hypercube."""
        if count not in self._donors_by_count:
            spaced = _spaced_indices(count, STORED_DRAWS)
            donors = {key: self.tensors[f"draws/{key}"][spaced] for key in self._keys}
            random = np.random.RandomState(0)  # NumPy never changes this stream, so predictions stay
            for input_spans in self._spans.values():
                order = random.permutation(count)
                for key, columns in input_spans.items():
                    shuffled = donors[key][order, columns]
                    donors[key][:, columns] = shuffled - shuffled.mean(0) if "/" in key else shuffled
            self._donors_by_count[count] = donors
        return self._donors_by_count[count]


def input_columns(preprocessor: Preprocessor) -> dict[str, dict[str, slice]]:
    """Return the columns that each input fills in each array. Its first column stands for its value."""
    spans: dict[str, dict[str, slice]] = {}
    filled: dict[str, int] = {}
    for name, codec in preprocessor.codecs():
        if codec.kind == "vector":
            spans[name] = {f"{name}/vector": slice(None)}
        elif block := codec.block:
            start, stop = filled.get(block, 0), filled.get(block, 0) + codec.block_width()
            filled[block] = stop
            if preprocessor.inputs[name][0].block:  # a text's overlaps are never missing
                input_spans = spans.setdefault(name, {})
                input_spans[block] = slice(input_spans[block].start if block in input_spans else start, stop)
    return spans


def _is_missing(key: str, array: np.ndarray) -> np.ndarray:
    if key == "numbers":
        return array[..., 2] > 0
    return array == MISSING_ID if key == "categories" else (array == 0) & np.signbit(array)


def _find_max_missing(missing_by_input: list[float], rows: int) -> float:
    """Return the most missing cells that a column may have in training, and still be imputed."""
    counts, inputs = np.unique([0.0, *missing_by_input], return_counts=True)
    is_few = (counts < LEARNABLE_ROWS) & (np.cumsum(counts * inputs) <= MAX_IMPUTED_SHARE * rows)
    return float(counts[is_few].max())


def _draw_values(sample: Dense, spans: dict[str, slice], random: np.random.Generator) -> Dense:
    """Return evenly spaced quantiles of one input, each with the columns that go with it."""
    key, columns = next(iter(spans.items()))
    if "/" in key:
        # Sums with random signs have the vectors' covariance, and reveal no single row.
        signs = random.choice(np.array([-1, 1], np.float32), (STORED_DRAWS, len(sample[key])))
        return {key: signs @ sample[key] / np.sqrt(len(sample[key]))}
    leading = sample[key][:, columns.start]
    is_missing = _is_missing(key, leading)
    order = np.lexsort((leading[:, 0] if key == "numbers" else leading, is_missing))
    quantile_rows = order[_spaced_indices(STORED_DRAWS, (~is_missing).sum())]
    return {key: sample[key][quantile_rows, columns] for key, columns in spans.items()}


def _spaced_indices(count: int, length: int) -> np.ndarray:
    """Return the indices of the middles of `count` equal parts of an array."""
    return ((np.arange(count) + 0.5) * length / count).astype(np.int64)


def _average_draws(head: Head, scores: np.ndarray) -> np.ndarray:
    """Average [rows, draws, ...] over the draws. Logits are averaged as probabilities."""
    if not head.class_names():
        return scores.mean(1)
    if head.json_values():  # one class among several
        logs = log_softmax(scores.reshape(-1, scores.shape[-1])).reshape(scores.shape)
        pooled = np.logaddexp.reduce(logs, 1)
        return pooled - pooled.mean(1, keepdims=True)
    present, absent = (np.logaddexp.reduce(-np.logaddexp(0, sign * scores), 1) for sign in (-1, 1))
    return present - absent


MISSING_NUMBER = (0.5, 0.0, 1.0)


def average_rare_values(chosen: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Return the `chosen` rows of `sample`, with each number that only a few rows have replaced.

    Such a number becomes the mean of the nearest values in its column, or missing if there are too few. Both
    arrays are [rows, columns, 3], with a rank, a z-score and a missing flag.
    """
    chosen = chosen.copy()
    for column in range(chosen.shape[1]):
        present = sample[sample[:, column, 2] == 0, column]
        if len(present) < MIN_SHARED_ROWS:
            chosen[:, column] = MISSING_NUMBER
            continue
        # The rank and the z-score both rise with the number, and either may be flat where the other is not.
        keys, chosen_keys = (array[:, :2].sum(1, dtype=np.float64) for array in (present, chosen[:, column]))
        order = keys.argsort()
        first, stop = (keys.searchsorted(chosen_keys, side, order) for side in ("left", "right"))
        starts = ((first + stop - MIN_SHARED_ROWS) // 2).clip(0, len(present) - MIN_SHARED_ROWS)
        means = present[order[starts[:, None] + np.arange(MIN_SHARED_ROWS)]].mean(1)
        is_rare = (stop - first < MIN_SHARED_ROWS) & (chosen[:, column, 2] == 0)
        chosen[is_rare, column] = means[is_rare]
    return chosen
