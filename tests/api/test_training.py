import dataclasses
import json
import os
import pickle
import pty
import re
import sys
from pathlib import Path

import pandas as pd
import pytest

import paceline
from paceline.api_messages import reword_for_python
from tests import samples
from tests.serving.shipped import SCRIPT, hostile_run, language_run, small_run

BRIEF = {"train.steps": 4, "blend.members": ["network"], "log.every": 2, "machine.threads": 1}


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return pd.DataFrame(samples.tickets(60))[["body", "size", "plan", "team", "hours"]]


def test_a_frame_trains_in_one_line_as_its_file_does_from_the_command(frame, command):
    run = paceline.train(
        frame, target="team", inputs=["body", "size"], valid=0.2, test=frame, overrides=BRIEF
    )
    frame.to_csv("rows.csv", index=False)
    flags = ["--target", "team", "--input", "body", "--input", "size", "--valid", "0.2", "--test", "rows.csv"]
    settings = [f"{key}={json.dumps(value)}" for key, value in BRIEF.items()]
    printed = json.loads(command("train", "rows.csv", *flags, *settings, "--json")[1])
    fields = dataclasses.asdict(run)
    assert fields.keys() == printed.keys() - {"advice", "headlines"}
    assert all(fields[key] == printed[key] for key in ("final_weights_sha256", "valid", "test"))
    assert run.path == Path.cwd() / "runs" / "team"
    assert run.model.predict(frame) == paceline.load(run).predict(frame)
    copy = pickle.loads(pickle.dumps(run))
    assert copy == run and copy.path == run.path


def test_without_out_the_same_call_finds_its_run_and_another_gets_a_new_folder(frame):
    calls = [frame, frame[:50], frame, frame[:50]]
    runs = [paceline.train(rows, target="hours", inputs="size", overrides=BRIEF) for rows in calls]
    assert [(run.path.name, run.resumed_from_step) for run in runs] == [
        *(("hours", 0), ("hours-2", 0)),
        *(("hours", 4), ("hours-2", 4)),
    ]


def test_on_record_gets_the_log_and_cannot_harm_the_run(frame, caplog):
    def meddle(record):
        seen.append(json.dumps(record))
        record["metrics"].clear()
        raise ConnectionError("the tracker is down")

    seen = []
    run = paceline.train(
        frame, target="hours", inputs="size", test=frame[:9], overrides=BRIEF, on_record=meddle
    )
    assert seen == (run.path / "metrics.jsonl").read_text().splitlines() and len(seen) > 3
    assert sum("the tracker is down" in message for message in caplog.messages) == 1


@pytest.mark.parametrize(("progress", "is_drawn"), [(True, True), (False, False)])
def test_a_terminal_gets_a_bar(frame, monkeypatch, progress, is_drawn):
    screen, terminal = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("paceline.callbacks.bars.Status.seconds", 0)
    with open(terminal, "w") as stream, open(screen, "rb", buffering=0) as shown:
        monkeypatch.setattr(sys, "stderr", stream)
        paceline.train(frame, target="hours", inputs="size", overrides=BRIEF, progress=progress)
        os.write(terminal, b"end")
        assert (b"0%" in shown.read(1 << 16)) == is_drawn


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Add target= with one of the columns .*, or language=True for"),
        ({"target": "taem"}, '^target: the pandas frame has no column "taem". Did you mean "team"'),
        ({"targets": ["team"], "inputs": ["--out"]}, '^inputs: the pandas frame has no column "--out"'),
        ({"target": "team", "preset": "quick"}, '^preset: "preset" is "quick"'),
        ({"target": pd.Series(["a", "b"])}, "^target: this takes the names of columns"),
        ({"target": "team", "out": "."}, "Choose another folder with out=.$"),
        ({"target": "team", "valid": 0, "overrides": {"blend.members": ["linear"]}}, "Add folds=5, which"),
        ({"target": "team", "on_record": "print"}, "^on_record is a str"),
    ],
)
def test_errors_name_arguments(frame, arguments, message):
    Path("report.html").touch()
    with pytest.raises(paceline.PacelineError, match=message):
        paceline.train(frame, **arguments)


def test_a_misspelt_argument_is_a_type_error_with_a_hint(frame):
    with pytest.raises(TypeError, match=r"'traget'\. Did you mean .target."):
        paceline.train(frame, traget="team")


@pytest.mark.parametrize(
    ("message", "reworded"),
    [
        ("add --time 'due date'.", 'add time="due date".'),
        ("add --group user.", 'add group="user".'),
        ("Use --time or --group alone.", "Use time= or group= alone."),
        ("Add --extend, or (--min-confidence).", "Add extend=True, or (min_confidence=)."),
        ('runs/a--out: "x --out" in --rows.csv', 'runs/a--out: "x --out" in --rows.csv'),
    ],
)
def test_flags_are_reworded_and_the_users_text_is_not(message, reworded):
    assert reword_for_python(message) == reworded


def test_check_compare_and_export_give_what_their_commands_print(frame, command, monkeypatch):
    from paceline.workflows import export, export_process

    pd.DataFrame(samples.tickets(60)).to_csv("rows.csv", index=False)
    printed = json.loads(command("check", "rows.csv", "--target", "team", "--head", "2", "--json")[1])
    assert paceline.check("rows.csv", target="team", head=2) == printed
    assert paceline.check(frame, target="team")["columns"]["size"] == printed["columns"]["size"]

    run = paceline.train(frame, target="hours", inputs="size", overrides=BRIEF)
    pd.DataFrame(samples.tickets(60, seed=7)).to_csv("rows.csv", index=False)
    printed = json.loads(command("compare", run.path, small_run(), "--on", "rows.csv", "--json")[1])
    assert paceline.compare(run, small_run(), on=Path("rows.csv")) == printed and printed["tests"]
    assert paceline.compare([run, small_run()], on=pd.read_csv("rows.csv"))["tests"] == printed["tests"]

    monkeypatch.setattr(export, "_traced", export_process.convert)
    assert paceline.export(run, Path("onnx"))["output"] == "onnx"
    given, wanted = (
        model.predict([3.0])[0]["hours_predicted"] for model in (paceline.load("onnx"), run.model)
    )
    assert given == pytest.approx(wanted, abs=1e-4)
    assert paceline.load("onnx").embed([3.0]) == pytest.approx(run.model.embed([3.0]), abs=1e-4)
    with pytest.raises(paceline.PacelineError, match=r"Name another with output=\.$"):
        paceline.export(run, "rows.csv")


def test_a_run_shows_its_scores_and_curves_and_markup_stays_text():
    for folder, score in ((hostile_run(), "Accuracy"), (language_run(), "Perplexity")):
        shown = paceline.train(folder / "config.yaml", out=folder)._repr_html_()
        assert score in shown and "95% interval" in shown and "<svg" in shown
        assert SCRIPT not in shown and "<b>'head'" not in shown
        assert not re.search(r":root|\bbody \{", shown)
