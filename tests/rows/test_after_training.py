"""Decisions by cost and capacity, saved abstaining, out-of-fold predictions, segments and promotion."""

import json

import numpy as np
import pandas
import pytest
from sklearn import metrics

import paceline
from paceline import PacelineError
from paceline.metrics import ranking
from tests import samples
from tests.serving.shipped import serving

LINEAR = samples.QUIET | {"blend.members": ["linear"]}


def claims(rows, seed):
    """`fraud` follows `x`, except in the east, where nothing tells it. `paid` is noisier there too."""
    random = np.random.default_rng(seed)
    x, region = random.normal(size=rows).round(3), random.choice(["north", "south", "east"], rows)
    chance = np.where(region == "east", 0.12, 1 / (1 + np.exp(3 - 2 * x)))
    paid = 10 * x + random.normal(size=rows) * np.where(region == "east", 6, 2)
    columns = {"x": x, "region": region, "desk": random.choice(["a", "b", ""], rows), "paid": paid.round(2)}
    return pandas.DataFrame(
        columns | {"fraud": random.random(rows) < chance, "w": random.integers(1, 4, rows)}
    )


def train(frame, out, inputs=("x", "region"), **settings):
    return paceline.train(
        frame, targets=["fraud", "paid"], inputs=inputs, out=out, overrides=LINEAR, preset="fast", **settings
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(claims(4000, 0), tmp_path_factory.mktemp("claims") / "run", folds=3, weight="w")


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    frame, path = claims(6000, 1), tmp_path_factory.mktemp("later") / "later.csv"
    frame.to_csv(path, index=False)
    return frame, path


def load(run, **settings):
    return paceline.load(run, overrides={f"heads.fraud.{key}": value for key, value in settings.items()})


@pytest.mark.parametrize("cost", [2, 20])
def test_the_cost_threshold_is_near_the_best_possible_on_new_rows(run, later, cost):
    model, frame = load(run, threshold=f"cost={cost}"), later[0]
    predicted = model.predict(frame, probabilities=True, as_frame=True)

    def cost_of(flagged):
        return np.average(cost * (frame.fraud & ~flagged) + (~frame.fraud & flagged), weights=frame.w)

    probabilities = predicted["fraud_probability_true"]
    best = min(cost_of(probabilities >= cut) for cut in np.linspace(0.005, 0.9, 180))
    assert model.evaluate(frame)["heads"]["fraud"]["cost"] == pytest.approx(
        cost_of(predicted.fraud_predicted)
    )
    assert cost_of(predicted.fraud_predicted) < 1.05 * best


@pytest.mark.parametrize(
    ("positive", "rule", "share"), [("true", "top=0.05", 0.05), ("false", "top=30%", 0.3)]
)
def test_a_capacity_flags_that_share_of_new_rows(run, later, positive, rule, share):
    scores = load(run, threshold=rule, positive=positive).evaluate(later[0])["heads"]["fraud"]
    assert scores["predicted_positive"] == pytest.approx(share, rel=0.15)


@pytest.mark.parametrize("rule", ["cost=0", "cost=-1", "top=1.5", "cost>=3", "top="])
def test_a_wrong_rule_is_refused(run, rule):
    with pytest.raises(PacelineError, match=r"cost=20, top=0\.05"):
        load(run, threshold=rule)


def test_lift_counts_the_top_rows_and_shares_ties():
    truth, weights = np.array([1, 0, 1, 0, 0, 0, 0, 0], bool), np.ones(8)
    top, tied = ranking.lift_table(np.array([9, 5, 5, 1, 1, 1, 1, 1]), truth, weights, [0.125, 0.25])
    assert top == {"top": 0.125, "precision": 1, "recall": 0.5, "lift": 4}
    assert tied == {"top": 0.25, "precision": 0.75, "recall": 0.75, "lift": 3}


def test_an_export_keeps_abstaining_and_its_id_says_so(run, later, tmp_path):
    frame = later[0].head(500)
    paceline.export(run, tmp_path / "export", overrides={"heads.fraud.min_confidence": 0.9})
    model = paceline.load(tmp_path / "export")
    predicted = model.predict(frame, as_frame=True)
    is_answered = predicted.fraud_predicted.notna()
    assert (is_answered == (predicted.fraud_confidence >= 0.9)).all() and 0 < is_answered.mean() < 1
    assert model.predict(frame, min_confidence=0, as_frame=True).fraud_predicted.notna().all()
    scores, answered = model.evaluate(frame)["heads"]["fraud"], predicted[is_answered]
    assert scores["answered"] == pytest.approx(np.average(is_answered, weights=frame.w))
    is_right = (answered.fraud_predicted == answered.fraud).astype(float)
    assert scores["answered_right"] == pytest.approx(np.average(is_right, weights=answered.w))
    ids = []
    for served in (model, paceline.load(tmp_path / "export"), load(tmp_path / "export", min_confidence=0.5)):
        with serving(served) as client:
            reply = client.post("/predict", json={"rows": [{"x": 1.2, "region": "north"}]}).json()
            assert reply["model_id"] == client.get("/health").json()["model_id"]
        ids.append((reply["model_id"], reply["predictions"][0]["fraud_predicted"]))
    assert ids[0] == ids[1] and ids[0][1] is None and ids[2][0] != ids[0][0] and ids[2][1] is not None


def test_out_of_fold_predictions_give_the_validation_scores(run):
    frame, scores = claims(4000, 0).join(run.out_of_fold()), run.valid["heads"]
    auc = metrics.roc_auc_score(frame.fraud, frame.fraud_probability_true, sample_weight=frame.w)
    assert auc == pytest.approx(scores["fraud"]["roc_auc"], abs=1e-5)
    is_right = frame.fraud_predicted == frame.fraud
    assert np.average(is_right, weights=frame.w) == pytest.approx(scores["fraud"]["accuracy"])
    rmse = metrics.root_mean_squared_error(frame.paid, frame.paid_predicted, sample_weight=frame.w)
    assert rmse == pytest.approx(scores["paid"]["rmse"])


def test_out_of_fold_has_gaps_after_a_hold_out_and_holds_every_kind_of_head(ticket_run):
    result = json.loads((ticket_run / "result.json").read_text())
    frame = paceline.Run.at(str(ticket_run), paceline.Run(*[0] * 8)).out_of_fold()
    assert len(frame) == 200 and f'"rows": {frame.title_predicted.count()},' in json.dumps(result)
    assert frame.tags_predicted.count() == frame.hours_predicted.count() < 200


def test_scores_by_segment_equal_scikit_learns(run, later, command):
    frame, path = later
    code, out, _ = command("evaluate", run.path, path, "heads.fraud.threshold=0.2", "--by", "desk", "--json")
    result = json.loads(out)
    predicted = load(run, threshold=0.2).predict(frame, probabilities=True, as_frame=True)
    assert code == 0 and result["by"].keys() == {"a", "b", "(missing)"}
    assert [row["top"] for row in result["lift"]["fraud"]][:2] == [0.01, 0.02]
    for desk, rows in predicted.groupby("desk"):
        segment, weights = result["by"][desk or "(missing)"], {"sample_weight": rows.w}
        expected = {
            "roc_auc": metrics.roc_auc_score(rows.fraud, rows.fraud_probability_true, **weights),
            "recall": metrics.recall_score(rows.fraud, rows.fraud_predicted, **weights),
            "precision": metrics.precision_score(rows.fraud, rows.fraud_predicted, **weights),
            "predicted_positive": np.average(rows.fraud_predicted, weights=rows.w),
            "rmse": metrics.root_mean_squared_error(rows.paid, rows.paid_predicted, **weights),
        }
        scores = segment["heads"]["fraud"] | segment["heads"]["paid"]
        assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-5)
        assert segment["rows"] == len(rows) and not segment["worse"]
        alone = json.loads(command("evaluate", run.path, write(rows, path), "--json")[1])["headlines"]
        line, same = (
            next(h for h in lines if h["metric"] == "roc_auc") for lines in (segment["headlines"], alone)
        )
        assert (line["low"], line["high"]) == pytest.approx((same["low"], same["high"]), abs=2e-3)


def write(rows, beside):
    rows.to_csv(path := beside.with_name("segment.csv"), index=False)
    return path


def test_only_the_segment_that_is_really_worse_gets_a_note(run, later, command):
    by = run.model.evaluate(later[0], by="region")["by"]
    assert {(value, w["metric"]) for value, segment in by.items() for w in segment["worse"]} == {
        ("east", metric) for metric in ("roc_auc", "recall", "rmse")
    }
    out = command("evaluate", run.path, later[1], "--by", "region", "--by", "desk")[1]
    assert 'Where region, desk is "east, a", it is worse for paid: RMSE' in out
    page = (run.path / "report.html").read_text()
    assert "Where region is &#34;east&#34;, it is worse for fraud" in page and "Top share of rows" in page


@pytest.mark.parametrize(("column", "message"), [("regoin", 'Did you mean "region"'), ("x", "1,000 values")])
def test_a_column_that_cannot_be_segments_is_refused(run, later, command, column, message):
    code, _, notices = command("evaluate", run.path, later[1], "--by", column)
    assert code == 2 and message in notices


def test_strict_comparison_passes_only_a_last_run_that_is_better(run, later, command, tmp_path):
    blind = train(claims(300, 0), tmp_path / "blind", inputs=["region", "desk"], valid=claims(100, 2))
    with pytest.raises(PacelineError, match="folds=5"):
        blind.out_of_fold()
    pairs = [(blind, run), (run, blind), (run, run)]
    codes = [command("compare", a.path, b.path, "--on", later[1], "--strict")[0] for a, b in pairs]
    assert codes == [0, 3, 3]
