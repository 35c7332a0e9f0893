"""Explaining a model of many columns."""

import numpy as np
import pytest

import paceline
from paceline.rows.analysis.explain import attributions
from paceline.rows.ensemble.blend import Ensemble
from tests import samples

COLUMNS = 420


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder, x = tmp_path_factory.mktemp("wide"), np.random.default_rng(0).normal(size=(400, COLUMNS)).round(1)
    rows = [
        {f"x{i}": value for i, value in enumerate(row)}
        | {"kind": "ab"[number % 2], "y": 3 * row[7] - 3 * row[300] + 2 * row[419] + 9 * (number % 2)}
        for number, row in enumerate(x.tolist())
    ]
    config = {"data": {"train": samples.write_csv(folder / "train.csv", rows), "valid": 0.2}, "heads": ["y"]}
    config |= {"preset": "fast", "blend": {"members": ["trees"], "trees": {"rounds": 10}}}
    paceline.train(samples.QUIET | config, out=folder / "run")
    return folder / "run", rows[:4]


def test_screening_finds_the_reasons_of_a_full_search_with_a_fixed_number_of_predictions(wide, monkeypatch):
    model, predicted, predict = paceline.load(wide[0]), [], Ensemble.__call__
    monkeypatch.setattr(
        Ensemble, "__call__", lambda self, batch: predicted.append(len(batch["rows"])) or predict(self, batch)
    )
    screened = [row["y_reasons"] for row in model.predict(wide[1], explain=True)]
    assert sum(predicted) == 1025 * len(wide[1])
    monkeypatch.setattr(attributions, "MAX_UNSCREENED", 2 * COLUMNS)
    assert screened == [row["y_reasons"] for row in model.predict(wide[1], explain=True)]
    assert all("kind=" in text for text in screened)


def test_explain_names_its_limit(wide, command):
    code, _, said = command("explain", wide[0])
    assert code == 2 and "up to 400 inputs, and this model has 421" in said
