import pytest

import paceline
from paceline.run import training
from tests import samples


def train(out, hidden):
    config = {
        "data": {"train": samples.tickets(40)},
        "inputs": ["size"],
        "heads": ["team"],
        "train": {"steps": 1},
    }
    return paceline.train(samples.QUIET | config | {"trunk": {"hidden": hidden}}, out=out)


@pytest.mark.parametrize("hidden", [[10**6, 10**6], [10**12], [10**30]])
def test_a_model_that_no_machine_holds_is_refused(tmp_path, hidden):
    with pytest.raises(paceline.PacelineError, match=r"too large.*trunk\.hidden"):
        train(tmp_path, hidden)


def test_a_model_is_refused_just_where_memory_ends(tmp_path, monkeypatch):
    needed = train(tmp_path / "a", [8]).parameters * 36
    monkeypatch.setattr(training, "usable_memory", lambda: needed)
    assert train(tmp_path / "b", [8]).steps == 1
    with pytest.raises(paceline.PacelineError, match="too large"):
        train(tmp_path / "c", [9])
