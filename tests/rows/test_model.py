import csv
import io
import json
import shutil

import numpy as np
import pandas
import pytest
from rouge_score.rouge_scorer import RougeScorer
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

import paceline
from tests import samples

HEADS = ("topic", "team", "tags", "hours", "title")


@pytest.fixture(scope="module")
def model(ticket_run):
    return paceline.load(ticket_run)


def unlabelled(count):
    return [{k: v for k, v in row.items() if k not in HEADS} for row in samples.tickets(count, seed=5)]


def assert_same_predictions(rows, expected):
    assert len(rows) == len(expected)
    for row, other in zip(rows, expected, strict=True):
        for name in (name for name in other if name.endswith(("_predicted", "_confidence"))):
            value = float(row[name]) if isinstance(other[name], float) else row[name]
            assert value == pytest.approx(other[name], abs=1e-4), name


@pytest.mark.parametrize("batch_size", [1, 7, 1000])
def test_scores_equal_scikit_learns_on_the_predictions(model, batch_size):
    rows = samples.tickets(23, seed=1)
    for row in rows[:5]:  # so that no head is perfect
        row |= {"team": "account", "topic": "card", "tags": "paying"}
    rows[5]["topic"], rows[6]["topic"], rows[7]["hours"], rows[8]["tags"] = "new", "", None, "billing|new"
    scores, frame = (
        model.evaluate(rows, batch_size=batch_size)["heads"],
        pandas.DataFrame(model.predict(rows, top_k=4)),
    )

    topics = frame[frame.topic != ""]
    chances = [
        row[f"topic_top_{k}_confidence"]
        for _, row in topics.iterrows()
        for k in range(1, 5)
        if row[f"topic_top_{k}"] == row.topic
    ]
    billing = np.where(
        frame.team_top_1 == "billing", frame.team_top_1_confidence, frame.team_top_2_confidence
    )
    binarizer = MultiLabelBinarizer().fit([*frame.tags.str.split("|"), *frame.tags_predicted.str.split("|")])
    tags = [binarizer.transform(column.str.split("|")) for column in (frame.tags, frame.tags_predicted)]
    hours = frame.dropna(subset="hours")[["hours", "hours_predicted"]].T.to_numpy()
    rouge = [
        RougeScorer(["rouge1", "rougeL"]).score(*pair)
        for pair in zip(frame.title, frame.title_predicted, strict=True)
    ]
    expected = {
        "topic": {
            "accuracy": metrics.accuracy_score(topics.topic, topics.topic_predicted),
            "macro_f1": metrics.f1_score(topics.topic, topics.topic_predicted, average="macro"),
            "loss": -np.log(chances).mean(),
            "unseen": 1,
        },
        "team": {
            "roc_auc": metrics.roc_auc_score(frame.team == "billing", billing),
            "loss": metrics.log_loss(frame.team == "billing", billing),
        },
        "tags": {f"{kind}_f1": metrics.f1_score(*tags, average=kind) for kind in ("micro", "macro")},
        "hours": {
            "rmse": metrics.root_mean_squared_error(*hours),
            "mae": metrics.mean_absolute_error(*hours),
            "r2": metrics.r2_score(*hours),
        },
        "title": {
            "rouge_1": np.mean([r["rouge1"].fmeasure for r in rouge]),
            "rouge_l": np.mean([r["rougeL"].fmeasure for r in rouge]),
        },
    }
    for head, values in expected.items():
        assert {name: scores[head][name] for name in values} == pytest.approx(values, rel=1e-4), head


def test_the_model_has_learnt_every_head(model):
    scores = model.evaluate(samples.tickets(80, seed=2))["heads"]
    assert (
        scores["topic"]["accuracy"] > 0.9 and scores["tags"]["micro_f1"] > 0.8 and scores["hours"]["r2"] > 0.3
    )


def test_a_row_is_predicted_the_same_alone_and_in_any_batch(model):
    rows = unlabelled(6)
    rows[0] |= {"story": "", "body": "", "size": None, "plan": "unheard of"}
    rows[1] |= {"story": "Card. . ! " + "very " * 300 + "long.\n\n" * 70, "body": "login " * 400}
    assert_same_predictions([model.predict([row])[0] for row in rows], model.predict(rows))


def test_heads_that_determine_each_other_never_disagree(model):
    rows = [row | {"body": "card login", "story": "Refund photo."} for row in unlabelled(40)]
    assert all(
        samples.TOPICS[row["topic_predicted"]][0] == row["team_predicted"] for row in model.predict(rows)
    )


def test_a_head_abstains_below_the_least_confidence(model):
    rows = unlabelled(30)
    middle = np.median([row["topic_confidence"] for row in model.predict(rows)])
    predicted = model.predict(rows, min_confidence=middle)
    assert [row["topic_predicted"] is None for row in predicted] == [
        row["topic_confidence"] < middle for row in predicted
    ]


def test_explanations_quote_the_documents_own_sentences(model):
    story = "Card declined again. Please help now."
    explained = model.predict([unlabelled(1)[0] | {"story": story}], explain=True)[0]["story_key_sentences"]
    pairs = [part.rsplit(" (", 1) for part in explained.split(" | ")]
    assert {sentence for sentence, _ in pairs} == {"Card declined again.", "Please help now."}
    assert sum(float(weight[:-1]) for _, weight in pairs) == pytest.approx(1, abs=0.011)


@pytest.mark.parametrize("form", ["semicolons", "utf-16", "jsonl", "parquet", "xlsx", "shuffled columns"])
def test_a_table_saved_in_another_form_gets_the_same_predictions(model, tmp_path, form):
    rows = unlabelled(12)
    frame, path = (
        pandas.DataFrame(rows),
        tmp_path / f"rows.{form if form in ('jsonl', 'parquet', 'xlsx') else 'csv'}",
    )
    {
        "semicolons": lambda: frame.to_csv(path, sep=";", decimal=",", index=False),
        "utf-16": lambda: frame.to_csv(path, sep="\t", encoding="utf-16", index=False),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        "parquet": lambda: frame.to_parquet(path),
        "xlsx": lambda: frame.to_excel(path, index=False),
        "shuffled columns": lambda: frame.iloc[:, ::-1].rename(columns=str.upper).to_csv(path, index=False),
    }[form]()
    assert_same_predictions(model.predict(path), model.predict(rows))


def test_a_copied_model_folder_predicts_every_row_even_an_unusable_one(ticket_run, tmp_path, command):
    shutil.copytree(ticket_run / "model", tmp_path / "elsewhere")
    rows = [{"id": f"00{i}", **row} for i, row in enumerate(unlabelled(4))]
    rows[2]["size"] = "1e200"
    code, output, notices = command(
        "predict", tmp_path / "elsewhere", samples.write_csv(tmp_path / "new.csv", rows)
    )
    written = list(csv.DictReader(io.StringIO(output)))
    assert code == 0 and [row["id"] for row in written] == ["000", "001", "002", "003"]
    assert [bool(row["topic_predicted"]) for row in written] == [True, True, False, True]
    assert 'new.csv:4: column "size" holds "1e200"' in notices


def test_evaluate_skips_no_row_unless_told_to(ticket_run, tmp_path, command):
    rows = samples.tickets(10)
    rows[3]["hours"] = "soon"
    path = samples.write_csv(tmp_path / "test.csv", rows)
    code, _, message = command("evaluate", ticket_run, path)
    assert code == 2 and 'test.csv:5: column "hours" holds "soon"' in message
    assert (
        json.loads(command("evaluate", ticket_run, path, "data.max_bad_rows=0.2", "--json")[1])["rows"] == 9
    )


def test_labels_that_match_none_from_training_are_an_error(model):
    with pytest.raises(paceline.PacelineError, match='no label in column "team" was in training'):
        model.evaluate([row | {"team": row["team"][:3]} for row in samples.tickets(8)])


def test_a_missing_input_column_is_named(model):
    with pytest.raises(paceline.PacelineError, match='reads column "plan"'):
        model.predict(
            [{name: value for name, value in row.items() if name != "plan"} for row in unlabelled(2)]
        )


def test_the_errors_file_holds_each_mistake(ticket_run, tmp_path, command):
    rows = samples.tickets(12, seed=3)
    rows[4]["topic"] = "profile"
    _, output, _ = command(
        "evaluate",
        ticket_run,
        samples.write_csv(tmp_path / "t.csv", rows),
        "--errors",
        tmp_path / "e.csv",
        "--json",
    )
    mistakes = pandas.read_csv(tmp_path / "e.csv").query("head == 'topic'")
    assert len(mistakes) == round(12 * (1 - json.loads(output)["heads"]["topic"]["accuracy"]))
    assert (rows[4]["body"], "profile", "card") in zip(
        mistakes.body, mistakes.truth, mistakes.predicted, strict=True
    )


def test_a_damaged_model_file_is_named(ticket_run, tmp_path):
    weights = shutil.copytree(ticket_run / "model", tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    with pytest.raises(paceline.PacelineError, match=r"model\.safetensors is damaged"):
        paceline.load(tmp_path / "model")
