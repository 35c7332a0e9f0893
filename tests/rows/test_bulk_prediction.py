"""The fast paths of prediction give what the plain ones do."""

import json
import math

import numpy as np
import pandas as pd
import pytest

import paceline
from paceline import process
from paceline.rows.ensemble import selection, weights
from paceline.rows.models.target_encoding import as_groups, hash_keys

WEIGHTS = {"network": 0.6, "trees": 0.25, "feature_trees": 0.1, "linear": 0.05}


def make_frame(rows):
    random = np.random.default_rng(rows)
    frame = pd.DataFrame(random.lognormal(size=(rows, 3)), columns=[*"abc"])
    frame["shop"] = random.choice([f"shop {i}" for i in range(20)], rows)
    return frame.assign(y=np.where(frame.a / frame.b + random.normal(size=rows) > 1, "yes", "no"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bulk")
    overrides = {"blend.members": [*WEIGHTS], "trunk.number_bins": 24, "data.folds": 4}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weights, "fit_weights", lambda *_: selection.HeadWeights(WEIGHTS, WEIGHTS))
        paceline.train(make_frame(400), target="y", preset="fast", overrides=overrides, out=folder / "run")
    paceline.export(folder / "run", folder / "export")
    return folder


def test_a_member_of_trees_keeps_a_fit_for_each_tenth_of_the_weight(folder):
    listed = json.loads((folder / "export/members.json").read_text())
    fits = {member["name"]: member["fits"] for member in listed}
    assert (fits["trees"], fits["feature_trees"]) == ([0, 1, 2], [0])


def test_batches_in_threads_agree_with_single_rows_from_the_run_and_its_export(folder, monkeypatch):
    monkeypatch.setattr(process, "usable_cores", lambda: 2)
    rows = make_frame(9000).drop(columns="y")
    rows.loc[::999, "a"] = math.nan  # imputed, since training had no gaps
    run, export = paceline.load(folder / "run"), paceline.load(folder / "export")
    single = np.concatenate([run.probabilities(rows[i : i + 1])["y"] for i in range(0, 9000, 250)])
    imputed = run.probabilities(rows[::999])["y"]
    for model in (run, export):
        bulk = model.probabilities(rows)["y"]
        assert np.allclose(bulk[::250], single, atol=1e-5) and np.allclose(bulk[::999], imputed, atol=1e-5)
        assert np.allclose(model.predict(rows, as_frame=True)["y_confidence"], bulk.max(1), atol=1e-4)


def test_the_keys_of_column_sets_are_those_that_models_store():
    codes, sets = np.random.default_rng(0).integers(9000, size=(6, 3)), [(4,), (0, 5), (1, 2, 3, 4, 5)]
    for number, (columns, keys) in enumerate(zip(sets, hash_keys(codes, as_groups(sets)), strict=True)):
        expected = 0
        for column in columns:
            expected = (expected + int(codes[column, 0])) * 0x9E3779B97F4A7C15 % 2**64
        assert int(keys[0]) == expected >> 16 | number << 48
