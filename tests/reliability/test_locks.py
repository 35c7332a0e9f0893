import errno
import fcntl
import json
import os
import signal
import threading

import pytest
from fsspec.implementations.memory import MemoryFileSystem

import paceline
from paceline import storage
from paceline.run import locking
from tests.reliability import forks, runs


@pytest.fixture
def url(tmp_path):
    """A folder that has no kernel lock."""
    yield f"memory://{tmp_path.name}/run"
    storage.remove_files(url := f"memory://{tmp_path.name}", storage.list_files(url))


def test_a_second_process_is_refused_until_the_first_is_gone(unbroken, tmp_path):
    config, _ = unbroken("language")
    with locking.lock_folder(str(tmp_path)):
        code, _, said = forks.Fork(forks.train, config, tmp_path).wait()
    assert code == 2 and "is training this run" in said
    assert not runs.contents(tmp_path)
    assert paceline.train(config, out=tmp_path).resumed_from_step == 0


def die_owning(folder):
    with locking.lock_folder(folder):
        signal.raise_signal(signal.SIGKILL)


def test_the_lock_of_a_dead_process_is_taken_and_then_removed(tmp_path):
    assert forks.Fork(die_owning, str(tmp_path)).wait()[0] == -signal.SIGKILL
    assert os.listdir(tmp_path) == [locking.LOCK]
    with locking.lock_folder(str(tmp_path)):
        pass
    assert not os.listdir(tmp_path)


def test_a_file_system_without_locks_gets_a_lease(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with locking.lock_folder(str(tmp_path)):
        assert json.loads((tmp_path / "lease.json").read_text())["pid"] == os.getpid()


def test_a_lease_that_is_being_renewed_refuses_a_second_owner(url, monkeypatch):
    monkeypatch.setattr(locking, "RENEW_SECONDS", 0.02)
    with locking.lock_folder(url) as confirm:
        with pytest.raises(paceline.PacelineError, match="is training this run"), locking.lock_folder(url):
            pass
        confirm()
    assert storage.list_files(url) == []


@pytest.mark.parametrize("lease", [b'{"owner": "gone", "host": "elsewhere", "pid": 1}', b'{"own', b"[]"])
def test_a_lease_that_nobody_renews_expires(lease, url, monkeypatch):
    monkeypatch.setattr(locking, "EXPIRY_SECONDS", 0.01)
    monkeypatch.setattr(locking, "RENEW_SECONDS", 0.02)
    storage.write(f"{url}/lease.json", lease)
    with locking.lock_folder(url):
        assert storage.read(f"{url}/lease.json") != lease


def die_holding_a_lease(folder):
    with locking.Lease(folder):
        signal.raise_signal(signal.SIGKILL)


@pytest.mark.skipif(locking._space() is None, reason="needs /proc")
def test_the_lease_of_a_process_that_died_on_this_machine_is_taken_without_waiting(tmp_path, caplog):
    assert forks.Fork(die_holding_a_lease, str(tmp_path)).wait()[0] == -signal.SIGKILL
    dead = json.loads((tmp_path / "lease.json").read_text())
    with caplog.at_level("INFO", "paceline"), locking.Lease(str(tmp_path)):
        assert json.loads((tmp_path / "lease.json").read_text())["owner"] != dead["owner"]
    assert "Waiting" not in caplog.text


def test_a_process_that_has_lost_its_lease_commits_nothing_more(url, unbroken, monkeypatch):
    monkeypatch.setattr(locking, "RENEW_SECONDS", forks.PATIENCE_SECONDS)
    successor = b'{"owner": "successor", "host": "elsewhere", "pid": 7}'
    previous = signal.signal(signal.SIGUSR1, lambda *_: storage.write(f"{url}/lease.json", successor))
    forks.signal_in_step(3, signal.SIGUSR1, patch=monkeypatch.setattr)
    try:
        with pytest.raises(paceline.PacelineError, match="process 7 on elsewhere is training"):
            paceline.train(unbroken("language")[0], out=url)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert storage.list_names(f"{url}/checkpoints") == ["step-000002"]
    assert storage.read(f"{url}/lease.json") == successor


def test_a_failed_renewal_is_not_retried_over_the_next_owners_lease(url, monkeypatch):
    monkeypatch.setattr(locking, "RENEW_SECONDS", 0.01)
    monkeypatch.setattr(storage.remote, "RETRY_WAITS", (0.0,))
    successor, put, failed = b'{"owner": "successor"}', MemoryFileSystem.pipe_file, threading.Event()

    def fail_and_be_succeeded(fs, path, *arguments, **options):
        monkeypatch.setattr(MemoryFileSystem, "pipe_file", put)
        put(fs, path, successor)
        failed.set()
        raise ConnectionError

    with locking.lock_folder(url):
        monkeypatch.setattr(MemoryFileSystem, "pipe_file", fail_and_be_succeeded)
        assert failed.wait(forks.PATIENCE_SECONDS)
    assert storage.read(f"{url}/lease.json") == successor


def test_a_lease_that_may_have_expired_is_not_renewed(url, monkeypatch):
    monkeypatch.setattr(locking, "RENEW_SECONDS", 0.02)
    monkeypatch.setattr(locking, "EXPIRY_SECONDS", 0.01)
    with locking.Lease(url) as lease:
        first = storage.read(f"{url}/lease.json")
        lease._renewer.join(forks.PATIENCE_SECONDS)
        assert storage.read(f"{url}/lease.json") == first


def test_a_lock_that_cannot_be_deleted_while_held_as_on_windows_is_still_released(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EACCES, "The file is being used by another process")

    monkeypatch.setattr("pathlib.Path.unlink", refuse)
    for _ in range(2):
        with locking.lock_folder(str(tmp_path)):
            assert os.listdir(tmp_path) == [locking.LOCK]
