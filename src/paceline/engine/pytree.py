"""Tensors nested in dicts, tuples and lists, as batches and recurrent state are."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from paceline.arrays import UNSLICED
from paceline.errors import PacelineError


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, Tensor | np.ndarray):
        return function(nest)
    if isinstance(nest, Mapping):
        return {name: map_leaves(function, item) for name, item in nest.items()}
    if isinstance(nest, tuple | list):
        items = [map_leaves(function, item) for item in nest]
        return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)
    return nest


def leaves(nest: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_leaves(found.append, nest)
    return found


def as_tensors(nest: Any) -> Any:
    def convert(array: np.ndarray | Tensor) -> Any:
        if isinstance(array, Tensor) or array.dtype.kind in "OUS":
            return array
        return torch.from_numpy(array if array.flags.writeable and array.flags.c_contiguous else array.copy())

    return map_leaves(convert, nest)


def to_device(nest: Any, device: torch.device) -> Any:
    if device.type == "cpu":
        return nest

    def move(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        if device.type == "cuda" and leaf.device.type == "cpu":
            return leaf.pin_memory().to(device, non_blocking=True)
        if device.type == "mps" and leaf.dtype == torch.float64:  # Metal has no such type
            leaf = leaf.float()
        return leaf.to(device)

    return map_leaves(move, nest)


def count_rows(batch: Any) -> int:
    counts = {len(leaf) for leaf in leaves(by_rows(batch)) if leaf.ndim}
    if len(counts) != 1:
        raise PacelineError(
            "A batch can be sliced for accumulation or for several processes only if all its tensors have "
            f"the rows on their first axis, but these have lengths {sorted(counts)}. Put the rows first."
        )
    return counts.pop()


def slice_rows(batch: Any, start: int, stop: int) -> Any:
    rows = map_leaves(lambda leaf: leaf[start:stop] if leaf.ndim else leaf, by_rows(batch))
    return batch | rows if isinstance(batch, dict) else rows


def by_rows(batch: Any) -> Any:
    return (
        {name: item for name, item in batch.items() if name != UNSLICED} if isinstance(batch, dict) else batch
    )


def flatten(nest: Any, tensors: list[Tensor]) -> Any:
    """The nest's outline as JSON. Its tensors are appended to `tensors`."""
    if isinstance(nest, Tensor):
        tensors.append(nest)
        return {"tensor": len(tensors) - 1}
    if isinstance(nest, Mapping):
        return {"dict": [[name, flatten(item, tensors)] for name, item in nest.items()]}
    if type(nest) in (tuple, list):
        return {type(nest).__name__: [flatten(item, tensors) for item in nest]}
    if isinstance(nest, bool | int | float | str | None):
        return {"value": nest}
    raise PacelineError(
        f"step() returned a carry that holds a {type(nest).__name__}, which a checkpoint cannot store. "
        "Use tensors and numbers in plain dicts, tuples and lists."
    )


def unflatten(outline: Any, tensors: list[Tensor]) -> Any:
    ((kind, content),) = outline.items()
    if kind == "tensor":
        return tensors[content]
    if kind == "dict":
        return {name: unflatten(item, tensors) for name, item in content}
    if kind == "value":
        return content
    items = [unflatten(item, tensors) for item in content]
    return tuple(items) if kind == "tuple" else items
