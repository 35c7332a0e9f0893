"""Which language some texts are in."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from paceline.errors import import_extra

PASSAGE = 200
"""Characters. The language of fewer is often mistaken, so short texts are joined."""
PASSAGES = 300
FOREIGN_SHARE = 0.1


def foreign_language(texts: Iterable[str]) -> str | None:
    """The code of the commonest language but English, unless nearly all is English."""
    classify = import_extra("py3langid", "pretrained", "Choosing a pretrained model").classify
    counts = Counter(classify(passage)[0] for passage in islice(_passages(texts), PASSAGES))
    del counts["zxx"]  # no language: numbers, markup and identifiers
    english = counts.pop("en", 0)
    return (
        counts.most_common(1)[0][0] if counts.total() > FOREIGN_SHARE * (english + counts.total()) else None
    )


def _passages(texts: Iterable[str]) -> Iterator[str]:
    passage, is_first = "", True
    for text in texts:
        passage += text[: 5 * PASSAGE].lower() + " "
        if len(passage) >= PASSAGE:
            yield passage
            passage, is_first = "", False
    if is_first and passage.strip():
        yield passage
