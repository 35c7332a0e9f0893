"""A missing value that training never had is unknown, and a model stores no single row's number."""

import json

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import paceline
from paceline.rows.analysis.conformal import ErrorModel
from paceline.rows.columns.features import Features
from paceline.rows.columns.inputs.number import fit_knots

INPUTS = ["salary", "born", "plan", "profile"]
HEADS = {"salary": "by_salary", "born": "by_born", "plan": "by_plan", "profile": "by_profile"}


def people(count, seed):
    random = np.random.default_rng(seed)
    salary, days = random.uniform(30_000, 90_000, count).round(2), random.integers(0, 9000, count)
    plan, taste = random.integers(0, 12, count), random.normal(size=(count, 1))
    effects = [(salary - 60_000) / 17_000, (days - 4500) / 2600, (plan - 5.5) / 3.5, taste[:, 0]]
    targets = {
        head: 5 * effect + random.normal(size=count)
        for head, effect in zip(HEADS.values(), effects, strict=True)
    }
    return pd.DataFrame(
        {
            "salary": salary,
            "born": (np.datetime64("1975-01-01") + days).astype(str),
            "plan": [f"plan {i}" for i in plan],
            "profile": (taste + 0.1 * random.normal(size=(count, 3))).tolist(),
            "age": random.integers(18, 90, count),
            "rich": np.where(effects[0] + 0.2 * random.normal(size=count) > 1, "yes", "no"),
            "refund": -(effects[0] + 0.3 * random.normal(size=count)).clip(0),
            **targets,
        }
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = tmp_path_factory.mktemp("people") / "run"
    targets = [*HEADS.values(), "rich", "refund"]
    paceline.train(
        people(1500, 0), test=people(50, 2).assign(salary=None), target=targets, preset="fast", out=run
    )
    return run


@pytest.mark.parametrize("column", INPUTS)
def test_an_emptied_input_gives_the_mean_and_an_interval_that_allows_for_it(run, column, caplog):
    head = HEADS[column]
    predicted = paceline.load(run).predict(
        people(200, 1).assign(**{column: None}), interval=0.9, as_frame=True
    )
    assert abs(predicted[f"{head}_predicted"].mean()) < 0.6
    assert 0.85 <= predicted[head].between(predicted[f"{head}_low"], predicted[f"{head}_high"]).mean() <= 0.97
    assert f'missing in 200 rows, in "{column}"' in caplog.text


def test_every_member_takes_it_as_unknown_and_a_class_gets_its_base_rate(run):
    model, rows = paceline.load(run), people(40, 1).assign(salary=None)
    trained = model._trained
    scores = trained.map_batches(trained.open(rows), trained.predict_each)
    members = [array for name, array in scores.items() if name.startswith("by_salary/")]
    assert len(members) > 1 and all(abs(array.mean()) < 0.15 for array in members)
    rich = model.probabilities(rows)["rich"][:, model.classes["rich"].index("yes")]
    assert rich.mean() == pytest.approx((people(1500, 0).rich == "yes").mean(), abs=0.05)


def test_a_row_gets_the_same_answer_alone_and_the_test_score_is_that_of_evaluate(run):
    model, rows = paceline.load(run), people(20, 1).to_dict("records")
    rows[3] |= {"salary": None, "plan": None}
    together, (alone,) = model.predict(rows, interval=0.8)[3], model.predict(rows[3:4], interval=0.8)
    for part in ("predicted", "low", "high"):
        assert alone[f"by_salary_{part}"] == pytest.approx(together[f"by_salary_{part}"], abs=1e-4)
    stored = json.loads((run / "result.json").read_text())["test"]["heads"]["by_salary"]["rmse"]
    assert model.evaluate(people(50, 2).assign(salary=None))["heads"]["by_salary"]["rmse"] == pytest.approx(
        stored
    )


def test_one_warning_counts_the_incomplete_rows_and_another_the_impossible(run, caplog):
    rows = people(10, 1).to_dict("records")
    paceline.load(run).predict(rows)
    assert not caplog.text
    paceline.load(run).predict(
        [rows[0] | dict.fromkeys(INPUTS), rows[1] | {"plan": None, "age": -5}, *rows[2:]]
    )
    assert len(caplog.records) == 2 and "missing in 2 rows" in caplog.text
    assert 'column "age" is far outside training\'s range of 10 to 90 in 1 row' in caplog.text


def test_predictions_and_intervals_keep_to_the_labels_sign(run):
    predicted = paceline.load(run).predict(people(300, 1), interval=0.9, as_frame=True)
    assert predicted.refund_predicted.max() == predicted.refund_high.max() == 0 > predicted.refund_low.min()


def test_no_salary_or_birthday_is_stored(run):
    table, files = people(1500, 0), list((run / "model").glob("*.safetensors"))
    inputs = json.loads((run / "model/columns.json").read_text())["inputs"]
    stored = [
        a.ravel() for file in files for a in safetensors.numpy.load_file(file).values() if a.dtype == float
    ]
    seconds = table.born.to_numpy("datetime64[s]").astype(float)
    for name, values in {"salary": table.salary, "born": seconds}.items():
        knots = inputs[name][0]["fields"]["scales"][0]["knots"]
        assert len(knots) > 100 and not np.isin(values, np.concatenate([knots, *stored])).any()


@pytest.mark.parametrize("seed", range(20))
def test_knots_span_the_values_and_only_common_ones_are_knots(seed):
    random = np.random.default_rng(seed)
    values = (random.lognormal(3, 2, random.choice([1, 5, 40, 3000])) - random.choice([0, 20])).round(
        seed % 3
    )
    knots, ranks = fit_knots(values)
    distinct, counts = np.unique(values, return_counts=True)
    assert knots[0] <= values.min() and values.max() <= knots[-1] and (knots[0] >= 0) == (values.min() >= 0)
    assert (np.diff(knots) > 0).all() and (np.diff(ranks) >= 0).all()
    assert set(knots) & set(distinct[counts < 10]) <= {0, 1}


def test_the_conformal_margin_counts_units_whose_errors_are_alike():
    random, units = np.random.default_rng(0), np.repeat(np.arange(15), 10)
    nothing = Features(np.empty((150, 0, 3)), np.empty((150, 0)), (), np.empty((150, 0)), ())

    def covered(errors, units):
        spread = ErrorModel.fit(np.zeros(150), errors, nothing, np.zeros(150, int), units=units)
        return (spread.ratios <= spread.quantile(0.8, "y")).mean()

    copied = np.arange(15.0)[units] + 1e-3 * random.random(150)
    assert covered(copied, None) == pytest.approx(0.8 * 151 / 150, abs=0.007)
    assert covered(copied, units) == pytest.approx(0.8 * 16 / 15, abs=0.007)
    assert covered(random.random(150), units) < 0.83
