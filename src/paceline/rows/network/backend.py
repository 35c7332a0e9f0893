"""Networks on torch, behind the NumPy interfaces that the models use."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paceline.engine import nests, weights
from paceline.engine.devices import place
from paceline.engine.evaluation import evaluating
from paceline.language.task import LanguageTask
from paceline.language.tokenizers import load_tokenizer
from paceline.language.trained import TOKENIZER
from paceline.nn.kernels.softmax_loss import target_log_probabilities
from paceline.nn.language import LanguageNetwork
from paceline.rows.layout import Layout
from paceline.rows.network.task import SupervisedTask
from paceline.run.saved import WEIGHTS, SavedModel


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


class TorchRows:
    def __init__(self, task: nn.Module) -> None:
        self.task, self._device = task, next(task.parameters()).device

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        with evaluating(self.task):
            outputs = self.task(nests.to_device(nests.as_tensors(batch), self._device))
        return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}


def open_network(saved: SavedModel, layout: Layout | None) -> TorchLanguage | TorchRows:
    config = saved.config()
    with torch.random.fork_rng(devices=[]):  # loading a model should not disturb a program's random numbers
        if layout:
            task: Any = SupervisedTask(config, layout, fresh=False, training=False)
        else:
            assert config.language
            task = LanguageTask(config.language, np.ones(len(load_tokenizer(saved.files[TOKENIZER]).tokens)))
    weights.load_into(task, weights.from_bytes(saved.files[WEIGHTS], saved.location), saved.location)
    task.to(place(config.machine).device).eval()
    return TorchRows(task) if layout else TorchLanguage(task.network)


def _rows_first(tensor: Tensor) -> np.ndarray:
    return tensor.transpose(0, 1).cpu().numpy()
