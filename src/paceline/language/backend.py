"""A language network on torch, behind the NumPy interface that a stream reads through."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from paceline.engine.evaluation import evaluating
from paceline.language.task import LanguageTask
from paceline.nn.kernels.softmax_loss import target_log_probabilities
from paceline.nn.language import LanguageNetwork
from paceline.run.saved import SavedModel
from paceline.run.training import restored


class TorchLanguage:
    def __init__(self, network: LanguageNetwork) -> None:
        self.network = network

    def distribute(self, tokens: np.ndarray, state: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        network = self.network
        with evaluating(network):
            features, _, state = network.read(self._tensor(tokens), state)
            log_chances = F.linear(features, network.output.weight, network.bias).log_softmax(-1)
        return _rows_first(log_chances), _rows_first(features), state

    def pick(self, tokens: np.ndarray, targets: np.ndarray, state: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        network = self.network
        with evaluating(network):
            features, _, state = network.read(self._tensor(tokens), state)
            wanted = self._tensor(targets).T.flatten()
            picked = target_log_probabilities(
                features.flatten(0, 1), network.output.weight, network.bias, wanted
            )
        return _rows_first(picked.view(features.shape[:2])), _rows_first(features), state

    def _tensor(self, ids: np.ndarray) -> Tensor:
        return torch.tensor(ids, device=self.network.bias.device)


def open_network(saved: SavedModel, words: int) -> TorchLanguage:
    language = saved.config().language
    assert language
    return TorchLanguage(restored(saved, lambda: LanguageTask(language, np.ones(words))).network)


def _rows_first(tensor: Tensor) -> np.ndarray:
    return tensor.transpose(0, 1).cpu().numpy()
