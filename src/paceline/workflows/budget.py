"""The sizing of a run to the user's time budget."""

import time

from paceline import notices
from paceline.config.blend import NETWORK
from paceline.config.periods import in_seconds
from paceline.config.schema import Config
from paceline.config.user_config import Values, deep_merge
from paceline.process import usable_cores
from paceline.run.family import Dataset, Family

TRIAL_SECONDS = 1.0
TRAINING_SHARE = 0.85
"""The rest of the time is for validation, checkpoints and the report."""
OTHER_MODELS_SHARE = 0.7
"""The ensemble's other models get this share of the time, as they start later and must also be scored."""
MAX_STRETCH = 2.0
"""Beyond this many times its usual length, a recipe only overfits."""


def fit_to_budget(config: Config, family: Family, dataset: Dataset, started: float) -> Config:
    """Return `config` with the preset and number of steps that fit its budget, counted from `started`."""
    user_config, budget_seconds = dataset.user_config, in_seconds(config.budget or "")
    assert budget_seconds
    if user_config.get("train", "epochs") or user_config.get("train", "steps"):
        notices.inform("The stated length of training holds, so the budget has no effect.")
        return config

    def seconds_left() -> float:
        return TRAINING_SHARE * (budget_seconds - (time.perf_counter() - started))

    def change_config(changes: Values) -> Config:
        return Config.model_validate(deep_merge(config.plain(), changes))

    if config.forecast:
        return change_config(family.member_settings_within(dataset, config, seconds_left()))
    if NETWORK not in config.blend.members and config.train.steps == 1:  # There is no network to time.
        notices.inform(f"For a budget of {config.budget}: the {config.preset} preset (preset, blend).")
        member_settings = family.member_settings_within(dataset, config, OTHER_MODELS_SHARE * seconds_left())
        return change_config(member_settings)

    usual_steps, step_seconds, scoring_steps = _trial(config, family, dataset)
    if not user_config.get("preset") and not user_config.get("recipe"):
        budget_ratio = seconds_left() / ((usual_steps + scoring_steps) * step_seconds)
        if budget_ratio < 0.5 or budget_ratio > 3:
            config = family.plan(dataset, "fast" if budget_ratio < 1 else "best").config
            usual_steps, step_seconds, scoring_steps = _trial(config, family, dataset)
    # On one core, the network and the ensemble's other models take turns.
    share = 1.0 if usable_cores() > 1 else 0.5
    member_limits = family.member_settings_within(
        dataset, config, share * OTHER_MODELS_SHARE * seconds_left()
    )
    affordable_steps = seconds_left() * (share if member_limits else 1) / step_seconds - scoring_steps
    steps = max(1, int(min(affordable_steps, MAX_STRETCH * usual_steps)))
    notices.inform(
        f"For a budget of {config.budget}: the {config.preset} preset and {steps:,} steps, about "
        f"{steps * step_seconds:.0f} s of training (preset, train.steps)."
    )
    return change_config(member_limits | {"train": {"steps": steps, "epochs": None}})


def _trial(config: Config, family: Family, dataset: Dataset) -> tuple[int, float, float]:
    """Time a throwaway model. Return the planned steps, seconds per step and scoring's cost in steps."""
    from paceline.engine import pytree, schedules
    from paceline.engine.hardware import Hardware
    from paceline.engine.stepper import Stepper
    from paceline.run.training import TrainContext

    seconds: list[float] = []
    with notices.silence(), Hardware(config.machine) as hardware:
        context = TrainContext(hardware)
        work = family.training(family.prepare(dataset, config, None, None), context).work
        stepper = Stepper(work.model.train(), config.train, context.place(work), context.ranks)
        batches = work.batches
        while len(seconds) < 4 or (sum(seconds[2:]) < TRIAL_SECONDS and len(seconds) < 200):
            before, step = time.perf_counter(), len(seconds)
            stepper.forget_carry()
            stepper.step(pytree.as_tensors(batches.batch(*divmod(step, len(batches)))), step, 0.1)
            stepper.read_results()
            seconds.append(time.perf_counter() - before)
    timed = seconds[2:]  # the first two steps warm up
    return schedules.total_steps(config.train, len(batches)), sum(timed) / len(timed), work.scoring_steps
