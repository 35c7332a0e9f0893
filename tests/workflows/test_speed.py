import json
import time
from unittest import mock

import pytest
import torch
from ruamel.yaml import YAML

import paceline
from paceline.config import loading
from paceline.engine import precision
from paceline.engine.flops import FlopCounter, useful_threads
from paceline.engine.stepper import Stepper
from paceline.language.family import FAMILY
from paceline.rows.data.batches import TrainingBatches
from paceline.workflows import budget, speed
from tests import samples


@pytest.fixture
def tickets(tmp_path):
    return samples.write_csv(tmp_path / "tickets.csv", samples.tickets())


def test_speed_times_each_phase_and_model_and_writes_a_trace(tickets, tmp_path, command):
    arguments = ["speed", tickets, "--target", "team", "--steps", 3, "--preset", "fast", "--valid", 0.2]
    result = json.loads(command(*arguments, "--trace", tmp_path / "trace.json", "--json")[1])
    assert list(result["shares"]) == ["input", "forward", "backward", "update"]
    assert min(result["shares"].values()) > 0
    assert any("lstm" in e.get("name", "") or "mm" in e.get("name", "") for e in trace_events(tmp_path))
    assert result["operations"]["products"] > 0 and result["operations"]["other"] > 0
    assert set(result["members"]) == {"network", "trees", "linear"} and all(result["members"].values())
    assert "one batch repeated" in command(*arguments)[1]


def test_the_shares_of_a_step_are_the_time_that_its_phases_take(tickets, command, monkeypatch):
    """The clock moves only when a phase moves it, so the true shares are known."""
    now = 0.0

    def takes(seconds, owner, name):
        original = getattr(owner, name)

        def timed(*arguments, **keywords):
            nonlocal now
            now += seconds
            return original(*arguments, **keywords)

        monkeypatch.setattr(owner, name, timed)

    takes(1, TrainingBatches, "batch")
    takes(2, Stepper, "forward")
    takes(3, Stepper, "backward")
    takes(4, Stepper, "update")
    monkeypatch.setattr(speed, "time", mock.Mock(perf_counter=lambda: now))
    monkeypatch.setattr(speed, "measure_matmul_rate", lambda placement: 1e9)
    arguments = ["--input", "size", "--target", "team", "--steps", 3, "--json", "blend.members=[network]"]
    result = json.loads(command("speed", tickets, *arguments)[1])
    assert result["shares"] == pytest.approx({"input": 0.1, "forward": 0.2, "backward": 0.3, "update": 0.4})
    assert result["step_seconds"] == pytest.approx(10)


def test_time_goes_to_products_or_to_other_operations_and_waiting_to_neither():
    matrix = torch.randn(300, 300)
    with FlopCounter() as counter:
        matrix @ matrix
        product_seconds = counter.product_seconds
        assert product_seconds > 0 and not counter.other_seconds
        started = time.perf_counter()
        time.sleep(0.05)
        matrix.sin()
        elapsed = time.perf_counter() - started
    assert counter.product_seconds == product_seconds
    assert 0 < sum(counter.other_seconds.values()) <= elapsed - 0.05


def test_the_limit_is_the_fastest_product_even_if_the_run_does_not_use_it(tickets, command, monkeypatch):
    monkeypatch.setattr(precision, "processor", lambda: precision.Processor(bfloat16=True, onednn=True))
    monkeypatch.setattr(
        speed,
        "measure_matmul_rate",
        lambda way: 5e11 if way.mixed_precision else 1e11 + 1e11 * way.uses_onednn,
    )
    settings = ["blend.members=[network]", "machine.precision=float32", "machine.device=cpu"]
    result = json.loads(
        command("speed", tickets, "--input", "size", "--target", "team", "--steps", 2, "--json", *settings)[1]
    )
    assert (result["matmul_gflops"], result["matmul_arithmetic"]) == (500, "bfloat16")
    assert result["arithmetic"] == "float32" and "machine.precision=auto" in result["verdict"]


def test_a_run_without_a_network_has_only_its_members_timed(tickets, command):
    code, out, _ = command("speed", tickets, "--input", "size", "--target", "team", "blend.members=[linear]")
    assert code == 0 and "a whole run  linear" in out and "network" not in out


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
    ("measured", "said"),
    [
        ({"members": {"network": 5, "trees": None}}, "blend.trees.rate"),
        ({"shares": {"input": 0.5, "update": 0.1}}, "machine.prefetch"),
        ({"shares": {"input": 0.0, "update": 0.6}}, "sparse"),
        ({"gflops": 32, "operations": {"products": 0.4, "other": 0.5, "between": 0.1}}, "above all clamp"),
        ({"gflops": 32, "operations": {"products": 0.8, "other": 0.1, "between": 0.1}}, "run at 40% of"),
        (
            {"gflops": 5, "operations": {"products": 0.1, "other": 0.3, "between": 0.6}},
            "many small operations",
        ),
        ({}, "language.sampled_words"),
    ],
)
def test_the_verdict_names_the_cause_and_the_setting_to_change(measured, said):
    config = loading.resolve({}, loading.load({"data": {"train": "a.txt"}, "language": {}}))
    sound = {
        "shares": {"input": 0, "update": 0.1},
        "gflops": 70,
        "matmul_gflops": 100,
        "members": {"network": 5},
    }
    assert said in speed.describe_bottleneck(
        sound | {"operations": {}, "slowest_others": ["clamp"]} | measured, config
    )


def test_threads_follow_the_size_of_a_step():
    class Product(torch.nn.Linear):
        def step(self, batch, carry):
            return {"loss": (self(batch).sum(), len(batch))}, None

    def threads(rows):
        return useful_threads(Product(100, 100), mock.Mock(batch=lambda *_: torch.zeros(rows, 100)), 64)

    assert [threads(rows) for rows in (10, 4_000, 100_000)] == [2, 8, 64]


@pytest.mark.parametrize(("step_seconds", "preset"), [(500.0, "fast"), (10.0, "best")])
def test_a_budget_picks_the_preset_and_steps_once(
    tickets, tmp_path, monkeypatch, stop_at, step_seconds, preset
):
    trial = budget._trial
    monkeypatch.setattr(budget, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(budget, "_trial", lambda *given: (min(20, trial(*given)[0]), step_seconds, 0))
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
