"""The columns of `--interval`: a conformal interval, widened by distance in time and by missing inputs."""

from dataclasses import replace
from typing import Any, Protocol, cast

import numpy as np

from paceline.rows.analysis.conformal import Drift, ErrorModel, pooled_interval
from paceline.rows.columns.base import Dense, Predictor
from paceline.rows.columns.head_base import Decision
from paceline.rows.columns.imputation import Imputer
from paceline.rows.columns.row_chunk import Cells, RowChunk
from paceline.rows.scoring.evaluator import PredictedBatch
from paceline.rows.scoring.postprocess import Postprocessor


class _NumberHead(Protocol):
    def clip_to_sign(self, numbers: np.ndarray) -> np.ndarray: ...


class _NumberInput(Protocol):
    """A codec of the numbers block. The time column's first scale has a `highest`."""

    scales: list[dict[str, Any]]

    def features(self, cells: Cells) -> list[np.ndarray]: ...


class IntervalColumns:
    """The provider of the `HEAD_low` and `HEAD_high` columns, at one coverage level."""

    def __init__(
        self,
        postprocessor: Postprocessor,
        predictor: Predictor,
        imputer: Imputer,
        error_models: dict[str, ErrorModel],
        level: float,
    ) -> None:
        self._postprocessor, self._predictor = postprocessor, predictor
        self._imputer, self._level = imputer, level
        self._error_models = {
            head: error_models[head] for head in postprocessor.preprocessor.heads if head in error_models
        }
        self._quantiles = {
            head: error_model.quantile(level, head) for head, error_model in self._error_models.items()
        }
        self._blocks = postprocessor.preprocessor.blocks()

    def types(self) -> dict[str, type]:
        return {f"{head}_{end}": float for head in self._error_models for end in ("low", "high")}

    def columns(self, chunk: RowChunk, predicted: PredictedBatch, decisions: dict[str, Decision]) -> Dense:
        """Return conformal `HEAD_low` and `HEAD_high`, widened for drift and pooled over any imputations."""
        batch, (times, past_horizon) = predicted.batch, self._standardize_times(chunk)
        features, factors, bounds, trends = self._blocks.features(batch), {}, {}, {}
        for head, error_model in self._error_models.items():
            drift = Drift(*error_model.drift) if len(error_model.drift) else None
            factors[head] = self._quantiles[head] * (drift.factors(times) if drift else np.ones(len(times)))
            error_scales = error_model.sizes(decisions[head].chosen, features)
            bounds[head] = decisions[head].chosen + np.outer([-1, 1], factors[head] * error_scales)
            trends[head] = (drift.slope if drift else 0.0) * past_horizon * error_scales
        for rows, imputed in self._imputer.completed(batch, self._imputer.rows(batch)):
            imputed_decisions = self._postprocessor.decide(self._predictor(imputed), imputed)
            features = self._blocks.features(imputed)
            for head, error_model in self._error_models.items():
                centres = imputed_decisions[head].chosen.reshape(len(rows), -1)
                error_scales = error_model.sizes(centres.ravel(), features).reshape(centres.shape)
                half_widths = factors[head][rows, None] * error_scales
                bounds[head][:, rows] = pooled_interval(centres, half_widths, self._level)
        columns = {}
        for head, (low, high) in bounds.items():
            codec = cast(_NumberHead, self._postprocessor.preprocessor.heads[head])
            centres = decisions[head].chosen
            # Far ahead the prediction stays constant, and the interval allows for the trend going on.
            low = np.maximum(low + trends[head].clip(max=0), self._error_models[head].floor)
            columns[f"{head}_low"] = codec.clip_to_sign(np.minimum(low, centres))
            columns[f"{head}_high"] = codec.clip_to_sign(np.maximum(high + trends[head].clip(0), centres))
        return columns

    def _standardize_times(self, chunk: RowChunk) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's standardized time or NaN, and how far it is past the model's horizon."""
        for name, (first, *_) in self._blocks.inputs.items():
            codec = cast(_NumberInput, first)
            if first.block == "numbers" and "highest" in (scale := codec.scales[0]):
                cells = replace(chunk, reading=chunk.reading.without_warnings()).cells(name)
                times = codec.features(cells)[0]
                beyond = np.fmax(times - scale["highest"], 0)
                return (times - scale["mean"]) / scale["spread"], beyond / scale["spread"]
        return np.full(len(chunk.rows), np.nan), np.zeros(len(chunk.rows))
