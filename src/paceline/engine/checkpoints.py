"""Checkpoints as folders of immutable files, committed by a manifest. Nothing here looks inside them."""

import contextlib
import errno
import hashlib
import re
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from paceline import notices, storage
from paceline.errors import PacelineError, require_format
from paceline.storage.checksummed_json import decode_checksummed, encode_checksummed

FORMAT = 3
MANIFEST = "manifest.json"
_FOLDER = re.compile(r"step-(\d+)")

Files = dict[str, bytes]


@dataclass(frozen=True)
class Checkpoint:
    location: str
    step: int
    files: Files


class _Damaged(Exception):
    pass


class Checkpoints:
    """Writes, prunes and reads the checkpoints of one run."""

    def __init__(self, run_folder: str, keep: int) -> None:
        self.folder, self.keep = storage.join(run_folder, "checkpoints"), keep
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="paceline-checkpoint")
        self._writing: Future[None] | None = None
        self._damaged: set[str] = set()

    def latest(self) -> Checkpoint | None:
        """Return the newest checkpoint whose files are all intact, if there is one."""
        for step, location in self._newest_first():
            try:
                return Checkpoint(location, step, _read_verified(location))
            except storage.NotFound:
                continue  # it has no manifest, so it was never committed
            except _Damaged as fault:
                self._damaged.add(location)
                notices.warn(
                    f"{storage.redact(location)} is damaged: {fault}. Going back to the checkpoint before "
                    "it, or to the start if there is none."
                )
        return None

    def save(
        self, step: int, files: Files, confirm_owner: Callable[[], None], after: Callable[[], None]
    ) -> None:
        """Write in the background, and then call `after`. An error surfaces in `wait` or `poll`."""
        self.wait()

        def commit() -> None:
            self._write(step, files, confirm_owner)
            self._prune(step, files)
            after()

        self._writing = self._writer.submit(commit)

    def poll(self) -> None:
        """Raise the error of a background write that has failed, without blocking."""
        if self._writing is not None and self._writing.done():
            self.wait()

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.result()

    def _write(self, step: int, files: Files, confirm_owner: Callable[[], None]) -> None:
        location = storage.join(self.folder, f"step-{step:06d}")
        confirm_owner()
        _delete(location, files)
        self._damaged.discard(location)
        for name, content in files.items():
            storage.write(storage.join(location, name), content)
        manifest = {"format": FORMAT, "step": step, "files": {name: _describe(files[name]) for name in files}}
        confirm_owner()  # again, since a machine can be suspended during an upload and replaced
        # The manifest goes last: object stores cannot rename, so its presence is the commit.
        storage.write(storage.join(location, MANIFEST), encode_checksummed(manifest, "sha256"))

    def _prune(self, newest: int, names: Iterable[str]) -> None:
        """Delete damaged checkpoints, and older ones beyond the number to keep."""
        kept = 1
        for step, location in self._newest_first():
            if location in self._damaged:
                _delete(location, names)
            elif step < newest:  # a later one is unfinished, or the work of a process that took over
                if kept < self.keep and storage.exists(storage.join(location, MANIFEST)):
                    kept += 1
                else:
                    _delete(location, names)

    def _newest_first(self) -> list[tuple[int, str]]:
        """Return the step and location of each checkpoint folder, newest first."""
        matches = filter(None, map(_FOLDER.fullmatch, storage.list_names(self.folder)))
        return sorted(((int(m[1]), storage.join(self.folder, m[0])) for m in matches), reverse=True)


def _delete(location: str, usual_names: Iterable[str]) -> None:
    """Delete a checkpoint's files and no others. An unfinished one has no manifest to list them."""
    names = set(usual_names)
    with contextlib.suppress(storage.NotFound, _Damaged):
        manifest, is_intact = decode_checksummed(_read(location, MANIFEST), "sha256")
        names.update(manifest["files"] if is_intact else ())
    # The manifest goes first, so that a half-deleted folder is no checkpoint.
    storage.remove_file(storage.join(location, MANIFEST))
    storage.remove_files(location, names)


def _read(location: str, name: str) -> bytes:
    try:
        return storage.read(storage.join(location, name))
    except PacelineError as error:
        # A bad sector is damage. A refusal or a lost connection is not, and must not cost any steps.
        if not storage.is_remote(location) and getattr(error.__cause__, "errno", None) == errno.EIO:
            raise _Damaged(f"the disk cannot read {name}") from None
        raise


def _read_verified(location: str) -> Files:
    """Read a checkpoint's files, checking each against the manifest."""
    manifest, is_intact = decode_checksummed(_read(location, MANIFEST), "sha256")
    require_format(manifest.get("format"), FORMAT, storage.redact(location), "this checkpoint")
    if not is_intact:
        raise _Damaged(f"{MANIFEST} does not match its own hash")
    files = {}
    for name, entry in manifest["files"].items():
        try:
            files[name] = _read(location, name)
        except storage.NotFound:
            raise _Damaged(f"{name} is missing") from None
        if _describe(files[name]) != entry:
            raise _Damaged(f"{name} does not match its hash")
    return files


def _describe(content: bytes) -> dict[str, int | str]:
    return {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
