"""Keeping a second process out of a run folder, without letting a dead one block it."""

import contextlib
import errno
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, fields

import filelock

from paceline import notices, storage
from paceline.errors import PacelineError

LOCK = ".lock"
LEASE = "lease.json"
RENEW_SECONDS = 4.0
EXPIRY_SECONDS = 20.0
_TRUSTED_SHARE = 0.9  # of that time, since a request that was given up may still be on its way
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)


@contextlib.contextmanager
def owning(folder: str) -> Iterator[Callable[[], None]]:
    """Own a run folder. The value raises an error if it has since been lost."""
    with contextlib.ExitStack() as stack:
        if not storage.is_remote(folder) and _lock_locally(folder, stack):
            yield lambda: None
        else:
            yield stack.enter_context(Lease(folder)).confirm


def _lock_locally(folder: str, stack: contextlib.ExitStack) -> bool:
    """The kernel drops this lock when its process dies. False on a file system that has none."""
    if filelock.FileLock is filelock.SoftFileLock:  # this Python has no kernel locks at all
        return False
    storage.make_folder(folder)
    path = str(storage.local_path(folder) / LOCK)  # on NFS, a lock on the folder would hold for one machine
    try:
        # A soft lock would outlive an owner that died on another machine, which a lease does not.
        stack.enter_context(filelock.FileLock(path, blocking=False, fallback_to_soft=False))
    except filelock.Timeout:
        raise _taken(folder) from None
    except OSError as error:
        if error.errno in _NO_LOCKS:
            return False
        raise storage.explain("write", path, error) from error
    stack.callback(_remove_held, path)
    return True


def _remove_held(path: str) -> None:
    """While it is held: filelock does not take a file that is gone. Windows refuses, to no harm."""
    with contextlib.suppress(PacelineError):
        storage.remove_file(path)


@dataclass(frozen=True)
class _Holder:
    """The content of a lease. A damaged one has no fields, and expires like any other."""

    owner: str | None = None
    host: str | None = None
    space: str | None = None
    pid: int | None = None
    renewed: float | None = None


class Lease:
    """A file that its owner keeps changing. Others watch it change, so no two clocks need agree."""

    def __init__(self, folder: str) -> None:
        self._folder, self._location = folder, storage.join(folder, LEASE)
        self._own = _Holder(uuid.uuid4().hex, socket.gethostname(), _space(), os.getpid())
        self._renewed = 0.0
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True, name="paceline-lease")

    def __enter__(self) -> "Lease":
        if (seen := self._read()) and not _known_dead(seen):
            notices.inform(
                f"The run has a lease. Waiting up to {EXPIRY_SECONDS:.0f} s to see if its owner lives."
            )
            deadline = time.monotonic() + EXPIRY_SECONDS
            while time.monotonic() < deadline and (now := self._read()):
                if now != seen:
                    raise _taken(self._folder, now)
                time.sleep(RENEW_SECONDS / 8)
        if seen and self._read() == seen:
            storage.remove_file(self._location)
        self._renewed = time.monotonic()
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
        if not (seen := self._read()) or seen.owner != self._own.owner:
            raise _taken(self._folder, seen)

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with contextlib.suppress(PacelineError):  # the next checkpoint reports it, if it lasts
                self.confirm()
                # Once the lease may have expired it could be another's, so a late renewal is no renewal.
                now = time.monotonic()
                if (left := self._renewed + _TRUSTED_SHARE * EXPIRY_SECONDS - now) <= 0:
                    return
                storage.write_within(self._location, self._content(), left)
                self._renewed = now

    def _content(self) -> bytes:
        return json.dumps(asdict(self._own) | {"renewed": time.time()}).encode()

    def _read(self) -> _Holder | None:
        try:
            stored = json.loads(storage.read(self._location))
            return _Holder(*(stored.get(field.name) for field in fields(_Holder)))
        except storage.NotFound:
            return None
        except (ValueError, AttributeError):
            return _Holder()


def _space() -> str | None:
    """Names the processes whose ids this one can see. Containers may share a host name but not these."""
    try:
        return storage.read("/proc/sys/kernel/random/boot_id").decode().strip() + os.readlink(
            "/proc/self/ns/pid"
        )
    except (PacelineError, OSError):
        return None


def _known_dead(lease: _Holder) -> bool:
    if lease.space is None or lease.space != _space():
        return False
    try:
        status = storage.read(f"/proc/{lease.pid}/stat")
    except PacelineError as error:
        return isinstance(error, storage.NotFound)
    return status.rpartition(b")")[2].split()[:1] == [b"Z"]  # dead, though its parent has not asked yet


def _taken(folder: str, lease: _Holder | None = None) -> PacelineError:
    who = f"process {lease.pid} on {lease.host}" if lease and lease.pid else "another process"
    return PacelineError(
        f"{storage.redact(folder)}: {who} is training this run. Wait for it, stop it, or choose another "
        "folder with --out."
    )
