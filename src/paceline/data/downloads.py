"""Download a model's files from the Hugging Face hub, and explain any failure."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from paceline import notices
from paceline.errors import PacelineError, import_extra, shorten

FOLDER_REMEDY = "give the folder of a model that was saved with save_pretrained"
ANNOUNCED_BYTES = 1_000_000
"""A smaller download is over before anyone waits for it."""


@dataclass(frozen=True)
class Snapshot:
    """One commit of a model, in the hub client's cache."""

    name: str
    folder: Path
    sizes: dict[str, int] | None
    """These are the file sizes on the hub. They are None if the hub is unreachable and was never listed."""

    def download(self, *patterns: str) -> None:
        """Fetch the matching files that the cache lacks, with a notice and a progress bar if they are large.

        transformers would fetch them too, but it reports a refused file as one that does not exist.
        """
        missing = {
            file: size
            for file, size in (self.sizes or {}).items()
            if any(fnmatch(file, pattern) for pattern in patterns)
            and "/" not in file
            and not (self.folder / file).exists()
        }
        hub = _import_hub()
        if (total := sum(missing.values())) >= ANNOUNCED_BYTES:
            notices.inform(f"Downloading {total / 1e6:,.0f} MB of {self.name} to {self.folder.parents[2]}.")
        with _explain_errors(self.name):
            for file, size in missing.items():
                with hidden_progress_bars() if size < ANNOUNCED_BYTES else contextlib.nullcontext():
                    hub.hf_hub_download(self.name, file, revision=self.folder.name)

    def may_lack(self, file: str) -> bool:
        """Return whether the cache lacks a file that the model on the hub may have."""
        # Only a download of the whole repository brings .gitattributes.
        if self.sizes is not None or (self.folder / ".gitattributes").exists():
            return False
        return _import_hub().try_to_load_from_cache(self.name, file, revision=self.folder.name) is None

    def is_known_absent(self, file: str) -> bool:
        """Return whether the model on the hub is known to have no such file."""
        return not (self.folder / file).exists() and not self.may_lack(file)


@functools.cache
def open_snapshot(name: str, revision: str | None, patterns: Sequence[str]) -> Snapshot:
    """Resolve a revision, and fetch the small files that match. Without the hub, use what is cached."""
    hub = _import_hub()
    from huggingface_hub import errors, utils

    class HiddenBar(utils.tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})

    fetch = functools.partial(
        hub.snapshot_download, name, revision=revision, allow_patterns=list(patterns), tqdm_class=HiddenBar
    )
    with _explain_errors(name):
        try:
            folder = Path(fetch())
        except Exception as error:
            # The client falls back on its cache after any failure but a proxy's.
            if not _is_from_proxy(error):
                raise
            try:
                folder = Path(fetch(local_files_only=True))
            except errors.LocalEntryNotFoundError:
                raise error from None
    try:
        sizes = {file.path: file.size for file in hub.get_cached_repo_tree(name, revision=folder.name)}
    except errors.CachedRepoTreeNotFoundError:
        sizes = None
    return Snapshot(name, folder, sizes)


@contextlib.contextmanager
def hidden_progress_bars() -> Iterator[None]:
    from huggingface_hub.utils import disable_progress_bars

    with warnings.catch_warnings(action="ignore"):  # It warns if the user's environment demands bars.
        hidden = disable_progress_bars("huggingface_hub")
    with hidden:
        yield


def download_error(name: str, error: BaseException) -> PacelineError | None:
    """Return the message for a failed download, or None if the hub has no part in the error."""
    from huggingface_hub import errors

    chain = _list_causes(error)

    def caused_by(*kinds: type) -> Any:
        return next((cause for cause in chain if isinstance(cause, kinds)), None)

    detail = shorten(str(chain[-1]).strip().partition("\n")[0], 200).rstrip(".")
    http_error = caused_by(errors.HfHubHTTPError)
    status = http_error.response.status_code if http_error else None
    if caused_by(errors.GatedRepoError):
        cause = (
            "it is gated. Accept its terms on its page on the hub and sign in with `hf auth login` or "
            "HF_TOKEN"
        )
    elif caused_by(errors.RevisionNotFoundError):
        cause = "it has no such revision. Give a branch, a tag or a commit"
    elif caused_by(errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = (
            "there is no such folder, and the hub has no such model or keeps it private. Check the name, "
            "sign in with `hf auth login` if it is private"
        )
    elif proxy := next(filter(_is_from_proxy, chain), None):
        cause = f"the proxy refuses to reach the hub ({proxy}). Check HTTPS_PROXY"
    elif status in (401, 403, 407):
        cause = (
            f"the hub, or a proxy before it, refuses access with status {status}. Check your token "
            "(HF_TOKEN) and the network's rules"
        )
    elif http_error and status != 404:
        cause = f"the hub answers with status {status}. Try again later"
    elif caused_by(errors.OfflineModeIsEnabled):
        cause = "some of its files have not been downloaded, and HF_HUB_OFFLINE is set. Unset that"
    elif http_error:
        cause = "the hub answers with status 404. Check the name"
    elif caused_by(errors.LocalEntryNotFoundError, errors.HTTPError):
        cause = (
            f"some of its files have not been downloaded, and the hub cannot be reached ({detail}). Check "
            "the connection"
        )
    else:
        return None
    return PacelineError(f'Cannot load the pretrained model "{name}": {cause}, or {FOLDER_REMEDY}.')


@contextlib.contextmanager
def _explain_errors(name: str) -> Iterator[None]:
    """Turn any error in the block into a `PacelineError` that explains the failed download."""
    try:
        yield
    except Exception as error:  # The client's errors have no common base class.
        raise download_error(name, error) or PacelineError(
            f'Cannot download the pretrained model "{name}": {str(error).strip().rstrip(".")}. Check the '
            f"connection and that the cache (HF_HOME) is writable and has room, or {FOLDER_REMEDY}."
        ) from None


def _import_hub() -> Any:
    return import_extra("huggingface_hub", "pretrained", "A pretrained model")


def _list_causes(error: BaseException) -> list[BaseException]:
    """Return an exception followed by its chain of causes."""
    return [error, *(_list_causes(error.__cause__) if error.__cause__ else [])]


def _is_from_proxy(error: BaseException) -> bool:
    # The class belongs to the client's HTTP library, which has changed in each major release.
    return type(error).__name__ == "ProxyError"
