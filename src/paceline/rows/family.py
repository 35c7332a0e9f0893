"""The `Family` for models of rows. Modules that are slow to import are imported when they are needed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from paceline import notices
from paceline.config.inputs import needs_frozen_features
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig, Values
from paceline.metrics import Evaluation
from paceline.rows.data.dataset import RowDataset, open_dataset
from paceline.run.family import Inspection, Options, Plan, RowScores
from paceline.run.record import Analysis
from paceline.run.resume import RunLock
from paceline.run.saved import Files, SavedModel

if TYPE_CHECKING:
    import pyarrow as pa

    from paceline.rows.data.prepared import PreparedRows
    from paceline.rows.ensemble.scheduler import MemberScheduler
    from paceline.rows.inference.pipeline import InferencePipeline
    from paceline.rows.model import RowModel
    from paceline.run.folder import Result
    from paceline.run.graph import Graph
    from paceline.run.session import Session
    from paceline.run.training import NetworkWork, TrainContext


class RowFamily:
    """The family of supervised models that map a row's inputs to its heads. See `Family` for the methods."""

    description = "a model of rows"
    foreign_sections: tuple[str, ...] = ("language",)
    foreign_options: tuple[str, ...] = ("lines", "cache")

    def open(self, user_config: UserConfig) -> RowDataset:
        return open_dataset(user_config)

    def check(self, user_config: UserConfig, head: int) -> Inspection:
        dataset = open_dataset(user_config, to_train=False)
        from paceline.rows.analysis.check import inspect

        return inspect(dataset, head)

    def plan(self, dataset: RowDataset, preset: str) -> Plan:
        from paceline.rows.defaults.plan import plan

        return plan(dataset, preset)

    def prepare(
        self, dataset: RowDataset, config: Config, files: Files | None, lock: RunLock | None
    ) -> tuple["PreparedRows", "MemberScheduler"]:
        from paceline.rows.data.overlaps import with_overlaps
        from paceline.rows.data.prepared import prepare
        from paceline.rows.ensemble.scheduler import MemberScheduler

        scheduler = MemberScheduler(config, lock)
        prepared = with_overlaps(prepare(dataset, config, files))
        if not needs_frozen_features(config.inputs):
            scheduler.begin(prepared)
        return prepared, scheduler

    def member_settings_within(self, dataset: RowDataset, config: Config, seconds: float) -> Values:
        from paceline.rows.data.prepared import prepare
        from paceline.rows.ensemble.budget import member_settings_within

        with notices.silence():
            return member_settings_within(prepare(dataset, config, None), seconds)

    def has_network(self, config: Config) -> bool:
        from paceline.rows.models.registry import get_member

        return get_member("network").is_needed(config)

    def time_members(self, dataset: RowDataset, config: Config, timeout: float) -> dict[str, float | None]:
        from paceline.rows.data.prepared import prepare
        from paceline.rows.ensemble.budget import time_members

        with notices.silence():
            return time_members(prepare(dataset, config, None), timeout)

    def fit(self, prepared: tuple["PreparedRows", "MemberScheduler"], session: "Session") -> "Result":
        from paceline.rows.training import fit

        return fit(*prepared, session)

    def training(
        self, prepared: tuple["PreparedRows", "MemberScheduler"], context: "TrainContext"
    ) -> "NetworkWork":
        from paceline.rows.ensemble.network_training import RowNetwork

        return RowNetwork(*prepared, context)

    def load(self, saved: SavedModel) -> "InferencePipeline":
        from paceline.rows.inference.pipeline import InferencePipeline

        return InferencePipeline(saved)

    def public_model(self, model: "InferencePipeline") -> "RowModel":
        from paceline.rows.model import RowModel

        return RowModel(model)

    def graph(self, saved: SavedModel) -> "Graph":
        from paceline.rows.columns.preprocessor import Preprocessor
        from paceline.rows.models.network.backend import open_network
        from paceline.rows.models.network.graph import RowGraph

        preprocessor = Preprocessor.from_files(saved.files)
        return RowGraph(open_network(saved, preprocessor), preprocessor)

    def save_generator(self, saved: SavedModel, folder: str) -> None:
        from paceline.rows.models.network.graph import save_generator

        save_generator(saved, folder)

    def predict(self, model: "InferencePipeline", source: str, options: Options) -> Iterator["pa.Table"]:
        from paceline.rows.inference import files

        return files.predict(model, source, options)

    def evaluate(
        self, model: "InferencePipeline", source: str, options: Options
    ) -> tuple[Evaluation, Analysis]:
        from paceline.rows.inference import files

        return files.evaluate(model, source, options)

    def score_rows(
        self, model: "InferencePipeline", source: str
    ) -> tuple[Evaluation, dict[str | None, list[RowScores]]]:
        from paceline.rows.inference import files

        return files.score_rows(model, source)

    def stored_row_scores(self, analysis: Analysis) -> dict[str | None, list[RowScores]]:
        import numpy as np

        from paceline.rows.columns.registry import HEADS
        from paceline.rows.inference.files import comparable_scores

        row_scores: dict[str | None, list[RowScores]] = {}
        for head, details in analysis.get("heads", {}).items():
            arrays = {name: np.array(values, float) for name, values in details.get("compared", {}).items()}
            arrays |= {"rows": np.array(details["rows"]), "merits": np.array(details["merits"], float)}
            arrays["seen_ids"] = np.array(analysis.get("seen_rows", []), np.int64)
            row_scores[head] = comparable_scores(HEADS[details["type"]].codec, arrays)
        return row_scores


FAMILY = RowFamily()
