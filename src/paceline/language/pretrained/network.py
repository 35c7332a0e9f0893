"""The model on torch: as a task, and behind the NumPy interface that a stream reads through."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from paceline.config.language import Causal
from paceline.config.training import Machine
from paceline.engine.devices import device_of
from paceline.engine.inference_device import Seat
from paceline.engine.task import Batch, Carry, Totals
from paceline.language.tokenizers import Tokenizer
from paceline.language.trained import ARCHITECTURE
from paceline.nn.causal import CausalNetwork
from paceline.run.pretrained import built
from paceline.run.saved import Files

LONGEST_CONTEXT = 1024
KEPT_SHARE = 1 / 8
"""When the context is full, this much of its end is read again to begin the next."""
SCORED_AT_ONCE = 512


class CausalTask(nn.Module):
    def __init__(self, settings: Causal, files: Files, fresh: bool) -> None:
        super().__init__()
        model = built("causal", settings, json.loads(files[ARCHITECTURE]), fresh)
        self.network = CausalNetwork(model, settings.tune)

    def step(self, batch: Batch, carry: Carry) -> tuple[Totals, Carry]:
        return {
            "loss": (self.network.nats(batch["tokens"], batch["targets"]), batch["targets"].numel())
        }, None


@dataclass(frozen=True)
class Context:
    tokens: np.ndarray
    cache: Any = None
    device: torch.device | None = None
    """Where the cache is. The network may have moved since."""


class CausalBackend:
    """A context starts afresh at the same tokens however a text is handed over, so all verbs agree."""

    def __init__(self, network: CausalNetwork, tokenizer: Tokenizer, machine: Machine | None) -> None:
        self.network, self._seat = network, Seat(network, machine)
        self._first, self._words = tokenizer.line_end, len(tokenizer.tokens)
        positions = getattr(network.model.config, "max_position_embeddings", None) or LONGEST_CONTEXT
        self._length = min(LONGEST_CONTEXT, positions) if positions > 0 else LONGEST_CONTEXT

    def foresee(self, tokens: np.ndarray, state: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        with self._seat.predicting() as network:
            read = self._read(network, tokens, state)
            return _joined([(own[..., : self._words].exp().cpu(), *rest) for _, own, *rest in read])

    def pick(self, tokens: np.ndarray, targets: np.ndarray, state: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        with self._seat.predicting() as network:
            read, wanted = self._read(network, tokens, state), _beside(network, targets[..., None])
            return _joined(
                [(own.gather(2, wanted[:, span])[..., 0].cpu(), *rest) for span, own, *rest in read]
            )

    def _read(
        self, network: CausalNetwork, tokens: np.ndarray, context: Context | None
    ) -> Iterator[tuple[slice, Tensor, Tensor, Context]]:
        rows, start, device = len(tokens), 0, device_of(network)
        context = context or Context(tokens[:, :0], None, device)
        while start < tokens.shape[1]:
            if context.tokens.shape[1] >= self._length:
                kept = context.tokens[:, self._length - int(KEPT_SHARE * self._length) :]
                context = Context(np.c_[np.full(rows, self._first), kept])
            known = context.tokens
            cache = context.cache if context.device == device else network.cache_of(_beside(network, known))
            span = slice(start, start + min(self._length - known.shape[1], max(1, SCORED_AT_ONCE // rows)))
            log_chances, features, cache = network.read(_beside(network, tokens[:, span]), cache)
            context, start = Context(np.c_[known, tokens[:, span]], cache, device), span.stop
            yield span, log_chances, features.cpu(), context


def _beside(network: CausalNetwork, ids: np.ndarray) -> Tensor:
    return torch.from_numpy(ids.astype(np.int64)).to(device_of(network))


def _joined(parts: list[tuple[Any, ...]]) -> tuple[np.ndarray, np.ndarray, Any]:
    scores, features, contexts = zip(*parts, strict=True)
    return torch.cat(scores, 1).numpy(), torch.cat(features, 1).numpy(), contexts[-1]
