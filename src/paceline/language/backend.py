"""Inference with a language network on PyTorch, behind the NumPy interface of `LanguageBackend`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from paceline.config.language import Causal
from paceline.config.schema import Config
from paceline.engine import pytree
from paceline.engine.inference_device import InferenceDevice
from paceline.language.pretrained.network import CausalBackend, CausalTask
from paceline.language.stream import BackendOutput
from paceline.language.task import LanguageTask
from paceline.language.tokenizers import Tokenizer
from paceline.nn.kernels.softmax_loss import target_log_probabilities
from paceline.nn.language import LanguageNetwork
from paceline.run.saved import Files, SavedModel
from paceline.run.training import load_network


class TorchLanguageBackend:
    """A `LanguageBackend` for the recurrent network on PyTorch."""

    def __init__(self, network: LanguageNetwork, config: Config | None = None) -> None:
        self.network, self._placement = network, InferenceDevice(network, config.machine if config else None)
        self._has_ngrams = bool(config and config.language and config.language.ngrams)

    def next_token_probs(self, tokens: np.ndarray, state: Any) -> BackendOutput:
        """Return probabilities [rows, time, vocabulary], the features and the new state."""
        # Leave a core spare for the thread that mixes n-grams into the previous window.
        with self._placement.predicting(spare=self._has_ngrams and tokens.size > 1):
            features, _, state = self.network.read(self._to_device(tokens), state)
            logits = F.linear(features, self.network.output.weight, self.network.bias)
            probs = torch.softmax(logits, -1, out=logits)
        return _to_batch_first(probs), _to_batch_first(features), state

    def score_targets(self, tokens: np.ndarray, targets: np.ndarray, state: Any) -> BackendOutput:
        """Return the targets' log-probabilities [rows, time], the features and the new state."""
        with self._placement.predicting():
            target_ids = self._to_device(targets).T.flatten()
            features, _, state = self.network.read(self._to_device(tokens), state)
            log_probs = target_log_probabilities(
                features.flatten(0, 1), self.network.output.weight, self.network.bias, target_ids
            )
        return _to_batch_first(log_probs.view(features.shape[:2])), _to_batch_first(features), state

    def _to_device(self, ids: np.ndarray) -> Tensor:
        return pytree.to_device(pytree.as_tensors(ids), self.network.bias.device)


def build_language_task(
    config: Config, files: Files, counts: np.ndarray, fresh: bool
) -> LanguageTask | CausalTask:
    """Build the recurrent or the pretrained task. `fresh` is false if saved weights will be loaded next."""
    assert config.language
    model = config.language.model
    return CausalTask(model, files, fresh) if isinstance(model, Causal) else LanguageTask(model, counts)


def make_backend(task: LanguageTask | CausalTask, tokenizer: Tokenizer, config: Config | None = None) -> Any:
    """Wrap a task's network in the matching `LanguageBackend`."""
    if isinstance(task, CausalTask):
        return CausalBackend(task.network, tokenizer, config.machine if config else None)
    return TorchLanguageBackend(task.network, config)


def open_network(saved: SavedModel, tokenizer: Tokenizer) -> Any:
    """Rebuild a saved model's network, load its weights and return its backend."""
    config = saved.config()
    task = load_network(
        saved, lambda: build_language_task(config, saved.files, np.ones(len(tokenizer.tokens)), fresh=False)
    )
    return make_backend(task, tokenizer, config)


def _to_batch_first(tensor: Tensor) -> np.ndarray:
    """Convert a time-first tensor to a batch-first NumPy array."""
    return tensor.transpose(0, 1).cpu().numpy()
