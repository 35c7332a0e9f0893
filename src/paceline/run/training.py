"""The values that pass between a session and the model that it trains."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import torch
from torch import nn

from paceline import seeds
from paceline.config.schema import Config
from paceline.engine import snapshot, weights
from paceline.engine.checkpoints import Checkpoint
from paceline.engine.devices import Placement
from paceline.engine.hardware import Hardware
from paceline.engine.loop import Work
from paceline.engine.memory import require_trainable, within_memory
from paceline.engine.ranks import Ranks
from paceline.engine.state import Progress
from paceline.nn.pretrained import TunableModel
from paceline.process import usable_memory
from paceline.run import frozen, warm_start
from paceline.run.saved import WEIGHTS, SavedModel
from paceline.run.session import Outcome

Network = TypeVar("Network", bound=nn.Module)


@dataclass(frozen=True)
class TrainContext:
    """The hardware and processes that train a model, and the checkpoint that it resumes from."""

    hardware: Hardware
    ranks: Ranks = field(default_factory=Ranks)
    checkpoint: Checkpoint | None = None

    def place(self, work: Work) -> Placement:
        """Choose the device, precision and threads for training the work's model."""
        return self.hardware.place(work.model, work.batches, work.has_custom_step)

    def built(self, config: Config, build: Callable[[bool], Network]) -> Network:
        """Build the network from the run's seed, freeze the configured parts, and load any checkpoint.

        `build` receives True if its initial weights will be used, and False if they will be overwritten.
        """
        checkpoint = self.checkpoint
        stored = self.ranks.from_first(lambda: frozen.load_frozen(checkpoint)) if checkpoint else None
        torch.default_generator.manual_seed(seeds.derive(config.train.seed, "weights"))
        with within_memory(memory := usable_memory()):
            network = build(stored is None)
        for copy in getattr(network, "copies", [network]):
            warm_start.freeze(copy, config.freeze.all_but)
        require_trainable(network, config.train.optimizer, memory)
        if checkpoint:  # Load now, as values derived from the frozen weights need them.
            stored = frozen.recover_frozen(checkpoint, network) if stored is None else stored
            trainable = weights.from_bytes(checkpoint.files[snapshot.WEIGHTS], checkpoint.location)
            weights.load_into(network, stored | trainable, checkpoint.location)
        return network


class NetworkWork(Protocol):
    """A family's network, with all that the training loop needs."""

    @property
    def work(self) -> Work: ...

    @property
    def saved(self) -> SavedModel:
        """Return the model without its weights and without the values fitted on held-out data."""


class Training(NetworkWork, Protocol):
    """A network that is the whole model."""

    def conclude(self, progress: Progress) -> Outcome:
        """Calibrate and evaluate the model. Every rank calls this once the final weights are loaded."""


def load_network(saved: SavedModel, build: Callable[[], Network]) -> Network:
    """Build a network on the CPU, load its saved weights, and put it in eval mode."""
    with torch.random.fork_rng(devices=[]):  # loading a model should not disturb a program's random numbers
        network = build()
    weights.load_into(network, weights.from_bytes(saved.files[WEIGHTS], saved.location), saved.location)
    for module in [layer for layer in network.modules() if isinstance(layer, TunableModel)]:
        module.merge_adapters()
    return network.eval()
