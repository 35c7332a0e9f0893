import functools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.numpy
import torch

import paceline
from tests import samples
from tests.reliability import forks, runs

ROOT = Path(__file__).parents[2]


def without_chance(task, folder):
    """Batches that no rank count divides, a last batch of one row, and a head that most rows lack."""
    if task == "language":
        config = samples.language_config(samples.write_corpus(folder / "corpus.txt", 50), batch_size=7)
        config["language"]["ngrams"] = None
        config["language"]["model"] |= {"dropout": 0.0, "sparse": True}
    else:
        rows = [row | ({"team": ""} if i % 5 else {}) for i, row in enumerate(samples.tickets(22))]
        config = samples.text_config(samples.write_csv(folder / "train.csv", rows), batch_size=7)
        config["data"]["valid"] = samples.write_csv(folder / "valid.csv", samples.tickets(11, seed=1))
        config["inputs"]["body"]["encoder"] |= {"dropout": 0.0, "word_dropout": 0.0}
        config["trunk"] = {"dropout": 0.0}
    config["train"] |= {"optimizer": {"type": "sgd", "lr": 0.5}, "schedule": {"type": "linear", "warmup": 2}}
    return config | {"log": {"every": 1, "tensorboard": False}, "checkpoint": {"every": 2}}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """Gives a task's config, and the folder in which one process trained it."""

    @functools.cache
    def train(task):
        folder = tmp_path_factory.mktemp(task)
        config = without_chance(task, folder)
        (folder / "run.yaml").write_text(json.dumps(config))
        paceline.train(config, out=folder / "run")
        return config, folder / "run"

    return train


def assert_follows(out, reference):
    ours, theirs = ([r for r in runs.records(run) if r["split"] != "sample"] for run in (out, reference))
    assert [(r["step"], r["split"]) for r in ours] == [(r["step"], r["split"]) for r in theirs]
    for one, other in zip(ours, theirs, strict=True):
        assert one["metrics"] == {
            name: value and pytest.approx(value, rel=1e-4) for name, value in other["metrics"].items()
        }
    weights, expected = (
        safetensors.numpy.load_file(f"{run}/model/model.safetensors") for run in (out, reference)
    )
    for name, tensor in expected.items():
        assert weights[name] == pytest.approx(tensor, abs=1e-5), name


def score_two_rows_a_batch():
    from paceline.rows.columns.preprocessor import Preprocessor

    Preprocessor.scoring_rows = 2


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("task", ["rows", "language"])
def test_several_ranks_follow_one_process(task, count, alone, tmp_path):
    config, reference = alone(task)
    first, *others = forks.group(count, forks.train, config, tmp_path, score_two_rows_a_batch)
    assert first[0] == 0, first[2]
    assert others == [(0, "", "")] * (count - 1)
    assert_follows(tmp_path, reference)
    if task == "rows":
        valid, expected = json.loads(first[1])["valid"], runs.outcome(reference)["valid"]
        assert valid["rows"] == 11
        for head, scores in expected["heads"].items():
            assert all(valid["heads"][head][name] == scores[name] for name in ("accuracy", "macro_f1"))


@pytest.mark.parametrize("task", ["pictures", "language"])
def test_three_ranks_resume_bit_identically_after_one_is_signalled_and_one_dies(task, unbroken, tmp_path):
    config, _ = unbroken(task)
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert [rank[0] for rank in forks.group(3, forks.train, config, whole)] == [0, 0, 0]

    trap = functools.partial(forks.signal_in_step, 1, signal.SIGTERM, 1)
    assert [rank[0] for rank in forks.group(3, forks.train, config, broken, trap)] == [143, 143, 143]

    ranks = forks.group(3, forks.train, config, broken, functools.partial(forks.signal_in_step, 6, rank=2))
    assert [rank[0] for rank in ranks] == [1, 1, -signal.SIGKILL]
    assert "lost contact" in ranks[0][2] and "Traceback" not in ranks[0][2]

    assert json.loads(forks.group(3, forks.train, config, broken)[0][1])["resumed_from_step"] == 4
    assert runs.outcome(broken) == runs.outcome(whole)


def test_another_process_count_takes_over_the_carry_with_a_notice(alone, tmp_path):
    config, reference = alone("language")
    runs.stopped_run(config, tmp_path, 1)
    trap = functools.partial(forks.signal_in_step, 3, signal.SIGTERM)
    said = forks.group(3, forks.train, config, tmp_path, trap)[0][2]
    assert "processes 1 then, 3 now" in said and "not be bit-identical" in said
    assert paceline.train(config, out=tmp_path).resumed_from_step == 3
    assert_follows(tmp_path, reference)


def test_a_finished_run_and_a_refusal_reach_every_rank(alone):
    config, finished = alone("language")
    assert [rank[0] for rank in forks.group(2, forks.train, config, finished)] == [0, 0]
    assert [rank[0] for rank in forks.group(2, forks.train, config, finished, None, "train.seed=1")] == [2, 2]


def kill_the_worker_in_step_two():
    workers, start = [], subprocess.Popen
    subprocess.Popen = lambda *arguments, **options: (
        workers.append(start(*arguments, **options)) or workers[-1]
    )
    signal.signal(signal.SIGUSR1, lambda *_: workers[0].kill())
    forks.signal_in_step(2, signal.SIGUSR1)


def test_the_processes_flag_starts_its_own_ranks_and_reports_the_death_of_one(alone, tmp_path):
    config, reference = alone("language")
    code, _, said = forks.Fork(
        forks.train, config, tmp_path, kill_the_worker_in_step_two, "--processes=2"
    ).wait()
    assert code == 1 and "lost contact" in said and "Traceback" not in said, said
    code, _, said = forks.Fork(forks.train, config, tmp_path, None, "--processes=2").wait()
    assert code == 0 and "2 processes" in said, said
    assert_follows(tmp_path, reference)


def meet_at(port):
    from paceline.engine.ranks import join_process_group

    os.environ.pop("PACELINE_MEETING_FILE")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), TORCHELASTIC_USE_AGENT_STORE="True")
    os.environ["TORCHELASTIC_RESTART_COUNT"] = os.environ["RANK"]
    with join_process_group() as ranks:
        print(ranks.gather(ranks.index), flush=True)


def test_ranks_meet_again_in_a_used_store_though_their_restart_counts_differ():
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    for _ in range(2):
        assert [rank[:2] for rank in forks.group(2, meet_at, store.port)] == [(0, "[0, 1]\n")] * 2


DYING_ONCE = """
import os, pathlib, runpy
from tests.reliability.forks import signal_in_step

if os.environ["RANK"] == "1" and not (marker := pathlib.Path(__file__).with_name("died")).exists():
    marker.touch()
    signal_in_step(6, rank=1)
runpy.run_module("paceline", run_name="__main__")
"""


def test_two_torchrun_nodes_follow_one_process_and_carry_on_after_a_death(alone, tmp_path):
    _, reference = alone("rows")
    (tmp_path / "dying.py").write_text(DYING_ONCE)
    train = [
        tmp_path / "dying.py",
        "train",
        reference.parent / "run.yaml",
        "--json",
        "--out",
        tmp_path / "run",
    ]
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{store.port}", "--rdzv-conf=is_host=0"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--local-addr=127.0.0.1"]
    command = [*torchrun, *meeting, "--max-restarts=3", *train]
    environment = os.environ | forks.LOOPBACK | {"PYTHONPATH": str(ROOT)}
    agents = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(2)]
    try:
        outputs = [agent.communicate(timeout=forks.PATIENCE_SECONDS)[0] for agent in agents]
    finally:
        for agent in agents:
            agent.terminate()
    assert [agent.returncode for agent in agents] == [0, 0]
    result = json.loads(b"".join(outputs))  # only one rank prints
    assert (result["resumed_from_step"], result["valid"]["rows"]) == (4, 11)
    assert_follows(tmp_path / "run", reference)


def test_a_blend_in_folds_on_two_ranks_follows_one_process(tmp_path):
    config = samples.blend_config(samples.write_csv(tmp_path / "a.csv", samples.tickets(61)), batch_size=21)
    config["inputs"]["body"]["encoder"]["dropout"] = config["trunk"]["dropout"] = 0.0
    config["train"]["optimizer"] = {"type": "sgd"}
    expected = paceline.train(config, out=tmp_path / "alone")
    first, other = forks.group(2, forks.train, config, tmp_path / "two", score_two_rows_a_batch)
    assert (first[0], other) == (0, (0, "", "")), first[2]
    result = json.loads(first[1])
    assert result["valid"]["rows"] == 61
    for head, scores in expected.valid["heads"].items():
        assert result["valid"]["heads"][head] == pytest.approx(scores, rel=1e-2, abs=1e-3)
    assert result["members"]["trees"]["valid"]["heads"]["hours"] == pytest.approx(
        expected.members["trees"]["valid"]["heads"]["hours"]
    )
