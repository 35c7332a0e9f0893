"""Classes that are probably not what they were meant to be."""

from collections.abc import Iterator

from paceline.config.user_config import shell_override
from paceline.data.cells.labels import joiner_of, label_key
from paceline.data.cells.matching import loose_key, means_no_label
from paceline.data.profile.finding import Finding
from paceline.data.profile.table import ColumnProfile
from paceline.errors import counted, quoted


def label_findings(target: ColumnProfile) -> Iterator[Finding]:
    name, labels = target.name, target.values
    if target.type == "number":
        return
    yield from lookalikes(target)
    is_signed = set(map(label_key, labels)) == {"-1", "1"} or "-2" in labels
    if marks := [label for label in labels if means_no_label(label) and not is_signed]:
        rows = counted(sum(labels[mark] for mark in marks), "row")
        fault = f'"{name}" has {quoted(marks)} as a class, in {rows}.'
        yield Finding("no-label-mark", name, f'{fault} If that means "no label", list it under data.missing.')
    if target.type == "category" and (mark := joiner_of(labels)):
        overrides = {"type": "multilabel", "separator": mark}
        settings = " ".join(shell_override(("heads", name, key), value) for key, value in overrides.items())
        example = quoted([next(label for label in labels if mark in label)])
        fault = f'The {len(labels):,} classes of "{name}" are combinations of a few parts, such as {example}.'
        yield Finding("combined-labels", name, f"{fault} To make each part a label, set {settings}")


def lookalikes(column: ColumnProfile) -> Iterator[Finding]:
    """Values such as "billing" and "billing.". They are not merged, since the difference could be meant."""
    groups: dict[str, list[str]] = {}
    for label in column.values:
        groups.setdefault(loose_key(label), []).append(label)
    if alike := [group for group in groups.values() if len(set(map(label_key, group))) > 1]:
        rows = sum(column.values[label] for group in alike for label in group[1:])
        fault = (
            f'"{column.name}" has values that differ only in punctuation: '
            f"{quoted(label for group in alike for label in group)}. "
            f"The rarer spellings, in {counted(rows, 'row')}, count as other values."
        )
        yield Finding("similar-labels", column.name, f"{fault} If they are the same, spell them alike.")
