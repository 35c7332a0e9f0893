"""Recognising a target that has a tag for each token, in columns that were not read as spans."""

import re

from paceline.config.heads import MultilabelHead
from paceline.config.user_config import shell_override
from paceline.data.cells.labels import parse_list_cell
from paceline.data.cells.text import as_text
from paceline.errors import PacelineError
from paceline.rows.columns.row_chunk import RowChunk
from paceline.rows.data.dataset import RowDataset

SAMPLE_ROWS = 200
MAX_TAGS = 100
_SPAN_TAG = re.compile(r"O|[BIESLU]-\S+")


def reject_token_tags(dataset: RowDataset, target: str) -> None:
    """Raise an error if the target tags the tokens of another column."""
    columns = dataset.profile.columns
    column = columns[target]
    is_one_word = column.values and not column.separator and not any(" " in label for label in column.values)
    if column.type == "number" or column.source or is_one_word:
        return
    rows = next(dataset.chunks("train"))
    tags = _tokenize(rows, target)
    distinct = {tag for row in tags for tag in row}
    # A set of labels has no repeats, and a written text has many different words.
    if len(distinct) > MAX_TAGS or not any(len(set(row)) < len(row) for row in tags):
        return
    others = (name for name in columns if name not in dataset.targets and columns[name].mean_length > 3)
    tagged = next((name for name in others if _are_aligned(tags, _tokenize(rows, name))), None)
    if tagged or (len(distinct) > 1 and "O" in distinct and all(map(_SPAN_TAG.fullmatch, distinct))):
        tokens = f'each token of "{tagged}"' if tagged else "each token"
        setting = shell_override(("heads", target, "type"), MultilabelHead().type)
        raise PacelineError(
            f'{dataset.profile.name}: the target "{target}" has a tag for {tokens}. To find those spans, '
            f'call that column "tokens". To predict only which tags occur in a row, set {setting}'
        )


def _tokenize(rows: RowChunk, name: str) -> list[list[str]]:
    """Return the tokens of a column's first rows: a list's items, or else a text's words."""
    cells = as_text(rows.cells(name).array[:SAMPLE_ROWS]).to_pylist()
    return [list(map(str, parse_list_cell(cell or "") or (cell or "").split())) for cell in cells]


def _are_aligned(tags: list[list[str]], tokens: list[list[str]]) -> bool:
    """Return whether at least 90% of the tagged rows have as many tags as tokens."""
    lengths = [(len(left), len(right)) for left, right in zip(tags, tokens, strict=True) if left]
    is_varied = len({left for left, _ in lengths}) > 1  # equal constants are no evidence
    return is_varied and sum(left == right for left, right in lengths) >= 0.9 * len(lengths)
