"""The network's exported forms: the graph that the ONNX exporter traces, and a folder for transformers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from paceline import notices
from paceline.config.heads import pretrained_sources
from paceline.errors import quote_all
from paceline.rows.columns.base import Dense, Probe
from paceline.rows.columns.inputs.pretrained import Subwords
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.models.network.backend import TorchRows, open_network
from paceline.rows.models.network.onnx import EMBEDDING, OnnxRows, with_token_ids
from paceline.run.graph import CHECKED_SHAPES, TRACED_SHAPE, Comparison, Graph
from paceline.run.pretrained import save_folder
from paceline.run.saved import SavedModel


class RowGraph(Graph):
    """Wraps the network so that it takes and returns tuples of tensors."""

    def __init__(self, network: TorchRows, preprocessor: Preprocessor) -> None:
        super().__init__()
        self.task, self._network, self._preprocessor = network.task, network, preprocessor
        self._tokenized = [name for name, codec in preprocessor.codecs() if isinstance(codec, Subwords)]
        batch = self._make_batch(TRACED_SHAPE)
        self.example, self.outputs = with_token_ids(batch, self._tokenized), [*network(batch), EMBEDDING]

    def forward(self, *arrays: Tensor) -> tuple[Tensor, ...]:
        batch = dict(zip(self.example, arrays, strict=True))
        for name in self._tokenized:
            ids, mask = batch.pop(f"{name}/input_ids"), batch.pop(f"{name}/attention_mask")
            batch[f"{name}/words"] = (ids + 1) * mask
        # A hook takes the trunk's output, since calling `embed` would trace the encoders twice.
        vectors: list[Tensor] = []
        trunk: Any = self.task.trunk
        with trunk.register_forward_hook(lambda _, __, output: vectors.append(output)):
            outputs = self.task(batch) | {EMBEDDING: vectors[0].transpose(0, 1).flatten(1)}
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
            networks = self._network, OnnxRows(session, self._preprocessor)
            expected, actual = (network(batch) | {EMBEDDING: network.embed(batch)} for network in networks)
            yield shape, expected, actual

    def _make_batch(self, shape: tuple[int, int]) -> Dense:
        """Return a reproducible random batch of this shape."""
        return self._preprocessor.probe(Probe(np.random.default_rng(shape), *shape))


def save_generator(saved: SavedModel, folder: str) -> None:
    """Save the first pretrained text head's model and tokenizer to a folder that transformers can load."""
    preprocessor = Preprocessor.from_files(saved.files)
    head, source = next(iter(pretrained_sources(saved.config().heads).items()))
    if others := [name for name in preprocessor.heads if name != head]:
        notices.warn(f'The folder only writes "{head}". For {quote_all(others)}, use the run itself.')
    task: Any = open_network(saved, preprocessor).task
    task = task.copies[-1] if hasattr(task, "copies") else task  # with cross-validation, use the refit
    subwords: Any = preprocessor.inputs[source][0]
    save_folder(
        task.encoder_of[source].model,
        subwords.exported_tokenizer(),
        folder,
        model_max_length=subwords.max_tokens,
    )
