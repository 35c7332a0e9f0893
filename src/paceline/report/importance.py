"""Show permutation importance and partial dependence as bar charts."""

from dataclasses import dataclass

from paceline.errors import pluralize
from paceline.report.figures import format_partial_dependence, format_with_margin
from paceline.run.record import Effect, Importance

SHOWN_COLUMNS = 16

Bars = list[tuple[str, float, str]]
"""Each bar has a label, the fraction of the width to fill, and its formatted value."""


@dataclass(frozen=True)
class ImportanceView:
    note: str
    columns: Bars
    effects: list[tuple[str, str, Bars]]


def importance_view(head: str, importance: Importance) -> ImportanceView:
    """Build the bars of a target's permutation importance (± 2 standard errors) and partial dependence."""
    loss_increases, largest = importance["importance"], max(*importance["importance"].values(), 1e-30)
    margins = {name: 2 * error for name, error in importance["standard_errors"].items()}
    columns = [
        (
            name,
            max(0, increase / largest),
            f"{format_with_margin(increase, margins[name])} ± "
            f"{format_with_margin(margins[name], margins[name])}",
        )
        for name, increase in list(loss_increases.items())[:SHOWN_COLUMNS]
    ]
    truncation_note = f"; {len(columns)} of {len(loss_increases):,} columns" * (
        len(loss_increases) > len(columns)
    )
    note = (
        "the rise in loss when a column is shuffled, on "
        f"{pluralize(importance['rows'], 'held-out row')}{truncation_note}"
    )
    return ImportanceView(
        note, columns, [_build_partial_dependence(head, *item) for item in importance["effects"].items()]
    )


def _build_partial_dependence(head: str, column: str, effect: Effect) -> tuple[str, str, Bars]:
    """Return the title, note and bars that show the mean prediction at each value of a column."""
    predictions, label = effect["predictions"], effect["chance_of"]
    low, high = min(0.0, *predictions), max(0.0, *predictions)
    bars = [
        (
            value or "(empty)",
            (prediction - low) / (high - low or 1),
            format_partial_dependence(effect, prediction),
        )
        for value, prediction in zip(effect["values"], predictions, strict=True)
    ]
    subject = head if label is None else f'probability of "{label}"'
    return column, f"mean {subject} if every row had this value", bars
