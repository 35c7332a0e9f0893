"""The `network` member: one torch module that serves all the heads. Importing this imports no torch."""

from typing import TYPE_CHECKING

from paceline.config.blend import NETWORK
from paceline.config.inputs import needs_frozen_features
from paceline.config.schema import Config
from paceline.rows.columns.base import Predictor
from paceline.rows.columns.registry import HEADS
from paceline.rows.models.base import Member
from paceline.rows.models.stored import StoredEnsemble
from paceline.run.saved import GRAPH

if TYPE_CHECKING:
    from paceline.rows.columns.summary import DataSummary


class NetworkMember(Member):
    """Its settings are the config's `inputs`, `trunk`, `heads` and `train`, and the engine trains it."""

    name, description = NETWORK, "the network"

    def is_default(self, summary: "DataSummary") -> bool:
        return True

    def is_needed(self, config: Config) -> bool:
        """Return whether a run has a network: as a member, to write text, or to hold a pretrained encoder."""
        writes_text = not all(HEADS[head.type].is_blended for head in config.heads.values())
        return super().is_needed(config) or writes_text or needs_frozen_features(config.inputs)

    def load(self, model: StoredEnsemble) -> Predictor:
        """Open the saved network with ONNX Runtime if it is an export, and otherwise with torch."""
        if GRAPH in model.saved.files:
            from paceline.rows.models.network.onnx import OnnxRows
            from paceline.run.onnx import open_session

            return OnnxRows(open_session(model.saved), model.preprocessor)
        from paceline.rows.models.network.backend import open_network

        return open_network(model.saved, model.preprocessor)


MEMBER = NetworkMember()
