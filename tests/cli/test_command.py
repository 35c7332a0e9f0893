import json
import os
import pty
import subprocess
import sys

import pytest

from tests import samples

WITHOUT_TORCH = """
import sys
from paceline.cli.main import run
code = run(sys.argv[1:])
assert "torch" not in sys.modules
sys.exit(code)
"""


@pytest.fixture
def tickets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return samples.write_csv("tickets.csv", samples.tickets())


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        ("--help", 0, "Train a model"),
        ("train --help", 0, "--target"),
        ("check tickets.csv --target team", 0, "120 rows"),
        ("init tickets.csv --target team", 0, "optimizer:"),
        ("train tickets.csv --target taem", 2, 'Did you mean "team"?'),
        ("train tickets.csv --target team train.epoch=1", 2, 'Did you mean "train.epochs"?'),
        ("train tickets.csv --targte team", 2, "--target"),
        ("train absent.csv --target team", 2, "absent.csv"),
        ("train tickets.csv", 2, "nothing says what to predict"),
        ("predict absent tickets.csv", 2, "absent"),
    ],
)
def test_help_and_mistakes_are_answered_without_torch(tickets, arguments, code, text):
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, *arguments.split()], capture_output=True, text=True
    )
    assert done.returncode == code, done.stderr
    assert text in (done.stderr if code else done.stdout)
    assert "Traceback" not in done.stderr
    assert os.listdir() == ["tickets.csv"]


def test_train_tells_its_choices_and_prints_one_json_object(tickets, tmp_path, command):
    arguments = ["train", tickets, "--input", "body", "--target", "team", "--preset", "fast", "--json"]
    code, out, notices = command(*arguments)
    result = json.loads(out)
    assert code == 0 and result["valid"]["heads"]["team"]["accuracy"] == 1
    assert {
        "steps",
        "resumed_from_step",
        "parameters",
        "final_weights_sha256",
        "seconds",
        "items_per_second",
    } < {*result}
    assert all(
        key in notices for key in ("(heads.team.type)", "(inputs.body.type)", "(data.folds)", "(--out)")
    )
    run = tmp_path / "runs/tickets"
    assert {"config.yaml", "metrics.jsonl", "checkpoints", "model", "tensorboard", "report.html"} <= {
        *os.listdir(run)
    }
    assert json.loads(command(*arguments)[1]) == result | {"resumed_from_step": result["steps"]}


@pytest.mark.parametrize("source", ["init", "run"])
def test_a_printed_or_stored_config_repeats_the_run(tickets, tmp_path, command, source):
    arguments = [tickets, "--target", "team", "--target", "hours", "train.steps=4"]
    first = json.loads(command("train", *arguments, "--out", "a", "--json")[1])
    config = command("init", *arguments)[1] if source == "init" else (tmp_path / "a/config.yaml").read_text()
    (tmp_path / "run.yaml").write_text(config)
    second = json.loads(command("train", "run.yaml", "--out", "b", "--json")[1])
    assert second["final_weights_sha256"] == first["final_weights_sha256"]


def test_an_override_amends_the_inferred_inputs(tickets, command):
    config = command("init", tickets, "--target", "team", "inputs.body.type=document")[1]
    assert "  body:\n" in config and "type: document" in config and "  size:\n" in config


def test_a_terminal_gets_a_progress_bar_and_a_summary(tickets):
    screen, terminal = pty.openpty()
    arguments = (
        f"-m paceline train {tickets} --input body --target team train.steps=300 blend.members=[network]"
    )
    process = subprocess.Popen(
        [sys.executable, *arguments.split()],
        stdout=terminal,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError):  # the terminal closes with the process
        while part := os.read(screen, 4096):
            shown += part
    assert process.wait() == 0
    assert "━" in shown.decode() and "paceline predict runs/tickets FILE" in shown.decode()


def test_training_finishes_when_nobody_reads_its_notices(tickets):
    reading, writing = os.pipe()
    os.close(reading)
    arguments = "train tickets.csv --input body --target team --preset fast --out run train.steps=2 --json"
    done = subprocess.run(
        [sys.executable, "-m", "paceline", *arguments.split()], stdout=subprocess.PIPE, stderr=writing
    )
    os.close(writing)
    assert (done.returncode, json.loads(done.stdout)["steps"]) == (0, 2)


def test_the_summary_names_each_baseline_that_it_shows(tmp_path, command):
    rows = [{"size": n % 50, "late": "yes" if n % 50 + n % 7 > 40 else "no"} for n in range(300)]
    data = samples.write_csv(tmp_path / "orders.csv", rows)
    arguments = ["--target", "late", "blend.members=[linear]", "--out", tmp_path / "run"]
    printed = command("train", data, *arguments)[1]
    assert 'is always "no", or always "yes" for average_precision, precision, f1.' in printed
