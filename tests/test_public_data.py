"""Whole runs on public data sets. The benchmarks hold the longer ones."""

import csv
import io
import json
import shutil

import pytest


@pytest.fixture
def train(command, shared_data, tmp_path):
    def call(source, *arguments):
        code, out, notices = command(
            "train", shared_data / source, *arguments, "--out", tmp_path / "run", "--json"
        )
        assert code == 0, notices
        return json.loads(out)

    return call


def test_trec_is_learnt_and_predicted_from_a_copied_model(train, shared_data, tmp_path, command):
    test = shared_data / "trec/test.csv"
    flags = "--target", "coarse", "--target", "fine", "--preset", "fast", "--test", test
    heads = train("trec/train.csv", *flags)["test"]["heads"]
    assert heads["coarse"]["accuracy"] >= 0.88 and heads["fine"]["accuracy"] >= 0.78

    rows = list(csv.DictReader(test.read_text().splitlines()))
    with (tmp_path / "new.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["question"], *([row["question"]] for row in rows)])
    shutil.move(tmp_path / "run/model", tmp_path / "elsewhere")
    predicted = csv.DictReader(
        io.StringIO(command("predict", tmp_path / "elsewhere", tmp_path / "new.csv")[1])
    )
    hits = sum(row["fine"] == answer["fine_predicted"] for row, answer in zip(rows, predicted, strict=True))
    assert hits / 500 == heads["fine"]["accuracy"]


def test_adult_is_learnt(train, shared_data):
    run = train(
        "adult/train.csv", "--target", "income", "--preset", "fast", "--test", shared_data / "adult/test.csv"
    )
    assert run["test"]["rows"] == 16_281 and run["test"]["heads"]["income"]["accuracy"] >= 0.855


def test_every_token_of_the_penn_treebanks_test_file_counts(train, shared_data, tmp_path, command):
    train(
        "ptb/ptb.train.txt",
        "--recipe",
        "zaremba-small",
        "--valid",
        "0",
        "train.steps=1",
        "language.model.hidden=8",
    )
    scores = json.loads(command("evaluate", tmp_path / "run", shared_data / "ptb/ptb.test.txt", "--json")[1])
    assert scores["tokens"] == 82_430


@pytest.mark.parametrize(
    ("source", "target", "metric", "least"),
    [
        ("as-published/spam.csv", "v1", "accuracy", 0.95),
        ("as-published/imdb_labelled.txt", "column_2", "accuracy", 0.7),
        ("as-published/cooking.stackexchange.txt", "labels", "micro_f1", 0.1),
        ("as-published/adult.test.gz", "column_15", "accuracy", 0.82),
        ("as-published/waimai_10k.csv", "label", "accuracy", 0.83),
        ("as-published/titanic-train.csv", "Survived", "accuracy", 0.72),
        ("tfrecord/mnist.tfrecord.gz", "image_class", "accuracy", 0.85),
        ("tfrecord/penguin-train.tfrecord.gz", "species", "accuracy", 0.9),
    ],
)
def test_published_files_train_with_no_reading_flags(train, source, target, metric, least):
    run = train(source, "--target", target, "--preset", "fast", "train.steps=80")
    assert run["valid"]["heads"][target][metric] >= least
