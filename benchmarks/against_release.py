"""Speed beside release 0.2.0, which is taken from git. The sides take turns, and a ratio is of medians."""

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

RELEASE = "7b5c318"
ROOT = Path(__file__).parent.parent
PTB = "ptb/ptb.train.txt --language --valid 0 --preset fast"
STEPS = {
    "`zaremba-small`": ("ptb/ptb.train.txt --recipe zaremba-small --valid 0", 15),
    "language `best`": ("ptb/ptb.train.txt --language --valid 0 --preset best", 5),
    "a table": ("suite/letter/train.csv --target letter", 25),
    "a CNN": ("fashion-products/train.csv --input image --target articleType", 12),
}
TUNING = {
    "SmolLM2": ("tinyshakespeare/input.txt --language --pretrained --valid 0", 1),
    "flan-t5": ("bbc/train.csv --input article --target headline --pretrained --preset fast --valid 0", 1),
}
"""Each case has its arguments, and the steps in one turn."""
GENERATE = """
import sys, time, paceline
model = paceline.load(sys.argv[1])
model.generate(tokens=20, seed=0)
started = time.perf_counter()
model.generate(tokens=3000, seed=0)
print(3000 / (time.perf_counter() - started))
"""
STEPS_IN_TURNS = """
import sys, time
from paceline.cli.main import main, tune_process
tune_process()
from paceline.engine.stepper import Stepper
step, started, turn_steps = Stepper.step, time.perf_counter(), int(sys.argv.pop(1))
def in_turns(self, batch, number, *others):
    global started
    if number % turn_steps == 0:
        print(time.perf_counter() - started, flush=True)
        input()
        started = time.perf_counter()
    return step(self, batch, number, *others)
Stepper.step = in_turns
main()
"""
FEATURES_IN_TURNS = """
import importlib, os, sys, time, paceline
from paceline.cli.main import main, tune_process
tune_process()
is_old, least = not hasattr(paceline, "__version__"), float(sys.argv.pop(1))
path = "network.frozen" if is_old else "models.network.feature_cache"
module = importlib.import_module(f"paceline.rows.{path}")
name = "cached" if is_old else "load_or_compute"
cached, evaluating = getattr(module, name), module.evaluating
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
setattr(module, name, timed)
module.evaluating = lambda model: turn(least) or evaluating(model)
main()
"""
TABLES = {"adult": "income", "california-housing": "median_house_value", "suite/telco-churn": "Churn"}
TWEETS = "suite/tweet-emotion/train.csv"
TEXT_SETS = {"hwu64": "intent", "tweet-emotion": "emotion"}


class Side:
    def __init__(self, source, folder, data):
        self.source, self.folder, self.data = source, folder, data
        subprocess.run([sys.executable, "-m", "compileall", "-q", source], check=True)

    def python(self, *words):
        """What it prints, and its seconds with an empty cache."""
        with tempfile.TemporaryDirectory() as cache:
            variables = {"PYTHONPATH": str(self.source), "PACELINE_CACHE": cache, "OPENBLAS_NUM_THREADS": "1"}
            started = time.perf_counter()
            done = subprocess.run(
                [sys.executable, *words],
                cwd=self.data,
                env=os.environ | variables,
                capture_output=True,
                text=True,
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

    def in_turns(self, program, turn, arguments):
        """The seconds of each turn of a run, which waits between them."""
        words = [
            "-c",
            program,
            str(turn),
            "train",
            *arguments.split(),
            "--out",
            tempfile.mkdtemp(dir=self.folder),
        ]
        variables = {"PYTHONPATH": str(self.source), "PACELINE_CACHE": tempfile.mkdtemp(dir=self.folder)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(
            [sys.executable, *words], cwd=self.data, env=os.environ | variables, **pipes
        ) as run:
            try:
                while line := run.stdout.readline():
                    yield float(line)
                    os.write(run.stdin.fileno(), b"\n")
                if run.wait():
                    sys.exit(f"train {arguments} failed:\n{run.stderr.read().decode()}")
            finally:
                run.kill()


def show(name, old, new, repeats, measure):
    before, now = map(median, zip(*((measure(old), measure(new)) for _ in range(repeats)), strict=True))
    harness.show_row(name, f"{before:,.4g}", f"{now:,.4g}", f"{now / before:.2f}")


def steps(old, new, repeats, cases=STEPS, turns_a_repeat=6):
    """On the network and the batch that the release chooses. The two runs take turns of a few steps."""
    for name, (arguments, turn) in cases.items():
        config = Path(old.folder, "config.yaml")
        config.write_text(old.paceline(f"init {arguments}")[0])
        # An ensemble's other members would be fitted meanwhile, and during the other side's turns too.
        settings = f"{config} evaluate.every=10000" + " blend.members=[network]" * (name == "a table")
        runs = [side.in_turns(STEPS_IN_TURNS, turn, settings) for side in (old, new)]
        turns = [[next(run) for run in runs] for _ in range(2 + turns_a_repeat * repeats)][2:]
        for run in runs:
            run.close()
        before, now = (turn / median(seconds) for seconds in zip(*turns, strict=True))
        harness.show_row(f"Steps a second, {name}", f"{before:.3g}", f"{now:.3g}", f"{now / before:.2f}")


def tuning(old, new, repeats):
    steps(old, new, repeats, TUNING, 2)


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
    """Frozen encoders on a training file. The two runs take turns of half a second."""
    photos = pd.read_csv(new.data / "fashion-products/train.csv").head(120)
    photos["image"] = [new.data / "fashion-products" / path for path in photos.image]
    photos.to_csv(f"{new.folder}/photos.csv", index=False)
    pd.read_csv(new.data / TWEETS).head(1500).to_csv(f"{new.folder}/tweets.csv", index=False)
    dino = (
        "--input image --target gender inputs.image.encoder.name=facebook/dinov2-small inputs.image.size=154"
    )
    cases = {
        "MiniLM, 1,500 rows": (f"{new.folder}/tweets.csv", "--target emotion"),
        "MiniLM, from 2,000 rows": (TWEETS, "--target emotion"),
        "DINOv2": (f"{new.folder}/photos.csv", dino),
    }
    for name, (file, arguments) in cases.items():
        runs = (
            side.in_turns(FEATURES_IN_TURNS, 0.5, f"{file} {arguments} --pretrained") for side in (old, new)
        )
        rows, turns = len(pd.read_csv(new.data / file)), itertools.zip_longest(*runs, fillvalue=0)
        before, now = (rows / sum(seconds) for seconds in zip(*turns, strict=True))
        harness.show_row(
            f"Rows a second, frozen {name}", f"{before:.3g}", f"{now:.3g}", f"{now / before:.2f}"
        )


def rounding(old, new, repeats):
    """Today's test accuracy with `--pretrained`, on exact features and on rounded ones."""
    for name, target in TEXT_SETS.items():
        arguments = f"suite/{name}/train.csv --target {target} --pretrained"
        exact, rounded = (
            json.loads(new.paceline(f"evaluate {run} suite/{name}/test.csv --json")[0])["heads"][target][
                "accuracy"
            ]
            for run in (
                new.trained(f"{arguments} machine.precision={precision}")[2]
                for precision in ("float32", "auto")
            )
        )
        harness.show_row(f"Accuracy on `{name}`: float32, rounded", f"{exact:.2%}", f"{rounded:.2%}", "")


def export(old, new, repeats):
    """`predict` of 100,000 rows from each side's default export, as a whole process."""
    for name, target in TABLES.items():
        rows = pd.read_csv(new.data / name / "test.csv").sample(100_000, replace=True, random_state=0)
        rows.to_csv(file := f"{new.folder}/rows.csv", index=False)
        exports = {side: side.trained(f"{name}/train.csv --target {target}")[2] for side in (old, new)}
        for side, run in exports.items():
            side.paceline(f"export {run} -o {run}-export")

        def seconds(side, exports=exports, file=file):
            return side.paceline(f"predict {exports[side]}-export {file} -o {side.folder}/out.csv")[1]

        def megabytes(side, exports=exports):
            return sum(path.stat().st_size for path in Path(f"{exports[side]}-export").iterdir()) / 1e6

        show(f"Seconds for 100,000 rows, `{name}`", old, new, repeats, seconds)
        show(f"The export's MB, `{name}`", old, new, 1, megabytes)


CASES = {case.__name__: case for case in (steps, tuning, features, rounding, language, export)}


def main():
    options = harness.options(__doc__, CASES)
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        old, new = (Side(root / "src", folder, options.data) for root in (Path(folder), ROOT))
        harness.show_header("Measure", "0.2.0", "Now", "Ratio")
        for name in options.cases:
            CASES[name](old, new, options.repeats)


if __name__ == "__main__":
    main()
