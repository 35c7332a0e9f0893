"""Which rows a run trains on, and what it does about those that are in its validation or test file too."""

from dataclasses import replace

import numpy as np

from paceline import notices
from paceline.data.profile.finding import Finding
from paceline.rows.data import seen_rows
from paceline.rows.data.duplicates import fingerprints_of
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.data.seen_rows import TrainedTable
from paceline.rows.data.splits import MIN_ROWS_TO_VALIDATE
from paceline.rows.data.warm_start import source_records

TOLERATED_SHARE = 0.05
"""A validation file with less overlap is used whole, so that its score can be set beside published ones."""
_BLOCK_ROWS = 4_096


def records_of(prepared: PreparedRows) -> list[TrainedTable]:
    """Return the record of the run's own training file, and then those that its warm start inherits.

    Held-out rows count as seen too, since the ensemble's weights and the calibration are fitted on them.
    """
    is_seen, folding = _labelled_mask(prepared), prepared.folding
    fold_ids = 0 if prepared.train_fold_ids is None else prepared.train_fold_ids
    inherited = is_seen & folding.train_mask[folding.delivered[0]][fold_ids]
    record = TrainedTable.of(prepared.dataset, prepared.config, is_seen, inherited)
    return [record, *source_records(prepared.dataset)]


def with_overlaps(prepared: PreparedRows) -> PreparedRows:
    """Find the training rows in the other files, warn of them, and leave them out of the validation."""
    dataset, overlaps = prepared.dataset, {}
    if not (others := {split: table for split, table in dataset.tables.items() if split != "train"}):
        return prepared
    records = records_of(prepared)
    for split, table in others.items():
        fingerprints = fingerprints_of(dataset, prepared.config, split)
        if overlap := seen_rows.find_overlap(records, table, dataset.data, fingerprints):
            overlaps[split] = overlap
    prepared = replace(prepared, overlaps=overlaps)
    if "valid" in overlaps:
        valid = prepared.splits["valid"]
        unseen = valid.rows[~overlaps["valid"].either[valid.rows]]
        if MIN_ROWS_TO_VALIDATE <= len(unseen) <= (1 - TOLERATED_SHARE) * len(valid.rows):
            prepared = replace(prepared, splits=prepared.splits | {"valid": replace(valid, rows=unseen)})
    for finding in findings(prepared):
        notices.warn(finding.message)
    return prepared


def findings(prepared: PreparedRows) -> list[Finding]:
    """Return a warning for each overlap, unless it is only of equal rows, which the profile reports."""
    warnings = []
    for split, overlap in prepared.overlaps.items():
        is_scored = overlap.either[prepared.splits[split].rows].any()
        if overlap.either.any() and (overlap.related.any() or prepared.dataset.start or not is_scored):
            group = prepared.config.data.group
            if not is_scored:
                outcome = f"They are left out of the {split} score."
            elif group and overlap.related.any():
                outcome = f'They flatter the {split} score. Give a file with other values of "{group}".'
            else:
                outcome = f"They flatter the {split} score. Give a file of new rows."
            message = f"{prepared.dataset.tables[split].name} has {overlap.describe()}. {outcome}"
            warnings.append(Finding("seen-rows", None, message))
    return warnings


def _labelled_mask(prepared: PreparedRows) -> np.ndarray:
    """Return which rows of the training file are usable and have a label. The others teach nothing."""
    heads, encoded = prepared.preprocessor.only(prepared.preprocessor.heads), prepared.encoded["train"]
    arrays = {key: array for key, array in encoded.arrays.items() if key.rpartition("/")[0] in heads.heads}
    collate, count = heads.collator(arrays), len(encoded.usable)
    masks = []
    for start in range(0, count, _BLOCK_ROWS):
        batch = collate(np.arange(start, min(count, start + _BLOCK_ROWS)))
        masks.append(np.any([batch[f"{name}/labelled"] for name in heads.heads], 0))
    return np.concatenate(masks) & encoded.usable
