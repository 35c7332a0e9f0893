"""Cross-validation schemes: which rows each fit trains on, and which fits predict each held-out row."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

FILE = "folds.json"


@dataclass(frozen=True)
class FoldScheme:
    """A cross-validation scheme over numbered folds of rows. The last is the hold-out, which may be empty."""

    train_mask: np.ndarray
    """This [fits, folds] mask says whether a fit trains on a fold."""
    valid_mask: np.ndarray
    """This [fits, folds] mask selects the fits whose mean gives a fold's out-of-fold predictions."""
    delivered: tuple[int, ...]
    """The fits whose mean is the final model."""

    @staticmethod
    def of(folds: int | None) -> "FoldScheme":
        """Return k-fold cross-validation, or a single fit with a hold-out if `folds` is None."""
        if not folds:
            return FoldScheme(np.array([[True, False]]), np.array([[False, True]]), (0,))
        unseen = np.c_[np.eye(folds, dtype=bool), np.ones(folds, bool)]
        return FoldScheme(~unseen, unseen, tuple(range(folds)))

    @staticmethod
    def forward(folds: int) -> "FoldScheme":
        """Return forward-chaining cross-validation over `folds + 1` periods.

        Each fit trains on the periods so far, and predicts the next.
        """
        fold_ids, fits = np.arange(folds + 2), np.arange(folds)[:, None]
        return FoldScheme(fold_ids <= fits, fold_ids == fits + 1, (folds - 1,))

    def to_files(self) -> dict[str, bytes]:
        """Return the scheme as files to store. A single fit needs none."""
        stored = {
            "learns": self.train_mask.tolist(),
            "judges": self.valid_mask.tolist(),
            "delivered": self.delivered,
        }
        return {FILE: json.dumps(stored).encode()} if self.fits > 1 else {}

    @staticmethod
    def from_files(files: Mapping[str, bytes]) -> "FoldScheme":
        if FILE not in files:
            return FoldScheme.of(None)
        stored = json.loads(files[FILE])
        return FoldScheme(np.array(stored["learns"]), np.array(stored["judges"]), tuple(stored["delivered"]))

    @property
    def fits(self) -> int:
        """The number of times that the model is fitted."""
        return len(self.train_mask)

    @property
    def hold_out(self) -> int:
        """The fold id of the hold-out set."""
        return self.train_mask.shape[1] - 1

    def out_of_fold_fits(self, fold_id: int) -> tuple[int, ...]:
        """Return the fits whose mean gives a fold's out-of-fold predictions."""
        return tuple(np.flatnonzero(self.valid_mask[:, fold_id]).tolist())

    def with_one_sided_folds(self, has_hold_out: bool) -> "FoldScheme":
        """Return the scheme with extra fold ids for rows that may only train or only validate.

        Each fold and the hold-out get a twin that is never scored. Each fold also gets a twin that is scored,
        but that only a final fit trains on. `has_hold_out` says whether the training file has hold-out rows.
        """
        folds = self.hold_out
        is_final = ~self.valid_mask[:, : folds + has_hold_out].any(1, keepdims=True)
        train_mask = [
            self.train_mask[:, :folds],
            self.train_mask,
            self.train_mask[:, :folds] & is_final,
            self.train_mask[:, folds:],
        ]
        valid_mask = [self.valid_mask[:, :folds], np.zeros_like(self.valid_mask), self.valid_mask]
        return FoldScheme(np.hstack(train_mask), np.hstack(valid_mask), self.delivered)

    def one_sided_fold_ids(
        self, fold_ids: np.ndarray, unscored: np.ndarray, withheld: np.ndarray
    ) -> np.ndarray:
        """Return fold ids renumbered for a scheme that `with_one_sided_folds` made.

        `unscored` rows are never validated on, and `withheld` rows are trained on only by a final fit.
        """
        folds = self.hold_out // 3
        shift = np.where(withheld | (fold_ids == folds), np.uint8(2 * folds + 1), np.uint8(0))
        return fold_ids + np.where(unscored, np.uint8(folds), shift)

    def with_repeats(self) -> "FoldScheme":
        """Return k-fold cross-validation with an extra fold id for each pair of a fold and another fit.

        That fit leaves such a row out too, but trains on its copies, and so predicts it as a repeated input.
        """
        folds = np.arange(self.hold_out)
        ids, fits = np.r_[folds, folds.repeat(len(folds)), -1], np.tile(folds, len(folds))
        train_mask = self.train_mask[:, ids]
        train_mask[fits, len(folds) + np.arange(len(fits))] = False
        return FoldScheme(train_mask, self.valid_mask[:, ids], self.delivered)

    def for_repeats(self) -> "FoldScheme":
        """Return a scheme of `with_repeats` in which rows with copies are validated as repeated inputs."""
        is_repeat = ~self.train_mask & ~self.valid_mask
        return replace(self, valid_mask=np.where(is_repeat.any(0), is_repeat, self.valid_mask))

    def with_refit(self, with_hold_out: bool) -> "FoldScheme":
        """Return the scheme with one more fit, which trains on every fold and becomes the final model."""
        all_folds = np.array([[True] * self.hold_out + [with_hold_out]])
        valid_mask = np.concatenate([self.valid_mask, np.zeros_like(all_folds)])
        if not with_hold_out:
            valid_mask[:, -1] = np.arange(len(valid_mask)) == self.fits
        return FoldScheme(np.concatenate([self.train_mask, all_folds]), valid_mask, (self.fits,))
