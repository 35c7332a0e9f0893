"""Prediction with the network on PyTorch."""

from functools import partial

import numpy as np
from torch import nn

from paceline.config.training import Machine
from paceline.engine import pytree
from paceline.engine.devices import device_of
from paceline.engine.inference_device import InferenceDevice
from paceline.rows.columns.base import Dense
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.data.folds import FoldScheme
from paceline.rows.models.network.cross_validation import build_network
from paceline.rows.models.network.pretrained import WeightSource
from paceline.rows.models.network.task import SupervisedTask
from paceline.run.saved import SavedModel
from paceline.run.training import load_network


class TorchRows:
    """Runs the network on batches of NumPy arrays."""

    def __init__(self, task: nn.Module, machine: Machine | None = None) -> None:
        self.task, self._placement = task, InferenceDevice(task, machine)

    def __call__(self, batch: Dense) -> Dense:
        with self._placement.predicting():
            outputs = self.task(pytree.to_device(pytree.as_tensors(batch), device_of(self.task)))
        return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}

    def embed(self, batch: Dense) -> np.ndarray:
        """Return the network's embedding of each row, as float32."""
        with self._placement.predicting():
            vectors = self.task.embed(pytree.to_device(pytree.as_tensors(batch), device_of(self.task)))  # type: ignore[operator]
        return vectors.float().cpu().numpy()


def open_network(saved: SavedModel, preprocessor: Preprocessor) -> TorchRows:
    """Rebuild a saved model's network and load its weights."""
    config = saved.config()
    build = partial(SupervisedTask, config, preprocessor, WeightSource(fresh=False), training=False)
    task = load_network(saved, lambda: build_network(build, FoldScheme.from_files(saved.files)))
    return TorchRows(task, config.machine)
