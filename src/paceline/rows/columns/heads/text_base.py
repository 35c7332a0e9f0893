"""The batching and evaluation that text heads share, whichever decoder they have."""

import itertools
from collections.abc import Sequence

import numpy as np

from paceline.config.heads import TextHead
from paceline.data.cache import Arrays
from paceline.data.ragged import Ragged
from paceline.metrics import estimates
from paceline.metrics.intervals import Estimate
from paceline.metrics.texts import TextScores, rouge
from paceline.rows.columns.base import Dense
from paceline.rows.columns.head_base import (
    SHOWN_EXAMPLES,
    Decision,
    Head,
    OutputOptions,
    RowResults,
    ScoredRows,
    weights_of,
)
from paceline.run.record import HeadDetails, Measure

STUTTERING_SHARE = 0.03


class TextLabels(Head):
    """The base codec of a text generation target.

    Its arrays are `labels`, `label_text` and `source_text`. Its outputs are `written`, the generated ids, and
    `nats`, the negative log-likelihood of the label.
    """

    measure = Measure("ROUGE-1")
    scoring_parts, supports_attribution = ("source_text", "label_text"), False

    def collate(self, arrays: Arrays, rows: np.ndarray) -> Dense:
        batch = {
            name: array.texts(rows) if name.endswith("_text") else array.padded(rows).astype(np.int64)
            for name, array in arrays.items()
            if isinstance(array, Ragged)
        }
        return batch | ({"labelled": batch["labels"][:, 0] > 0} if "labels" in batch else {})

    def scores(self, outputs: Dense, settings: TextHead) -> np.ndarray:
        return outputs["written"]

    def needs_cross_fitting(self, batch: Dense, settings: TextHead) -> bool:
        return False

    def new_accumulator(self) -> TextScores:
        return TextScores()

    def evaluate_rows(
        self, decision: Decision, outputs: Dense, batch: Dense, settings: TextHead, accumulator: TextScores
    ) -> RowResults:
        labelled, truth = batch["labelled"], batch["label_text"]
        weights, words = weights_of(batch)[labelled], (batch["labels"][labelled] > 0).sum(1)
        nats, count = (float((weights * values).sum()) for values in (outputs["nats"][labelled], words))
        accumulator.add(
            truth[labelled].tolist(), decision.chosen[labelled].tolist(), weights.tolist(), nats, count
        )
        pairs = list(zip(truth, decision.chosen, strict=True))
        is_exact = np.array([reference.split() == text.split() for reference, text in pairs], bool)
        return RowResults(labelled, is_exact, np.array([rouge(*pair)[0] for pair in pairs]), ~is_exact)

    def column_types(self, options: OutputOptions) -> dict[str, type]:
        return {"predicted": str}

    def details(self, scored: ScoredRows) -> HeadDetails:
        truth = scored.batch["label_text"].tolist()
        words = round(float(np.mean([len(text.split()) for text in truth])))
        openings = [" ".join(text.split()[:words]) for text in scored.batch["source_text"]]
        baseline = estimates.estimate_text_metrics(truth, openings, scored.weights)
        return {"baseline": estimates.values_of(baseline), "trivial": f"the source's first {words} words"}

    def estimates(self, scored: ScoredRows) -> dict[str, Estimate]:
        truth, texts = scored.batch["label_text"].tolist(), scored.decision.chosen.tolist()
        return estimates.estimate_text_metrics(truth, texts, scored.weights)

    def examples(self, scored: ScoredRows) -> np.ndarray:
        return np.arange(min(SHOWN_EXAMPLES, len(scored.row_scores)))


def often_repeat_words(labels: Sequence[Sequence[str]]) -> bool:
    """Return whether labels often have a word twice in a row, as lists of digits do and prose does not."""
    repeating = sum(any(a == b and a.isalnum() for a, b in itertools.pairwise(words)) for words in labels)
    return repeating > STUTTERING_SHARE * len(labels)
