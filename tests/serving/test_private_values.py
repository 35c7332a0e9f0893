"""Values that only a row or two have stay out of what is shared: the server, an export and a tracker."""

import json
import random
import shutil
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy

import paceline
from paceline.config.data import Data
from paceline.data.cells.matching import KnownLabels, hash_labels
from paceline.data.cells.numbers import NumberFormat
from paceline.data.privacy import MIN_SHARED_ROWS
from paceline.rows.columns.imputation import average_rare_values
from paceline.rows.columns.inputs.category import Categories
from paceline.rows.columns.inputs.number import IntegerCategories
from paceline.rows.columns.row_chunk import Cells, ReadContext
from paceline.serving.bodies import Limits
from paceline.serving.rows import RowService
from tests import samples
from tests.callbacks.mlflow_server import NO_TELEMETRY
from tests.released.shipped import HERE as RELEASED
from tests.serving.shipped import assert_same_rows, export_here, serving

ROWS = 150
WORDS = ["quenbyville", "zorblatt", "xylarian"]
"""A category of two rows, a word of two rows, and a word that one row repeats."""
SALARY, STORE, HOURS = 98_765_431, 734_098_127, 73.219
DAY = datetime(1987, 6, 17, tzinfo=UTC)
NUMBERS = [SALARY, STORE, HOURS, DAY.timestamp()]
TEXTS = [*WORDS, *map(str, NUMBERS), f"{SALARY:,}", f"{STORE:,}", f"{DAY:%Y-%m-%d}"]


def marked_rows():
    generator = random.Random(0)
    rows = [
        {name: row[name] for name in ("body", "story", "opened", "team", "hours")}
        | {"town": generator.choice(["paris", "lyon"]), "store": 100 + i % 7}
        | {"salary": generator.randrange(30_001, 90_000, 10)}
        for i, row in enumerate(samples.tickets(ROWS))
    ]
    for row in rows[:2]:
        row |= {"town": "Quenbyville", "store": STORE, "salary": SALARY, "opened": f"{DAY:%Y-%m-%d}"}
        row |= {"body": f"{row['body']} Zorblatt", "story": f"Zorblatt. {row['story']}", "hours": HOURS}
    rows[2]["body"] += " xylarian" * 2 * MIN_SHARED_ROWS
    return rows


def markers_in(content):
    """Those that are there as text in any case, or as the bytes of a number."""
    packed = [
        np.array(number, kind).tobytes()
        for number in NUMBERS
        for kind in (("<f4", "<f8", "<i8") if number == int(number) else ("<f4", "<f8"))
    ]
    return [text for text in TEXTS if text.encode() in content.lower()] + [p for p in packed if p in content]


def markers_under(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return {path.name: found for path in files if (found := markers_in(path.read_bytes()))}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It holds a run on the marked table, the run's export, and MLflow's store."""
    folder = tmp_path_factory.mktemp("marked")
    (folder / "tracker").mkdir()
    words = {"embedding": 4, "hidden": 4, "min_count": 1}
    config = samples.QUIET | {
        "data": {"train": samples.write_csv(folder / "train.csv", marked_rows()), "folds": 2},
        "inputs": {
            "body": {"type": "text", "encoder": {"type": "hybrid", "ngrams": {"width": 4}, "lstm": words}},
            "story": {"type": "document", "encoder": {"type": "hierarchical", **words}},
            "store": {"type": "number", "codes": True},
            **{name: {} for name in ("town", "salary", "opened")},
        },
        "heads": ["team", "hours"],
        "trunk": {"hidden": [4], "members": 1},
        "blend": samples.EVERY_MEMBER,
        "train": {"steps": 4},
        "log": {"tensorboard": False, "mlflow": f"sqlite:///{folder}/tracker/mlflow.db"},
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in NO_TELEMETRY.items():
            patch.setenv(name, value)
        patch.chdir(folder / "tracker")  # where MLflow puts the files that it is sent
        from mlflow import MlflowClient

        MlflowClient(config["log"]["mlflow"])  # it makes the database, which a run would not wait for
        paceline.train(config, out=folder / "run")
    export_here(folder / "run", folder / "export")
    return folder


def test_the_search_finds_markers_where_rows_are_kept(folder):
    assert set(WORDS) <= set(markers_in((folder / "train.csv").read_bytes()))
    assert markers_in(np.array([0.5, SALARY]).tobytes()) and markers_in(
        (folder / "run/report.html").read_bytes()
    )


def test_no_marker_is_in_a_model_or_an_export(folder):
    assert (folder / "export/model.onnx").exists()
    assert markers_under(folder / "export") == markers_under(folder / "run/model") == {}


def test_no_marker_is_in_mlflows_store(folder):
    assert list((folder / "tracker").rglob("config.yaml"))
    assert markers_under(folder / "tracker") == {}


def test_no_marker_can_be_decoded_from_the_draws_for_missing_values(folder):
    layout = paceline.load(folder / "export")._trained.preprocessor
    stored = safetensors.numpy.load_file(folder / "export/imputation.safetensors")["draws/numbers"]
    for name, values in ("salary", [SALARY]), ("opened", [f"{DAY:%Y-%m-%d}"]):
        encoded = layout.inputs[name][0].encode(cells(values))["numbers"][0, 0].astype(stored.dtype)
        assert not (stored == encoded).all(-1).any()


def test_no_rows_number_can_be_decoded_from_the_usual_values(folder):
    layout = paceline.load(folder / "export")._trained.preprocessor
    salaries = cells([row["salary"] for row in marked_rows()])
    scores = layout.inputs["salary"][0].encode(salaries)["numbers"][:, 0, 1]
    assert not np.isin(
        safetensors.numpy.load_file(folder / "export/usual.safetensors")["numbers"], scores
    ).any()


def test_no_marker_is_in_the_servers_pages_or_messages(folder):
    row = marked_rows()[5]
    changes = [
        {"town": "Quenbyvile"},
        {"town": "lyonn"},
        {"salary": 1e12, "store": 1e12, "opened": "1801-01-01"},
        {"salary": "lots", "opened": "soon", "town": ["a"]},
    ]
    with serving(paceline.load(folder / "export")) as client:
        replies = [client.get("/"), client.get("/openapi.json"), client.post("/predict", json={"rows": [{}]})]
        for change in changes:
            asked = {"rows": [row | change], "explain": True, "interval": 0.8, "check": True}
            replies.append(client.post("/predict", json=asked))
        rare, unseen = (
            client.post("/predict", json={"rows": [row | {"town": town}], "check": True}).json()["warnings"]
            for town in ("Quenbyville", "Quenbyvile")
        )
    assert [reply.status_code for reply in replies] == [200, 200, 422, 200, 200, 200, 422]
    assert [markers_in(reply.content) for reply in replies] == [[]] * len(replies)
    assert all("lyon" in reply.text for reply in replies[:2]) and "Did you mean" in replies[4].text
    assert "far outside" in replies[5].text
    assert rare == unseen != []


def test_a_model_still_tells_its_hashed_values_from_unseen_ones(folder):
    row = marked_rows()[0]
    changes = [{}, {"town": "QUENBYVILLE."}, {"town": "Quenbyvile"}, {"body": row["body"] + "t"}]
    rows = [row | change for change in changes]
    predictions = paceline.load(folder / "run").predict(rows)
    known, respelt, *unseen = (row["hours_predicted"] for row in predictions)
    assert known == pytest.approx(respelt) and all(value != pytest.approx(known) for value in unseen)
    assert_same_rows(paceline.load(folder / "export").predict(rows), predictions)


def test_classes_are_listed_only_if_none_is_rare(folder):
    for counts, is_listed in ([MIN_SHARED_ROWS, 100], True), ([MIN_SHARED_ROWS - 1, 100], False):
        model = paceline.load(folder / "export")._trained
        model.preprocessor.heads["team"].counts = counts
        assert ("billing" in json.dumps(RowService(model, Limits(1, 1000)).schemas())) == is_listed


@pytest.mark.parametrize("release", ["v0.1.0", "v0.2.0"])
def test_an_earlier_model_is_served_without_its_values(release):
    """It does not say how many rows had each."""
    with serving(paceline.load(RELEASED / release / "rows-export/model")) as client:
        page, description = client.get("/").text, client.get("/openapi.json").json()
    assert "<option" not in page and "Try an example" not in page
    assert description["components"]["schemas"]["Row"]["properties"]["plan"]["examples"] == []


def test_an_export_of_an_earlier_run_is_hashed_and_predicts_the_same(tmp_path):
    stored = RELEASED / "v0.2.0/rows"
    run = shutil.copytree(stored / "run", tmp_path / "run")
    export_here(run, tmp_path / "export")
    before, after = (
        json.dumps(json.loads((folder / "columns.json").read_text())["inputs"])
        for folder in (run / "model", tmp_path / "export")
    )
    assert all(value in before and value not in after for value in ('"pro"', '"refund"'))
    rows = [*samples.tickets(8), samples.tickets(1)[0] | {"plan": "Pro."}]
    assert_same_rows(paceline.load(tmp_path / "export").predict(rows), paceline.load(run).predict(rows))


def cells(values):
    return Cells("x", pa.array(values), ReadContext(Data(train="")))


@pytest.mark.parametrize("merge", [True, False])
def test_hashed_labels_are_found_as_spelt_ones_are(merge):
    labels = ["yes", "no", "new york", "007", "7.5", "it's", "a-b", "a b", "é"]
    asked = [*labels, "true", "New_York.", "7", "7,5", "it’s", "a_b", "e\u0301", "york", "\ud800"]
    spelt = KnownLabels(labels, merge)
    for start in range(len(labels)):
        hashed = KnownLabels(labels[:start], merge, hash_labels(labels[start:], merge))
        assert [(hashed.find(text), hashed.is_loose_match(text)) for text in asked] == [
            (spelt.find(text), spelt.is_loose_match(text)) for text in asked
        ]


def test_a_value_is_spelt_out_from_the_limit_on():
    codec = Categories.fit(cells(["many"] * MIN_SHARED_ROWS + ["few"] * (MIN_SHARED_ROWS - 1)), 2)
    assert codec.values == codec.json_schema()["examples"] == ["many"]
    assert codec.encode(cells(["many", "few", "new"]))["categories"][:, 0].tolist() == [2, 3, 0]


def test_codes_keep_the_ids_of_their_numeric_order():
    codec = IntegerCategories.fit(cells([9.0, 9, 0, 0, -4, -4, 5]), NumberFormat())
    assert codec.encode(cells([-4, -0.0, 9, 5, None]))["categories"][:, 0].tolist() == [2, 3, 4, 0, 1]


def test_only_rare_numbers_are_averaged():
    sample = np.zeros((40, 3, 3), np.float32)
    sample[:, 0, :2] = (np.arange(40) // 20)[:, None]
    sample[:, 1, :2] = np.arange(40)[:, None]
    sample[2:, 2] = 0.5, 0, 1
    usual = average_rare_values(sample[[0, 25]], sample)
    assert usual[..., 1].tolist() == [[0, 4.5, 0], [1, 24.5, 0]] and usual[:, 2, 2].all()
