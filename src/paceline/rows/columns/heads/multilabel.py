"""Any number of classes for each row, as a head."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from paceline.config.heads import Calibrate, MultilabelHead
from paceline.config.user_config import Values
from paceline.data.cache import Arrays
from paceline.data.cells.labels import FLAGS, SEPARATORS, flags_in, join_labels, split_cell
from paceline.data.cells.matching import means_no_label
from paceline.data.ragged import Ragged
from paceline.metrics import Metrics, calibration, estimates
from paceline.metrics.classes import ClassCounts, ratio
from paceline.metrics.intervals import Estimate
from paceline.rows.columns.base import (
    FEW_UNITS,
    NO_LABEL,
    Adjustment,
    Decision,
    Dense,
    HeadKind,
    Observed,
    Verdict,
    count_units,
    weights_of,
)
from paceline.rows.columns.features import Targets
from paceline.rows.columns.heads.classes import Classes, by_distance, distances, natural
from paceline.rows.columns.row_chunk import Cells
from paceline.rows.columns.summary import Shape
from paceline.run.record import HeadDetails, Measure

LABEL_BINS = 10


@dataclass
class MultilabelScores(ClassCounts):
    @staticmethod
    def empty(classes: int) -> "MultilabelScores":
        return MultilabelScores(*np.zeros((3, classes)))

    def add(
        self,
        truth: np.ndarray,
        strangers: list[list[int]],
        predicted: np.ndarray,
        losses: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        """`truth` and `predicted` are boolean [rows, classes]. `strangers` lists each row's unseen labels."""
        self.hits += weights @ (truth & predicted)
        self.predicted += weights @ predicted
        self.actual += weights @ truth
        for labels, weight in zip(strangers, weights.tolist(), strict=True):
            self.strangers.update(dict.fromkeys(labels, weight))
        self.count(np.array([not labels for labels in strangers], bool), losses, weights)

    def result(self) -> Metrics:
        micro, macro = self.f1()
        loss = ratio(self.loss, self.known)
        return {"loss": loss, "micro_f1": micro, "macro_f1": macro, "rows": self.rows, "unseen": self.unseen}


@dataclass
class MultiLabels(Classes):
    kind, measure = "multi_labels", Measure("mean F1 of a row")
    padding: ClassVar = {"ids": NO_LABEL}
    separator: str | None
    always_some: bool
    """Whether every labelled training row has a label, so that every prediction should."""
    labelled_rows: int

    @staticmethod
    def fit(head: MultilabelHead, seen: Observed) -> "MultiLabels":
        cells, counts, separator = seen.cells, seen.profile.values, head.separator
        classes = sorted(counts, key=natural)
        always_some = all(split_cell(text, separator) != [] for text in cells.distinct()[0])
        merge = cells.reading.data.merge_labels
        return MultiLabels(
            classes,
            [counts[c] for c in classes],
            merge,
            separator,
            always_some,
            seen.rows - seen.profile.missing,
        )

    def encode(self, cells: Cells) -> Arrays:
        texts, which = cells.distinct()
        ids = [
            [NO_LABEL] if text is None else self._ids_in(text, cells.reading.data.missing) for text in texts
        ]
        return {"labels": Ragged.from_lists([ids[i] for i in which.tolist()])}

    def collate(self, arrays: Arrays, rows: np.ndarray) -> Dense:
        """`labels` has a 1 for each known label. `ids` lists them all, padded with `NO_LABEL`."""
        ragged = self.label_ids(arrays)
        ids = ragged.padded(rows, NO_LABEL)
        labels = np.zeros((len(rows), len(self.classes)), np.float32)
        labels[np.nonzero(ids >= 0)[0], ids[ids >= 0]] = 1
        is_empty = ragged.offsets[rows] == ragged.offsets[rows + 1]
        return {"labels": labels, "ids": ids, "labelled": is_empty | (ids[:, 0] != NO_LABEL)}

    def spell(self, chosen: np.ndarray) -> list[Any]:
        return [join_labels([self.classes[i] for i in np.flatnonzero(row)]) for row in chosen]

    def label_ids(self, arrays: Arrays) -> Ragged:
        ids = arrays["labels"]
        assert isinstance(ids, Ragged)
        return ids

    def targets(self, batch: Dense, settings: MultilabelHead) -> Targets | None:
        if settings.loss != "cross_entropy":
            return None
        labels, weights = batch["labels"], (batch["labelled"] * weights_of(batch))[:, None].astype(np.float32)
        if (by_class := self.class_weights(settings)) is not None:
            weights = weights * np.where(labels > 0, by_class, np.float32(1))
        return Targets("sigmoid", labels, weights)

    def held_out_loss(self, scores: np.ndarray, batch: Dense, settings: MultilabelHead) -> float | None:
        if by_distance(settings):
            return None
        scores = scores / calibration.sigmoid_temperature(scores, batch["labels"], weights_of(batch))
        return -float(weights_of(batch) @ calibration.log_sigmoid(scores * (2 * batch["labels"] - 1)).sum(1))

    def calibrate(self, scores: np.ndarray, batch: Dense, allowed: Calibrate) -> Adjustment:
        if not (labelled := batch["labelled"]).any():
            return Adjustment()
        scores, truth = scores[labelled], batch["labels"][labelled] > 0
        weights = weights_of(batch)[labelled]
        temperature = calibration.sigmoid_temperature(scores, truth, weights) if allowed.temperature else 1.0
        if not allowed.thresholds:
            return Adjustment(temperature)
        cuts = calibration.thresholds(scores / temperature, truth, weights)
        return Adjustment(temperature, cuts.round(3).tolist())

    def needs_cross_fitting(self, batch: Dense, settings: MultilabelHead) -> bool:
        """Each label has a threshold of its own."""
        return count_units(batch, batch["labelled"]) < FEW_UNITS * len(self.classes) / 4

    def decide(self, scores: np.ndarray, batch: Dense, adjustment: Adjustment) -> Decision:
        scores = scores / (adjustment.temperature or 1.0)
        margins = scores - np.array(adjustment.thresholds or 0.0)
        chosen, log_chances = margins > 0, calibration.log_sigmoid(scores)
        chosen[np.arange(len(chosen)), margins.argmax(1)] |= self.always_some
        # The chance of the least certain label; for none, that the likeliest is absent.
        chances = np.exp(log_chances)
        confidence = np.where(chosen.any(1), np.where(chosen, chances, 1).min(1), 1 - chances.max(1))
        return Decision(chosen, log_chances, confidence)

    def empty_scores(self) -> MultilabelScores:
        return MultilabelScores.empty(len(self.classes))

    def judge(
        self,
        decision: Decision,
        outputs: Dense,
        batch: Dense,
        settings: MultilabelHead,
        scores: MultilabelScores,
    ) -> Verdict:
        keep, truth, ids = batch["labelled"], batch["labels"] > 0, batch["ids"]
        chosen, log_chances = decision.chosen, decision.log_chances
        assert log_chances is not None
        if by_distance(settings):
            losses = distances(outputs, batch["labels"], settings)
        else:
            with np.errstate(divide="ignore"):
                log_against = np.log(-np.expm1(log_chances.clip(max=-1e-300)))
            losses = -np.where(truth, log_chances, log_against).sum(1)
        strangers = [[i for i in row if i < NO_LABEL] for row in ids[keep].tolist()]
        scores.add(truth[keep], strangers, chosen[keep], losses[keep], weights_of(batch)[keep])
        sizes = (ids != NO_LABEL).sum(1) + chosen.sum(1)
        overlap = np.where(sizes > 0, 2 * (truth & chosen).sum(1) / sizes.clip(1), 1.0)
        return Verdict(keep, overlap == 1, overlap, overlap != 1, losses)

    def doubts(self, decision: Decision, batch: Dense) -> np.ndarray:
        """By the label that is the most surely missing or misplaced."""
        assert decision.log_chances is not None
        gaps = np.abs(np.exp(decision.log_chances) - batch["labels"]) * (decision.chosen != batch["labels"])
        return 2 * gaps.max(1) - 1

    def details(
        self,
        decision: Decision,
        batch: Dense,
        merits: np.ndarray,
        scores: MultilabelScores,
        adjustment: Adjustment,
    ) -> HeadDetails:
        assert decision.log_chances is not None
        truth, weights = batch["labels"] > 0, weights_of(batch)
        constant = np.broadcast_to(np.arange(len(self.classes)) == np.argmax(self.counts), truth.shape)
        return super().details(decision, batch, merits, scores, adjustment) | {
            "baseline": estimates.values_of(estimates.for_labels(truth, constant, weights)),
            "calibration": label_bins(np.nan_to_num(np.exp(decision.log_chances)), truth, weights),
        }

    def estimates(self, decision: Decision, batch: Dense, adjustment: Adjustment) -> dict[str, Estimate]:
        return estimates.for_labels(batch["labels"] > 0, decision.chosen, weights_of(batch))

    def _ids_in(self, cell: str, missing: list[str]) -> list[int]:
        """A later file may join its labels in another way. Then the way that leaves fewest unseen holds."""
        is_row_of_flags = len(flags_in(cell) or ()) == len(self.classes) > 2
        readings = []
        for separator in (FLAGS if is_row_of_flags else self.separator, *SEPARATORS, "json"):
            labels = split_cell(cell, separator) or []
            if len(labels) == 1 and (labels[0] in missing or (means_no_label(cell) and self.id_of(cell) < 0)):
                return [NO_LABEL]
            readings.append(sorted(set(map(self.id_of, labels))))
            if min(readings[-1], default=0) >= 0:
                break
        return min(readings, key=lambda ids: sum(i < NO_LABEL for i in ids))


def label_bins(chances: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> list[list[float]]:
    """Over every label of every row: each bin's size, its labels that are present, and its summed chances."""
    return [
        np.histogram(chances, LABEL_BINS, (0, 1), weights=part * weights[:, None])[0].tolist()
        for part in (np.ones_like(chances), truth, chances)
    ]


def _defaults(shape: Shape, name: str) -> Values:
    return {"separator": shape.column(name).separator}


KIND = HeadKind(MultiLabels, MultiLabels.fit, has_classes=True, defaults=_defaults)
