"""Which rows each fit of a model learns from, and which fits predict each row that is held out."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

FILE = "folds.json"


@dataclass(frozen=True)
class Folding:
    """The rows fall into numbered parts. The last is the hold-out, which may be empty."""

    learns: np.ndarray
    """[fits, parts]: whether that fit learns from that part."""
    judges: np.ndarray
    """[fits, parts]: whether that fit is among those whose mean predicts that part without having seen it."""
    delivered: tuple[int, ...]
    """The fits whose mean is the model."""

    @staticmethod
    def of(folds: int | None) -> "Folding":
        if not folds:
            return Folding(np.array([[True, False]]), np.array([[False, True]]), (0,))
        unseen = np.c_[np.eye(folds, dtype=bool), np.ones(folds, bool)]
        return Folding(~unseen, unseen, tuple(range(folds)))

    @staticmethod
    def forward(folds: int) -> "Folding":
        """Over one more period than folds. Each fit learns from the periods so far, and predicts the next."""
        parts, fits = np.arange(folds + 2), np.arange(folds)[:, None]
        return Folding(parts <= fits, parts == fits + 1, (folds - 1,))

    def to_files(self) -> dict[str, bytes]:
        """Nothing for a single fit."""
        stored = {name: np.asarray(own).tolist() for name, own in vars(self).items()}
        return {FILE: json.dumps(stored).encode()} if self.fits > 1 else {}

    @staticmethod
    def from_files(files: Mapping[str, bytes]) -> "Folding":
        if FILE not in files:
            return Folding.of(None)
        stored = json.loads(files[FILE])
        return Folding(np.array(stored["learns"]), np.array(stored["judges"]), tuple(stored["delivered"]))

    @property
    def fits(self) -> int:
        return len(self.learns)

    @property
    def hold_out(self) -> int:
        return self.learns.shape[1] - 1

    def judges_of(self, part: int) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self.judges[:, part]).tolist())

    def with_one_sided_parts(self, has_hold_out: bool) -> "Folding":
        """Add a twin of each part that is never scored, and one of each fold that only a final fit learns.

        `has_hold_out` says whether the training file has rows in the last part.
        """
        folds = self.hold_out
        is_final = ~self.judges[:, : folds + has_hold_out].any(1, keepdims=True)
        learns = [
            self.learns[:, :folds],
            self.learns,
            self.learns[:, :folds] & is_final,
            self.learns[:, folds:],
        ]
        judges = [self.judges[:, :folds], np.zeros_like(self.judges), self.judges]
        return Folding(np.hstack(learns), np.hstack(judges), self.delivered)

    def one_sided(self, parts: np.ndarray, unscored: np.ndarray, withheld: np.ndarray) -> np.ndarray:
        """Renumber the parts of some rows for a folding that `with_one_sided_parts` made."""
        folds = self.hold_out // 3
        shift = np.where(withheld | (parts == folds), np.uint8(2 * folds + 1), np.uint8(0))
        return parts + np.where(unscored, np.uint8(folds), shift)

    def refitted(self, with_hold_out: bool) -> "Folding":
        """With one more fit, which learns from every fold and is the one delivered."""
        everything = np.array([[True] * self.hold_out + [with_hold_out]])
        judges = np.concatenate([self.judges, np.zeros_like(everything)])
        if not with_hold_out:
            judges[:, -1] = np.arange(len(judges)) == self.fits
        return Folding(np.concatenate([self.learns, everything]), judges, (self.fits,))
