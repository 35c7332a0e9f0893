"""Networks on torch, behind the NumPy interfaces that the models use."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paceline.engine import nests
from paceline.engine.evaluation import evaluating
from paceline.nn.language import LanguageNetwork
from paceline.nn.softmax_loss import target_log_probabilities


class TorchLanguage:
    def __init__(self, network: LanguageNetwork) -> None:
        self._network = network

    def distribute(self, tokens: np.ndarray, state: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        network = self._network
        with evaluating(network):
            features, _, state = network.read(self._tensor(tokens), state)
            log_chances = F.linear(features, network.output.weight, network.bias).log_softmax(-1)
        return _rows_first(log_chances), _rows_first(features), state

    def pick(self, tokens: np.ndarray, targets: np.ndarray, state: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        network = self._network
        with evaluating(network):
            features, _, state = network.read(self._tensor(tokens), state)
            wanted = self._tensor(targets).T.flatten()
            picked = target_log_probabilities(features.flatten(0, 1), network.output.weight, network.bias, wanted)
        return _rows_first(picked.view(features.shape[:2])), _rows_first(features), state

    def _tensor(self, ids: np.ndarray) -> Tensor:
        return torch.tensor(ids, device=self._network.bias.device)


class TorchRows:
    def __init__(self, task: nn.Module) -> None:
        self._task, self._device = task, next(task.parameters()).device

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        with evaluating(self._task):
            outputs = self._task(nests.to_device(nests.as_tensors(batch), self._device))
        return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}


def _rows_first(tensor: Tensor) -> np.ndarray:
    return tensor.transpose(0, 1).cpu().numpy()
