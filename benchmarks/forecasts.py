"""Forecasts on the public sets, beside seasonal naive and a peer, and their cost as the series multiply.

python -m benchmarks.forecasts [balanced] [fast] [best] [messy] [promotions] [scale] [--peer chronos-2]

Each preset is timed as two whole processes on one core, `train` and `forecast`. A peer needs its own
packages, so `--python` names the interpreter that has them. `--holdout` scores the end of each training
file and leaves the test files unread, which is how the defaults are tuned.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import forecast_peers, harness

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
INTERMITTENT = "car-parts"
SCALE_FLAGS = "--target units --time date --series item --horizon 28 --preset fast"


def run(*words):
    """Return a process's output, its CPU seconds with its children's, and its peak memory in GB."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as notices:
        process = subprocess.Popen(
            map(str, words), stdout=output, stderr=notices, env=os.environ | ONE_THREAD
        )
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0), notices.seek(0)
        if status:
            sys.exit(f"{words} failed:\n{notices.read()}")
        return output.read(), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def paceline(*words):
    return run(sys.executable, "-m", "paceline", *words)


def load(options, name):
    entry = next(e for e in json.loads((options.suite / "index.json").read_text()) if e["name"] == name)
    train = pd.read_csv(options.suite / name / "train.csv.gz")
    if not options.holdout:
        return entry, train, pd.read_csv(options.suite / name / "test.csv.gz")
    is_late = train[entry["time"]] >= sorted(train[entry["time"]].unique())[-entry["horizon"]]
    return entry, train[~is_late], train[is_late]


def score(entry, train, test, made):
    train, test = (
        forecast_peers.keyed(part.assign(y=part[entry["target"]]), entry) for part in (train, test)
    )
    made = forecast_peers.keyed(made, entry).filter([*forecast_peers.KEYS, "forecast", "low", "high"])
    return forecast_peers.score(entry, train, test, made)


def seasonal_naive(entry, train, test):
    past, ahead = (forecast_peers.keyed(part, entry) for part in (train, test))
    season, values = entry["mase_season"], dict(list(past.groupby("unique_id")[entry["target"]]))
    steps = zip(ahead.unique_id, ahead.groupby("unique_id").cumcount(), strict=True)
    last = {name: series.to_numpy()[-season:] for name, series in values.items()}
    return ahead.assign(forecast=[last[name][step % len(last[name])] for name, step in steps])


def forecast(entry, train, test, preset):
    """Return Paceline's forecast of the test rows, and the CPU seconds of training and forecasting."""
    target, flags = (
        entry["target"],
        ["--time", entry["time"], "--horizon", entry["horizon"], "--preset", preset],
    )
    flags += [word for name in entry["series"] for word in ("--series", name)]
    flags += [word for name in entry["known_ahead"] for word in ("--input", name)]
    with tempfile.TemporaryDirectory() as name:
        history, future, out, made = (
            Path(name, file) for file in ("train.csv", "future.csv", "run", "next.csv")
        )
        train.to_csv(history, index=False)
        test.drop(columns=target).to_csv(future, index=False)
        seconds = paceline("train", history, "--target", target, *flags, "--out", out)[1]
        planned = ["--future", future] * bool(entry["known_ahead"])
        seconds += paceline("forecast", out, history, *planned, "--interval", 0.9, "-o", made)[1]
        names = {f"{target}_predicted": "forecast", f"{target}_low": "low", f"{target}_high": "high"}
        return pd.read_csv(made).rename(columns=names), seconds


def accuracy(options, method):
    harness.show_header(f"`{method}`", "MASE", "Over seasonal naive's", "Coverage", "Total", "CPU seconds")
    rows = []
    for name in options.sets:
        entry, train, test = load(options, name)
        if method in forecast_peers.PEERS:
            with tempfile.NamedTemporaryFile(suffix=".csv") as made:
                found = json.loads(
                    run(options.python, forecast_peers.__file__, method, options.suite, name, made.name)[0]
                )
        else:
            made, seconds = forecast(entry, train, test, method)
            found = score(entry, train, test, made) | {"seconds": seconds}
        ratio = found["mase"] / score(entry, train, test, seasonal_naive(entry, train, test))["mase"]
        cells = [found["mase"], ratio, found["coverage"] or np.nan, found["total_ratio"], found["seconds"]]
        harness.show_row(f"`{name}`", *(f"{cell:.3f}" for cell in cells))
        rows += [cells] * (name != INTERMITTENT)
    if rows:
        _, ratios, coverage, _, seconds = np.transpose(rows)
        means = f"{np.exp(np.log(ratios).mean()):.3f}", f"{coverage.mean():.3f}"
        harness.show_row(f"All but `{INTERMITTENT}`", "", *means, "", f"{seconds.sum():.1f}")


def messy(options):
    """Remove 5% of the rows, shuffle the rest, and cut a tenth of the series short."""
    harness.show_header("Set", "Series with a forecast", "MASE of the uncut series: clean", "Messy", "Rise")
    for name in options.sets:
        (entry, train, test), random = load(options, name), np.random.default_rng(0)
        rows, ahead = (forecast_peers.keyed(part, entry) for part in (train, test))
        names, from_end = rows.unique_id.unique(), rows.groupby("unique_id").cumcount(ascending=False)
        cut = random.choice(names, len(names) // 10, replace=False)
        # The last row of an uncut series stays, so that its forecast has the test file's dates.
        is_kept = (random.random(len(rows)) >= 0.05) | (from_end == 0)
        is_kept &= ~rows.unique_id.isin(cut) | (
            from_end >= rows.groupby("unique_id").ds.transform("size") // 3
        )
        damaged = rows[is_kept].sample(frac=1, random_state=0)[train.columns]
        gone = rows[
            rows.unique_id.isin(cut)
            & (rows.ds > rows[is_kept].groupby("unique_id").ds.max()[rows.unique_id].values)
        ]
        made = [
            forecast(entry, history, pd.concat([test, gone[test.columns]]), "balanced")[0]
            for history in (train, damaged)
        ]
        uncut = rows[~rows.unique_id.isin(cut)], ahead[~ahead.unique_id.isin(cut)]
        clean, worse = (score(entry, *uncut, one)["mase"] for one in made)
        count = forecast_peers.keyed(made[1].dropna(), entry).unique_id.nunique()
        harness.show_row(
            f"`{name}`",
            f"{count} of {len(names)}",
            f"{clean:.3f}",
            f"{worse:.3f}",
            f"{worse / clean - 1:.1%}",
        )


def promotions(options):
    """Train on made-up daily counts in which a promotion adds 50%, with and without that column."""
    random, days = np.random.default_rng(0), pd.date_range("2022-01-01", periods=400).strftime("%Y-%m-%d")
    rows = pd.MultiIndex.from_product([range(50), days], names=["item", "date"]).to_frame(index=False)
    rows["promotion"] = 1 * (random.random(len(rows)) < 0.15)
    week = 1 + 0.3 * np.sin(rows.index % len(days) * 2 * np.pi / 7 + rows.item)
    rows["units"] = random.poisson(random.lognormal(4, 0.7, 50)[rows.item] * week * 1.5**rows.promotion)
    train, test = rows[rows.date < days[-28]], rows[rows.date >= days[-28]]
    entry = {"target": "units", "time": "date", "series": ["item"], "horizon": 28, "mase_season": 7}
    harness.show_header("Known ahead", "MASE", "Forecast with a promotion over that without")
    for inputs in (["promotion"], []):
        plans = test, test.assign(promotion=1), test.assign(promotion=0)
        made, on, off = (forecast(entry | {"known_ahead": inputs}, train, p, "balanced")[0] for p in plans)
        lift = on.forecast.sum() / off.forecast.sum()
        harness.show_row(inputs, f"{score(entry, train, test, made)['mase']:.3f}", f"{lift:.3f}")


def scale(options):
    """Train `fast` on made-up daily counts of two years, from a CSV file."""
    harness.show_header("Series", "CPU seconds", "Peak GB")
    random, days = np.random.default_rng(0), pd.date_range("2022-01-01", periods=730).strftime("%Y-%m-%d")
    for count in (3_000, 30_000):
        with tempfile.TemporaryDirectory() as name, open(Path(name, "sales.csv"), "w") as file:
            file.write("item,date,units\n")
            for item in range(count):
                rates = random.lognormal(2, 1) * (1 + 0.3 * np.sin(np.arange(730) * 2 * np.pi / 7 + item))
                file.writelines(
                    map(f"item{item},{{}},{{}}\n".format, days.tolist(), random.poisson(rates).tolist())
                )
            file.flush()
            flags = SCALE_FLAGS.split()
            _, seconds, peak = paceline("train", file.name, *flags, "--out", Path(name, "run"))
        harness.show_row(f"{count:,}", f"{seconds:.1f}", f"{peak:.2f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=["balanced", "fast"])
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("PACELINE_DATA"),
        required="PACELINE_DATA" not in os.environ,
    )
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--peer", choices=forecast_peers.PEERS)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--holdout", action="store_true")
    options = parser.parse_args()
    options.suite = options.data / "forecasts"
    options.sets = options.sets or [
        entry["name"] for entry in json.loads((options.suite / "index.json").read_text())
    ]
    others = {"messy": messy, "promotions": promotions, "scale": scale}
    for case in [*options.cases, *filter(None, [options.peer])]:
        others.get(case, partial(accuracy, method=case))(options)
        print()


if __name__ == "__main__":
    main()
