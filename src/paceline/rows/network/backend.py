"""The network as a predictor."""

from torch import nn

from paceline.engine import nests
from paceline.engine.evaluation import evaluating
from paceline.rows.column import Dense
from paceline.rows.layout import Layout
from paceline.rows.network.task import SupervisedTask
from paceline.run.saved import SavedModel
from paceline.run.training import restored


class TorchRows:
    def __init__(self, task: nn.Module) -> None:
        self.task, self._device = task, next(task.parameters()).device

    def __call__(self, batch: Dense) -> Dense:
        with evaluating(self.task):
            outputs = self.task(nests.to_device(nests.as_tensors(batch), self._device))
        return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}


def open_network(saved: SavedModel, layout: Layout) -> TorchRows:
    return TorchRows(
        restored(saved, lambda: SupervisedTask(saved.config(), layout, fresh=False, training=False))
    )
