import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["PACELINE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets."""
    if not os.environ.get("PACELINE_DATA"):
        pytest.skip("set PACELINE_DATA to run the tests on public data")
    return Path(os.environ["PACELINE_DATA"]).resolve()


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """Tests run side by side, and so do the processes that they start."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
