"""The base class and functions that the classification heads share."""

import dataclasses
import functools
import re
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.config.user_config import to_dotted_key
from paceline.data.cells.labels import label_key
from paceline.data.cells.matching import KnownLabels
from paceline.errors import PacelineError, suggest
from paceline.rows.columns.base import Dense
from paceline.rows.columns.head_base import (
    NO_LABEL,
    SHOWN_EXAMPLES,
    Decision,
    Head,
    OutputOptions,
    ScoredRows,
)
from paceline.rows.columns.row_chunk import Cells
from paceline.run.record import HeadDetails

LEAST_CONFIDENCES = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
WHOLE = re.compile(r"[+-]?\d{1,15}(\.0*)?")


@dataclass
class Classes(Head):
    """The base codec of single-label and multilabel classification targets."""

    scoring_parts = ("ids",)
    classes: list[str]
    counts: list[float]
    """The number of training rows in each class, or the sum of their weights."""
    merge: bool
    """Whether labels that are spelling variants of each other count as one, as `data.merge_labels` sets."""

    @functools.cached_property
    def known(self) -> KnownLabels:
        """A lookup from a label's text to its class index."""
        return KnownLabels(self.classes, self.merge)

    def id_of(self, label: str) -> int:
        if (class_id := self.known.find(label)) is not None:
            return class_id
        return NO_LABEL - 1 - (zlib.crc32(label_key(label, self.merge).encode()) >> 2)

    def with_classes(self, labels: list[str]) -> "Classes":
        counts = dict(zip(self.classes, self.counts, strict=True)) | dict.fromkeys(labels, 0)
        classes = sorted(counts, key=natural_sort_key)
        return dataclasses.replace(self, classes=classes, counts=[counts[label] for label in classes])

    def with_sample_weights(self, cells: Cells, weights: np.ndarray) -> "Classes":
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

    def class_counts(self) -> list[float]:
        return self.counts

    def class_weights(self, settings: Any) -> np.ndarray | None:
        """Return the configured weight of each class, or None. `check` has rejected unknown labels."""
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
                    f"{to_dotted_key(('heads', name, 'class_weights'))}: the training data has no label "
                    f'"{label}". {suggest(label, self.classes)}'
                )

    def spell(self, chosen: np.ndarray) -> list[Any]:
        """Convert each row's prediction to the label value that is output."""
        return [self.output_labels[i] for i in chosen.tolist()]

    @functools.cached_property
    def output_labels(self) -> list[Any]:
        """The classes as files and the server give them."""
        return self.classes

    def scores(self, outputs: Dense, settings: Any) -> np.ndarray:
        logits = super().scores(outputs, settings)
        # An L1 or L2 loss trains the outputs to be 0 or 1, not to be logits.
        return 8 * (logits - 0.5) if uses_distance_loss(settings) else logits

    def column_types(self, options: OutputOptions) -> dict[str, type]:
        label_type = type(self.output_labels[0]) if self.classes else str
        columns = {"predicted": label_type, "confidence": float}
        for rank in range(1, min(options.top_k or 0, len(self.classes)) + 1):
            columns |= {f"top_{rank}": label_type, f"top_{rank}_confidence": float}
        return columns | {f"probability_{label}": float for label in self.classes if options.probabilities}

    def columns(self, decision: Decision, options: OutputOptions) -> Dense:
        confidence, log_probs = decision.confidence, decision.log_probs
        assert confidence is not None and log_probs is not None
        labels = np.array(self.spell(decision.chosen), object)
        labels[confidence < (options.min_confidence or 0)] = None
        columns = {"predicted": labels, "confidence": confidence}
        ranked = np.argsort(-log_probs, 1, kind="stable")[:, : options.top_k].T if options.top_k else ()
        for rank, ids in enumerate(ranked, 1):
            columns[f"top_{rank}"] = np.array(self.output_labels, object)[ids]
            columns[f"top_{rank}_confidence"] = np.exp(log_probs[np.arange(len(ids)), ids])
        for i, label in enumerate(self.classes if options.probabilities else ()):
            columns[f"probability_{label}"] = np.exp(log_probs[:, i])
        return columns

    def details(self, scored: ScoredRows) -> HeadDetails:
        confidence = scored.decision.confidence
        assert confidence is not None
        rows, totals = (confidence, scored.weights, scored.row_scores == 1), vars(scored.accumulator)
        confidence, weights, is_correct = (part[scored.weights > 0] for part in rows)
        order = np.argsort(-confidence, kind="stable")
        answered, hits = weights[order].cumsum(), (weights * is_correct)[order].cumsum()
        ranks = np.unique(np.linspace(1, len(order), 50).astype(int)) - 1

        def point(last: int) -> list[float]:
            """Return the share of rows answered up to a rank, and their accuracy."""
            return [float(answered[last] / answered[-1]), float(hits[last] / answered[last])]

        return {
            "classes": self.classes,
            "counts": {part: totals[part].round(4).tolist() for part in ("hits", "predicted", "actual")},
            "coverage": [point(last) for last in ranks.tolist()],
            "abstaining": [
                [min_confidence, *point(kept - 1)]
                for min_confidence in LEAST_CONFIDENCES
                if (kept := int((confidence >= min_confidence).sum()))
            ],
            "trivial": f'always "{self.classes[int(np.argmax(self.counts))]}"',
        }

    def examples(self, scored: ScoredRows) -> np.ndarray:
        """Return the indices of the most confident mistakes."""
        assert scored.decision.confidence is not None
        wrong = np.flatnonzero(scored.row_scores < 1)
        return wrong[np.argsort(-scored.decision.confidence[wrong], kind="stable")[:SHOWN_EXAMPLES]]


def uses_distance_loss(settings: Any) -> bool:
    """Return whether the head trains with an L1 or L2 loss, and not with cross-entropy."""
    return settings.loss in ("l1", "l2")


def distance_losses(outputs: Dense, targets: np.ndarray, settings: Any) -> np.ndarray:
    """Return each row's mean L1 or L2 loss between the raw outputs and 0/1 targets."""
    errors = np.abs(outputs["scores"].astype(np.float64) - targets)
    return (errors ** (1 if settings.loss == "l1" else 2)).mean(1)


def natural_sort_key(label: str) -> tuple[int, float, str]:
    """Return a sort key that puts integer labels first, in numeric order."""
    return (0, float(label), label) if WHOLE.fullmatch(label) else (1, 0.0, label)
