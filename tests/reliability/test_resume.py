import functools
import json
import signal

import pytest
import safetensors

import paceline
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.data.batches import TrainingBatches
from tests import samples
from tests.reliability import forks, runs


@pytest.mark.parametrize("task", runs.TASKS)
def test_a_run_stopped_at_every_step_equals_the_unbroken_run(task, unbroken, tmp_path):
    config, expected = unbroken(task)
    for step in range(1, expected["steps"] + 1):
        runs.stopped_run(config, tmp_path, step)
    assert paceline.train(config, out=tmp_path).resumed_from_step == expected["steps"]
    assert runs.outcome(tmp_path) == expected


@pytest.mark.parametrize("task", runs.TASKS)
def test_a_run_killed_in_steps_and_in_saves_equals_the_unbroken_run(task, unbroken, tmp_path):
    config, expected = unbroken(task)
    for trap in (
        functools.partial(forks.kill_in_write, "manifest.json", 1),
        functools.partial(forks.signal_in_step, 4),
        functools.partial(forks.kill_in_write, "training.safetensors", 2),
    ):
        assert forks.Fork(forks.train, config, tmp_path, trap).wait()[0] == -signal.SIGKILL
    assert paceline.train(config, out=tmp_path).resumed_from_step == 4
    assert runs.outcome(tmp_path) == expected
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize(
    "name", ["run.json", "config.yaml", "model.safetensors", "model.json", "result.json"]
)
def test_a_kill_in_any_other_write_loses_nothing(name, unbroken, tmp_path):
    config, expected = unbroken("language")
    trap = functools.partial(forks.kill_in_write, name, 1)
    assert forks.Fork(forks.train, config, tmp_path, trap).wait()[0] == -signal.SIGKILL
    paceline.train(config, out=tmp_path)
    assert runs.outcome(tmp_path) == expected


@pytest.mark.parametrize("name", ["members.json", "members.safetensors", "held_out.safetensors"])
def test_a_blend_that_is_killed_while_delivering_keeps_a_model_and_its_members(name, unbroken, tmp_path):
    config, expected = unbroken("blend")
    trap = functools.partial(forks.kill_in_write, name, 1)
    assert forks.Fork(forks.train, config, tmp_path, trap).wait()[0] == -signal.SIGKILL
    assert paceline.load(tmp_path).predict(samples.tickets(1))[0]["hours_predicted"]
    damaged, *_ = (tmp_path / "members").glob("trees-*")
    damaged.write_bytes(damaged.read_bytes()[:-40] + bytes(40))
    code, _, said = forks.Fork(forks.train, config, tmp_path).wait()
    assert code == 0 and "is damaged, so that member is fitted again" in said and said.count("fitted in") == 1
    assert runs.outcome(tmp_path) == expected


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_finishes_the_step_saves_and_sets_the_exit_code(number, code, unbroken, tmp_path):
    config, _ = unbroken("language")
    trap = functools.partial(forks.signal_in_step, 3, number)
    exit_code, _, said = forks.Fork(forks.train, config, tmp_path, trap).wait()
    assert exit_code == code
    assert "saved at step 3" in said and "Traceback" not in said
    assert paceline.train(config, out=tmp_path).resumed_from_step == 3


def test_resuming_late_decodes_and_batches_no_earlier_row(tmp_path, monkeypatch):
    config = samples.text_config(
        samples.write_csv(tmp_path / "a.csv", samples.unrelated(samples.tickets(50))), batch_size=4
    )
    runs.stopped_run(config, tmp_path / "run", 18)
    asked, batch = [], TrainingBatches.batch
    monkeypatch.setattr(TrainingBatches, "batch", lambda self, *at: asked.append(at) or batch(self, *at))
    monkeypatch.setattr(Preprocessor, "encode", lambda *_: pytest.fail("rows were decoded again"))
    paceline.train(config, out=tmp_path / "run")
    assert asked == [(0, 0), (1, 8), (1, 9)]  # the first batch's size decides the precision


def test_a_run_resumes_with_the_encoding_that_it_first_guessed(tmp_path, monkeypatch):
    rows = [
        f"{words} номер {i},{i % 2},{i % 2}" for i in range(25) for words in ("карта отклонена", "пароль")
    ]
    (tmp_path / "a.csv").write_text("\n".join(["body,topic,team", *rows]), encoding="cp1251")
    config = samples.text_config(str(tmp_path / "a.csv"))
    paceline.train(config, out=tmp_path / "unbroken")
    runs.stopped_run(config, tmp_path / "run", 2)
    monkeypatch.setattr("chardet.detect", lambda *_, **__: {"encoding": "koi8-r"})
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path / "empty"))
    paceline.train(config, out=tmp_path / "run")
    assert runs.outcome(tmp_path / "run") == runs.outcome(tmp_path / "unbroken")


def test_settings_that_are_free_to_change_leave_the_weights_alone(unbroken, tmp_path):
    config, expected = unbroken("pictures")
    runs.stopped_run(config, tmp_path, 1)
    free = {"machine.prefetch": 3, "log.every": 1, "log.tensorboard": True, "checkpoint.every": "1h"}
    run = paceline.train(config, out=tmp_path, overrides=free)
    assert (run.resumed_from_step, run.final_weights_sha256) == (1, expected["final_weights_sha256"])


def test_another_thread_count_goes_on_and_says_that_it_will_not_be_bit_identical(unbroken, tmp_path):
    config, expected = unbroken("language")
    runs.stopped_run(config, tmp_path, 3)
    code, output, said = forks.Fork(forks.train, config, tmp_path, None, "machine.threads=2").wait()
    assert code == 0 and "threads 1 then, 2 now" in said and "not be bit-identical" in said
    assert json.loads(output)["valid"]["loss"] == pytest.approx(expected["valid"]["loss"], rel=1e-4)


def test_other_settings_or_data_are_shown_and_nothing_is_touched(tmp_path):
    config = runs.short_config("language", tmp_path)
    out = runs.stopped_run(config, tmp_path / "run", 3)
    before = runs.contents(out)
    with pytest.raises(paceline.PacelineError, match=r"train\.batch_size was 6, is now 5"):
        paceline.train(config, out=out, overrides={"train.batch_size": 5}, extend=True)
    samples.write_corpus(tmp_path / "corpus.txt", lines=42, seed=1)
    with pytest.raises(paceline.PacelineError, match=r"data\.train has other content"):
        paceline.train(config, out=out)
    assert runs.contents(out) == before


def test_a_folder_that_is_not_a_run_is_not_overwritten(unbroken, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(paceline.PacelineError, match="not a run"):
        paceline.train(unbroken("language")[0], out=tmp_path)
    assert runs.contents(tmp_path) == {tmp_path / "config.yaml": b"mine"}


def test_a_finished_run_gives_its_result_and_writes_nothing(unbroken, tmp_path):
    config, _ = unbroken("language")
    first, before = paceline.train(config, out=tmp_path), runs.contents(tmp_path)
    again = paceline.train(config, out=tmp_path)
    assert (again.resumed_from_step, again.valid) == (first.steps, first.valid)
    assert runs.contents(tmp_path) == before


@pytest.mark.parametrize("task", ["rows", "language"])
def test_an_extension_resumes_exactly_and_its_stored_config_repeats_it(task, unbroken, tmp_path):
    config, first = unbroken(task)
    out, longer = tmp_path / "run", {"train.epochs": 3}
    paceline.train(config, out=out)
    with pytest.raises(paceline.PacelineError, match="Add extend=True"):
        paceline.train(config, out=out, overrides=longer)
    with pytest.raises(paceline.PacelineError, match="Ask for more"):
        paceline.train(config, out=out, overrides={"train.epochs": 1}, extend=True)
    runs.stopped_run(config, out, first["steps"] + 1, overrides=longer, extend=True)
    assert paceline.train(config, out=out, overrides=longer, extend=True).steps == first["steps"] * 3 // 2
    assert runs.records(out)[: len(first["records"])] == first["records"]

    paceline.train(out / "config.yaml", out=tmp_path / "repeat")
    assert runs.outcome(tmp_path / "repeat") == runs.outcome(out)


def test_a_run_started_from_another_leaves_that_one_unchanged(unbroken, tmp_path):
    config, _ = unbroken("language")
    paceline.train(config, out=tmp_path / "run")
    before = runs.contents(tmp_path / "run")
    paceline.train(config | {"start_from": {"run": str(tmp_path / "run")}}, out=tmp_path / "run-2")
    assert runs.contents(tmp_path / "run") == before


def test_a_run_holds_no_pickle_no_symlink_and_only_the_newest_checkpoints(unbroken, tmp_path):
    config, expected = unbroken("rows")
    paceline.train(config, out=tmp_path)
    kept = sorted((tmp_path / "checkpoints").iterdir())
    assert [path.name for path in kept] == [f"step-{expected['steps'] - back:06d}" for back in (2, 0)]
    assert not [path for path in tmp_path.rglob("*") if path.is_symlink()]
    for path, content in runs.contents(tmp_path).items():
        if path.suffix == ".safetensors":
            assert safetensors.deserialize(content)
        else:
            assert content.decode()
