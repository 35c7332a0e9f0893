"""Kill runs with SIGKILL at random moments, resume each, and compare it with an unbroken run.

    python -m benchmarks.soak [--runs 200] [--seed 0]

Runs take turns among the tasks, and between a local folder and moto's S3 server. Half the kills are aimed
anywhere in the run, and half at a checkpoint that is being written. A run that ends before its kill is
started again, and does not count.
"""

import argparse
import collections
import functools
import itertools
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

from paceline.engine.checkpoints import Checkpoints
from paceline.run.trainer import NetworkTrainer
from tests.reliability import forks, runs, s3_server

PHASES = ("starting", "training", "delivering")
POLL_SECONDS = 0.001


class Probe:
    """Memory shared with a run, which shows what it was doing when it died."""

    def __init__(self):
        self.phase, self.begun, self.ended, self.seconds = (multiprocessing.RawValue("d") for _ in range(4))

    def attach(self):
        run, write = NetworkTrainer.train, Checkpoints._write

        def watched_run(*arguments):
            self.phase.value = 1
            run(*arguments)
            self.phase.value = 2

        def watched_write(*arguments):
            self.begun.value, started = self.begun.value + 1, time.perf_counter()
            write(*arguments)
            self.ended.value += 1
            self.seconds.value += time.perf_counter() - started

        NetworkTrainer.train, Checkpoints._write = watched_run, watched_write

    def doing(self):
        return "saving" if self.begun.value > self.ended.value else PHASES[int(self.phase.value)]


class Case:
    def __init__(self, config, folder):
        self.config, self._names = config, (f"{folder}/{number}" for number in itertools.count())
        for _ in range(2):  # the first fills the cache, so the second has the usual length
            out, probe, started = next(self._names), Probe(), time.perf_counter()
            code, _, said = forks.Fork(forks.train, config, out, probe.attach).wait()
            assert code == 0, said
        self.seconds, self.saves = time.perf_counter() - started, int(probe.ended.value)
        self.save_seconds, self.expected = probe.seconds.value / self.saves, runs.outcome(out)

    def kill(self, chance, in_save):
        """Gives the folder of a killed run, what it was doing, and how many checkpoints it had committed."""
        while True:
            out, probe = next(self._names), Probe()
            run = forks.Fork(forks.train, self.config, out, probe.attach)
            save = chance.randint(1, self.saves) if in_save else 0
            while probe.begun.value < save and run.is_alive():
                time.sleep(POLL_SECONDS)
            time.sleep(chance.uniform(0, self.save_seconds if in_save else self.seconds))
            run.signal(signal.SIGKILL)
            code, _, said = run.wait()
            if code == -signal.SIGKILL:
                return out, probe.doing(), int(probe.ended.value)
            assert code == 0, said
            self.seconds *= 0.9  # the machine is faster now than when the run was timed

    def fault_in_resuming(self, out, committed):
        code, output, said = forks.Fork(forks.train, self.config, out).wait()
        if code:
            return f"exit code {code}: {said}"
        least = min(committed * self.config["checkpoint"]["every"], self.expected["steps"])
        if (resumed := json.loads(output)["resumed_from_step"]) < least:
            return f"it resumed from step {resumed}, though step {least} was saved"
        differing = [key for key, value in runs.outcome(out).items() if value != self.expected[key]]
        return f"it differs in {differing}" if differing else None


def soak(folder, count, seed):
    configs = {task: runs.short_config(task, folder) | {"checkpoint": {"every": 3}} for task in runs.TASKS}
    places = {"local": str(folder), "s3": f"s3://{s3_server.BUCKET}"}
    case = functools.cache(lambda task, place: Case(configs[task], f"{places[place]}/run-{task}"))
    turns = itertools.cycle(itertools.product((False, True), runs.TASKS, places))
    chance, tally, faults = random.Random(seed), collections.defaultdict(collections.Counter), 0
    for number, (in_save, task, place) in enumerate(itertools.islice(turns, count), 1):
        out, doing, committed = case(task, place).kill(chance, in_save)
        fault = case(task, place).fault_in_resuming(out, committed)
        print(f"{number}: {task}, {place}, killed while {doing}: {fault or 'identical'}", file=sys.stderr)
        for row in (f"{task}, {place}", "all"):
            tally[row].update({"killed": 1, doing: 1, "identical": int(not fault)})
        faults += bool(fault)

    columns = ("killed", "starting", "training", "saving", "delivering", "identical")
    print(" " * 16 + "".join(f"{column:>12}" for column in columns))
    for row in sorted(tally, key=lambda row: row == "all"):
        print(f"{row:16}" + "".join(f"{tally[row][column]:12}" for column in columns))
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    multiprocessing.set_forkserver_preload([*forks.PRELOADED, "s3fs", "tests.reliability.runs"])
    with tempfile.TemporaryDirectory() as folder, s3_server.serving():
        os.environ["PACELINE_CACHE"] = folder
        sys.exit(1 if soak(Path(folder), arguments.runs, arguments.seed) else 0)


if __name__ == "__main__":
    main()
