"""Timing trees and the linear model, and sizing them to a time. The run keeps what a trial has chosen."""

from dataclasses import replace

from paceline.config.user_config import Values, merged
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.ensemble.process import Crew, Finished
from paceline.rows.ensemble.scheduler import cores_for_members, orders, other_members, row_limit
from paceline.rows.models.base import Order

TRIAL_ROWS, TRIAL_ROUNDS = 2_000, 8
LINEAR_SHARE = 0.6
FULL_LENGTH = 20.0
"""Rounds times rate, by which trees have learnt most of what they will. Fewer rounds get a higher rate."""
HIGHEST_RATE = 0.3


def members_seconds(prepared: PreparedRows, patience: float) -> dict[str, float | None]:
    seconds: dict[str, float | None] = {}
    members = other_members(prepared.config)
    listed = orders(prepared, row_limit(prepared)) if members else []
    for member in members:
        with Crew([member], cores_for_members(prepared.config)) as crew:
            crew.begin([order for order in listed if order.member == member])
            if (finished := crew.results(patience)) != []:
                seconds[member] = None if finished is None else sum(own.seconds for own in finished)
    return seconds


def members_within(prepared: PreparedRows, seconds: float) -> Values:
    """Settings with which they should take no longer. What the user stated holds."""
    config = prepared.config
    blend: Values = {}
    if not (members := other_members(config)):
        return {}
    rows = min(len(prepared.splits["train"].rows), row_limit(prepared))
    with Crew(members, cores_for_members(config)) as crew:

        def tried(member: str, rows: int, **changes: int) -> list[Finished]:
            own: list[Order] = [order for order in orders(prepared, rows) if order.member == member]
            crew.begin([replace(order, settings=order.settings.model_copy(update=changes)) for order in own])
            return [finished for finished in crew.results(None) or () if finished.member == member]

        if "linear" in members:
            few = min(rows, TRIAL_ROWS)
            for_each_row = sum(own.seconds for own in tried("linear", few)) / few
            if rows * for_each_row > LINEAR_SHARE * seconds:
                rows = blend["rows"] = max(few, int(LINEAR_SHARE * seconds / for_each_row))
            seconds -= rows * for_each_row
        if "trees" in members and (trial := tried("trees", rows, rounds=TRIAL_ROUNDS)):
            starting, trees = sum(own.starting for own in trial), config.blend.trees
            for_each_round = (sum(own.seconds for own in trial) - starting) / (TRIAL_ROUNDS - 1)
            if (rounds := max(TRIAL_ROUNDS, int((seconds - 2 * starting) / for_each_round))) < trees.rounds:
                rate = max(trees.rate, round(min(HIGHEST_RATE, FULL_LENGTH / rounds), 2))
                blend["trees"] = {"rounds": rounds, "rate": rate}
    return {"blend": merged(blend, prepared.dataset.stated.get("blend") or {})}
