"""Which spellings are one label, and cells that hold several labels."""

import ast
import json
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from paceline.data.cells import arrow
from paceline.data.cells.text import as_text, present_text, spell

_WHOLE_FLOAT = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")
_WORD = re.compile(r"[^\W\d_]+(?:['’-][^\W\d_]+)*")
_NARROWED = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0xA0: 32, 0x3000: 32}
_QUOTED_ITEM = re.compile(r"""'([^'\\]*)'|"([^"\\]*)\"""")
_INVISIBLE = "\N{ZERO WIDTH NO-BREAK SPACE}\N{ZERO WIDTH SPACE}"  # stored classes are matched without these


def label_key(text: str, merge: bool = True) -> str:
    """A key that "Spam ", "SPAM" and "spam" share, as do "1" and "1.0", but not "A" and "a"."""
    if not merge:
        return text
    # Full-width letters are only a form, but NFKC would go too far: x² is not x2.
    text = unicodedata.normalize("NFC", text).translate(_NARROWED).strip().strip(_INVISIBLE).strip()
    if whole := _WHOLE_FLOAT.fullmatch(text):
        return whole[1]
    return _WORD.sub(_folded, text)


def merge_counts(counts: Mapping[str, int], merge: bool) -> tuple[dict[str, int], dict[str, list[str]]]:
    """Counts under each label's commonest spelling, largest first, and the groups that were merged."""
    groups: dict[str, list[str]] = {}
    for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        groups.setdefault(label_key(spelling, merge), []).append(spelling)
    named = {(group[0].strip() if merge else group[0]): group for group in groups.values()}
    totals = {name: sum(counts[spelling] for spelling in group) for name, group in named.items()}
    ordered = dict(sorted(totals.items(), key=lambda item: (-item[1], item[0])))
    return ordered, {name: group for name, group in named.items() if len(group) > 1}


def split_labels(array: pa.Array, separator: str | None) -> list[list[str] | None]:
    """Each cell's labels, without repeats; None for a missing cell. A JSON list is understood anywhere."""
    array = arrow.contiguous(array)
    if arrow.is_list(array.type):
        return [None if items is None else _cleaned(items) for items in array.to_pylist()]
    return [split_cell(cell, separator) for cell in as_text(array).to_pylist()]


def split_cell(cell: str | None, separator: str | None) -> list[str] | None:
    if cell is None or not cell.strip():
        return None
    if (items := _listed(cell)) is not None:
        return _cleaned(items)
    if separator == "json":
        separator = "|"  # what predict writes, so its output can be read back
    return _cleaned(cell.split(separator) if separator else [cell])


def detect_separator(array: pa.Array) -> str | None:
    """What separates the labels in these cells: "json", "|", ";" or ","; None if each holds one label."""
    array = arrow.contiguous(array)
    if arrow.is_list(array.type):
        return "json"
    counted = pc.value_counts(present_text(array).drop_null())
    return separator_of(dict(zip(*(part.to_pylist() for part in counted.flatten()), strict=True)))


def separator_of(counts: Mapping[str, int]) -> str | None:
    """`detect_separator` for cells that are already counted."""
    cells = list(counts)[:5_000]
    bracketed = [cell for cell in cells if cell.lstrip().startswith(("[", "(", "{"))]
    if cells and sum(_listed(cell) is not None for cell in bracketed) >= 0.9 * len(cells):
        return "json"
    for separator in "|;,":
        joined = [cell for cell in cells if separator in cell]
        if joined and _parts_recur(counts, joined, separator):
            return separator
    return None


def _parts_recur(counts: Mapping[str, int], joined: list[str], separator: str) -> bool:
    """Whether the parts are labels in their own right, as "Paris" in "Paris, France" is not."""
    lists = [_cleaned(cell.split(separator)) for cell in joined]
    parts = Counter(part for items in lists for part in items)
    if not parts or sum(map(len, parts)) > 40 * len(parts):
        return False
    if separator == "," and all(re.fullmatch(r"\W*\d[\d.]*,\d+\W*", cell) for cell in joined):
        # Decimal commas, unless these are ids in rising order that also occur alone.
        rising = all(len(ids) == 2 and (len(ids[0]), ids[0]) < (len(ids[1]), ids[1]) for ids in lists)
        if not rising or len(lists) < 3:
            return False
    alone = {cell.strip() for cell in counts if separator not in cell}
    share_alone = sum(count for part, count in parts.items() if part in alone) / parts.total()
    share_again = sum(count for part, count in parts.items() if count > 1 or part in alone) / parts.total()
    if separator == "|":
        return share_again >= 0.3 or len(joined) >= 0.2 * len(counts)
    # Where no label ever stands alone, the same one must turn up at the start of a list and later in another.
    moving = {items[0] for items in lists if items} & {part for items in lists for part in items[1:]}
    return share_alone >= 0.6 or (share_again >= 0.8 and len(moving) >= max(2, 0.3 * len(parts)))


def _folded(word: re.Match[str]) -> str:
    """The case of a word is style. That of a grade "A", a genotype "Aa" or a unit "mW" is meaning."""
    text = word[0]
    symbol = len(text) == 1 or (len(text) == 2 and (text[0].lower() == text[1].lower() or text[0].islower()))
    return text if symbol else text.casefold()


def _listed(cell: str) -> list[object] | None:
    """The items of a list as JSON, Python or NumPy prints it."""
    cell = cell.strip()
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}") or len(cell) > 100_000:
        return None
    if cell[0] == "[" and not _QUOTED_ITEM.sub("", cell[1:-1]).strip():
        return [single or double for single, double in _QUOTED_ITEM.findall(cell)]
    if re.fullmatch(r"\[[\d\s]+\]", cell):
        return list(cell[1:-1].split())
    if cell[0] != "[" and not _QUOTED_ITEM.search(cell):
        return None  # an interval or a point, such as (0, 5)
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):
                items = parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(items, list | tuple | set) and not any(isinstance(item, list | dict) for item in items):
            return sorted(items, key=str) if isinstance(items, set) else list(items)
    return None


def _cleaned(items: list) -> list[str]:
    labels = ((spell(item) or "").strip() for item in items)
    return list(dict.fromkeys(label for label in labels if label))
