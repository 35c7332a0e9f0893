"""Runs, exports and servers for the tests of shipping. Each run is trained once in a process."""

import contextlib
import functools
import socket
import tempfile
import threading
import warnings
from pathlib import Path
from unittest import mock

import httpx
import numpy as np
import pytest
import uvicorn

import paceline
from paceline.serving.app import build_app
from paceline.serving.bodies import Limits
from paceline.workflows import export
from paceline.workflows import export_process as export_graph
from tests import samples

SCRIPT = "<script>document.title='run'</script>"
_FOLDER = tempfile.TemporaryDirectory(prefix="paceline-tests-")
HOME = Path(_FOLDER.name)


@functools.cache
def language_run(kind="lstm"):
    config = samples.language_config(samples.write_corpus(HOME / "corpus.txt"))
    if kind == "gru":
        config["language"] = {"window": 8, "ngrams": 3, "model": {"type": "gru", "hidden": 8, "layers": 2}}
    paceline.train(config, out=HOME / kind)
    return HOME / kind


@functools.cache
def small_run():
    """A text, a number, a category and a date, to a class and a number."""
    config = samples.QUIET | {
        "data": {"train": samples.write_csv(HOME / "small.csv", samples.tickets(80)), "valid": 0.2},
        "inputs": {"body": {"encoder": {"type": "ngrams", "width": 8}}, "size": {}, "plan": {}, "opened": {}},
        "heads": ["team", "hours"],
        "trunk": {"hidden": [8], "members": 1},
        "train": {"steps": 10},
    }
    paceline.train(config, out=HOME / "small")
    return HOME / "small"


@functools.cache
def text_run():
    data = samples.write_csv(HOME / "texts.csv", samples.tickets(80))
    overrides = samples.QUIET | {"train.steps": 30, "blend.members": ["network"]}
    return paceline.train(
        data, target="topic", inputs="body", valid=0.2, preset="fast", overrides=overrides, out=HOME / "text"
    ).path


@functools.cache
def picture_run():
    paceline.train(samples.picture_config(samples.write_pictures(HOME / "pictures")), out=HOME / "cnn")
    return HOME / "cnn"


@functools.cache
def rare_class_run():
    """Two classes, five folds and a threshold by cost. One column has a long name, and one is noise."""
    rng = np.random.default_rng(0)
    columns = {"amount": rng.gamma(2, 50, 900).round(2), "balance": rng.normal(size=900).round(2)}
    columns["the_channel_through_which_the_claim_arrived"] = rng.choice(["web", "phone", "post"], 900)
    columns["fraud"] = np.where(columns["amount"] + rng.normal(0, 60, 900) > 240, "yes", "no")
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    overrides = samples.QUIET | {"blend.members": ["linear", "network"], "train.steps": 6}
    overrides["heads.fraud.threshold"] = "cost=5"
    data = samples.write_csv(HOME / "claims.csv", rows)
    return paceline.train(data, target="fraud", folds=5, overrides=overrides, out=HOME / "rare").path


@functools.cache
def dated_run():
    """A number, split by time, with more validation rows than a chart draws. One of them is far off."""
    rng, days = np.random.default_rng(0), np.arange(8000) // 20
    units = 100 + 10 * (price := rng.normal(size=8000).round(2)) + rng.normal(size=8000)
    units[7001] = 900
    dates = np.datetime64("2023-01-01") + days
    rows = [{"day": d, "price": p, "units": u} for d, p, u in zip(dates, price, units.round(1), strict=True)]
    data, overrides = samples.write_csv(HOME / "days.csv", rows), {"blend.members": ["linear"]}
    return paceline.train(
        data, target="units", time="day", valid=0.2, overrides=overrides, out=HOME / "dated"
    ).path


@functools.cache
def spans_run():
    rows = samples.requests(200)
    for row in rows[::10]:  # labels that cannot be learnt, in texts that a page must not run
        row["text"], row["entities"] = f"{row['text']} {SCRIPT}", [row["entities"][0] | {"label": "<i>"}]
    config = samples.spans_config(samples.write_jsonl(HOME / "requests.jsonl", rows))
    return paceline.train(config, out=HOME / "spans").path


@functools.cache
def hostile_run():
    """Markup in every place that a user's text can reach, and labels that cannot all be learnt."""
    labels, head = [SCRIPT, "<img src=x onerror=alert(1)>", "</svg>\"'&amp;"], "<b>'head'"
    rows = [
        {"<i>text": f"{SCRIPT} {row['body']}", "kind": labels[i % 2], head: labels[i % 7 % 3]}
        for i, row in enumerate(samples.tickets(90))
    ]
    config = samples.QUIET | {
        "data": {"train": samples.write_csv(HOME / "hostile.csv", rows), "valid": 0.3},
        "inputs": {"<i>text": {"type": "text", "encoder": {"type": "ngrams"}}, "kind": {"type": "category"}},
        "heads": {head: {"type": "category"}},
        "train": {"epochs": 1},
    }
    paceline.train(config, out=HOME / "hostile")
    return HOME / "hostile"


def export_here(run, output, **options):
    """`export` without its child process, whose import of torch is most of its time."""
    with mock.patch.object(export, "_traced", export_graph.convert), warnings.catch_warnings(action="ignore"):
        export.export(str(run), str(output), **options)
    return output


@functools.cache
def exported(run):
    return export_here(run, Path(tempfile.mkdtemp(dir=HOME)))


@contextlib.contextmanager
def serving(model, rows=1000, body_bytes=1_000_000):
    app = build_app(model._trained, "test", Limits(rows, body_bytes))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=url, trust_env=False, timeout=60, verify=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def assert_same_rows(given, wanted):
    assert len(given) == len(wanted)
    for one, other in zip(given, wanted, strict=True):
        assert one == {k: pytest.approx(v, abs=1e-4) if isinstance(v, float) else v for k, v in other.items()}
