"""The `audit` command, which finds suspected label errors in a run's training rows."""

import hashlib
import json

import pyarrow as pa

from paceline import notices, storage
from paceline.config import loading
from paceline.config.user_config import IN_MEMORY, UserConfig, Values, deep_merge
from paceline.engine.jobs import Watcher
from paceline.errors import PacelineError, quote_all
from paceline.rows.analysis.errors import build_label_issue_table
from paceline.rows.columns.registry import HEADS
from paceline.rows.data.dataset import open_dataset
from paceline.rows.data.warm_start import seen_by_source
from paceline.rows.scoring import label_issues
from paceline.run.folder import AUDITS, LABEL_ISSUES, RunFolder
from paceline.run.record import RunRecord, read_record
from paceline.workflows.train import open_request, train

FOLDS = 5


def audit(run: str, trust_code: bool = False, watcher: Watcher | None = None) -> pa.Table:
    """Return the training rows whose labels disagree most with their out-of-fold predictions.

    A run that has no such predictions is first repeated with cross-validation.
    """
    record = read_record(storage.resolve(run))
    settings, folder = _get_audit_settings(record), RunFolder(record.location)
    dataset = open_dataset(_to_user_config(settings, folder))
    table = dataset.tables["train"]
    if table.fingerprint([*settings["inputs"], *settings["heads"]]) != record.contents["data.train"]:
        raise PacelineError(
            f"{table.name} has changed since this run learnt from it. Train on it as it is now, and "
            "audit that run."
        )
    if not (record.analysis and storage.exists(folder.path(LABEL_ISSUES))):
        if (seen_mask := seen_by_source(dataset)) is not None and seen_mask.any():
            notices.inform("start_from.run has learnt some of these rows, so the audit trains from scratch.")
            settings.pop("start_from", None)
            settings.pop("freeze", None)
        folder = _cross_validate(settings, folder, trust_code, watcher)
    issues = label_issues.from_file(storage.read(folder.path(LABEL_ISSUES)))
    return build_label_issue_table(dataset, list(settings["inputs"]), issues)


def _get_audit_settings(record: RunRecord) -> Values:
    """Return the run's settings without validation or test data, or raise if it cannot be audited."""
    settings, shown_path = record.settings, storage.redact(record.location)
    if settings.get("forecast"):
        raise PacelineError(
            f"{shown_path}: a forecast has no labels to audit. Its report shows the worst series."
        )
    heads = (settings.get("heads") or {}).values()
    if not any(HEADS[head["type"]].codec.supports_attribution for head in heads):
        raise PacelineError(
            f"{shown_path}: an audit is for classes and numbers, and this model predicts neither."
        )
    if settings["data"]["train"] in (IN_MEMORY, "-"):
        raise PacelineError(
            f"{shown_path}: this run's rows came from no file. Write them to one, and train on that."
        )
    return deep_merge(settings, {"data": {"valid": 0.0, "test": None}})


def _cross_validate(
    settings: Values, folder: RunFolder, trust_code: bool, watcher: Watcher | None
) -> RunFolder:
    """Repeat the run with cross-validation, as a resumable run inside `folder`, and return its folder."""
    if (code := list(loading.find_custom_classes(settings).values())) and not trust_code:
        raise PacelineError(
            f"This run needs to import and run {quote_all(code)}. If you trust it, add --trust-code."
        )
    changes = {"data": {"folds": FOLDS, "time": None}, "blend": {"refit": False}, "budget": None}
    settings = {name: section for name, section in deep_merge(settings, changes).items() if name != "machine"}
    name = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]
    inner = RunFolder(folder.path(AUDITS, name))
    notices.inform(
        f"This run has not predicted all its rows unseen, so it is repeated in {FOLDS} folds, in "
        f"{storage.redact(inner.location)}."
    )
    train(open_request(_to_user_config(settings, folder), inner.location, False), watcher)
    return inner


def _to_user_config(settings: Values, folder: RunFolder) -> UserConfig:
    """Return `settings` as a user config that reads files with the encodings that the run recorded."""
    user_config = loading.load(settings)
    user_config.encodings = folder.encodings()
    return user_config
