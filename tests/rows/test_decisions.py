"""From a score to a decision: thresholds, intervals, reasons and wrong labels, as a user meets them."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
from sklearn import metrics

import paceline
from paceline import PacelineError
from tests import samples
from tests.rows.test_blend import FAST, table, trained
from tests.serving.shipped import assert_same_rows, export_here, serving


def customers(rows, seed):
    """`left` is rare and follows `a`. `spent` is 10 a + 5 b + a plan's fee, and noisier for "pro"."""
    random = np.random.default_rng(seed)
    a, b, noise = random.normal(size=(3, rows)).round(3)
    plan = random.choice(["free", "pro"], rows)
    spent = (
        100 + 10 * a + 5 * b + 8 * (plan == "pro") + random.normal(size=rows) * np.where(plan == "pro", 4, 1)
    )
    left = np.where(random.random(rows) < 1 / (1 + np.exp(3 - 1.3 * a)), "Yes", "No")
    return table(
        a=a, b=b, noise=noise, plan=plan, left=left, spent=spent.round(2), w=random.integers(0, 5, rows)
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decisions")
    trained(customers(3000, 0), folder, ["left", "spent"], data={"exclude": ["w"]})
    samples.write_csv(folder / "test.csv", customers(3000, 1))
    return folder / "run"


def column(rows, name, kind=float):
    return np.array([row[name] for row in rows]).astype(kind)


def test_the_scores_equal_scikit_learns_with_weights(tmp_path):
    heads = {"left": {"threshold": 0.2}, "spent": {}}
    trained(customers(400, 0), tmp_path, heads, data={"weight": "w"})
    model, rows = paceline.load(tmp_path / "run"), customers(500, 1)
    scores, predicted = model.evaluate(rows, batch_size=64)["heads"], model.predict(rows, probabilities=True)
    weights, truth = {"sample_weight": column(rows, "w")}, column(rows, "left", str) == "Yes"
    chances, flagged = (
        column(predicted, "left_probability_Yes"),
        column(predicted, "left_predicted", str) == "Yes",
    )
    assert "w" not in json.loads((tmp_path / "run/run.json").read_bytes())["settings"]["inputs"]
    assert (flagged == (chances >= 0.2)).all() and flagged.any()
    by_chance = {
        "loss": metrics.log_loss,
        "roc_auc": metrics.roc_auc_score,
        "average_precision": metrics.average_precision_score,
    }
    by_choice = {
        "accuracy": metrics.accuracy_score,
        "precision": metrics.precision_score,
        "recall": metrics.recall_score,
        "f1": metrics.f1_score,
    }
    for oracles, values in ((by_chance, chances), (by_choice, flagged)):
        for name, oracle in oracles.items():
            assert scores["left"][name] == pytest.approx(oracle(truth, values, **weights), abs=1e-5), name
    spent = column(rows, "spent"), column(predicted, "spent_predicted")
    by_number = {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }
    for name, oracle in by_number.items():
        assert scores["spent"][name] == pytest.approx(oracle(*spent, **weights), rel=1e-5)


def test_weights_decide_which_rows_are_learnt_from(tmp_path):
    x = np.random.default_rng(0).normal(size=400).round(3)
    is_heavy = np.arange(400) % 4 == 0
    trained(
        table(x=x, y=np.where(is_heavy, x, -x), w=np.where(is_heavy, 100, 1)), tmp_path, data={"weight": "w"}
    )
    assert paceline.load(tmp_path / "run").predict([{"x": 1.0}])[0]["y_predicted"] == pytest.approx(
        1, abs=0.25
    )


@pytest.mark.parametrize(
    ("settings", "score", "least"),
    [
        ({"threshold": "recall>=0.8"}, "recall", 0.8),
        ({"threshold": "precision >= 30%"}, "precision", 0.3),
        ({"threshold": "precision>=0.97", "positive": "No"}, "precision", 0.97),
    ],
)
def test_a_threshold_chosen_after_training_holds_on_new_rows(run, settings, score, least):
    model = paceline.load(run, overrides={f"heads.left.{key}": value for key, value in settings.items()})
    scores = model.evaluate(run.parent / "test.csv")["heads"]["left"]
    assert least - 0.005 <= scores[score] <= least + (1 - least) * 0.7


def test_the_f1_threshold_beats_one_half_and_an_unreachable_one_is_told(run, command):
    test = run.parent / "test.csv"
    plain, tuned = (
        json.loads(command("evaluate", run, test, "--json", *overrides)[1])["heads"]["left"]
        for overrides in ([], ["heads.left.threshold=f1"])
    )
    assert tuned["f1"] > plain["f1"] + 0.1 and tuned["threshold"] < 0.4 and "threshold" not in plain
    counts = json.loads((run / "model/model.json").read_bytes())
    counts["fitted"]["counts"]["left"] = [[-1, 0, 1], [0, 50, 100], [0, 5, 30]]
    shutil.copytree(run / "model", other := run.parent / "weak")
    (other / "model.json").write_text(json.dumps(counts))
    assert (
        "no threshold gives a precision of 0.9"
        in command("evaluate", other, test, "heads.left.threshold=precision>=0.9")[2]
    )


def test_intervals_cover_their_level_and_are_wider_where_the_noise_is(run):
    for level in (0.5, 0.9):
        rows = paceline.load(run).predict(run.parent / "test.csv", interval=level)
        low, high, is_pro = (
            column(rows, "spent_low"),
            column(rows, "spent_high"),
            column(rows, "plan", str) == "pro",
        )
        covered = (low <= column(rows, "spent")) & (column(rows, "spent") <= high)
        assert covered.mean() == pytest.approx(level, abs=0.04)
        assert covered[is_pro].mean() == pytest.approx(level, abs=0.07)
        assert (high - low)[is_pro].mean() > 2 * (high - low)[~is_pro].mean()


def test_noise_ranks_last_and_effects_follow_the_rule(run, command):
    for file in ([], [run.parent / "test.csv"]):
        heads = json.loads(command("explain", run, *file, "--json")[1])["heads"]
        assert list(heads["spent"]["importance"]) == ["a", "b", "plan", "noise"]
        assert next(iter(heads["left"]["importance"])) == "a"
        effect = heads["spent"]["effects"]["a"]
        assert np.polyfit(np.array(effect["values"], float), effect["predictions"], 1)[0] == pytest.approx(
            10, abs=1
        )
        assert heads["left"]["effects"]["a"]["chance_of"] == "Yes"
    assert 'probability of "Yes"' in command("explain", run)[1]
    page = (run / "report.html").read_text()
    assert all(
        part in page for part in ("importance", "ROC curve", "recall&gt;=0.8", "Most confident errors")
    )


def test_a_rows_first_reason_is_the_largest_term_of_the_rule(run):
    rows = paceline.load(run).predict(customers(400, 2), explain=True)
    terms = np.stack(
        [10 * column(rows, "a"), 5 * column(rows, "b"), np.where(column(rows, "plan", str) == "pro", 4, -4)]
    )
    firsts = [re.match(r"(\w+)=(\S+) \((\S+)\)", row["spent_reasons"]).groups() for row in rows]
    largest = np.abs(terms).argmax(0)
    is_right = np.array([name for name, _, _ in firsts]) == np.array(["a", "b", "plan"])[largest]
    assert is_right.mean() >= 0.95
    moves = np.array([float(move) for _, _, move in firsts])
    assert np.abs(moves - terms[largest, np.arange(400)])[is_right].mean() < 1
    assert all(
        row[name] == type(row[name])(value) for row, (name, value, _) in zip(rows, firsts, strict=True)
    )
    assert re.match(r"a=\S+ \(\+\d\.\d\d Yes\)", max(rows, key=lambda row: row["a"])["left_reasons"])


def test_run_export_and_server_decide_alike(run, tmp_path):
    rows, rule = customers(40, 3), "heads.left.threshold=recall>=0.8"
    asked = {"explain": True, "probabilities": True, "interval": 0.8}
    expected = paceline.load(run, overrides=[rule]).predict(rows, **asked)
    export_here(run, tmp_path / "export", overrides=[rule])
    assert_same_rows(paceline.load(tmp_path / "export").predict(rows, **asked), expected)
    with serving(paceline.load(tmp_path / "export")) as client:
        assert_same_rows(
            client.post("/predict", json={"rows": rows, **asked}).json()["predictions"], expected
        )
        refused = client.post("/predict", json={"rows": rows, "interval": 0.99999})
        assert (refused.status_code, refused.json()["field"]) == (422, "interval")


def test_the_command_gives_what_python_does(run, tmp_path, command):
    rows, rule = customers(40, 3), "heads.left.threshold=recall>=0.8"
    expected = paceline.load(run, overrides=[rule]).predict(
        rows, explain=True, probabilities=True, interval=0.8
    )
    out = command(
        "predict",
        run,
        samples.write_csv(tmp_path / "new.csv", rows),
        rule,
        "--probabilities",
        "--interval",
        0.8,
        "--explain",
        "--json",
    )[1]
    added = [
        {k: v for k, v in row.items() if k.startswith(("left_", "spent_"))}
        for row in (*expected, *json.loads(out)["predictions"])
    ]
    assert_same_rows(added[40:], added[:40])


def test_key_words_are_those_that_tell_the_class_even_in_a_long_text(tmp_path):
    trained([{"body": row["body"], "y": row["topic"]} for row in samples.tickets(200)], tmp_path)
    filler = " ".join(f"w{i} please" for i in range(500))
    texts = ["Please help, my PASSWORD is not today", f"{filler} refund {filler}", "", "?!"]
    found = [
        row["body_key_words"]
        for row in paceline.load(tmp_path / "run").predict([{"body": t} for t in texts], explain=True)
    ]
    assert [reason.partition(" (")[0] for reason in found] == ["password", "refund", "", ""]


@pytest.mark.parametrize("split", [{}, {"valid": 0.2}])
def test_audit_lists_flipped_labels_first(split, tmp_path, command):
    rows = [{"body": row["body"], "y": row["topic"]} for row in samples.tickets(240)]
    for row in rows[5::20]:
        row["y"] = "login"
    trained(rows, tmp_path, data=split)
    code, _, notices = command("audit", tmp_path / "run", "-o", tmp_path / "doubts.csv")
    assert code == 0 and ("repeated in 5 folds" in notices) == bool(split)
    listed = list(csv.DictReader((tmp_path / "doubts.csv").read_text().splitlines()))
    assert list(listed[0]) == ["body", "place", "head", "truth", "predicted", "confidence"]
    assert {int(row["place"].rpartition(":")[2]) - 2 for row in listed[:12]} == set(range(5, 240, 20))
    assert {(row["truth"], row["predicted"]) for row in listed[:12]} == {("login", "refund")}
    assert command("audit", tmp_path / "run", "-o", tmp_path / "train.csv")[0] == 2
    samples.write_csv(tmp_path / "train.csv", rows[1:])
    assert "has changed since" in command("audit", tmp_path / "run")[2]


def test_a_warm_start_is_audited_by_models_that_never_saw_its_rows(tmp_path, command):
    rows = [{"body": row["body"], "y": row["topic"]} for row in samples.tickets(240)]
    for row in rows[5::20]:
        row["y"] = "login"
    for name in ("source", "warm"):
        (tmp_path / name).mkdir()
    trained(rows[:160], tmp_path / "source")
    trained(rows, tmp_path / "warm", start_from={"run": str(tmp_path / "source" / "run")})
    code, listed, notices = command("audit", tmp_path / "warm" / "run")
    assert code == 0 and "from scratch" in notices
    places = [row["place"] for row in csv.DictReader(listed.splitlines())]
    assert {int(place.rpartition(":")[2]) - 2 for place in places[:12]} == set(range(5, 240, 20))


def test_groups_stop_a_score_that_rests_on_who_it_is(tmp_path, command):
    random = np.random.default_rng(0)
    who = random.permutation(np.repeat(np.arange(300), 6))
    marks, labels = random.normal(size=(2, 300)).round(3), random.choice(["a", "b"], 300)
    file = samples.write_csv(
        tmp_path / "visits.csv",
        table(
            person=[f"p{i}" for i in who],
            u=marks[0, who],
            v=marks[1, who],
            day=random.integers(0, 99, 1800),
            y=labels[who],
        ),
    )
    train = ("train", file, "--target", "y", "--preset", "fast", "--json", "--out")
    _, out, notices = command(*train, tmp_path / "random")
    assert json.loads(out)["valid"]["heads"]["y"]["roc_auc"] > 0.9 and "--group person" in notices
    assert "--group person" in command("check", file, "--target", "y")[1]
    _, out, notices = command(*train, tmp_path / "grouped", "--group", "person")
    assert (
        json.loads(out)["valid"]["heads"]["y"]["roc_auc"] == pytest.approx(0.5, abs=0.09)
        and "--group" not in notices
    )


@pytest.mark.parametrize("split", [{}, {"folds": 3}])
def test_time_validates_on_later_rows_and_then_learns_from_them(split, tmp_path):
    """The rule changes in the last fifth, which nothing before it foretells."""
    days, x = np.arange(500), np.random.default_rng(0).normal(size=500).round(3)
    rows = table(day=(np.datetime64("2020-01-01") + days).astype(str), x=x, y=x + 10 * (days >= 400))
    result = trained(rows[::-1], tmp_path, data={"time": "day"} | split)
    assert result.valid["rows"] == (375 if split else 100) and result.valid["heads"]["y"]["rmse"] > 4
    later = [{"day": f"{year}-05-20", "x": 0} for year in (2021, 2025, 2053)]  # weekdays repeat
    soon, late, later = column(paceline.load(tmp_path / "run").predict(later), "y_predicted")
    assert soon == pytest.approx(10, abs=2.5) and late == pytest.approx(later, abs=0.5) and 8 < late < 16


@pytest.mark.parametrize(
    ("arguments", "change", "message"),
    [
        (
            ["--target", "topic", "heads.topic.threshold=0.3"],
            {},
            'is for two classes, and "topic" has 4 classes',
        ),
        (["--target", "team", "heads.team.positive=biling"], {}, 'Did you mean "billing"'),
        (["--target", "team", "heads.team.threshold=recall"], {}, "needs quotes in a shell"),
        (["--target", "team", "heads.team.threshold=1.5"], {}, "between 0 and 1"),
        (
            ["--target", "team", "heads.team.threshold=f1", "--valid", "0"],
            {},
            "chosen on held-out predictions",
        ),
        (["--target", "team", "--weight", "size"], {"size": -2}, r"train.csv:9: .* cannot be negative"),
        (["--target", "team", "--time", "opened"], {"opened": ""}, r'train.csv:9: column "opened" is empty'),
        (["--target", "topic", "--group", "plan"], {}, "has one value in 5.% of the rows"),
        (["--target", "team", "--exclude", "sise"], {}, 'Did you mean "size"'),
        (["--target", "team", "--weight", "team"], {}, "also named as a target"),
        (["--language", "--folds", "3"], {}, '"data.folds" is for rows'),
    ],
)
def test_bad_settings_are_refused_before_a_step(arguments, change, message, tmp_path, command):
    rows = samples.tickets(60)
    rows[7] |= change
    code, _, notices = command(
        "train", samples.write_csv(tmp_path / "train.csv", rows), *arguments, "--out", tmp_path / "run"
    )
    assert code == 2 and re.search(message, notices) and not (tmp_path / "run/checkpoints").exists()


def test_what_a_model_cannot_give_is_refused(tmp_path):
    paceline.train(
        FAST | {"data": {"train": customers(60, 0), "valid": 0.0}, "heads": ["spent"]}, out=tmp_path
    )
    for asked, message in (
        ({"probabilities": True}, "are for classes"),
        ({"interval": 0.9}, "has none stored"),
        ({"interval": 90}, "such as 0.9"),
    ):
        with pytest.raises(PacelineError, match=message):
            paceline.load(tmp_path).predict(customers(2, 1), **asked)
    with pytest.raises(PacelineError, match="a number head, which has no threshold"):
        paceline.load(tmp_path, overrides=["heads.spent.threshold=0.3"])


def test_compare_does_not_prefer_a_model_for_always_saying_no(run, tmp_path, command):
    """It gets more rows right than one that knows more and has a low threshold."""
    rows = customers(1500, 0)
    for name, head, exclude in (("blind", {}, ["a", "spent"]), ("seeing", {"threshold": 0.08}, [])):
        (tmp_path / name).mkdir()
        trained(
            rows,
            tmp_path / name,
            {"left": head},
            data={"exclude": exclude, "test": str(run.parent / "test.csv")},
        )
    runs = [tmp_path / name / "run" for name in ("blind", "seeing")]
    areas = [
        json.loads((directory / "result.json").read_bytes())["test"]["heads"]["left"]["roc_auc"]
        for directory in runs
    ]
    for on in ([], ["--on", run.parent / "test.csv"]):
        result = json.loads(command("compare", *runs, *on, "--json")[1])
        assert result["tests"][0]["gap"] < 0 and result["verdicts"][0]["better"] == str(runs[1])
        more = {test["measure"]: test for test in result["more_tests"]}
        assert (
            more["ROC AUC"]["gap"] == pytest.approx(areas[1] - areas[0], abs=1e-4)
            and more["log loss"]["gap"] < 0
        )
    assert "seeing/run is better than" in command("compare", *runs)[1]
