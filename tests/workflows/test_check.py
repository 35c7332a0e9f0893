import json

import pytest

from paceline.config import loading
from paceline.errors import PacelineError
from paceline.families import get_family


def check(path, targets=(), head=0):
    return get_family("rows").check(
        loading.load({"data": {"train": str(path)}, "heads": list(targets)}), head
    )


def test_report_covers_each_split_of_a_folder(tmp_path):
    (tmp_path / "train.csv").write_text("size,Team\n1.50,a\nNA,b\n2,a\n")
    (tmp_path / "test.tsv").write_text("team\tsize\nc\t2\n")
    report = json.loads(json.dumps(check(tmp_path, targets=["team"], head=1)))
    assert (report["rows"], report["skipped"], report["test"]["rows"]) == (3, 0, 1)
    assert report["head"] == [{"size": "1.50", "Team": "a"}]
    assert (report["columns"]["size"]["type"], report["columns"]["size"]["missing"]) == ("number", 1)
    assert report["columns"]["Team"]["values"] == {"a": 2, "b": 1}
    assert {warning["code"] for warning in report["warnings"]} == {
        "tiny-classes",
        "shared-rows",
        "unseen-classes",
        "refused",
    }
    assert len(list(tmp_path.iterdir())) == 2


def test_misspelt_target_gets_a_suggestion(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\nx,a\n")
    with pytest.raises(PacelineError, match='Did you mean "label"'):
        check(tmp_path / "a.csv", targets=["lable"])


@pytest.mark.parametrize(
    ("name", "rows", "target", "classes", "some"),
    [
        ("spam.csv", 5572, "v1", 2, {"ham": 4825, "spam": 747}),
        ("imdb_labelled.txt", 1000, "column_2", 2, {"0": 500, "1": 500}),
        ("cooking.stackexchange.txt", 15404, "labels", 736, {"baking": 1444}),
        ("adult.test.gz", 16281, "column_15", 2, {"<=50K.": 12435, ">50K.": 3846}),
        ("waimai_10k.csv", 11987, "label", 2, {"0": 7987, "1": 4000}),
        ("titanic-train.csv", 891, "Survived", 2, {"0": 549, "1": 342}),
        ("titanic-test.csv", 418, "Sex", 2, {}),
    ],
)
def test_published_files_need_no_flags(name, rows, target, classes, some, shared_data):
    report = check(shared_data / "as-published" / name, targets=[target])
    values = report["columns"][target]["values"]
    assert (report["rows"], report["skipped"], len(values)) == (rows, 0, classes)
    assert some.items() <= values.items()


def test_csv_spectrum_matches_its_json(shared_data):
    paths = sorted((shared_data / "csv-spectrum" / "csvs").iterdir())
    assert len(paths) == 11
    for path in paths:
        expected = json.loads((shared_data / "csv-spectrum" / "json" / f"{path.stem}.json").read_bytes())
        assert check(path, head=10)["head"] == expected, path.name
