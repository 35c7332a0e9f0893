"""No output spoils an input, no row is lost, and no failed write passes for a success."""

import csv
import io
import itertools
import os
import pty
import random
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import openpyxl
import pytest

from paceline import storage
from tests import samples
from tests.serving.shipped import export_here, small_run

PACELINE = [sys.executable, "-m", "paceline"]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """It starts without torch, which keeps the tests in other processes quick."""
    return export_here(small_run(), tmp_path_factory.mktemp("export"))


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("d").mkdir()
    samples.write_csv("d/a.csv", samples.tickets(12))
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_no_pair_of_input_and_output_changes_an_input(here, export, command, monkeypatch):
    os.symlink("d/a.csv", "soft.csv")
    os.link("d/a.csv", "hard.csv")
    os.symlink("d", "mirror")
    names = ["d/a.csv", "./d/../d/a.csv", "soft.csv", "hard.csv", "mirror/a.csv", f"{here}/d/a.csv"]
    names += [f"file://{here}/d/a.csv", f"local://{here}/d/a.csv"]
    sources = [*names, "d", "mirror/", "d/*.csv", "[dm]*/a.*", "d/**", "-"]
    before, chance = contents(here), random.Random(0)
    for source, output in itertools.product(sources, names):
        verb, flag = chance.choice([("predict", "-o"), ("evaluate", "--errors")])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(before[here / "d/a.csv"])))
        code, _, said = command(verb, export, source, flag, output)
        assert code == 2 and "this is the input file" in said, (verb, source, output, said)
        assert contents(here) == before


def test_a_url_is_protected_by_any_spelling(here, export, command):
    storage.write(f"memory://{here.name}/a.csv", content := Path("d/a.csv").read_bytes())
    code, _, _ = command(
        "predict", export, f"memory://{here.name}/*.csv", "-o", f"memory:///{here.name}/a.csv"
    )
    assert code == 2 and storage.read(f"memory://{here.name}/a.csv") == content
    storage.remove_files(url := f"memory://{here.name}", storage.list_files(url))


def test_a_trace_cannot_replace_the_data(here, command):
    before = contents(here)
    assert command("speed", "d", "--target", "team", "--trace", "d/a.csv")[0] == 2
    assert contents(here) == before


def test_no_output_lies_in_the_model_or_replaces_a_file_of_its_run(here, command):
    shutil.copytree(small_run(), "run")
    os.symlink("run/config.yaml", "page.html")
    before = contents("run")
    for output in ("model/new.csv", "model/model.json", "run.json", "metrics.jsonl", "checkpoints/a.csv"):
        for run in ("run", "run/model"):
            assert command("predict", run, "d/a.csv", "-o", f"run/{output}")[0] == 2
    assert command("report", "run", "-o", "page.html")[0] == 2
    assert command("export", "run", "-o", "run/model/onnx")[0] == 2
    assert contents("run") == before
    assert command("predict", "run", "d/a.csv", "-o", "run/predictions.csv")[0] == 0


@pytest.mark.parametrize("name", ["analysis.json", ".notes.partial", ".lock", "lease.json"])
def test_training_leaves_a_users_file_of_a_runs_name_alone(here, command, name):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    code, _, said = command("train", "d/a.csv", "--target", "team", "--out", "out")
    assert code == 2 and name in said
    assert contents("out") == {Path("out", name): b"mine"}


def test_an_output_keeps_its_mode_and_its_link(here, export, command):
    Path("private.csv").write_text("old")
    os.chmod("private.csv", 0o600)
    os.symlink("private.csv", "link.csv")
    assert command("predict", export, "d/a.csv", "-o", "link.csv")[0] == 0
    assert os.readlink("link.csv") == "private.csv" and stat.S_IMODE(os.stat("link.csv").st_mode) == 0o600
    assert len(Path("private.csv").read_text().splitlines()) == 13


def test_a_named_pipe_is_written_to_and_not_replaced(here, export, command):
    os.mkfifo("pipe.csv")
    with open(os.open("pipe.csv", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert command("predict", export, "d/a.csv", "-o", "pipe.csv")[0] == 0
        assert len(reader.read().splitlines()) == 13


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(("arguments", "unbuffered"), [("evaluate {} d --json", ""), ("--version", "1")])
def test_a_result_that_cannot_be_written_is_an_error(here, export, arguments, unbuffered):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*PACELINE, *arguments.format(export).split()],
            stdout=full,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        )
    assert done.returncode == 2 and b"standard output: cannot write" in done.stderr


def test_standard_output_is_not_appended_to_the_input(here, export):
    before = contents(here)
    with open("d/a.csv", "a") as file:
        assert subprocess.run([*PACELINE, "predict", export, "d"], stdout=file).returncode == 2
    assert contents(here) == before


def test_a_cells_escape_codes_do_not_reach_a_terminal(here, export, command, monkeypatch):
    samples.write_csv("e.csv", [samples.tickets(1)[0] | {"body": "card \x1b]0;title\x07\x9b2J"}])
    screen, terminal = pty.openpty()
    with open(terminal, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream)
        assert command("predict", export, "e.csv")[0] == 0
        assert rb"card \x1b]0;title\x07\x9b2J" in os.read(screen, 1 << 16)
    os.close(screen)


@pytest.mark.parametrize(
    ("lines", "sizes", "predicted"),
    [
        ([",,,", "a,1,pro,2024-01-02", ",,,", "", "b,2,pro,2024-01-02", ",,,"], ["", "1", "", "2", ""], 5),
        (["a,1,pro,2024-01-02", "b,2,pro,2024-01-02", "Total,3,,"], ["1", "2", "3"], 3),
        (["a,1,234,pro,2024-01-02", *["b,2,pro,2024-01-02"] * 3, "c,3"], ["1", "2", "2", "2", "3"], 3),
    ],
    ids=["empty", "total", "ragged"],
)
def test_predict_gives_each_row_back_with_its_cells(here, export, command, lines, sizes, predicted):
    Path("new.csv").write_text("\n".join(["body,size,plan,opened", *lines, ""]))
    code, out, said = command("predict", export, "new.csv")
    assert ("every cell is empty in 3 rows" in said) == (",,," in lines)
    rows = list(csv.DictReader(io.StringIO(out)))
    assert code == 0 and [row["size"] for row in rows] == sizes
    assert sum(bool(row["team_predicted"]) for row in rows) == predicted
    for line, row in zip(filter(None, lines), rows, strict=True):
        assert ",".join(list(row.values())[:4]).rstrip(",") == line.rstrip(",")


def test_an_empty_row_of_a_sheet_is_predicted_too(here, export, command):
    book = openpyxl.Workbook()
    for row in (["body", "size", "plan", "opened"], ["a", 1, "pro"], [], ["b", 2, "pro"]):
        book.active.append(row)
    book.save("new.xlsx")
    rows = csv.DictReader(io.StringIO(command("predict", export, "new.xlsx")[1]))
    assert [row["size"] for row in rows] == ["1", "", "2"]


@pytest.mark.parametrize("verb", ["predict", "export"])
def test_sigterm_leaves_nothing_behind(here, export, verb):
    Path("tmp").mkdir()
    Path("many.csv").write_text("body,size,plan,opened\n" + "my card,1,pro,2024-01-02\n" * 500_000)
    before = contents(here)
    arguments = [export, "-", "-o", "out.csv"] if verb == "predict" else [small_run(), "-o", "out"]

    def is_at_work():
        if verb == "predict":
            return any(path.stat().st_size for path in here.glob(".out.csv.*"))
        return any(here.glob("tmp/*/model.json"))

    environment = os.environ | {"TMPDIR": str(here / "tmp")}
    with (
        open("many.csv") as rows,
        subprocess.Popen(
            [*PACELINE, verb, *arguments], stdin=rows, env=environment, process_group=0
        ) as process,
    ):
        while not is_at_work() and process.poll() is None:
            time.sleep(0.02)
        time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 143 and not Path("out").exists()
    assert (
        contents(here).keys() - {here / "tmp/.ses"} == before.keys()
    )  # ONNX Runtime's import makes that one
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
