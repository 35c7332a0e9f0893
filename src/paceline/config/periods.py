"""Parse periods that are given in steps, epochs or wall-clock time."""

import re
from typing import Annotated

from pydantic import AfterValidator

_PERIOD = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*")
_SECONDS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}


def _parse(period: int | str) -> tuple[float, str]:
    """Return a period's amount and its unit, which is "step", "epoch" or "second"."""
    match = _PERIOD.fullmatch(str(period).lower())
    if match and (amount := float(match[1])) > 0:
        unit = match[2] if match[2] == "s" else match[2].removesuffix("s")
        if unit in ("", "step") and amount.is_integer():
            return amount, "step"
        if unit == "epoch":
            return amount, "epoch"
        if unit in _SECONDS and match[2] != "ms":
            return amount * _SECONDS[unit], "second"
    raise ValueError('should be a positive length such as 500 (steps), "1 epoch" or "60s"')


def in_steps(period: int | str, steps_per_epoch: int) -> int | None:
    """Return a period as a number of steps, or None if it is in wall-clock time."""
    amount, unit = _parse(period)
    if unit == "second":
        return None
    return max(1, round(amount * (steps_per_epoch if unit == "epoch" else 1)))


def in_seconds(period: int | str) -> float | None:
    """Return a period in seconds, or None if it is in steps or epochs."""
    amount, unit = _parse(period)
    return amount if unit == "second" else None


def _validate_period(period: int | str) -> int | str:
    _parse(period)
    return period


def _validate_step_period(period: int | str) -> int | str:
    if in_seconds(period) is not None:
        raise ValueError('should be in steps or epochs, such as 500 or "1 epoch", so that the run repeats')
    return period


def _validate_duration(period: str) -> str:
    if in_seconds(period) is None:
        raise ValueError('should be a time such as "90s", "5m" or "2h"')
    return period


Period = Annotated[int | str, AfterValidator(_validate_period)]
StepPeriod = Annotated[int | str, AfterValidator(_validate_step_period)]
Duration = Annotated[str, AfterValidator(_validate_duration)]
