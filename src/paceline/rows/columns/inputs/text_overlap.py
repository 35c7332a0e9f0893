"""How much of its wording a text shares with another in the same row. A bag of n-grams cannot see that."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.data.cells.words import split_words
from paceline.rows.columns.inputs.number import Numbers
from paceline.rows.columns.row_chunk import Cells

COMPARED_CHARACTERS = 2_000
MEASURES = 13


@dataclass
class Overlaps(Numbers):
    kind = "overlaps"
    others: list[str]

    def neighbours(self) -> list[str]:
        return self.others

    def features(self, cells: Cells) -> list[np.ndarray]:
        assert cells.neighbour
        columns: list[np.ndarray] = []
        for name in self.others:
            pairs = zip(cells.texts(), cells.neighbour(name).texts(), strict=True)
            columns += list(np.array([_measures(*pair) for pair in pairs], float).reshape(-1, MEASURES).T)
        return columns


def _measures(text: str, other: str) -> list[float]:
    """For each sort of unit, the share of each text's that the other has; and what only one of them has."""
    ours, theirs = _units(text), _units(other)
    shares = [len(a & b) / max(1, len(side)) for a, b in zip(ours, theirs, strict=True) for side in (a, b)]
    unshared = ours[0] ^ theirs[0]
    return [
        *shares,
        len(ours[0] - theirs[0]),
        len(theirs[0] - ours[0]),
        abs(len(ours[0]) - len(theirs[0])),
        len(ours[0] & theirs[0]),
        sum(word[0].isdigit() for word in unshared),
    ]


def _units(text: str) -> list[set[Any]]:
    """Words, pairs of words, the stems of long words, and runs of three characters."""
    words = split_words(text[:COMPARED_CHARACTERS], True)
    joined = " ".join(words)
    stems = {word[:5] for word in words if len(word) > 3}
    return [
        set(words),
        set(itertools.pairwise(words)),
        stems,
        set(zip(joined, joined[1:], joined[2:], strict=False)),
    ]
