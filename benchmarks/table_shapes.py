"""Tables that are long or wide, each beside the one plain model that suits it. It needs Linux."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import harness, scale, suite

LIGHTGBM = """
import sys, lightgbm, pandas as pd
train, test = (pd.read_csv(f"{sys.argv[1]}/{part}.csv.gz") for part in ("train", "test"))
for name in train.select_dtypes(exclude="number"):
    train[name] = train[name].astype("category")
    test[name] = test[name].astype(train[name].dtype)
labels, truth = train.pop(sys.argv[2]), test.pop(sys.argv[2])
model = lightgbm.LGBMRegressor(num_leaves=255, n_estimators=400, verbosity=-1).fit(train, labels)
pd.Series([((model.predict(test) - truth) ** 2).mean() ** 0.5]).to_csv(sys.argv[3], index=False)
"""


def long_table(options):
    folder, target = options.data / "large" / "beijing-air", "PM2.5"
    with tempfile.TemporaryDirectory() as scratch:
        seconds = suite.timed([sys.executable, "-c", LIGHTGBM, folder, target, f"{scratch}/rmse.csv"])
        print(f"LightGBM: RMSE {pd.read_csv(f'{scratch}/rmse.csv').iat[0, 0]:.2f} in {seconds:.1f} s")
    run = harness.train(f"train.csv.gz --target {target}", folder, options.device, ["test.csv.gz"])
    print(f"Paceline: RMSE {run['scores'][0][f'{target}/rmse']:.2f} in {run['wall']:.1f} s")


def wide_table(options):
    folder, targets = options.data / "wide" / "meats", ["water", "fat", "protein"]
    train, test = (pd.read_csv(folder / f"{part}.csv") for part in ("train", "test"))
    run = harness.train(
        "train.csv --target " + " --target ".join(targets), folder, options.device, ["test.csv"]
    )
    for target in targets:
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-6, 3, 30)))
        predicted = ridge.fit(train.drop(columns=targets), train[target]).predict(test.drop(columns=targets))
        error = np.sqrt(np.mean((predicted - test[target]) ** 2))
        print(f"{target}: RMSE {run['scores'][0][f'{target}/rmse']:.2f}, and RidgeCV {error:.2f}")


def made_up_rows(count, random):
    numbers = pd.DataFrame(random.normal(size=(count, 8)).round(3)).add_prefix("x")
    shop = random.integers(200, size=count)
    sales = numbers.x0 * numbers.x1 + np.sin(shop) * numbers.x2 + 0.3 * random.normal(size=count)
    return numbers.assign(shop=pd.Categorical(shop).rename_categories("s{}".format), sales=sales.round(3))


def millions(options):
    """Train with default settings, and watch the private memory of the process and its children."""
    for count in (500_000, 5_000_000):
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "rows.parquet")
            made_up_rows(count, np.random.default_rng(0)).to_parquet(file, row_group_size=100_000)
            command = [sys.executable, "-m", "paceline", "train", file, "--target", "sales"]
            command = ["env", f"PACELINE_CACHE={scratch}/cache", *command, "--out", f"{scratch}/run"]
            started = time.perf_counter()
            peak = scale.peak_memory(subprocess.Popen(command))
            print(f"{count:,} rows: {time.perf_counter() - started:.1f} s, {peak:.0f} MB", flush=True)


CASES = {"long": long_table, "wide": wide_table, "millions": millions}

if __name__ == "__main__":
    options = harness.options(__doc__, CASES)
    for case in options.cases:
        CASES[case](options)
