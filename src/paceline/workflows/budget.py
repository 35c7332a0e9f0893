"""Sizing a run to the time that the user has."""

import time

from paceline import notices
from paceline.config.blend import NETWORK
from paceline.config.periods import in_seconds
from paceline.config.schema import Config
from paceline.config.user_config import merged
from paceline.engine import pytree, schedules
from paceline.engine.hardware import Hardware
from paceline.engine.stepper import Stepper
from paceline.engine.task import Batches
from paceline.process import usable_cores
from paceline.run.family import Dataset, Family
from paceline.run.training import Site

TRIAL_SECONDS = 1.0
TRAINING_SHARE = 0.85
"""The rest of the time is for validation, checkpoints and the report."""
SIDE_SHARE = 0.7
"""Other members start later, and their scoring comes on top."""
MAX_STRETCH = 2.0
"""Beyond this many times its usual length, a recipe only overfits."""


def sized(config: Config, family: Family, dataset: Dataset, started: float) -> Config:
    """The config with the preset and the number of steps that suit `config.budget`."""
    stated, allowed = dataset.stated, in_seconds(config.budget or "")
    assert allowed
    if stated.get("train", "epochs") or stated.get("train", "steps"):
        notices.inform("The stated length of training holds, so the budget has no effect.")
        return config

    def remaining() -> float:
        return TRAINING_SHARE * (allowed - (time.perf_counter() - started))

    if NETWORK not in config.blend.members and config.train.steps == 1:  # there is no network to time
        notices.inform(f"For a budget of {config.budget}: the {config.preset} preset (preset, blend).")
        within = family.side_work_within(dataset, config, SIDE_SHARE * remaining())
        return Config.model_validate(merged(config.plain(), within))

    usual_steps, step_seconds, scoring = _trial(config, family, dataset)
    if not stated.get("preset") and not stated.get("recipe"):
        room = remaining() / ((usual_steps + scoring) * step_seconds)
        if room < 0.5 or room > 3:
            config = family.plan(dataset, "fast" if room < 1 else "best").config
            usual_steps, step_seconds, scoring = _trial(config, family, dataset)
    # On one core, the network and the other members take turns.
    share = 1.0 if usable_cores() > 1 else 0.5
    beside = family.side_work_within(dataset, config, share * SIDE_SHARE * remaining())
    affordable = remaining() * (share if beside else 1) / step_seconds - scoring
    steps = max(1, int(min(affordable, MAX_STRETCH * usual_steps)))
    notices.inform(
        f"For a budget of {config.budget}: the {config.preset} preset and {steps:,} steps, about "
        f"{steps * step_seconds:.0f} s of training (preset, train.steps)."
    )
    return Config.model_validate(merged(config.plain(), beside | {"train": {"steps": steps, "epochs": None}}))


def _trial(config: Config, family: Family, dataset: Dataset) -> tuple[int, float, float]:
    """The config's steps, the seconds of one on a model that is thrown away, and its scoring in steps."""
    with notices.silenced(), Hardware(config.machine) as hardware:
        site = Site(hardware)
        work = family.training(family.prepare(dataset, config, None, None), site).work
        seconds = _step_seconds(Stepper(work.model, config.train, site.place(work), site.ranks), work.batches)
    return schedules.total_steps(config.train, len(work.batches)), seconds, work.scoring_steps


def _step_seconds(stepper: Stepper, batches: Batches) -> float:
    stepper.model.train()
    seconds: list[float] = []
    while len(seconds) < 4 or (sum(seconds[2:]) < TRIAL_SECONDS and len(seconds) < 200):
        before, step = time.perf_counter(), len(seconds)
        stepper.forget_carry()
        stepper.step(pytree.as_tensors(batches.batch(*divmod(step, len(batches)))), step, 0.1)
        stepper.read_results()
        seconds.append(time.perf_counter() - before)
    return sum(seconds[2:]) / len(seconds[2:])
