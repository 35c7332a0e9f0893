"""Files that would train a wrong model without a word, as `check` and `train` see them."""

import itertools
import json
import shlex

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests import samples

PARTS = ["billing", "bug", "login", "mail"]
SETS = [list(subset) for size in (1, 2) for subset in itertools.combinations(PARTS, size)] * 6
TEXTS = [row["body"] for row in samples.tickets(len(SETS))]


@pytest.fixture
def check(tmp_path, command, monkeypatch):
    """The report on some columns, with its warnings by their codes, and all its notices under "said"."""
    monkeypatch.chdir(tmp_path)

    def check(source, *arguments, target="y"):
        if isinstance(source, dict):
            rows = [dict(zip(source, row, strict=True)) for row in zip(*source.values(), strict=True)]
            source = samples.write_csv("data.csv", rows)
        code, out, said = command("check", source, "--target", target, "--json", *arguments)
        assert code == 0, said
        report = json.loads(out)
        return report | {
            "said": said,
            "warnings": {warning["code"]: warning["message"] for warning in report["warnings"]},
        }

    return check


@pytest.mark.parametrize(
    "spell",
    [
        "#".join,
        lambda labels: json.dumps({"choices": labels}) if len(labels) > 1 else labels[0],
        lambda labels: json.dumps(labels) if len(labels) > 1 else labels[0],
        lambda labels: [int(part in labels) for part in PARTS],
        lambda labels: np.array([part in labels for part in PARTS], float),
    ],
)
def test_several_labels_in_a_cell_as_tools_write_them(check, spell):
    column = check({"text": TEXTS, "y": map(spell, SETS)})["columns"]["y"]
    assert (column["type"], list(column["values"].values())) == ("multilabel", [24] * 4)


@pytest.mark.parametrize("kind", [int, float, bool])
def test_typed_flags_for_each_label(check, kind):
    flags = [[kind(part in labels) for part in PARTS] for labels in SETS]
    parquet.write_table(pa.table({"text": TEXTS, "y": flags}), "a.parquet")
    np.savez("a.npz", text=TEXTS, y=flags)
    for name in ("a.parquet", "a.npz"):
        assert check(name)["columns"]["y"]["values"] == dict.fromkeys("0123", 24)


@pytest.mark.parametrize("mark", ["+", " ", " / "])
def test_combined_labels_name_settings_that_split_them(check, mark):
    columns = {"text": TEXTS, "y": [mark.join(labels) for labels in SETS]}
    settings = shlex.split(check(columns)["warnings"]["combined-labels"].partition(", set ")[2])
    assert check(columns, *settings)["columns"]["y"]["values"] == dict.fromkeys(PARTS, 24)


def test_label_studios_own_columns_are_no_inputs(check):
    metadata = {name: [i * 7 % 13 for i in range(60)] for name in ("annotation_id", "annotator", "lead_time")}
    columns = check(metadata | {"text": TEXTS, "y": ["a", "b"] * 30})["columns"]
    assert [name for name in columns if not columns[name]["unusable"]] == ["text", "y"]


@pytest.mark.parametrize(
    ("labels", "classes", "is_warned"),
    [
        ([0, 1, 2, -1], 3, False),
        ([0, 1, -100], 2, False),
        ([0, 1, "NA"], 2, False),
        ([-1, 1], 2, False),
        ([-2, -1, 0, 1, 2], 5, False),
        ([-1, 0, 1], 3, True),
        (["a", "b", "unlabeled"], 3, True),
    ],
)
def test_a_mark_for_no_label_is_no_class_or_gets_a_warning(check, labels, classes, is_warned):
    report = check({"text": TEXTS, "y": labels * (60 // len(labels))})
    assert len(report["columns"]["y"]["values"]) == classes
    assert ("no-label-mark" in report["warnings"]) == is_warned
    assert ('taken for "no label"' in report["said"]) == (classes < len(labels))


def test_a_test_file_of_minus_ones_is_not_scored(check, command):
    samples.write_csv("train.csv", [{"x": i, "y": i % 3} for i in range(0, 90, 2)])
    samples.write_csv("test.csv", [{"x": i, "y": -1} for i in range(5)])
    code, config, said = command("init", ".", "--input", "x", "--target", "y")
    assert code == 0 and "has no labels" in said and "test.csv" not in config


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("", [i * 7919 % 40_000 for i in range(60)], None),
        ("", [f"car {chr(97 + i % 26)}{chr(97 + i // 26)}" for i in range(60)], None),
        ("", [f"2024-{1 + i % 12:02}-{1 + i // 12:02}" for i in range(60)], "date"),
        ("took", [f"{i % 3:02}:{i:02}:07" for i in range(60)], "number"),
        ("clock", [f"{i % 24:02}:{i:02}" for i in range(60)], "number"),
        ("shift", ["06:00", "14:00", "22:00"] * 20, "category"),
        ("app_version", [f"{1 + i % 3}.{1 + i % 4}.{10 + i % 5}" for i in range(30)] * 2, "category"),
        ("season", [f"{2000 + i}-{i + 1:02}" for i in range(15)] * 4, "category"),
    ],
)
def test_what_a_column_only_looks_like(check, name, cells, kind):
    column = check({name: cells, "text": TEXTS, "y": ["a", "b"] * 30})["columns"][name or "column_1"]
    assert (None if column["unusable"] else column["type"]) == kind


def test_an_outlier_among_the_targets_is_named_by_line(check):
    values = np.random.default_rng(0).lognormal(size=60).round(3).tolist()
    assert "outlier" not in check({"text": TEXTS, "y": values})["warnings"]
    values[7] = 999999999
    assert "data.csv:9:" in check({"text": TEXTS, "y": values})["warnings"]["outlier"]


@pytest.mark.parametrize(
    ("column", "cell", "settings"),
    [
        ("x", "1e308", []),
        ("y", "1e200", []),
        ("point", "[1, 2, 3]", ["inputs.point.type=vector"]),
        ("y", "77", ["heads.y.type=category", "heads.y.first_label=0", "heads.y.classes=20"]),
    ],
)
def test_check_finds_the_cell_that_train_refuses(check, command, column, cell, settings):
    columns = {"x": [i % 9 / 2 for i in range(40)], "point": ["[1, 2]", "[2, 1]"] * 20, "y": [*range(20)] * 2}
    columns[column][3] = cell
    place = f'data.csv:5: column "{column}"'
    settings = settings or ["heads.y.type=number"]
    assert place in check(columns, *settings)["warnings"]["refused"]
    code, _, said = command("train", "data.csv", "--target", "y", *settings)
    assert code == 2 and place in said


def test_values_that_differ_in_punctuation_are_counted(check):
    kinds = ["men's"] * 25 + ["men’s"] * 3 + ["kids"] * 30 + ["kids."] * 2
    assert "in 5 rows" in check({"kind": kinds, "y": ["a", "b"] * 30})["warnings"]["similar-labels"]


def test_shared_pictures_go_by_content(check, tmp_path):
    samples.write_pictures(tmp_path / "train", each=5)
    samples.write_pictures(tmp_path / "val", each=2, seed=1)
    assert "shared-rows" not in check(".", target="label")["warnings"]
    (tmp_path / "val/red/copy.png").write_bytes((tmp_path / "train/red/3.png").read_bytes())
    assert check(".", target="label")["warnings"]["shared-rows"].startswith("1 of the 7 rows")


@pytest.mark.parametrize("name", ["Sepal.Length", "a.b.c", "a=b"])
def test_an_override_that_cuts_a_columns_name_says_how_to_quote_it(check, command, name):
    check({name: [1, 2, 3] * 20, "y": ["a", "b"] * 30})
    code, _, said = command("check", "data.csv", f"inputs.{name}.type=category")
    (remedy,) = shlex.split(said.rpartition("quotes: ")[2].replace("VALUE", "category"))
    assert code == 2 and check("data.csv", remedy)["columns"][name]["type"] == "category"


@pytest.mark.parametrize("arguments", [["--target", "y"], ["--language"]])
def test_an_unknown_metric_is_refused_before_training(check, command, tmp_path, arguments):
    check({"text": TEXTS, "y": ["a", "b"] * 30})
    code, _, said = command("train", "data.csv", *arguments, "evaluate.metric=los", "--out", "run")
    assert code == 2 and 'Did you mean "loss"?' in said and not (tmp_path / "run/run.json").exists()
