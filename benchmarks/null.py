"""Whether the scores flatter a model that can have learnt nothing, and whether threshold rules hold.

    python -m benchmarks.null [noise] [thresholds] [--seeds N] [--designs NAME ...]

Every model is trained with the `fast` preset. None of it is timed.
"""

import argparse
import logging
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import paceline
from benchmarks import harness
from paceline.report.scores import headline_records
from paceline.run.record import read_record

DESIGNS = {
    "random": {},
    "groups": {"group": "customer"},
    "time": {"time": "day"},
    "time and groups": {"time": "day", "group": "customer"},
    "weights": {"weight": "policies"},
    "near-duplicates": {},
    "warm start": {},
}
SIZES = (40, 400)
RULES, RULE_SIZES = ("recall>=0.8", "precision>=0.8"), (100, 600, 4000)
WORDS = np.array([a + b + c for a in "bdgklmnprst" for b in ("ar", "el", "in", "ov", "us") for c in "aeiou"])


def noise(design, rows, seed):
    """Return a table whose labels are coin tosses, and two sets of its columns.

    The rows of a customer, of a day or of a set of copies share their label and resemble each other, so a
    model would score well if a split parted them.
    """
    random = np.random.default_rng([seed, rows, list(DESIGNS).index(design)])
    size = 1 if design in ("random", "weights", "warm start") else 2 if rows < 100 else 8
    units = np.arange(rows) // size
    labels = random.integers(2, size=rows // size)
    table = pd.DataFrame({"y": np.array(["no", "yes"])[labels[units]]})
    if design == "near-duplicates":
        for name in ("subject", "body"):
            texts = [" ".join(random.choice(WORDS, 14)) for _ in labels]
            table[name] = [f"{texts[unit]} ticket {random.integers(10_000, 99_999)}" for unit in units]
        return table.sample(frac=1, random_state=seed), (["subject"], ["body"])
    names = [f"x{number}" for number in range(8)]
    table[names] = (random.normal(size=(len(labels), 8))[units] + random.normal(0, 0.1, (rows, 8))).round(3)
    if "group" in DESIGNS[design]:
        table["customer"] = [f"c{unit}" for unit in units]
    if "time" in DESIGNS[design]:
        table["day"] = random.permutation(rows) if "group" in DESIGNS[design] else units
    if design == "weights":
        table["policies"] = random.lognormal(size=rows).round(2) + 0.01
    return table, (names[:4], names[4:])


def experiment(design, rows, seed):
    """Return the first model's AUC, the low end of its interval, and whether `compare` names a winner."""
    table, input_sets = noise(design, rows, seed)
    with tempfile.TemporaryDirectory() as folder:
        runs = [str(Path(folder, name)) for name in "ab"]
        for out, inputs in zip(runs, input_sets, strict=True):
            train = partial(paceline.train, target="y", inputs=inputs, preset="fast", **DESIGNS[design])
            start = {}
            if design == "warm start":
                train(table[: rows // 2], out=f"{out}-source")
                start = {"start_from.run": f"{out}-source"}
            train(table, out=out, overrides=start)
        analysis = read_record(runs[0]).analysis
        headlines = headline_records({"valid": analysis["run"]["valid"]}, analysis)
        has_winner = any(verdict["better"] for verdict in paceline.compare(runs)["verdicts"])
    # A few held-out rows may all have one label, and then there is no AUC.
    line = next((line for line in headlines if line["metric"] == "roc_auc"), {})
    return line.get("value", np.nan), line.get("low") or 0.0, has_winner


def rule_experiment(rows, seed):
    """Return each rule's score on fresh rows, or NaN where Paceline says that it cannot promise it."""
    random, fresh = np.random.default_rng([seed, rows]), 20_000
    table = pd.DataFrame(random.normal(size=(rows + fresh, 5)).round(3), columns=list("abcde"))
    logits = 2.5 * table["a"] - 1.5 * table["b"] + table["c"] * table["d"] - 1.5
    table["y"] = np.where(random.logistic(size=len(table)) < logits, "yes", "no")
    scores = []
    with tempfile.TemporaryDirectory() as folder:
        paceline.train(table[:rows], target="y", preset="fast", out=f"{folder}/run")
        for rule in RULES:
            with Warnings() as warnings:
                model = paceline.load(
                    f"{folder}/run", overrides={"heads.y.threshold": rule, "heads.y.positive": "yes"}
                )
            is_refused = any("threshold" in message for message in warnings.messages)
            scores.append(
                np.nan if is_refused else model.evaluate(table[rows:])["heads"]["y"][rule.split(">")[0]]
            )
    return scores


class Warnings(logging.Handler):
    def __enter__(self):
        self.messages = []
        logging.getLogger("paceline").addHandler(self)
        return self

    def __exit__(self, *error):
        logging.getLogger("paceline").removeHandler(self)

    def emit(self, record):
        self.messages.append(record.getMessage())


def show_noise(pool, seeds, designs):
    harness.show_header("Split", "Rows", "Mean AUC", "Interval above 0.5", "`compare` names a winner")
    for design in designs:
        for rows in SIZES:
            areas, lows, winners = np.array(list(pool.map(partial(experiment, design, rows), seeds))).T
            harness.show_row(design, rows, f"{np.nanmean(areas):.3f}", (lows > 0.5).sum(), int(winners.sum()))


def show_thresholds(pool, seeds):
    harness.show_header("Rule", "Rows", "Refused", "Holds on fresh rows", "Mean there")
    for rows in RULE_SIZES:
        for rule, scores in zip(
            RULES, np.array(list(pool.map(partial(rule_experiment, rows), seeds))).T, strict=True
        ):
            promised = scores[~np.isnan(scores)]
            held = f"{(promised >= 0.8).sum()} of {len(promised)}"
            mean = f"{promised.mean():.2f}" if len(promised) else ""
            harness.show_row(f"`{rule}`", rows, len(scores) - len(promised), held, mean)


def quieten():
    logger = logging.getLogger("paceline")
    logger.addHandler(logging.NullHandler())
    logger.propagate = False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["noise", "thresholds"])
    parser.add_argument("--seeds", type=int, help="by default, 100 for noise and 40 for thresholds")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--designs", nargs="+", default=list(DESIGNS), choices=DESIGNS)
    options = parser.parse_args()
    context, first = multiprocessing.get_context("spawn"), options.first_seed
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(PACELINE_CACHE=cache, OMP_NUM_THREADS="1")
        with ProcessPoolExecutor(mp_context=context, initializer=quieten) as pool:
            if "noise" in options.parts:
                show_noise(pool, range(first, first + (options.seeds or 100)), options.designs)
            if "thresholds" in options.parts:
                show_thresholds(pool, range(first, first + (options.seeds or 40)))


if __name__ == "__main__":
    main()
