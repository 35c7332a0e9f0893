"""Finding a later file's values among training's, however another tool respelt them."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from paceline.data.cells.durations import parse_duration
from paceline.data.cells.hashing import digest
from paceline.data.cells.labels import label_key
from paceline.data.cells.text import MISSING_MARKS

NO_LABEL_MARKS = frozenset(
    {*MISSING_MARKS, "-1", "-100", "-999", "unlabeled", "unlabelled", "no label", "no_label", "not labeled"}
)
"""What tools write for a row that nobody has labelled."""
# The last are those of spreadsheets in other languages.
_TRUE = ("1", "true", "t", "yes", "y", "wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar", "истина")
_FALSE = ("0", "false", "f", "no", "n", "falsch", "faux", "falso", "onwaar", "ложь")
_FLAGS = dict.fromkeys(_TRUE, 1) | dict.fromkeys(_FALSE, 0)
_STRAIGHT = str.maketrans(
    {**dict.fromkeys("‘’‚ʼ´", "'"), **dict.fromkeys("“”„", '"'), **dict.fromkeys("‐‑–—−", "-"), "…": "..."}
)
_NUMBER = re.compile(r"[-+]?\d{1,15}(\.\d{1,15}|,(?!\d{3}$)\d{1,15})?")  # 1,000 could be either


def flag_of(text: str) -> int | None:
    """1 for any spelling of true, and 0 for false."""
    return _FLAGS.get(label_key(text).casefold())


def means_no_label(text: str) -> bool:
    return label_key(text).casefold() in NO_LABEL_MARKS


def loose_key(text: str) -> str:
    """A key that ignores typography, a final full stop, and what joins two words."""
    text = label_key(text.translate(_STRAIGHT).strip().rstrip(".。") or text)
    return re.sub(r"(?<=[^\W\d])[\s_-]+(?=[^\W\d])", " ", text)


def are_flags(labels: Sequence[str]) -> bool:
    """Return whether the labels are just a true and a false, or one of the two."""
    flags = [flag_of(label) for label in labels[:3]]
    return None not in flags and len(set(flags)) == len(flags)


def hash_labels(labels: Sequence[str], merge: bool) -> np.ndarray:
    """Return the two hashes by which `KnownLabels` finds each label: as it is spelt, and respelt."""
    keys = (key for label in labels for key in (label_key(label, merge), _respelling_key(label)))
    return np.frombuffer(b"".join(map(digest, keys)), "<u8").reshape(-1, 2)


class KnownLabels:
    """A value that training lacks is taken for the only one that it is a respelling of.

    The labels may be followed by others that are known only by their `hashes`, from `hash_labels`.
    """

    def __init__(self, labels: Iterable[str], merge: bool, hashes: np.ndarray | None = None) -> None:
        self._labels, self._merge = list(labels), merge
        self._hashes = hash_labels([], merge) if hashes is None else hashes
        self._exact = {label_key(label, merge): i for i, label in enumerate(self._labels)}
        self._hashed = {key: i for i, key in enumerate(self._hashes[:, 0].tolist(), len(self._labels))}
        has_flags = merge and not self._hashed and are_flags(self._labels)
        self._flags = {flag_of(label): i for i, label in enumerate(self._labels)} if has_flags else {}

    def find(self, text: str) -> int | None:
        if (found := self._find_exact(text)) is not None or not self._merge:
            return found
        if self._flags and (flag := flag_of(text)) in self._flags:
            return self._flags[flag]
        return self._loose.get(_hash(_respelling_key(text)))

    def is_respelt(self, text: str) -> bool:
        """Whether `find` has to guess, as it does for "7" and "007", and does not for "1" and "True"."""
        return self._find_exact(text) is None and flag_of(text) not in self._flags

    def _find_exact(self, text: str) -> int | None:
        key = label_key(text, self._merge)
        found = self._exact.get(key)
        if found is None and self._hashed and (found := self._hashed.get(_hash(key))) is not None:
            self._exact[key] = found  # so each known value is hashed only once
        return found

    @functools.cached_property
    def _loose(self) -> dict[int, int]:
        keys = [_hash(_respelling_key(label)) for label in self._labels] + self._hashes[:, 1].tolist()
        counts = Counter(keys)
        return {key: i for i, key in enumerate(keys) if counts[key] == 1}


def _hash(key: str) -> int:
    return int.from_bytes(digest(key), "little")


def _respelling_key(text: str) -> str:
    if (seconds := parse_duration(text)) is not None:  # "8:57" in one file is "0 days 08:57:00" in another
        return f"{seconds} seconds"
    key = loose_key(text)
    return repr(float(key.replace(",", "."))) if _NUMBER.fullmatch(key) else key
