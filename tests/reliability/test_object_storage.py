import functools
import json
import signal
import threading
import uuid
from pathlib import Path

import numpy as np
import pytest

import paceline
from paceline import storage
from paceline.engine.loop import Loop
from tests.reliability import forks, runs, s3_server


@pytest.fixture(scope="module")
def running_server():
    with s3_server.serving() as server:
        yield server


@pytest.fixture
def server(running_server, monkeypatch):
    monkeypatch.setattr(running_server, "intercept", running_server.intercept)
    monkeypatch.setattr(storage.remote, "RETRY_WAITS", (0, 0))
    return running_server


@pytest.fixture
def url(server):
    return f"s3://{s3_server.BUCKET}/{uuid.uuid4().hex}"


def test_a_fresh_machine_resumes_a_killed_run_from_urls_alone(url, unbroken, tmp_path, monkeypatch, command):
    config, expected = unbroken("rows")
    storage.write(f"{url}/rows.csv", Path(config["data"]["train"]).read_bytes())
    remote = config | {"data": config["data"] | {"train": f"{url}/rows.csv"}, "checkpoint": {"every": 3}}
    trap = functools.partial(forks.signal_in_step, 5)
    code, *said = forks.Fork(forks.train, remote, f"{url}/run", trap).wait()
    assert code == -signal.SIGKILL

    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path))
    code, output, notices = command("train", f"{url}/run/config.yaml", "--out", f"{url}/run", "--json")
    assert code == 0 and json.loads(output)["resumed_from_step"] == 3
    assert runs.outcome(f"{url}/run") == expected
    assert json.loads(command("evaluate", f"{url}/run", f"{url}/rows.csv", "--json")[1])["rows"] == 50

    stored = [storage.read(f"{url}/{name}") for name in storage.list_files(url)]
    for text in [*stored, *runs.contents(tmp_path).values(), "".join([*said, output, notices]).encode()]:
        assert s3_server.SECRET.encode() not in text and s3_server.KEY.encode() not in text


def test_a_config_at_a_url_finds_its_data_beside_it_and_pruning_spares_a_neighbour(url, unbroken):
    config, expected = unbroken("language")
    storage.write(f"{url}/corpus.txt", Path(config["data"]["train"]).read_bytes())
    changes = {"data": config["data"] | {"train": "corpus.txt"}, "checkpoint": {"every": 4, "keep": 1}}
    storage.write(f"{url}/run.yaml", json.dumps(config | changes).encode())
    neighbour = f"{url}/run-2/checkpoints/step-000004/manifest.json"
    storage.write(neighbour, b"{}")
    paceline.train(f"{url}/run.yaml", out=f"{url}/run", overrides={"log.tensorboard": True})
    assert runs.outcome(f"{url}/run") == expected
    assert not storage.list_files(f"{url}/run/checkpoints/step-000004")
    assert len(storage.list_files(f"{url}/run/tensorboard")) == 1
    assert storage.exists(neighbour)


def test_training_goes_on_during_an_upload_and_a_refused_one_stops_it(server, url, unbroken, monkeypatch):
    config, expected = unbroken("language")
    config, went_on, overlapped = config | {"checkpoint": {"every": 3}}, threading.Event(), []
    take_step = Loop._step

    def step(loop):
        take_step(loop)
        if loop.progress.steps_completed == 5:
            went_on.set()

    def intercept(method, path):
        if method == "PUT" and path.endswith("step-000003/weights.safetensors"):
            overlapped.append(went_on.wait(50))
        return (403, "AccessDenied") if method == "PUT" and "step-000006" in path else None

    monkeypatch.setattr(Loop, "_step", step)
    server.intercept = intercept
    with pytest.raises(paceline.PacelineError, match=f"{url}/checkpoints/step-000006/.*cannot write"):
        paceline.train(config, out=url)
    assert overlapped == [True]

    server.intercept = lambda method, path: (403, "AccessDenied") if "manifest" in path else None
    with pytest.raises(paceline.PacelineError, match="credentials"):  # and not a new start from nothing
        paceline.train(config, out=url)
    server.intercept = lambda method, path: None
    assert paceline.train(config, out=url).resumed_from_step == 3
    assert runs.outcome(url) == expected


def test_passing_errors_are_retried_and_lasting_ones_are_not(server, url):
    failures = [(409, "OperationAborted")] * 2
    server.intercept = lambda method, path: failures.pop() if failures else None
    storage.write(f"{url}/file", b"content")
    assert storage.read(f"{url}/file") == b"content" and not failures

    failures += [(403, "AccessDenied")] * 2
    with pytest.raises(paceline.PacelineError, match="cannot write"):
        storage.write(f"{url}/file", b"other")
    assert len(failures) == 1


def test_a_write_that_fails_half_way_uploads_nothing(url):
    with pytest.raises(ZeroDivisionError), storage.open_atomic(f"{url}/file") as file:
        file.write(b"half")
        raise ZeroDivisionError
    assert not storage.exists(f"{url}/file")


def test_the_first_of_two_creations_wins(url):
    for content in (b"first", b"second"):
        storage.create(f"{url}/lease.json", content)
    assert storage.read(f"{url}/lease.json") == b"first"


def test_an_array_store_works_at_a_url(url):
    codes = np.arange(12, dtype=np.int16).reshape(3, 4)
    paceline.ArrayStore(url).save("train/codes", codes)
    store = paceline.ArrayStore(url)
    assert store.list() == ["train/codes"]
    np.testing.assert_array_equal(store.load("train/codes"), codes, strict=True)


def test_a_missing_bucket_is_named_and_not_made(server, unbroken):
    with pytest.raises(paceline.PacelineError, match="s3://absent/run"):
        paceline.train(unbroken("language")[0], out="s3://absent/run")
    assert not storage.exists("s3://absent")


def test_credentials_in_a_url_are_refused_without_being_shown(server, unbroken, command):
    corpus, out = unbroken("language")[0]["data"]["train"], f"s3://key:{s3_server.SECRET}@paceline/run"
    code, output, said = command("train", corpus, "--language", "--out", out)
    assert code == 2 and "cannot hold credentials" in said
    assert s3_server.SECRET not in output + said
