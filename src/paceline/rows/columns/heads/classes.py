"""What the heads that predict classes have in common."""

import dataclasses
import functools
import re
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.config.user_config import dotted
from paceline.data.cells.labels import label_key
from paceline.data.cells.matching import KnownLabels
from paceline.errors import PacelineError, suggest
from paceline.rows.columns.base import (
    NO_LABEL,
    SHOWN_EXAMPLES,
    Adjustment,
    Asked,
    Decision,
    Dense,
    Head,
    weights_of,
)
from paceline.rows.columns.row_chunk import Cells
from paceline.run.record import HeadDetails

LEAST_CONFIDENCES = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
WHOLE = re.compile(r"[+-]?\d{1,15}(\.0*)?")


@dataclass
class Classes(Head):
    scoring_parts = ("ids",)
    classes: list[str]
    counts: list[float]
    """The training rows of each class, or the sum of their weights."""
    merge: bool

    @functools.cached_property
    def known(self) -> KnownLabels:
        return KnownLabels(self.classes, self.merge)

    def id_of(self, label: str) -> int:
        if (found := self.known.find(label)) is not None:
            return found
        return NO_LABEL - 1 - (zlib.crc32(label_key(label, self.merge).encode()) >> 2)

    def with_classes(self, labels: list[str]) -> "Classes":
        counts = dict(zip(self.classes, self.counts, strict=True)) | dict.fromkeys(labels, 0)
        classes = sorted(counts, key=natural)
        return dataclasses.replace(self, classes=classes, counts=[counts[label] for label in classes])

    def weighted(self, cells: Cells, weights: np.ndarray) -> "Classes":
        ids = self.label_ids(self.encode(cells))
        assert ids is not None
        known, size = ids.values >= 0, len(self.classes)
        sums = np.bincount(ids.values[known], np.repeat(weights, np.diff(ids.offsets))[known], size)
        rows = np.bincount(ids.values[known], minlength=size)
        means = np.divide(sums, rows, np.ones(size), where=rows > 0)
        return dataclasses.replace(self, counts=(means * self.counts).round(6).tolist())

    def width(self) -> int:
        return len(self.classes)

    def class_names(self) -> list[str]:
        return self.classes

    def class_counts(self) -> list[int]:
        return self.counts

    def class_weights(self, settings: Any) -> np.ndarray | None:
        """The stated weight of each class. A label that is none of them has been refused by now."""
        counts = np.array(self.counts, np.float32)
        if settings.class_weights in (None, "balanced"):
            mean = counts.sum() / np.float32((counts > 0).sum())
            return settings.class_weights and mean / np.where(counts > 0, counts, np.float32(1))
        weights = np.ones_like(counts)
        weights[[self.id_of(label) for label in settings.class_weights]] = [*settings.class_weights.values()]
        return weights

    def check(self, name: str, settings: Any, is_validated: bool) -> None:
        for label in settings.class_weights if isinstance(settings.class_weights, dict) else ():
            if self.id_of(label) < 0:
                raise PacelineError(
                    f'{dotted(("heads", name, "class_weights"))}: the training data has no label "{label}". '
                    f"{suggest(label, self.classes)}"
                )

    def spell(self, chosen: np.ndarray) -> list[Any]:
        raise NotImplementedError

    def spell_ids(self, ids: np.ndarray) -> list[Any]:
        return [self.classes[i] for i in ids.tolist()]

    def label_type(self) -> type:
        return str

    def scores(self, outputs: Dense, settings: Any) -> np.ndarray:
        scores = super().scores(outputs, settings)
        # By distance they were trained to be 0 or 1, not to be log-odds.
        return 8 * (scores - 0.5) if by_distance(settings) else scores

    def column_types(self, asked: Asked) -> dict[str, type]:
        columns = {"predicted": self.label_type(), "confidence": float}
        for rank in range(1, min(asked.top_k or 0, len(self.classes)) + 1):
            columns |= {f"top_{rank}": self.label_type(), f"top_{rank}_confidence": float}
        return columns | {f"probability_{label}": float for label in self.classes if asked.probabilities}

    def columns(self, decision: Decision, asked: Asked) -> Dense:
        confidence, log_chances = decision.confidence, decision.log_chances
        assert confidence is not None and log_chances is not None
        labels = np.array(self.spell(decision.chosen), object)
        labels[confidence < (asked.min_confidence or 0)] = None
        columns = {"predicted": labels, "confidence": confidence}
        ranked = np.argsort(-log_chances, 1, kind="stable")[:, : asked.top_k].T if asked.top_k else ()
        for rank, ids in enumerate(ranked, 1):
            columns[f"top_{rank}"] = np.array(self.spell_ids(ids), object)
            columns[f"top_{rank}_confidence"] = np.exp(log_chances[np.arange(len(ids)), ids])
        for i, label in enumerate(self.classes if asked.probabilities else ()):
            columns[f"probability_{label}"] = np.exp(log_chances[:, i])
        return columns

    def details(
        self, decision: Decision, batch: Dense, merits: np.ndarray, scores: Any, adjustment: Adjustment
    ) -> HeadDetails:
        confidence = decision.confidence
        assert confidence is not None
        counted = weights_of(batch) > 0
        confidence, weights, right = confidence[counted], weights_of(batch)[counted], merits[counted] == 1
        order = np.argsort(-confidence, kind="stable")
        answered, hits = weights[order].cumsum(), (weights * right)[order].cumsum()
        cuts = np.unique(np.linspace(1, len(order), 50).astype(int)) - 1

        def point(last: int) -> list[float]:
            """Return the share of rows answered up to a rank, and their accuracy."""
            return [float(answered[last] / answered[-1]), float(hits[last] / answered[last])]

        return {
            "classes": self.classes,
            "counts": {
                part: getattr(scores, part).round(4).tolist() for part in ("hits", "predicted", "actual")
            },
            "coverage": [point(last) for last in cuts.tolist()],
            "abstaining": [
                [least, *point(kept - 1)]
                for least in LEAST_CONFIDENCES
                if (kept := int((confidence >= least).sum()))
            ],
            "trivial": f'always "{self.classes[int(np.argmax(self.counts))]}"',
        }

    def examples(self, decision: Decision, merits: np.ndarray) -> np.ndarray:
        """The most confident mistakes."""
        assert decision.confidence is not None
        wrong = np.flatnonzero(merits < 1)
        return wrong[np.argsort(-decision.confidence[wrong], kind="stable")[:SHOWN_EXAMPLES]]


def by_distance(settings: Any) -> bool:
    return settings.loss in ("l1", "l2")


def distances(outputs: Dense, wanted: np.ndarray, settings: Any) -> np.ndarray:
    gaps = np.abs(outputs["scores"].astype(np.float64) - wanted)
    return (gaps ** (1 if settings.loss == "l1" else 2)).mean(1)


def natural(label: str) -> tuple[int, float, str]:
    """Numbers in their order, before other labels."""
    return (0, float(label), label) if WHOLE.fullmatch(label) else (1, 0.0, label)
