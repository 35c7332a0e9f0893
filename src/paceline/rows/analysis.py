"""The details of a scored split that the report shows and that `compare` pairs up."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from paceline.data.cells.text import as_text
from paceline.errors import shorten
from paceline.rows.column import Asked, Dense, of_column
from paceline.rows.layout import Layout
from paceline.rows.pieces import Piece
from paceline.rows.scoring import Judged, Scoreboard
from paceline.run.record import Analysis, Attended, Example, HeadDetails

SHOWN_INPUTS = 16
ATTENDED_ROWS = 2

Fetch = Callable[[Iterable[int]], dict[int, Piece]]


def analyse(
    board: Scoreboard, sample: Judged, fetch: Fetch, outputs_for: Callable[[np.ndarray], Dense]
) -> Analysis:
    layout, batch = board.decider.layout, sample.predicted.batch
    in_order, heads = np.argsort(batch["rows"]), {}
    for name, verdict in sample.verdicts.items():
        if verdict.labelled.any():
            heads[name] = _of_head(board, sample, name, in_order[verdict.labelled[in_order]])
    attended = batch["rows"][in_order[:ATTENDED_ROWS]]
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
    return {"heads": heads, "attention": attention}


def _of_head(board: Scoreboard, sample: Judged, name: str, at: np.ndarray) -> HeadDetails:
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
    return {
        "type": board.decider.heads[name].type,
        **codec.details(decision, labels, merits, board.sums.heads[name]),
        "examples": [
            {"row": row, "predicted": label, "confidence": confidence}
            for row, label, confidence in zip(
                rows[shown].tolist(), spelled["predicted"].tolist(), confidences, strict=True
            )
        ],
        "rows": rows.tolist(),
        "merits": [float(f"{merit:.6g}") for merit in merits],
    }


def _as_written(piece: Piece, head: str, layout: Layout) -> Example:
    pictures = {name: codecs[0].thumbnails(piece.cells(name)) for name, codecs in layout.inputs.items()}
    texts = [name for name, thumbnails in pictures.items() if thumbnails is None][:SHOWN_INPUTS]
    return {
        "place": piece.place(0),
        "truth": _text(piece, head),
        "inputs": {name: _text(piece, name) for name in texts},
        "thumbnails": [thumbnail for own in pictures.values() for thumbnail in own or ()],
    }


def _text(piece: Piece, name: str, width: int = 300) -> str:
    return shorten(" ".join((as_text(piece.cells(name).array)[0].as_py() or "").split()), width)
