"""Finds the text that each target of spans marks, and the targets whose values can be extracted from one."""

from collections.abc import Callable
from dataclasses import replace

from paceline.config.user_config import UserConfig, Values
from paceline.data.cells.spans import are_spans, find_value, parse_items, to_span
from paceline.data.profile.table import ColumnProfile, TableProfile
from paceline.rows.columns.row_chunk import RowChunk

SAMPLE_ROWS = 200
MIN_FOUND_SHARE = 0.9
MIN_VALUES, MIN_DISTINCT_SHARE = 15, 0.1
"""Fewer values, or values that recur more, are classes: a classifier also finds them where only implied."""
MAX_VALUE_LENGTH = 60


def with_span_sources(
    profile: TableProfile, first_rows: Callable[[], RowChunk], user_config: UserConfig, heads_before: Values
) -> TableProfile:
    """Return the profile with the `source` of each target of spans, and that column typed as text.

    `heads_before` has the heads of a warm start's source, which keep their types.
    """
    heads, named = user_config.get("heads") or {}, user_config.get("inputs") or {}
    columns, excluded = dict(profile.columns), {*heads, *(user_config.get("data", "exclude") or ())}
    texts = [
        column
        for name, column in columns.items()
        if name not in excluded and column.type in ("text", "document", "category", "multilabel")
        if name in named or not named or user_config.get("data", "infer_inputs")
    ]
    for name, settings in heads.items() if profile.rows else ():
        column, settings = columns[name], heads_before.get(name, {}) | (settings or {})
        is_declared = settings.get("type") == "spans" or column.type == "spans"
        if not is_declared and (settings.get("type") or not _may_be_field(column, profile.rows, settings)):
            continue
        candidates = [text for text in texts if is_declared or text.type in ("text", "document")]
        if not (candidates or is_declared):
            continue
        rows = first_rows()
        cells = rows.cells(name).evenly_spaced(SAMPLE_ROWS).texts()
        has_lists = are_spans([cell for cell in cells if cell]) or not any(cells) or "[]" in cells
        shares = {
            text.name: (_share_found(cells, rows, text.name, not has_lists), text.mean_length)
            for text in sorted(candidates, key=lambda text: -text.mean_length)[:5]
        }
        source = settings.get("source") or max(shares, key=shares.__getitem__, default=None)
        if not is_declared and shares.get(source or "", (0, 0))[0] < MIN_FOUND_SHARE:
            continue
        missing = column.missing if has_lists else 0  # a field's empty cell is a label: there is none
        columns[name] = ColumnProfile(name, "spans", missing, max(2, column.distinct), source=source)
        columns[name] = replace(columns[name], is_field=not has_lists)
        if source in columns and columns[source].type != "document":
            columns[source] = replace(
                columns[source], type="text", values={}, unusable=None, unusable_code=None
            )
    return replace(profile, columns=columns)


def _may_be_field(column: ColumnProfile, rows: int, settings: Values) -> bool:
    """Return whether a target has many short values, and no setting that only another head would take."""
    is_varied = column.distinct >= max(MIN_VALUES, MIN_DISTINCT_SHARE * (rows - column.missing))
    is_short = column.type != "multilabel" and column.mean_length <= MAX_VALUE_LENGTH
    return is_varied and is_short and settings.keys() <= {"weight", "source", "tokens"}


def _share_found(cells: list[str], rows: RowChunk, source: str, is_field: bool) -> float:
    """Return the share of the filled cells whose value is in the source's text, or whose spans fit it."""
    texts, found = rows.cells(source).evenly_spaced(SAMPLE_ROWS).texts(), []
    for cell, text in zip(cells, texts, strict=True):
        if is_field and cell.strip():
            is_part = len(cell) < 0.8 * len(text) and cell.strip()[:3].casefold() in text.casefold()
            found.append(is_part and bool(find_value(cell, text)))
        for span in filter(None, map(to_span, parse_items(cell) or ())):
            edges = text[span.start - 1 : span.start + 1], text[span.end - 1 : span.end + 1]
            found.append(span.end <= len(text) and not any(len(two) > 1 and two.isalpha() for two in edges))
    return sum(found) / max(1, len(found))
