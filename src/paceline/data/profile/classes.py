"""Detect class labels that are probably mistakes."""

from collections.abc import Iterator

from paceline.config.user_config import shell_override
from paceline.data.cells.labels import detect_unusual_separator, label_key
from paceline.data.cells.matching import loose_key, means_no_label
from paceline.data.profile.finding import Finding
from paceline.data.profile.table import ColumnProfile
from paceline.errors import pluralize, quote_all


def find_label_problems(target: ColumnProfile) -> Iterator[Finding]:
    """Yield findings about a target's classes: near duplicates, "no label" markers and combined labels."""
    name, labels = target.name, target.values
    if target.type == "number":
        return
    yield from find_similar_labels(target)
    is_signed = set(map(label_key, labels)) == {"-1", "1"} or "-2" in labels
    if placeholders := [label for label in labels if means_no_label(label) and not is_signed]:
        rows = pluralize(sum(labels[placeholder] for placeholder in placeholders), "row")
        problem = f'"{name}" has {quote_all(placeholders)} as a class, in {rows}.'
        yield Finding(
            "no-label-mark", name, f'{problem} If that means "no label", list it under data.missing.'
        )
    if target.type == "category" and (separator := detect_unusual_separator(labels)):
        overrides = {"type": "multilabel", "separator": separator}
        settings = " ".join(shell_override(("heads", name, key), value) for key, value in overrides.items())
        example = quote_all([next(label for label in labels if separator in label)])
        problem = (
            f'The {len(labels):,} classes of "{name}" are combinations of a few parts, such as {example}.'
        )
        yield Finding("combined-labels", name, f"{problem} To make each part a label, set {settings}")


def find_similar_labels(column: ColumnProfile) -> Iterator[Finding]:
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
