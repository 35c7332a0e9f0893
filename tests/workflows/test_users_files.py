"""Paceline deletes and replaces only the files that it wrote."""

import shutil

import pytest

import paceline
from paceline import PacelineError
from paceline.run.folder import RUN_FILES, RunFolder, require_outside
from tests import samples

NOTES = ("NOTES.md", "model/card.md", "members/mine.safetensors", "tensorboard/mine", "checkpoints/kept/a")


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """A finished search of one trial, in folds, with a function that goes on with it."""
    folder = tmp_path_factory.mktemp("search")
    config = {
        "data": {"train": samples.write_csv(folder / "train.csv", samples.tickets(60))},
        "inputs": ["size", "plan"],
        "heads": ["hours"],
        "preset": "fast",
        "machine": {"threads": 1},
        "blend": {"members": ["network", "linear"], "linear": {"penalty": 1e4}},
        "train": {"steps": 1},
        "search": {"blend.linear.penalty": [0.1]},
    }
    paceline.tune(config, out=folder / "tuned", trials=1)
    return folder, lambda out: paceline.tune(config, out=out, trials=2)


def test_a_new_winner_replaces_the_old_one_and_leaves_the_users_files(search, tmp_path):
    folder, go_on = search
    tuned = shutil.copytree(folder / "tuned", tmp_path / "tuned")
    (step,) = (tuned / "best/checkpoints").iterdir()
    notes = [*(tuned / "best" / name for name in NOTES), step / "why.txt", tuned / "trial/todo.txt"]
    for note in notes:
        note.parent.mkdir(exist_ok=True)
        note.write_text("mine")
    result = go_on(tuned)
    assert [note.read_text() for note in notes] == ["mine"] * len(notes)
    assert result["winner"] == 1 and result["valid"]["heads"]["hours"]["r2"] > 0.9
    assert paceline.load(tuned / "best").evaluate(folder / "train.csv")["heads"]["hours"]["r2"] > 0.9
    assert [path.name for path in (tuned / "trial").iterdir()] == ["todo.txt"]


def test_every_file_of_a_run_is_declared_and_can_be_cleared(search, ticket_run, tmp_path):
    for number, run in enumerate([search[0] / "tuned/best", ticket_run]):
        assert {path.name for path in run.iterdir()} <= RUN_FILES
        RunFolder(str(copy := shutil.copytree(run, tmp_path / str(number)))).clear()
        assert not copy.exists(), list(copy.rglob("*"))


def test_a_new_run_refuses_a_folder_that_has_any_of_its_names(search, tmp_path):
    for name in RUN_FILES:
        (out := tmp_path / f"has {name}").mkdir()
        (out / name).write_text("mine")
        with pytest.raises(PacelineError):
            paceline.train(search[0] / "train.csv", target="hours", inputs=["size"], out=out)
        assert {path.name: path.read_text() for path in out.iterdir()} == {name: "mine"}


def test_no_output_takes_the_place_of_a_file_of_any_run(search, command, tmp_path):
    tuned, data = shutil.copytree(search[0] / "tuned", tmp_path / "tuned"), search[0] / "train.csv"
    model = shutil.copytree(tuned / "best/model", tmp_path / "model")
    names = [f"{run}/{name}" for run in ("best", "default") for name in RUN_FILES]
    for output in (*(tuned / name for name in names), tuned / "tune.json", model / "columns.json"):
        with pytest.raises(PacelineError, match="belongs to the model"):
            require_outside(str(output))
    assert command("predict", tuned / "best", data, "-o", tuned / "default/doubts.json")[0] == 2
    assert command("report", tuned / "best", "-o", tuned / "default/report.html")[0] == 2
    assert command("speed", data, "--target", "hours", "--trace", tuned / "best/result.json")[0] == 2
    assert command("predict", tuned / "best", data, "-o", tuned / "best/predictions.csv")[0] == 0


def test_the_demo_replaces_no_file(command, tmp_path):
    (tmp_path / "lines.txt").write_text("mine")
    code, _, said = command("demo", "--out", tmp_path)
    assert code == 2 and "lines.txt" in said
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"lines.txt": "mine"}
