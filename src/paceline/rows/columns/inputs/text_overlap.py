"""Features for the wording that two texts in a row share, which a bag of n-grams cannot see."""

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
    """The codec for numeric features of a text's overlap with each of the `others`."""

    kind = "overlaps"
    others: list[str]

    def neighbours(self) -> list[str]:
        return self.others

    def features(self, cells: Cells) -> list[np.ndarray]:
        assert cells.neighbour
        columns: list[np.ndarray] = []
        for name in self.others:
            pairs = zip(cells.texts(), cells.neighbour(name).texts(), strict=True)
            columns += list(
                np.array([_measure_overlap(*pair) for pair in pairs], float).reshape(-1, MEASURES).T
            )
        return columns


def _measure_overlap(text: str, other: str) -> list[float]:
    """Return the share of each text's tokens that the other has, for each token set, and some word counts."""
    text_sets, other_sets = _extract_token_sets(text), _extract_token_sets(other)
    shares = [
        len(a & b) / max(1, len(side)) for a, b in zip(text_sets, other_sets, strict=True) for side in (a, b)
    ]
    unshared = text_sets[0] ^ other_sets[0]
    return [
        *shares,
        len(text_sets[0] - other_sets[0]),
        len(other_sets[0] - text_sets[0]),
        abs(len(text_sets[0]) - len(other_sets[0])),
        len(text_sets[0] & other_sets[0]),
        sum(word[0].isdigit() for word in unshared),
    ]


def _extract_token_sets(text: str) -> list[set[Any]]:
    """Return the sets of a text's words, word bigrams, stems of long words, and character trigrams."""
    words = split_words(text[:COMPARED_CHARACTERS], True)
    joined = " ".join(words)
    stems = {word[:5] for word in words if len(word) > 3}
    return [
        set(words),
        set(itertools.pairwise(words)),
        stems,
        set(zip(joined, joined[1:], joined[2:], strict=False)),
    ]
