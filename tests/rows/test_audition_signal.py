import signal

import pytest

import paceline
from tests import samples


def test_a_signal_ends_the_wait_for_an_audition_and_the_resumed_run_still_holds_it(tmp_path):
    config = samples.QUIET | {
        "data": {"train": samples.write_csv(tmp_path / "train.csv", samples.tickets(100)), "valid": 0.3},
        "inputs": ["body"],
        "heads": ["topic"],
        "preset": "fast",
        "blend": {"audition": True},
        "train": {"steps": 50, "restarts": [3], "optimizer": {"type": "sgd", "lr": 1e-9}},
    }

    def never_ready(self):
        signal.raise_signal(signal.SIGTERM)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt, match="saved at step 3"):
        patch.setattr("paceline.rows.ensemble.scheduler.MemberScheduler.is_done", never_ready)
        paceline.train(config, out=tmp_path / "run")
    resumed = paceline.train(config, out=tmp_path / "run")
    assert (resumed.resumed_from_step, resumed.steps) == (3, 3)
