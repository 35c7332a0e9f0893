"""The `Family` of forecasts. What only training needs is imported when it is needed."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from paceline import notices
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig, Values
from paceline.errors import PacelineError
from paceline.forecast.dataset import USED_SECTIONS, ForecastDataset, plan
from paceline.forecast.model import ForecastModel
from paceline.forecast.pipeline import ForecastPipeline
from paceline.metrics import Evaluation
from paceline.run.family import Family, Inspection, Options, RowScores
from paceline.run.record import Analysis, Measure
from paceline.run.saved import SavedModel

if TYPE_CHECKING:
    from paceline.run.folder import Result
    from paceline.run.session import Session


class ForecastFamily(Family):
    """Implements `Family` for forecasts."""

    description = "a forecast"
    foreign_sections = tuple(name for name in Config.model_fields if name not in (*USED_SECTIONS, "data"))
    foreign_options = ("cache", "errors", "by")
    open, plan, public_model = ForecastDataset, staticmethod(plan), ForecastModel

    def check(self, user_config: UserConfig, head: int) -> Inspection:
        from paceline.rows.analysis.check import describe_table

        dataset = ForecastDataset(user_config)
        planned = plan(dataset, "balanced")
        for choice in planned.choices:
            notices.inform(choice)
        assert planned.config.forecast
        report = describe_table(dataset.files.tables["train"], dataset.files.profile, head)
        findings = list(map(asdict, dataset.findings(planned.config)))
        return report | {"forecast": planned.config.forecast.plain(), "warnings": findings}

    def prepare(self, dataset: ForecastDataset, config: Config, files: Any, lock: Any) -> Any:
        return dataset, config

    def member_settings_within(self, dataset: ForecastDataset, config: Config, seconds: float) -> Values:
        from paceline.forecast.training import settings_within

        return settings_within(dataset, config, seconds)

    def fit(self, prepared: tuple[ForecastDataset, Config], session: "Session") -> "Result":
        from paceline.forecast.training import fit

        return fit(*prepared, session)

    def load(self, saved: SavedModel) -> ForecastPipeline:
        return ForecastPipeline(saved)

    def predict(self, model: ForecastPipeline, source: str, options: Options) -> Iterator[pa.Table]:
        raise PacelineError(
            f"{model.saved.location}: this model forecasts series. Use `paceline forecast` with it."
        )

    def evaluate(self, model: ForecastPipeline, source: str, options: Options) -> tuple[Evaluation, Analysis]:
        return model.evaluate(source)

    def score_rows(
        self, model: ForecastPipeline, source: str
    ) -> tuple[Evaluation, dict[str | None, list[RowScores]]]:
        result, analysis = model.evaluate(source)
        return result, self.stored_row_scores(analysis)

    def stored_row_scores(self, analysis: Analysis) -> dict[str | None, list[RowScores]]:
        """Return the scaled error of each series at each origin, negated so that higher is better."""
        ((target, details),) = analysis["heads"].items()
        ids, seen = np.array(details["rows"], np.int64), np.array(analysis.get("seen_rows", []), np.int64)
        merits, units = np.array(details["merits"]), np.array(details["compared"]["units"], np.int64)
        return {target: [RowScores(Measure("MASE", -1), ids, merits, units=(units,), seen_ids=seen)]}


FAMILY = ForecastFamily()
