"""Made-up series, and the runs that the tests of forecasting share."""

import functools

import numpy as np
import pandas as pd

import paceline
from tests import samples
from tests.serving.shipped import HOME

HORIZON = 7
ROLES = {"target": "units", "time": "date", "series": "store", "horizon": HORIZON}
FLAGS = ["--target", "units", "--time", "date", "--series", "store", "--horizon", HORIZON]
LOCAL = {"forecast.members": ["naive", "seasonal_naive", "theta"], "log.tensorboard": False}


def sales(**options):
    return pd.DataFrame(samples.sales(**options))


def split_sales():
    """The training rows, and those of the week after."""
    rows = sales(days=147)
    return rows[rows.date < "2024-05-20"], rows[rows.date >= "2024-05-20"]


@functools.cache
def sales_run():
    """Every member, a known-ahead column and a test file. Tests must leave it as it is."""
    for name, rows in zip(("sales", "next-week"), split_sales(), strict=True):
        rows.to_csv(HOME / f"{name}.csv", index=False)
    overrides = {"forecast.effort": 0.1, "forecast.backtests": 4}
    test, out = HOME / "next-week.csv", HOME / "sales"
    return paceline.train(
        HOME / "sales.csv", **ROLES, inputs="promotion", test=test, overrides=overrides, out=out
    )


def one_series(times, values=None):
    values = 50 + np.random.default_rng(0).normal(size=len(times)) if values is None else values
    return pd.DataFrame({"date": times, "units": values})


def quick_run(rows, out, horizon=3, overrides=None, **roles):
    """A run of local members alone, which takes no time to fit."""
    roles = {"target": "units", "time": "date", "horizon": horizon} | roles
    return paceline.train(rows, **roles, overrides=LOCAL | (overrides or {}), out=out)
