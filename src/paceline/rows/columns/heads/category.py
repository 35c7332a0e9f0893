"""The classification head, which predicts one class for each row.

With two classes, it also has a positive class and a decision threshold.
"""

import functools
import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from paceline.config.heads import Calibrate, CategoryHead, parse_threshold_rule
from paceline.config.user_config import to_dotted_key
from paceline.data.cache import Arrays
from paceline.data.cells import label_types
from paceline.data.cells.matching import means_no_label
from paceline.data.ragged import Ragged
from paceline.errors import PacelineError, pluralize, quote_all, shorten, suggest
from paceline.metrics import Metrics, estimates, ranking
from paceline.metrics.calibration import fit_softmax_temperature, log_softmax
from paceline.metrics.classes import CategoryScores
from paceline.metrics.intervals import Estimate, estimate_ratio
from paceline.metrics.thresholds import MARGINS, ThresholdCurve, counts_below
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
from paceline.rows.columns.heads.classes import (
    WHOLE,
    Classes,
    distance_losses,
    natural_sort_key,
    uses_distance_loss,
)
from paceline.rows.columns.row_chunk import Cells
from paceline.run.family import RowScores
from paceline.run.record import HeadDetails, Measure

MAX_CLASSES = 200_000
LOG_LOSS = Measure("log loss", sign=-1)
ROC_AUC = Measure("ROC AUC", by_row=ranking.auc_by_row, decides=True)
BALANCED_ACCURACY = Measure("balanced accuracy", by_row=ranking.balanced_accuracy_by_row)
LISTED_THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.9, "f1", "recall>=0.8", "recall>=0.95", "precision>=0.8")
LISTED_COSTS = ("cost=5", "cost=20")
LIFT_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
PLOTTED_POINTS = 120


@dataclass
class CategoryLabels(Classes):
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

    def check(self, name: str, settings: CategoryHead, is_validated: bool) -> None:
        super().check(name, settings, is_validated)
        prefix, classes = to_dotted_key(("heads", name)), self.classes
        for key in ("threshold", "positive"):
            if getattr(settings, key) is not None and len(classes) != 2:
                raise PacelineError(
                    f'{prefix}.{key} is for two classes, and "{name}" has '
                    f"{pluralize(len(classes), 'class', 'classes')}: {quote_all(classes)}. Leave it out; "
                    "--min-confidence and --probabilities work with any number."
                )
        if (label := settings.positive) is not None and self.id_of(label) < 0:
            hint = suggest(label, classes)
            raise PacelineError(f'{prefix}.positive: the training data has no label "{label}". {hint}')
        if isinstance(settings.threshold, str) and not is_validated:
            raise PacelineError(
                f'{prefix}.threshold: "{settings.threshold}" is chosen on held-out predictions of both '
                "classes, and this model has none. Give a probability such as 0.3, or train with --folds 5."
            )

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
            counts=counts_below(log_odds, truth == 1, weights),
            effective_rows=[round(count_units(batch, batch["ids"] == side), 2) for side in range(2)],
        )

    def needs_cross_fitting(self, batch: Dense, settings: CategoryHead) -> bool:
        ids = batch["ids"]
        commonest = np.bincount(ids.clip(0), ids >= 0).argmax()
        has_rule = isinstance(settings.threshold, str)
        return has_rule or count_units(batch, (ids >= 0) & (ids != commonest)) < FEW_UNITS

    def apply_settings(self, calibration: HeadCalibration, settings: CategoryHead) -> HeadCalibration:
        """Return the calibration with its positive class, by default the rarer, and its threshold."""
        if len(self.classes) != 2:
            return calibration
        rarer = int(self.counts[1] <= self.counts[0])
        positive = rarer if settings.positive is None else self.id_of(settings.positive)
        rule = parse_threshold_rule(settings.threshold) if isinstance(settings.threshold, str) else ("", 0.0)
        calibration = replace(calibration, positive=positive, miss_cost=rule[1] * (rule[0] == "cost"))
        return replace(calibration, cut=_resolve_threshold(calibration, settings.threshold))

    def describe_shortfall(self, name: str, calibration: HeadCalibration, settings: Any) -> str | None:
        cause = _explain_shortfall(calibration, settings.threshold)
        return cause and f"{to_dotted_key(('heads', name, 'threshold'))}: {cause}"

    def decide(self, logits: np.ndarray, batch: Dense, calibration: HeadCalibration) -> Decision:
        decision = Decision.among(logits, logits.argmax(1), calibration)
        if calibration.cut is None or (positive := calibration.positive) is None:
            return decision
        is_positive = _positive_log_odds(decision, positive) >= calibration.cut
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
            leading |= {"threshold": _sigmoid(calibration.cut)} | accumulator.positive_shares(positive)
        if calibration.miss_cost:
            leading["cost"] = accumulator.mean_cost(positive, calibration.miss_cost)
        return leading | result

    @classmethod
    def comparison_scores(cls, row_scores: RowScores, compared: Dense) -> list[RowScores]:
        if "log_chances" not in compared:  # a run of format 1 did not record them
            return [row_scores]
        scores = [row_scores, replace(row_scores, measure=LOG_LOSS, values=compared["log_chances"])]
        if "classes" in compared:  # it has two classes
            known, is_positive = compared["classes"] >= 0, compared["classes"] == 1
            log_probs = compared["log_chances"].clip(max=-1e-15)
            log_odds = np.where(is_positive, 1, -1) * (log_probs - np.log(-np.expm1(log_probs)))
            for measure, values in ((ROC_AUC, log_odds), (BALANCED_ACCURACY, row_scores.values)):
                values = np.where(known, values, np.nan)
                scores.append(replace(row_scores, measure=measure, values=values, is_positive=is_positive))
        return scores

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
        return _add_binary_details(details, scored)

    def estimates(self, scored: ScoredRows) -> dict[str, Estimate]:
        """Return the metrics of all classes and, if there is a positive class, its shares and metrics."""
        ids, decision, positive = scored.batch["ids"], scored.decision, scored.calibration.positive
        overall = estimates.estimate_class_metrics(ids, decision.chosen, scored.weights)
        if positive is None:
            return overall
        truth, is_predicted = ids == positive, decision.chosen == positive
        all_weights = weights_of(scored.batch)
        weights = all_weights * (ids >= 0)
        if weights[truth].any() and weights[~truth].any():
            log_odds = _positive_log_odds(decision, positive)
            overall |= estimates.estimate_binary_metrics(truth, is_predicted, log_odds, weights)
        return overall | {
            "predicted_positive": estimate_ratio(all_weights * is_predicted, all_weights),
            "actual_positive": estimate_ratio(all_weights * truth, all_weights),
        }


def _explain_shortfall(calibration: HeadCalibration, threshold: float | str | None) -> str | None:
    """Return why a rule such as "recall>=0.8" cannot be met on the held-out rows, or None if it can."""
    if not isinstance(threshold, str):
        return None
    metric, minimum = parse_threshold_rule(threshold)
    if not (curve := _build_curve(calibration)):
        return "the held-out rows lack one of the classes, so no threshold can be chosen on them."
    if metric not in MARGINS or (lower_bound := curve.confidence_bound(metric).max()) >= minimum:
        return None
    observed = curve.precision if metric == "precision" else curve.recall
    if observed.max() < minimum:
        cause = f"no threshold gives a precision of {minimum:g} on the held-out rows"
    else:
        cause = f"the held-out rows are too few to promise a {metric} of {minimum:g} on new ones"
    return (
        f"{cause}. Using the surest threshold, which can promise {math.floor(100 * lower_bound) / 100:.2f}. "
        "Ask for less, or give more rows of the positive class."
    )


def _positive_log_odds(decision: Decision, positive: int) -> np.ndarray:
    assert decision.log_probs is not None
    return decision.log_probs[:, positive] - decision.log_probs[:, 1 - positive]


def _sigmoid(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)


def _add_binary_details(details: HeadDetails, scored: ScoredRows) -> HeadDetails:
    """Return `details` plus the ROC and precision curves, tables of thresholds and lift, and baselines."""
    decision, batch, calibration = scored.decision, scored.batch, scored.calibration
    if (positive := calibration.positive) is None:
        return details
    details = details | {"positive": details["classes"][positive]}
    known = batch["ids"] >= 0
    log_odds, weights = _positive_log_odds(decision, positive)[known], weights_of(batch)[known]
    truth = batch["ids"][known] == positive
    if not (counts := counts_below(log_odds, truth, weights)):
        return details
    curve, prevalence = ThresholdCurve.of(counts, 1), float(np.average(truth, weights=weights))
    points = np.stack([curve.false / curve.false[-1], curve.recall, curve.precision], 1)
    shown = np.unique(np.linspace(0, len(points) - 1, PLOTTED_POINTS).astype(int))
    cuts = {
        str(threshold): _resolve_threshold(calibration, threshold)
        for threshold in (*LISTED_THRESHOLDS, *LISTED_COSTS)
        if not _explain_shortfall(calibration, threshold)
    }
    by_chance = {"roc_auc": 0.5, "average_precision": prevalence, "precision": prevalence}
    return details | {
        "ranking": points[shown].round(4).tolist(),
        "thresholds": {
            setting: [_sigmoid(cut), *_score_threshold(truth, weights, log_odds >= cut)]
            for setting, cut in cuts.items()
            if cut is not None
        },
        "lift": ranking.lift_table(log_odds, truth, weights, LIFT_SHARES),
        "baseline": details["baseline"] | by_chance | {"f1": 2 * prevalence / (1 + prevalence)},
    }


def _score_threshold(truth: np.ndarray, weights: np.ndarray, is_predicted: np.ndarray) -> list[float]:
    """Return the predicted positive rate, precision, recall and F1 of some predictions."""
    hits, predicted, actual = (float(weights @ rows) for rows in (truth & is_predicted, is_predicted, truth))
    rate = predicted / (float(weights.sum()) or 1)
    return [rate, hits / (predicted or 1), hits / (actual or 1), 2 * hits / (predicted + actual or 1)]


def _build_curve(calibration: HeadCalibration) -> ThresholdCurve | None:
    """Return the precision-recall curve of the held-out rows, if their counts were stored."""
    counts, positive = calibration.counts, calibration.positive or 0
    return ThresholdCurve.of(counts, positive, calibration.effective_rows) if counts else None


def _resolve_threshold(calibration: HeadCalibration, threshold: float | str | None) -> float | None:
    """Convert a `threshold` setting, which is a probability or a rule, to a threshold in log-odds."""
    if not isinstance(threshold, str):
        return None if threshold is None else math.log(threshold / (1 - threshold))
    if not (curve := _build_curve(calibration)):
        return None
    match parse_threshold_rule(threshold):
        case "recall", least:
            return curve.threshold_for_recall(least)
        case "precision", least:
            return curve.threshold_for_precision(least)
        case "cost", miss_cost:
            return curve.cheapest_threshold(miss_cost)
        case "top", share:
            return curve.threshold_for_share(share)
    return curve.best_f1()


KIND = HeadKind(CategoryLabels, CategoryLabels.fit, has_classes=True, is_stratified=True)
