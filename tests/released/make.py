"""Store what every later version must still handle: half-finished runs, models, exports and the interface.

    python -m tests.released.make [--missing]

It replaces the folder of the present version. Once a version is released, its files must never change:
`--missing` only adds the parts that the folder lacks, and must be run with that version's code installed.
"""

import argparse
import contextlib
import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import paceline
from paceline.run import folder as run_folder
from tests import samples, tiny_models
from tests.released import interface, shipped
from tests.reliability import runs

HERE = Path(__file__).parent
RELEASED = ("0.1.0", "0.2.0")
STOPPED_AT = 3
TASKS = ("rows", "blend", "language", "pretrained", "fit", "spans")
ARRAY = np.arange(6, dtype=np.int16).reshape(2, 3)
ENGINE = samples.QUIET | {"evaluate": {"every": 2}, "checkpoint": {"every": 100, "keep": 1}}
CONFIGS = {
    "blend": samples.blend_config("data.csv", steps=6, epochs=None),
    "spans": samples.spans_config("data.jsonl", steps=6)
    | {"inputs": {"text": {"encoder": {"embedding": 2, "hidden": 2, "window": 8}}}},
    "rows": {
        "data": {"train": "data.csv", "valid": 0.25},
        "inputs": {
            "body": {"type": "text", "encoder": {"type": "lstm", "embedding": 2, "hidden": 2}},
            "size": {"type": "number"},
            "plan": {"type": "category"},
        },
        "heads": {"topic": {"type": "category"}, "tags": {"type": "multilabel"}, "hours": {"type": "number"}},
        "trunk": {"hidden": [4], "members": 1, "number_bins": 2, "column_width": 2, "dropout": 0.0},
        "train": {"steps": 6, "batch_size": 8, "optimizer": {"type": "adamw", "lr": 0.01}},
    },
    "language": {
        "data": {"train": "data.txt", "valid": 0.2},
        "language": {
            "tokenizer": "word",
            "window": 4,
            "ngrams": 2,
            "model": {"hidden": 4, "embedding": 4, "dropout": 0.0},
        },
        "train": {"steps": 6, "batch_size": 2, "optimizer": {"type": "muon"}},
    },
    "pretrained": {
        "data": {"train": "data.txt", "valid": 0.2},
        "language": {"window": 8, "model": {"name": "source", "tune": "adapters"}},
        "train": {"steps": 6, "batch_size": 2},
    },
}


class Sums(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(2))

    def step(self, batch, carry):
        total = batch[0].float() @ self.weight + (0 if carry is None else carry / 2)
        return {"loss": ((total - batch[1].sum(1)).square().sum(), len(total))}, total


def train(task):
    """In the working folder, which holds the data and the run."""
    if task == "fit":
        windows = paceline.token_windows(np.arange(30) % 7, batch_size=2, window=2)
        settings = ENGINE | {"train.optimizer.lr": 0.1}
        return paceline.fit(Sums(), windows, valid=windows, out="run", steps=6, overrides=settings)
    return paceline.train("config.json", out="run")


def predictions(task):
    if task == "fit":
        return None
    if task == "spans":  # Three steps find nothing likely, so every candidate is stored.
        return paceline.load("run", overrides={"heads.entities.threshold": 0}).predict(samples.requests(1, 5))
    model = paceline.load("run")
    return model.predict(samples.tickets(2, seed=5) if task in ("rows", "blend") else "the cat sees a mouse")


def make(task):
    if task in ("rows", "blend"):
        columns = [*CONFIGS[task]["inputs"], *CONFIGS[task]["heads"]]
        samples.write_csv("data.csv", [{name: row[name] for name in columns} for row in samples.tickets(32)])
    elif task == "spans":
        samples.write_jsonl("data.jsonl", samples.requests(32))
    elif task != "fit":
        samples.write_corpus(Path("data.txt"), lines=20)
    if task == "pretrained":
        tiny_models.write_gpt2(Path("source"))
    if task in CONFIGS:
        Path("config.json").write_text(json.dumps(CONFIGS[task] | ENGINE, indent=1) + "\n")

    here, clean = f"{Path.cwd()}/", run_folder._without_credentials

    def relative(*arguments):
        return json.loads(json.dumps(clean(*arguments)).replace(here, ""))

    with mock.patch.object(run_folder, "_without_credentials", relative):
        runs.stop_at(STOPPED_AT, lambda: train(task))
    shutil.rmtree("source", ignore_errors=True)
    with tempfile.TemporaryDirectory() as copy, contextlib.chdir(shutil.copytree(".", f"{copy}/task")):
        expected = {"predictions": predictions(task), "valid": train(task).valid}
        expected["last_record"] = [r for r in runs.records("run") if r["split"] == "train"][-1]
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    assert not any(here.encode() in content for content in runs.contents(".").values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--missing", action="store_true", help="keep the parts that are there")
    release = HERE / f"v{paceline.__version__}"
    if not parser.parse_args().missing:
        if paceline.__version__ in RELEASED:
            parser.error(f"{release.name} is released, so its files cannot be replaced. Raise the version.")
        shutil.rmtree(release, ignore_errors=True)
    if not (release / "arrays").exists():
        paceline.ArrayStore(release / "arrays").save("codes", ARRAY)
    for name, maker in (dict.fromkeys(TASKS, make) | dict.fromkeys(shipped.DATA, shipped.make)).items():
        if (release / name).exists():
            continue
        (release / name).mkdir()
        try:
            with contextlib.chdir(release / name):
                maker(name)
        except BaseException:  # half of a part would pass for a whole one next time
            shutil.rmtree(release / name)
            raise
    if not (release / interface.FILE).exists():
        interface.write(release)


if __name__ == "__main__":
    main()
