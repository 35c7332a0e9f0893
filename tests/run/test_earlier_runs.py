"""The same call finds a run of 0.2.0 again, and resumes it with the split that it began with."""

import dataclasses
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import paceline
from paceline.data.read import frames
from paceline.rows.data import prepared
from tests import samples
from tests.reliability import runs

SETTINGS = {"target": "y", "preset": "fast", "valid": 0.2}
SHORT = samples.QUIET | {"train.steps": 4, "blend.members": ["network"]}
PLAIN = pd.DataFrame({"x": np.arange(40) / 4, "code": np.arange(40) % 4 * 10, "y": ["a", "b"] * 20})
STORED_BY_0_2_0 = "7fc486c51833bb1cde946e433185e1b84d1126423d492db74413ec5a12ddfa92"
"""The hash of `PLAIN`, whatever its dtypes and its unnamed index."""


@pytest.mark.parametrize(
    "frame",
    [
        PLAIN.astype({"code": "category"}),
        PLAIN.set_axis(pd.date_range("2020", periods=40)),
        PLAIN.set_axis([f"row {number}" for number in range(40)]),
    ],
    ids=["categorical", "date index", "string index"],
)
def test_a_frames_dtypes_and_unnamed_index_count_only_for_new_runs(frame, tmp_path):
    def train(rows):
        return paceline.train(rows, out=tmp_path / "run", overrides=SHORT, **SETTINGS)

    with mock.patch.object(frames, "frame_fingerprint", return_value=STORED_BY_0_2_0):
        runs.stop_at(2, lambda: train(PLAIN))
    with pytest.raises(paceline.PacelineError, match="has other content"):
        train(frame.assign(x=frame["x"] + 1))
    assert train(frame).resumed_from_step == 2
    with pytest.raises(paceline.PacelineError, match="has other content"):
        train(PLAIN)


def test_a_split_by_time_and_group_is_kept(tmp_path):
    """Each group counted from its first row, and rows without a label counted too."""
    days = np.arange(100)
    frame = pd.DataFrame({"day": days, "shop": np.where(days % 10 == 9, 0, days // 10), "y": days / 3})
    frame.loc[(days > 90) & (days < 99), "y"] = None
    fit_preprocessor = prepared._fit_preprocessor

    def train():
        roles = {"time": "day", "group": "shop", "inputs": ["day"]}
        return paceline.train(frame, out=tmp_path / "run", overrides=SHORT, **SETTINGS, **roles)

    def without_ties(*arguments):
        return dataclasses.replace(fit_preprocessor(*arguments), group_and_time=None)

    with mock.patch.object(prepared, "_fit_preprocessor", without_ties):
        runs.stop_at(2, train)
    assert train().valid["heads"]["y"]["rows"] == 10  # days 80 to 88, and 90
