"""Each piece of advice comes when it should, and its command runs."""

import json
import shlex

import numpy as np
import pytest

from paceline.report.figures import format_with_margin
from tests import samples
from tests.rows.test_blend import table

RANDOM = np.random.default_rng(0)
A, B, NOISE = RANDOM.normal(size=(3, 600)).round(3)
SOUND = np.where(A + B + NOISE > 0, "yes", "no")
RARE = np.where(RANDOM.random(600) < 1 / (1 + np.exp(2.6 - 0.8 * A)), "yes", "no")
WORDS = [" ".join(f"w{n}" for n in word_ids) for word_ids in RANDOM.integers(0, 300, (600, 6))]
ALONE = ["--valid", "0.3", "blend.members=[network]", "evaluate.every=1 epoch"]
CASES = {
    None: (table(a=A, b=B, y=SOUND), []),
    "leak": (table(a=A, b=B, done=SOUND == "yes", y=SOUND), []),
    "ordered-in-time": (
        table(day=(np.datetime64("2020-01-01") + np.arange(600)).astype(str), a=A, b=B, y=SOUND),
        [],
    ),
    "baseline": (table(a=A, b=B, y=NOISE), []),
    "few-rows": (table(a=A, b=B, y=NOISE)[:80], ["--valid", "0.2"]),
    "threshold": (table(a=A, b=B, y=RARE), []),
    "never-predicted": (table(a=A, b=B, y=np.where(np.arange(600) % 20, SOUND, "maybe")), []),
    "improving": (
        table(a=A, b=B, y=A + B),
        [*ALONE, "train.epochs=4", "train.optimizer.lr=0.002", "train.optimizer.adamw_lr=0.002"],
    ),
    "overfits": (
        table(a=A, b=B, c=RANDOM.integers(0, 150, 600).astype(str), y=A + NOISE),
        [*ALONE, "train.epochs=40", "inputs.c.type=category"],
    ),
}


@pytest.mark.parametrize("code", CASES)
def test_advice_follows_the_evidence_and_its_command_runs(code, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, settings = CASES[code]
    samples.write_csv("my rows.csv", rows)
    train = ("train", "my rows.csv", "--target", "y", "--preset", "fast", *settings, "--out", "run")
    advice = json.loads(command(*train, "--json")[1])["advice"]
    assert [item["code"] for item in advice] == [code] * bool(code)
    assert ("What to do next" in command(*train)[1]) == bool(code)
    assert ("found nothing to change" in (tmp_path / "run/report.html").read_text()) == (not code)
    for item in advice:
        words = ["my rows.csv" if word == "FILE" else word for word in shlex.split(item["command"])[1:]]
        result, out, notices = command(*words, "--json")
        assert result == 0, notices
        if code in ("leak", "ordered-in-time"):
            assert not json.loads(out)["advice"]


def test_a_rarer_class_that_is_found_half_of_the_time_gets_a_threshold(tmp_path, command):
    file = samples.write_csv(tmp_path / "rows.csv", table(a=A, y=np.where(A + NOISE > 1, "yes", "no")))
    settings = ("--target", "y", "blend.members=[linear]", "--out", tmp_path / "run", "--json")
    result = json.loads(command("train", file, *settings)[1])
    assert 0.3 < result["valid"]["heads"]["y"]["recall"] < 0.6
    assert [item["code"] for item in result["advice"]] == ["threshold"]


def test_few_rows_of_text_suggest_a_pretrained_encoder(tmp_path, command):
    file = samples.write_csv(
        tmp_path / "rows.csv",
        table(
            text=[
                f"{w} {s} it is" if i % 2 else f"{w} so it is"
                for i, (w, s) in enumerate(zip(WORDS, SOUND, strict=True))
            ],
            y=SOUND,
        )[:400],
    )
    advice = json.loads(
        command("train", file, "--target", "y", "--preset", "fast", "--out", tmp_path / "run", "--json")[1]
    )["advice"]
    assert "--pretrained" in {item["code"]: item["command"] for item in advice}["pretrained"]


@pytest.mark.parametrize(
    ("value", "reach", "shown"),
    [
        (0.80512, 0.011, "0.805"),
        (0.80512, 0.06, "0.81"),
        (94_612.3, 3_100, "95,000"),
        (4.31234, None, "4.31"),
        (-1e-5, 0.01, "0.000"),
    ],
)
def test_a_score_has_no_more_digits_than_its_interval_supports(value, reach, shown):
    assert format_with_margin(value, reach) == shown
