"""The training labels that held-out predictions speak against most."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.rows.columns.base import Asked, of_column
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.scoring.evaluator import Judged

MOST_ROWS = 50_000
MOST_SHARE = 0.25


@dataclass(frozen=True)
class Doubt:
    row: int
    head: str
    strength: float
    predicted: Any
    confidence: float | None


class Doubts:
    """Takes one batch after another, and keeps no more than it will list."""

    def __init__(self, layout: Layout, rows: int) -> None:
        self._layout, self._most = layout, int(min(MOST_ROWS, max(20, MOST_SHARE * rows)))
        self._parts: dict[str, list[np.ndarray]] = {name: [] for name in layout.heads}

    def add(self, judged: Judged) -> None:
        batch = judged.predicted.batch
        for name, verdict in judged.verdicts.items():
            codec, decision = self._layout.heads[name], judged.decisions[name]
            strengths = codec.doubts(decision, of_column(batch, name)) * verdict.labelled
            at = np.flatnonzero(strengths > 0)
            spelled = codec.columns(decision.only(at), Asked())
            part = np.empty(
                len(at), [("row", int), ("strength", float), ("predicted", object), ("confidence", float)]
            )
            part["row"], part["strength"] = batch["rows"][at], strengths[at]
            part["predicted"], part["confidence"] = spelled["predicted"], spelled.get("confidence", np.nan)
            self._parts[name].append(part)
            if sum(map(len, self._parts[name])) > 2 * self._most:
                self._parts[name] = [self._strongest(name)]

    def gather(self, from_all: Callable[[Any], list[Any]]) -> None:
        """Take in those of the other ranks."""
        by_rank = from_all(self._parts)
        self._parts = {name: [part for own in by_rank for part in own[name]] for name in self._parts}

    def listed(self) -> list[Doubt]:
        """The strongest first."""
        found = [
            Doubt(row, name, round(strength, 5), predicted, None if np.isnan(confidence) else confidence)
            for name, parts in self._parts.items()
            for row, strength, predicted, confidence in (self._strongest(name).tolist() if parts else ())
        ]
        return sorted(found, key=lambda doubt: -doubt.strength)

    def _strongest(self, name: str) -> np.ndarray:
        whole = np.concatenate(self._parts[name])
        return whole[np.lexsort((whole["row"], -whole["strength"]))[: self._most]]


def to_file(doubts: list[Doubt]) -> bytes:
    return json.dumps([list(vars(doubt).values()) for doubt in doubts]).encode()


def from_file(content: bytes) -> list[Doubt]:
    return [Doubt(*own) for own in json.loads(content)]
