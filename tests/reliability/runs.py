"""Short runs of each task, with all their sources of chance on, and what equal runs have in common."""

import json
import signal
from pathlib import Path

import pytest

import paceline
from paceline import storage
from paceline.engine.signals import Interrupted
from tests import samples
from tests.reliability.forks import signal_in_step

TASKS = ("rows", "blend", "pictures", "language")


def short_config(task, folder):
    """Two epochs of three or four steps. Validation and the log fall both inside an epoch and at its end."""
    if task == "rows":
        config = samples.every_kind_config(samples.write_csv(folder / "rows.csv", samples.tickets(50)))
        config["train"] |= {"average_from": 0.5, "schedule": {"type": "cosine", "warmup": 2}}
    elif task == "blend":
        config = samples.blend_config(samples.write_csv(folder / "blend.csv", samples.tickets(50)))
        config["blend"], config["train"]["average_from"] = samples.EVERY_MEMBER, "recent"
    elif task == "pictures":
        config = samples.picture_config(samples.write_pictures(folder / "pictures", each=9))
    else:
        config = samples.language_config(samples.write_corpus(folder / "corpus.txt", lines=42))
        config["language"]["ngrams"] = None
    return config | {"evaluate": {"every": 2}, "checkpoint": {"every": 2, "keep": 2}}


def records(out):
    """`metrics.jsonl` without its timings."""
    lines = storage.read(f"{out}/metrics.jsonl").splitlines()
    return [{key: value for key, value in json.loads(line).items() if key != "timing"} for line in lines]


def outcome(out):
    """All that a finished run must share with an unbroken one."""
    result = json.loads(storage.read(f"{out}/result.json"))
    model = {name: storage.sha256(f"{out}/model/{name}") for name in storage.list_files(f"{out}/model")}
    kept = {key: result[key] for key in ("steps", "final_weights_sha256", "valid", "test")}
    kept["members"] = {name: member | {"seconds": 0} for name, member in result["members"].items()}
    return kept | {"model": model, "records": records(out)}


def stop_at(step, train):
    """Call `train`, with a SIGTERM in that step."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted, match=f"saved at step {step}\\."):
        signal_in_step(step, signal.SIGTERM, patch=patch.setattr)
        train()


def stopped_run(config, out, step, **options):
    stop_at(step, lambda: paceline.train(config, out=out, **options))
    return out


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
