"""Converting a run's whole state to and from the files of a checkpoint."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from paceline import notices
from paceline.engine import pytree, weights
from paceline.engine.checkpoints import Checkpoint, Files
from paceline.engine.ranks import split_evenly
from paceline.engine.state import Progress, Window
from paceline.engine.stepper import Stepper
from paceline.errors import PacelineError

WEIGHTS = "weights.safetensors"
BEST = "best.safetensors"
TRAINING = "training.safetensors"
STATE = "state.json"
LOG = "metrics.jsonl"


@dataclasses.dataclass
class TrainingState:
    progress: Progress
    stepper: Stepper
    best_weights: bytes | None = None
    log: bytearray = dataclasses.field(default_factory=bytearray)

    def __post_init__(self) -> None:
        self.average = weights.Average(self.stepper.model)


def capture(state: TrainingState) -> Files:
    """Return the checkpoint's files on rank 0. Every rank must call this, to send its carry and buffers."""
    stepper, ranks = state.stepper, state.stepper.ranks
    local_buffers = [] if ranks.is_first else stepper.buffers()
    by_rank = ranks.gather(pytree.map_leaves(Tensor.cpu, (stepper.carries, local_buffers)))
    carries = [carry for slices, _ in by_rank for carry in slices]
    if not ranks.is_first:
        return {}
    carry_tensors: list[Tensor] = []
    record = {
        "progress": dataclasses.asdict(state.progress),
        "carries": pytree.flatten(carries, carry_tensors),
        "machine": _describe_machine(stepper),
    }
    tensors = {f"carry/{i}": tensor for i, tensor in enumerate(carry_tensors)}
    tensors |= {f"optimizer/{name}": tensor for name, tensor in stepper.optimizer.state.items()}
    tensors |= {f"average/{name}": tensor for name, tensor in state.average.tensors.items()}
    for rank, (_, buffers) in enumerate(by_rank):
        tensors |= {f"buffer/{rank}/{i}": buffer for i, buffer in enumerate(buffers)}
    files = {TRAINING: weights.to_bytes(tensors), LOG: bytes(state.log)}
    files[WEIGHTS] = weights.to_bytes(weights.changing_tensors(stepper.model))
    record["best_is_present"] = state.best_weights == files[WEIGHTS]  # and then they are stored once
    if state.best_weights is not None and not record["best_is_present"]:
        files[BEST] = state.best_weights
    return files | {STATE: json.dumps(record, indent=1).encode()}


def restore(state: TrainingState, checkpoint: Checkpoint, count_rows: Callable[[], int]) -> None:
    """Load a checkpoint into `state`. `count_rows` returns the size of the batch that the carry came from."""
    stepper, files = state.stepper, checkpoint.files
    record = json.loads(files[STATE])
    state.progress = Progress(**record["progress"] | {"window": Window(**record["progress"]["window"])})
    state.best_weights = files[WEIGHTS] if record["best_is_present"] else files.get(BEST)
    state.log = bytearray(files[LOG])
    weights.load_changing(stepper.model, files[WEIGHTS], checkpoint.location)

    tensors = weights.from_bytes(files[TRAINING], checkpoint.location)

    def with_prefix(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}

    stepper.optimizer.load(with_prefix("optimizer/"))
    state.average.load(with_prefix("average/"))
    by_index = with_prefix("carry/")
    carry_tensors = pytree.to_device(
        [by_index[str(i)].clone() for i in range(len(by_index))], stepper.placement.device
    )
    slices, ranks = stepper.train.accumulate, stepper.ranks
    carries = _reslice_carries(
        pytree.unflatten(record["carries"], carry_tensors), slices * ranks.count, count_rows
    )
    stepper.carries = carries[ranks.index * slices : (ranks.index + 1) * slices]

    if local_buffers := with_prefix(f"buffer/{ranks.index}/"):
        for i, buffer in enumerate(stepper.buffers()):
            buffer.copy_(local_buffers[str(i)])

    before, now = record["machine"], _describe_machine(stepper)
    changed = [name for name in now if before.get(name, now[name]) != now[name]]
    if changes := [f"{name} {before[name]} then, {now[name]} now" for name in changed]:
        notices.warn(
            f"The machine has changed ({'; '.join(changes)}). Training goes on correctly, but it will not be "
            "bit-identical to an unbroken run."
        )


def _describe_machine(stepper: Stepper) -> dict[str, Any]:
    slicing = {"processes": stepper.ranks.count, "train.accumulate": stepper.train.accumulate}
    return stepper.placement.describe() | slicing


def _reslice_carries(carries: list[Any], count: int, count_rows: Callable[[], int]) -> list[Any]:
    """Split the carries into `count` micro-batches, or reset them if their first axis is not the rows."""
    if len(carries) == count:
        return carries
    present = [carry for carry in carries if carry is not None]
    if not present:
        return [None] * count
    try:
        rows = count_rows()
    except PacelineError:
        rows = -1
    columns = list(zip(*map(pytree.leaves, present), strict=True))
    if not all(parts[0].ndim and sum(map(len, parts)) == rows for parts in columns):
        notices.warn(
            "The carry does not have the batch's rows on its first axis, so it cannot be shared out among "
            "another number of slices. It starts afresh."
        )
        return [None] * count
    joined = iter([torch.cat(parts) for parts in columns])
    whole = pytree.map_leaves(lambda _: next(joined), present[0])
    return [pytree.slice_rows(whole, a, b) if b > a else None for a, b in split_evenly(rows, count)]
