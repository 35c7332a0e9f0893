"""The columns of `--interval`: a conformal interval, widened by distance in time and by missing inputs."""

from dataclasses import replace
from typing import Any, Protocol, cast

import numpy as np

from paceline.rows.analysis.conformal import Spread, pooled_interval
from paceline.rows.analysis.error_drift import Drift
from paceline.rows.columns.base import Decision, Dense, Predictor
from paceline.rows.columns.imputation import Imputer
from paceline.rows.columns.row_chunk import Cells, Piece
from paceline.rows.scoring.evaluator import Predicted
from paceline.rows.scoring.postprocess import Decider


class _NumberHead(Protocol):
    def bounded(self, numbers: np.ndarray) -> np.ndarray: ...


class _NumberInput(Protocol):
    """A codec of the numbers block. The time column's first scale has a `highest`."""

    scales: list[dict[str, Any]]

    def features(self, cells: Cells) -> list[np.ndarray]: ...


class Intervals:
    def __init__(
        self,
        decider: Decider,
        predictor: Predictor,
        imputer: Imputer,
        spreads: dict[str, Spread],
        level: float,
    ) -> None:
        self._decider, self._predictor, self._imputer, self._level = decider, predictor, imputer, level
        self._spreads = {head: spreads[head] for head in decider.layout.heads if head in spreads}
        self._reaches = {head: spread.reach(level, head) for head, spread in self._spreads.items()}
        self._blocks = decider.layout.blocks()

    def types(self) -> dict[str, type]:
        return {f"{head}_{end}": float for head in self._spreads for end in ("low", "high")}

    def columns(self, piece: Piece, predicted: Predicted, decisions: dict[str, Decision]) -> Dense:
        batch, (times, held_for) = predicted.batch, self._times(piece)
        features, factors, ends, trends = self._blocks.features(batch), {}, {}, {}
        for head, spread in self._spreads.items():
            drift = Drift(*spread.drift) if len(spread.drift) else None
            factors[head] = self._reaches[head] * (drift.factors(times) if drift else np.ones(len(times)))
            sizes = spread.sizes(decisions[head].chosen, features)
            ends[head] = decisions[head].chosen + np.outer([-1, 1], factors[head] * sizes)
            trends[head] = (drift.slope if drift else 0.0) * held_for * sizes
        for rows, copies in self._imputer.completed(batch, self._imputer.rows(batch)):
            drawn, features = (
                self._decider.decide(self._predictor(copies), copies),
                self._blocks.features(copies),
            )
            for head, spread in self._spreads.items():
                sizes = spread.sizes(drawn[head].chosen, features).reshape(len(rows), -1)
                centres, halves = drawn[head].chosen.reshape(sizes.shape), factors[head][rows, None] * sizes
                ends[head][:, rows] = pooled_interval(centres, halves, self._level)
        columns = {}
        for head, (low, high) in ends.items():
            codec, centres = cast(_NumberHead, self._decider.layout.heads[head]), decisions[head].chosen
            # Far ahead the prediction is held, and the interval allows for the trend going on.
            low = np.maximum(low + trends[head].clip(max=0), self._spreads[head].floor)
            columns[f"{head}_low"] = codec.bounded(np.minimum(low, centres))
            columns[f"{head}_high"] = codec.bounded(np.maximum(high + trends[head].clip(0), centres))
        return columns

    def _times(self, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's time as a standard score or NaN, and how far past the model's horizon it is."""
        for name, (first, *_) in self._blocks.inputs.items():
            codec = cast(_NumberInput, first)
            if first.block == "numbers" and "highest" in (scale := codec.scales[0]):
                times = codec.features(replace(piece, reading=piece.reading.aside()).cells(name))[0]
                beyond = np.fmax(times - scale["highest"], 0)
                return (times - scale["mean"]) / scale["spread"], beyond / scale["spread"]
        return np.full(len(piece.rows), np.nan), np.zeros(len(piece.rows))
