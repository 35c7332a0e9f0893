"""Test error and whole-process time on ten tables and six text sets, beside what a user would pick instead.

    python -m benchmarks.suite [table] [text] [--sets NAME ...] [--only CONTENDER ...] [--rivals PYTHON]

The error is 1 - ROC AUC, log loss or RMSE for a table, and the share of wrong rows for text. Paceline is
timed on `train` with an empty cache, and a rival on reading, fitting and predicting. The first contender
is the baseline. CatBoost and AutoGluon run only if `--rivals` names a Python that has them.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks import harness

PRESETS = {"Paceline fast": "fast", "Paceline": "balanced", "Paceline best": "best"}
CONTENDERS = {
    "table": ["LightGBM", "CatBoost", "AutoGluon", *PRESETS],
    "text": ["TF-IDF", "Paceline fast", "Paceline"],
}
APART = ("CatBoost", "AutoGluon")
"""AutoGluon pins pandas, so these have an environment of their own."""


def timed(command, **environment):
    started = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | environment
    )
    if done.returncode:
        sys.exit(f"{' '.join(done.args)} failed:\n{done.stderr[-2000:]}")
    return time.perf_counter() - started


def paceline(preset, folder, entry, scratch, device):
    """It predicts from a copy of the test file that lacks the target."""
    program, target, classes = [sys.executable, "-m", "paceline"], entry["target"], entry["classes"]
    inputs = [
        word for name in entry["inputs"] if entry["kind"].startswith("text") for word in ("--input", name)
    ]
    run, blind, out, cache = (scratch / name for name in ("run", "blind.csv", "out.jsonl", "cache"))
    settings = ["--target", target, *inputs, "--preset", preset, f"machine.device={device}"]
    seconds = timed(
        [*program, "train", folder / "train.csv", *settings, "--out", run], PACELINE_CACHE=str(cache)
    )
    read(folder / "test.csv").drop(columns=target).to_csv(blind, index=False)
    timed([*program, "predict", run, blind, "-o", out, *(["--top-k", classes] if classes else [])])
    rows = [json.loads(line) for line in out.read_bytes().splitlines()]
    if not classes:
        return pd.DataFrame({"value": [row[f"{target}_predicted"] for row in rows]}), seconds
    places = [f"{target}_top_{rank + 1}" for rank in range(classes)]
    return pd.DataFrame(
        [{str(row[p]): row[f"{p}_confidence"] for p in places if p in row} for row in rows]
    ), seconds


def rival(name, python, folder, scratch):
    script = Path(__file__).with_name("rivals.py")
    seconds = timed([python, "-P", script, name.lower(), folder.parent, folder.name, scratch / "out.csv"])
    return pd.read_csv(scratch / "out.csv"), seconds


def read(file):
    return pd.read_csv(file, dtype=str, keep_default_na=False)


def error(entry, truth, scores):
    if entry["kind"].endswith("regression"):
        return float(np.sqrt(np.mean((truth.astype(float) - scores["value"]) ** 2)))
    if entry["kind"].startswith("text"):
        return float((scores.idxmax(axis=1) != truth).mean())
    if entry["kind"].endswith("binary"):
        return 1 - roc_auc_score(truth == scores.columns[0], scores.iloc[:, 0])
    places = scores.columns.get_indexer(truth)
    chances = np.where(places >= 0, scores.to_numpy()[np.arange(len(truth)), places], 0)
    return float(-np.log(chances.clip(1e-4, 1)).mean())


def contest(kind, options):
    """Print each contender's error and time, as ratios to the baseline's."""
    baseline, *others = CONTENDERS[kind]
    names = [
        baseline,
        *(n for n in others if n in (options.only or others) and (options.rivals or n not in APART)),
    ]
    harness.show_header("Set", *names)
    ratios = []
    for entry in json.loads((options.data / "suite" / "index.json").read_bytes()):
        is_wanted = entry["kind"].startswith(kind) and not entry["kind"].endswith("title")
        if not is_wanted or entry["name"] not in (options.sets or [entry["name"]]):
            continue
        folder, results = options.data / "suite" / entry["name"], []
        for name in names:
            with tempfile.TemporaryDirectory() as scratch:
                if name in PRESETS:
                    scores, seconds = paceline(PRESETS[name], folder, entry, Path(scratch), options.device)
                else:
                    python = options.rivals if name in APART else sys.executable
                    scores, seconds = rival(name, python, folder, Path(scratch))
            results.append((error(entry, read(folder / "test.csv")[entry["target"]], scores), seconds))
        ratios.append(np.array(results) / results[0])
        cells = [
            f"{ratio[0]:.2f}, {result[1]:.1f} s" for ratio, result in zip(ratios[-1], results, strict=True)
        ]
        harness.show_row(f"`{entry['name']}`", f"{results[0][0]:.4g}, {results[0][1]:.1f} s", *cells[1:])
    means = np.exp(np.log(ratios).mean(0))
    harness.show_row("Geometric mean of error; of time", *(f"{mean[0]:.3f}; {mean[1]:.2f}" for mean in means))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kinds", nargs="*", help="table or text; by default both")
    parser.add_argument("--data", type=Path, default=os.environ.get("PACELINE_DATA"))
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--only", nargs="+", help="the contenders to run beside the baseline")
    parser.add_argument("--rivals", help="a Python that has CatBoost and AutoGluon")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if options.data is None:
        parser.error("name the folder of public data sets with --data or PACELINE_DATA")
    for kind in options.kinds or CONTENDERS:
        contest(kind, options)


if __name__ == "__main__":
    main()
