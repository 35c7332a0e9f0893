"""Match values in new data to those seen in training, even if another tool has reformatted them."""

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
"""Tools write these placeholders for an unlabelled row."""
# The last entries come from spreadsheets in other languages.
_TRUE = ("1", "true", "t", "yes", "y", "wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar", "истина")
_FALSE = ("0", "false", "f", "no", "n", "falsch", "faux", "falso", "onwaar", "ложь")
_BOOLEANS = dict.fromkeys(_TRUE, 1) | dict.fromkeys(_FALSE, 0)
_ASCII_PUNCTUATION = str.maketrans(
    {**dict.fromkeys("‘’‚ʼ´", "'"), **dict.fromkeys("“”„", '"'), **dict.fromkeys("‐‑–—−", "-"), "…": "..."}
)
_NUMBER = re.compile(r"[-+]?\d{1,15}(\.\d{1,15}|,(?!\d{3}$)\d{1,15})?")  # "1,000" is ambiguous.


def parse_boolean(text: str) -> int | None:
    """Return 1 for any spelling of true, 0 for any spelling of false, and None otherwise."""
    return _BOOLEANS.get(label_key(text).casefold())


def means_no_label(text: str) -> bool:
    return label_key(text).casefold() in NO_LABEL_MARKS


def loose_key(text: str) -> str:
    """Return a key that ignores typography, a final full stop, and the separator between two words."""
    text = label_key(text.translate(_ASCII_PUNCTUATION).strip().rstrip(".。") or text)
    return re.sub(r"(?<=[^\W\d])[\s_-]+(?=[^\W\d])", " ", text)


def are_booleans(labels: Sequence[str]) -> bool:
    """Return whether the labels are just a true and a false, or one of the two."""
    flags = [parse_boolean(label) for label in labels[:3]]
    return None not in flags and len(set(flags)) == len(flags)


def hash_labels(labels: Sequence[str], merge: bool) -> np.ndarray:
    """Return the two hashes by which `KnownLabels` finds each label: for exact and for loose matching."""
    keys = (key for label in labels for key in (label_key(label, merge), _canonicalize(label)))
    return np.frombuffer(b"".join(map(digest, keys)), "<u8").reshape(-1, 2)


class KnownLabels:
    """An index of the training labels. An unseen value matches a label if it is a variant of only that one.

    The labels may be followed by others that are known only by their `hashes`, from `hash_labels`.
    """

    def __init__(self, labels: Iterable[str], merge: bool, hashes: np.ndarray | None = None) -> None:
        self._labels, self._merge = list(labels), merge
        self._hashes = hash_labels([], merge) if hashes is None else hashes
        self._exact_index = {label_key(label, merge): i for i, label in enumerate(self._labels)}
        self._hashed_index = {key: i for i, key in enumerate(self._hashes[:, 0].tolist(), len(self._labels))}
        has_flags = merge and not self._hashed_index and are_booleans(self._labels)
        flags = self._labels if has_flags else []
        self._boolean_index = {parse_boolean(label): i for i, label in enumerate(flags)}

    def find(self, text: str) -> int | None:
        """Return the index of the label that matches `text`, exactly or else loosely, or None."""
        if (index := self._find_exact(text)) is not None or not self._merge:
            return index
        if self._boolean_index and (flag := parse_boolean(text)) in self._boolean_index:
            return self._boolean_index[flag]
        return self._loose_index.get(_hash(_canonicalize(text)))

    def is_loose_match(self, text: str) -> bool:
        """Return whether `find` has to guess, as it does for "7" and "007" but not for "1" and "True"."""
        return self._find_exact(text) is None and parse_boolean(text) not in self._boolean_index

    def _find_exact(self, text: str) -> int | None:
        key = label_key(text, self._merge)
        index = self._exact_index.get(key)
        if index is None and self._hashed_index and (index := self._hashed_index.get(_hash(key))) is not None:
            self._exact_index[key] = index  # Each known value is then hashed only once.
        return index

    @functools.cached_property
    def _loose_index(self) -> dict[int, int]:
        """Map the hash of each loose key to its label's index, leaving out keys that labels share."""
        keys = [_hash(_canonicalize(label)) for label in self._labels] + self._hashes[:, 1].tolist()
        counts = Counter(keys)
        return {key: i for i, key in enumerate(keys) if counts[key] == 1}


def _hash(key: str) -> int:
    return int.from_bytes(digest(key), "little")


def _canonicalize(text: str) -> str:
    """Return a key that is equal for different formats of the same duration, number or text."""
    if (seconds := parse_duration(text)) is not None:  # "8:57" may also be written "0 days 08:57:00".
        return f"{seconds} seconds"
    key = loose_key(text)
    return repr(float(key.replace(",", "."))) if _NUMBER.fullmatch(key) else key
