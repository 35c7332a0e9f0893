"""What passes between the session and whatever it trains."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import torch
from torch import nn

from paceline import seeds
from paceline.config.schema import Config
from paceline.config.user_config import Values
from paceline.engine import snapshot, weights
from paceline.engine.checkpoints import Checkpoint
from paceline.engine.devices import Placement
from paceline.engine.hardware import Hardware
from paceline.engine.loop import Work
from paceline.engine.memory import require_trainable, within_memory
from paceline.engine.ranks import Ranks
from paceline.engine.records import without_nan
from paceline.engine.state import Progress
from paceline.metrics import Evaluation, Metrics
from paceline.nn.finetuning import Tunable
from paceline.process import usable_memory
from paceline.run import frozen, warm_start
from paceline.run.record import Analysis
from paceline.run.saved import SCORES, WEIGHTS, Files, SavedModel

Network = TypeVar("Network", bound=nn.Module)


@dataclass(frozen=True)
class Site:
    """Where training takes place, and what it resumes from."""

    hardware: Hardware
    ranks: Ranks = field(default_factory=Ranks)
    checkpoint: Checkpoint | None = None

    def place(self, work: Work) -> Placement:
        return self.hardware.place(work.model, work.batches, work.own_step)

    def built(self, config: Config, build: Callable[[bool], Network]) -> Network:
        """`build` is told whether its weights are fresh, and not about to be overwritten."""
        checkpoint = self.checkpoint
        stored = self.ranks.from_first(lambda: frozen.stored_for(checkpoint)) if checkpoint else None
        torch.default_generator.manual_seed(seeds.derive(config.train.seed, "weights"))
        with within_memory(memory := usable_memory()):
            network = build(stored is None)
        for copy in getattr(network, "copies", [network]):
            warm_start.freeze(copy, config.freeze.all_but)
        require_trainable(network, config.train.optimizer, memory)
        if checkpoint:  # what is derived from frozen weights needs them now
            stored = frozen.fetched_again(checkpoint, network) if stored is None else stored
            changing = weights.from_bytes(checkpoint.files[snapshot.WEIGHTS], checkpoint.location)
            weights.load_into(network, stored | changing, checkpoint.location)
        return network


@dataclass(frozen=True)
class Scores:
    result: Evaluation
    metrics: Metrics
    """The same, flat, as `metrics.jsonl` holds it."""


@dataclass(frozen=True)
class Outcome:
    fitted: Values = field(default_factory=dict)
    valid: Scores | None = None
    test: Scores | None = None
    account: Callable[[], Analysis] = Analysis
    """For the report. Only the first rank asks."""
    members: dict[str, Values] = field(default_factory=dict)
    model_files: Files = field(default_factory=dict)
    run_files: Files = field(default_factory=dict)
    """With `model_files`: more files for the model's folder and for the run's."""


def scores_file(outcome: Outcome) -> Files:
    """With it, a model that has left its run can still say how good it is."""
    by_split = {"valid": outcome.valid, "test": outcome.test}
    results = {split: without_nan(own.result) for split, own in by_split.items() if own}
    return {SCORES: json.dumps(results).encode()} if results else {}


class Training(Protocol):
    @property
    def work(self) -> Work: ...

    @property
    def saved(self) -> SavedModel:
        """The model, but for its weights and what is fitted on held-out data."""

    def conclude(self, progress: Progress) -> Outcome:
        """Called on every rank, once the network holds the weights to deliver."""


def restored(saved: SavedModel, build: Callable[[], Network]) -> Network:
    """A stored network, on the CPU."""
    with torch.random.fork_rng(devices=[]):  # loading a model should not disturb a program's random numbers
        network = build()
    weights.load_into(network, weights.from_bytes(saved.files[WEIGHTS], saved.location), saved.location)
    for module in [own for own in network.modules() if isinstance(own, Tunable)]:
        module.merge_adapters()
    return network.eval()
