import json
import signal

import numpy as np
import pytest

import paceline
from paceline.config import loading
from paceline.families import family_of
from paceline.rows.data import prepared
from paceline.workflows.tuning.ledger import Trial
from paceline.workflows.tuning.search import beats_default
from paceline.workflows.tuning.space import contains, default_space
from tests import samples
from tests.reliability import forks

SEARCH = {"train.optimizer.lr": {"low": 1e-5, "high": 0.1, "log": True}, "trunk.hidden": [[4], [16]]}


def config_in(folder, search=SEARCH):
    files = {
        split: samples.write_csv(folder / f"{split}.csv", samples.tickets(120, i))
        for i, split in enumerate(("train", "test"))
    }
    return samples.QUIET | {
        "data": files | {"valid": 0.3},
        "inputs": ["size", "plan"],
        "heads": ["hours"],
        "trunk": {"hidden": [4], "members": 1},
        "train": {
            "epochs": 5,
            "batch_size": 32,
            "optimizer": {"type": "adamw", "lr": 1e-4},
            "schedule": "constant",
        },
        "search": search,
    }


def killed_in_a_trial(config, out):
    from paceline.workflows.tuning.search import _Search

    tried = _Search._run_trial

    def trapped(search, suggestion):
        if len(search._ledger.trials) == 4:
            forks.signal_in_step(3)
        return tried(search, suggestion)

    _Search._run_trial = trapped
    paceline.tune(config, trials=10, out=out)


def untimed(trials):
    return sorted(({**trial, "seconds": 0} for trial in trials), key=lambda trial: trial["number"])


def test_a_search_prunes_beats_a_poor_default_and_resumes_as_if_unbroken(tmp_path, monkeypatch, command):
    config, fits, fit = config_in(tmp_path), [], prepared._fit_preprocessor
    killed = forks.Fork(killed_in_a_trial, config, tmp_path / "killed")
    monkeypatch.setattr(prepared, "_fit_preprocessor", lambda *given: fits.append(1) or fit(*given))
    tuned = paceline.tune(config, trials=10, out=tmp_path / "whole")
    assert len(fits) == 1 and tuned["beats_default"]
    assert {trial["state"] for trial in tuned["trials"]} == {"finished", "pruned"}
    winner = tuned["trials"][0]
    assert winner["value"] == min(trial["value"] or np.inf for trial in tuned["trials"])
    assert winner["value"] == tuned["valid"]["heads"]["hours"]["loss"]
    assert tuned["test"] == paceline.load(tuned["best"]).evaluate(config["data"]["test"])
    logs = {path.parent.name: path.read_text() for path in (tmp_path / "whole").glob("*/metrics.jsonl")}
    assert {name: log.count('"test"') for name, log in logs.items()} == {"default": 0, "best": 1}
    plain = paceline.train(config, overrides=tuned["settings"], out=tmp_path / "plain")
    assert (
        paceline.train(f"{tuned['best']}/config.yaml", out=tuned["best"]).final_weights_sha256
        == plain.final_weights_sha256
    )

    assert killed.wait()[0] == -signal.SIGKILL
    (tmp_path / "run.yaml").write_text(json.dumps(config))
    again = ("tune", tmp_path / "run.yaml", "--trials", 10, "--out", tmp_path / "killed")
    code, out, notices = command(*again, "--json")
    assert code == 0 and "Trial 4:" in notices and "Trial 3:" not in notices
    assert untimed(json.loads(out)["trials"]) == untimed(tuned["trials"])
    code, out, notices = command(*again)
    assert (code, notices) == (0, "") and "better than the default, by more than luck" in out
    assert "95% interval" in out and "train.optimizer.lr" in out
    assert "over other values" in command(*again, "search.trunk.dropout=[0,0.1]")[2]
    assert "other settings or data" in command(*again, "train.epochs=6")[2]


def test_a_setting_without_effect_is_no_better_and_its_values_run_out(tmp_path, command):
    (tmp_path / "run.yaml").write_text(json.dumps(config_in(tmp_path, {"train": {"clip": [1e6, 1e7]}})))
    code, out, notices = command("tune", tmp_path / "run.yaml", "--out", tmp_path / "search")
    assert code == 0 and "3 trials" in out and "no better" in out and "Every combination" in notices


def test_a_budget_ends_the_search_and_a_failed_trial_does_not(tmp_path):
    config = config_in(tmp_path, {"trunk.hidden": [[1_000_000, 1_000_000]]})
    assert len(paceline.tune(config, budget="0.001s", out=tmp_path / "search")["trials"]) == 1
    tuned = paceline.tune(config, trials=2, out=tmp_path / "search")
    assert [trial["state"] for trial in tuned["trials"]] == ["finished", "failed"] and not tuned["winner"]


def test_a_type_in_the_space_brings_its_own_defaults_and_a_language_model_is_tuned(tmp_path):
    config = config_in(tmp_path, {"inputs.body.encoder.type": ["lstm"]})
    config |= {"inputs": {"body": {"encoder": "ngrams"}}, "heads": ["team"], "train": {"steps": 2}}
    language = samples.language_config(samples.write_corpus(tmp_path / "corpus.txt", 60), epochs=1)
    for name, settings, measure in (("rows", config, "log loss"), ("language", language, "loss")):
        trial = untimed(paceline.tune(settings, trials=2, out=tmp_path / name)["trials"])[1]
        assert trial["state"] == "finished" and measure in trial["against_default"][0]["measure"]


def test_the_default_space_holds_the_default_and_leaves_stated_settings_alone(tmp_path):
    rows = samples.write_csv(tmp_path / "rows.csv", samples.tickets())
    stated = loading.load(
        {"data": {"train": rows}, "inputs": ["size", "plan"], "heads": ["team"], "train": {"epochs": 3}}
    )
    family = family_of(stated)
    config = family.plan(family.open(stated), "balanced").config
    space = default_space(config, stated)
    assert {"train.optimizer.lr", "blend.trees.leaves", "blend.linear.penalty"} <= space.keys()
    assert "train.epochs" not in space
    assert all(
        contains(distribution, loading.lookup(config.plain(), loading.split_key(name)))
        for name, distribution in space.items()
    )


def test_the_best_of_many_must_be_further_ahead_than_the_best_of_two():
    winner = Trial(1, "finished", {}, 0, against_default=[{"better": "trial", "p_value": 0.01}])
    assert beats_default(winner, 1) and not beats_default(winner, 19)


def test_the_setting_that_decides_the_score_is_the_most_important():
    from paceline.config.search import Range
    from paceline.workflows.tuning.study import Study

    study, trials = Study(dict.fromkeys("abc", Range(low=0.0, high=1.0)), "min", 0), []
    for number, drawn in enumerate(np.random.default_rng(0).random((30, 3)).tolist()):
        trials.append(Trial(number, "finished", dict(zip("abc", drawn, strict=True)), 0, value=drawn[1]))
    assert next(iter(study.importance(trials))) == "b"


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"train.epoch": [1, 2]}, 'Did you mean "train.epochs"'),
        ({"train.seed": [1, 2]}, "changes which rows are scored"),
        ({"trunk.dropout": {"low": 0, "high": 2}}, '"trunk.dropout" is 2, but'),
        ({"trunk.dropout": {"low": 0, "high": 0.5, "log": True}}, "above 0 on a log scale"),
        ({"trunk.dropout": 0.5}, "trunk.dropout"),
        ({"inputs.sise.codes": [True]}, '"sise" is not among'),
    ],
)
def test_a_space_that_cannot_work_is_refused_before_any_training(tmp_path, search, message):
    with pytest.raises(paceline.PacelineError, match=message):
        paceline.tune(config_in(tmp_path, search), out=tmp_path / "search")
    assert not list(tmp_path.glob("search/*"))


def test_a_folder_with_other_things_is_not_touched(tmp_path):
    (tmp_path / "best").mkdir()
    with pytest.raises(paceline.PacelineError, match="is no search"):
        paceline.tune(config_in(tmp_path), out=tmp_path)
    assert (tmp_path / "best").exists()
