"""Prediction with an exported network on ONNX Runtime, without torch."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from paceline.rows.columns.base import Dense, of_column
from paceline.rows.columns.preprocessor import Preprocessor

EMBEDDING = "embedding"
"""The name of the graph's last output: the vector that the heads read."""
_TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(uint8)": np.uint8}


def with_token_ids(batch: Dense, columns: Iterable[str]) -> Dense:
    """Return a batch with some columns' `words` as a pretrained model's tokenizer would give them.

    Stored ids are one higher than the model's, which leaves 0 for padding.
    """
    batch = dict(batch)
    for column in columns:
        words = batch.pop(f"{column}/words").astype(np.int64)
        batch[f"{column}/input_ids"] = (words - 1).clip(0)
        batch[f"{column}/attention_mask"] = (words > 0).astype(np.int64)
    return batch


class OnnxRows:
    """Runs an ONNX session on batches of encoded rows."""

    def __init__(self, session: Any, preprocessor: Preprocessor) -> None:
        self._session = session
        self._types = {port.name: _TYPES[port.type] for port in session.get_inputs()}
        self._tokenized = [name for name in preprocessor.inputs if f"{name}/input_ids" in self._types]
        for name in self._tokenized:
            self._types[f"{name}/words"] = self._types.pop(f"{name}/input_ids")
            del self._types[f"{name}/attention_mask"]
        self._outputs = [port.name for port in session.get_outputs() if port.name != EMBEDDING]
        self.can_embed = len(self._outputs) < len(session.get_outputs())
        # Arrays that only the ensemble's other models use are not in the graph.
        self._codecs = [
            (n, codec) for n, codec in preprocessor.codecs() if f"{n}/{codec.padded}" in self._types
        ]

    def __call__(self, batch: Dense) -> Dense:
        return self._run_in_chunks(batch, self._outputs)

    def _run_in_chunks(self, batch: Dense, outputs: list[str]) -> Dense:
        """Return some of the graph's outputs for a batch, which runs in chunks as small as its codecs ask."""
        rows = len(next(batch[name] for name in self._types if name in batch))
        # Only a head's labels can be absent. Padding in their place scores nothing.
        feed = {
            name: np.asarray(batch[name], dtype) if name in batch else np.zeros((rows, 1), dtype)
            for name, dtype in self._types.items()
        }
        chunk_rows = min(
            (codec.graph_rows(of_column(feed, name)) for name, codec in self._codecs), default=rows
        )
        chunks = [
            self._run(feed, slice(start, start + chunk_rows), outputs) for start in range(0, rows, chunk_rows)
        ]
        return dict(zip(outputs, map(np.concatenate, zip(*chunks, strict=True)), strict=True))

    def embed(self, batch: Dense) -> np.ndarray:
        """Return each row's embedding."""
        return self._run_in_chunks(batch, [EMBEDDING])[EMBEDDING]

    def _run(self, batch: Dense, rows: slice, outputs: list[str]) -> list[np.ndarray]:
        """Run the graph on a slice of the batch, with its excess padding trimmed."""
        feed = {name: array[rows] for name, array in batch.items()}
        for name, codec in self._codecs:
            feed |= {f"{name}/{part}": array for part, array in codec.trimmed(of_column(feed, name)).items()}
        feed = with_token_ids(feed, self._tokenized)
        return self._session.run(outputs, {name: np.ascontiguousarray(array) for name, array in feed.items()})
