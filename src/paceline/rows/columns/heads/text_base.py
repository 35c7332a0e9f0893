"""How a head that writes text is batched and judged, whichever decoder it has."""

import itertools
from collections.abc import Sequence

import numpy as np

from paceline.config.heads import TextHead
from paceline.data.cache import Arrays
from paceline.data.ragged import Ragged
from paceline.metrics import estimates
from paceline.metrics.intervals import Estimate
from paceline.metrics.texts import TextScores, rouge
from paceline.rows.columns.base import (
    SHOWN_EXAMPLES,
    Adjustment,
    Asked,
    Decision,
    Dense,
    Head,
    Verdict,
    weights_of,
)
from paceline.run.record import HeadDetails, Measure

STUTTERING_SHARE = 0.03


class Writing(Head):
    """Its arrays are `labels`, `label_text` and `source_text`. Its outputs are `written` and `nats`."""

    measure = Measure("ROUGE-1")
    scoring_parts, has_levels = ("source_text", "label_text"), False

    def collate(self, arrays: Arrays, rows: np.ndarray) -> Dense:
        batch = {
            name: array.texts(rows) if name.endswith("_text") else array.padded(rows).astype(np.int64)
            for name, array in arrays.items()
            if isinstance(array, Ragged)
        }
        return batch | ({"labelled": batch["labels"][:, 0] > 0} if "labels" in batch else {})

    def scores(self, outputs: Dense, settings: TextHead) -> np.ndarray:
        return outputs["written"]

    def empty_scores(self) -> TextScores:
        return TextScores()

    def judge(
        self, decision: Decision, outputs: Dense, batch: Dense, settings: TextHead, scores: TextScores
    ) -> Verdict:
        keep, truth = batch["labelled"], batch["label_text"]
        weights, words = weights_of(batch)[keep], (batch["labels"][keep] > 0).sum(1)
        nats, count = (float((weights * own).sum()) for own in (outputs["nats"][keep], words))
        scores.add(truth[keep].tolist(), decision.chosen[keep].tolist(), weights.tolist(), nats, count)
        pairs = list(zip(truth, decision.chosen, strict=True))
        right = np.array([wanted.split() == text.split() for wanted, text in pairs], bool)
        return Verdict(keep, right, np.array([rouge(*pair)[0] for pair in pairs]), ~right)

    def column_types(self, asked: Asked) -> dict[str, type]:
        return {"predicted": str}

    def details(
        self, decision: Decision, batch: Dense, merits: np.ndarray, scores: TextScores, adjustment: Adjustment
    ) -> HeadDetails:
        truth = batch["label_text"].tolist()
        words = round(float(np.mean([len(text.split()) for text in truth])))
        openings = [" ".join(text.split()[:words]) for text in batch["source_text"]]
        return {
            "baseline": estimates.values_of(estimates.for_texts(truth, openings, weights_of(batch))),
            "trivial": f"the source's first {words} words",
        }

    def estimates(self, decision: Decision, batch: Dense, adjustment: Adjustment) -> dict[str, Estimate]:
        return estimates.for_texts(batch["label_text"].tolist(), decision.chosen.tolist(), weights_of(batch))

    def examples(self, decision: Decision, merits: np.ndarray) -> np.ndarray:
        return np.arange(min(SHOWN_EXAMPLES, len(merits)))


def stutter(labels: Sequence[Sequence[str]]) -> bool:
    """Whether they often have a word twice in a row, as lists of digits do and prose does not."""
    twice = sum(any(a == b and a.isalnum() for a, b in itertools.pairwise(words)) for words in labels)
    return twice > STUTTERING_SHARE * len(labels)
