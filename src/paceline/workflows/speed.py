"""The `speed` command, which profiles a training step."""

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
from paceline.engine import precision, pytree, schedules
from paceline.engine.devices import Placement
from paceline.engine.flops import FlopCounter
from paceline.engine.hardware import Hardware
from paceline.engine.loop import Work
from paceline.engine.ranks import Ranks
from paceline.engine.stepper import Stepper
from paceline.engine.task import Batch, Carry, Totals
from paceline.run.family import Dataset, Family, plan_config
from paceline.run.training import TrainContext

WARM_UP_STEPS = 3
COUNTED_STEPS = 3
TIMING_ROUNDS = 5
GOOD_UTILIZATION = 0.6
MEMBER_TIMEOUT_SECONDS = 20.0
RATE_FACTOR = 0.1
PHASES = ("input", "forward", "backward", "update")


class Speed(TypedDict, total=False):
    """The result of `speed --json`. A run without a network has only `members` and `verdict`."""

    unit: str
    steps: int
    step_seconds: float
    items_per_second: float
    repeated_batch_items_per_second: float
    input_items_per_second: float
    shares: dict[str, float]
    peak_memory_bytes: int | None
    gflops: float
    arithmetic: str
    """This names the matrix product that the run uses."""
    matmul_gflops: float
    matmul_arithmetic: str
    """This names the machine's fastest product, whose rate is `matmul_gflops`."""
    operations: dict[str, float]
    """On a CPU, these are a step's shares in matrix `products`, `other` operations and `between` them."""
    slowest_others: list[str]
    members: dict[str, float | None]
    """These are the seconds that each model takes in a whole run. None means that timing it took too long."""
    verdict: str


def measure(family: Family, dataset: Dataset, steps: int, trace: str | None) -> Speed:
    """Profile `steps` training steps, time the ensemble's other models, and add advice on the bottleneck."""
    config = plan_config(family, dataset)
    result: Speed = {"members": {}}
    if family.has_network(config):
        with Hardware(config.machine) as hardware:
            context = TrainContext(hardware)
            work = family.training(family.prepare(dataset, config, None, None), context).work
            result = _profile_network(work, config, context.place(work), steps, trace)
    result["members"] |= family.time_members(dataset, config, MEMBER_TIMEOUT_SECONDS)
    result["verdict"] = describe_bottleneck(result, config)
    return result


def _profile_network(
    work: Work, config: Config, placement: Placement, steps: int, trace: str | None
) -> Speed:
    """Time the network's steps on real batches, on one repeated batch, and for input loading alone."""
    batches, timer = work.batches, _TimedStepper(work.model.train(), config.train, placement, Ranks())

    def load_batch(step: int) -> Any:
        return pytree.as_tensors(batches.batch(*divmod(step, len(batches))))

    timer.run(load_batch, range(WARM_UP_STEPS))
    items, seconds, rates, ways = 0.0, collections.Counter[str](), [], _list_ways(placement)
    # Alternate between timing steps and timing the peak rate, since a machine's speed drifts.
    for first in range(min(TIMING_ROUNDS, steps)):
        round_items, round_seconds = timer.run(load_batch, range(first, steps, TIMING_ROUNDS))
        items += round_items
        seconds.update(round_seconds)
        rates.append({_name_arithmetic(way): measure_matmul_rate(way) for way in ways})
    limits = {name: statistics.median(round_rates[name] for round_rates in rates) for name in rates[0]}
    # Repeat the batch of median size, since the first could be unusually short or long.
    n_sampled = min(9, len(batches))
    median_batch = sorted(map(load_batch, range(n_sampled)), key=_count_elements)[n_sampled // 2]
    repeated_items, repeated = timer.run(lambda _: median_batch, range(steps))
    started = time.perf_counter()
    for step in range(steps):
        load_batch(step)
    input_seconds = time.perf_counter() - started
    total, peak = sum(seconds.values()), _read_peak_memory(placement)
    with FlopCounter() as counter:
        counted_items, _ = timer.run(load_batch, range(COUNTED_STEPS))
    if trace:
        _write_trace(trace, lambda: timer.run(load_batch, range(min(steps, 10))), placement)
    operations, others = _split_time_by_operation(counter, counted_items * total / items, placement)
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
        "arithmetic": _name_arithmetic(placement),
        "matmul_gflops": max(limits.values()) / 1e9,
        "matmul_arithmetic": max(limits, key=limits.__getitem__),
        "operations": operations,
        "slowest_others": others,
        "members": {"network": schedules.total_steps(config.train, len(batches)) * total / steps},
    }


def _split_time_by_operation(
    counter: FlopCounter, usual_seconds: float, placement: Placement
) -> tuple[dict[str, float], list[str]]:
    """Return the shares of time in matrix products, other operations and overhead, and the slowest others.

    Counting slows the Python between operations, so the overhead is what is left of `usual_seconds`. On a
    device other than the CPU, both results are empty.
    """
    if placement.device.type != "cpu":
        return {}, []
    others, products = counter.other_seconds, counter.product_seconds
    other = sum(others.values())
    total = max(usual_seconds, products + other)
    shares = {"products": products / total, "other": other / total, "between": 1 - (products + other) / total}
    return shares, sorted(others, key=lambda name: -others[name])[:3]


def describe_bottleneck(result: Speed, config: Config) -> str:
    """Return a message that names the bottleneck and the setting that would relieve it."""
    members, or_fast = result["members"], "" if config.preset == "fast" else ", or preset=fast"
    if (slowest := max(members, key=lambda name: members[name] or float("inf"))) != "network":
        setting = "blend.trees.rate higher" if slowest == "trees" else "blend.rows lower"
        return f'The run waits longest for "{slowest}". Set {setting}{or_fast}.'
    shares, operations = result["shares"], result["operations"]
    utilization = result["gflops"] / result["matmul_gflops"]
    share = f"{utilization:.0%}" if utilization >= 0.01 else "under 1%"
    usage = f"The model uses {share} of the machine's arithmetic"
    if config.machine.precision == "float32" and result["matmul_arithmetic"] == "bfloat16":
        return f"{usage}. Set machine.precision=auto."
    if shares["input"] > 0.25:
        return f"Input takes {shares['input']:.0%} of a step. With a core to spare, set machine.prefetch=2."
    if shares["update"] > 0.35:
        is_muon = isinstance(config.train.optimizer, Muon)
        cheaper = "train.optimizer.type=adamw" if is_muon else "sparse: true for large embeddings"
        return f"The update takes {shares['update']:.0%} of a step. Raise train.batch_size, or set {cheaper}."
    if utilization < GOOD_UTILIZATION:
        return f"{usage}. " + _explain_low_utilization(operations, utilization, result["slowest_others"])
    smaller = "fewer train.epochs" if config.preset == "fast" else "preset=fast"
    if config.language and not config.language.sampled_words and config.language.tokenizer in ("word", "bpe"):
        smaller = "language.sampled_words=1024"
    return f"{usage}, so only less work is faster. Set {smaller}."


def _explain_low_utilization(operations: dict[str, float], utilization: float, others: list[str]) -> str:
    """Return a message on why a step reaches only the fraction `utilization` of the peak FLOP rate."""
    wasted = {"between": 1 - utilization}
    if operations:
        wasted = operations | {"products": operations["products"] - utilization}
    match max(wasted, key=wasted.__getitem__):
        case "products":
            rate = utilization / operations["products"]
            return f"Its small products run at {rate:.0%} of a large one's rate. Raise train.batch_size."
        case "other":
            return (
                f"Work that is no product takes {wasted['other']:.0%} of a step, above all "
                f"{', '.join(others)}. Raise train.batch_size, and if the rate stays, narrow the layers."
            )
    return "Most of the rest goes into the calls of many small operations. Raise train.batch_size."


def _list_ways(placement: Placement) -> set[Placement]:
    """Return the device with each product that it has, whatever the run has chosen."""
    device, cpu = placement.device, precision.processor()
    if device.type != "cpu":
        return {Placement(device), Placement(device, precision.gpu_has_bfloat16(device))}
    return {Placement(device), Placement(device, False, cpu.onednn), Placement(device, cpu.bfloat16)}


def _name_arithmetic(placement: Placement) -> str:
    return "bfloat16" if placement.mixed_precision else "float32" + " through oneDNN" * placement.uses_onednn


def measure_matmul_rate(placement: Placement) -> float:
    """Return the device's peak FLOP/s, as the fastest of three large matrix products without casts."""
    size, seconds = 1024 if placement.device.type == "cpu" else 4096, []
    matrix = torch.randn(size, size, device=placement.device)
    matrix = matrix.bfloat16() if placement.mixed_precision else matrix
    for _ in range(3):
        started = _read_synced_clock(placement)
        with placement.float32():
            torch.mm(matrix, matrix.T)
        seconds.append(_read_synced_clock(placement) - started)
    return 2 * size**3 / min(seconds)


class _TimedStepper(Stepper):
    """A `Stepper` that times each phase of a training step."""

    _seconds: dict[str, float]

    def forward(self, rows: Batch, carry: Carry) -> tuple[Totals, Carry]:
        started = _read_synced_clock(self.placement)
        outcome = super().forward(rows, carry)
        self._seconds["forward"] += _read_synced_clock(self.placement) - started
        return outcome

    def run(self, make_batch: Callable[[int], Any], steps: range) -> tuple[float, dict[str, float]]:
        """Train on the given steps, and return the number of items and the seconds spent in each phase."""
        items = 0.0
        seconds = self._seconds = dict.fromkeys(PHASES, 0.0)
        for step in steps:
            started = _read_synced_clock(self.placement)
            batch = make_batch(step)
            input_done = _read_synced_clock(self.placement)
            totals = self.backward(batch, step)
            backward_done = _read_synced_clock(self.placement)
            self.update(totals, RATE_FACTOR)
            seconds["update"] += _read_synced_clock(self.placement) - backward_done
            seconds["input"] += input_done - started
            seconds["backward"] += backward_done - input_done
            items += sum(float(part["loss"][1]) for part in totals)
        seconds["backward"] -= seconds["forward"]  # `backward` runs the forward pass too.
        return items, seconds


def _write_trace(location: str, work: Callable[[], object], placement: Placement) -> None:
    """Run `work` under the torch profiler, and write a Chrome trace to `location`."""
    activity = torch.profiler.ProfilerActivity
    activities = [activity.CPU, activity.CUDA] if placement.device.type == "cuda" else [activity.CPU]
    with torch.profiler.profile(activities=activities) as profile:
        work()
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        storage.write(storage.resolve(location), Path(folder, "trace.json").read_bytes())


def _count_elements(batch: Any) -> int:
    return sum(leaf.numel() for leaf in pytree.leaves(batch))


def _read_peak_memory(placement: Placement) -> int | None:
    """Return the peak memory of the CUDA device, or else of this process. It is None on Windows."""
    if placement.device.type == "cuda":
        return torch.cuda.max_memory_allocated(placement.device)
    try:
        import resource
    except ImportError:  # Windows
        return None
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _read_synced_clock(placement: Placement) -> float:
    """Wait for the device to finish its queued work, and return the time."""
    if placement.device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()
