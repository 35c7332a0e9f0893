"""A pretrained causal model on PyTorch, as a training task and as a `LanguageBackend`."""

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
from paceline.engine.inference_device import InferenceDevice
from paceline.engine.task import Batch, Carry, Totals
from paceline.language.tokenizers import Tokenizer
from paceline.language.trained import ARCHITECTURE
from paceline.nn.pretrained import CausalNetwork
from paceline.run.pretrained import build_pretrained
from paceline.run.saved import Files

LONGEST_CONTEXT = 1024
CONTEXT_OVERLAP = 1 / 8
"""When the context is full, this much of its end is read again to begin the next."""
MAX_CHUNK_TOKENS = 512


class CausalTask(nn.Module):
    """The task of fine-tuning a pretrained causal model to predict the next token."""

    def __init__(self, settings: Causal, files: Files, fresh: bool) -> None:
        super().__init__()
        model = build_pretrained("causal", settings, json.loads(files[ARCHITECTURE]), fresh)
        self.network = CausalNetwork(model, settings.tune)

    def step(self, batch: Batch, carry: Carry) -> tuple[Totals, Carry]:
        loss = self.network.nats(batch["tokens"], batch["targets"])
        return {"loss": (loss, batch["targets"].numel())}, None


@dataclass(frozen=True)
class Context:
    """The tokens in the model's context window, and their key-value cache."""

    tokens: np.ndarray
    cache: Any


class CausalBackend:
    """A `LanguageBackend` for a pretrained causal model.

    The context restarts at the same tokens however the text is chunked, so all commands agree.
    """

    def __init__(self, network: CausalNetwork, tokenizer: Tokenizer, machine: Machine | None) -> None:
        self.network, self._placement = network, InferenceDevice(network, machine)
        self._start_token, self._vocab_size = tokenizer.line_end, len(tokenizer.tokens)
        positions = getattr(network.model.config, "max_position_embeddings", None) or LONGEST_CONTEXT
        self._context_length = min(LONGEST_CONTEXT, positions) if positions > 0 else LONGEST_CONTEXT

    def next_token_probs(self, tokens: np.ndarray, state: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        """Return probabilities [rows, time, vocabulary], the features and the new state."""
        with self._placement.predicting():
            chunks = self._run_chunks(tokens, state)
            return _concat_chunks(
                [(log_probs[..., : self._vocab_size].exp().cpu(), *rest) for _, log_probs, *rest in chunks]
            )

    def pick(self, tokens: np.ndarray, targets: np.ndarray, state: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        """Return the targets' log-probabilities [rows, time], the features and the new state."""
        with self._placement.predicting():
            chunks, target_ids = self._run_chunks(tokens, state), self._to_device(targets[..., None])
            return _concat_chunks(
                [
                    (log_probs.gather(2, target_ids[:, span])[..., 0].cpu(), *rest)
                    for span, log_probs, *rest in chunks
                ]
            )

    def _run_chunks(
        self, tokens: np.ndarray, context: Context | None
    ) -> Iterator[tuple[slice, Tensor, Tensor, Context]]:
        """Yield each chunk's slice, log-probabilities, features and context. A full context is restarted."""
        rows, start = len(tokens), 0
        past_tokens, cache = (context.tokens, context.cache) if context else (tokens[:, :0], None)
        while start < tokens.shape[1]:
            if past_tokens.shape[1] >= self._context_length:
                kept = past_tokens[:, self._context_length - int(CONTEXT_OVERLAP * self._context_length) :]
                past_tokens = np.c_[np.full(rows, self._start_token), kept]
                cache = self.network.prefill_cache(self._to_device(past_tokens))
            length = min(self._context_length - past_tokens.shape[1], max(1, MAX_CHUNK_TOKENS // rows))
            span = slice(start, start + length)
            log_probs, features, cache = self.network.read(self._to_device(tokens[:, span]), cache)
            past_tokens, start = np.c_[past_tokens, tokens[:, span]], span.stop
            yield span, log_probs, features.cpu(), Context(past_tokens, cache)

    def _to_device(self, ids: np.ndarray) -> Tensor:
        return torch.from_numpy(ids.astype(np.int64)).to(device_of(self.network))


def _concat_chunks(chunks: list[tuple[Any, ...]]) -> tuple[np.ndarray, np.ndarray, Any]:
    """Concatenate the chunks' outputs and features over time, and return them with the last context."""
    outputs, features, contexts = zip(*chunks, strict=True)
    return torch.cat(outputs, 1).numpy(), torch.cat(features, 1).numpy(), contexts[-1]
