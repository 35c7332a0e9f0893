"""The classification head, which predicts one class for each row."""

import functools
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from paceline.config.heads import Calibrate, CategoryHead
from paceline.config.user_config import to_dotted_key
from paceline.data.cache import Arrays
from paceline.data.cells import label_types
from paceline.data.cells.matching import means_no_label
from paceline.data.ragged import Ragged
from paceline.errors import PacelineError, shorten
from paceline.metrics import Metrics, estimates, thresholds
from paceline.metrics.calibration import fit_softmax_temperature, log_softmax
from paceline.metrics.classes import CategoryScores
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
from paceline.rows.columns.heads import binary
from paceline.rows.columns.heads.classes import WHOLE, distance_losses, natural_sort_key, uses_distance_loss
from paceline.rows.columns.row_chunk import Cells
from paceline.run.family import RowScores
from paceline.run.record import HeadDetails, Measure

MAX_CLASSES = 200_000
LOG_LOSS = Measure("log loss", sign=-1)


@dataclass
class CategoryLabels(binary.BinaryClasses):
    """The codec of a single-label classification target."""

    kind, measure = "category_labels", Measure("accuracy", is_hit=True)
    is_integer: bool
    """Whether the labels are integers. Models before format 3 have this and no `dtype`."""
    is_range: bool
    """Whether the classes are a declared range of integers, outside which a label is an error."""
    dtype: str = ""
    """The labels' type in the training table, which predictions have too. It is empty for text."""

    @staticmethod
    def fit(head: CategoryHead, sample: ColumnSample) -> "CategoryLabels":
        cells, profile = sample.cells, sample.profile
        merge, dtype = cells.reading.data.merge_labels, label_types.dtype_of(cells.array.type, profile.dtype)
        codec = functools.partial(CategoryLabels, merge=merge, is_integer=dtype == "int", dtype=dtype)
        if head.first_label is None and head.classes is None:
            classes = sorted(profile.values, key=natural_sort_key)
            return codec(classes, [profile.values[c] for c in classes], is_range=False)
        first = head.first_label or 0
        counts = {
            int(float(label)): n for label, n in profile.values.items() if WHOLE.fullmatch(label.strip())
        }
        stop = first + (head.classes or max(2, max(counts, default=first) + 1 - first))
        if stop - first > MAX_CLASSES:
            raise PacelineError(
                f'Column "{cells.name}": the labels from {first} to {stop - 1} are more than {MAX_CLASSES:,} '
                f"classes. Leave out {to_dotted_key(('heads', cells.name, 'first_label'))}, so that only the "
                "labels in use are classes."
            )
        labels = range(first, stop)
        return codec([str(n) for n in labels], [counts.get(n, 0) for n in labels], is_range=True)

    def encode(self, cells: Cells) -> Arrays:
        if self.is_range:
            texts, inverse = cells.distinct()
            texts = [str(int(float(t))) if t and WHOLE.fullmatch(t.strip()) else t for t in texts]
        else:
            texts, class_ids, inverse = cells.look_up(self.known)
            is_mark = [i is None and means_no_label(t or "") for t, i in zip(texts, class_ids, strict=True)]
            cells.note_rows(np.array(is_mark, bool)[inverse], 'holds a mark that was taken for "no label"')
            texts = [None if marked else text for text, marked in zip(texts, is_mark, strict=True)]
        ids = np.array([NO_LABEL if text is None else self.id_of(text) for text in texts], np.int32)[inverse]
        if self.is_range and (outside := np.flatnonzero(ids < NO_LABEL)).size:
            raise PacelineError(
                f'{cells.place(int(outside[0]))}: column "{cells.name}" holds the label '
                f'"{shorten(str(texts[inverse[outside[0]]]))}", '
                f"outside its declared range of {self.classes[0]} to "
                f"{self.classes[-1]}. Fix it, or change the head's first label or its number of classes."
            )
        return {"labels": ids}

    def collate(self, arrays: Arrays, rows: np.ndarray) -> Dense:
        ids = super().collate(arrays, rows)["labels"]
        return {"labels": ids.clip(0).astype(np.int64), "ids": ids, "labelled": ids != NO_LABEL}

    def label_ids(self, arrays: Arrays) -> Ragged:
        ids = self.single_label_ids(arrays)
        return Ragged(ids, np.arange(len(ids) + 1))

    def single_label_ids(self, arrays: Arrays) -> np.ndarray:
        return np.asarray(arrays["labels"])

    @functools.cached_property
    def output_labels(self) -> list[Any]:
        return label_types.json_labels(self.classes, "int" if self.is_integer else self.dtype)

    def python_labels(self) -> list[Any]:
        return label_types.python_labels(self.classes, "int" if self.is_integer else self.dtype)

    def json_values(self) -> list[Any]:
        return self.output_labels

    def targets(self, batch: Dense, settings: CategoryHead) -> Targets | None:
        if settings.loss != "cross_entropy":
            return None
        labels, weights = batch["labels"], ((batch["ids"] >= 0) * weights_of(batch)).astype(np.float32)
        if (by_class := self.class_weights(settings)) is not None:
            weights *= by_class[labels]
        values = (labels[:, None] == np.arange(len(self.classes))).astype(np.float32)
        return Targets("softmax", values, weights[:, None])

    def held_out_loss(self, logits: np.ndarray, batch: Dense, settings: CategoryHead) -> float | None:
        if uses_distance_loss(settings):
            return None
        known = batch["ids"] >= 0
        logits, truth, weights = logits[known], batch["ids"][known], weights_of(batch)[known]
        logits = logits / fit_softmax_temperature(logits, truth, weights)
        return -float(weights @ log_softmax(logits)[np.arange(len(truth)), truth])

    def calibrate(self, logits: np.ndarray, batch: Dense, allowed: Calibrate) -> HeadCalibration:
        known = batch["ids"] >= 0
        logits, truth, weights = logits[known], batch["ids"][known], weights_of(batch)[known]
        temperature = fit_softmax_temperature(logits, truth, weights) if allowed.temperature else None
        if len(self.classes) != 2:
            return HeadCalibration(temperature)
        log_odds = (logits[:, 1] - logits[:, 0]) / (temperature or 1.0)
        return HeadCalibration(
            temperature,
            counts=thresholds.counts_below(log_odds, truth == 1, weights),
            effective_rows=[round(count_units(batch, batch["ids"] == side), 2) for side in range(2)],
        )

    def needs_cross_fitting(self, batch: Dense, settings: CategoryHead) -> bool:
        ids = batch["ids"]
        commonest = np.bincount(ids.clip(0), ids >= 0).argmax()
        has_rule = isinstance(settings.threshold, str)
        return has_rule or count_units(batch, (ids >= 0) & (ids != commonest)) < FEW_UNITS

    def decide(self, logits: np.ndarray, batch: Dense, calibration: HeadCalibration) -> Decision:
        decision = Decision.among(logits, logits.argmax(1), calibration)
        if calibration.cut is None or (positive := calibration.positive) is None:
            return decision
        is_positive = binary.positive_log_odds(decision, positive) >= calibration.cut
        return Decision.among(logits, np.where(is_positive, positive, 1 - positive), calibration)

    def new_accumulator(self) -> CategoryScores:
        return CategoryScores.empty(len(self.classes))

    def evaluate_rows(
        self,
        decision: Decision,
        outputs: Dense,
        batch: Dense,
        settings: CategoryHead,
        accumulator: CategoryScores,
    ) -> RowResults:
        labelled, labels, truth = batch["labelled"], batch["labels"], batch["ids"]
        log_probs = decision.log_probs
        assert log_probs is not None
        label_log_probs = log_probs[np.arange(len(labels)), labels]
        losses = -label_log_probs
        if uses_distance_loss(settings):
            losses = distance_losses(outputs, np.arange(len(self.classes)) == labels[:, None], settings)
        weights, is_correct = weights_of(batch), truth == decision.chosen
        accumulator.add(*(part[labelled] for part in (truth, decision.chosen, log_probs, losses, weights)))
        compared = {"log_chances": np.where(truth >= 0, label_log_probs, np.nan)}
        compared |= {"classes": truth} if len(self.classes) == 2 else {}
        losses = losses * (truth >= 0)
        return RowResults(labelled, is_correct, is_correct.astype(float), ~is_correct, losses, compared)

    def result(self, accumulator: CategoryScores, calibration: HeadCalibration) -> Metrics:
        result = accumulator.result()
        if (positive := calibration.positive) is None:
            return result
        leading = {name: result[name] for name in ("loss", "accuracy", "macro_f1")}
        leading |= accumulator.binary_metrics(positive)
        if calibration.cut is not None:
            leading |= {"threshold": binary.sigmoid(calibration.cut)} | accumulator.positive_shares(positive)
        if calibration.miss_cost:
            leading["cost"] = accumulator.mean_cost(positive, calibration.miss_cost)
        return leading | result

    @classmethod
    def comparison_scores(cls, row_scores: RowScores, compared: Dense) -> list[RowScores]:
        if "log_chances" not in compared:  # a run of format 1 did not record them
            return [row_scores]
        by_loss = replace(row_scores, measure=LOG_LOSS, values=compared["log_chances"])
        binary_scores = binary.comparison_scores(row_scores, compared) if "classes" in compared else []
        return [row_scores, by_loss, *binary_scores]

    def label_issue_scores(self, decision: Decision, batch: Dense) -> np.ndarray:
        """Return how much more probable the likeliest class is than each misclassified row's label."""
        assert decision.log_probs is not None
        probabilities, labels = np.exp(decision.log_probs), batch["labels"]
        margins = probabilities.max(1) - probabilities[np.arange(len(labels)), labels]
        return margins * (batch["ids"] >= 0) * (decision.chosen != labels)

    def details(self, scored: ScoredRows) -> HeadDetails:
        truth, chosen, weights = scored.batch["ids"], scored.decision.chosen, scored.weights
        pairs: Counter[tuple[int, int]] = Counter()
        for actual, predicted, weight in zip(truth.tolist(), chosen.tolist(), weights.tolist(), strict=True):
            pairs[actual, predicted] += weight if actual >= 0 else 0
        constant = np.full_like(chosen, np.argmax(self.counts))
        details = super().details(scored) | {
            "confusion": [[*pair, max(1, round(count))] for pair, count in pairs.most_common() if count],
            "calibration": scored.accumulator.bins.tolist(),
            "baseline": estimates.values_of(estimates.estimate_class_metrics(truth, constant, weights)),
        }
        return binary.add_details(details, scored)

    def estimates(self, scored: ScoredRows) -> dict[str, Estimate]:
        overall = estimates.estimate_class_metrics(
            scored.batch["ids"], scored.decision.chosen, scored.weights
        )
        return overall | binary.estimates_of(scored)


KIND = HeadKind(CategoryLabels, CategoryLabels.fit, has_classes=True, is_stratified=True)
