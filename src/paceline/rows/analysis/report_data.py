"""The details of a scored split that the report shows and that `compare` pairs up."""

from collections.abc import Callable
from typing import Any

import numpy as np

from paceline import seeds
from paceline.metrics.intervals import Sampling, of_ratio
from paceline.rows.analysis import conformal
from paceline.rows.analysis.conformal_fitting import fit_spread
from paceline.rows.analysis.example_row import typical_file
from paceline.rows.analysis.explain import importance
from paceline.rows.analysis.explain.attributions import usual_file
from paceline.rows.columns.base import SHOWN_EXAMPLES, Asked, Dense, of_column, weights_of
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.columns.row_chunk import Fetch, Piece
from paceline.rows.data.independence import sampling_of
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.ensemble.validation import ByPart
from paceline.rows.scoring.evaluator import Judged, Scoreboard
from paceline.rows.scoring.label_issues import Doubt
from paceline.rows.scoring.postprocess import Decider
from paceline.run.record import Analysis, Attended, Example, HeadDetails, Importance
from paceline.run.saved import Files

SHOWN_INPUTS = 16
SHOWN_CHARACTERS = 300
ATTENDED_ROWS = 2


def analyse(
    board: Scoreboard,
    sample: Judged,
    fetch: Fetch,
    outputs_for: Callable[[np.ndarray], Dense],
    cross_validated: bool,
) -> Analysis:
    layout, batch = board.decider.layout, sample.predicted.batch
    scores, attended = of_scores(board, sample, cross_validated), np.sort(batch["rows"])[:ATTENDED_ROWS]
    heads = scores["heads"]
    fetched = fetch([*attended.tolist(), *(e["row"] for head in heads.values() for e in head["examples"])])
    for name, head in heads.items():
        for example in head["examples"]:
            example.update(_as_written(fetched[example["row"]], name, layout))
    outputs = outputs_for(attended)
    attention: list[Attended] = []
    for name, codec in layout.codecs():
        for i, piece in enumerate(fetched[row] for row in attended.tolist()):
            own = {part: array[i : i + 1] for part, array in of_column(outputs, name).items()}
            if sentences := codec.attention(piece.cells(name), own):
                attention.append({"place": piece.place(0), "sentences": sentences})
    return scores | {"attention": attention}


def of_scores(board: Scoreboard, sample: Judged, cross_validated: bool = False) -> Analysis:
    """Return each head's details, with its scores' intervals and baselines."""
    batch = sample.predicted.batch
    in_order = np.argsort(batch["rows"])
    analysis: Analysis = {"heads": {}}
    for name, verdict in sample.verdicts.items():
        at = in_order[verdict.labelled[in_order]]
        if weights_of(of_column(batch, name))[at].any():
            sampling = sampling_of(batch, at, board.sums.rows, cross_validated)
            analysis["heads"][name] = _of_head(board, sample, name, at, sampling)
    if (matches := sample.exact_matches()) and matches[1].any():
        right, weights = matches
        sampling = sampling_of(batch, np.arange(len(right)), board.sums.rows, cross_validated)
        analysis["intervals"] = sampling.intervals({"all_right": of_ratio(weights * right, weights)}, {})
    return analysis


def for_headlines(analysis: Analysis) -> Analysis:
    """Return only the intervals and baselines."""
    kept = ("type", "intervals", "baseline", "trivial", "positive")
    heads: Any = {
        name: {k: v for k, v in head.items() if k in kept} for name, head in analysis["heads"].items()
    }
    return analysis | {"heads": heads}


def doubted_examples(doubts: list[Doubt], layout: Layout, fetch: Fetch) -> dict[str, list[Example]]:
    """The first few of each head."""
    shown = {name: [own for own in doubts if own.head == name][:SHOWN_EXAMPLES] for name in layout.heads}
    fetched = fetch(doubt.row for own in shown.values() for doubt in own)
    return {
        name: [
            {"row": doubt.row, "predicted": doubt.predicted, "confidence": doubt.confidence}
            | _as_written(fetched[doubt.row], name, layout)
            for doubt in own
        ]
        for name, own in shown.items()
        if own
    }


def _of_head(board: Scoreboard, sample: Judged, name: str, at: np.ndarray, sampling: Sampling) -> HeadDetails:
    codec, batch = board.decider.layout.heads[name], sample.predicted.batch
    decision, merits, rows = (
        sample.decisions[name].only(at),
        sample.verdicts[name].merit[at],
        batch["rows"][at],
    )
    labels = {part: array[at] for part, array in of_column(batch, name).items()}
    shown = codec.examples(decision, merits)
    spelled = codec.columns(decision.only(shown), Asked())
    confidences: list[Any] = (
        spelled["confidence"].tolist() if "confidence" in spelled else [None] * len(shown)
    )
    adjustment = board.decider.adjustments[name]
    details = codec.details(decision, labels, merits, board.sums.heads[name], adjustment)
    return {
        "type": board.decider.heads[name].type,
        **details,
        "intervals": sampling.intervals(
            codec.estimates(decision, labels, adjustment), details.get("baseline", {})
        ),
        "examples": [
            {"row": row, "predicted": label, "confidence": confidence}
            for row, label, confidence in zip(
                rows[shown].tolist(), spelled["predicted"].tolist(), confidences, strict=True
            )
        ],
        "rows": rows.tolist(),
        "merits": _rounded(merits),
        "compared": {part: _rounded(own[at]) for part, own in sample.compared(name).items()},
    }


def _rounded(values: np.ndarray) -> list[float]:
    return (
        values.tolist() if values.dtype.kind == "i" else [float(f"{value:.6g}") for value in values.tolist()]
    )


def _as_written(piece: Piece, head: str, layout: Layout) -> Example:
    pictures = {name: codecs[0].thumbnails(piece.cells(name)) for name, codecs in layout.inputs.items()}
    texts = [name for name, thumbnails in pictures.items() if thumbnails is None][:SHOWN_INPUTS]
    return {
        "place": piece.place(0),
        "truth": piece.shown(head, SHOWN_CHARACTERS)[0],
        "inputs": {name: piece.shown(name, SHOWN_CHARACTERS)[0] for name in texts},
        "thumbnails": [thumbnail for own in pictures.values() for thumbnail in own or ()],
    }


USUAL_ROWS = 2_000
PREDICTIONS = {"fast": 8_000, "balanced": 24_000, "best": 100_000}
"""Spent on the columns' importance, which comes to a few hundredths of a run's time."""
MOST_INPUTS = 400


def model_files(prepared: PreparedRows, valid: Judged | None) -> Files:
    """For a row's reasons, for intervals, and for the page on which the model is tried."""
    blocks, random = prepared.layout.blocks(), seeds.generator(prepared.config.train.seed, "conclusions")
    rows = prepared.splits["train"].rows
    sample = blocks.collator(prepared.arrays("train"))(
        rows[random.choice(len(rows), min(len(rows), USUAL_ROWS), replace=False)]
    )
    fitted = {}
    for name, head in prepared.layout.heads.items():
        is_scored = head.has_intervals and valid and name in valid.verdicts
        if valid and is_scored and (spread := fit_spread(prepared, valid, name, random)):
            fitted[name] = spread
    typical = typical_file(prepared.layout, next(prepared.dataset.pieces("train")))
    return usual_file(prepared.layout, sample) | conformal.to_files(fitted) | typical


def held_out_importance(
    prepared: PreparedRows, decider: Decider, judges: ByPart, fetch: Fetch
) -> dict[str, Importance]:
    layout = prepared.layout
    if not 1 < len(layout.inputs) <= MOST_INPUTS or not any(
        head.has_levels for head in layout.heads.values()
    ):
        return {}
    budget = importance.affordable(layout, PREDICTIONS[prepared.config.preset or "balanced"])
    rows = importance.shuffled(prepared.splits["valid"].rows, budget).astype(np.int64)
    parts, collate = prepared.parts("valid", rows), layout.collator(prepared.arrays("valid"))
    unseen = [
        importance.Unseen(collate(own) | {"rows": own}, judges(part))
        for part in np.unique(parts).tolist()
        for own in np.array_split(rows[parts == part], -(-(parts == part).sum() // layout.scoring_rows))
    ]
    return importance.importance(decider, unseen, budget, fetch)
