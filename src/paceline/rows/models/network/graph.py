"""The network in the form that the ONNX exporter traces."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from paceline.rows.columns.base import Dense, Probe
from paceline.rows.columns.inputs.pretrained import Subwords
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.models.network.backend import TorchRows
from paceline.rows.models.network.onnx import OnnxRows, with_token_ids
from paceline.run.graph import CHECKED_SHAPES, TRACED_SHAPE, Comparison, Graph


class RowGraph(Graph):
    """Wraps the network so that it takes and returns tuples of tensors."""

    def __init__(self, network: TorchRows, preprocessor: Preprocessor) -> None:
        super().__init__()
        self.task, self._network, self._preprocessor = network.task, network, preprocessor
        self._tokenized = [name for name, codec in preprocessor.codecs() if isinstance(codec, Subwords)]
        batch = self._make_batch(TRACED_SHAPE)
        self.example, self.outputs = with_token_ids(batch, self._tokenized), list(network(batch))

    def forward(self, *arrays: Tensor) -> tuple[Tensor, ...]:
        batch = dict(zip(self.example, arrays, strict=True))
        for name in self._tokenized:
            batch[f"{name}/words"] = (batch.pop(f"{name}/input_ids") + 1) * batch.pop(
                f"{name}/attention_mask"
            )
        outputs = self.task(batch)
        return tuple(outputs[name] for name in self.outputs)

    def free_axes(self, port: str) -> list[str]:
        """Return the names of the dynamic axes of a graph's input or output."""
        name, _, part = port.rpartition("/")
        return self._preprocessor.free_axes(
            f"{name}/words" if part in ("input_ids", "attention_mask") else port
        )

    def compared(self, session: Any) -> Iterator[Comparison]:
        """Yield PyTorch's and ONNX Runtime's outputs for random batches of several shapes."""
        for shape in CHECKED_SHAPES:
            batch = self._make_batch(shape)
            yield shape, self._network(batch), OnnxRows(session, self._preprocessor)(batch)

    def _make_batch(self, shape: tuple[int, int]) -> Dense:
        """Return a reproducible random batch of this shape."""
        return self._preprocessor.probe(Probe(np.random.default_rng(shape), *shape))
