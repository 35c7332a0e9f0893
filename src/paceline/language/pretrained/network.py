"""A pretrained causal model on PyTorch, as a training task and as a `LanguageBackend`."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from paceline.config.language import Causal
from paceline.config.training import Machine
from paceline.engine.devices import device_of
from paceline.engine.inference_device import InferenceDevice
from paceline.engine.task import Batch, Carry, Totals
from paceline.language.stream import BackendOutput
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


class CausalBackend:
    """A `LanguageBackend` for a pretrained causal model.

    The context restarts at the same tokens however the text is chunked, so all commands agree.
    """

    def __init__(self, network: CausalNetwork, tokenizer: Tokenizer, machine: Machine | None) -> None:
        self.network, self._placement = network, InferenceDevice(network, machine)
        self._start_token, self._vocab_size = tokenizer.line_end, len(tokenizer.tokens)
        positions = getattr(network.model.config, "max_position_embeddings", None) or LONGEST_CONTEXT
        self._context_length = min(LONGEST_CONTEXT, positions) if positions > 0 else LONGEST_CONTEXT

    def next_token_probs(self, tokens: np.ndarray, state: Any) -> BackendOutput:
        """Return probabilities [rows, time, vocabulary], the features and the new state."""
        return self._run(tokens, state, lambda log_probs, _: log_probs[..., : self._vocab_size].exp())

    def score_targets(self, tokens: np.ndarray, targets: np.ndarray, state: Any) -> BackendOutput:
        """Return the targets' log-probabilities [rows, time], the features and the new state."""
        ids = self._to_device(targets[..., None])
        return self._run(tokens, state, lambda log_probs, span: log_probs.gather(2, ids[:, span])[..., 0])

    def _run(self, tokens: np.ndarray, state: Any, select: Callable[..., Tensor]) -> BackendOutput:
        """Read the tokens in chunks, and keep what `select` takes from each chunk's log-probabilities.

        The state is the context's tokens and their key-value cache. A full context is restarted.
        """
        rows, start, limit, outputs = len(tokens), 0, self._context_length, []
        past_tokens, cache = state or (tokens[:, :0], None)
        with self._placement.predicting():
            while start < tokens.shape[1]:
                if past_tokens.shape[1] >= limit:
                    kept = past_tokens[:, limit - int(CONTEXT_OVERLAP * limit) :]
                    past_tokens = np.c_[np.full(rows, self._start_token), kept]
                    cache = self.network.prefill_cache(self._to_device(past_tokens))
                length = min(limit - past_tokens.shape[1], max(1, MAX_CHUNK_TOKENS // rows))
                span = slice(start, start + length)
                log_probs, features, cache = self.network.read(self._to_device(tokens[:, span]), cache)
                past_tokens, start = np.c_[past_tokens, tokens[:, span]], span.stop
                outputs.append((select(log_probs, span).cpu(), features.cpu()))
        selected, all_features = (torch.cat(parts, 1).numpy() for parts in zip(*outputs, strict=True))
        return selected, all_features, (past_tokens, cache)

    def _to_device(self, ids: np.ndarray) -> Tensor:
        return torch.from_numpy(ids.astype(np.int64)).to(device_of(self.network))
