import functools

import pytest

import paceline
from tests.reliability import runs


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory, private_cache):
    """Gives a task's config, and the outcome of training it without a fault."""

    @functools.cache
    def train(task):
        folder = tmp_path_factory.mktemp(task)
        config = runs.short_config(task, folder)
        paceline.train(config, out=folder / "run")
        return config, runs.outcome(folder / "run")

    return train
