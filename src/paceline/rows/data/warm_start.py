"""What a warm start inherits besides weights: its source's classes, and the rows that it trained on."""

import json
import weakref
from dataclasses import replace

import numpy as np

from paceline import notices, storage
from paceline.config.transfer import StartFrom
from paceline.data.read import Table
from paceline.errors import pluralize, quote_all
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.columns.summary import DataSummary
from paceline.rows.data import seen_rows
from paceline.rows.data.dataset import RowDataset
from paceline.run.identity import is_same_content
from paceline.run.record import is_run, read_record
from paceline.run.saved import MEMBER_LIST, SavedModel, model_folder

_seen_mask_cache: "weakref.WeakKeyDictionary[Table, np.ndarray | None]" = weakref.WeakKeyDictionary()


def source_records(dataset: RowDataset) -> list[seen_rows.TrainedTable]:
    """Return the records of the rows that a warm start's initial network was trained on."""
    records = seen_rows.read_records(_source_folder(dataset)) if dataset.start else []
    return [record.for_warm_start() for record in records]


def seen_by_source(dataset: RowDataset) -> np.ndarray | None:
    """Return a mask of the training rows that cannot validate a warm start, or None if that is unknown.

    A warm start takes one network of a cross-validated source, to which one fold is still unseen.
    """
    if not dataset.start:
        return None
    if (table := dataset.tables["train"]) not in _seen_mask_cache:
        records, run = source_records(dataset), storage.parent(_source_folder(dataset))
        overlap = seen_rows.find_overlap(records, table, dataset.data, is_cautious=True)
        _seen_mask_cache[table] = overlap.either if overlap else None
        stored = read_record(run).contents.get("data.train") if not records and is_run(run) else None
        if is_same_content(stored, table.fingerprint()):
            _seen_mask_cache[table] = np.ones(dataset.profile.rows, bool)
    return _seen_mask_cache[table]


def with_source(summary: DataSummary, dataset: RowDataset) -> DataSummary:
    """Add to the summary how many rows a warm start's source never saw, and its ensemble members' names."""
    if not dataset.start:
        return summary
    is_seen, listing = seen_by_source(dataset), json.loads(dataset.start.files.get(MEMBER_LIST, b"[]"))
    return replace(
        summary,
        unseen_rows=None if is_seen is None else int((~is_seen).sum()),
        source_members=tuple(dict.fromkeys(member["name"] for member in listing)),
    )


def _source_folder(dataset: RowDataset) -> str:
    """Return the model folder of the run that `start_from.run` names."""
    return model_folder(storage.resolve(dataset.user_config.get("start_from", "run")))


def with_earlier_classes(
    preprocessor: Preprocessor, settings: StartFrom | None, source: SavedModel | None
) -> Preprocessor:
    """Add the source's classes that the new rows lack if `keep_classes` is set, or warn of their loss."""
    if not (settings and source):
        return preprocessor
    heads = dict(preprocessor.heads)
    for name, source_head in Preprocessor.from_files(source.files).heads.items():
        if name not in heads or not heads[name].learnt_labels():
            continue
        lost = [label for label in source_head.learnt_labels() if heads[name].id_of(label) < 0]
        if lost and settings.keep_classes:
            heads[name] = heads[name].with_classes(lost)
        elif lost:
            notices.warn(
                f'"{name}" loses {pluralize(len(lost), "class", "classes")} of {source.location} that the '
                f"new rows lack: {quote_all(lost, 20)}. To keep them, "
                "set start_from.keep_classes=true, and add rows of theirs so that they are not forgotten."
            )
    return replace(preprocessor, heads=heads)
