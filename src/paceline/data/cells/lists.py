"""Normalise lists of strings to one format, whichever program wrote them."""

from paceline.data.cells.labels import list_items
from paceline.data.cells.text import spell


def with_json_lists(texts: list[str]) -> list[str]:
    """Rewrite each list that Python or NumPy printed as JSON, which is how a data frame's lists are read.

    A text input reads quotes and commas as tokens, so a frame and its CSV file would otherwise differ.
    """
    lists = (list_items(text) if text[:2] in ("['", '["') else None for text in texts)
    return [spell(items) or text for items, text in zip(lists, texts, strict=True)]
