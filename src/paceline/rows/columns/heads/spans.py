"""The spans head, which finds labelled parts of a text: entities, slots, or the value of one field."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from paceline.config.heads import Calibrate, SpansHead
from paceline.data.cache import Arrays
from paceline.data.cells.spans import Span, SpanError, find_value, parse_spans, token_offsets, value_key
from paceline.data.ragged import Ragged
from paceline.errors import PacelineError
from paceline.metrics.calibration import fit_platt_scaling
from paceline.metrics.intervals import Estimate
from paceline.metrics.spans import Key, SpanScores, estimate_span_metrics
from paceline.rows.columns.base import ColumnSample, Dense
from paceline.rows.columns.head_base import (
    NO_LABEL,
    SHOWN_EXAMPLES,
    Decision,
    Head,
    HeadCalibration,
    HeadKind,
    OutputOptions,
    RowResults,
    ScoredRows,
    weights_of,
)
from paceline.rows.columns.heads import crf, span_defaults
from paceline.rows.columns.heads.multilabel import label_bins
from paceline.rows.columns.row_chunk import Cells
from paceline.run.family import RowScores
from paceline.run.record import Example, HeadDetails, Measure

MAX_LABELS = 1_000
LOSS_TOKENS = 10
"""The loss is scaled to a text of this many tokens, so that other heads count alike beside any length."""
DEFAULT_CUT = 0.35
"""Without validation, spans are predicted from this probability. The best cut is half of the best F1."""
MIN_CALIBRATION_SPANS = 20
SHOWN_CHARACTERS = 400
F1 = Measure("F1")

Found = dict[str, Any]
"""A predicted span: its `start`, `end`, `label`, `text` and `confidence`."""


@dataclass
class SpanLabels(Head):
    """The codec of a target of spans.

    Its arrays are each token's tag under `labels`, the `truth` as JSON and the `source_text`. Its outputs are
    the logits of the `tags`, which `condense` turns into each row's `candidates` and `nats`.
    """

    kind, measure, supports_attribution = "spans", Measure("mean F1 of a row"), False
    scoring_parts, bulky_parts, joins_mean_f1 = ("source_text", "truth"), ("labels",), True
    free_axes: ClassVar = {"tags": ["tokens"]}

    source: str
    unit: str
    is_field: bool
    labels: list[str]
    loss_scale: float = 1.0

    @staticmethod
    def fit(head: SpansHead, sample: ColumnSample) -> "SpanLabels":
        assert head.source
        codec, cells = SpanLabels(head.source, head.tokens, bool(head.field), []), sample.cells.quiet()
        rows = list(codec._read(cells, sample.neighbour(head.source).cells))
        counts = Counter(span.label for _, spans, _ in rows for span in spans or ())
        if (not counts and not cells.faults) or len(counts) > MAX_LABELS:
            found = f"{len(counts):,} labels, and the limit is {MAX_LABELS:,}" if counts else "no span"
            raise PacelineError(
                f'In the training rows, column "{cells.name}" marks {found} in "{head.source}". Check the '
                "labels, and that heads.NAME.source names the text that they belong to."
            )
        tokens = np.mean([max(1, len(offsets)) for offsets, _, _ in rows])
        return replace(codec, labels=sorted(counts) or [cells.name], loss_scale=float(LOSS_TOKENS / tokens))

    def tag_count(self) -> int:
        return 1 + 4 * len(self.labels)

    def learnt_labels(self) -> list[str]:
        return self.labels

    def output_ids_in(self, source: Head) -> list[int]:
        ids, count = list(map(source.id_of, self.labels)), len(source.learnt_labels())
        return [0, *(i if i < 0 else 1 + part * count + i for part in range(4) for i in ids)]

    def id_of(self, label: str) -> int:
        return self.labels.index(label) if label in self.labels else NO_LABEL

    def with_classes(self, labels: list[str]) -> "SpanLabels":
        return replace(self, labels=sorted({*self.labels, *labels}))

    def encode_context(self, neighbour: Callable[[str], Cells]) -> Arrays:
        return {"source_text": Ragged.from_texts(neighbour(self.source).texts())}

    def encode(self, cells: Cells) -> Arrays:
        assert cells.neighbour
        ids, tags, truths = {label: i for i, label in enumerate(self.labels)}, [], []
        for offsets, spans, truth in self._read(cells, cells.neighbour(self.source)):
            firsts, lasts = ({edges[side]: i for i, edges in enumerate(offsets)} for side in range(2))
            known = [(firsts[a], lasts[b], ids[label]) for a, b, label in spans or () if label in ids]
            if unseen := next((span.label for span in spans or () if span.label not in ids), None):
                message = "has a label that training lacks, which counts as missed,"
                cells.note(1, message, f', such as "{unseen}"')
            tags.append(crf.to_tags(known, max(1, len(offsets)), len(ids)))
            truths.append("" if truth is None else json.dumps(truth))
        return {"labels": Ragged.from_lists(tags), "truth": Ragged.from_texts(truths)}

    def collate(self, arrays: Arrays, rows: np.ndarray) -> Dense:
        ragged = {name: array for name, array in arrays.items() if isinstance(array, Ragged)}
        batch = {name: ragged[name].texts(rows) for name in self.scoring_parts if name in ragged}
        if "labels" in ragged:
            batch["labels"] = ragged["labels"].padded(rows).astype(np.int64)
            batch["labelled"] = batch["truth"] != ""
        return batch

    def condense(self, outputs: Dense, batch: Dense, inputs: Callable[[str], Dense]) -> Dense:
        """Return each row's likeliest spans that do not overlap, with their probabilities, and its loss."""
        logits, is_real = outputs["tags"].transpose(1, 0, 2), inputs(self.source)["positions"].T > 0
        offsets = [token_offsets(text, self.unit) for text in batch["source_text"]]
        candidates: list[list[tuple[Span, float]]] = [[] for _ in offsets]
        if is_real.sum(0).tolist() != [len(row) or 1 for row in offsets]:
            # To explain another head, the input was changed and no longer encodes these texts.
            return {"candidates": _object_array(candidates), "nats": np.zeros(len(offsets), np.float32)}
        probabilities = np.exp(logits - logits.max(2, keepdims=True), order="C")
        probabilities /= probabilities.sum(2, keepdims=True)
        weights, marginals, nats = crf.forward_backward(probabilities, is_real, np)
        if "labels" in batch:
            nats -= np.log(np.take_along_axis(weights, batch["labels"].T[..., None], 2)).sum((0, 2))
        taken = [set[int]() for _ in offsets]
        for probability, row, first, last, label in crf.find_candidates(marginals):
            tokens = range(first, last + 1)
            if offsets[row] and taken[row].isdisjoint(tokens) and not (self.is_field and taken[row]):
                taken[row].update(tokens)
                span = Span(offsets[row][first][0], offsets[row][last][1], self.labels[label])
                candidates[row].append((span, probability))
        return {"candidates": _object_array(map(sorted, candidates)), "nats": nats}

    def scores(self, outputs: Dense, settings: SpansHead) -> np.ndarray:
        return outputs["candidates"]

    def calibrate(self, candidates: np.ndarray, batch: Dense, allowed: Calibrate) -> HeadCalibration:
        """Fit the confidence by Platt scaling, and cut it at half of the best F1, which is optimal."""
        rows, actual, row_weights = [], 0.0, weights_of(batch)
        for row in np.flatnonzero(batch["labelled"]).tolist():
            truth, text, weight = self._true_keys(batch, row), batch["source_text"][row], row_weights[row]
            rows += [(p, self._key(span, text) in truth, weight) for span, p in candidates[row] if weight]
            actual += weight * len(truth)
        if len(rows) < MIN_CALIBRATION_SPANS or not actual:
            return HeadCalibration()
        probabilities, is_right, weights = np.array(sorted(rows, reverse=True)).T
        best_f1 = float((2 * (weights * is_right).cumsum() / (weights.cumsum() + actual)).max())
        temperature = bias = None
        if allowed.temperature:
            temperature, bias = fit_platt_scaling(_logit(probabilities), is_right, weights)
        thresholds = [round(best_f1 / 2, 4)] if allowed.thresholds else None
        return HeadCalibration(temperature, thresholds, bias=bias)

    def apply_settings(self, calibration: HeadCalibration, settings: SpansHead) -> HeadCalibration:
        if settings.threshold is None:
            return calibration
        return replace(calibration, thresholds=[settings.threshold])

    def decide(self, candidates: np.ndarray, batch: Dense, calibration: HeadCalibration) -> Decision:
        logits = _logit(np.array([p for row in candidates for _, p in row])) / (calibration.temperature or 1)
        confidences = iter((0.5 + 0.5 * np.tanh((logits + (calibration.bias or 0)) / 2)).round(4).tolist())
        cut = (calibration.thresholds or [DEFAULT_CUT])[0]
        rows = (
            [
                span._asdict() | {"text": text[span.start : span.end], "confidence": confidence}
                for (span, _), confidence in zip(row, confidences, strict=False)
                if confidence >= cut
            ]
            for row, text in zip(candidates, batch["source_text"], strict=True)
        )
        return Decision(_object_array(rows))

    def new_accumulator(self) -> SpanScores:
        return SpanScores()

    def evaluate_rows(
        self, decision: Decision, outputs: Dense, batch: Dense, settings: SpansHead, accumulator: SpanScores
    ) -> RowResults:
        pairs, losses = self._pair_keys(decision, batch), outputs["nats"].astype(float) * self.loss_scale
        weights = weights_of(batch).tolist()
        for row in np.flatnonzero(batch["labelled"]).tolist():
            accumulator.add(*pairs[row], float(losses[row]), weights[row])
        hits, predicted, actual = _count_spans(pairs).T
        sizes = predicted + actual
        row_f1 = np.where(sizes > 0, 2 * hits / sizes.clip(1), 1.0)
        compared = {"hits": hits, "sizes": sizes}
        return RowResults(batch["labelled"], row_f1 == 1, row_f1, row_f1 != 1, losses, compared)

    @classmethod
    def comparison_scores(cls, row_scores: RowScores, compared: Dense) -> list[RowScores]:
        """Return values whose mean is the F1 of all spans, and which vary as each row's influence on it."""
        weights = np.ones(len(row_scores.ids)) if row_scores.weights is None else row_scores.weights
        if not (total := weights @ compared["sizes"]):
            return [row_scores]
        f1 = 2 * (weights @ compared["hits"]) / total
        values = f1 + (2 * compared["hits"] - f1 * compared["sizes"]) * weights.sum() / total
        return [replace(row_scores, measure=F1, values=values)]

    def column_types(self, options: OutputOptions) -> dict[str, type]:
        return {"predicted": list} | ({"text": str, "confidence": float} if self.is_field else {})

    def columns(self, decision: Decision, options: OutputOptions) -> Dense:
        least = options.min_confidence or 0
        rows = _object_array([span for span in row if span["confidence"] >= least] for row in decision.chosen)
        parts = ("text", "confidence") if self.is_field else ()
        return {"predicted": rows} | {
            part: _object_array(r[0][part] if r else None for r in rows) for part in parts
        }

    def details(self, scored: ScoredRows) -> HeadDetails:
        totals, pairs = scored.accumulator, self._pair_keys(scored.decision, scored.batch)
        spans = [
            (span["confidence"], key in truth, weight)
            for row, (truth, keys), weight in zip(scored.decision.chosen, pairs, scored.weights, strict=True)
            for span, key in zip(row, keys, strict=True)
        ]
        confidence, is_right, weights = np.array(spans).reshape(-1, 3).T
        parts = ("hits", "predicted", "actual")
        return {
            "classes": totals.labels(),
            "counts": {part: [getattr(totals, part)[label] for label in totals.labels()] for part in parts},
            "calibration": label_bins(confidence[:, None], is_right[:, None], weights),
        }

    def estimates(self, scored: ScoredRows) -> dict[str, Estimate]:
        counts = _count_spans(self._pair_keys(scored.decision, scored.batch))
        return estimate_span_metrics(counts, scored.weights)

    def examples(self, scored: ScoredRows) -> np.ndarray:
        """Return the wrong rows, first those with the most confident wrong span."""
        pairs, wrong = self._pair_keys(scored.decision, scored.batch), np.flatnonzero(scored.row_scores < 1)

        def wrong_confidence(row: int) -> float:
            spans = zip(scored.decision.chosen[row], pairs[row][1], strict=True)
            return max((span["confidence"] for span, key in spans if key not in pairs[row][0]), default=0)

        return np.array(sorted(wrong.tolist(), key=wrong_confidence, reverse=True)[:SHOWN_EXAMPLES], int)

    def describe_example(self, cells: Cells, predicted: list[Found]) -> Example:
        """Return the text around the first mistake, once with the true spans and once with the predicted."""
        assert cells.neighbour
        text = (source := cells.neighbour(self.source)).texts()[0]
        truth = next(iter(self._read(cells.quiet(), source)))[1] or []
        found = list(map(_to_span, predicted))
        differing = set(truth) ^ set(found)
        first_mistake = min(differing, default=[0])[0]
        start = max(0, min(len(text) - SHOWN_CHARACTERS, first_mistake - SHOWN_CHARACTERS // 2))
        shown = slice(start, start + SHOWN_CHARACTERS)
        return {"highlighted": [_cut_at_spans(text, spans, differing, shown) for spans in (truth, found)]}

    def _read(self, cells: Cells, source: Cells) -> Iterable[tuple[list[Any], list[Span] | None, Any]]:
        """Yield each row's token offsets, its spans, and the places and labels that it is scored against.

        The last two are None without a label. A field's empty cell means that the text has none.
        """
        for row, (cell, text) in enumerate(zip(cells.texts(), source.texts(), strict=True)):
            offsets, spans = token_offsets(text, self.unit), None
            if self.is_field:
                spans = [Span(*place, cells.name) for place in find_value(cell, text, self.unit)]
                key = value_key(cell, self.unit)
                cells.note(bool(key and not spans), f'is not found in "{self.source}", and counts as missed,')
                yield offsets, spans, [(key, cells.name)] if key else []
                continue
            try:
                spans = parse_spans(cell, text, offsets) if cell.strip() else None
            except SpanError as error:
                cells.reject(row, str(error).replace("heads.NAME", f"heads.{cells.name}"))
            yield offsets, spans, None if spans is None else [self._key(span, text) for span in spans]

    def _key(self, span: Span, text: str) -> Key:
        """Return what must match: a span's offsets, or a field's value wherever the text has it."""
        place = value_key(text[span.start : span.end], self.unit) if self.is_field else span[:2]
        return place, span.label

    def _true_keys(self, batch: Dense, row: int) -> set[Key]:
        return {(tuple(place), label) for place, label in json.loads(batch["truth"][row] or "[]")}

    def _pair_keys(self, decision: Decision, batch: Dense) -> list[tuple[set[Key], list[Key]]]:
        """Return each row's true and predicted keys."""
        return [
            (self._true_keys(batch, row), [self._key(_to_span(span), text) for span in spans])
            for row, (spans, text) in enumerate(zip(decision.chosen, batch["source_text"], strict=True))
        ]


def _to_span(found: Found) -> Span:
    return Span(found["start"], found["end"], found["label"])


def _count_spans(pairs: list[tuple[set[Key], list[Key]]]) -> np.ndarray:
    """Return each row's numbers of right, predicted and true spans."""
    counts = [(len(truth.intersection(found)), len(found), len(truth)) for truth, found in pairs]
    return np.array(counts, np.int64).reshape(-1, 3)


def _cut_at_spans(
    text: str, spans: list[Span], wrong: set[Span], shown: slice
) -> list[tuple[str, str, bool]]:
    """Cut a part of a text into pieces, each with its label or "", and whether it is a mistake."""
    pieces, position = [("…" * (shown.start > 0), "", False)], shown.start
    for span in spans:
        if shown.start < span.end and span.start < shown.stop:
            start, end = max(span.start, position), min(span.end, shown.stop)
            pieces += [(text[position:start], "", False), (text[start:end], span.label, span in wrong)]
            position = end
    return [*pieces, (text[position : shown.stop] + "…" * (shown.stop < len(text)), "", False)]


def _logit(probabilities: np.ndarray) -> np.ndarray:
    """Return log-odds, within the limits to which float32 computes a probability near 1."""
    clipped = probabilities.clip(1e-4, 1 - 1e-4)
    return np.log(clipped / (1 - clipped))


def _object_array(rows: Iterable[Any]) -> np.ndarray:
    return np.fromiter(rows, object)


KIND = HeadKind(
    SpanLabels,
    SpanLabels.fit,
    is_blended=False,
    defaults=span_defaults.head_defaults,
    run_defaults=span_defaults.run_defaults,
    check=span_defaults.check,
)
