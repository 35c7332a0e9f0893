"""Learning rate schedules, as a fraction of the peak rate."""

import math

from paceline.config.periods import in_steps
from paceline.config.training import Constant, Plateau, ScheduleSettings, Stepped, Train
from paceline.engine.state import Progress


def total_steps(train: Train, steps_per_epoch: int) -> int:
    """Return the smaller of the limits in epochs and in steps, or one epoch if neither is set."""
    by_epochs = None if train.epochs is None else max(1, round(train.epochs * steps_per_epoch))
    return min((steps for steps in (by_epochs, train.steps) if steps), default=steps_per_epoch)


def rate_factor(schedule: ScheduleSettings, progress: Progress, steps_per_epoch: int) -> float:
    """Return the fraction of the peak rate for the next step. An extension warms up and decays afresh."""
    step = progress.steps_completed
    if isinstance(schedule, Plateau):
        return progress.plateau_factor
    if isinstance(schedule, Stepped):
        hold, every = (in_steps(period, steps_per_epoch) or 1 for period in (schedule.hold, schedule.every))
        return schedule.factor ** max(0, (step - hold) // every + 1)
    if isinstance(schedule, Constant):
        return min(1.0, (step + 1) / max(1, schedule.warmup))

    start = max((end for end in progress.segment_ends if end <= step), default=0)
    stop = min(end for end in progress.segment_ends if end > step)
    position, length = step - start, stop - start
    warmup = min(schedule.warmup, length - 1)
    if position < warmup:
        return (position + 1) / warmup
    remaining = min(1.0, (length - position) / (schedule.decay * (length - warmup)))
    return remaining if schedule.type == "linear" else (1 - math.cos(math.pi * remaining)) / 2
