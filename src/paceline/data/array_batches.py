"""Make batches from arrays that are already in memory, and windows from a stream of token ids."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from paceline import seeds
from paceline.errors import PacelineError, quote_all

MASK = "mask"


class ArrayBatches:
    """A batch loader whose batches are dicts of the data, the labels and fresh zero states, by name."""

    def __init__(
        self,
        arrays: dict[str, np.ndarray],
        states: dict[str, tuple[int, ...]],
        batch_size: int,
        shuffle: bool,
        last: str,
        seed: int,
    ) -> None:
        self._arrays, self._states, self._batch_size, self._last = arrays, states, batch_size, last
        self._rows = rows = len(next(iter(arrays.values())))
        self._epochs_begun = 0
        shuffled = functools.lru_cache(2)(
            lambda epoch: seeds.generator(seed, "order", epoch).permutation(rows)
        )
        self._order = shuffled if shuffle else functools.lru_cache(2)(lambda epoch: np.arange(rows))

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each array in a full batch."""
        row_shapes = {name: array.shape[1:] for name, array in self._arrays.items()} | self._states
        mask = {MASK: (self._batch_size,)} if self._last == "pad" else {}
        return {name: (self._batch_size, *shape) for name, shape in row_shapes.items()} | mask

    def __len__(self) -> int:
        return self._rows // self._batch_size if self._last == "drop" else -(-self._rows // self._batch_size)

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        """Iterate over the batches of the next epoch."""
        epoch, self._epochs_begun = self._epochs_begun, self._epochs_begun + 1
        return (self.batch(epoch, index) for index in range(len(self)))

    def batch(self, epoch: int, index: int) -> dict[str, np.ndarray]:
        if not 0 <= index < len(self):
            raise IndexError(f"There is no batch {index} among {len(self)}.")
        rows = self._order(epoch)[index * self._batch_size : (index + 1) * self._batch_size]
        batch = {name: array[rows] for name, array in self._arrays.items()}
        size = len(rows)
        if self._last == "pad":
            padding, size = self._batch_size - size, self._batch_size
            for name, array in batch.items() if padding else ():
                batch[name] = np.concatenate([array, np.zeros((padding, *array.shape[1:]), array.dtype)])
            batch[MASK] = np.arange(size) < len(rows)
        return batch | {name: np.zeros((size, *shape), np.float32) for name, shape in self._states.items()}

    def name_rows(self, epoch: int, index: int, rows: list[int]) -> str:
        """Describe, for an error message, which rows of the arrays are at these positions of a batch."""
        ids = self._order(epoch)[index * self._batch_size : (index + 1) * self._batch_size]
        return f"rows {sorted(int(ids[row]) for row in rows if row < len(ids))[:10]} of the arrays (from 0)"


def array_batches(
    data: Mapping[str, Any],
    labels: Mapping[str, Any] | None = None,
    *,
    batch_size: int,
    shuffle: bool = False,
    last: Literal["keep", "drop", "pad"] = "keep",
    initial_states: Mapping[str, Sequence[int]] | None = None,
    seed: int = 0,
) -> ArrayBatches:
    """Make batches for `fit` from named arrays that have the rows on their first axis.

    Args:
        data: The input arrays, by name.
        labels: The label arrays, by name.
        batch_size: The number of rows in a batch.
        shuffle: Give each epoch a new order.
        last: Whether to "keep", "drop" or "pad" a short last batch. Padding is zeros, and each batch then has
            a boolean `mask` of its real rows.
        initial_states: One row's shape for each recurrent state.
        seed: The seed of the shuffling.

    Example:
        >>> batches = paceline.array_batches({"x": np.ones((10, 3))}, {"y": np.ones(10)}, batch_size=4)
    """
    labels, initial_states = labels or {}, initial_states or {}
    if not isinstance(data, Mapping) or not isinstance(labels, Mapping) or not data:
        raise PacelineError('array_batches takes its data and labels as dicts of arrays, such as {"x": x}.')
    if last not in ("keep", "drop", "pad"):
        raise PacelineError(f'array_batches: last is {last!r}. Choose "keep", "drop" or "pad".')
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise PacelineError(f"array_batches: batch_size is {batch_size!r}. Give a whole number of 1 or more.")
    names = [*data, *labels, *initial_states, *([MASK] if last == "pad" else [])]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise PacelineError(
            f"array_batches: two arrays of a batch would be named {quote_all(repeated)}. Rename one."
        )
    arrays = {name: _as_rows(name, array) for name, array in {**data, **labels}.items()}
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f'"{name}" has {len(array):,}' for name, array in arrays.items())
        raise PacelineError(f"array_batches: the arrays differ in length: {lengths} rows. Make them equal.")
    states = {name: tuple(np.atleast_1d(shape).tolist()) for name, shape in initial_states.items()}
    batches = ArrayBatches(arrays, states, int(batch_size), shuffle, last, seed)
    if not len(batches):
        rows = len(next(iter(arrays.values())))
        raise PacelineError(
            f"array_batches: {rows} rows make no batch of {batch_size}. Give more rows, "
            "or keep the last batch."
        )
    return batches


def _as_rows(name: str, values: Any) -> np.ndarray:
    """Convert values to an array, and raise an error if they are ragged or a scalar."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise PacelineError(f'array_batches: the rows of "{name}" differ in shape. Pad them first.') from None
    if not array.ndim:
        raise PacelineError(f'array_batches: "{name}" is a single value. Give one for each row.')
    return array


class RepeatedBatches:
    """A batch loader that yields the same batch `count` times."""

    def __init__(self, batch: Any, count: int) -> None:
        self._batch, self._count = batch, count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        return (self._batch for _ in range(self._count))

    def batch(self, epoch: int, index: int) -> Any:
        return self._batch


def repeat_first(batches: Any) -> RepeatedBatches:
    """Repeat the first batch for a whole epoch, to time a model without its input pipeline.

    Args:
        batches: Any batches that have a length.

    Example:
        >>> repeated = paceline.repeat_first(batches)
    """
    if not hasattr(batches, "__len__") or not len(batches):
        raise PacelineError("repeat_first needs batches that have a length of 1 or more. Put them in a list.")
    first = batches.batch(0, 0) if hasattr(batches, "batch") else next(iter(batches))
    return RepeatedBatches(first, len(batches))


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
    """Make pairs `x, y` for a language model, in which `y` is one token ahead of `x`.

    Args:
        ids: A flat sequence of token ids.
        batch_size: The number of parallel streams of equal length that it is cut into.
        window: The number of tokens in each row of a pair. Each pair starts where the last one ended.

    Example:
        >>> x, y = next(iter(paceline.token_windows(np.arange(100), batch_size=2, window=5)))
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
