"""What earlier versions stored still works. Processors round differently, so numbers need only be close."""

import json
import shutil
import tomllib

import numpy as np
import pytest

import paceline
from paceline.rows.columns.registry import HEADS
from tests.released import make
from tests.released.shipped import assert_close, stored
from tests.reliability import runs

each_release = pytest.mark.parametrize("release", sorted(path.name for path in make.HERE.glob("v*")))


def test_the_present_version_has_stored_runs():
    project = tomllib.loads((make.HERE.parent.parent / "pyproject.toml").read_text())["project"]
    assert project["version"] == paceline.__version__
    assert (make.HERE / f"v{paceline.__version__}").is_dir(), "run: python -m tests.released.make"


@pytest.mark.parametrize(("release", "task"), stored(make.TASKS))
def test_a_stored_run_predicts_and_resumes(task, release, tmp_path, monkeypatch):
    folder = shutil.copytree(make.HERE / release / task, tmp_path / task)
    expected = json.loads((folder / "expected.json").read_text())
    monkeypatch.chdir(folder)
    assert_close(make.predictions(task), expected["predictions"])
    if release < "v0.3.0":  # they scored the calibration on the rows that it was fitted on
        for head in HEADS.values():
            monkeypatch.setattr(head.codec, "needs_cross_fitting", lambda *_: False)
    run = make.train(task)
    assert run.resumed_from_step == make.STOPPED_AT
    if run.members:  # all but the network are fitted again, by today's rules
        assert run.valid["rows"] == expected["valid"]["rows"]
        now, then = (
            sum(head["loss"] for head in v["heads"].values()) for v in (run.valid, expected["valid"])
        )
        assert now < 1.05 * then
    else:
        assert_close(run.valid, expected["valid"], rel=0.01)
    assert_close([r for r in runs.records("run") if r["split"] == "train"][-1], expected["last_record"])


@each_release
def test_a_stored_array_loads(release):
    loaded = paceline.ArrayStore(make.HERE / release / "arrays").load("codes")
    np.testing.assert_array_equal(loaded, make.ARRAY, strict=True)
