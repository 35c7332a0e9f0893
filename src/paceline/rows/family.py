"""Models of rows, as a `Family`. Whatever is slow to import is imported when it is needed."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from paceline import notices
from paceline.config.inputs import reads_features
from paceline.config.schema import Config
from paceline.config.user_config import Stated, Values
from paceline.metrics import Evaluation
from paceline.rows.data.dataset import RowDataset, open_dataset
from paceline.run.family import Inspection, Merits, Options, Plan
from paceline.run.record import Analysis
from paceline.run.resume import Claim
from paceline.run.saved import GRAPH, Files, SavedModel

if TYPE_CHECKING:
    import pyarrow as pa

    from paceline.rows.columns.base import Predictor
    from paceline.rows.columns.preprocessor import Layout
    from paceline.rows.data.prepared import PreparedRows
    from paceline.rows.ensemble.scheduler import SideWork
    from paceline.rows.inference.pipeline import TrainedRows
    from paceline.rows.model import RowModel
    from paceline.run.graph import Graph
    from paceline.run.training import Site, Training


class Rows:
    description = "a model of rows"
    foreign_sections: tuple[str, ...] = ("language",)
    foreign_options: tuple[str, ...] = ("lines", "cache")

    def open(self, stated: Stated) -> RowDataset:
        return open_dataset(stated)

    def check(self, stated: Stated, head: int) -> Inspection:
        dataset = open_dataset(stated, to_train=False)
        from paceline.rows.analysis.check import inspect

        return inspect(dataset, head)

    def plan(self, dataset: RowDataset, preset: str) -> Plan:
        from paceline.rows.defaults.plan import plan

        return plan(dataset, preset)

    def prepare(
        self, dataset: RowDataset, config: Config, files: Files | None, claim: Claim | None
    ) -> tuple["PreparedRows", "SideWork | None"]:
        from paceline.rows.data.overlaps import with_overlaps
        from paceline.rows.data.prepared import prepare
        from paceline.rows.ensemble.scheduler import SideWork, other_members

        side = SideWork(config, claim) if claim and other_members(config) else None
        prepared = with_overlaps(prepare(dataset, config, files))
        if side and not reads_features(config.inputs):
            side.begin(prepared)
        return prepared, side

    def side_work_within(self, dataset: RowDataset, config: Config, seconds: float) -> Values:
        from paceline.rows.data.prepared import prepare
        from paceline.rows.ensemble.budget import members_within

        with notices.silenced():
            return members_within(prepare(dataset, config, None), seconds)

    def side_work_seconds(
        self, dataset: RowDataset, config: Config, patience: float
    ) -> dict[str, float | None]:
        from paceline.rows.data.prepared import prepare
        from paceline.rows.ensemble.budget import members_seconds

        with notices.silenced():
            return members_seconds(prepare(dataset, config, None), patience)

    def training(self, prepared: tuple["PreparedRows", "SideWork | None"], site: "Site") -> "Training":
        from paceline.rows.training import RowTraining

        return RowTraining(*prepared, site)

    def load(self, saved: SavedModel) -> "TrainedRows":
        from paceline.rows.inference.pipeline import TrainedRows

        return TrainedRows(saved, functools.partial(_open_network, saved))

    def face(self, model: "TrainedRows") -> "RowModel":
        from paceline.rows.model import RowModel

        return RowModel(model)

    def graph(self, saved: SavedModel) -> "Graph":
        from paceline.rows.columns.preprocessor import Layout
        from paceline.rows.models.network.backend import open_network
        from paceline.rows.models.network.graph import RowGraph

        layout = Layout.from_files(saved.files)
        return RowGraph(open_network(saved, layout), layout)

    def save_generator(self, saved: SavedModel, folder: str) -> None:
        from paceline.rows.models.network.generator import save_generator

        save_generator(saved, folder)

    def predict(self, model: "TrainedRows", source: str, options: Options) -> Iterator["pa.Table"]:
        from paceline.rows.inference import files

        return files.predict(model, source, options)

    def evaluate(self, model: "TrainedRows", source: str, options: Options) -> tuple[Evaluation, Analysis]:
        from paceline.rows.inference import files

        return files.evaluate(model, source, options)

    def merits(self, model: "TrainedRows", source: str) -> tuple[Evaluation, dict[str | None, list[Merits]]]:
        from paceline.rows.inference import files

        return files.merits(model, source)

    def stored_merits(self, analysis: Analysis) -> dict[str | None, list[Merits]]:
        import numpy as np

        from paceline.rows.columns.registry import HEADS
        from paceline.rows.inference.files import comparable

        found: dict[str | None, list[Merits]] = {}
        for head, own in analysis.get("heads", {}).items():
            arrays = {name: np.array(values, float) for name, values in own.get("compared", {}).items()}
            arrays |= {"rows": np.array(own["rows"]), "merits": np.array(own["merits"], float)}
            arrays["seen_ids"] = np.array(analysis.get("seen_rows", []), np.int64)
            found[head] = comparable(HEADS[own["type"]].codec, arrays)
        return found


def _open_network(saved: SavedModel, layout: "Layout") -> "Predictor":
    if GRAPH in saved.files:
        from paceline.rows.models.network.onnx import OnnxRows
        from paceline.run.onnx import open_session

        return OnnxRows(open_session(saved), layout)
    from paceline.rows.models.network.backend import open_network

    return open_network(saved, layout)


FAMILY = Rows()
