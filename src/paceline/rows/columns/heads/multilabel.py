"""The multilabel head, which predicts any number of classes for each row."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from paceline.config.heads import Calibrate, MultilabelHead
from paceline.config.user_config import Values
from paceline.data.cache import Arrays
from paceline.data.cells.labels import MULTI_HOT, SEPARATORS, join_labels, parse_multi_hot, split_cell
from paceline.data.cells.matching import means_no_label
from paceline.data.ragged import Ragged
from paceline.metrics import Metrics, estimates
from paceline.metrics.calibration import fit_label_thresholds, fit_sigmoid_temperature, log_sigmoid
from paceline.metrics.classes import ClassCounts, ratio
from paceline.metrics.intervals import Estimate
from paceline.rows.columns.base import ColumnSample, Dense
from paceline.rows.columns.features import Targets
from paceline.rows.columns.head_base import (
    FEW_UNITS,
    NO_LABEL,
    Decision,
    HeadCalibration,
    HeadKind,
    RowResults,
    ScoredRows,
    count_units,
    weights_of,
)
from paceline.rows.columns.heads.classes import Classes, distance_losses, natural_sort_key, uses_distance_loss
from paceline.rows.columns.row_chunk import Cells
from paceline.rows.columns.summary import DataSummary
from paceline.run.record import HeadDetails, Measure

LABEL_BINS = 10


@dataclass
class MultilabelScores(ClassCounts):
    """The accumulator of multilabel metrics."""

    def add(self, batch: Dense, predicted: np.ndarray, losses: np.ndarray) -> None:
        """Add a batch's labelled rows to the counts. `predicted` is boolean [rows, classes]."""
        rows = (batch["labels"] > 0, batch["ids"], predicted, losses, weights_of(batch))
        truth, ids, predicted, losses, weights = (part[batch["labelled"]] for part in rows)
        unseen_labels = [[i for i in row if i < NO_LABEL] for row in ids.tolist()]
        self.hits += weights @ (truth & predicted)
        self.predicted += weights @ predicted
        self.actual += weights @ truth
        for labels, weight in zip(unseen_labels, weights.tolist(), strict=True):
            self.unseen_weights.update(dict.fromkeys(labels, weight))
        self.count(np.array([not labels for labels in unseen_labels], bool), losses, weights)

    def result(self) -> Metrics:
        micro, macro = self.f1()
        loss = ratio(self.loss, self.known)
        return {"loss": loss, "micro_f1": micro, "macro_f1": macro, "rows": self.rows, "unseen": self.unseen}


@dataclass
class MultiLabels(Classes):
    """The codec of a multilabel target."""

    kind, measure = "multi_labels", Measure("mean F1 of a row")
    padding: ClassVar = {"ids": NO_LABEL}
    separator: str | None
    always_some: bool
    """Whether every labelled training row has a label, so that every prediction should."""
    labelled_rows: int

    @staticmethod
    def fit(head: MultilabelHead, sample: ColumnSample) -> "MultiLabels":
        cells, counts, separator = sample.cells, sample.profile.values, head.separator
        classes = sorted(counts, key=natural_sort_key)
        always_some = all(split_cell(text, separator) != [] for text in cells.distinct()[0])
        merge, labelled_rows = cells.reading.data.merge_labels, sample.rows - sample.profile.missing
        sizes: list[float] = [counts[label] for label in classes]
        return MultiLabels(classes, sizes, merge, separator, always_some, labelled_rows)

    def encode(self, cells: Cells) -> Arrays:
        texts, inverse = cells.distinct()
        missing = cells.reading.data.missing
        ids = [[NO_LABEL] if text is None else self._parse_ids(text, missing) for text in texts]
        return {"labels": Ragged.from_lists([ids[i] for i in inverse.tolist()])}

    def collate(self, arrays: Arrays, rows: np.ndarray) -> Dense:
        """Return a batch with multi-hot `labels`, and `ids` that has unseen ones too, padded by -1."""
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

    def held_out_loss(self, logits: np.ndarray, batch: Dense, settings: MultilabelHead) -> float | None:
        if uses_distance_loss(settings):
            return None
        logits = logits / fit_sigmoid_temperature(logits, batch["labels"], weights_of(batch))
        return -float(weights_of(batch) @ log_sigmoid(logits * (2 * batch["labels"] - 1)).sum(1))

    def calibrate(self, logits: np.ndarray, batch: Dense, allowed: Calibrate) -> HeadCalibration:
        if not (labelled := batch["labelled"]).any():
            return HeadCalibration()
        logits, truth = logits[labelled], batch["labels"][labelled] > 0
        weights = weights_of(batch)[labelled]
        temperature = fit_sigmoid_temperature(logits, truth, weights) if allowed.temperature else 1.0
        if not allowed.thresholds:
            return HeadCalibration(temperature)
        thresholds = fit_label_thresholds(logits / temperature, truth, weights)
        return HeadCalibration(temperature, thresholds.round(3).tolist())

    def needs_cross_fitting(self, batch: Dense, settings: MultilabelHead) -> bool:
        """Return whether the rows are few for the number of labels, as each gets its own threshold."""
        return count_units(batch, batch["labelled"]) < FEW_UNITS * len(self.classes) / 4

    def decide(self, logits: np.ndarray, batch: Dense, calibration: HeadCalibration) -> Decision:
        logits = logits / (calibration.temperature or 1.0)
        margins = logits - np.array(calibration.thresholds or 0.0)
        chosen, log_probs = margins > 0, log_sigmoid(logits)
        chosen[np.arange(len(chosen)), margins.argmax(1)] |= self.always_some
        # Confidence is the lowest chosen probability or, with none chosen, 1 minus the highest.
        probabilities = np.exp(log_probs)
        lowest_chosen = np.where(chosen, probabilities, 1).min(1)
        return Decision(chosen, log_probs, np.where(chosen.any(1), lowest_chosen, 1 - probabilities.max(1)))

    def new_accumulator(self) -> MultilabelScores:
        return MultilabelScores(*np.zeros((3, len(self.classes))))

    def evaluate_rows(
        self,
        decision: Decision,
        outputs: Dense,
        batch: Dense,
        settings: MultilabelHead,
        accumulator: MultilabelScores,
    ) -> RowResults:
        labelled, truth, ids = batch["labelled"], batch["labels"] > 0, batch["ids"]
        chosen, log_probs = decision.chosen, decision.log_probs
        assert log_probs is not None
        if uses_distance_loss(settings):
            losses = distance_losses(outputs, batch["labels"], settings)
        else:
            with np.errstate(divide="ignore"):
                log_probs_absent = np.log(-np.expm1(log_probs.clip(max=-1e-300)))
            losses = -np.where(truth, log_probs, log_probs_absent).sum(1)
        accumulator.add(batch, chosen, losses)
        sizes = (ids != NO_LABEL).sum(1) + chosen.sum(1)
        row_f1 = np.where(sizes > 0, 2 * (truth & chosen).sum(1) / sizes.clip(1), 1.0)
        return RowResults(labelled, row_f1 == 1, row_f1, row_f1 != 1, losses)

    def label_issue_scores(self, decision: Decision, batch: Dense) -> np.ndarray:
        """Score each row by the label that is most surely missing or wrongly present."""
        assert decision.log_probs is not None
        errors = np.abs(np.exp(decision.log_probs) - batch["labels"]) * (decision.chosen != batch["labels"])
        return 2 * errors.max(1) - 1

    def details(self, scored: ScoredRows) -> HeadDetails:
        assert scored.decision.log_probs is not None
        truth, weights = scored.batch["labels"] > 0, scored.weights
        constant = np.broadcast_to(np.arange(len(self.classes)) == np.argmax(self.counts), truth.shape)
        return super().details(scored) | {
            "baseline": estimates.values_of(estimates.estimate_multilabel_metrics(truth, constant, weights)),
            "calibration": label_bins(np.nan_to_num(np.exp(scored.decision.log_probs)), truth, weights),
        }

    def estimates(self, scored: ScoredRows) -> dict[str, Estimate]:
        truth = scored.batch["labels"] > 0
        return estimates.estimate_multilabel_metrics(truth, scored.decision.chosen, scored.weights)

    def _parse_ids(self, cell: str, missing: list[str]) -> list[int]:
        """Return the ids of a cell's labels, split in the way that leaves the fewest unseen.

        A later file may use another separator than the training file did.
        """
        is_row_of_flags = len(parse_multi_hot(cell) or ()) == len(self.classes) > 2
        candidates = []
        for separator in (MULTI_HOT if is_row_of_flags else self.separator, *SEPARATORS, "json"):
            labels = split_cell(cell, separator) or []
            if len(labels) == 1 and (labels[0] in missing or (means_no_label(cell) and self.id_of(cell) < 0)):
                return [NO_LABEL]
            candidates.append(sorted(set(map(self.id_of, labels))))
            if min(candidates[-1], default=0) >= 0:
                break
        return min(candidates, key=lambda ids: sum(i < NO_LABEL for i in ids))


def label_bins(probabilities: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> list[list[float]]:
    """Return each calibration bin's size, positives and summed probability, over all labels of all rows."""
    return [
        np.histogram(probabilities, LABEL_BINS, (0, 1), weights=part * weights[:, None])[0].tolist()
        for part in (np.ones_like(probabilities), truth, probabilities)
    ]


def _choose_defaults(summary: DataSummary, name: str) -> Values:
    return {"separator": summary.column(name).separator}


KIND = HeadKind(MultiLabels, MultiLabels.fit, has_classes=True, defaults=_choose_defaults)
