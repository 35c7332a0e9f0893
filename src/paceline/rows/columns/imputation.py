"""Multiple imputation of a missing value that training did not have, and that no model has learnt to read.

The row is predicted with each of many training values in its place, and the predictions are averaged.
"""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy

from paceline import seeds
from paceline.data.cache import Arrays
from paceline.metrics.calibration import log_softmax
from paceline.rows.columns.base import Dense, Head, Predictor
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.columns.privacy import averaged_where_rare

FILE = "imputation.safetensors"
STORED_DRAWS = 128
"""An interval needs all of them, since its ends lie in the tails."""
MEAN_DRAWS = 32
COSTLY_DIVISOR = 4
"""A model that also reads texts or images takes fewer draws, since each is encoded again for each draw."""
LEARNABLE_ROWS = 20
"""With fewer missing cells than this, trees cannot give them a leaf, and read them as low values."""
MAX_IMPUTED_SHARE = 0.01
"""Of the training rows, so that a table with gaps in many columns does not slow validation down."""
MISSING_ID = 1
"""In every column of the categories block."""
COUNTED_ROWS, SAMPLED_ROWS, SAMPLED_CELLS = 100_000, 4096, 1_000_000


@dataclass(frozen=True)
class Imputer:
    layout: Layout
    tensors: Dense
    """For each array of a batch: `draws/KEY`, in rising order, and for each of its columns `imputed/KEY`
    and `complete/KEY`, which says that training had no missing cell there. A model may have none."""

    @staticmethod
    def fit(layout: Layout, arrays: Arrays, rows: np.ndarray, seed: int) -> "Imputer":
        """Fit it to some rows of the encoded training table."""
        spans, random = input_columns(layout), seeds.generator(seed, "imputation")
        tables = {key: np.asarray(arrays[key]) for of_input in spans.values() for key in of_input}
        if not tables:
            return Imputer(layout, {})
        width = sum(table.shape[1] for table in tables.values())
        size = min(len(rows), SAMPLED_ROWS, max(STORED_DRAWS, SAMPLED_CELLS // width))
        sampled = np.sort(random.choice(rows, size, replace=False))
        counted = rows[:: 1 + len(rows) // COUNTED_ROWS]
        chunks = np.array_split(counted, 1 + len(counted) * width // SAMPLED_CELLS)
        counts: Dense = {}
        for key, table in tables.items():
            found = np.sum([_is_missing(key, table[chunk]).sum(0) for chunk in chunks], 0)
            counts[key] = found * len(rows) / len(counted)
        most = _most_imputed([_of_input(counts, of_input) for of_input in spans.values()], len(rows))
        tensors: Dense = {}
        for key, table in tables.items():
            tensors[f"draws/{key}"] = np.zeros((STORED_DRAWS, *table.shape[1:]), table.dtype)
            tensors[f"imputed/{key}"], tensors[f"complete/{key}"] = counts[key] <= most, counts[key] == 0
        sample = {key: table[sampled] for key, table in tables.items()}
        for of_input in spans.values():
            for key, draws in _draws(sample, of_input, random).items():
                tensors[f"draws/{key}"][:, of_input[key]] = draws
        if "numbers" in sample:
            tensors["draws/numbers"] = averaged_where_rare(tensors["draws/numbers"], sample["numbers"])
        halved = {
            name: a.astype(np.float16)
            for name, a in tensors.items()
            if name.endswith("/vector") and a.ndim > 1
        }
        return Imputer(layout, tensors | halved)

    def to_files(self) -> dict[str, bytes]:
        return {FILE: safetensors.numpy.save(self.tensors)} if self.tensors else {}

    @staticmethod
    def from_files(layout: Layout, files: Mapping[str, bytes]) -> "Imputer":
        return Imputer(layout, safetensors.numpy.load(files[FILE]) if FILE in files else {})

    def unexpected(self, arrays: Arrays) -> dict[str, np.ndarray]:
        """Return a mask of the rows that lack it, for each input that training never lacked and some do."""
        masks = self._masks(arrays, "complete")
        found: dict[str, Any] = {}
        for name, spans in self._spans.items() if masks else ():
            key, columns = next(iter(spans.items()))
            if key in masks:
                found[name] = np.any(masks[key], 1) if "/" in key else masks[key][:, columns.start]
        return {name: rows for name, rows in found.items() if rows.any()}

    def rows(self, batch: Dense) -> np.ndarray:
        """Return the positions of the batch's rows that need imputing."""
        masks = [mask.any(1) for mask in self._masks(batch, "imputed").values()]
        return np.flatnonzero(np.any(masks, 0)) if masks else np.empty(0, np.int64)

    def completed(
        self, batch: Dense, rows: np.ndarray, draws: int = STORED_DRAWS
    ) -> Iterator[tuple[np.ndarray, Dense]]:
        """Yield a few of those rows at a time, and a batch with a run of completed copies of each."""
        size = self.layout.scoring_rows
        if any(codec.is_text or codec.is_costly for _, codec in self.layout.codecs()):
            draws //= COSTLY_DIVISOR
        elif len(rows):
            size = max(
                size, min(SAMPLED_ROWS, SAMPLED_CELLS // sum(batch[key][0].size for key in self._keys))
            )
        donors, step = self._donors(draws), max(1, size // draws)
        for some in (rows[start : start + step] for start in range(0, len(rows), step)):
            copies = {key: array[np.repeat(some, draws)] for key, array in batch.items()}
            for key, mask in self._masks(copies, "imputed").items():
                at, columns = np.nonzero(mask)
                copies[key][at, columns] = donors[key][at % draws, columns]
            yield some, copies

    def predict(self, predictor: Predictor, batch: Dense) -> Dense:
        """Return the predictor's outputs, with each head's averaged over the draws where a row needs it."""
        outputs, rows = predictor(batch), self.rows(batch)
        heads = {name: head for name, head in self.layout.heads.items() if head.has_levels}
        if not len(rows) or not heads:
            return outputs
        pooled = {key: array.copy() for key, array in outputs.items() if key.rpartition("/")[0] in heads}
        for some, copies in self.completed(batch, rows, MEAN_DRAWS):
            drawn = predictor(copies)
            for key, array in pooled.items():
                name, _, part = key.rpartition("/")
                by_row = drawn[key].reshape(len(some), -1, *array.shape[1:]).astype(np.float64)
                array[some] = by_row.mean(1) if part == "contrast" else _averaged(heads[name], by_row)
        return outputs | pooled

    @functools.cached_property
    def _spans(self) -> dict[str, dict[str, slice]]:
        return input_columns(self.layout) if self.tensors else {}

    @functools.cached_property
    def _keys(self) -> list[str]:
        return [name.removeprefix("draws/") for name in self.tensors if name.startswith("draws/")]

    @functools.cached_property
    def _donors_by_count(self) -> dict[int, Dense]:
        return {}

    def _masks(self, arrays: Arrays | Dense, flag: str) -> Dense:
        masks = {k: _is_missing(k, np.asarray(arrays[k])) & self.tensors[f"{flag}/{k}"] for k in self._keys}
        return {key: mask for key, mask in masks.items() if mask.any()}

    def _donors(self, count: int) -> Dense:
        """Return evenly spaced draws, in another order for each input: a Latin hypercube."""
        if count not in self._donors_by_count:
            spaced = ((np.arange(count) + 0.5) * STORED_DRAWS / count).astype(np.int64)
            donors = {key: self.tensors[f"draws/{key}"][spaced] for key in self._keys}
            random = np.random.RandomState(0)  # NumPy never changes this stream, so predictions stay
            for of_input in self._spans.values():
                order = random.permutation(count)
                for key, columns in of_input.items():
                    shuffled = donors[key][order, columns]
                    donors[key][:, columns] = shuffled - shuffled.mean(0) if "/" in key else shuffled
            self._donors_by_count[count] = donors
        return self._donors_by_count[count]


def input_columns(layout: Layout) -> dict[str, dict[str, slice]]:
    """Return the columns that each input fills in each array. Its first column stands for its value."""
    spans: dict[str, dict[str, slice]] = {}
    filled: dict[str, int] = {}
    for name, codec in layout.codecs():
        if codec.kind == "vector":
            spans[name] = {f"{name}/vector": slice(None)}
        elif block := codec.block:
            start, stop = filled.get(block, 0), filled.get(block, 0) + codec.block_width()
            filled[block] = stop
            if layout.inputs[name][0].block:  # a text's overlaps are never missing
                of_input = spans.setdefault(name, {})
                of_input[block] = slice(of_input[block].start if block in of_input else start, stop)
    return spans


def _is_missing(key: str, array: np.ndarray) -> np.ndarray:
    if key == "numbers":
        return array[..., 2] > 0
    return array == MISSING_ID if key == "categories" else (array == 0) & np.signbit(array)


def _of_input(counts: Dense, spans: dict[str, slice]) -> float:
    return max(float(counts[key][columns].max()) for key, columns in spans.items())


def _most_imputed(missing_by_input: list[float], rows: int) -> float:
    """Return the most missing cells that a column may have in training, and still be imputed."""
    counts, inputs = np.unique([0.0, *missing_by_input], return_counts=True)
    is_few = (counts < LEARNABLE_ROWS) & (np.cumsum(counts * inputs) <= MAX_IMPUTED_SHARE * rows)
    return float(counts[is_few].max())


def _draws(sample: Dense, spans: dict[str, slice], random: np.random.Generator) -> Dense:
    """Return evenly spaced quantiles of one input, each with the columns that go with it."""
    key, columns = next(iter(spans.items()))
    if "/" in key:
        # Sums with random signs have the vectors' covariance, and are no row's own.
        signs = random.choice(np.array([-1, 1], np.float32), (STORED_DRAWS, len(sample[key])))
        return {key: signs @ sample[key] / np.sqrt(len(sample[key]))}
    leading = sample[key][:, columns.start]
    is_missing = _is_missing(key, leading)
    order = np.lexsort((leading[:, 0] if key == "numbers" else leading, is_missing))
    places = order[((np.arange(STORED_DRAWS) + 0.5) * (~is_missing).sum() / STORED_DRAWS).astype(np.int64)]
    return {key: sample[key][places, columns] for key, columns in spans.items()}


def _averaged(head: Head, scores: np.ndarray) -> np.ndarray:
    """Average [rows, draws, ...] over the draws: as probabilities, where the scores are logits."""
    if not head.class_names():
        return scores.mean(1)
    if head.json_values():  # one class among several
        logs = log_softmax(scores.reshape(-1, scores.shape[-1])).reshape(scores.shape)
        pooled = np.logaddexp.reduce(logs, 1)
        return pooled - pooled.mean(1, keepdims=True)
    present, absent = (np.logaddexp.reduce(-np.logaddexp(0, sign * scores), 1) for sign in (-1, 1))
    return present - absent
