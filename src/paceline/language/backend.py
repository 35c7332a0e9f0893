"""A language network on torch, behind the NumPy interface that a stream reads through."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from paceline.config.language import Causal
from paceline.config.schema import Config
from paceline.engine import pytree
from paceline.engine.inference_device import Seat
from paceline.language.pretrained.network import CausalBackend, CausalTask
from paceline.language.task import LanguageTask
from paceline.language.tokenizers import Tokenizer
from paceline.nn.kernels.softmax_loss import target_log_probabilities
from paceline.nn.language import LanguageNetwork
from paceline.run.saved import Files, SavedModel
from paceline.run.training import restored


class TorchLanguage:
    def __init__(self, network: LanguageNetwork, config: Config | None = None) -> None:
        self.network, self._seat = network, Seat(network, config.machine if config else None)
        self._is_mixed = bool(config and config.language and config.language.ngrams)

    def foresee(self, tokens: np.ndarray, state: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        # Another thread is then mixing n-grams into the window before.
        with self._seat.predicting(spare=self._is_mixed and tokens.size > 1) as network:
            features, _, state = network.read(*_beside(network, tokens, state))
            scores = F.linear(features, network.output.weight, network.bias)
            chances = torch.softmax(scores, -1, out=scores)
        return _rows_first(chances), _rows_first(features), state

    def pick(self, tokens: np.ndarray, targets: np.ndarray, state: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        with self._seat.predicting() as network:
            ids, wanted, state = _beside(network, tokens, targets, state)
            features, _, state = network.read(ids, state)
            picked = target_log_probabilities(
                features.flatten(0, 1), network.output.weight, network.bias, wanted.T.flatten()
            )
        return _rows_first(picked.view(features.shape[:2])), _rows_first(features), state


def task_for(config: Config, files: Files, counts: np.ndarray, fresh: bool) -> LanguageTask | CausalTask:
    assert config.language
    model = config.language.model
    return CausalTask(model, files, fresh) if isinstance(model, Causal) else LanguageTask(model, counts)


def backend_of(task: LanguageTask | CausalTask, tokenizer: Tokenizer, config: Config | None = None) -> Any:
    if isinstance(task, CausalTask):
        return CausalBackend(task.network, tokenizer, config.machine if config else None)
    return TorchLanguage(task.network, config)


def open_network(saved: SavedModel, tokenizer: Tokenizer) -> Any:
    config = saved.config()
    task = restored(saved, lambda: task_for(config, saved.files, np.ones(len(tokenizer.tokens)), fresh=False))
    return backend_of(task, tokenizer, config)


def _beside(network: LanguageNetwork, *parts: Any) -> Any:
    """Tensors on the network's device. A state may be from before the network moved."""
    return pytree.to_device(pytree.as_tensors(parts), network.bias.device)


def _rows_first(tensor: Tensor) -> np.ndarray:
    return tensor.transpose(0, 1).cpu().numpy()
