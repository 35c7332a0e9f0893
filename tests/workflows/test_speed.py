import json

import pytest
from ruamel.yaml import YAML

import paceline
from paceline.config import loading
from paceline.language.family import FAMILY
from paceline.workflows import budget, speed
from tests import samples


@pytest.fixture
def tickets(tmp_path):
    return samples.write_csv(tmp_path / "tickets.csv", samples.tickets())


def test_speed_accounts_for_the_whole_step_and_writes_a_trace(tickets, tmp_path, command):
    arguments = ["speed", tickets, "--target", "team", "--steps", 3]
    result = json.loads(command(*arguments, "--trace", tmp_path / "trace.json", "--json")[1])
    assert list(result["shares"]) == ["input", "forward", "backward", "update"]
    assert sum(result["shares"].values()) == pytest.approx(1)
    assert any("lstm" in e.get("name", "") or "mm" in e.get("name", "") for e in trace_events(tmp_path))
    assert "one batch repeated" in command(*arguments)[1]


def trace_events(folder):
    return json.loads((folder / "trace.json").read_text())["traceEvents"]


def test_the_operations_of_a_language_model_are_three_times_its_forward_products(tmp_path):
    config = samples.language_config(samples.write_corpus(tmp_path / "a.txt"))
    config["language"] = {"window": 8, "sampled_words": None, "model": {"embedding": 16, "normalize": False}}
    config["train"]["optimizer"] = {"type": "sgd"}
    result = speed.measure(FAMILY, FAMILY.open(loading.load(config)), 2, None)
    words = 15
    forward = 2 * (4 * 16 * 32 + 16 * words)
    assert result["gflops"] * 1e9 / result["items_per_second"] == pytest.approx(3 * forward, rel=0.02)


@pytest.mark.parametrize(
    ("shares", "gflops", "setting"),
    [
        ({"input": 0.5, "update": 0.1}, 50, "machine.prefetch"),
        ({"input": 0.0, "update": 0.6}, 50, "sparse"),
        ({"input": 0.0, "update": 0.1}, 5, "train.batch_size"),
        ({"input": 0.0, "update": 0.1}, 70, "language.sampled_words"),
    ],
)
def test_the_verdict_names_the_setting_to_change(shares, gflops, setting):
    config = loading.resolve({}, loading.load({"data": {"train": "a.txt"}, "language": {}}))
    assert setting in speed.verdict({"shares": shares, "gflops": gflops, "matmul_gflops": 100}, config)


@pytest.mark.parametrize(("step_seconds", "preset"), [(500.0, "fast"), (10.0, "best")])
def test_a_budget_picks_the_preset_and_steps_once(
    tickets, tmp_path, monkeypatch, stop_at, step_seconds, preset
):
    trial = budget._trial
    monkeypatch.setattr(budget, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(budget, "_trial", lambda *arguments: (min(20, trial(*arguments)[0]), step_seconds))
    config = samples.QUIET | {
        "data": {"train": tickets},
        "inputs": ["size"],
        "heads": ["hours"],
        "budget": "1h",
    }
    with stop_at(3), pytest.raises(KeyboardInterrupt):
        paceline.train(config, out=tmp_path / "a")
    monkeypatch.setattr(budget, "_trial", None)
    resumed = paceline.train(config, out=tmp_path / "a")
    stored = YAML().load(tmp_path / "a/config.yaml")
    assert (stored["preset"], stored["train"]["steps"]) == (preset, resumed.steps)
    assert 3 < resumed.steps <= 3600 / step_seconds
    repeated = paceline.train(tmp_path / "a/config.yaml", out=tmp_path / "b")
    assert repeated.final_weights_sha256 == resumed.final_weights_sha256
