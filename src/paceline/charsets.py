"""Which encoding some bytes are in, for data and for configs."""

import codecs
import re

from paceline.errors import shorten


def is_utf8(sample: bytes, *, whole: bool = True) -> bool:
    """Valid UTF-8 needs no guess, and loading chardet's models would slow the start of every command."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(sample, final=whole)
    except UnicodeDecodeError:
        return False
    return True


def guess_encoding(sample: bytes) -> str:
    """Python's name for it. What is no text at all counts as UTF-8, and fails when it is read."""
    import chardet

    found = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)
    return codecs.lookup(found["encoding"] or "utf-8").name


def read_as(encoding: str, text: str) -> str:
    """The encoding with a few words beyond ASCII, by which a person can tell a wrong guess."""
    found = re.search(r"[^\x00-\x7f]", text)
    at = found.start() if found else 0
    start = max(at - 12, text.rfind("\n", 0, at) + 1)
    words = re.split(r"[\r\n]", text[start : start + 50])[0]
    return f'read as {encoding} ("{shorten(" ".join(words.split()), 40)}")'
