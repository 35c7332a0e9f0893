"""Histograms of a model's inputs and predictions, in fixed memory, and the summary that a model stores.

The summary gives away no row. A number's bins end at knots that its codec already has, a category is an id,
a word is a hash, and neither is listed unless many rows share it.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from paceline import seeds
from paceline.config.schema import Config
from paceline.config.user_config import Values
from paceline.data.cache import Arrays
from paceline.data.cells import arrow
from paceline.data.cells.text import as_text
from paceline.data.cells.words import hash_word, most_frequent, split_words
from paceline.data.privacy import MIN_SHARED_ROWS
from paceline.rows.columns.base import Dense, of_column
from paceline.rows.columns.head_base import Decision, Head
from paceline.rows.columns.imputation import MISSING_ID, input_columns
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.columns.registry import is_text
from paceline.rows.columns.row_chunk import Cells
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.data.sampling import sample_rows
from paceline.run.saved import Files

SUMMARY_FILE = "drift.json"
NEW_ID = 0
"""The id of a category that the codec does not know."""
KNOTS, LISTED_VALUES, LISTED_WORDS, COUNTED_WORDS = 11, 30, 100, 50_000
TEXT_ROWS, TEXT_CHARACTERS = 2_000, 300
"""Words are counted in the start of this many texts of each chunk."""
SAMPLED_ROWS, SAMPLED_CELLS = 20_000, 400_000
LEVEL_EDGES = np.sinh(np.arange(-16, 52) / 8)
"""These are fine near 0 for a vector's z-scores, and reach to 255 for pixels."""
EDGES = {"length": 2.0 ** np.arange(2, 16), "level": LEVEL_EDGES, "spread": LEVEL_EDGES}
PROBABILITY_EDGES = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99])


class DriftTally:
    """An accumulator of each input's and each head's histograms, which are keyed by what they count."""

    def __init__(self, preprocessor: Preprocessor, config: Config) -> None:
        self.preprocessor, self._config = preprocessor, config
        self._spans = input_columns(preprocessor.blocks())
        self.rows, self.texts = 0, [name for name in preprocessor.inputs if is_text(config.inputs[name].type)]
        self.inputs: dict[str, dict[str, Any]] = {name: defaultdict(int) for name in preprocessor.inputs}
        self.heads: dict[str, dict[str, Any]] = {name: defaultdict(int) for name in preprocessor.heads}
        self.words: dict[str, Counter[str]] = {name: Counter() for name in self.texts}
        self.new_values: dict[str, Counter[str]] = defaultdict(Counter)
        """The first few categories that are new to the model. They are for messages, and never stored."""

    @property
    def sample_size(self) -> int:
        """The number of rows that show any shift that matters. It is fewer in a wide table."""
        return min(SAMPLED_ROWS, max(TEXT_ROWS, SAMPLED_CELLS // len(self.inputs)))

    def add_inputs(self, arrays: Arrays, rows: np.ndarray, cells: Mapping[str, Cells]) -> None:
        """Count some encoded rows. `cells` has the text columns, and any numbers of those rows."""
        self.rows += len(rows)
        blocks: Dense = {
            key: np.asarray(arrays[key])[rows] for key in ("numbers", "categories") if key in arrays
        }
        for name, tally in self.inputs.items():
            if name in self.words:
                self._add_texts(name, cells[name].evenly_spaced(TEXT_ROWS).texts())
            elif name in self._spans:
                for key, columns in self._spans[name].items():
                    codec, encoded = self.codec(name, key), blocks[key][:, columns.start]
                    if key == "numbers":
                        counts = _count_numbers(codec, encoded, cells.get(name))
                    else:
                        counts = _count_ids(codec, encoded)
                        if name in cells and not self.new_values[name]:
                            new = arrow.from_numpy(np.flatnonzero(encoded == NEW_ID)[:200])
                            self.new_values[name].update(as_text(cells[name].array.take(new)).to_pylist())
                    if codec is not self.preprocessor.inputs[name][0]:
                        del counts["missing"]
                    tally |= {part: tally[part] + array for part, array in counts.items()}
            else:
                values = np.asarray(next(iter(of_column(arrays, name).values())))
                values = values.reshape(len(values), -1)
                values = values[rows, :: 6 * (values.shape[1] // 1500) + 1]  # an odd step meets each channel
                tally["level"] += _histogram(values.mean(1), EDGES["level"])
                tally["spread"] += _histogram(values.std(1), EDGES["spread"])

    def add_decisions(self, decisions: dict[str, Decision]) -> None:
        """Count a batch's predictions. Classes count by their probabilities, which no threshold changes."""
        for name, decision in decisions.items():
            tally, amounts = self.heads[name], decision.chosen
            if decision.log_probs is not None:
                probabilities = np.exp(decision.log_probs)
                tally["classes"] += probabilities.sum(0)
                amounts = probabilities.max(1)
                if (rarer := rarer_class(self.preprocessor.heads[name])) is not None:
                    amounts = probabilities[:, rarer]
            elif amounts.dtype.kind != "f":  # texts and spans count by their length
                amounts = np.array([len(item) for item in amounts], float)
            tally["amounts"] += _histogram(amounts, prediction_edges(self.preprocessor.heads[name]))
            tally["moments"] += _moments(amounts)

    def codec(self, name: str, block: str) -> Any:
        """Return the codec that stands for an input's value in a block."""
        return next(codec for codec in self.preprocessor.inputs[name] if codec.block == block)

    def summary(self) -> Values:
        """Return the histograms as JSON, with only the common categories and words."""
        inputs = {name: _to_lists(tally) for name, tally in self.inputs.items()}
        for name, tally in self.inputs.items():
            if "ids" in tally:
                counts = tally["ids"][MISSING_ID + 1 :]
                limit = min(LISTED_VALUES, (counts >= MIN_SHARED_ROWS).sum())
                ids = (np.argsort(-counts, kind="stable")[:limit] + MISSING_ID + 1).tolist()
                # A value that was only just frequent enough to be known would be new if its row were.
                barely_known = counts[counts <= getattr(self._config.inputs[name], "min_count", 2)].sum()
                inputs[name]["listed"] = ids
                inputs[name]["ids"] = listed_counts(tally["ids"][ids], tally["ids"].sum()).tolist()
                inputs[name]["expected_new"] = int(tally["ids"][NEW_ID] + barely_known)
            if name in self.words:
                words = most_frequent(self.words[name], LISTED_WORDS, MIN_SHARED_ROWS)
                counts = listed_counts([self.words[name][word] for word in words], tally["words"])
                inputs[name] |= {"listed": list(map(hash_word, words)), "words": counts.tolist()}
        heads = {name: _to_lists(tally) for name, tally in self.heads.items() if tally}
        return {"rows": self.rows, "inputs": inputs, "heads": heads}

    def to_files(self) -> Files:
        """Return the summary as a model's file, unless the rows are so few that it would describe them."""
        return {SUMMARY_FILE: json.dumps(self.summary()).encode()} if self.rows >= MIN_SHARED_ROWS else {}

    def _add_texts(self, name: str, texts: list[str]) -> None:
        tally, words = self.inputs[name], self.words[name]
        present = [text for text in texts if text.strip()]
        tally["missing"] += np.array([len(texts) - len(present), len(present)])
        tally["length"] += _histogram(np.array([len(text) for text in present]), EDGES["length"])
        found = [word for text in present for word in set(split_words(text[:TEXT_CHARACTERS], True))]
        tally["words"] += len(found)
        words.update(found)
        if len(words) > 2 * COUNTED_WORDS:
            self.words[name] = Counter(dict(words.most_common(COUNTED_WORDS)))


def summarise_training(prepared: PreparedRows, held_out: dict[str, Decision]) -> Files:
    """Return the summary file of a sample of the training rows, and of the held-out predictions."""
    tally, rows = DriftTally(prepared.preprocessor, prepared.config), prepared.trained_rows()
    count = min(len(rows), tally.sample_size)
    sampled = np.sort(seeds.generator(0, "drift").choice(rows, count, replace=False))
    texts: Any = sample_rows(prepared.dataset, tally.texts) if tally.texts else None
    tally.add_inputs(prepared.arrays("train"), sampled, {name: texts.cells(name) for name in tally.texts})
    for name, decision in held_out.items():
        if (scored := len(decision.chosen)) >= MIN_SHARED_ROWS:
            step = 1 + scored * prepared.preprocessor.heads[name].width() // max(SAMPLED_CELLS, 4 * scored)
            tally.add_decisions({name: decision.only(np.arange(0, scored, step))})
    return tally.to_files()


def listed_counts(counts: Any, total: int) -> np.ndarray:
    """Return the counts of the listed values, followed by that of all the others."""
    return np.append(counts, total - np.sum(counts)).astype(int)


def chosen_knots(scale: Values) -> np.ndarray:
    """Return the indices of the knots at about each tenth of a number's training values, with both ends."""
    inner = np.searchsorted(scale["ranks"], np.linspace(0, 1, KNOTS)[1:-1])
    return np.unique([0, *inner.clip(max=len(scale["ranks"]) - 1), len(scale["ranks"]) - 1])


def rarer_class(head: Head) -> int | None:
    """Return the id of the rarer of exactly two classes."""
    return int(np.argmin(head.class_counts())) if head.json_values() and head.width() == 2 else None


def prediction_edges(head: Any) -> np.ndarray:
    """Return the edges of the bins for a head's probabilities, numbers or lengths."""
    if head.has_intervals:
        return head.mean + head.spread * np.arange(-3, 3.1, 0.5)
    return PROBABILITY_EDGES if head.supports_attribution else 2.0 ** np.arange(9)


def _count_numbers(codec: Any, encoded: np.ndarray, cells: Cells | None) -> dict[str, np.ndarray]:
    """Count the values below the range, at and between the chosen knots, and above the range."""
    scale, is_present = codec.scales[0], encoded[:, 2] == 0
    ranks, z_scores = encoded[is_present, 0], encoded[is_present, 1].astype(float)
    # The margins allow for rounding, so that a value that many rows share keeps a bin of its own.
    edges = np.sort(np.array(scale["ranks"])[chosen_knots(scale), None] + [-1e-5, 1e-5], None)
    low, high = ((scale["knots"][end] - scale["mean"]) / scale["spread"] for end in (0, -1))
    bins, unclipped = edges.searchsorted(ranks), z_scores
    if cells and np.isin(ranks[np.abs(z_scores) >= 8], (0, 1)).any():  # the encoding cannot tell how far out
        unclipped = (codec.features(cells.quiet())[0][is_present] - scale["mean"]) / scale["spread"]
    bins[unclipped < low - 1e-3], bins[unclipped > high + 1e-3] = 0, len(edges)
    missing = np.array([len(encoded) - len(ranks), len(ranks)])
    values = np.bincount(bins, minlength=len(edges) + 1)
    return {"missing": missing, "values": values, "moments": _moments(z_scores)}


def _count_ids(codec: Any, ids: np.ndarray) -> dict[str, np.ndarray]:
    counts = np.bincount(ids, minlength=codec.size)
    missing, counts[MISSING_ID] = counts[MISSING_ID], 0
    return {"missing": np.array([missing, len(ids) - missing]), "ids": counts}


def _histogram(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.bincount(edges.searchsorted(values, "right"), minlength=len(edges) + 1)


def _moments(values: np.ndarray) -> np.ndarray:
    values = np.nan_to_num(values).astype(float)
    return np.array([len(values), values.sum(), np.square(values).sum()])


def _to_lists(tally: dict[str, Any]) -> Values:
    """Return a tally as JSON. Its moments are rounded, since exact ones could give a few values away."""
    lists = {part: np.asarray(counts).tolist() for part, counts in tally.items()}
    if "moments" in tally:
        count, mean, std = mean_and_std(tally["moments"])
        digits = 2 - int(np.floor(np.log10(std or 1)))
        lists["moments"] = (
            [count, round(mean, digits), round(std, digits)] if count >= MIN_SHARED_ROWS else [0, 0, 0]
        )
    return lists | ({"classes": tally["classes"].round(1).tolist()} if "classes" in tally else {})


def mean_and_std(moments: np.ndarray) -> tuple[int, float, float]:
    """Return the count, the mean and the standard deviation of the values behind `_moments`."""
    mean, mean_square = (moments[1:] / max(1, moments[0])).tolist()
    return int(moments[0]), mean, max(0.0, mean_square - mean**2) ** 0.5
