"""Blends and folds, as a user meets them."""

import datetime
import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import torch

import paceline
from paceline import PacelineError
from paceline.config import loading
from paceline.engine import pytree
from paceline.engine.hardware import Hardware
from paceline.engine.stepper import Stepper
from paceline.rows.family import FAMILY
from paceline.rows.models.registry import MEMBERS
from paceline.run.training import TrainContext
from tests import samples
from tests.serving.shipped import assert_same_rows, export_here, serving

FAST = samples.QUIET | {"preset": "fast"}


def table(**columns):
    return [
        dict(zip(columns, row, strict=True))
        for row in zip(*map(list, map(np.ndarray.tolist, map(np.array, columns.values()))), strict=True)
    ]


def trained(rows, folder, heads=("y",), **settings):
    data = {"train": samples.write_csv(folder / "train.csv", rows)} | settings.pop("data", {})
    heads = heads if isinstance(heads, dict) else list(heads)
    return paceline.train(FAST | {"data": data, "heads": heads} | settings, out=folder / "run")


def planned(rows, folder, **settings):
    data = {"train": samples.write_csv(folder / "train.csv", rows)} | settings.pop("data", {})
    dataset = FAMILY.open(loading.load({"data": data, "heads": ["team"]} | settings))
    return FAMILY.plan(dataset, "balanced").config


@pytest.fixture(scope="module")
def blend(tmp_path_factory):
    """Its result and its folder. A third of the rows lack one of the labels."""
    folder = tmp_path_factory.mktemp("blend")
    rows = [row | ({} if i % 3 else {"topic": ""}) for i, row in enumerate(samples.tickets(240))]
    config = samples.blend_config(samples.write_csv(folder / "train.csv", rows), epochs=6)
    config["data"]["test"] = samples.write_csv(folder / "test.csv", samples.tickets(60, seed=1))
    return paceline.train(config, out=folder / "run"), folder


def test_folds_score_every_row_and_each_member_is_shown_alone(blend):
    run, folder = blend
    assert run.valid["rows"] == 240 and run.valid["heads"]["topic"]["rows"] == 160
    assert set(run.members) == {"network", "trees", "linear"}
    for head in ("topic", "tags", "hours"):
        assert sum(member["weights"][head] for member in run.members.values()) == pytest.approx(1, abs=1e-3)
        best_alone = min(member["valid"]["heads"][head]["loss"] for member in run.members.values())
        assert run.valid["heads"][head]["loss"] < 1.1 * best_alone + 0.02
    assert run.test["heads"]["topic"]["accuracy"] > 0.9 and run.test["heads"]["hours"]["rmse"] < 0.5
    assert run.members["trees"]["valid"]["heads"]["hours"]["r2"] > 0.9
    assert 'id="members"' in (folder / "run/report.html").read_text()
    scored = paceline.load(folder / "run").evaluate(folder / "test.csv")
    for head, scores in run.test["heads"].items():
        assert scored["heads"][head] == pytest.approx(scores, rel=1e-3, abs=1e-5)


def test_run_export_and_server_agree_without_torch_or_lightgbm(blend, tmp_path):
    _, folder = blend
    rows = samples.tickets(40, seed=2)
    rows[0] |= {"body": "", "size": None, "plan": "new", "opened": None, "point": None}
    expected = paceline.load(folder / "run").predict(rows)
    program = (
        "import json, sys; sys.modules.update(torch=None, lightgbm=None); import paceline; "
        "print(json.dumps(paceline.load(sys.argv[1]).predict(json.load(sys.stdin))))"
    )
    export = export_here(folder / "run", tmp_path / "export")
    done = subprocess.run(
        [sys.executable, "-c", program, export], input=json.dumps(rows), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert_same_rows(json.loads(done.stdout), expected)
    with serving(paceline.load(export)) as client:
        answers = [client.post("/predict", json={"rows": [row]}).json()["predictions"][0] for row in rows[:5]]
    assert [answer["hours_predicted"] for answer in answers] == pytest.approx(
        [row["hours_predicted"] for row in expected[:5]], abs=1e-4
    )


def test_a_rows_prediction_does_not_depend_on_the_rows_beside_it(blend):
    model, rows = paceline.load(blend[1] / "run"), samples.tickets(30)
    together = [row["hours_predicted"] for row in model.predict(rows)]
    assert together == pytest.approx([model.predict([row])[0]["hours_predicted"] for row in rows], rel=1e-9)


def test_a_warm_start_takes_the_network_of_a_run_in_folds(blend, tmp_path):
    _, folder = blend
    settings = {"start_from": {"run": str(folder / "run")}, "freeze": {"all_but": ["heads"]}}
    trained(
        samples.tickets(40, seed=3), tmp_path, ["topic"], data={"folds": 2}, train={"steps": 2}, **settings
    )
    old, new = (
        safetensors.numpy.load_file(parent / "run/model/model.safetensors") for parent in (folder, tmp_path)
    )
    for name in ("trunk.layers.0.weight", "folds.1.trunk.layers.0.weight"):
        np.testing.assert_array_equal(new[name], old["trunk.layers.0.weight"])


@pytest.mark.parametrize("members", [1, 3])
def test_stacked_folds_equal_folds_one_by_one_and_learn_nothing_from_their_own_rows(members, tmp_path):
    config = samples.blend_config(samples.write_csv(tmp_path / "a.csv", samples.tickets(40)))
    config["inputs"]["body"]["encoder"]["dropout"] = config["trunk"]["dropout"] = 0.0
    config["trunk"]["members"] = members
    dataset = FAMILY.open(loading.load(config))
    config = FAMILY.plan(dataset, "fast").config
    with Hardware(config.machine) as hardware:
        work = FAMILY.training(FAMILY.prepare(dataset, config, None, None), TrainContext(hardware)).work
    model, batch = work.model, pytree.as_tensors(work.batches.batch(0, 0))

    def gradients(batch, stacks):
        assert model._stacks or not stacks
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(model, "_stacks", stacks)
            totals = model.step(batch, None)[0]
        found = torch.autograd.grad(totals["loss"][0], list(model.parameters()))
        named = {
            name: gradient.to_dense()
            for (name, _), gradient in zip(model.named_parameters(), found, strict=True)
        }
        return named | {name: torch.stack(pair) for name, pair in totals.items()}

    expected = gradients(batch, False)
    torch.testing.assert_close(gradients(batch, True), expected, rtol=1e-4, atol=1e-4)
    changed = gradients(batch | {"hours/labels": batch["hours/labels"] + 5 * (batch["parts"] == 1)}, True)
    for fold, learns in (("folds.1.", False), ("folds.2.", True), ("", True)):
        name = f"{fold}trunk.layers.0.weight"
        assert torch.allclose(changed[name], expected[name], atol=1e-4) != learns


@pytest.fixture
def steps_on_two_cores(monkeypatch):
    """Each step's threads."""
    steps, step = [], Stepper.step

    def watched(*arguments):
        steps.append(torch.get_num_threads())
        step(*arguments)

    for module in ("engine.hardware", "rows.ensemble.process"):
        monkeypatch.setattr(f"paceline.{module}.usable_cores", lambda: 2)
    monkeypatch.setattr("paceline.engine.torch_globals.thread_count", lambda stated: 2)
    monkeypatch.setattr(Stepper, "step", watched)
    return steps


def six_steps(folder):
    return trained(
        table(x=np.arange(99) % 9, y=np.arange(99) % 9 / 7), folder, train={"steps": 6}, machine={}
    )


def test_a_stop_while_it_waits_for_the_trees_trains_no_step_again(steps_on_two_cores, tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "paceline.rows.ensemble.scheduler.MemberScheduler.is_done",
            lambda *_: signal.raise_signal(signal.SIGINT),
        )
        six_steps(tmp_path)
    assert six_steps(tmp_path).resumed_from_step == 6
    assert steps_on_two_cores == [1] * 6, "the network leaves one of the two cores to the trees"


def test_no_label_leaks_into_the_scores_of_folds(tmp_path):
    random, rows = np.random.default_rng(0), 3000
    columns = {f"c{size}": [f"v{i}" for i in random.integers(size, size=rows)] for size in (40, 60, 300, 900)}
    run = trained(
        table(**columns, code=random.integers(500, size=rows), y=random.choice(["a", "b"], rows)), tmp_path
    )
    assert run.valid["rows"] == rows
    for scores in (run.valid, *(member["valid"] for member in run.members.values())):
        assert scores["heads"]["y"]["roc_auc"] == pytest.approx(0.5, abs=0.03)  # three standard errors


def test_whole_numbers_are_codes_only_where_their_order_means_nothing(tmp_path):
    random, rows = np.random.default_rng(0), 3000
    store, age = random.integers(400, size=rows), random.integers(18, 90, rows)
    y = random.normal(size=400)[store] + age / 20 + random.normal(0, 0.1, rows)
    run = trained(table(store=store + 1000, age=age, noise=random.integers(200, size=rows), y=y), tmp_path)
    inputs = json.loads((tmp_path / "run/run.json").read_text())["settings"]["inputs"]
    assert [name for name, settings in inputs.items() if settings["codes"]] == ["store"]
    assert run.valid["heads"]["y"]["r2"] > 0.95


def test_the_gap_between_two_dates_is_read(tmp_path):
    random, rows = np.random.default_rng(0), 400
    start, days = random.integers(3000, size=rows), random.integers(20, size=rows)
    ordered, sent = (
        [str(datetime.date(2015, 1, 1) + datetime.timedelta(int(day))) for day in offsets]
        for offsets in (start, start + days)
    )
    run = trained(table(ordered=ordered, sent=sent, y=np.where(days > 9, "late", "prompt")), tmp_path)
    assert run.valid["heads"]["y"]["accuracy"] > 0.97
    (row,) = paceline.load(tmp_path / "run").predict([{"ordered": "2031-05-01", "sent": "2031-05-19"}])
    assert row["y_predicted"] == "late"


def test_two_texts_are_compared(tmp_path):
    random = np.random.default_rng(0)
    first, other = (
        [" ".join(f"w{i}" for i in random.integers(500, size=8)) for _ in range(300)] for _ in range(2)
    )
    second = [text.partition(" ")[2] if i % 2 else other[i] for i, text in enumerate(first)]
    run = trained(table(first=first, second=second, y=["apart", "alike"] * 150), tmp_path)
    assert run.valid["heads"]["y"]["accuracy"] > 0.97


def test_a_skewed_amount_is_predicted_without_bias(tmp_path):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 3000))
    rows = table(a=a, b=b, y=np.exp(0.5 * (a + b) + random.normal(0, 0.7, 3000)))
    trained(rows, tmp_path, blend={"members": ["trees", "linear"]})
    held = safetensors.numpy.load_file(tmp_path / "run/held_out.safetensors")
    for member in ("trees", "linear"):  # in standard deviations; the mean of logarithms would be off by 0.17
        assert abs(held[f"outputs/y/{member}"].mean() - held["batch/y/labels"].mean()) < 0.07


def test_a_blend_without_the_network_predicts_without_torch(tmp_path):
    run = trained(samples.tickets(60), tmp_path, ["team"], inputs=["body"], blend={"members": ["linear"]})
    assert run.members["linear"]["weights"] == {"team": 1} and run.valid["heads"]["team"]["accuracy"] == 1
    program = (
        "import sys; sys.modules['torch'] = None; import paceline; "
        "print(paceline.load(sys.argv[1]).predict([{'body': 'card'}]))"
    )
    done = subprocess.run([sys.executable, "-c", program, tmp_path / "run"], capture_output=True, text=True)
    assert "'billing'" in done.stdout, done.stderr


def test_a_refit_learns_from_the_hold_out_without_flattering_it(tmp_path):
    random = np.random.default_rng(0)
    rows = table(text=[f"only w{i}x here" for i in range(300)], y=random.choice(["a", "b"], 300))
    blend = {"members": ["linear"], "refit": True, "linear": {"penalty": 0.01}}
    run = trained(rows, tmp_path, inputs={"text": {"type": "text"}}, data={"valid": 0.4}, blend=blend)
    assert run.valid["heads"]["y"]["roc_auc"] < 0.7
    assert paceline.load(tmp_path / "run").evaluate(rows)["heads"]["y"]["roc_auc"] > 0.99


def test_a_network_that_adds_nothing_stops_at_its_audition(tmp_path):
    settings = {"blend": {"audition": True}, "inputs": ["body"], "data": {"valid": 0.3}}
    train = {"steps": 50, "restarts": [2], "optimizer": {"type": "sgd", "lr": 1e-9}}
    assert trained(samples.tickets(100), tmp_path, ["topic"], train=train, **settings).steps == 2


def test_a_run_goes_on_where_lightgbm_cannot_be_loaded(tmp_path, monkeypatch, caplog):
    (tmp_path / "lightgbm.py").write_text("raise OSError('libomp.dylib was not found')")
    monkeypatch.syspath_prepend(tmp_path)
    run = trained(samples.tickets(60), tmp_path, ["hours"], inputs=["size", "plan"])
    assert set(run.members) == {"network", "linear", "ridge", "extra_trees"}
    assert "libomp.dylib was not found" in caplog.text


def test_a_budget_sizes_the_trees_too(tmp_path):
    settings = {"inputs": ["size", "plan"], "budget": "1s", "preset": "best"}
    trained(samples.tickets(200), tmp_path, ["hours"], **settings)
    trees = json.loads((tmp_path / "run/run.json").read_text())["settings"]["blend"]["trees"]
    assert trees["rounds"] < 3000 and trees["rate"] >= 0.03


@pytest.mark.parametrize(
    ("settings", "members", "validation"),
    [
        ({"inputs": ["size", "plan"]}, [*MEMBERS], (None, 8)),
        ({"inputs": ["body"]}, ["network", "linear"], (None, 5)),
        (
            {"inputs": ["size"], "data": {"valid": 0.3}},
            [name for name in MEMBERS if name != "feature_trees"],
            (0.3, None),
        ),
        ({"inputs": ["size"], "data": {"valid": 0.0}}, ["network"], (0.0, None)),
        ({"inputs": ["size"], "trunk": {"hidden": [8]}}, ["network"], (0.1, None)),
        ({"inputs": {"body": {"encoder": {"type": "lstm"}}}}, ["network"], (0.1, None)),
        ({"inputs": ["body"], "heads": {"title": {"type": "text"}}}, ["network"], (0.1, None)),
    ],
)
def test_the_default_members_and_validation(settings, members, validation, tmp_path):
    config = planned(samples.tickets(100), tmp_path, **settings)
    assert config.blend.members == members and (config.data.valid, config.data.folds) == validation


@pytest.mark.parametrize(("repeats", "members"), [(1, ["network"]), (30, ["network", "linear"])])
def test_long_texts_keep_the_linear_model_among_many_classes(repeats, members, tmp_path):
    rows = [
        {"body": f"a few words about case {row}. " * repeats, "team": f"t{row % 320}"} for row in range(3200)
    ]
    assert planned(rows, tmp_path, inputs=["body"]).blend.members == members


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": {"folds": 20}}, "20 folds need 40 rows or more"),
        ({"data": {"valid": 0.0}, "blend": {"members": ["trees"]}}, "Add folds=5"),
        ({"inputs": ["body"], "blend": {"members": ["network", "trees"]}}, "trees can read none"),
        ({"heads": {"team": {"loss": "l2"}}, "blend": {"members": ["trees"]}}, 'Add "network"'),
        ({"inputs": {"opened": {"compared_with": ["size"]}, "size": {}}}, "not another date input"),
    ],
)
def test_settings_that_make_no_blend_are_refused_before_anything_is_written(settings, message, tmp_path):
    with pytest.raises(PacelineError, match=message):
        trained(samples.tickets(30), tmp_path, **{"heads": ["team"], "inputs": ["size"]} | settings)
    assert not (tmp_path / "run/run.json").exists()
