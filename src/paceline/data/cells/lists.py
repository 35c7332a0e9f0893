"""Normalise lists of strings to one format, whichever program wrote them."""

from paceline.data.cells.labels import parse_list_cell
from paceline.data.cells.text import format_cell


def normalize_list_cells(texts: list[str]) -> list[str]:
    """Rewrite each list that Python or NumPy printed as JSON, which is how a data frame's lists are read.

    A text input reads quotes and commas as tokens, so a frame and its CSV file would otherwise differ.
    """
    lists = (parse_list_cell(text) if text[:2] in ("['", '["') else None for text in texts)
    return [format_cell(items) or text for items, text in zip(lists, texts, strict=True)]
