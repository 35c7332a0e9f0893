import contextlib
import gc
import logging
import os
import signal
from pathlib import Path

import pytest

from paceline.telemetry import disable_telemetry

disable_telemetry()  # tests import some libraries themselves
os.environ["HF_HUB_OFFLINE"] = "1"  # it is read on import; the tests of downloads start their own processes

# Tests run side by side, and so do the processes that they start. Torch reads these as it is imported.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", GOMP_SPINCOUNT="1500")
gc.set_threshold(20_000)  # each collection walks all of torch
# Only a power cut can tell a synced file from another, and syncing takes half of a small run's time.
# The processes that tests start, and kill, still sync.
os.fsync = lambda descriptor: None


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
def fresh_logger():
    """The command takes the logger over, and tests run it in this process."""
    logger = logging.getLogger("paceline")
    before = list(logger.handlers), logger.level, logger.propagate
    yield
    logger.handlers, level, logger.propagate = before
    logger.setLevel(level)


@pytest.fixture
def command(capsys):
    """Runs `paceline` in this process. Gives its exit code, its output and its notices."""
    from paceline.cli.main import run

    def call(*arguments):
        capsys.readouterr()
        code = run([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def ticket_run(tmp_path_factory, private_cache):
    """A finished run with every type of head. Tests must leave it as it is."""
    import paceline
    from tests import samples

    folder = tmp_path_factory.mktemp("tickets")
    train = samples.write_csv(folder / "train.csv", samples.tickets(200))
    paceline.train(
        samples.every_kind_config(train, epochs=12, optimizer={"type": "muon", "adamw_lr": 0.02}),
        out=folder / "run",
    )
    return folder / "run"


@pytest.fixture
def stop_at():
    """Within this context, training gets a SIGINT in the given step."""
    from tests.reliability.forks import signal_in_step

    @contextlib.contextmanager
    def stopping(step):
        with pytest.MonkeyPatch.context() as patch:
            signal_in_step(step, signal.SIGINT, patch=patch.setattr)
            yield

    return stopping
