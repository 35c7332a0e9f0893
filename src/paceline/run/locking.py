"""Locks that keep a second process out of a run folder, without letting a dead process block it."""

import contextlib
import errno
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import filelock

from paceline import notices, storage
from paceline.errors import PacelineError

LOCK = ".lock"
LEASE = "lease.json"
RENEW_SECONDS = 4.0
EXPIRY_SECONDS = 20.0
_TRUSTED_SHARE = 0.9  # of the expiry time, since an abandoned request may still be on its way
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)


@contextlib.contextmanager
def lock_folder(folder: str) -> Iterator[Callable[[], None]]:
    """Lock a run folder, and yield a function that raises an error if the lock has since been lost."""
    with contextlib.ExitStack() as stack:
        if not storage.is_remote(folder) and _lock_locally(folder, stack):
            yield lambda: None
        else:
            yield stack.enter_context(Lease(folder)).confirm


def _lock_locally(folder: str, stack: contextlib.ExitStack) -> bool:
    """Take a kernel file lock, which ends with its process. Return False if the file system has none."""
    if filelock.FileLock is filelock.SoftFileLock:  # this Python has no kernel locks at all
        return False
    storage.make_folder(folder)
    path = str(storage.local_path(folder) / LOCK)  # on NFS, a lock on the folder would hold for one machine
    try:
        # A soft lock would outlive an owner that died on another machine, which a lease does not.
        stack.enter_context(filelock.FileLock(path, blocking=False, fallback_to_soft=False))
    except filelock.Timeout:
        raise _locked_error(folder) from None
    except OSError as error:
        if error.errno in _NO_LOCKS:
            return False
        raise storage.make_file_error("write", path, error) from error
    stack.callback(_remove_lock_file, path)
    return True


def _remove_lock_file(path: str) -> None:
    """Delete the lock file while it is still held, which is safe as filelock never locks a deleted file.

    Windows refuses the deletion, which does no harm.
    """
    with contextlib.suppress(PacelineError):
        storage.remove_file(path)


_Holder = dict[str, Any]
"""The content of a lease. A damaged one names no owner, and expires like any other."""


class Lease:
    """A lock file that its owner keeps rewriting. Others watch for changes, so clocks need not agree."""

    def __init__(self, folder: str) -> None:
        self._folder, self._location = folder, storage.join(folder, LEASE)
        self._holder = {
            "owner": uuid.uuid4().hex,
            "host": socket.gethostname(),
            "space": _space(),
            "pid": os.getpid(),
        }
        self._renewed_at = 0.0
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True, name="paceline-lease")

    def __enter__(self) -> "Lease":
        if (seen := self._read()) and not _is_known_dead(seen):
            notices.inform(
                f"The run has a lease. Waiting up to {EXPIRY_SECONDS:.0f} s to see if its owner lives."
            )
            deadline = time.monotonic() + EXPIRY_SECONDS
            while time.monotonic() < deadline and (now := self._read()):
                if now != seen:
                    raise _locked_error(self._folder, now)
                time.sleep(RENEW_SECONDS / 8)
        if seen and self._read() == seen:
            storage.remove_file(self._location)
        self._renewed_at = time.monotonic()
        storage.create(self._location, self._content())
        self.confirm()
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        with contextlib.suppress(PacelineError):
            self.confirm()
            storage.remove_file(self._location)

    def confirm(self) -> None:
        """Raise an error unless this process still holds the lease."""
        if not (seen := self._read()) or seen["owner"] != self._holder["owner"]:
            raise _locked_error(self._folder, seen)

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with contextlib.suppress(PacelineError):  # the next checkpoint reports it, if it lasts
                self.confirm()
                # Once the lease may have expired it could be another's, so a late renewal is no renewal.
                now = time.monotonic()
                if (left := self._renewed_at + _TRUSTED_SHARE * EXPIRY_SECONDS - now) <= 0:
                    return
                storage.write_within(self._location, self._content(), left)
                self._renewed_at = now

    def _content(self) -> bytes:
        return json.dumps(self._holder | {"renewed": time.time()}).encode()

    def _read(self) -> _Holder | None:
        try:
            return {"owner": None} | json.loads(storage.read(self._location))
        except storage.NotFound:
            return None
        except (ValueError, TypeError):
            return {"owner": None}


def _space() -> str | None:
    """Return an id for this boot and PID namespace. Containers may share a host name, but not this."""
    try:
        boot_id = storage.read("/proc/sys/kernel/random/boot_id").decode().strip()
        return boot_id + os.readlink("/proc/self/ns/pid")
    except (PacelineError, OSError):
        return None


def _is_known_dead(lease: _Holder) -> bool:
    """Return whether the lease's holder ran in this PID namespace and has exited."""
    if not lease.get("space") or lease["space"] != _space():
        return False
    try:
        status = storage.read(f"/proc/{lease.get('pid')}/stat")
    except PacelineError as error:
        return isinstance(error, storage.NotFound)
    return status.rpartition(b")")[2].split()[:1] == [b"Z"]  # a zombie: dead, but not yet reaped


def _locked_error(folder: str, lease: _Holder | None = None) -> PacelineError:
    who = (
        f"process {lease['pid']} on {lease.get('host')}" if lease and lease.get("pid") else "another process"
    )
    return PacelineError(
        f"{storage.redact(folder)}: {who} is training this run. Wait for it, stop it, or choose another "
        "folder with --out."
    )
