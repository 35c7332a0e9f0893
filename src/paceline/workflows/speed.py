"""Where a training step's time goes."""

import collections
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict

import torch

from paceline import storage
from paceline.config.schema import Config
from paceline.config.training import Muon
from paceline.engine import pytree, schedules
from paceline.engine.devices import Placement
from paceline.engine.flops import Operations
from paceline.engine.hardware import Hardware
from paceline.engine.loop import Work
from paceline.engine.ranks import Ranks
from paceline.engine.stepper import Stepper
from paceline.engine.task import Batch, Carry, Totals
from paceline.run.family import Dataset, Family, planned
from paceline.run.training import Site

WARM_UP_STEPS = 3
COUNTED_STEPS = 3
TURNS = 5
WELL_USED = 0.6
MEMBER_PATIENCE_SECONDS = 20.0
RATE_FACTOR = 0.1
PHASES = ("input", "forward", "backward", "update")


class Speed(TypedDict):
    unit: str
    steps: int
    step_seconds: float
    items_per_second: float
    repeated_batch_items_per_second: float
    input_items_per_second: float
    shares: dict[str, float]
    peak_memory_bytes: int | None
    gflops: float
    matmul_gflops: float
    operations: dict[str, float]
    """On a CPU, the shares of a step in `products`, in `other` operations, and `between` operations."""
    slowest_others: list[str]
    members: dict[str, float | None]
    """The seconds that each takes in a whole run. None is too long to wait for."""
    verdict: str


def measure(family: Family, dataset: Dataset, steps: int, trace: str | None) -> Speed:
    config = planned(family, dataset)
    with Hardware(config.machine) as hardware:
        site = Site(hardware)
        work = family.training(family.prepare(dataset, config, None, None), site).work
        result = _measured(work, config, site.place(work), steps, trace)
    result["members"] |= family.side_work_seconds(dataset, config, MEMBER_PATIENCE_SECONDS)
    result["verdict"] = verdict(result, config)
    return result


def _measured(work: Work, config: Config, placement: Placement, steps: int, trace: str | None) -> Speed:
    batches, timer = work.batches, _TimedStepper(work.model.train(), config.train, placement, Ranks())

    def real(step: int) -> Any:
        return pytree.as_tensors(batches.batch(*divmod(step, len(batches))))

    timer.run(real, range(WARM_UP_STEPS))
    items, seconds, rates = 0.0, collections.Counter[str](), []
    # In turns, since a machine's speed drifts.
    for first in range(min(TURNS, steps)):
        own_items, own_seconds = timer.run(real, range(first, steps, TURNS))
        items += own_items
        seconds.update(own_seconds)
        rates.append(matmul_rate(placement))
    # The batch of middling size, since the first could be unusually short or long.
    typical = sorted(map(real, range(min(9, len(batches)))), key=_size)[min(9, len(batches)) // 2]
    repeated_items, repeated = timer.run(lambda _: typical, range(steps))
    started = time.perf_counter()
    for step in range(steps):
        real(step)
    input_seconds, total, peak = time.perf_counter() - started, sum(seconds.values()), _peak_bytes(placement)
    with Operations() as counter:
        counted_items, _ = timer.run(real, range(COUNTED_STEPS))
    if trace:
        _write_trace(trace, lambda: timer.run(real, range(min(steps, 10))), placement)
    operations, others = _by_operation(counter, counted_items * total / items, placement)
    return {
        "unit": work.unit,
        "steps": steps,
        "step_seconds": total / steps,
        "items_per_second": items / total,
        "repeated_batch_items_per_second": repeated_items / sum(repeated.values()),
        "input_items_per_second": items / input_seconds,
        "shares": {phase: seconds[phase] / total for phase in PHASES},
        "peak_memory_bytes": peak,
        "gflops": counter.count / counted_items * items / total / 1e9,
        "matmul_gflops": statistics.median(rates) / 1e9,
        "operations": operations,
        "slowest_others": others,
        "members": {"network": schedules.total_steps(config.train, len(batches)) * total / steps},
        "verdict": "",
    }


def _by_operation(
    counter: Operations, usual_seconds: float, placement: Placement
) -> tuple[dict[str, float], list[str]]:
    """Counting slows the Python between operations, so that share is what the usual time leaves."""
    if placement.device.type != "cpu":
        return {}, []
    others, products = counter.other_seconds, counter.product_seconds
    other = sum(others.values())
    whole = max(usual_seconds, products + other)
    shares = {"products": products / whole, "other": other / whole, "between": 1 - (products + other) / whole}
    return shares, sorted(others, key=lambda name: -others[name])[:3]


def verdict(result: Speed, config: Config) -> str:
    shares, use = result["shares"], result["gflops"] / result["matmul_gflops"]
    members, operations = result["members"], result["operations"]
    slowest = max(members, key=lambda name: members[name] or float("inf"))
    if slowest != "network":
        setting = "blend.trees.rate higher" if slowest == "trees" else "blend.rows lower"
        return f'The run waits for "{slowest}", not for the network. Set {setting}, or preset=fast.'
    if shares["input"] > 0.25:
        return f"Input takes {shares['input']:.0%} of a step. With a core to spare, set machine.prefetch=2."
    if shares["update"] > 0.35:
        cheaper = (
            "train.optimizer.type=adamw"
            if isinstance(config.train.optimizer, Muon)
            else "sparse: true for large embeddings"
        )
        return f"The update takes {shares['update']:.0%} of a step. Raise train.batch_size, or set {cheaper}."
    if use < WELL_USED:
        return f"The model uses {use:.0%} of the machine's arithmetic. " + _cause(
            operations, use, result["slowest_others"]
        )
    unsampled = (
        config.language and not config.language.sampled_words and config.language.tokenizer in ("word", "bpe")
    )
    smaller = (
        "language.sampled_words=1024"
        if unsampled
        else "preset=fast"
        if config.preset != "fast"
        else "fewer train.epochs"
    )
    return (
        f"The model uses {use:.0%} of the machine's arithmetic, so only less work is faster. Set {smaller}."
    )


def _cause(operations: dict[str, float], use: float, others: list[str]) -> str:
    losses = operations | {"products": operations["products"] - use} if operations else {"between": 1 - use}
    match max(losses, key=losses.__getitem__):
        case "products":
            rate = use / operations["products"]
            return f"Its small products run at {rate:.0%} of a large one's rate. Raise train.batch_size."
        case "other":
            return (
                f"Work that is no product takes {losses['other']:.0%} of a step, above all "
                f"{', '.join(others)}. A larger batch will not help; narrower layers or preset=fast will."
            )
    return "Most of the rest goes into the calls of many small operations. Raise train.batch_size."


def matmul_rate(placement: Placement) -> float:
    """The best of a few large products, in operations a second."""
    size = 1024 if placement.device.type == "cpu" else 4096
    matrix, seconds = torch.randn(size, size, device=placement.device), []
    for _ in range(3):
        started = _now(placement)
        with placement.autocast():
            matrix @ matrix
        seconds.append(_now(placement) - started)
    return 2 * size**3 / min(seconds)


class _TimedStepper(Stepper):
    _forward = 0.0

    def forward(self, rows: Batch, carry: Carry) -> tuple[Totals, Carry]:
        started = _now(self.placement)
        outcome = super().forward(rows, carry)
        self._forward += _now(self.placement) - started
        return outcome

    def run(self, make_batch: Callable[[int], Any], steps: range) -> tuple[float, dict[str, float]]:
        """The items, and the seconds of each phase."""
        items, seconds, self._forward = 0.0, dict.fromkeys(PHASES, 0.0), 0.0
        for step in steps:
            started = _now(self.placement)
            batch = make_batch(step)
            fed = _now(self.placement)
            totals = self.backward(batch, step)
            derived = _now(self.placement)
            self.update(totals, RATE_FACTOR)
            seconds["update"] += _now(self.placement) - derived
            seconds["input"] += fed - started
            seconds["backward"] += derived - fed
            items += sum(float(part["loss"][1]) for part in totals)
        return items, seconds | {"forward": self._forward, "backward": seconds["backward"] - self._forward}


def _write_trace(location: str, work: Callable[[], object], placement: Placement) -> None:
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(
        activities=[kinds.CPU, *([kinds.CUDA] * (placement.device.type == "cuda"))]
    ) as profile:
        work()
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        storage.write(storage.resolve(location), Path(folder, "trace.json").read_bytes())


def _size(batch: Any) -> int:
    return sum(leaf.numel() for leaf in pytree.leaves(batch))


def _peak_bytes(placement: Placement) -> int | None:
    if placement.device.type == "cuda":
        return torch.cuda.max_memory_allocated(placement.device)
    try:
        import resource
    except ImportError:  # Windows
        return None
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _now(placement: Placement) -> float:
    if placement.device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()
