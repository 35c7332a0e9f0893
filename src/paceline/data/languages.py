"""Detect the language of a sample of texts."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from paceline.errors import import_extra

PASSAGE = 200
"""A passage has at least this many characters. Detection often fails on fewer, so short texts are joined."""
PASSAGES = 300
FOREIGN_SHARE = 0.1


def detect_foreign_language(texts: Iterable[str]) -> str | None:
    """Return the code of the most common language other than English, or None if nearly all is English."""
    classify = import_extra("py3langid", "pretrained", "Choosing a pretrained model").classify
    counts = Counter(classify(passage)[0] for passage in islice(_join_into_passages(texts), PASSAGES))
    del counts["zxx"]  # This code means no language, as for numbers, markup and identifiers.
    english = counts.pop("en", 0)
    is_foreign = counts.total() > FOREIGN_SHARE * (english + counts.total())
    return counts.most_common(1)[0][0] if is_foreign else None


def _join_into_passages(texts: Iterable[str]) -> Iterator[str]:
    """Join texts into lowercase passages that are long enough for language detection."""
    passage, is_first = "", True
    for text in texts:
        passage += text[: 5 * PASSAGE].lower() + " "
        if len(passage) >= PASSAGE:
            yield passage
            passage, is_first = "", False
    if is_first and passage.strip():
        yield passage
