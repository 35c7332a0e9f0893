import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import paceline
from paceline.engine.checkpoints import Checkpoints
from tests.engine.models import QUIET, Tied
from tests.reliability import runs


def fail_write(patch, folder, number):
    """The write of that number under a folder fails, once. Gives a list of the writes so far."""
    written, open_file = [], Path.open

    def failing(path, mode="r", *arguments, **options):
        if set(mode) & set("wa") and path.is_relative_to(folder):
            written.append(path)
            if len(written) == number:
                code = errno.ENOSPC if number % 2 else errno.EACCES
                raise OSError(code, os.strerror(code))
        return open_file(path, mode, *arguments, **options)

    patch.setattr(Path, "open", failing)
    return written


def fit(out):
    """A model with dropout and a carry. It makes the same writes as `train`, and is quicker."""
    windows = paceline.token_windows(np.arange(40) % 7, batch_size=2, window=5)
    settings = QUIET | {"checkpoint.every": 2, "checkpoint.keep": 1, "log.tensorboard": True}
    return paceline.fit(Tied(), windows, valid=windows, out=out, epochs=2, overrides=settings)


def test_each_write_failing_in_turn_stops_the_run_names_the_path_and_loses_nothing(tmp_path, caplog):
    fit(tmp_path / "whole")
    expected = runs.outcome(tmp_path / "whole")
    for number in itertools.count(1):
        out, message = tmp_path / str(number), None
        with pytest.MonkeyPatch.context() as patch:
            written = fail_write(patch, out, number)
            try:
                fit(out)
            except paceline.PacelineError as error:
                message = str(error)
        if len(written) < number:
            break
        if "report.html" in written[number - 1].name:  # the page can be made again from the folder
            assert "The report could not be written" in caplog.text
        else:
            named = Path(message.partition(": cannot write it: ")[0])
            assert named.parent == written[number - 1].parent and named.name in written[number - 1].name
            assert ("No space left" if number % 2 else "Permission denied") in message
        before = written[: number - 1]
        committed = [
            int(path.parent.name.removeprefix("step-")) for path in before if "manifest" in path.name
        ]
        assert fit(out).resumed_from_step >= max(committed, default=0)
        assert runs.outcome(out) == expected, message
    assert number > 25


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.fixture(scope="module")
def stopped_at_five(unbroken, tmp_path_factory):
    """Its checkpoints are of steps 4 and 5."""
    return runs.stopped_run(unbroken("language")[0], tmp_path_factory.mktemp("stopped"), 5)


@pytest.fixture
def out(stopped_at_five, tmp_path):
    return shutil.copytree(stopped_at_five, tmp_path / "run")


@pytest.mark.parametrize("damage", [truncate, flip_a_bit, Path.unlink])
def test_damage_to_any_file_of_a_checkpoint_falls_back_with_a_notice(damage, out, caplog):
    files = runs.contents(out / "checkpoints" / "step-000005")
    assert len(files) >= 7
    for path, content in files.items():
        caplog.clear()
        damage(path)
        assert Checkpoints(str(out), keep=2).latest().step == 4
        # Without its manifest, a folder is one that was never committed.
        assert "step-000005 is damaged" in caplog.text or (path.name, damage) == (
            "manifest.json",
            Path.unlink,
        )
        path.write_bytes(content)


@pytest.mark.parametrize(("damaged", "resumed"), [([5], 4), ([4, 5], 0)])
def test_a_run_that_fell_back_equals_the_unbroken_run(damaged, resumed, out, unbroken):
    config, expected = unbroken("language")
    for step in damaged:
        flip_a_bit(out / "checkpoints" / f"step-{step:06d}" / "weights.safetensors")
    assert paceline.train(config, out=out).resumed_from_step == resumed
    assert runs.outcome(out) == expected


def test_a_resume_rebuilds_every_damaged_file_outside_the_checkpoints(out, unbroken):
    config, expected = unbroken("language")
    paceline.train(config, out=out)
    for name, damage in (
        ("run.json", flip_a_bit),
        ("run.json", Path.unlink),
        ("config.yaml", truncate),
        ("metrics.jsonl", truncate),
        ("result.json", flip_a_bit),
        ("model/model.json", truncate),
        ("model/model.safetensors", flip_a_bit),
    ):
        whole = (out / name).read_bytes()
        damage(out / name)
        assert paceline.train(config, out=out).resumed_from_step == expected["steps"]
        assert runs.outcome(out) == expected
        assert name == "result.json" or (out / name).read_bytes() == whole


@pytest.mark.parametrize("name", ["run.json", "checkpoints/step-000005/manifest.json", "model/model.json"])
def test_a_newer_format_is_refused_and_left_alone(name, out, unbroken):
    stored = json.loads((out / name).read_text())
    (out / name).write_text(json.dumps(stored | {"format": stored["format"] + 1}))
    before = runs.contents(out)
    with pytest.raises(paceline.PacelineError, match="Upgrade Paceline"):
        paceline.load(out) if "model" in name else paceline.train(unbroken("language")[0], out=out)
    assert runs.contents(out) == before
