import pytest

from paceline.config.data import Data
from paceline.data.profile.findings import find_problems, require_trainable
from paceline.data.profile.table import profile_table
from paceline.data.read import open_table
from paceline.errors import PacelineError

DATA = Data(train="-")
ROWS = [
    {"text": f"some words number {i}", "size": i * 37 % 11, "y": ["cat", "dog"][i % 2]} for i in range(60)
]


def findings(rows, **others):
    table = open_table(rows, DATA.read)
    profile = profile_table(table, DATA, targets=["y"])
    inputs = [name for name, column in profile.columns.items() if name != "y" and not column.unusable]
    tables = {split: open_table(rows, DATA.read) for split, rows in others.items()}
    found = find_problems(table, profile, DATA, inputs=inputs, targets=["y"], others=tables)
    return {(finding.code, finding.column): finding.message for finding in found}


def test_sound_data_has_no_findings():
    assert not findings(ROWS)


def test_duplicates_and_conflicts_name_their_rows():
    found = findings([*ROWS, ROWS[2] | {"y": "CAT"}, ROWS[5] | {"y": "cat"}])
    assert set(found) == {("duplicate-rows", None), ("conflicting-labels", "y")}
    assert "row 3 and the list of rows, row 61" in found["duplicate-rows", None]
    assert "row 6 and the list of rows, row 62" in found["conflicting-labels", "y"]


def test_repeats_are_the_same_when_sorted_in_parts(monkeypatch):
    rows = [*ROWS, *ROWS[9:29], *(row | {"y": "eel"} for row in ROWS[20:27])]
    whole = findings(rows)
    assert whole["duplicate-rows", None].startswith("20 rows")
    assert whole["conflicting-labels", "y"].startswith("7 inputs")
    monkeypatch.setattr("paceline.data.profile.findings._SORTED_ROWS", 10)
    assert findings(rows) == whole


def test_useless_and_leaking_columns():
    rows = [
        row | {"id": i, "one": 1, "code": row["y"][0], "score": i % 2 + i / 99} for i, row in enumerate(ROWS)
    ]
    expected = {("id-like", "id"), ("constant", "one"), ("target-leak", "code"), ("target-leak", "score")}
    assert set(findings(rows)) == expected


def test_tiny_classes_missing_labels_and_misfits():
    found = findings([*ROWS, {"text": "a", "size": "n/a yet", "y": "eel"}, {"text": "b", "size": 1}])
    assert set(found) == {("tiny-classes", "y"), ("missing-labels", "y"), ("not-a-number", "size")}
    assert "row 61" in found["not-a-number", "size"]


def test_later_file_with_shared_rows_and_new_classes():
    test = [{"Y": "Cat", "SIZE": 0, "text": ROWS[0]["text"]}, {"Y": "eel", "SIZE": 1, "text": "new"}]
    found = findings(ROWS, test=test)
    assert found["shared-rows", None].startswith("1 of the 2 rows")
    assert '1 class absent from the training data: "eel"' in found["unseen-classes", "y"]


@pytest.mark.parametrize(("labels", "cause"), [(["a", "a "], "single class"), ([None, ""], "empty")])
def test_target_with_nothing_to_learn_is_refused(labels, cause):
    profile = profile_table(open_table([{"y": label} for label in labels], DATA.read), DATA, targets=["y"])
    with pytest.raises(PacelineError, match=cause):
        require_trainable(profile, ["y"])


def test_labels_that_differ_only_in_punctuation_are_pointed_out():
    found = findings([*ROWS, {"text": "a", "size": 1, "y": "cat."}])
    assert '"cat", "cat."' in found["similar-labels", "y"]
