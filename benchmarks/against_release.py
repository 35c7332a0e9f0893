"""Speed beside release 0.1.0, which is taken from git. The sides take turns, and a ratio is of medians."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import pandas as pd

from benchmarks import harness

RELEASE = "4f1adfd"
ROOT = Path(__file__).parent.parent
PTB = "ptb/ptb.train.txt --language --valid 0 --preset fast"
STEPS = {
    "table": "suite/diamonds/train.csv --target price",
    "language": PTB,
    "text": "suite/tweet-emotion/train.csv --target emotion",
}
GENERATE = """
import sys, time, paceline
model = paceline.load(sys.argv[1])
model.generate(tokens=20, seed=0)
started = time.perf_counter()
model.generate(tokens=3000, seed=0)
print(3000 / (time.perf_counter() - started))
"""
TURN_STEPS = 5
STEPS_IN_TURNS = f"""
import time
from paceline.cli.main import main, tune_process
tune_process()
from paceline.engine.stepper import Stepper
step, started = Stepper.step, time.perf_counter()
def in_turns(self, batch, number, *others):
    global started
    if number % {TURN_STEPS} == 0:
        print(time.perf_counter() - started, flush=True)
        input()
        started = time.perf_counter()
    return step(self, batch, number, *others)
Stepper.step = in_turns
main()
"""
FEATURES_IN_TURNS = """
import importlib.util, os, time
from paceline.cli.main import main, tune_process
tune_process()
name = "rows.network.frozen" if importlib.util.find_spec("paceline.rows") else "workflows.frozen_features"
module = importlib.import_module(f"paceline.{name}")
cached, evaluating = module.cached, module.evaluating
def turn(least):
    global started
    if (seconds := time.perf_counter() - started) >= least:
        print(seconds, flush=True)
        input()
        started = time.perf_counter()
def timed(key, compute):
    global started
    started = time.perf_counter()
    cached(key, compute)
    turn(0)
    os._exit(0)
module.cached, module.evaluating = timed, lambda model: turn(0.5) or evaluating(model)
main()
"""
TEXT_SETS = {"hwu64": "intent", "tweet-emotion": "emotion", "ag-news": "topic"}


class Side:
    def __init__(self, source, folder, data):
        self.source, self.folder, self.data = source, folder, data
        subprocess.run([sys.executable, "-m", "compileall", "-q", source], check=True)

    def python(self, *words):
        """What it prints, and its seconds with an empty cache."""
        with tempfile.TemporaryDirectory() as cache:
            own = {"PYTHONPATH": str(self.source), "PACELINE_CACHE": cache, "OPENBLAS_NUM_THREADS": "1"}
            started = time.perf_counter()
            done = subprocess.run(
                [sys.executable, *words], cwd=self.data, env=os.environ | own, capture_output=True, text=True
            )
            seconds = time.perf_counter() - started
        if done.returncode:
            sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
        return done.stdout, seconds

    def paceline(self, arguments):
        return self.python("-m", "paceline", *arguments.split())

    def trained(self, arguments):
        """Its result, its seconds and its folder."""
        out = tempfile.mkdtemp(dir=self.folder)
        printed, seconds = self.paceline(f"train {arguments} --out {out} --json")
        return json.loads(printed), seconds, out

    def in_turns(self, program, arguments):
        """The seconds of each turn of a run, which waits between them."""
        words = ["-c", program, "train", *arguments.split(), "--out", tempfile.mkdtemp(dir=self.folder)]
        own = {"PYTHONPATH": str(self.source), "PACELINE_CACHE": tempfile.mkdtemp(dir=self.folder)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([sys.executable, *words], cwd=self.data, env=os.environ | own, **pipes) as run:
            try:
                while line := run.stdout.readline():
                    yield float(line)
                    os.write(run.stdin.fileno(), b"\n")
            finally:
                run.kill()


def show(name, old, new, repeats, measure):
    before, now = map(median, zip(*((measure(old), measure(new)) for _ in range(repeats)), strict=True))
    harness.show_row(name, f"{before:,.4g}", f"{now:,.4g}", f"{now / before:.2f}")


def steps(old, new, repeats):
    """On the network and the batch that the release chooses. The two runs take turns of a few steps."""
    for name, arguments in STEPS.items():
        config = old.trained(f"{arguments} train.steps=1")[2] + "/config.yaml"
        runs = [
            side.in_turns(STEPS_IN_TURNS, f"{config} train.steps=10000 evaluate.every=10000")
            for side in (old, new)
        ]
        turns = [[next(run) for run in runs] for _ in range(30 * repeats)][5:]
        for run in runs:
            run.close()
        before, now = (TURN_STEPS * len(turns) / sum(seconds) for seconds in zip(*turns, strict=True))
        speed = json.loads(new.paceline(f"speed {config} --steps 50 --json")[0])
        use, products = speed["gflops"] / speed["matmul_gflops"], speed["operations"]["products"]
        title = (
            f"Steps a second, {name}: {use:.0%} of the matrix rate, {products:.0%} of the time in products"
        )
        harness.show_row(title, f"{before:.3g}", f"{now:.3g}", f"{now / before:.2f}")


def small_run(old, new, repeats):
    def over_import(side):
        seconds = side.trained("suite/credit-g/train.csv --target default --preset fast")[1]
        return seconds / side.python("-c", "import torch")[1]

    show("`credit-g` with `fast`, over importing torch", old, new, repeats, over_import)


def language(old, new, repeats):
    run, text = old.trained(f"{PTB} train.steps=100")[2], "ptb/ptb.test.txt"

    def over_evaluate(side):
        seconds = side.paceline(f"predict {run} {text} -o {side.folder}/tokens.csv")[1]
        return seconds / side.paceline(f"evaluate {run} {text}")[1]

    show("`predict` over `evaluate`", old, new, repeats, over_evaluate)
    show(
        "`generate`, tokens a second",
        old,
        new,
        repeats,
        lambda side: float(side.python("-c", GENERATE, run)[0]),
    )
    show("`generate`, seconds for 100", old, new, repeats, lambda side: side.paceline(f"generate {run}")[1])


def features(old, new, repeats):
    """Frozen MiniLM on a training file. The two runs take turns of half a second."""
    for name, target in TEXT_SETS.items():
        arguments = f"suite/{name}/train.csv --target {target} --pretrained"
        rows = len(pd.read_csv(new.data / f"suite/{name}/train.csv"))
        turns = itertools.zip_longest(
            old.in_turns(FEATURES_IN_TURNS, f"{arguments} inputs.text.encoder.tune=none"),
            new.in_turns(FEATURES_IN_TURNS, arguments),
            fillvalue=0,
        )
        before, now = (rows / sum(seconds) for seconds in zip(*turns, strict=True))
        harness.show_row(
            f"MiniLM rows a second, `{name}`", f"{before:.0f}", f"{now:.0f}", f"{now / before:.2f}"
        )


def rounding(old, new, repeats):
    """Today's test accuracy with `--pretrained`, on exact features and on those in 8 bits."""
    for name, target in TEXT_SETS.items():
        arguments = f"suite/{name}/train.csv --target {target} --pretrained"
        exact, rounded = (
            json.loads(new.paceline(f"evaluate {run} suite/{name}/test.csv --json")[0])["heads"][target][
                "accuracy"
            ]
            for run in (new.trained(f"{arguments} machine.precision={own}")[2] for own in ("float32", "auto"))
        )
        harness.show_row(f"Accuracy on `{name}`: float32, 8 bits", f"{exact:.2%}", f"{rounded:.2%}", "")


def export(old, new, repeats):
    for name, target in (("diamonds", "price"), ("telco-churn", "Churn"), ("hwu64", "intent")):
        rows, exports = f"{new.folder}/rows.csv", {}
        test = pd.read_csv(new.data / f"suite/{name}/test.csv", dtype=str, keep_default_na=False)
        test.sample(10_000, replace=True, random_state=0).to_csv(rows, index=False)
        for side in (old, new):
            run = side.trained(f"suite/{name}/train.csv --target {target}")[2]
            side.paceline(f"export {run} -o {run}-export")
            exports[side] = f"predict {run}-export {rows} -o {side.folder}/predictions.csv"
        show(
            f"Seconds for 10,000 rows of `{name}` from an export",
            old,
            new,
            repeats,
            lambda side, own=exports: side.paceline(own[side])[1],
        )


def demo(old, new, repeats):
    show(
        "`demo`, seconds",
        old,
        new,
        repeats,
        lambda side: side.paceline(f"demo --out {tempfile.mkdtemp(dir=side.folder)}")[1],
    )


CASES = {case.__name__: case for case in (steps, small_run, language, features, rounding, export, demo)}


def main():
    options = harness.options(__doc__, CASES)
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        old, new = (Side(root / "src", folder, options.data) for root in (Path(folder), ROOT))
        harness.show_header("Measure", "0.1.0", "Now", "Ratio")
        for name in options.cases:
            CASES[name](old, new, options.repeats)


if __name__ == "__main__":
    main()
