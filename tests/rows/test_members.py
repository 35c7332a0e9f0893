"""An ensemble's members are equals: a new one needs one file, and a run needs no network."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import paceline
from paceline.rows.columns.features import Targets
from paceline.rows.ensemble.weights import fit_weights
from paceline.rows.models.registry import MEMBERS

WITHOUT_TORCH = """
import os, signal, sys
sys.modules["torch"] = None
from paceline.cli.main import run
if os.environ.get("KILL"):
    from paceline.rows import training
    training._conclude_ensemble = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
sys.exit(run(sys.argv[1:]))
"""
SERVE = """
import sys
sys.modules["torch"] = None
import paceline
from starlette.testclient import TestClient
from paceline.serving.app import build_app
from paceline.serving.bodies import Limits
with TestClient(build_app(paceline.load("export")._trained, "test", Limits(10, 1000))) as client:
    print(client.post("/predict", json={"rows": [{"a": 3, "b": 0}]}).json()["predictions"][0]["y_predicted"])
"""


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    classes = np.arange(150) % 3
    rows = pd.DataFrame(random.normal(size=(150, 2)) + 3 * np.eye(3, 2)[classes], columns=["a", "b"]).round(3)
    rows.assign(y=np.array(["east", "north", "centre"])[classes]).to_csv("rows.csv", index=False)
    return "rows.csv"


def test_a_run_of_trees_and_a_linear_model_needs_no_torch(table, tmp_path, monkeypatch):
    def paceline_without_torch(*arguments, code=0):
        done = subprocess.run(
            [sys.executable, "-c", WITHOUT_TORCH, *arguments], capture_output=True, text=True
        )
        assert done.returncode == code, done.stderr
        return done

    train = ["train", table, "--target", "y", "--preset", "fast", "blend.members=[trees,linear]", "--json"]
    with monkeypatch.context() as patch:
        patch.setenv("KILL", "1")
        paceline_without_torch(*train, "--out", "run", code=-9)
    resumed = paceline_without_torch(*train, "--out", "run")
    assert "fitted in" not in resumed.stderr and "Warning" not in resumed.stderr
    result = json.loads(resumed.stdout)
    unbroken = paceline.train(
        table, target="y", preset="fast", overrides={"blend.members": ["trees", "linear"]}
    )
    assert (result["final_weights_sha256"], result["valid"]) == (
        unbroken.final_weights_sha256,
        unbroken.valid,
    )
    assert (result["steps"], result["parameters"], list(result["members"])) == (0, 0, ["linear", "trees"])
    assert result["valid"]["heads"]["y"]["accuracy"] > 0.85
    paceline_without_torch("export", "run", "-o", "export")
    assert not [*tmp_path.glob("run/checkpoints/*"), *tmp_path.glob("*/**/model.[so]*")]
    predicted = json.loads(paceline_without_torch("predict", "export", table, "--json").stdout)["predictions"]
    assert predicted == unbroken.model.predict(table)
    assert paceline.export("run", "export")["outputs"] == {}
    served = subprocess.run([sys.executable, "-c", SERVE], capture_output=True, text=True)
    assert served.stdout.split() == ["east"], served.stderr


def test_a_member_from_one_file_trains_tunes_fits_a_budget_and_exports(table, tmp_path, monkeypatch, command):
    monkeypatch.setitem(MEMBERS, "nearest", "tests.rows.nearest_mean")
    settings = {"target": "y", "preset": "fast", "overrides": {"blend.members": ["nearest", "linear"]}}
    run = paceline.train(table, budget="1m", out="run", **settings)
    assert run.members["nearest"]["valid"]["heads"]["y"]["accuracy"] > 0.85
    assert run.members["nearest"]["weights"]["y"] > 0
    assert json.loads((tmp_path / "run/run.json").read_text())["settings"]["blend"]["nearest"] == {"scale": 2}
    assert ">nearest<" in (tmp_path / "run/report.html").read_text()
    paceline.export(run, "export")
    assert paceline.load("export").predict(table) == run.model.predict(table)
    flags = "--target", "y", "--preset", "fast", "blend.members=[nearest]"
    tuned = json.loads(command("tune", table, *flags, "--trials", "2", "--out", "search", "--json")[1])
    assert len({trial["settings"]["blend.nearest.scale"] for trial in tuned["trials"]}) == 2
    assert "blend.nearest.scale is not valid" in command("train", table, *flags, "blend.nearest.scale=-1")[2]


@pytest.mark.parametrize("override", ["blend.members=[tres]", "blend.tres.rate=0.1"])
def test_a_member_that_does_not_exist_is_refused(table, command, override):
    code, _, said = command("train", table, "--target", "y", override)
    assert code == 2 and 'there is no member "tres". Did you mean "trees"?' in said


def test_the_weights_of_many_members_follow_their_precision():
    random, noises = np.random.default_rng(0), np.array([1, 1, 2**0.5, 2**0.5, 9, 9, 9])
    truth = 10 * random.normal(size=(5000, 1)).astype(np.float32)
    scores = {str(i): truth + noise * random.normal(size=truth.shape) for i, noise in enumerate(noises)}
    weights = fit_weights(scores, Targets("squares", truth, np.ones_like(truth))).weights
    assert list(weights.values()) == pytest.approx([1 / 3, 1 / 3, 1 / 6, 1 / 6], abs=0.06)
