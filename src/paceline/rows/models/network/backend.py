"""The network as a predictor."""

import contextlib
from functools import partial

import numpy as np
from torch import nn

from paceline.config.training import Machine
from paceline.engine import pytree
from paceline.engine.devices import device_of
from paceline.engine.inference_device import Seat
from paceline.engine.precision import RoundedOnce
from paceline.rows.columns.base import Dense
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.data.folds import Folding
from paceline.rows.models.network.cross_validation import network_for
from paceline.rows.models.network.pretrained import Origin
from paceline.rows.models.network.stacked import can_stack
from paceline.rows.models.network.task import SupervisedTask
from paceline.run.saved import SavedModel
from paceline.run.training import restored


class TorchRows:
    def __init__(self, task: nn.Module, machine: Machine | None = None, is_rough: bool = False) -> None:
        """With `is_rough`, the last bit does not matter: no later call could repeat its scores."""
        self.task, self._seat = task, Seat(task, machine)
        # A table's network is so small a part of scoring that it can afford float64.
        is_small = can_stack(getattr(task, "copies", [task])[0]) and not is_rough
        self._arithmetic = RoundedOnce if is_small else contextlib.nullcontext

    def __call__(self, batch: Dense) -> Dense:
        with self._seat.predicting() as task, self._arithmetic():
            outputs = task(pytree.to_device(pytree.as_tensors(batch), device_of(task)))
        return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}

    def embed(self, batch: Dense) -> np.ndarray:
        with self._seat.predicting() as task:
            vectors = task.embed(pytree.to_device(pytree.as_tensors(batch), device_of(task)))  # type: ignore[operator]
        return vectors.float().cpu().numpy()


def open_network(saved: SavedModel, layout: Layout) -> TorchRows:
    config = saved.config()
    build = partial(SupervisedTask, config, layout, Origin(fresh=False), training=False)
    task = restored(saved, lambda: network_for(build, Folding.from_files(saved.files)))
    return TorchRows(task, config.machine)
