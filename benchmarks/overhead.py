"""What the engine adds to each step of a tiny model, against loops written by hand.

    python -m benchmarks.overhead [--steps 2000] [--repeats 7]

Times are the process's CPU time on one thread. The loops take turns, and each figure is a median.
"""

import argparse
import statistics
import tempfile
import time

import torch
from torch import nn

import paceline
from paceline.config.training import AdamW
from paceline.engine.optimizers import Optimizer


class Tiny(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))

    def step(self, batch, carry):
        loss = nn.functional.cross_entropy(self.layers(batch["x"]), batch["y"], reduction="sum")
        return {"loss": (loss, len(batch["y"]))}, None


def by_hand(batches, steps):
    """The usual loop, with torch's fastest AdamW."""
    model = Tiny()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, weight_decay=0)
    started = time.process_time()
    for step in range(steps):
        batch = batches[step % len(batches)]
        loss = nn.functional.cross_entropy(model.layers(batch["x"]), batch["y"])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
    return time.process_time() - started


def bare(batches, steps):
    """With the engine's own optimizer, so that the difference is all bookkeeping."""
    model = Tiny()
    optimizer = Optimizer(AdamW(), model)
    started = time.process_time()
    for step in range(steps):
        loss, count = model.step(batches[step % len(batches)], None)[0]["loss"]
        loss.backward()
        optimizer.update(1.0, 1 / count)
        for parameter in optimizer.parameters:
            parameter.grad = None
        loss.item()
    return time.process_time() - started


def engine(batches, steps):
    """With the default logging, and the check that each gradient is finite."""
    times, machine = [], {"machine.device": "cpu", "machine.threads": 1}
    clock = paceline.Job(lambda view: times.append(time.process_time()), every=steps)
    with tempfile.TemporaryDirectory() as out:
        paceline.fit(Tiny(), batches, out=out, steps=2 * steps, jobs=[clock], overrides=machine)
    return times[1] - times[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    batches = [{"x": torch.randn(32, 16), "y": torch.randint(4, (32,))} for _ in range(100)]
    rounds = [
        {loop: loop(batches, arguments.steps) / arguments.steps * 1e6 for loop in (by_hand, bare, engine)}
        for _ in range(arguments.repeats)
    ]
    for loop in (by_hand, bare, engine):
        microseconds = statistics.median(times[loop] for times in rounds)
        added = statistics.median(times[engine] - times[loop] for times in rounds)
        print(
            f"{loop.__name__:8}{microseconds:6.0f} µs a step"
            + (f"; the engine adds {added:.0f}" * (loop != engine))
        )


if __name__ == "__main__":
    main()
