import torch
from torch import nn

import paceline
from paceline.config.training import Machine
from paceline.engine.hardware import Hardware
from paceline.rows.columns.summary import DataSummary
from tests import samples
from tests.devices.benches import CPU, CUDA, MPS, STAND_IN_CUDA, STAND_IN_MPS, heard, on
from tests.reliability import forks, runs


class Noting(nn.Module):
    """Notes the type of its product, its LSTM's states and its loss."""

    def __init__(self):
        super().__init__()
        self.product, self.lstm, self.output = nn.Linear(2, 2), nn.LSTM(2, 2), nn.Linear(2, 1)

    def step(self, batch, carry):
        product = self.product(batch)
        states = self.lstm(product)[0]
        chances = self.output(states).sigmoid()
        loss = nn.BCELoss(reduction="sum")(chances, torch.ones_like(chances))
        self.types = product.dtype, states.dtype, loss.dtype
        return {"loss": (loss, len(batch))}, None


@on(CPU, *CUDA, *MPS)
def test_an_own_step_is_autocast_only_when_asked_and_a_job_gets_its_batch_beside_it(bench, folder):
    model, batches, places = Noting(), [torch.ones(3, 1, 2)], []
    jobs = [paceline.Job(lambda view: places.append(view.model.product(view.batch).device.type), every=1)]
    for asked, product in (("auto", torch.float32), ("bfloat16", torch.bfloat16)):
        overrides = {"machine.device": bench.kind, "machine.precision": asked, "log.tensorboard": False}
        paceline.fit(model, batches, out=folder / asked, steps=1, jobs=jobs, overrides=overrides)
        assert model.types == (product, torch.float32, torch.float32)
    assert places == [bench.kind] * 2


@on(STAND_IN_CUDA, STAND_IN_MPS)
def test_auto_is_mixed_only_on_a_cuda_card_that_has_bfloat16(bench, folder):
    def is_mixed(asked):
        with Hardware(Machine(device=bench.kind, precision=asked)) as hardware:
            return hardware.place(Noting(), None).mixed_precision

    assert (is_mixed("auto"), is_mixed("float32")) == (bench.kind == "cuda", False)
    if bench.kind == "cuda":
        torch.cuda.is_bf16_supported = lambda **_: False
        with heard() as said:
            assert not is_mixed("auto") and not is_mixed("bfloat16")
        assert said.getvalue().count("this GPU has no bfloat16") == 1


def train_the_default_models(folder):
    DataSummary.length = lambda *_, **__: {"epochs": 1, "batch_size": 16}
    tickets = samples.write_csv(folder / "tickets.csv", samples.tickets(40))
    columns = {
        "text": {"inputs": ["body"], "heads": ["team", "tags"]},
        "table": {"inputs": ["size", "plan", "opened", "point"], "heads": ["hours"]},
        "document": {"inputs": {"story": {"encoder": {"type": "hierarchical"}}}, "heads": ["topic"]},
        "title": {"inputs": ["body"], "heads": {"title": {"type": "text"}}},
    }
    configs = {name: {"data": {"train": tickets}} | settings for name, settings in columns.items()}
    configs["image"] = {"data": {"train": samples.write_pictures(folder / "pictures")}, "heads": ["label"]}
    configs["language"] = {"data": {"train": samples.write_corpus(folder / "corpus.txt")}, "language": {}}
    overrides = {"machine.device": "cpu", "machine.precision": "bfloat16", "train.steps": 2}
    for name, config in configs.items():
        paceline.train(config, out=folder / name, overrides=overrides | {"log.tensorboard": False})
        last = [record["metrics"] for record in runs.records(folder / name) if record["split"] == "train"][-1]
        assert last["skipped_steps"] == 0 and last["loss"] > 0, name


def test_every_default_model_trains_in_bfloat16_on_a_processor_with_only_avx2(tmp_path):
    environment = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    code, _, said = forks.Fork(train_the_default_models, tmp_path, environment=environment).wait()
    assert code == 0, said
