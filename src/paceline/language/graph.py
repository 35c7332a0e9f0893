"""A language network in the form that the ONNX exporter traces."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from paceline.language.backend import TorchLanguageBackend
from paceline.language.onnx import LOG_PROBABILITIES, NEXT, TOKENS, OnnxLanguageBackend
from paceline.run.graph import CHECKED_SHAPES, TRACED_SHAPE, Comparison, Graph


class LanguageGraph(Graph):
    """Wraps the recurrent network so that its state is passed in and out as flat tensors."""

    def __init__(self, backend: TorchLanguageBackend) -> None:
        super().__init__()
        self.network = backend.network
        states = {
            f"state_{layer}_{kind}": part.numpy()
            for layer, state in enumerate(self.network.zero_state(TRACED_SHAPE[0]))
            for kind, part in zip("hc", state, strict=False)
        }
        self.example = {TOKENS: self._make_tokens(TRACED_SHAPE), **states}
        self.outputs = [LOG_PROBABILITIES, *(NEXT + name for name in states)]

    def forward(self, tokens: Tensor, *flat_state: Tensor) -> tuple[Tensor, ...]:
        network, size = self.network, len(flat_state) // len(self.network.layers)
        features, _, final_states = network.read(
            tokens, [flat_state[i : i + size] for i in range(0, len(flat_state), size)]
        )
        # As a matrix, the product shares a tied embedding instead of storing its transpose too.
        logits = F.linear(features.transpose(0, 1).flatten(0, 1), network.output.weight, network.bias)
        log_probs = logits.log_softmax(1).view(*tokens.shape, network.output.num_embeddings)
        return log_probs, *(part for state in final_states for part in state)

    def free_axes(self, port: str) -> list[str]:
        """Return the names of the dynamic axes of a graph's input or output."""
        return ["time"] if port in (TOKENS, LOG_PROBABILITIES) else []

    def compared(self, session: Any) -> Iterator[Comparison]:
        """Yield PyTorch's and ONNX Runtime's outputs. The graph runs in two calls, to test its state too."""
        graph = OnnxLanguageBackend(session)
        for shape in CHECKED_SHAPES:
            tokens = self._make_tokens(shape)
            first, _, state = graph.next_token_log_probs(tokens, None)
            actual = np.concatenate([first, graph.next_token_log_probs(tokens, state)[0]], 1)
            expected = self.network(torch.from_numpy(np.tile(tokens, 2)))[0].detach().numpy()
            yield shape, {LOG_PROBABILITIES: expected}, {LOG_PROBABILITIES: actual}

    def _make_tokens(self, shape: tuple[int, int]) -> np.ndarray:
        """Return reproducible random token ids of this shape."""
        return np.random.default_rng(shape).integers(0, self.network.output.num_embeddings, shape)
