"""Prediction with the network on PyTorch."""

import math
from functools import partial

import numpy as np
from torch import nn

from paceline.config.training import Machine
from paceline.engine import pytree
from paceline.engine.devices import device_of
from paceline.engine.inference_device import InferenceDevice
from paceline.process import MAX_THREADS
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

    def __init__(self, task: nn.Module, machine: Machine | None = None, bulk_rows: float = math.inf) -> None:
        """Batches of `bulk_rows` leave cores to the threads in which the other members predict them."""
        self.task, self._placement, self._bulk_rows = task, InferenceDevice(task, machine), bulk_rows

    def __call__(self, batch: Dense) -> Dense:
        with self._placement.predicting(spare=MAX_THREADS * (len(batch.get("rows", ())) >= self._bulk_rows)):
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
    shares_cores = preprocessor.is_table and len(config.blend.members) > 1
    return TorchRows(task, config.machine, preprocessor.scoring_rows if shares_cores else math.inf)
