"""Suspected label errors: the training labels that out-of-fold predictions contradict most."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.rows.columns.base import of_column
from paceline.rows.columns.head_base import OutputOptions
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.scoring.evaluator import ScoredBatch

MAX_ROWS = 50_000
MAX_FRACTION = 0.25
_RECORD = [("row", int), ("strength", float), ("predicted", object), ("confidence", float)]


@dataclass(frozen=True)
class LabelIssue:
    """A suspected label error. Its `strength` goes up to 1, for a label that is surely wrong."""

    row: int
    head: str
    strength: float
    predicted: Any
    confidence: float | None


class LabelIssueCollector:
    """A collector of the strongest suspected label errors over batches, in bounded memory."""

    def __init__(self, preprocessor: Preprocessor, rows: int) -> None:
        self._preprocessor, self._limit = preprocessor, int(min(MAX_ROWS, max(20, MAX_FRACTION * rows)))
        self._parts = {name: [np.empty(0, _RECORD)] for name in preprocessor.heads}

    def add(self, scored: ScoredBatch) -> None:
        batch = scored.predicted.batch
        for name, row_results in scored.results.items():
            codec, decision = self._preprocessor.heads[name], scored.decisions[name]
            strengths = codec.label_issue_scores(decision, of_column(batch, name)) * row_results.labelled
            suspects = np.flatnonzero(strengths > 0)
            columns = codec.columns(decision.only(suspects), OutputOptions())
            part = np.empty(len(suspects), _RECORD)
            part["row"], part["strength"] = batch["rows"][suspects], strengths[suspects]
            part["predicted"], part["confidence"] = columns["predicted"], columns.get("confidence", np.nan)
            self._parts[name].append(part)
            if sum(map(len, self._parts[name])) > 2 * self._limit:
                self._parts[name] = [self._select_strongest(name)]

    def gather(self, all_gather: Callable[[Any], list[Any]]) -> None:
        """Merge in the issues that the other ranks found."""
        by_rank = all_gather(self._parts)
        self._parts = {name: [part for parts in by_rank for part in parts[name]] for name in self._parts}

    def ranked_issues(self) -> list[LabelIssue]:
        """Return the suspected label errors, strongest first."""
        issues = [
            LabelIssue(row, name, round(strength, 5), predicted, None if np.isnan(confidence) else confidence)
            for name in self._parts
            for row, strength, predicted, confidence in self._select_strongest(name).tolist()
        ]
        return sorted(issues, key=lambda issue: -issue.strength)

    def _select_strongest(self, name: str) -> np.ndarray:
        """Return a head's strongest issues, up to the limit, as a structured array."""
        issues = np.concatenate(self._parts[name])
        return issues[np.lexsort((issues["row"], -issues["strength"]))[: self._limit]]


def to_file(issues: list[LabelIssue]) -> bytes:
    return json.dumps([list(vars(issue).values()) for issue in issues]).encode()


def from_file(content: bytes) -> list[LabelIssue]:
    """Parse the label issues that `to_file` wrote."""
    return [LabelIssue(*fields) for fields in json.loads(content)]
