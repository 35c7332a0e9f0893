"""What a warm start inherits besides weights: its source's classes, and the rows that it learnt."""

import json
import weakref
from dataclasses import replace

import numpy as np

from paceline import notices, storage
from paceline.config.transfer import StartFrom
from paceline.data.read import Table
from paceline.errors import counted, quoted
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.columns.summary import Shape
from paceline.rows.data import seen_rows
from paceline.rows.data.dataset import RowDataset
from paceline.run.identity import is_same_content
from paceline.run.record import is_run, read_record
from paceline.run.saved import MEMBER_LIST, SavedModel, model_folder

_found: "weakref.WeakKeyDictionary[Table, np.ndarray | None]" = weakref.WeakKeyDictionary()


def source_records(dataset: RowDataset) -> list[seen_rows.TrainedTable]:
    """Return the records of the rows that the network of a warm start begins by knowing."""
    records = seen_rows.read_records(_source_folder(dataset)) if dataset.start else []
    return [record.for_warm_start() for record in records]


def learnt_by_source(dataset: RowDataset) -> np.ndarray | None:
    """Return a mask of the training rows that cannot validate a warm start, or None if that is unknown.

    A warm start takes one network of a cross-validated source, to which one fold is still unseen.
    """
    if not dataset.start:
        return None
    if (table := dataset.tables["train"]) not in _found:
        records, run = source_records(dataset), storage.parent(_source_folder(dataset))
        overlap = seen_rows.find_overlap(records, table, dataset.data, is_cautious=True)
        _found[table] = overlap.either if overlap else None
        stored = read_record(run).contents.get("data.train") if not records and is_run(run) else None
        if is_same_content(stored, table.fingerprint()):
            _found[table] = np.ones(dataset.profile.rows, bool)
    return _found[table]


def with_source(shape: Shape, dataset: RowDataset) -> Shape:
    """Add to a table's shape what the defaults of a warm start depend on."""
    if not dataset.start:
        return shape
    learnt, listing = learnt_by_source(dataset), json.loads(dataset.start.files.get(MEMBER_LIST, b"[]"))
    return replace(
        shape,
        unseen_rows=None if learnt is None else int((~learnt).sum()),
        source_members=tuple(dict.fromkeys(member["name"] for member in listing)),
    )


def _source_folder(dataset: RowDataset) -> str:
    return model_folder(storage.resolve(dataset.stated.get("start_from", "run")))


def with_earlier_classes(layout: Layout, settings: StartFrom | None, source: SavedModel | None) -> Layout:
    if not (settings and source):
        return layout
    heads = dict(layout.heads)
    for name, before in Layout.from_files(source.files).heads.items():
        if name not in heads or not heads[name].class_names():
            continue
        lost = [label for label in before.class_names() if heads[name].id_of(label) < 0]
        if lost and settings.keep_classes:
            heads[name] = heads[name].with_classes(lost)
        elif lost:
            notices.warn(
                f'"{name}" loses {counted(len(lost), "class", "classes")} of {source.location} that the '
                f"new rows lack: {quoted(lost, 20)}. To keep them, set start_from.keep_classes=true, and add "
                "rows of theirs so that they are not forgotten."
            )
    return replace(layout, heads=heads)
