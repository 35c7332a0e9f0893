"""Finished models and exports, made and used through the public interface alone.

Each is stored as `model/`, the data to predict from, and `expected.json`.
"""

import contextlib
import io
import json
import logging
import shutil
import tempfile
from pathlib import Path

import pytest

import paceline
from paceline.cli.main import run
from tests import samples

HERE = Path(__file__).parent
RELEASES = sorted(path.name for path in HERE.glob("v*"))
DATA = {
    "image": "pictures",
    "rows-export": "data.csv",
    "blend-export": "data.csv",
    "language-export": "data.txt",
    "forecast-export": "data.csv",
    "spans-export": "data.jsonl",
}
LACKING = {
    "v0.1.0": ("blend", "blend-export", "pretrained", "forecast-export", "spans", "spans-export"),
    "v0.2.0": ("forecast-export", "spans", "spans-export"),
}
"""What a release could not yet make."""
_LEARNING = {"epochs": 8, "optimizer": {"type": "adamw", "lr": 0.03}}


def stored(names):
    return [(release, name) for release in RELEASES for name in names if name not in LACKING.get(release, ())]


def command(*arguments):
    """What the command prints. It must succeed."""
    logger = logging.getLogger("paceline")
    before = logger.handlers, logger.level, logger.propagate
    try:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            assert run([str(argument) for argument in arguments]) == 0, arguments
    finally:
        logger.handlers, logger.level, logger.propagate = before
    return printed.getvalue()


def assert_close(found, expected, rel=1e-3):
    """Later versions may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_close(found[key], value, rel)
    elif isinstance(expected, list):
        for one, other in zip(found, expected, strict=True):
            assert_close(one, other, rel)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=rel, abs=1e-4)
    else:
        assert found == expected


def answers(name):
    """In the working folder, which holds the model and its data."""
    model, data = paceline.load("model"), DATA[name]
    if name == "language-export":
        given = {"predictions": model.predict("the cat sees a zebra\n")}
        given["generated"] = model.generate("my", tokens=8, temperature=0)
    elif name == "forecast-export":
        given = {"predictions": model.forecast(data, interval=0.9).astype({"date": str}).to_dict("records")}
    elif name == "image":
        pictures = sorted(Path(data).glob("*/*.png"))
        given = {"predictions": model.predict([{"image": path.as_posix()} for path in pictures], top_k=2)}
    else:
        given = {"predictions": model.predict(data, top_k=2)}
    return given | {"scores": model.evaluate(data)}


def make(name):
    """In the working folder, which is empty."""
    write_data(name, Path(DATA[name]), size=1, seed=1)
    model = Path("model").resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_data(name, Path(DATA[name]), size=16, seed=0)
        paceline.train(config_of(name), out="run")
        if name.endswith("-export"):
            command("export", "run", "-o", model)
        else:
            shutil.copytree("run/model", model)
    Path("expected.json").write_text(json.dumps(answers(name), indent=1) + "\n")
    assert not any(scratch.encode() in path.read_bytes() for path in model.iterdir())


def write_data(name, path, size, seed):
    if name == "image":
        samples.write_pictures(path, each=2 * size, seed=seed)
    elif name == "forecast-export":  # The last three days have no units, only their promotions.
        rows = samples.sales(max(2, size // 2), 43, seed)
        samples.write_csv(path, [row | {"units": ""} if i % 43 >= 40 else row for i, row in enumerate(rows)])
    elif name == "spans-export":
        samples.write_jsonl(path, samples.requests(4 * size, seed))
    elif name in ("rows-export", "blend-export"):
        samples.write_csv(path, samples.tickets(4 * size, seed))
    else:
        samples.write_corpus(path, lines=4 * size, seed=seed)


def config_of(name):
    if name == "image":
        # One epoch, so that the confidences stay short of 1 and show any change in how a picture is read.
        config = samples.picture_config(DATA[name], **_LEARNING | {"epochs": 1})
        config["inputs"]["image"] |= {"size": 8, "encoder": {"type": "cnn", "channels": [4, 4]}}
        return config
    if name == "forecast-export":
        forecast = {"horizon": 3, "series": ["store"], "effort": 0.01}
        data = {"train": DATA[name], "time": "date"}
        return {"data": data, "heads": ["units"], "inputs": ["promotion"], "forecast": forecast}
    if name == "spans-export":
        encoder = {"embedding": 8, "hidden": 8, "window": 8}
        return samples.spans_config(DATA[name], steps=60) | {"inputs": {"text": {"encoder": encoder}}}
    if name == "blend-export":
        return samples.blend_config(DATA[name], **_LEARNING)
    if name == "language-export":
        config = samples.language_config(DATA[name], **_LEARNING)
        config["language"] = {"window": 4, "ngrams": 2, "model": {"hidden": 4, "embedding": 4}}
        return config
    config, words = samples.every_kind_config(DATA[name], **_LEARNING), {"embedding": 4, "hidden": 2}
    config["inputs"]["body"]["encoder"] |= {"ngrams": {"width": 2, "vocabulary": 100}, "lstm": words}
    config["inputs"]["story"]["encoder"] |= words
    config["heads"]["title"] |= words | {"max_words": 3}
    config["trunk"] = {"hidden": [8], "members": 2, "number_bins": 2, "column_width": 2}
    return config
