"""Deciding, part of the way through a member's fit, whether it adds anything to those fitted before it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from paceline.rows.columns.features import Tensors
from paceline.rows.ensemble.selection import fit_weights
from paceline.rows.models.base import ArrayMember, FitJob

MIN_ROWS, MAX_ROWS = 5_000, 10_000
"""Fewer held-out rows are too noisy to judge on, and their members take little time anyway."""


class Audition:
    """The slow members that are fitted so far, against which a later one is tried on the held-out rows."""

    def __init__(self) -> None:
        self._fitted: list[tuple[ArrayMember, str, Tensors]] = []

    def add(self, member: ArrayMember, job: FitJob, tensors: Tensors) -> None:
        if member.is_slow and not member.reads_text:
            self._fitted.append((member, job.head, tensors))

    def earns_weight(self, member: ArrayMember, job: FitJob, tensors_so_far: Callable[[], Tensors]) -> bool:
        """Return whether ensemble selection gives the member any weight, or there is too little to tell."""
        problem = job.problem
        rivals = {rival: tensors for rival, head, tensors in self._fitted if head == job.head}
        held_out = [problem.valid_indices(fit) for fit in range(problem.folds.fits)]
        if not rivals or sum(map(len, held_out)) < MIN_ROWS:
            return True
        held_out = [rows[:: 1 + len(rows) * len(held_out) // MAX_ROWS] for rows in held_out]
        logits = {
            candidate.name: np.concatenate(
                [
                    candidate.compile(tensors, [fit])(problem.features.take(rows))
                    for fit, rows in enumerate(held_out)
                    if len(rows)
                ]
            )
            for candidate, tensors in (rivals | {member: tensors_so_far()}).items()
        }
        targets = problem.targets.take(np.concatenate(held_out))
        if targets.is_two_classes:
            targets = replace(targets, loss="sigmoid", values=targets.distinct_values())
        return member.name in fit_weights(logits, targets).weights
