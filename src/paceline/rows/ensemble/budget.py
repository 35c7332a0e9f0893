"""Timing the trees and the linear model, and sizing them to a time budget from a short trial fit.

The run stores the settings that the trial chose.
"""

from dataclasses import replace

from paceline.config.user_config import Values, deep_merge
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.ensemble.process import FitResult, MemberProcess
from paceline.rows.ensemble.scheduler import build_fit_jobs, cores_for_members, other_members, row_limit
from paceline.rows.models.base import FitJob

TRIAL_ROWS, TRIAL_ROUNDS = 2_000, 8
LINEAR_SHARE = 0.6
FULL_LENGTH = 20.0
"""The rounds times learning rate at which boosting has mostly converged. Fewer rounds get a higher rate."""
HIGHEST_RATE = 0.3


def time_members(prepared: PreparedRows, timeout: float) -> dict[str, float | None]:
    """Return the seconds that each member takes to fit, or None for one that exceeds `timeout`."""
    seconds: dict[str, float | None] = {}
    members = other_members(prepared.config)
    jobs = build_fit_jobs(prepared, row_limit(prepared)) if members else []
    for member in members:
        with MemberProcess([member], cores_for_members(prepared.config)) as process:
            process.begin([job for job in jobs if job.member == member])
            if (results := process.results(timeout)) != []:
                seconds[member] = None if results is None else sum(result.seconds for result in results)
    return seconds


def member_settings_within(prepared: PreparedRows, seconds: float) -> Values:
    """Return settings that should fit the members within `seconds`. The user's settings take priority."""
    config = prepared.config
    blend: Values = {}
    if not (members := other_members(config)):
        return {}
    rows = min(len(prepared.splits["train"].rows), row_limit(prepared))
    with MemberProcess(members, cores_for_members(config)) as process:

        def fit_trial(member: str, rows: int, **changes: int) -> list[FitResult]:
            member_jobs: list[FitJob] = [
                job for job in build_fit_jobs(prepared, rows) if job.member == member
            ]
            process.begin(
                [replace(job, settings=job.settings.model_copy(update=changes)) for job in member_jobs]
            )
            return [result for result in process.results(None) or () if result.member == member]

        if "linear" in members:
            trial_rows = min(rows, TRIAL_ROWS)
            row_seconds = sum(result.seconds for result in fit_trial("linear", trial_rows)) / trial_rows
            if rows * row_seconds > LINEAR_SHARE * seconds:
                rows = blend["rows"] = max(trial_rows, int(LINEAR_SHARE * seconds / row_seconds))
            seconds -= rows * row_seconds
        if "trees" in members and (trial := fit_trial("trees", rows, rounds=TRIAL_ROUNDS)):
            startup, trees = sum(result.starting for result in trial), config.blend.trees
            round_seconds = (sum(result.seconds for result in trial) - startup) / (TRIAL_ROUNDS - 1)
            if (rounds := max(TRIAL_ROUNDS, int((seconds - 2 * startup) / round_seconds))) < trees.rounds:
                rate = max(trees.rate, round(min(HIGHEST_RATE, FULL_LENGTH / rounds), 2))
                blend["trees"] = {"rounds": rounds, "rate": rate}
    return {"blend": deep_merge(blend, prepared.dataset.stated.get("blend") or {})}
