"""Timing an ensemble's members other than the network, and sizing them to a time budget from trial fits.

The run stores the settings that the trials chose.
"""

from dataclasses import replace
from functools import partial

from paceline.config.user_config import Values, deep_merge
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.ensemble.process import MemberProcess
from paceline.rows.ensemble.scheduler import build_fit_jobs, row_limit
from paceline.rows.models.base import TimeBudget
from paceline.rows.models.registry import array_members


def time_members(prepared: PreparedRows, timeout: float) -> dict[str, float | None]:
    """Return the seconds that each member takes to fit, or None for one that exceeds `timeout`."""
    seconds: dict[str, float | None] = {}
    members = array_members(prepared.config)
    jobs = build_fit_jobs(prepared, row_limit(prepared)) if members else []
    for member in members:
        with MemberProcess([member], prepared.config) as process:
            process.begin([job for job in jobs if job.member == member.name])
            if (results := process.results(timeout)) != []:
                seconds[member.name] = None if results is None else sum(result.seconds for result in results)
    return seconds


def member_settings_within(prepared: PreparedRows, seconds: float) -> Values:
    """Return settings that should fit the members within `seconds`. The user's settings take priority."""
    config = prepared.config
    if not (members := array_members(config)):
        return {}
    all_rows = min(len(prepared.splits["train"].rows), row_limit(prepared))
    budget = TimeBudget(seconds, all_rows, sum(member.is_slow for member in members))
    user_settings = prepared.dataset.user_config.get("blend") or {}
    chosen: dict[str, Values | None] = {}
    with MemberProcess(members, config) as process:

        def trial(name: str, rows: int, changes: Values) -> tuple[float, float]:
            jobs = [job for job in build_fit_jobs(prepared, rows) if job.member == name]
            earlier = len(process.results(None) or ())
            process.begin([replace(job, settings=job.settings.model_copy(update=changes)) for job in jobs])
            results = (process.results(None) or [])[earlier:]
            return sum(result.seconds for result in results), sum(result.starting for result in results)

        for member in members:
            chosen[member.name] = member.settings_within(
                member.settings_in(config), partial(trial, member.name), budget
            )
            budget.slow_members -= member.is_slow
            budget.may_drop |= member.is_slow and "members" not in user_settings
    blend: Values = {name: values for name, values in chosen.items() if values}
    blend["members"] = [name for name in config.blend.members if chosen.get(name, {}) is not None]
    rows = {"rows": budget.rows} if budget.rows < all_rows else {}
    return {"blend": deep_merge(rows | blend, user_settings)}
