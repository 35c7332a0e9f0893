"""Drift: nothing between rows of one source, and the right column when one breaks."""

import json
import shutil

import numpy as np
import pandas
import pytest

import paceline
from paceline import PacelineError
from tests import samples
from tests.released import shipped
from tests.serving.shipped import SCRIPT, language_run, picture_run

WORDS = [f"word{letter}{other}" for letter in "abcdefgh" for other in "stuvwxyz"]


def orders(rows, seed, start="2023-01-01"):
    """`y` follows `amount` most, then `plan`. `shop` has a long tail, and `refund` is nearly always 0."""
    random = np.random.default_rng(seed)
    frame = pandas.DataFrame(
        {"amount": random.lognormal(3, 0.4, rows).round(3), "noise": random.normal(size=rows)}
    )
    frame["plan"] = random.choice(["free", "pro", "team"], rows, p=[0.6, 0.3, 0.1])
    frame["shop"] = [f"shop-{i}" for i in random.zipf(1.3, rows) % 900]
    frame["refund"] = (random.random(rows) < 0.012) * 1
    frame["day"] = pandas.Timestamp(start) + pandas.to_timedelta(random.integers(0, 300, rows), "D")
    frame["note"] = [" ".join(random.choice(WORDS[:40], 8)) for _ in range(rows)]
    frame["y"] = frame.amount + 4 * (frame.plan == "pro") + random.normal(size=rows) > 24
    return frame


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    frame, overrides = orders(3000, 0), samples.QUIET | {"blend.members": ["linear"]}
    overrides |= {"inputs.note.type": "text", "inputs.shop.type": "category", "inputs.refund.type": "number"}
    out, inputs = tmp_path_factory.mktemp("drift") / "run", list(frame)[:-1]
    return paceline.train(
        frame, target="y", inputs=inputs, preset="fast", folds=2, overrides=overrides, out=out
    )


@pytest.mark.parametrize("rows", [1, 40, 500, 40_000])
def test_later_rows_of_the_same_source_have_no_drift_however_many(run, rows):
    result = run.model.drift(orders(rows, 1, "2024-01-01").drop(columns="y"))
    assert result["rows"] == rows and not result["drifted"] and not result["predictions"]["y"]["drifted"]


def test_the_predicted_sample_of_a_large_sorted_table_stands_for_all_its_rows(tmp_path):
    settings = {"inputs": ["amount", "plan"], "overrides": samples.QUIET | {"blend.members": ["linear"]}}
    model = paceline.train(orders(500, 0), target="y", out=tmp_path, **settings).model
    frame = orders(60_000, 1).sort_values("amount")
    expected = model.probabilities(frame)["y"][:, model.classes["y"].index(True)].mean()
    result = model.drift(frame)
    assert result["rows"] == 60_000 and result["predictions"]["y"]["now"] == pytest.approx(expected, abs=0.01)


def test_a_shift_counts_by_its_size(run):
    frame = orders(20_000, 1)
    small, large = (run.model.drift(frame.assign(noise=frame.noise + shift)) for shift in (0.15, 0.35))
    assert small["columns"]["noise"]["size"] == pytest.approx(0.15, abs=0.06) and not small["drifted"]
    assert large["columns"]["noise"]["size"] == pytest.approx(0.35, abs=0.06) and large["drifted"] == [
        "noise"
    ]


@pytest.mark.parametrize(
    ("column", "change", "said"),
    [
        ("amount", lambda x: None, "100% are missing, against 0% in training"),
        ("amount", lambda x: x * 100, "100% are outside training's range"),
        ("amount", lambda x: x + x.std() / 2, "% are a"),
        ("amount", lambda x: "withheld", "100% are missing"),
        ("refund", lambda x: np.where(np.arange(len(x)) % 40, 0, 500), "2.5% are outside"),
        ("plan", lambda x: x.replace({"free": "basic"}), 'are new to the model, such as "basic"'),
        ("plan", lambda x: x.replace({"free": "pro", "pro": "free"}), 'are "pro", against 30%'),
        ("shop", lambda x: "x" + x, "100% are"),
        ("day", lambda x: pandas.Timestamp("1970-01-01"), "outside training's range of 20"),
        ("note", lambda x: x.str.replace(r"word[ab]\w", "spam", regex=True), 'more of "spam"'),
        ("note", lambda x: x.str[:15], "of length"),
        ("note", lambda x: "", "100% are missing"),
    ],
)
def test_a_broken_column_is_named_alone(run, column, change, said):
    frame = orders(1000, 1)
    result = run.model.drift(frame.assign(**{column: change(frame[column])}))
    assert result["drifted"] == [column]
    assert said in " ".join(shift["message"] for shift in result["columns"][column]["shifts"])


def test_columns_are_ranked_by_reliance_and_drawn(run, command, tmp_path):
    frame = orders(1000, 1)
    frame.assign(noise=None, plan=SCRIPT, amount=frame.amount + 8, note=SCRIPT).to_csv(
        new := tmp_path / "new.csv"
    )
    code, out, _ = command(
        "drift", run.path, new, "--json", "--exclude", "note", "-o", tmp_path / "drift.html"
    )
    result = json.loads(out)
    assert code == 0 and result["drifted"] == ["amount", "plan", "noise"]
    assert result["predictions"]["y"]["drifted"] and result["predictions"]["y"]["now"] > 0.6
    code, out, _ = command("drift", run.path, new, "--strict", "-o", tmp_path / "drift.html")
    page = (tmp_path / "drift.html").read_text()
    assert code == 3 and out.startswith("Drift in 4 of 7 columns and the predictions, over 1,000 rows.")
    assert "100% are missing, against 0% in training" in page and "<script" not in page
    assert command("drift", run.path, new, "--strict", "--reference", new)[0] == 0


def test_the_summaries_spell_out_no_value(run):
    def leaves(value):
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
        return [value] if items is None else [leaf for item in items for leaf in leaves(item)]

    summary, frame = json.loads((run.path / "model/drift.json").read_text()), orders(3000, 0)
    assert not {*leaves(summary["inputs"])} & {
        *frame.amount[frame.amount % 1 > 0],
        *frame.noise,
        *frame.shop,
        *WORDS,
    }
    assert min(summary["inputs"]["shop"]["ids"]) >= 10


def test_darker_images_are_drift():
    model = paceline.load(picture_run())
    images = np.random.default_rng(0).integers(0, 10, (40, 16, 16, 3), np.uint8)
    assert model.drift(list(images))["drifted"] == ["image"]
    assert not model.drift(picture_run().parent / "pictures")["drifted"]


def test_an_earlier_model_is_told_how_to_get_summaries(tmp_path, command):
    folder = shutil.copytree(shipped.HERE / "v0.2.0/blend-export", tmp_path / "old")
    data = folder / shipped.DATA["blend-export"]
    with pytest.raises(PacelineError, match="Name its training file with reference="):
        paceline.load(folder / "model").drift(data)
    samples.write_csv(
        rows := tmp_path / "rows.csv", pandas.read_csv(data).sample(60, replace=True).to_dict("records")
    )
    assert command("drift", folder / "model", rows, "--reference", rows, "--strict")[0] == 0


def test_an_export_can_store_other_summaries(run, command, tmp_path):
    orders(500, 1).assign(plan="team").to_csv(new := tmp_path / "new.csv", index=False)
    assert command("export", run.path, "-o", tmp_path / "export", "--reference", new)[0] == 0
    assert [command("drift", model, new, "--strict")[0] for model in (run.path, tmp_path / "export")] == [
        3,
        0,
    ]


def test_mistakes_get_a_message(run, command, tmp_path):
    orders(50, 1).drop(columns="plan").to_csv(new := tmp_path / "new.csv", index=False)
    for arguments, said in (
        ([run.path, new], 'reads column "plan", which is not here'),
        ([run.path, new, "--exclude", "plna"], 'Did you mean "plan"'),
        ([run.path, new, "-o", new], "ends in .html"),
        ([language_run(), new], "paceline evaluate"),
    ):
        code, _, notices = command("drift", *arguments)
        assert code == 2 and said in notices
