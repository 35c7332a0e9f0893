"""What is wrong with the data, found before training."""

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
from paceline.data.cells import arrow
from paceline.data.cells.dates import is_placeholder
from paceline.data.cells.hashing import hash_rows, hash_texts
from paceline.data.cells.labels import label_key, split_cell
from paceline.data.cells.matching import KnownLabels, means_no_label
from paceline.data.cells.numbers import is_word, parse_numbers
from paceline.data.cells.text import as_text, present_text
from paceline.data.profile.classes import label_findings, lookalikes
from paceline.data.profile.finding import Finding
from paceline.data.profile.leaks import leak_of
from paceline.data.profile.table import LABELLED, ColumnProfile, TableProfile
from paceline.data.read import Chunk, Table, match_columns
from paceline.errors import PacelineError, counted, quoted

TINY_CLASS = 5
_SAMPLE_ROWS = 20_000
_SAMPLE_CELLS = 2_000_000
_SORTED_ROWS = 250_000


def require_trainable(profile: TableProfile, targets: Sequence[str]) -> None:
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
            only = f"class, {quoted(column.values)}" if column.type == "category" else "value"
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
    """Findings about the training table, and about how the `others` ("valid", "test") sit with it."""
    findings = list(_about_columns(profile, inputs, targets))
    if not profile.rows:
        return findings
    scan = _scan(table, profile, data, inputs, targets)
    if inputs:
        findings += _about_repeats(table, profile, scan, targets)
    suspects = [name for name in inputs if name in scan.samples and name not in (data.time, data.group)]
    for target, name in product(targets, suspects):
        if how := leak_of(profile.columns[name], profile.columns[target], scan.samples):
            leak = f'"{name}" may leak the target "{target}": {how}.'
            remedy = "Leave it out unless it is known when predicting."
            findings.append(Finding("target-leak", name, f"{leak} {remedy}"))
    for name, message in scan.misfits.items():
        findings.append(Finding(f"not-a-{profile.columns[name].type}", name, message))
    findings += [_about_outliers(name, *found) for name, found in scan.outliers.items()]
    for split, other in others.items():
        findings += _about_other(split, other, profile, data, scan.input_hashes, inputs, targets)
    return findings


@dataclass
class _Scan:
    """Twelve bytes a row for one target, and an even sample of the rows."""

    input_hashes: np.ndarray
    label_hashes: dict[str, np.ndarray]  # 0 where the label is missing
    samples: dict[str, np.ndarray]  # a number column's values, or another's hashes with 0 for missing
    misfits: dict[str, str] = field(default_factory=dict)
    outliers: dict[str, tuple[int, str, float]] = field(default_factory=dict)  # how many, and the first


def _scan(
    table: Table, profile: TableProfile, data: Data, inputs: Sequence[str], targets: Sequence[str]
) -> _Scan:
    label_hashes = {name: np.zeros(profile.rows, np.uint32) for name in targets}
    scan = _Scan(np.zeros(profile.rows, np.uint64), label_hashes, {})
    columns = [profile.columns[name] for name in dict.fromkeys([*inputs, *targets])]
    compared = [column for column in columns if targets and column.type in ("number", *LABELLED)]
    size = min(profile.rows, _SAMPLE_ROWS, _SAMPLE_CELLS // max(len(compared), 1))
    chosen = np.sort(np.random.default_rng(0).choice(profile.rows, size, replace=False))
    pieces: dict[str, list[np.ndarray]] = {column.name: [] for column in compared}
    start = 0
    for chunk in table.chunks():
        rows = slice(start, start + len(chunk))
        if rows.stop > profile.rows:
            raise PacelineError(f"{table.name}: it changed while it was being read. Repeat the command.")
        scan.input_hashes[rows] = _input_hashes(chunk, {name: name for name in inputs}, profile, table.folder)
        for name in targets:
            scan.label_hashes[name][rows] = _label_hashes(chunk.column(name), profile.columns[name], data)
        picked = arrow.from_numpy(chosen[slice(*np.searchsorted(chosen, [rows.start, rows.stop]))] - start)
        for column in compared:
            array = chunk.column(column.name).take(picked)
            if column.type == "number":
                pieces[column.name].append(parse_numbers(array, column.number_format, data.missing)[0])
            else:
                pieces[column.name].append(_label_hashes(array, column, data))
        for column in columns:
            unplaced = column.misfits and column.name not in scan.misfits
            if unplaced and (message := _first_misfit(chunk, column, column.name in inputs)):
                scan.misfits[column.name] = message
            if column.usual_range:
                values = parse_numbers(chunk.column(column.name), column.number_format, data.missing)[0]
                if len(
                    far := np.flatnonzero((values < column.usual_range[0]) | (values > column.usual_range[1]))
                ):
                    count, place, value = scan.outliers.get(
                        column.name, (0, chunk.place(far[0]), values[far[0]])
                    )
                    scan.outliers[column.name] = (count + len(far), place, value)
        start = rows.stop
    scan.samples = {name: np.concatenate(parts) for name, parts in pieces.items()}
    return scan


def _input_hashes(chunk: Chunk, names: Mapping[str, str], profile: TableProfile, folder: str) -> np.ndarray:
    """`names` has the chunk's own for each input. A picture counts by its content, and not its name."""
    arrays = [chunk.column(own) for own in names.values()]
    for i, name in enumerate(names):
        is_file = arrow.is_text(arrays[i].type) or arrow.is_bytes(arrays[i].type)
        if is_file and profile.columns[name].type == "image":
            arrays[i] = arrow.binaries([_picture_digest(cell, folder) for cell in arrays[i].to_pylist()])
    return (
        hash_rows(Chunk(pa.Table.from_arrays(arrays, list(names)), str), list(names))
        if names
        else np.zeros(len(chunk), np.uint64)
    )


def _picture_digest(cell: str | bytes | None, folder: str) -> bytes:
    if not isinstance(cell, str):
        return hashlib.sha256(cell or b"").digest()
    location = storage.resolve(cell.strip(), folder)
    with contextlib.suppress(PacelineError, OSError, ValueError):  # its codec says what is wrong with it
        if not storage.is_remote(location) and storage.local_path(location).is_file():
            return bytes.fromhex(storage.sha256(location))
    return location.encode(errors="replace")  # a URL is not fetched just for this


def _about_outliers(target: str, count: int, place: str, value: float) -> Finding:
    others = f" So {'is' if count == 2 else 'are'} {counted(count - 1, 'other row')}." if count > 1 else ""
    return Finding(
        "outlier",
        target,
        f'{place}: the target "{target}" is {value:.15g}, which is so far from its usual values that it '
        f"outweighs them in training.{others} If it is a mistake, mend it or list it under data.missing.",
    )


def _label_hashes(array: pa.Array, column: ColumnProfile, data: Data) -> np.ndarray:
    """Equal for cells that mean the same, however they are spelled."""
    coded = present_text(array, data.missing).dictionary_encode()
    keys = coded.dictionary
    if column.type in LABELLED:
        cells = (
            [label_key(x, data.merge_labels) for x in _labels(cell, column)] for cell in keys.to_pylist()
        )
        keys = arrow.strings(["|".join(sorted(cell)) for cell in cells])
    hashes = np.append(hash_texts(keys).astype(np.uint32) | np.uint32(1), np.uint32(0))
    return hashes[arrow.to_numpy(coded.indices, fill=-1)]


def _labels(cell: str, column: ColumnProfile) -> list[str]:
    return split_cell(cell, column.separator) or [] if column.separator else [cell]


def _first_misfit(chunk: Chunk, column: ColumnProfile, is_input: bool) -> str | None:
    cells = as_text(chunk.column(column.name)).to_pylist()
    row = next((i for i, cell in enumerate(cells) if cell in column.misfits), None)
    if row is None:
        return None
    remedy = "Mend it, or list it under data.missing."
    if is_input and column.is_date and is_placeholder(cells[row]):
        remedy = "Such cells are read as missing."
    elif is_input and not column.is_date and is_word(cells[row], column.number_format):
        remedy = "Such words are read as categories beside the numbers, unless data.missing lists them."
    return (
        f'{chunk.place(row)}: column "{column.name}" holds {quoted([cells[row]])}, '
        f"which is not a {column.type}. {remedy}"
    )


def _about_columns(profile: TableProfile, inputs: Sequence[str], targets: Sequence[str]) -> Iterator[Finding]:
    unusable: dict[str, list[ColumnProfile]] = {}
    for column in profile.columns.values():
        if column.unusable and column.name not in targets and profile.rows:
            unusable.setdefault(column.unusable, []).append(column)
    for reason, columns in unusable.items():
        for position, column in enumerate(columns[:10], 1):  # a table of pixels has dozens
            named = column.name in inputs
            fate = "an input all the same, because it was named" if named else "left out of the inputs"
            message = f'Column "{column.name}" {reason.removeprefix("it ")}. It is {fate}.'
            if position == 10 < len(columns):
                message += f" The same goes for {len(columns) - 10:,} more."
            yield Finding(column.unusable_code or "unusable", column.name, message)
    for name in inputs:
        yield from lookalikes(profile.columns[name])
    for name in targets:
        column = profile.columns[name]
        if 0 < column.missing < profile.rows:
            fault = f'"{name}" has no label in {counted(column.missing, "row")} of {profile.rows:,}.'
            fault += " They do not train this target."
            if column.missing > profile.rows * {"text": 0.2, "category": 0.5}.get(column.type, 1):
                fault += (
                    " So a value will be predicted for every row, even for one that has none. "
                    'If a blank means that there is none, fill it with a word such as "absent".'
                )
            yield Finding("missing-labels", name, fault)
        yield from label_findings(column)
        tiny = [label for label, count in column.values.items() if count < TINY_CLASS]
        if tiny and column.type != "number":
            message = (
                f'"{name}" has {counted(len(tiny), "class", "classes")} with fewer than {TINY_CLASS} rows, '
                f"too few to learn or to score: {quoted(tiny)}. Add rows, or merge them with others."
            )
            yield Finding("tiny-classes", name, message)


def _about_repeats(
    table: Table, profile: TableProfile, scan: _Scan, targets: Sequence[str]
) -> Iterator[Finding]:
    classes = [name for name in targets if profile.columns[name].type in LABELLED]
    counts: Counter[str | None] = Counter()
    pairs: dict[str | None, tuple[int, int]] = {}
    # Sorting all rows at once would take five times their hashes' memory. Equal inputs fall in one part.
    parts = min(255, 1 + profile.rows // _SORTED_ROWS)
    part_of = scan.input_hashes.view(np.uint8)[::8] % np.uint8(parts)
    for part in range(parts):
        for name, count, pair in _repeats(scan, np.flatnonzero(part_of == part), classes):
            counts[name] += count
            pairs[name] = min(pair, pairs.get(name, pair), key=lambda rows: rows[1])
    places = _places(table, {row for pair in pairs.values() for row in pair})
    for name in [name for name in (None, *classes) if name in pairs]:
        if name is None:
            code = "duplicate-rows"
            message = counted(counts[name], "row is a duplicate", "rows are duplicates")
            message += " of an earlier one"
        else:
            code = "conflicting-labels"
            inputs = counted(counts[name], "input occurs", "inputs occur")
            message = f'{inputs} with conflicting labels in "{name}"'
        first, second = pairs[name]
        yield Finding(code, name, f"{message}, such as {places[first]} and {places[second]}.")


def _repeats(
    scan: _Scan, rows: np.ndarray, classes: Sequence[str]
) -> Iterator[tuple[str | None, int, tuple[int, int]]]:
    """The count and the earliest pair of duplicate rows, under None, and of each target's conflicts."""
    whole = scan.input_hashes[rows]
    for hashes in scan.label_hashes.values():
        whole = whole * np.uint64(0x9E3779B97F4A7C15) + hashes[rows]
    order = np.argsort(whole, kind="stable")
    if len(same := np.flatnonzero(np.diff(whole[order]) == 0)):
        yield None, len(same), _earliest_pair(rows[order], same)
    order = rows[np.argsort(scan.input_hashes[rows], kind="stable")]
    for name in classes:
        labelled = order[scan.label_hashes[name][order] != 0]
        inputs, labels = scan.input_hashes[labelled], scan.label_hashes[name][labelled]
        if len(clash := np.flatnonzero((inputs[1:] == inputs[:-1]) & (labels[1:] != labels[:-1]))):
            yield name, len(np.unique(inputs[clash])), _earliest_pair(labelled, clash)


def _earliest_pair(order: np.ndarray, positions: np.ndarray) -> tuple[int, int]:
    position = positions[np.argmin(order[positions + 1])]
    return int(order[position]), int(order[position + 1])


def _places(table: Table, rows: set[int]) -> dict[int, str]:
    places: dict[int, str] = {}
    start = 0
    for chunk in table.chunks() if rows else ():
        places |= {row: chunk.place(row - start) for row in rows if start <= row < start + len(chunk)}
        start += len(chunk)
        if len(places) == len(rows):
            break
    return places


def _about_other(
    split: str,
    other: Table,
    profile: TableProfile,
    data: Data,
    train_hashes: np.ndarray,
    inputs: Sequence[str],
    targets: Sequence[str],
) -> Iterator[Finding]:
    own = match_columns(other, [*inputs, *targets])
    if absent := [name for name in dict.fromkeys([*inputs, *targets]) if name not in own]:
        yield Finding("missing-columns", absent[0], f"{other.name} has no column {quoted(absent)}.")
    comparable = bool(inputs) and all(name in own for name in inputs)
    known = np.sort(train_hashes)
    classes = [name for name in targets if name in own and profile.columns[name].type in LABELLED]
    labels = {name: Counter[str]() for name in classes}
    rows = shared = 0
    for chunk in other.chunks():
        rows += len(chunk)
        if comparable:
            hashes = _input_hashes(chunk, {name: own[name] for name in inputs}, profile, other.folder)
            shared += int((known[np.searchsorted(known, hashes) % len(known)] == hashes).sum())
        for name, counts in labels.items():
            counts.update(present_text(chunk.column(own[name]), data.missing).drop_null().to_pylist())
    if shared:
        message = (
            f"{shared:,} of the {counted(rows, 'row')} in {other.name} ({shared / rows:.1%}) "
            f"{'has its' if shared == 1 else 'have their'} inputs in the training data too, "
            f"which flatters the {split} score."
        )
        yield Finding("shared-rows", None, message)
    for name, counts in labels.items():
        column = profile.columns[name]
        known_labels = KnownLabels(map(str.strip, column.values), data.merge_labels)
        unseen: Counter[str] = Counter()
        for cell, count in counts.items():
            for label in _labels(cell, column):
                if known_labels.find(label) is None and not means_no_label(label):
                    unseen[label] += count
        if unseen:
            message = (
                f'{other.name}: "{name}" has {counted(len(unseen), "class", "classes")} absent from '
                f"the training data: {quoted(label for label, _ in unseen.most_common())}. "
                f"{counted(unseen.total(), 'label')} will count as wrong."
            )
            yield Finding("unseen-classes", name, message)
