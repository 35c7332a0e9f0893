"""Tensors nested in dicts, tuples and lists, as batches and recurrent state are."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from paceline.arrays import UNSLICED
from paceline.errors import PacelineError


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, Tensor | np.ndarray):
        return function(tree)
    if isinstance(tree, Mapping):
        return {name: map_leaves(function, item) for name, item in tree.items()}
    if isinstance(tree, tuple | list):
        items = [map_leaves(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return tree


def leaves(tree: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_leaves(found.append, tree)
    return found


def as_tensors(tree: Any) -> Any:
    """Convert the NumPy arrays in a tree to tensors, except arrays of strings or objects."""

    def convert(array: np.ndarray | Tensor) -> Any:
        if isinstance(array, Tensor) or array.dtype.kind in "OUS":
            return array
        return torch.from_numpy(array if array.flags.writeable and array.flags.c_contiguous else array.copy())

    return map_leaves(convert, tree)


def to_device(tree: Any, device: torch.device) -> Any:
    if device.type == "cpu":
        return tree

    def move(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        if device.type == "cuda" and leaf.device.type == "cpu":
            return leaf.pin_memory().to(device, non_blocking=True)
        if device.type == "mps" and leaf.dtype == torch.float64:  # Metal has no such type
            leaf = leaf.float()
        return leaf.to(device)

    return map_leaves(move, tree)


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
    """Return the part of a batch that has one entry per row, leaving out its `UNSLICED` entry."""
    return {key: item for key, item in batch.items() if key != UNSLICED} if isinstance(batch, dict) else batch


def flatten(tree: Any, tensors: list[Tensor], subject: str = "The carry that step() returned") -> Any:
    """Return the tree's structure in a form that JSON can hold, and append its tensors to `tensors`."""
    if isinstance(tree, Tensor):
        tensors.append(tree)
        return {"tensor": len(tensors) - 1}
    if isinstance(tree, Mapping):
        kind = "counter" if isinstance(tree, Counter) else "dict"  # a scheduler's milestones are one
        return {kind: [[name, flatten(item, tensors, subject)] for name, item in tree.items()]}
    if type(tree) in (tuple, list):
        return {type(tree).__name__: [flatten(item, tensors, subject) for item in tree]}
    if isinstance(tree, np.number):
        return {"value": tree.item()}
    if isinstance(tree, bool | int | float | str | None):
        return {"value": tree}
    raise PacelineError(
        f"{subject} holds a {type(tree).__name__}, which a checkpoint cannot store. "
        "Use tensors and numbers in plain dicts, tuples and lists."
    )


def unflatten(structure: Any, tensors: list[Tensor]) -> Any:
    """Rebuild the tree that `flatten` took apart."""
    ((kind, content),) = structure.items()
    if kind == "tensor":
        return tensors[content]
    if kind in ("dict", "counter"):
        mapping = {name: unflatten(item, tensors) for name, item in content}
        return Counter(mapping) if kind == "counter" else mapping
    if kind == "value":
        return content
    items = [unflatten(item, tensors) for item in content]
    return tuple(items) if kind == "tuple" else items
