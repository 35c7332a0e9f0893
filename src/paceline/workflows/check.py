"""What was read, and what is wrong with it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from paceline.config.data import Data
from paceline.data.cells import arrow
from paceline.data.cells.text import as_text
from paceline.data.read import Table, find_splits, match_columns, open_table
from paceline.errors import PacelineError, suggest

if TYPE_CHECKING:
    from paceline.data.profile.table import TableProfile


def check(
    data: Data,
    *,
    targets: Sequence[str] = (),
    inputs: Sequence[str] = (),
    declared: Mapping[str, str] = MappingProxyType({}),
    head: int = 0,
) -> dict[str, Any]:
    """The object that `check --json` prints. Validation and test files are under "valid" and "test"."""
    stated = {split: source for split in ("valid", "test") if isinstance(source := getattr(data, split), str)}
    sources = (find_splits(data.train) or {"train": data.train}) | stated
    named = list(dict.fromkeys([*targets, *inputs, *declared]))
    table = open_table(sources.pop("train"), data.read, expected=named, max_bad_rows=data.max_bad_rows)
    own = match_columns(table, named)
    for name in named:
        if name not in own:
            raise PacelineError(f'{table.name}: there is no column "{name}". {suggest(name, table.columns)}')
    # Imported only now, so that a misspelt column is answered sooner.
    from paceline.data.profile.findings import find_problems, require_trainable
    from paceline.data.profile.table import profile_table

    targets = [own[name] for name in targets]
    profile = profile_table(
        table, data, targets=targets, declared={own[name]: kind for name, kind in declared.items()}
    )
    require_trainable(profile, targets)
    inputs = [own[name] for name in inputs]
    if data.infer_inputs or (data.infer_inputs is None and not inputs):
        inputs += [
            name
            for name, column in profile.columns.items()
            if not column.unusable and name not in (*targets, *inputs)
        ]
    others = {
        split: open_table(source, data.read, expected=table.columns, max_bad_rows=data.max_bad_rows)
        for split, source in sources.items()
    }
    findings = find_problems(table, profile, data, inputs=inputs, targets=targets, others=others)
    report = _report(table, profile, head) | {"warnings": [asdict(finding) for finding in findings]}
    for split, other in others.items():
        there = match_columns(other, table.columns)
        types = {
            there[name]: profile.columns[name].type for name in there if not profile.columns[name].unusable
        }
        labels = [there[name] for name in targets if name in there]
        report[split] = _report(other, profile_table(other, data, targets=labels, declared=types), head)
    return report


def _report(table: Table, profile: "TableProfile", head: int) -> dict[str, Any]:
    columns = {
        name: {
            "type": column.type,
            "missing": column.missing,
            "distinct": column.distinct,
            "values": column.values,
            "unusable": column.unusable,
        }
        for name, column in profile.columns.items()
    }
    return {
        "source": table.name,
        "description": table.description,
        "rows": profile.rows,
        "skipped": table.skipped,
        "columns": columns,
        "head": _head(table, head),
    }


def _head(table: Table, count: int) -> list[dict[str, str]]:
    rows: list[dict[str, str]] = []
    for chunk in table.chunks() if count > 0 else ():
        arrays = [chunk.column(name)[: count - len(rows)] for name in table.columns]
        cells = [
            [f"({len(cell):,} bytes)" if cell else "" for cell in array.to_pylist()]
            if arrow.is_bytes(array.type)
            else [cell or "" for cell in as_text(array).to_pylist()]
            for array in arrays
        ]
        rows += (dict(zip(table.columns, row, strict=True)) for row in zip(*cells, strict=True))
        if len(rows) == count:
            break
    return rows
