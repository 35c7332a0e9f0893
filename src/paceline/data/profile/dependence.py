"""Detect rows that are not independent, for which a random split would overestimate a model's score."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from paceline.config.data import Data
from paceline.data.cells import arrow
from paceline.data.cells.dates import parse_dates
from paceline.data.cells.numbers import parse_numbers
from paceline.data.cells.text import clean_cells
from paceline.data.profile.finding import Finding
from paceline.data.profile.table import ColumnProfile, TableProfile
from paceline.data.profile.types import ID_NAME
from paceline.data.read import Chunk, Table

CODES = ("ordered-in-time", "repeated-ids")
FEWEST_ROWS = 50
FEWEST_IDS = 12
MAX_CHECKED_ROWS = 20_000
_TIME_NAME = re.compile(r"(?i)^(year|week|month|day|period|time|timestamp|unix_?time|epoch)$")
_ENTITY_NAME = re.compile(
    r"(?i)^(person|user|customer|client|patient|subject|participant|member|student|employee|speaker|author"
    r"|account|household|session|device)[\W_]?(id|name|code|number|key)?$"
)


def find_dependent_rows(
    table: Table, profile: TableProfile, data: Data, targets: Sequence[str]
) -> Iterator[Finding]:
    """Yield at most one finding about time order and one about groups, unless the user has set the split."""
    if profile.rows < FEWEST_ROWS or isinstance(data.valid, str) or data.time or data.group:
        return
    first_chunk = next(iter(table.chunks()))
    chunk = Chunk(first_chunk.rows.slice(0, MAX_CHECKED_ROWS), first_chunk.place)
    columns = [column for name, column in profile.columns.items() if name not in (*targets, data.weight)]
    time_columns = (column.name for column in columns if _is_time_ordered(chunk, column, data))
    if time := next(time_columns, None):
        message = (
            f'The rows are in the order of "{time}". A random split tests the model on times that it has '
            f"seen, which flatters it. If it is meant for later rows, add --time {shlex.quote(time)}."
        )
        yield Finding(CODES[0], time, message)
    labels = {name: _factorize(chunk, name, data) for name in targets if profile.columns[name].type != "text"}
    group_columns = (column for column in columns if _is_group_id(chunk, column, profile, labels, data))
    if group := next(group_columns, None):
        rows_per_value = round((profile.rows - group.missing) / group.distinct, 1)
        message = (
            f'"{group.name}" looks like an id, and has about {rows_per_value:,g} rows for each value. '
            "A random split tests the model on values that it has seen. If it is meant for new ones, add "
            f"--group {shlex.quote(group.name)}."
        )
        yield Finding(CODES[1], group.name, message)


def _is_time_ordered(chunk: Chunk, column: ColumnProfile, data: Data) -> bool:
    """Return whether the rows are sorted by this time column, overall or within groups such as stores."""
    if column.type == "date":
        times = parse_dates(chunk.column(column.name), column.date_format, data.missing)[0]
    elif column.type == "number" and _TIME_NAME.match(column.name):
        times = parse_numbers(chunk.column(column.name), column.number_format, data.missing)[0]
    else:
        return False
    steps = np.diff(times[~np.isnan(times)])
    rises, falls = int((steps > 0).sum()), int((steps < 0).sum())
    return rises + falls >= 8 and min(rises, falls) <= 0.12 * (rises + falls)


def _is_group_id(
    chunk: Chunk, column: ColumnProfile, profile: TableProfile, labels: Mapping[str, np.ndarray], data: Data
) -> bool:
    """Return whether a column looks like a group id that several rows share.

    Either its name says so, or its values nearly determine a label and are too many to be a real feature.
    """
    is_short_text = column.type == "text" and column.mean_length < 40
    is_code = column.type == "category" or column.is_whole or is_short_text
    if not is_code or not FEWEST_IDS <= column.distinct <= (profile.rows - column.missing) / 1.3:
        return False
    if ID_NAME.search(column.name) or _ENTITY_NAME.match(column.name):
        return True
    if column.distinct < 4 * FEWEST_IDS:
        return False
    ids = _factorize(chunk, column.name, data)
    order = np.lexsort((np.random.default_rng(0).random(len(ids)), ids))
    if column.type == "number":  # Neighbouring values of a measurement share their labels too.
        numbers = parse_numbers(chunk.column(column.name), column.number_format, data.missing)[0]
        order = order[np.argsort(numbers[order], kind="stable")]
    same_id = (np.diff(ids[order]) == 0) & (ids[order][1:] >= 0)
    label_changes = (np.diff(label_ids[order]) != 0 for label_ids in labels.values())
    return min(same_id.sum(), (~same_id).sum()) > FEWEST_IDS and any(
        changed[same_id].mean() < 0.2 * changed[~same_id].mean() and changed[~same_id].mean() > 0.15
        for changed in label_changes
    )


def _factorize(chunk: Chunk, name: str, data: Data) -> np.ndarray:
    """Return an integer code for each cell of a column, with -1 for a missing one."""
    return arrow.to_numpy(clean_cells(chunk.column(name), data.missing).dictionary_encode().indices, fill=-1)
