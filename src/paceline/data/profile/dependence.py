"""Signs that rows are not independent, so that a random split would flatter a model."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from paceline.config.data import Data
from paceline.data.cells import arrow
from paceline.data.cells.dates import parse_dates
from paceline.data.cells.numbers import parse_numbers
from paceline.data.cells.text import present_text
from paceline.data.profile.finding import Finding
from paceline.data.profile.table import ColumnProfile, TableProfile
from paceline.data.profile.types import ID_NAME
from paceline.data.read import Chunk, Table

CODES = ("ordered-in-time", "repeated-ids")
FEWEST_ROWS = 50
FEWEST_IDS = 12
LOOKED_AT = 20_000
_PERIOD = re.compile(r"(?i)^(year|week|month|day|period|time|timestamp|unix_?time|epoch)$")
_SOMEBODY = re.compile(
    r"(?i)^(person|user|customer|client|patient|subject|participant|member|student|employee|speaker|author"
    r"|account|household|session|device)[\W_]?(id|name|code|number|key)?$"
)


def dependence(table: Table, profile: TableProfile, data: Data, targets: Sequence[str]) -> Iterator[Finding]:
    """At most one of each sort, and none where the user has said how to split."""
    if profile.rows < FEWEST_ROWS or isinstance(data.valid, str) or data.time:
        return
    first = next(iter(table.chunks()))
    chunk = Chunk(first.rows.slice(0, LOOKED_AT), first.place)
    columns = [own for name, own in profile.columns.items() if name not in (*targets, data.weight)]
    if dated := next((own.name for own in columns if not data.group and _is_ordered(chunk, own, data)), None):
        yield Finding(
            CODES[0],
            dated,
            f'The rows are in the order of "{dated}". A random split tests the model on times that it has '
            f"seen, which flatters it. If it is meant for later rows, add --time {shlex.quote(dated)}.",
        )
    labels = {name: _ids(chunk, name, data) for name in targets if profile.columns[name].type != "text"}
    owner = next(
        (own for own in columns if not data.group and _repeats(chunk, own, profile, labels, data)), None
    )
    if owner:
        yield Finding(
            CODES[1],
            owner.name,
            f'"{owner.name}" looks like an id, and has about '
            f"{round((profile.rows - owner.missing) / owner.distinct, 1):,g} rows for each value. A random "
            "split tests the "
            "model on values that it has seen. If it is meant for new ones, add --group "
            f"{shlex.quote(owner.name)}.",
        )


def _is_ordered(chunk: Chunk, column: ColumnProfile, data: Data) -> bool:
    """Throughout, or within runs such as each store's."""
    if column.type == "date":
        times = parse_dates(chunk.column(column.name), column.date_format, data.missing)[0]
    elif column.type == "number" and _PERIOD.match(column.name):
        times = parse_numbers(chunk.column(column.name), column.number_format, data.missing)[0]
    else:
        return False
    steps = np.diff(times[~np.isnan(times)])
    rises, falls = int((steps > 0).sum()), int((steps < 0).sum())
    return rises + falls >= 8 and min(rises, falls) <= 0.12 * (rises + falls)


def _repeats(
    chunk: Chunk, column: ColumnProfile, profile: TableProfile, labels: Mapping[str, np.ndarray], data: Data
) -> bool:
    """By its name, or else because its values all but fix a label without being few enough to be a rule."""
    is_code = (
        column.type == "category" or column.is_whole or (column.type == "text" and column.mean_length < 40)
    )
    if not is_code or not FEWEST_IDS <= column.distinct <= (profile.rows - column.missing) / 1.3:
        return False
    if ID_NAME.search(column.name) or _SOMEBODY.match(column.name):
        return True
    if column.distinct < 4 * FEWEST_IDS:
        return False
    ids = _ids(chunk, column.name, data)
    order = np.lexsort((np.random.default_rng(0).random(len(ids)), ids))
    if column.type == "number":  # a measure's neighbouring values share their labels too
        numbers = parse_numbers(chunk.column(column.name), column.number_format, data.missing)[0]
        order = order[np.argsort(numbers[order], kind="stable")]
    same = (np.diff(ids[order]) == 0) & (ids[order][1:] >= 0)
    differing = (np.diff(own[order]) != 0 for own in labels.values())
    return min(same.sum(), (~same).sum()) > FEWEST_IDS and any(
        own[same].mean() < 0.2 * own[~same].mean() and own[~same].mean() > 0.15 for own in differing
    )


def _ids(chunk: Chunk, name: str, data: Data) -> np.ndarray:
    return arrow.to_numpy(present_text(chunk.column(name), data.missing).dictionary_encode().indices, fill=-1)
