"""Carrying out a `train` request: from the prepared data to the delivered model."""

from collections.abc import Callable
from typing import Any

from torch import nn

from paceline import seeds
from paceline.engine import snapshot, weights
from paceline.engine.checkpoints import Checkpoints
from paceline.engine.devices import place
from paceline.engine.loop import Work
from paceline.engine.ranks import Ranks
from paceline.errors import PacelineError
from paceline.run import identity
from paceline.run.family import Scores, Setup, prepare
from paceline.run.folder import Run
from paceline.run.identity import Identity
from paceline.run.saved import SavedModel, model_settings
from paceline.run.session import Running, stored_files
from paceline.workflows import budget, planning
from paceline.workflows.report import write_analysis
from paceline.workflows.train import Request, stored_config


def carry_out(request: Request, ranks: Ranks, confirm_owner: Callable[[], None]) -> Run:
    sources, folder = request.sources, request.folder
    # Asked again now that the folder is locked, since another process may have written to it since.
    config, longer = ranks.from_first(lambda: stored_config(request))
    is_new = config is None
    config = config or ranks.from_first(lambda: planning.plan(sources))
    contents = _agreed(sources.contents(config), ranks)
    placement = place(config.machine)
    checkpoints = Checkpoints(folder.location, config.checkpoint.keep)
    checkpoint = ranks.from_first(checkpoints.latest)
    if is_new and config.budget:
        planned = config
        config = ranks.from_first(lambda: budget.sized(planned, sources, placement, request.started))
    setup = prepare(config, sources, stored_files(checkpoint))
    placement.seed(seeds.derive(config.train.seed, "weights"))
    model = setup.build(fresh=checkpoint is None)
    if checkpoint:  # what is derived from frozen weights needs them now
        weights.load_into(
            model,
            weights.from_bytes(checkpoint.files[snapshot.WEIGHTS], checkpoint.location),
            checkpoint.location,
        )
    batches = setup.batches(model, placement)
    scorer = _Scorer(setup, model, ranks)

    others = setup.samplers(model)
    if "train_sample" in setup.splits:
        others["train_sample"] = lambda: scorer.score("train_sample").metrics
    work = Work(model, batches, scorer.validate if "valid" in setup.splits else None, others, unit=setup.unit)
    saved = SavedModel(setup.kind, model_settings(config), setup.files)
    running = Running(
        folder, work, config, placement, ranks, checkpoints, saved, confirm_owner, request.watcher
    )
    # What the user first stated stays the run's identity, even if it is resumed from its config.yaml.
    old = None if is_new else ranks.from_first(folder.identity)
    stated = old.stated if old else identity.stated_keys(sources.stated.values)
    running.begin(checkpoint, Identity(config.plain(), stated, contents), longer)
    running.train(request.started)

    scores = scorer.final(best_is_last=running.best_is_last)
    if "test" in scores:
        running.loop.record("test", scores["test"].metrics, {})
    results = {split: scores[split].result if split in scores else None for split in ("valid", "test")}
    run = running.deliver(
        scores["valid"].fitted if "valid" in scores else {}, results["valid"], results["test"]
    )
    if ranks.is_first:
        write_analysis(folder, run, running.loop.progress, setup.analyse(model, scores), placement.describe())
    return running.finish(run)


def _agreed(contents: dict[str, str], ranks: Ranks) -> dict[str, str]:
    """Each machine reads the data for itself, perhaps from a copy of its own."""
    first, *others = ranks.gather(contents)
    for rank, other in enumerate(others, 1):
        if keys := [key for key in first | other if first.get(key) != other.get(key)]:
            raise PacelineError(
                f"{keys[0]}: process {rank} reads other content there than process 0. Give every machine "
                "the same files."
            )
    return contents


class _Scorer:
    def __init__(self, setup: Setup, model: nn.Module, ranks: Ranks) -> None:
        self._setup, self._model, self._ranks = setup, model, ranks
        self._valid: Scores | None = None

    def validate(self) -> dict[str, Any]:
        self._valid = self._setup.score(self._model, "valid", self._ranks, None, final=False)
        return self._valid.metrics

    def score(self, split: str, final: bool = False) -> Scores:
        return self._setup.score(
            self._model, split, self._ranks, self._valid.fitted if self._valid else {}, final
        )

    def final(self, best_is_last: bool) -> dict[str, Scores]:
        """The scores of the delivered weights, which the model now holds."""
        scores = {}
        if "valid" in self._setup.splits:
            if not (best_is_last and self._valid and self._valid.is_exact):
                self._valid = self._setup.score(self._model, "valid", self._ranks, None, final=True)
            scores["valid"] = self._valid
        if "test" in self._setup.splits:
            scores["test"] = self.score("test", final=True)
        return scores
