"""Find data quality problems before training."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pyarrow as pa

from paceline import storage
from paceline.config.data import Data
from paceline.config.user_config import shell_override
from paceline.data.cells import arrow
from paceline.data.cells.dates import is_placeholder
from paceline.data.cells.hashing import hash_rows, hash_texts
from paceline.data.cells.labels import detect_unusual_separator, label_key, split_cell
from paceline.data.cells.matching import KnownLabels, loose_key, means_no_label
from paceline.data.cells.numbers import is_word, parse_numbers
from paceline.data.cells.text import as_text, clean_cells
from paceline.data.profile.finding import Finding
from paceline.data.profile.leaks import describe_leak
from paceline.data.profile.table import LABEL_TYPES, ColumnProfile, TableProfile
from paceline.data.read import Chunk, Table, match_columns
from paceline.errors import PacelineError, pluralize, quote_all

TINY_CLASS = 5
_SAMPLE_ROWS = 20_000
_SAMPLE_CELLS = 2_000_000
_SORTED_ROWS = 250_000


def require_trainable(profile: TableProfile, targets: Sequence[str]) -> None:
    """Raise an error if the table has no rows, or if a target is empty, unusable or constant."""
    if not profile.rows:
        raise PacelineError(
            f"{profile.name}: it has a header but no rows, so it is empty. Check that it was saved in full."
        )
    for name in targets:
        column = profile.columns[name]
        place = f'{profile.name}: the target "{name}"'
        if column.missing == profile.rows or (column.type == "multilabel" and not column.values):
            raise PacelineError(f"{place} is empty in every row. Name a column that holds labels.")
        if column.unusable:
            raise PacelineError(
                f"{place} cannot be learned: {column.unusable}. Give it one label or number a row."
            )
        if column.distinct == 1 and column.type != "multilabel":
            only = f"class, {quote_all(column.values)}" if column.type == "category" else "value"
            raise PacelineError(
                f"{place} has only a single {only}, so there is nothing to learn. "
                "Add rows with another, or name another column."
            )


def find_problems(
    table: Table,
    profile: TableProfile,
    data: Data,
    *,
    inputs: Sequence[str],
    targets: Sequence[str],
    others: Mapping[str, Table],
) -> list[Finding]:
    """Return the problems in the training table, and in how the `others` ("valid", "test") relate to it."""
    findings = list(_check_columns(profile, inputs, targets))
    if not profile.rows:
        return findings
    scan = _scan_table(table, profile, data, inputs, targets)
    if inputs:
        findings += _check_duplicates(table, profile, scan, targets)
    candidates = [name for name in inputs if name in scan.samples and name not in (data.time, data.group)]
    for target, name in product(targets, candidates):
        if reason := describe_leak(profile.columns[name], profile.columns[target], scan.samples):
            leak = f'"{name}" may leak the target "{target}": {reason}.'
            remedy = "Leave it out unless it is known when predicting."
            findings.append(Finding("target-leak", name, f"{leak} {remedy}"))
    for name, message in scan.invalid_cells.items():
        findings.append(Finding(f"not-a-{profile.columns[name].type}", name, message))
    findings += [_describe_outliers(name, *outliers) for name, outliers in scan.outliers.items()]
    for split, other in others.items():
        findings += _check_held_out_table(split, other, profile, data, scan.input_hashes, inputs, targets)
    return findings


@dataclass
class _Scan:
    """The result of one pass over a table: hashes (12 bytes a row for one target) and a uniform sample."""

    input_hashes: np.ndarray
    label_hashes: dict[str, np.ndarray]  # A missing label is 0.
    samples: dict[str, np.ndarray]  # These are a number column's values, or else hashes with 0 for missing.
    invalid_cells: dict[str, str] = field(default_factory=dict)
    # Each entry has the number of outliers, and the location and value of the first.
    outliers: dict[str, tuple[int, str, float]] = field(default_factory=dict)


def _scan_table(
    table: Table, profile: TableProfile, data: Data, inputs: Sequence[str], targets: Sequence[str]
) -> _Scan:
    """Read the table once to hash its rows, sample its columns, and locate invalid cells and outliers."""
    label_hashes = {name: np.zeros(profile.rows, np.uint32) for name in targets}
    scan = _Scan(np.zeros(profile.rows, np.uint64), label_hashes, {})
    columns = [profile.columns[name] for name in dict.fromkeys([*inputs, *targets])]
    sampled_columns = [column for column in columns if targets and column.type in ("number", *LABEL_TYPES)]
    sample_size = min(profile.rows, _SAMPLE_ROWS, _SAMPLE_CELLS // max(len(sampled_columns), 1))
    sample_rows = np.sort(np.random.default_rng(0).choice(profile.rows, sample_size, replace=False))
    sample_chunks: dict[str, list[np.ndarray]] = {column.name: [] for column in sampled_columns}
    start = 0
    for chunk in table.chunks():
        rows = slice(start, start + len(chunk))
        if rows.stop > profile.rows:
            raise PacelineError(f"{table.name}: it changed while it was being read. Repeat the command.")
        scan.input_hashes[rows] = _hash_inputs(chunk, {name: name for name in inputs}, profile, table.folder)
        for name in targets:
            scan.label_hashes[name][rows] = _hash_labels(chunk.column(name), profile.columns[name], data)
        first, last = np.searchsorted(sample_rows, [rows.start, rows.stop])
        chunk_sample_rows = arrow.from_numpy(sample_rows[first:last] - start)
        for column in sampled_columns:
            array = chunk.column(column.name).take(chunk_sample_rows)
            if column.type == "number":
                sample_chunks[column.name].append(parse_numbers(array, column.number_format, data.missing)[0])
            else:
                sample_chunks[column.name].append(_hash_labels(array, column, data))
        for column in columns:
            needs_example = column.invalid_cells and column.name not in scan.invalid_cells
            if needs_example and (
                message := _describe_first_invalid_cell(chunk, column, column.name in inputs)
            ):
                scan.invalid_cells[column.name] = message
            if column.inlier_range:
                values = parse_numbers(chunk.column(column.name), column.number_format, data.missing)[0]
                low, high = column.inlier_range
                if len(outliers := np.flatnonzero((values < low) | (values > high))):
                    first_outlier = (0, chunk.place(outliers[0]), values[outliers[0]])
                    count, place, value = scan.outliers.get(column.name, first_outlier)
                    scan.outliers[column.name] = (count + len(outliers), place, value)
        start = rows.stop
    scan.samples = {name: np.concatenate(parts) for name, parts in sample_chunks.items()}
    return scan


def _hash_inputs(chunk: Chunk, names: Mapping[str, str], profile: TableProfile, folder: str) -> np.ndarray:
    """Return a hash of each row's inputs. An image is hashed by its content, not by its file name.

    `names` maps each input to the name of its column in the chunk.
    """
    if not names:
        return np.zeros(len(chunk), np.uint64)
    arrays = [chunk.column(chunk_name) for chunk_name in names.values()]
    for i, name in enumerate(names):
        is_file = arrow.is_text(arrays[i].type) or arrow.is_bytes(arrays[i].type)
        if is_file and profile.columns[name].type == "image":
            arrays[i] = arrow.binaries([_hash_image(cell, folder) for cell in arrays[i].to_pylist()])
    return hash_rows(arrays)


def _hash_image(cell: str | bytes | None, folder: str) -> bytes:
    """Return the SHA-256 of an image's bytes or local file, or else its location."""
    if not isinstance(cell, str):
        return hashlib.sha256(cell or b"").digest()
    location = storage.resolve(cell.strip(), folder)
    with contextlib.suppress(PacelineError, OSError, ValueError):  # The image codec reports the error later.
        if not storage.is_remote(location) and storage.local_path(location).is_file():
            return bytes.fromhex(storage.sha256(location))
    return location.encode(errors="replace")  # A URL is not fetched just for this.


def _describe_outliers(target: str, count: int, place: str, value: float) -> Finding:
    others = f" So {'is' if count == 2 else 'are'} {pluralize(count - 1, 'other row')}." if count > 1 else ""
    return Finding(
        "outlier",
        target,
        f'{place}: the target "{target}" is {value:.15g}, which is so far from its usual values that it '
        f"outweighs them in training.{others} If it is a mistake, fix it or list it under data.missing.",
    )


def _hash_labels(array: pa.Array, column: ColumnProfile, data: Data) -> np.ndarray:
    """Return a hash of each cell that is equal for all spellings of a label, and 0 for a missing cell."""
    encoded = clean_cells(array, data.missing).dictionary_encode()
    keys = encoded.dictionary
    if column.type in LABEL_TYPES:
        cells = (
            [label_key(label, data.merge_labels) for label in _split_labels(cell, column)]
            for cell in keys.to_pylist()
        )
        keys = arrow.strings(["|".join(sorted(cell)) for cell in cells])
    hashes = np.append(hash_texts(keys).astype(np.uint32) | np.uint32(1), np.uint32(0))
    return hashes[arrow.to_numpy(encoded.indices, fill=-1)]


def _split_labels(cell: str, column: ColumnProfile) -> list[str]:
    return (split_cell(cell, column.separator) or []) if column.separator else [cell]


def _describe_first_invalid_cell(chunk: Chunk, column: ColumnProfile, is_input: bool) -> str | None:
    cells = as_text(chunk.column(column.name)).to_pylist()
    row = next((i for i, cell in enumerate(cells) if cell in column.invalid_cells), None)
    if row is None:
        return None
    remedy = "Fix it, or list it under data.missing."
    if is_input and column.is_date and is_placeholder(cells[row]):
        remedy = "Such cells are read as missing."
    elif is_input and not column.is_date and is_word(cells[row], column.number_format):
        remedy = "Such words are read as categories beside the numbers, unless data.missing lists them."
    return (
        f'{chunk.place(row)}: column "{column.name}" holds {quote_all([cells[row]])}, '
        f"which is not a {column.type}. {remedy}"
    )


def _check_columns(profile: TableProfile, inputs: Sequence[str], targets: Sequence[str]) -> Iterator[Finding]:
    """Yield findings about unusable columns, similar values, missing labels and very small classes."""
    unusable: dict[str, list[ColumnProfile]] = {}
    for column in profile.columns.values():
        if column.unusable and column.name not in targets and profile.rows:
            unusable.setdefault(column.unusable, []).append(column)
    for reason, columns in unusable.items():
        for position, column in enumerate(columns[:10], 1):  # A table of pixels has dozens.
            is_input = column.name in inputs
            outcome = "an input all the same, because it was named" if is_input else "left out of the inputs"
            message = f'Column "{column.name}" {reason.removeprefix("it ")}. It is {outcome}.'
            if position == 10 < len(columns):
                message += f" The same goes for {len(columns) - 10:,} more."
            yield Finding(column.unusable_code or "unusable", column.name, message)
    for name in inputs:
        yield from _find_similar_labels(profile.columns[name])
    for name in targets:
        column = profile.columns[name]
        if 0 < column.missing < profile.rows:
            problem = f'"{name}" has no label in {pluralize(column.missing, "row")} of {profile.rows:,}.'
            problem += " They do not train this target."
            if column.missing > profile.rows * {"text": 0.2, "category": 0.5}.get(column.type, 1):
                problem += (
                    " So a value will be predicted for every row, even for one that has none. "
                    'If a blank means that there is none, fill it with a word such as "absent".'
                )
            yield Finding("missing-labels", name, problem)
        yield from _find_label_problems(column)
        tiny_classes = [label for label, count in column.values.items() if count < TINY_CLASS]
        if tiny_classes and column.type != "number":
            message = (
                f'"{name}" has {pluralize(len(tiny_classes), "class", "classes")} with fewer than '
                f"{TINY_CLASS} rows, too few to learn or to score: {quote_all(tiny_classes)}. "
                "Add rows, or merge them with others."
            )
            yield Finding("tiny-classes", name, message)


def _check_duplicates(
    table: Table, profile: TableProfile, scan: _Scan, targets: Sequence[str]
) -> Iterator[Finding]:
    """Yield findings about duplicate rows, and about equal inputs with conflicting labels."""
    class_targets = [name for name in targets if profile.columns[name].type in LABEL_TYPES]
    counts: Counter[str | None] = Counter()
    pairs: dict[str | None, tuple[int, int]] = {}
    # Sorting all rows at once would take five times their hashes' memory. Equal inputs share a bucket.
    bucket_count = min(255, 1 + profile.rows // _SORTED_ROWS)
    bucket_ids = scan.input_hashes.view(np.uint8)[::8] % np.uint8(bucket_count)
    for bucket in range(bucket_count):
        for name, count, pair in _find_duplicates(scan, np.flatnonzero(bucket_ids == bucket), class_targets):
            counts[name] += count
            pairs[name] = min(pair, pairs.get(name, pair), key=lambda rows: rows[1])
    places = _locate_rows(table, {row for pair in pairs.values() for row in pair})
    for name in [name for name in (None, *class_targets) if name in pairs]:
        if name is None:
            code = "duplicate-rows"
            message = pluralize(counts[name], "row is a duplicate", "rows are duplicates")
            message += " of an earlier one"
        else:
            code = "conflicting-labels"
            inputs = pluralize(counts[name], "input occurs", "inputs occur")
            message = f'{inputs} with conflicting labels in "{name}"'
        first, second = pairs[name]
        yield Finding(code, name, f"{message}, such as {places[first]} and {places[second]}.")


def _find_duplicates(
    scan: _Scan, rows: np.ndarray, class_targets: Sequence[str]
) -> Iterator[tuple[str | None, int, tuple[int, int]]]:
    """Yield (target, count, earliest pair of rows) for each target with conflicting labels.

    Duplicate rows are yielded first, with None as the target.
    """
    row_hashes = scan.input_hashes[rows]
    for hashes in scan.label_hashes.values():
        row_hashes = row_hashes * np.uint64(0x9E3779B97F4A7C15) + hashes[rows]
    order = np.argsort(row_hashes, kind="stable")
    if len(duplicates := np.flatnonzero(np.diff(row_hashes[order]) == 0)):
        yield None, len(duplicates), _find_earliest_pair(rows[order], duplicates)
    order = rows[np.argsort(scan.input_hashes[rows], kind="stable")]
    for name in class_targets:
        labelled = order[scan.label_hashes[name][order] != 0]
        inputs, labels = scan.input_hashes[labelled], scan.label_hashes[name][labelled]
        if len(conflicts := np.flatnonzero((inputs[1:] == inputs[:-1]) & (labels[1:] != labels[:-1]))):
            yield name, len(np.unique(inputs[conflicts])), _find_earliest_pair(labelled, conflicts)


def _find_earliest_pair(order: np.ndarray, positions: np.ndarray) -> tuple[int, int]:
    """Return the pair of rows (`order[p]`, `order[p + 1]`), for p in `positions`, that ends earliest."""
    position = positions[np.argmin(order[positions + 1])]
    return int(order[position]), int(order[position + 1])


def _locate_rows(table: Table, rows: set[int]) -> dict[int, str]:
    """Map row numbers to their locations in the source file, for use in messages."""
    places: dict[int, str] = {}
    start = 0
    for chunk in table.chunks() if rows else ():
        places |= {row: chunk.place(row - start) for row in rows if start <= row < start + len(chunk)}
        start += len(chunk)
        if len(places) == len(rows):
            break
    return places


def _check_held_out_table(
    split: str,
    other: Table,
    profile: TableProfile,
    data: Data,
    train_hashes: np.ndarray,
    inputs: Sequence[str],
    targets: Sequence[str],
) -> Iterator[Finding]:
    """Yield findings about a validation or test table: missing columns, training rows and unseen classes."""
    column_names = match_columns(other, [*inputs, *targets])
    if missing_columns := [name for name in dict.fromkeys([*inputs, *targets]) if name not in column_names]:
        message = f"{other.name} has no column {quote_all(missing_columns)}."
        yield Finding("missing-columns", missing_columns[0], message)
    has_all_inputs = bool(inputs) and all(name in column_names for name in inputs)
    sorted_train_hashes = np.sort(train_hashes)
    class_targets = [name for name in targets if profile.columns[name].type in LABEL_TYPES]
    labels = {name: Counter[str]() for name in class_targets if name in column_names}
    rows = shared_rows = 0
    for chunk in other.chunks():
        rows += len(chunk)
        if has_all_inputs:
            hashes = _hash_inputs(chunk, {name: column_names[name] for name in inputs}, profile, other.folder)
            positions = np.searchsorted(sorted_train_hashes, hashes) % len(sorted_train_hashes)
            shared_rows += int((sorted_train_hashes[positions] == hashes).sum())
        for name, counts in labels.items():
            counts.update(clean_cells(chunk.column(column_names[name]), data.missing).drop_null().to_pylist())
    if shared_rows:
        message = (
            f"{shared_rows:,} of the {pluralize(rows, 'row')} in {other.name} ({shared_rows / rows:.1%}) "
            f"{'has its' if shared_rows == 1 else 'have their'} inputs in the training data too, "
            f"which flatters the {split} score."
        )
        yield Finding("shared-rows", None, message)
    for name, counts in labels.items():
        column = profile.columns[name]
        known_labels = KnownLabels(map(str.strip, column.values), data.merge_labels)
        unseen: Counter[str] = Counter()
        for cell, count in counts.items():
            for label in _split_labels(cell, column):
                if known_labels.find(label) is None and not means_no_label(label):
                    unseen[label] += count
        if unseen:
            message = (
                f'{other.name}: "{name}" has {pluralize(len(unseen), "class", "classes")} absent from '
                f"the training data: {quote_all(label for label, _ in unseen.most_common())}. "
                f"{pluralize(unseen.total(), 'label')} will count as wrong."
            )
            yield Finding("unseen-classes", name, message)


def _find_label_problems(target: ColumnProfile) -> Iterator[Finding]:
    """Yield findings about a target's classes: near duplicates, "no label" markers and combined labels."""
    name, labels = target.name, target.values
    if target.type == "number":
        return
    yield from _find_similar_labels(target)
    is_signed = set(map(label_key, labels)) == {"-1", "1"} or "-2" in labels
    if placeholders := [label for label in labels if means_no_label(label) and not is_signed]:
        rows = pluralize(sum(labels[placeholder] for placeholder in placeholders), "row")
        problem = f'"{name}" has {quote_all(placeholders)} as a class, in {rows}.'
        remedy = 'If that means "no label", list it under data.missing.'
        yield Finding("no-label-mark", name, f"{problem} {remedy}")
    if target.type == "category" and (separator := detect_unusual_separator(labels)):
        overrides = {"type": "multilabel", "separator": separator}
        settings = " ".join(shell_override(("heads", name, key), value) for key, value in overrides.items())
        example = quote_all([next(label for label in labels if separator in label)])
        problem = (
            f'The {len(labels):,} classes of "{name}" are combinations of a few parts, such as {example}.'
        )
        yield Finding("combined-labels", name, f"{problem} To make each part a label, set {settings}")


def _find_similar_labels(column: ColumnProfile) -> Iterator[Finding]:
    """Yield a finding if values differ only in punctuation, such as "billing" and "billing.".

    They are not merged, since the difference could be intended.
    """
    groups: dict[str, list[str]] = {}
    for label in column.values:
        groups.setdefault(loose_key(label), []).append(label)
    if similar_groups := [group for group in groups.values() if len(set(map(label_key, group))) > 1]:
        rows = sum(column.values[label] for group in similar_groups for label in group[1:])
        problem = (
            f'"{column.name}" has values that differ only in punctuation: '
            f"{quote_all(label for group in similar_groups for label in group)}. "
            f"The rarer spellings, in {pluralize(rows, 'row')}, count as other values."
        )
        yield Finding("similar-labels", column.name, f"{problem} If they are the same, spell them alike.")
