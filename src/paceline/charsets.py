"""Detects the character encoding of data files and configs."""

import codecs
import re

from paceline.errors import shorten


def is_utf8(sample: bytes, *, whole: bool = True) -> bool:
    """Return whether the bytes are valid UTF-8. Unless `whole`, they may end in the middle of a character.

    Valid UTF-8 needs no guess, and loading chardet's models would slow the start of every command.
    """
    try:
        codecs.getincrementaldecoder("utf-8")().decode(sample, final=whole)
    except UnicodeDecodeError:
        return False
    return True


def guess_encoding(sample: bytes) -> str:
    """Return Python's name for the likeliest encoding. Binary data counts as UTF-8, and fails when read."""
    import chardet

    detection = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)
    return codecs.lookup(detection["encoding"] or "utf-8").name


def describe_encoding(encoding: str, text: str) -> str:
    """Return a phrase with the encoding and a non-ASCII excerpt, by which the user can spot a wrong guess."""
    match = re.search(r"[^\x00-\x7f]", text)
    position = match.start() if match else 0
    start = max(position - 12, text.rfind("\n", 0, position) + 1)
    excerpt = re.split(r"[\r\n]", text[start : start + 50])[0]
    return f'read as {encoding} ("{shorten(" ".join(excerpt.split()), 40)}")'
