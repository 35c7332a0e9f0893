"""Rows that all weigh nothing have no scores, and the user is told why."""

import json

from tests import samples


def test_scored_rows_without_weight_get_a_warning_and_no_headline(command, tmp_path):
    rows = [{"day": i, "x": i % 7, "y": i % 7 + i / 50, "w": int(i < 70)} for i in range(100)]
    train, late = (
        samples.write_csv(tmp_path / "a.csv", rows),
        samples.write_csv(tmp_path / "b.csv", rows[70:]),
    )
    flags = ["--target", "y", "--time", "day", "--weight", "w", "--preset", "fast", "train.steps=2"]
    code, _, notices = command("train", train, *flags, "blend.members=[network]", "--out", tmp_path / "run")
    assert code == 0 and 'column "w" is 0 in every row for data.valid' in notices
    code, out, notices = command("evaluate", tmp_path / "run", late, "--json")
    assert code == 0 and 'column "w" is 0 in every row' in notices and json.loads(out)["headlines"] == []
    assert "is 0 in every row" not in command("evaluate", tmp_path / "run", train)[2]
