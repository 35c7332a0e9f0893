"""The `check` command's inspection of a table: how it was read, and what is wrong with it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict

from paceline import notices
from paceline.data.cells import arrow
from paceline.data.cells.spans import parse_items, to_span
from paceline.data.cells.text import as_text
from paceline.data.profile.finding import Finding
from paceline.data.profile.findings import require_trainable
from paceline.data.profile.table import TableProfile, profile_table
from paceline.data.read import Table, match_columns
from paceline.errors import PacelineError
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.columns.registry import HEADS, INPUTS
from paceline.rows.columns.row_chunk import ReadContext, iter_chunks
from paceline.rows.data.dataset import RowDataset
from paceline.rows.data.encoded import ROUTINE_SHARE, EncodingDiagnostics
from paceline.rows.data.independence import table_units
from paceline.rows.data.prepared import check_heads
from paceline.rows.data.sampling import fit_row_weights, sample_columns
from paceline.rows.data.splits import assign_folds
from paceline.rows.defaults.plan import plan
from paceline.run.family import Inspection


def inspect(dataset: RowDataset, head: int) -> Inspection:
    """Return the training table's profile, warnings and first `head` rows.

    The reports of the validation and test files are under "valid" and "test".
    """
    data, profile, targets, table = dataset.data, dataset.profile, dataset.targets, dataset.tables["train"]
    require_trainable(profile, targets)
    inputs = list(dataset.user_config.get("inputs") or {})
    if data.infer_inputs or (data.infer_inputs is None and not inputs):
        inputs += [
            name
            for name, column in profile.columns.items()
            if not column.unusable and name not in (*dataset.non_input_columns, *inputs)
        ]
    findings = [*dataset.findings(inputs), *(find_training_errors(dataset) if targets else ())]
    report = describe_table(table, profile, head) | {"warnings": list(map(asdict, findings))}
    for split, other in dataset.tables.items():
        if split != "train":
            matched = match_columns(other, table.columns)
            types = {
                matched[name]: profile.columns[name].type
                for name in matched
                if not profile.columns[name].unusable
            }
            labels = [matched[name] for name in targets if name in matched]
            with notices.silence():  # its codecs have said how it is read, which training decides
                other_profile = profile_table(other, data, targets=labels, declared=types)
                report[split] = describe_table(other, other_profile, head)
    return report


def describe_table(table: Table, profile: TableProfile, head: int) -> Inspection:
    columns = {
        name: {
            "type": column.type,
            "missing": column.missing,
            "distinct": column.distinct,
            "values": _count_span_labels(table, name) if column.source else column.values,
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
        "head": _first_rows(table, head),
    }


def _count_span_labels(table: Table, column: str) -> dict[str, int]:
    """Return how many spans of a column have each label, the most frequent first."""
    cells = (cell for chunk in table.chunks() for cell in as_text(chunk.column(column)).to_pylist())
    spans = (to_span(item) for cell in cells for item in parse_items(cell or "") or ())
    return dict(Counter(span.label for span in spans if span).most_common())


def _first_rows(table: Table, count: int) -> list[dict[str, str]]:
    """Return a table's first `count` rows as text, with binary cells shown by their size."""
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


def find_training_errors(dataset: RowDataset) -> Iterator[Finding]:
    """Dry-run the preparation for training, and yield the error that would stop it, if any.

    Lesser problems are warned of on the way, as in training.
    """
    try:
        preprocessor = _fit_quick_preprocessor(dataset)
        for split in dataset.tables:
            _check_split(dataset, preprocessor, split)
    except PacelineError as error:
        yield Finding("refused", None, f"`train` would stop here. {error}")


def _fit_quick_preprocessor(dataset: RowDataset) -> Preprocessor:
    """Plan the run, fit a preprocessor without its slow codecs, and run training's checks on it."""
    config = plan(dataset, dataset.user_config.get("preset") or "balanced").config
    column_sample = sample_columns(dataset, config, None)
    inputs = {
        name: (INPUTS[settings.type].screen or INPUTS[settings.type].fit)(settings, column_sample(name))
        for name, settings in config.inputs.items()
    }
    heads = {name: HEADS[head.type].fit(head, column_sample(name)) for name, head in config.heads.items()}
    preprocessor = Preprocessor(inputs, heads, fit_row_weights(config, column_sample))
    check_heads(config, preprocessor)
    if config.data.time or config.data.group:
        assign_folds(dataset, config, table_units(dataset, config, "train"))
    return preprocessor


def _check_split(dataset: RowDataset, preprocessor: Preprocessor, split: str) -> None:
    """Encode a split without keeping the arrays, and report its problems as training would."""
    table, diagnostics = dataset.tables[split], EncodingDiagnostics()
    names = preprocessor.match(table, labels=False) | match_columns(table, preprocessor.label_columns)
    for chunk in iter_chunks(table, names, ReadContext(dataset.data, table), preprocessor.chunk_rows):
        diagnostics.count(preprocessor, chunk, preprocessor.encode(chunk))
    diagnostics.require_usable(table.name, dataset.max_bad_rows(split))
    diagnostics.report(table.name, preprocessor, "would be skipped", ROUTINE_SHARE)
