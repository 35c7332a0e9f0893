"""Counting a model's floating-point operations, to decide whether a GPU or more threads would help."""

import math
import time
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from paceline.engine import pytree
from paceline.engine.evaluation import evaluating
from paceline.engine.precision import MIN_BFLOAT16_LSTM
from paceline.engine.task import Batches

WORTH_A_GPU = 100_000_000
"""The FLOPs of a forward pass at which a GPU pays. With the backward pass, a few cores need about 3 ms for
this many, which is about what a GPU takes merely to launch a step's few hundred kernels."""
WORTH_A_THREAD = 10_000_000
"""The FLOPs at which a thread pays. With fewer, waking it for each product takes longer than its work."""
WORTH_A_CAST = 50_000_000
"""The FLOPs of a forward pass at which bfloat16 saves more than autocast adds to each of its operations."""
UPDATE_OPERATIONS = 10
"""The FLOPs that are counted for updating one parameter."""


class _LimitReached(BaseException):
    """Stops the count early. It is not an `Exception`, which a user's step might catch."""


class FlopCounter(TorchDispatchMode):
    """Counts the FLOPs of matrix products, convolutions and recurrent layers.

    torch's own counter skips recurrent layers, and its profiler fragments the heap, so that whatever first
    writes to a tensor seems slow.
    """

    def __init__(self, limit: float = math.inf, min_hidden: int = 0) -> None:
        """Counting ends at `limit`, and leaves out recurrent layers with fewer than `min_hidden` units."""
        super().__init__()
        self.count, self._limit, self._min_hidden = 0, limit, min_hidden
        self.product_seconds = 0.0
        self.other_seconds: dict[str, float] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation would import the compiler

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        name, before, started = function.overloadpacket.__name__.rstrip("_"), self.count, time.perf_counter()
        output = function(*arguments, **keywords or {})
        seconds = time.perf_counter() - started
        if name in ("mm", "bmm", "addmm", "baddbmm"):
            self.count += 2 * output.numel() * arguments[1 if "add" in name else 0].shape[-1]
        elif name == "convolution":
            self.count += 2 * output.numel() * arguments[1][0].numel()
        elif name == "convolution_backward":
            self.count += 2 * arguments[0].numel() * arguments[2][0].numel() * sum(arguments[-1][:2])
        elif name.startswith(("mkldnn_rnn_layer", "_cudnn_rnn")) and "flatten" not in name:
            weights = arguments[1][:2] if "cudnn" in name else arguments[1:3]
            passes = (2 if name.endswith("backward") else 1) * (weights[1].shape[-1] >= self._min_hidden)
            self.count += 2 * passes * arguments[0][..., 0].numel() * sum(map(Tensor.numel, weights))
        if self.count > before:
            self.product_seconds += seconds
        elif not function.is_view:
            self.other_seconds[name] = self.other_seconds.get(name, 0.0) + seconds
        if self.count >= self._limit:
            raise _LimitReached
        return output


def is_tiny(model: Any, batches: Batches) -> bool:
    """Return whether a step of the model is too small to gain from a GPU."""
    return _count_step_flops(model, batches, WORTH_A_GPU) < WORTH_A_GPU


def has_large_products(model: Any, batches: Batches) -> bool:
    """Return whether a step of the model multiplies enough to gain from a CPU's faster arithmetic."""
    return _count_forward_flops(model, batches, FlopCounter(WORTH_A_CAST, MIN_BFLOAT16_LSTM)) >= WORTH_A_CAST


def useful_threads(model: Any, batches: Batches, available: int) -> int:
    """Return the threads that a step can use: at least two, as lookups and elementwise work go uncounted."""
    if available <= 2:
        return available
    return max(2, _count_step_flops(model, batches, available * WORTH_A_THREAD) // WORTH_A_THREAD)


def _count_step_flops(model: Any, batches: Batches, limit: int) -> int:
    """Count the FLOPs of the first batch on the CPU, stopping at `limit`. The weights do not change."""
    sparse = {
        id(m.weight) for m in model.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag) and m.sparse
    }
    updated = sum(p.numel() for p in model.parameters() if p.requires_grad and id(p) not in sparse)
    if (remaining := limit - UPDATE_OPERATIONS * updated) <= 0:
        return limit
    flops = _count_forward_flops(model, batches, FlopCounter(remaining))
    return int(min(limit, UPDATE_OPERATIONS * updated + flops))


def _count_forward_flops(model: Any, batches: Batches, counter: FlopCounter) -> float:
    """Return the first batch's FLOPs, or infinity if they reach the counter's limit."""
    batch = pytree.as_tensors(batches.batch(0, 0))
    try:
        # With gradients on, torch keeps off the fused inference kernels, which would not be counted.
        with evaluating(model), torch.enable_grad(), counter:
            model.step(batch, None)
    # A step may be written for a GPU alone. Any other fault will come again in training.
    except (_LimitReached, Exception):
        return math.inf
    return counter.count
