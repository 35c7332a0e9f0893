"""Prediction with the network on PyTorch."""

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
    """Runs the network on batches of NumPy arrays."""

    def __init__(self, task: nn.Module, machine: Machine | None = None, is_rough: bool = False) -> None:
        """`is_rough` skips float64 arithmetic, for outputs that no later call has to reproduce exactly."""
        self.task, self._placement = task, Seat(task, machine)
        # A table's network is so small a part of scoring that it can afford float64.
        is_small = can_stack(getattr(task, "copies", [task])[0]) and not is_rough
        self._precision_context = RoundedOnce if is_small else contextlib.nullcontext

    def __call__(self, batch: Dense) -> Dense:
        with self._placement.predicting() as task, self._precision_context():
            outputs = task(pytree.to_device(pytree.as_tensors(batch), device_of(task)))
        return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}

    def embed(self, batch: Dense) -> np.ndarray:
        with self._placement.predicting() as task:
            vectors = task.embed(pytree.to_device(pytree.as_tensors(batch), device_of(task)))  # type: ignore[operator]
        return vectors.float().cpu().numpy()


def open_network(saved: SavedModel, preprocessor: Layout) -> TorchRows:
    """Rebuild a saved model's network and load its weights."""
    config = saved.config()
    build = partial(SupervisedTask, config, preprocessor, Origin(fresh=False), training=False)
    task = restored(saved, lambda: network_for(build, Folding.from_files(saved.files)))
    return TorchRows(task, config.machine)
