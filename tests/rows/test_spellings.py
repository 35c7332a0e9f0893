"""A value means one thing throughout a file, and the same in `check`, `train`, `predict` and the server."""

import csv
import json
import random

import numpy as np
import pyarrow as pa
import pytest

import paceline
from paceline.config.data import Data
from paceline.data.cells.numbers import NumberFormat
from paceline.data.read import open_table
from paceline.data.read.csv import delimited
from paceline.rows.columns import preprocessor
from paceline.rows.columns.inputs.category import Categories
from paceline.rows.columns.inputs.date import Dates
from paceline.rows.columns.inputs.number import Numbers
from paceline.rows.columns.row_chunk import Cells, ReadContext, iter_chunks
from tests import samples
from tests.serving.shipped import serving, small_run

DATA = Data(train="")
ROW = {"body": "my card", "size": "2", "plan": "pro", "opened": "2024-03-25"}
SIZES = [["1.500", "2.5", "7", "0.125"], ["1.500", "2,5", "7", "1.234,5"], ["1,500", "2,5", "2.25", "3"]]
DAYS = [["01/02/2024", "25/03/2024"], ["01/02/2024", "03/25/2024"], ["01.02.2024", "2024-03-25T22:00+08:00"]]


@pytest.fixture(scope="module")
def model():
    return paceline.load(small_run())


def saved(path, rows, delimiter=","):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return path


def random_rows(chance):
    sizes, days = chance.choice(SIZES), chance.choice(DAYS)
    plans = ["pro", "Free", "pro.", "gold"]
    return [
        ROW | {"size": chance.choice(sizes), "opened": chance.choice(days), "plan": chance.choice(plans)}
        for _ in range(chance.randint(2, 6))
    ]


def hours(rows):
    return [row["hours_predicted"] for row in rows]


@pytest.mark.parametrize("seed", range(30))
def test_a_rows_prediction_depends_neither_on_other_rows_nor_on_the_cuts(
    seed, model, tmp_path, monkeypatch, caplog
):
    """Other rows may settle only what the row alone is warned to leave open, such as 01/02/2024."""
    chance = random.Random(seed)
    rows, delimiter = random_rows(chance), chance.choice(",;\t")

    def predicted(some):
        caplog.clear()
        try:
            return hours(model.predict(saved(tmp_path / "new.csv", some, delimiter)))
        except paceline.PacelineError as error:
            assert "new.csv:" in str(error) and "data.read.decimal" in str(error)
            return None

    whole = predicted(rows)
    for row, together in zip(rows, whole or (), strict=False):
        (alone,) = predicted([row])
        assert together is None or together == pytest.approx(alone, abs=1e-5) or "ambiguous" in caplog.text
    monkeypatch.setattr(preprocessor.Preprocessor, "chunk_rows", chance.randint(1, 3))
    monkeypatch.setattr(delimited, "CHUNK_BYTES", chance.randint(20, 90))
    order = chance.sample(range(len(rows)), len(rows))
    assert predicted([rows[i] for i in order]) == (
        whole and pytest.approx([whole[i] for i in order], abs=1e-5)
    )


def test_a_requests_other_rows_never_change_an_answer(model):
    with serving(model) as client:

        def answers(rows):
            return hours(client.post("/predict", json={"rows": rows}).json()["predictions"])

        for seed in range(15):
            rows = random_rows(random.Random(seed))
            assert answers(rows) == pytest.approx([answers([row])[0] for row in rows], abs=1e-5)
        spelled = [ROW | {"size": "2,5", "opened": "01.02.2024"}, ROW | {"size": "1.500"}]
        meant = [ROW | {"size": 2.5, "opened": "2024-02-01"}, ROW | {"size": 1.5}]
        assert answers(spelled) == pytest.approx(hours(model.predict(meant)), abs=1e-5)


def read(path, usual):
    table = open_table(path, DATA.read)
    reading = ReadContext(DATA, table)
    parts = [
        piece.cells("size").numbers(NumberFormat(usual))
        for piece in iter_chunks(table, {"size": "size"}, reading)
    ]
    return np.concatenate(parts).tolist(), reading.formats.ambiguities


def test_one_decimal_comma_far_down_holds_for_the_whole_file_or_is_named(tmp_path):
    rows = [{"size": size, "n": 1} for size in ["1.500"] * 17_000 + ["1.234,5", "1.500"]]
    values, doubts = read(saved(tmp_path / "a.csv", rows, ";"), ".")
    assert set(values) == {1500, 1234.5} and "ambiguous" in doubts["size"]
    with pytest.raises(paceline.PacelineError, match=r'a\.csv:17002: column "size" holds "1\.234,5"'):
        read(saved(tmp_path / "a.csv", rows), ".")


@pytest.mark.parametrize(("delimiter", "value"), [(",", 1.25), (";", 1250)])
def test_trainings_decimal_comma_is_not_carried_into_a_file_of_commas(tmp_path, delimiter, value):
    values, doubts = read(saved(tmp_path / "a.csv", [{"size": "1.250", "n": 1}], delimiter), ",")
    assert values == [value] and doubts


def test_check_and_predict_read_a_file_alike_with_the_same_warning(model, tmp_path, command):
    path = saved(tmp_path / "a.csv", [ROW | {"size": "1.500", "n": "3"}, ROW | {"n": "2,5"}], ";")
    checked, (_, out, predicted) = command("check", path)[2], command("predict", small_run(), path, "--json")
    assert "it was read as 1500" in checked and checked in predicted
    assert hours(json.loads(out)["predictions"]) == pytest.approx(
        hours(model.predict([ROW | {"size": 1500}, ROW]))
    )


def cells(values):
    return Cells("x", pa.array(values), ReadContext(DATA))


def test_true_and_false_match_however_they_are_respelt():
    respelt = cells(["True", "0", "1.0", "FALSE"])
    category = Categories.fit(cells([False, True, True]), 1).encode(respelt)["categories"]
    assert category[:, 0].tolist() == [2, 3, 2, 3] and not respelt.reading.notes
    assert Numbers.fit(cells([0, 1]), NumberFormat()).features(respelt)[0].tolist() == [1, 0, 1, 0]
    Numbers.fit(cells([0, 1, 2]), NumberFormat()).features(respelt)
    assert list(respelt.faults) == [0, 3]


def test_unseen_values_are_counted_even_where_training_had_rare_ones():
    later = cells(["a", "new", "new"])
    Categories.fit(cells(["a", "a", "rare"]), 2).encode(later)
    assert [note.rows for note in later.reading.notes.values()] == [2]


def test_respelt_and_unseen_categories_are_counted_in_warnings(model, caplog):
    found = hours(model.predict([ROW | {"plan": plan} for plan in ("pro", "pro.", "pro.", "gold")]))
    assert found[1] == pytest.approx(found[0]) != found[3]
    assert 'training spells otherwise in 2 rows, such as "pro."' in caplog.text
    assert 'rare or absent in training in 1 row, such as "gold"' in caplog.text


def test_a_new_model_sees_the_local_hour_and_an_old_one_utc(model):
    moment, (new,) = cells(["2024-03-10T22:00:00+08:00"]), model._trained.preprocessor.inputs["opened"]
    assert new.features(moment)[3] == 22 * 3600
    assert Dates(new.format, new.scales).features(moment)[3] == 14 * 3600


def test_flags_for_each_label_are_scored_as_labels(tmp_path):
    rows = [{"size": i % 7, "y": [i % 2, i // 2 % 2, i // 4 % 2, 1 - i % 2]} for i in range(40)]
    config = samples.QUIET | {"data": {"train": rows, "valid": 0}, "heads": ["y"], "train": {"steps": 1}}
    paceline.train(config, out=tmp_path)
    trained = paceline.load(tmp_path)
    predicted = [set(row["y_predicted"].split("|")) for row in trained.predict(rows)]
    truth = [{str(i) for i, flag in enumerate(row["y"]) if flag} for row in rows]
    f1 = 2 * sum(map(len, map(set.intersection, predicted, truth))) / sum(map(len, predicted + truth))
    assert trained.evaluate(rows)["heads"]["y"]["micro_f1"] == pytest.approx(f1) and f1 < 1
