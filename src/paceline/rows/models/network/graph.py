"""The network of a model of rows, to be traced."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from paceline.rows.columns.base import Dense, Probe
from paceline.rows.columns.inputs.pretrained import Subwords
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.models.network.backend import TorchRows
from paceline.rows.models.network.onnx import OnnxRows, with_token_ids
from paceline.run.graph import CHECKED_SHAPES, TRACED_SHAPE, Comparison, Graph


class RowGraph(Graph):
    def __init__(self, network: TorchRows, layout: Layout) -> None:
        super().__init__()
        self.task, self._network, self._layout = network.task, network, layout
        self._tokenized = [name for name, codec in layout.codecs() if isinstance(codec, Subwords)]
        batch = self._batch(TRACED_SHAPE)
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
        name, _, part = port.rpartition("/")
        return self._layout.free_axes(f"{name}/words" if part in ("input_ids", "attention_mask") else port)

    def compared(self, session: Any) -> Iterator[Comparison]:
        for shape in CHECKED_SHAPES:
            batch = self._batch(shape)
            yield shape, self._network(batch), OnnxRows(session, self._layout)(batch)

    def _batch(self, shape: tuple[int, int]) -> Dense:
        return self._layout.probe(Probe(np.random.default_rng(shape), *shape))
