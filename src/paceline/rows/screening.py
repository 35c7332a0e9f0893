"""Running a table through the codecs that `train` would use, to learn what they refuse. Nothing is cached."""

from collections.abc import Iterator

from paceline.data.profile.finding import Finding
from paceline.data.read import match_columns
from paceline.errors import PacelineError
from paceline.rows.dataset import RowDataset
from paceline.rows.encoded import ROUTINE_SHARE, Remarks
from paceline.rows.independence import table_units
from paceline.rows.kinds import HEADS, INPUTS
from paceline.rows.layout import Layout
from paceline.rows.metric_names import require_known_metric
from paceline.rows.pieces import Reading, pieces
from paceline.rows.plan import plan
from paceline.rows.sampling import columns_of, observer, row_weights
from paceline.rows.splits import assign_parts


def refusals(dataset: RowDataset) -> Iterator[Finding]:
    """What only deserves a warning gets one on the way, as in training."""
    try:
        layout = _layout(dataset)
        for split in dataset.tables:
            _screen(dataset, layout, split)
    except PacelineError as error:
        yield Finding("refused", None, f"`train` would stop here. {error}")


def _layout(dataset: RowDataset) -> Layout:
    config = plan(dataset, dataset.stated.get("preset") or "balanced").config
    seen = observer(dataset, columns_of(config), None)
    inputs = {
        name: (INPUTS[own.type].screen or INPUTS[own.type].fit)(own, seen(name))
        for name, own in config.inputs.items()
    }
    layout = Layout(
        inputs,
        {name: HEADS[own.type].fit(own, seen(name)) for name, own in config.heads.items()},
        row_weights(config, seen),
    )
    for name, head in layout.heads.items():
        head.check(name, config.heads[name], bool(config.data.valid or config.data.folds))
    require_known_metric(config, layout)
    if config.data.time or config.data.group:
        assign_parts(dataset, config, table_units(dataset, config, "train"))
    return layout


def _screen(dataset: RowDataset, layout: Layout, split: str) -> None:
    table, remarks = dataset.tables[split], Remarks()
    names = layout.match(table, labels=False) | match_columns(table, layout.label_columns)
    for piece in pieces(table, names, Reading(dataset.data, table), layout.piece_rows):
        remarks.count(layout, piece, layout.encode(piece))
    may_skip = split != "test" or dataset.stated.get("data", "max_bad_rows")
    remarks.require_usable(table.name, dataset.data.max_bad_rows if may_skip else 0.0)
    remarks.report(table.name, layout, "would be skipped", ROUTINE_SHARE)
