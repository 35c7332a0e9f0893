"""Runs that keep frozen weights outside their checkpoints."""

import functools
import shutil
import signal

import pytest
from safetensors.torch import load_file

import paceline
from tests import samples, tiny_models
from tests.reliability import forks, runs

FROZEN = ("shared.weight", "wte.weight", "word_embeddings.weight")
CONFIGS = [tiny_models.titles_config, tiny_models.causal_config, tiny_models.blended_config]


def short(make, folder):
    config = make(folder, steps=6)
    config["data"] |= {"folds": 2} if make is tiny_models.blended_config else {}
    return config | {"evaluate": {"every": 4}, "checkpoint": {"every": 2}}


@pytest.mark.parametrize("make", CONFIGS)
def test_a_killed_run_resumes_bit_for_bit_without_its_source(make, tmp_path):
    config, out = short(make, tmp_path), tmp_path / "run"
    paceline.train(config, out=tmp_path / "unbroken")
    trap = functools.partial(forks.signal_in_step, 3)
    assert forks.Fork(forks.train, config, out, trap).wait()[0] == -signal.SIGKILL
    for source in tmp_path.glob("*/config.json"):
        shutil.rmtree(source.parent)
    runs.stopped_run(config, out, 5)
    assert paceline.train(config, out=out).resumed_from_step == 5
    assert runs.outcome(out) == runs.outcome(tmp_path / "unbroken")

    holders = [
        path for path in out.rglob("*.safetensors") if any(n.endswith(FROZEN) for n in load_file(path))
    ]
    assert holders == [out / "model/model.safetensors"]
    assert paceline.train(config, out=out, extend=True, overrides={"train.steps": 8}).resumed_from_step == 6


def test_lost_frozen_weights_come_from_the_source_if_it_is_the_same(tmp_path):
    config, out = short(tiny_models.blended_config, tmp_path), tmp_path / "run"
    paceline.train(config, out=tmp_path / "unbroken")
    runs.stopped_run(config, out, 2)
    (out / "checkpoints/frozen.safetensors").write_bytes(b"torn")
    weights = tmp_path / "bert/model.safetensors"
    original = weights.read_bytes()
    weights.write_bytes(original[:-4000] + bytes(4000))
    with pytest.raises(paceline.PacelineError, match="no longer has the weights"):
        paceline.train(config, out=out)
    weights.write_bytes(original)
    assert paceline.train(config, out=out).resumed_from_step == 2
    assert runs.outcome(out) == runs.outcome(tmp_path / "unbroken")


@pytest.mark.parametrize("make", CONFIGS[:2])
def test_two_processes_do_what_two_slices_do(make, tmp_path):
    config = short(make, tmp_path)
    sliced = paceline.train(config, out=tmp_path / "slices", overrides={"train.accumulate": 2})
    assert [outcome[0] for outcome in forks.group(2, forks.train, config, tmp_path / "ranks")] == [0, 0]
    ours, theirs = (
        load_file(directory / "model/model.safetensors") for directory in (sliced.path, tmp_path / "ranks")
    )
    assert all(ours[name].allclose(theirs[name], atol=1e-4) for name in ours)


def test_a_budget_leaves_time_to_score_before_and_after(tmp_path):
    config = tiny_models.causal_config(tmp_path) | {"budget": "60s", "preset": "fast"}
    config["data"]["test"] = samples.write_corpus(tmp_path / "test.txt", lines=5)
    run = paceline.train(config, out=tmp_path / "run")
    assert run.steps >= 1 and run.valid["loss"] <= run.untuned["loss"]
