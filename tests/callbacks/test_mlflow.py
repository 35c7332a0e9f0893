import functools
import json
import signal
import socket
import time

import pytest

import paceline
from paceline.callbacks import mirror
from paceline.engine.jobs import Watcher
from tests import samples
from tests.callbacks.mlflow_server import NO_TELEMETRY, serving
from tests.reliability import forks

HEAD = "team (%)"


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    for name, value in NO_TELEMETRY.items():
        monkeypatch.setenv(name, value)
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"):
        monkeypatch.delenv(name, raising=False)


def config_for(folder, url):
    rows = [{"body": row["body"], HEAD: row["team"]} for row in samples.tickets(80)]
    config = samples.text_config(samples.write_csv(folder / "train.csv", rows), epochs=4) | {"heads": [HEAD]}
    return config | {"log": {"every": 1, "tensorboard": False, "mlflow": url}, "checkpoint": {"every": 5}}


def client_of(server):
    from mlflow import MlflowClient

    return MlflowClient(server.url)


def the_run(client, name):
    experiment = client.get_experiment_by_name("paceline")
    (run,) = client.search_runs([experiment.experiment_id], f"run_name = '{name}'")
    return run


def history(client, run, name):
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, name))


def assert_mirrored(client, folder):
    run, records = the_run(client, folder.name), list(map(json.loads, (folder / "metrics.jsonl").open()))
    for split in ("train", "valid"):
        wanted = [
            (record["step"], record["metrics"]["loss"]) for record in records if record["split"] == split
        ]
        assert history(client, run, f"{split}/loss") == wanted
    steps = [step for step, _ in history(client, run, "timing/train_step_seconds")]
    assert steps == list(range(1, records[-1]["step"] + 1))
    assert run.info.status == "FINISHED"
    assert {file.path for file in client.list_artifacts(run.info.run_id)} == {"config.yaml"}
    return run


def die_once_sent(step):
    """A trap: the server has heard of steps that no checkpoint holds."""
    from paceline.callbacks.mirror import MlflowRun

    send, sent = MlflowRun.send, set()

    def noting(self, records):
        send(self, records := list(records))
        sent.update(record["step"] for record in records)

    def stepped(self, progress):
        deadline = time.monotonic() + 120
        while progress.steps_completed == step and time.monotonic() < deadline:
            signal.raise_signal(signal.SIGKILL) if step in sent else time.sleep(0.05)

    MlflowRun.send, Watcher.stepped = noting, stepped


def test_one_run_has_every_step_once_through_a_kill_an_outage_and_an_extension(
    tmp_path, caplog, command, monkeypatch
):
    monkeypatch.setattr(mirror, "SEND_SECONDS", 0.1)
    with serving(tmp_path) as server:
        config, client = config_for(tmp_path, server.url.replace("//", "//user:secret@")), client_of(server)
        killed = forks.Fork(forks.train, config, tmp_path / "killed", functools.partial(die_once_sent, 8))
        assert killed.wait()[0] == -signal.SIGKILL
        assert history(client, the_run(client, "killed"), "train/loss")[-1][0] == 8
        result = paceline.train(config, out=tmp_path / "killed")
        assert result.resumed_from_step == 5
        run = assert_mirrored(client, tmp_path / "killed")
        assert run.data.params["train.batch_size"] == "16"
        (final,) = (
            value for name, value in run.data.metrics.items() if "final/valid" in name and "accur" in name
        )
        assert final == result.valid["heads"][HEAD]["accuracy"]

        paceline.train(config, out=tmp_path / "killed", overrides={"train.epochs": 5}, extend=True)
        assert float(assert_mirrored(client, tmp_path / "killed").data.tags["train.epochs"]) == 5
        assert not caplog.records

        def stop_midway(record):
            while record["step"] == 6 and record["split"] == "train":
                if len(client.search_runs([run.info.experiment_id])) == 2:
                    return server.stop()
                time.sleep(0.05)
            return None

        unharmed = paceline.train(config, out=tmp_path / "outage", on_record=stop_midway)
        assert unharmed.final_weights_sha256 == result.final_weights_sha256
        (notice,) = caplog.messages
        assert "log.mlflow: cannot send to http://127.0.0.1" in notice and "secret" not in notice
        assert not [path for path in (tmp_path / "outage").glob("*.*") if b"secret" in path.read_bytes()]

        server.start()
        (tmp_path / "run.yaml").write_text(json.dumps(config))
        code, out, _ = command("train", tmp_path / "run.yaml", "--out", tmp_path / "outage", "--json")
        assert (code, json.loads(out)["resumed_from_step"]) == (0, unharmed.steps)
        assert_mirrored(client, tmp_path / "outage")

        # The report shows rows, so it goes only on request. A run ends though its files cannot be stored.
        stored = [path.read_bytes() for path in tmp_path.glob("artifacts/**/*.*")]
        stored = b"".join([*stored, (tmp_path / "mlflow.db").read_bytes()])
        assert not [row for row in samples.tickets(80) if row["body"].encode() in stored]
        sent = []

        def refuse_report(self, run_id, text, name):
            sent.append(name)
            if name == "report.html":
                raise OSError("the artifact store is full")

        monkeypatch.setattr(type(client), "log_text", refuse_report)
        monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", chosen := client.create_experiment("chosen"))
        paceline.train(config, out=tmp_path / "outage", overrides={"log.mlflow_report": True})
        assert [run.info.status for run in client.search_runs([chosen])] == ["FINISHED"]
        assert sent == ["config.yaml", "report.html"]


def test_a_server_that_never_answers_is_given_up(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(mirror, "LAST_WAIT_SECONDS", 0.3)
    import mlflow  # noqa: F401

    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert paceline.train(config_for(tmp_path, url), out=tmp_path / "run").steps == 16
    (notice,) = caplog.messages
    assert "it does not answer" in notice


def test_a_tracker_that_cannot_work_is_refused_before_training(tmp_path, monkeypatch):
    with pytest.raises(paceline.PacelineError, match="MLFLOW_TRACKING_URI is not set"):
        paceline.train(config_for(tmp_path, True), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
