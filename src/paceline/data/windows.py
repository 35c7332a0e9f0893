"""Cut a stream of token ids into windows for truncated backpropagation."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from paceline.errors import PacelineError


class TokenWindows:
    """A batch loader of consecutive (inputs, next tokens) windows over `batch_size` parallel streams."""

    def __init__(self, ids: np.ndarray, batch_size: int, window: int) -> None:
        length = len(ids) // batch_size
        if length <= window:
            raise PacelineError(
                f"{len(ids):,} tokens are too few for one batch: {batch_size} streams with a window of "
                f"{window} need {batch_size * (window + 1):,}. Use a smaller batch size or window, or more "
                "text."
            )
        self._streams = ids[: batch_size * length].reshape(batch_size, length)
        self.window = window

    def __len__(self) -> int:
        return (self._streams.shape[1] - 1) // self.window

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return (self.batch(0, index) for index in range(len(self)))

    def batch(self, epoch: int, index: int) -> tuple[np.ndarray, np.ndarray]:
        span = self.span(index)
        return span[:, :-1].copy(), span[:, 1:].copy()

    def span(self, index: int) -> np.ndarray:
        """Return one window of each stream, with the token that follows it."""
        if not 0 <= index < len(self):
            raise IndexError(f"There is no window {index} among {len(self)}.")
        return np.asarray(self._streams[:, index * self.window : (index + 1) * self.window + 1], np.int64)


def token_windows(ids: Any, batch_size: int, window: int) -> TokenWindows:
    """Return pairs `x, y` of shape [batch_size, window], with `y` one token ahead of `x`.

    The stream is cut into `batch_size` rows of equal length, and each pair goes on where the last one ended.
    """
    ids = np.asarray(ids)
    if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iu"):
        raise PacelineError(
            f"token_windows needs a flat sequence of whole numbers, but got {ids.dtype} of shape "
            f"{list(ids.shape)}. Turn the tokens into ids first."
        )
    for name, value in (("batch_size", batch_size), ("window", window)):
        if not isinstance(value, int | np.integer) or value < 1:
            raise PacelineError(f"token_windows: {name} is {value!r}. Give a whole number of 1 or more.")
    return TokenWindows(ids, batch_size, window)
