"""Every model's whole life on each device."""

import numpy as np
import pytest
import safetensors.numpy

import paceline
from paceline.config import encoders
from paceline.config.user_config import flatten_settings
from paceline.engine.loop import Loop
from paceline.rows.columns.registry import HEADS, INPUTS
from paceline.run.saved import read_model
from paceline.workflows.export import export
from tests import samples
from tests.devices import models
from tests.devices.benches import CPU, CUDA, MPS, STAND_IN_CUDA, STAND_IN_MPS
from tests.reliability import runs


def live(bench, model, folder):
    config, out = model(folder), folder / "run"
    machine = {"machine.device": bench.kind, "machine.precision": "bfloat16"}
    with pytest.MonkeyPatch.context() as patch:
        if bench.kind == "cuda" and model in models.DENSE:
            patch.setattr(Loop, "_step", bench.forbidding_waits()(Loop._step))
        runs.stopped_run(config, out, 1, overrides=machine)
        run = paceline.train(config, out=out, overrides=machine)
    assert (run.resumed_from_step, run.steps) == (1, 3)
    assert [r["metrics"]["skipped_steps"] for r in runs.records(out) if r["split"] == "train"] == [0, 0]
    if bench.is_real and bench.kind == "cuda":
        unbroken = paceline.train(config, out=folder / "unbroken", overrides=machine)
        assert run.final_weights_sha256 == unbroken.final_weights_sha256

    there, here = (answers(config, out, device) for device in (bench.kind, "cpu"))
    # The tolerance is for TF32, in which cuDNN works.
    assert there == pytest.approx(here, rel=1e-2 if bench.is_real else 1e-4, abs=1e-5)

    if model in models.GENERATORS:
        return
    # Either way the graph is held to torch's answers. A stand-in's process can be the exporting one.
    if bench.is_real:
        export(str(out), str(folder / "export"), trust_code=True)
    elif bench.kind == "cuda":  # an export is made on the CPU, so one stand-in is enough
        from paceline.workflows.export_process import convert

        convert(read_model(str(out)), trust_code=True)


def answers(config, out, device):
    overrides = {"machine.device": device} | (
        {"heads.title.beams": 2} if "title" in config.get("heads", ()) else {}
    )
    model, source = paceline.load(out, overrides=overrides, trust_code=True), config["data"]["train"]
    if "language" in config:
        assert model.generate("the cat", tokens=3, seed=0)
        return [model.evaluate(source)["loss"]]
    numbers = [value for row in model.predict(source) for value in row.values() if isinstance(value, float)]
    return numbers + [head["loss"] for head in model.evaluate(source)["heads"].values()]


@pytest.mark.filterwarnings("error:RNN module weights")
@pytest.mark.parametrize("bench", [*CUDA, *MPS], ids=str)
@pytest.mark.parametrize("model", models.MODELS)
def test_a_model_trains_resumes_predicts_and_exports(model, bench, tmp_path):
    bench.run(live, model, tmp_path)


def test_the_models_have_every_kind_and_encoder(tmp_path, monkeypatch):
    for name in ("write_bert", "write_resnet"):
        monkeypatch.setattr(samples, name, str)
    named = set()
    for model in models.MODELS:
        (folder := tmp_path / model.__name__).mkdir()
        named |= {
            (key[0], value) for key, value in flatten_settings(model(folder)).items() if key[-1] == "type"
        }
    classes = [member for member in vars(encoders).values() if "type" in getattr(member, "model_fields", ())]
    kinds = {
        encoder.model_fields["type"].default
        for encoder in classes
        if not encoder.model_fields["type"].is_required()
    }
    assert named >= {("inputs", kind) for kind in {*INPUTS, *kinds}} | {("heads", kind) for kind in HEADS}


def without_chance(task, folder):
    """Every sort of optimizer state, an average and a carry. Devices draw other numbers, so no dropout."""
    if task == "language":
        config = samples.language_config(samples.write_corpus(folder / "corpus.txt", 60))
        config["language"]["model"]["dropout"] = 0.0
        config["train"]["optimizer"] = {"type": "sgd", "lr": 0.3, "momentum": 0.9}
    else:
        config = samples.text_config(samples.write_csv(folder / "tickets.csv", samples.tickets(40)))
        words = {"embedding": 8, "hidden": 8, "dropout": 0.0, "word_dropout": 0.0}
        config["inputs"]["body"]["encoder"] = {"type": "hybrid", "ngrams": {"dropout": 0.0}, "lstm": words}
        config |= {"trunk": {"dropout": 0.0}}
    config["train"] |= {"steps": 4, "epochs": None, "average_from": 0.0}
    return config


def train_to(bench, config, out, step):
    overrides = {"machine.device": bench.kind, "machine.precision": "float32"}
    runs.stopped_run(config, out, step, overrides=overrides)


def state_at(step, out):
    (folder,) = out.glob(f"checkpoints/step-*0{step}")
    parts = [safetensors.numpy.load_file(folder / f"{name}.safetensors") for name in ("weights", "training")]
    return parts[0] | parts[1]


@pytest.mark.parametrize(
    "route",
    [
        (CPU, STAND_IN_CUDA, STAND_IN_MPS, CPU),
        (STAND_IN_MPS, STAND_IN_CUDA, CPU, STAND_IN_MPS),
        *(pytest.param((real.values[0], CPU) * 2, marks=real.marks) for _, real in (CUDA, MPS)),
    ],
    ids=lambda route: " to ".join(map(str, route)),
)
@pytest.mark.parametrize("task", ["rows", "language"])
def test_a_run_goes_from_device_to_device_with_all_its_state(task, route, tmp_path):
    config = without_chance(task, tmp_path)
    CPU.run(train_to, config, tmp_path / "unbroken", 4)
    for step, bench in enumerate(route, 1):
        bench.run(train_to, config, tmp_path / "moved", step)
    moved, unbroken = state_at(4, tmp_path / "moved"), state_at(4, tmp_path / "unbroken")

    slots = {name.split("/")[1] for name in moved if name.startswith("optimizer/")}
    adam = {"mean", "square", "row_square", "row_step"} if task == "rows" else set()
    assert slots == {"updates", "velocity", *adam} and moved.keys() == unbroken.keys()
    assert ("carry/0" in moved) == (task == "language")
    tolerance = 1e-3 if any(not bench.is_real for bench in route) else 5e-2
    for name, tensor in unbroken.items():
        assert np.linalg.norm(moved[name] - tensor) <= tolerance * np.linalg.norm(tensor), name
