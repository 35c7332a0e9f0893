"""Which spellings are one label, and cells that hold several labels."""

import ast
import json
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Mapping

from paceline.data.cells.text import MISSING_MARKS, spell

SEPARATORS = "|;,#"
FLAGS = "one-hot"
"""In place of a separator: each cell has a 0 or 1 for every label, and a label is named by its position."""
_FLAG = r"(?:[01](?:\.0*)?|true|false)"
_FLAGS = re.compile(rf"(?i)\s*+[\[(]?\s*+{_FLAG}(?:[\s,;|]++{_FLAG})++\s*+[\])]?\s*")
_JOINER = re.compile(r"(?:[^\w\s]|_)+| and |\b\s\b")
_WHOLE_FLOAT = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")
_WORD = re.compile(r"[^\W\d_]+(?:['’-][^\W\d_]+)*")
_NARROWED = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0xA0: 32, 0x3000: 32}
_QUOTED_ITEM = re.compile(r"""'([^'\\]*)'|"([^"\\]*)\"""")
_BARE_LIST = re.compile(r"\[([^\[\]{}]*)\]|\{([^\[\]{}:]*)\}")
_BARE_ITEM = re.compile(r"""\s*+(?:"([^"]*)"|'([^']*)'|([^,;|]+))""")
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


def split_cell(cell: str | None, separator: str | None) -> list[str] | None:
    """A cell's labels, without repeats; None if it is missing. A JSON list is understood anywhere."""
    if cell is None or not cell.strip():
        return None
    if separator == FLAGS and (flags := flags_in(cell)):
        return [str(position) for position, flag in enumerate(flags) if flag]
    if (items := list_items(cell)) is not None:
        return _cleaned(items)
    if separator == "json" and (items := _bare_items(cell)) is not None:
        return _cleaned(items)
    if separator in ("json", FLAGS):
        separator = "|"  # what predict writes, so its output can be read back
    return _cleaned(cell.split(separator) if separator else [cell])


def join_labels(labels: list[str]) -> str:
    """One cell that `split_cell` reads back as these labels."""
    joined = "|".join(labels)
    is_safe = joined.count("|") < len(labels) and list_items(joined) is None
    return joined if is_safe or not labels else json.dumps(labels, ensure_ascii=False)


def flags_in(cell: str) -> list[bool] | None:
    """For a cell such as [0, 1, 0, 1], which has a yes or no for each label."""
    if not _FLAGS.fullmatch(cell):
        return None
    return [item[0] in "1tT" for item in re.findall(r"[\w.]+", cell)]


def separator_of(counts: Mapping[str, int]) -> str | None:
    """What separates the labels in these counted cells, or None if each holds one label."""
    cells = [cell for cell in list(counts)[:5_000] if cell.strip().lower() not in MISSING_MARKS]
    widths = {len(flags_in(cell) or ()) for cell in cells}
    if len(widths) == 1 and (min(widths) > 2 or (min(widths) == 2 and cells[0][0] in "[(")):
        return FLAGS
    lists = [items for cell in cells if (items := list_items(cell)) is not None]
    bare = [items for cell in cells if (items := _bare_items(cell)) is not None and list_items(cell) is None]
    if any(len(items) > 1 for items in (*lists, *bare)):  # on its own, "[deleted]" is a value
        lists += bare
    listed = {item for own in lists for item in _cleaned(own)}
    alone = sum(cell.strip() in listed for cell in cells)
    # Some tools write a list only where a row has several labels.
    if lists and len(lists) + alone >= 0.9 * len(cells):
        return "json"
    for separator in SEPARATORS:
        joined = [cell for cell in cells if separator in (cell.rstrip("# ") if separator == "#" else cell)]
        if joined and _parts_recur(counts, joined, separator):
            return separator
    return "json" if alone > 1 and any(len(own) > 1 for own in lists) else None


def joiner_of(labels: Collection[str]) -> str | None:
    """Any other mark by which many of these labels are made of a few parts that occur in several places."""
    labels = list(labels)[:5_000]
    marks = Counter(mark for label in labels for mark in set(_JOINER.findall(label)))
    for mark, count in marks.most_common(3):
        lists = [_cleaned(label.split(mark)) for label in labels]
        parts, alone = {part for own in lists for part in own}, {own[0] for own in lists if len(own) == 1}
        moving = {own[0] for own in lists if len(own) > 1} & {part for own in lists for part in own[1:]}
        if count >= 3 and len(parts) < 0.8 * len(labels) and len(alone | moving) >= 0.7 * len(parts):
            return mark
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


def list_items(cell: str) -> list[object] | None:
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
        if isinstance(items, dict) and len(items) == 1:  # as Label Studio's {"choices": [...]}
            (items,) = items.values()
        if isinstance(items, list | tuple | set) and not any(isinstance(item, list | dict) for item in items):
            return sorted(items, key=str) if isinstance(items, set) else list(items)
    return None


def _bare_items(cell: str) -> list[object] | None:
    """Return the items of a list without quotes, as YAML, Java and PostgreSQL print one: [a, b] or {a,b}."""
    if not (found := _BARE_LIST.fullmatch(cell.strip())):
        return None
    return ["".join(item) for item in _BARE_ITEM.findall(found[1] or found[2] or "")]


def _cleaned(items: list) -> list[str]:
    labels = ((spell(item) or "").strip() for item in items)
    return list(dict.fromkeys(label for label in labels if label))
