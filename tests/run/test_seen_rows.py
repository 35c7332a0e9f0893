"""No score or verdict rests on rows that a model trained on without saying so."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import paceline
from paceline.rows.data import seen_rows
from tests import samples

NETWORK = samples.QUIET | {"preset": "fast", "heads": ["y"], "blend": {"members": ["network"]}}


def coin_tosses(rows, seed):
    """Texts of random words, which a network can memorise, with labels that nothing predicts."""
    random = np.random.default_rng(seed)
    words = ["".join(word) for word in np.random.default_rng(0).choice(list("abcdefghij"), (1500, 6))]
    texts = [" ".join(text) for text in random.choice(words, (rows, 8))]
    return pd.DataFrame({"text": texts, "y": random.choice(["heads", "tails"], rows)})


def train(frame, out, data=(), **settings):
    frame.to_csv(path := out.with_suffix(".csv"), index=False)
    return paceline.train(NETWORK | {"data": {"train": path, **dict(data)}} | settings, out=out)


def accuracy(scores):
    return scores["heads"]["y"]["accuracy"]


OLD, LATER, FRESH = (coin_tosses(300, seed) for seed in (1, 2, 3))
MEMORISE = {"epochs": 4, "optimizer": {"type": "adamw", "lr": 0.03}}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seen")
    unlabelled = FRESH[:50].assign(y=None)
    train(pd.concat([OLD, unlabelled]), folder / "old", {"folds": 3}, train=MEMORISE)
    train(pd.concat([OLD, LATER]), folder / "both", {"valid": 0}, train=MEMORISE)
    return folder


def test_evaluate_counts_the_rows_that_trained_with_a_label(runs, command, tmp_path):
    mixed = pd.concat([OLD[:70], FRESH]).sample(frac=1, random_state=0)
    mixed.to_parquet(tmp_path / "mixed.parquet", index=False)
    _, printed, said = command("evaluate", runs / "old", tmp_path / "mixed.parquet", "--json")
    assert json.loads(printed)["seen_rows"] == 70 and "70 rows that the model trained on" in said
    model = paceline.load(runs / "old" / "model")
    assert "seen_rows" not in model.evaluate(FRESH)
    edited = model.evaluate(OLD.assign(text="Re: " + OLD.text))
    assert edited["related_rows"] == 300 and "seen_rows" not in edited


@pytest.mark.parametrize(("limit", "related"), [(60, 60), (59, 0)])
def test_a_large_table_records_its_copies_but_not_its_near_duplicates(limit, related, tmp_path, monkeypatch):
    monkeypatch.setattr(seen_rows, "MAX_SKETCHED_ROWS", limit)
    rows = OLD[:60]
    model = train(rows, tmp_path / "run", {"valid": 0}, train={"steps": 1}).model
    assert model.evaluate(rows)["seen_rows"] == 60
    assert model.evaluate(rows.assign(text="Re: " + rows.text)).get("related_rows", 0) == related


def test_a_model_without_its_run_holds_no_hashes_and_says_that_it_cannot_tell(runs, tmp_path):
    copy = shutil.copytree(runs / "old" / "model", tmp_path / "model")
    result = paceline.compare(runs / "old", copy, on=FRESH)
    assert [run["scores"]["seen_rows"] for run in result["runs"]] == [0, None]
    assert "no record of its training rows" in result["notes"][0]


def test_compare_leaves_out_the_rows_that_any_model_trained_on(runs):
    result = paceline.compare(runs / "old", runs / "old", runs / "both", on=pd.concat([LATER, FRESH]))
    old, _, both = (run["scores"] for run in result["runs"])
    assert (old["seen_rows"], both["seen_rows"]) == (0, 300) and accuracy(both) > accuracy(old) + 0.15
    assert [(test["pairs"], test["real"]) for test in result["tests"]] == [(300, False)] * 2
    nothing_new = paceline.compare(runs / "old", runs / "both", on=LATER)
    assert not nothing_new["verdicts"] and "too few rows are new" in nothing_new["notes"][-1]


def test_equal_inputs_are_not_seen_rows_where_inputs_repeat_by_nature(tmp_path):
    def orders(seed):
        random = np.random.default_rng(seed)
        return pd.DataFrame({name: random.choice(list("pqr"), 200) for name in ("size", "shop", "y")})

    train(orders(0), tmp_path / "run", {"valid": 0}, train={"steps": 1})
    model = paceline.load(tmp_path / "run")
    assert "seen_rows" not in model.evaluate(orders(1))
    assert model.evaluate(tmp_path / "run.csv")["seen_rows"] == 200


def test_training_groups_do_not_validate_and_are_reported_in_a_test_file(tmp_path, caplog):
    def visits(patients, seed):
        random, patients = np.random.default_rng(seed), np.repeat(patients, 5)
        columns = {name: random.normal(size=len(patients)) for name in "abc"}
        return pd.DataFrame(
            columns | {"patient": patients, "y": random.choice(["ill", "well"], len(patients))}
        )

    files = {"valid": tmp_path / "valid.csv", "test": tmp_path / "test.csv"}
    visits(range(14, 30), 1).to_csv(files["valid"], index=False)
    visits(range(18, 30), 2).to_csv(files["test"], index=False)
    run = train(visits(range(20), 0), tmp_path / "run", files | {"group": "patient"}, train={"steps": 2})
    assert (run.valid["rows"], run.test["rows"]) == (50, 60)
    assert "30 rows with the group" in caplog.text and "10 rows with the group" in caplog.text
    assert paceline.compare(tmp_path / "run", tmp_path / "run")["tests"][0]["pairs"] == 50


def test_a_warm_start_is_at_chance_on_coin_tosses_and_so_is_the_next(runs, tmp_path):
    def warm_start(source, name):
        settings = {"start_from": {"run": source}, "freeze": {"all_but": ["heads"]}, "train": {"epochs": 1}}
        return train(pd.concat([OLD, LATER[:60]]), tmp_path / name, {"folds": 2}, **settings).valid

    first = warm_start(runs / "old", "first")
    assert first["rows"] == pytest.approx(100 + 60, abs=2) and accuracy(first) < 0.6
    second = warm_start(tmp_path / "first", "second")
    assert second["rows"] == pytest.approx(80, abs=2) and accuracy(second) < 0.62
    assert paceline.load(tmp_path / "second").evaluate(OLD)["seen_rows"] == 300


def test_a_warm_start_with_no_new_row_is_not_scored(runs, tmp_path, caplog):
    settings = {"start_from": {"run": runs / "both"}, "train": {"steps": 1}}
    assert train(OLD, tmp_path / "run", **settings).valid is None
    assert "learnt 300 of the 300 rows" in caplog.text
    with pytest.raises(paceline.PacelineError, match="too few to validate on"):
        train(OLD, tmp_path / "refused", {"valid": 0.2}, **settings)
    assert paceline.load(tmp_path / "run").evaluate(LATER)["seen_rows"] == 300


def test_a_warm_start_fits_its_sources_trees_again(tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, (400, 2))
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": np.sign(x[:, 0] - 0.3) * (2 + (x[:, 1] > 0))})
    quick = {"heads": {"y": {"type": "number"}}, "train": {"steps": 2}}
    train(frame[:300], tmp_path / "source", blend={"members": ["network", "trees"]}, **quick)
    run = train(frame[:300], tmp_path / "run", blend={}, start_from={"run": tmp_path / "source"}, **quick)
    assert run.members["trees"]["weights"]["y"] > 0.5
    assert paceline.load(tmp_path / "run").evaluate(frame[300:])["heads"]["y"]["r2"] > 0.85


def test_a_few_photos_are_all_validated_in_folds(tmp_path):
    photos = samples.write_pictures(tmp_path / "photos")
    config = {"data": {"train": photos}, "heads": ["label"], "preset": "fast", "train": {"epochs": 6}}
    run = paceline.train(samples.QUIET | config, out=tmp_path / "run")
    assert run.valid["rows"] == 36 and run.valid["heads"]["label"]["accuracy"] > 0.9
    assert paceline.load(tmp_path / "run").evaluate(photos)["seen_rows"] == 36
