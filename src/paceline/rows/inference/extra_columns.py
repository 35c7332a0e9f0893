"""The optional columns of a prediction: prediction intervals and explanations."""

from typing import Protocol

from paceline.errors import PacelineError, quote_all
from paceline.rows.analysis import conformal
from paceline.rows.analysis.explain.attributions import AttributionColumns
from paceline.rows.analysis.explain.occlusion import KeyWords
from paceline.rows.columns.base import Dense, Predictor
from paceline.rows.columns.head_base import Decision, OutputOptions
from paceline.rows.columns.imputation import Imputer
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.columns.row_chunk import RowChunk
from paceline.rows.inference.prediction_intervals import IntervalColumns
from paceline.rows.scoring.evaluator import PredictedBatch
from paceline.rows.scoring.postprocess import Postprocessor
from paceline.run.saved import SavedModel


class Model(Protocol):
    """The parts of a trained model that the optional columns need."""

    saved: SavedModel
    preprocessor: Preprocessor
    imputer: Imputer
    postprocessor: Postprocessor
    attention_columns: dict[str, tuple[str, ...]]

    @property
    def predictor(self) -> Predictor: ...


class ColumnProvider(Protocol):
    """A provider of optional prediction columns."""

    def types(self) -> dict[str, type]:
        """Return the name and type of each column that it adds."""

    def columns(self, chunk: RowChunk, predicted: PredictedBatch, decisions: dict[str, Decision]) -> Dense:
        """Return the added columns for one batch. `chunk` holds just that batch's rows."""


def build_providers(model: Model, options: OutputOptions) -> list[ColumnProvider]:
    """Return the providers of the requested columns. Raise an error if the model cannot give some."""
    if options.probabilities and not any(head.class_names() for head in model.preprocessor.heads.values()):
        raise PacelineError(
            "Probabilities are for classes, and this model predicts none. A number has intervals."
        )
    return [
        *(_build_intervals(model, options.interval) if options.interval else ()),
        *(_build_explainers(model) if options.explain else ()),
    ]


def _build_intervals(model: Model, level: float) -> list[ColumnProvider]:
    """Return the provider of prediction intervals, or raise an error if the model has none."""
    heads = [name for name, head in model.preprocessor.heads.items() if head.has_intervals]
    if not heads:
        raise PacelineError(
            "Intervals are for numbers, and this model predicts none. A class has probabilities."
        )
    stored = conformal.from_files(model.saved.files)
    if missing := [name for name in heads if name not in stored]:
        raise PacelineError(
            "Intervals come from the errors on held-out rows, and this model has none stored for "
            f"{quote_all(missing)}. "
            "Train it again in a new folder, with --folds 5."
        )
    return [IntervalColumns(model.postprocessor, model.predictor, model.imputer, stored, level)]


def _build_explainers(model: Model) -> list[ColumnProvider]:
    """Return the providers of column attributions and key words, or raise an error if neither applies."""
    explainers: list[ColumnProvider] = [
        AttributionColumns(model.postprocessor, model.predictor, model.saved.files),
        KeyWords(model.postprocessor, model.predictor, model.attention_columns),
    ]
    if any(extra.types() for extra in explainers):
        return explainers
    if model.preprocessor.blocks().inputs and any(
        head.supports_attribution for head in model.preprocessor.heads.values()
    ):
        raise PacelineError(
            "A row's reasons compare it with the columns' usual values, which this model has not stored. "
            "Train it again in a new folder, or let its run finish."
        )
    raise PacelineError(
        "A prediction can be explained by a table's columns or a text's words, for a class or a number, and "
        "this model has no such pair. For written text, train with inputs.COLUMN.encoder.type=hierarchical."
    )
