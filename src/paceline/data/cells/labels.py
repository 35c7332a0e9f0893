"""Merge different spellings of a label, and split cells that hold several labels."""

import ast
import contextlib
import json
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Mapping

from paceline.data.cells.text import MISSING_MARKS, format_cell

SEPARATORS = "|;,#"
MULTI_HOT = "one-hot"
"""This separator means that each cell has a 0 or 1 for every label, and labels are named by position."""
_FLAG = r"(?:[01](?:\.0*)?|true|false)"
_MULTI_HOT = re.compile(rf"(?i)\s*+[\[(]?\s*+{_FLAG}(?:[\s,;|]++{_FLAG})++\s*+[\])]?\s*")
_JOINER = re.compile(r"(?:[^\w\s]|_)+| and |\b\s\b")
_WHOLE_FLOAT = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")
_WORD = re.compile(r"[^\W\d_]+(?:['’-][^\W\d_]+)*")
_FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0xA0: 32, 0x3000: 32}
_QUOTED_ITEM = re.compile(r"""'([^'\\]*)'|"([^"\\]*)\"""")
_UNQUOTED_LIST = re.compile(r"\[([^\[\]{}]*)\]|\{([^\[\]{}:]*)\}")
_UNQUOTED_ITEM = re.compile(r"""\s*+(?:"([^"]*)"|'([^']*)'|([^,;|]+))""")
_LITERAL_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
_INVISIBLE = "\N{ZERO WIDTH NO-BREAK SPACE}\N{ZERO WIDTH SPACE}"  # Stored classes are matched without these.


def label_key(text: str, merge: bool = True) -> str:
    """Return a normalised key for comparing labels, or the text itself if `merge` is false.

    "Spam ", "SPAM" and "spam" share a key, as do "1" and "1.0", but "A" and "a" do not.
    """
    if not merge:
        return text
    # Full-width letters are only a form, but NFKC would go too far: x² is not x2.
    text = unicodedata.normalize("NFC", text).translate(_FULL_WIDTH_TO_ASCII)
    text = text.strip().strip(_INVISIBLE).strip()
    if whole := _WHOLE_FLOAT.fullmatch(text):
        return whole[1]
    return _WORD.sub(_fold_case, text)


def merge_counts(counts: Mapping[str, int], merge: bool) -> tuple[dict[str, int], dict[str, list[str]]]:
    """Merge the counts of different spellings of each label.

    Return the totals under each label's most common spelling, largest first, and the merged spellings.
    """
    groups: dict[str, list[str]] = {}
    for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        groups.setdefault(label_key(spelling, merge), []).append(spelling)
    named = {(group[0].strip() if merge else group[0]): group for group in groups.values()}
    totals = {name: sum(counts[spelling] for spelling in group) for name, group in named.items()}
    ordered = dict(sorted(totals.items(), key=lambda item: (-item[1], item[0])))
    return ordered, {name: group for name, group in named.items() if len(group) > 1}


def split_cell(cell: str | None, separator: str | None) -> list[str] | None:
    """Return a cell's distinct labels, or None if it is blank. A JSON list is read with any separator."""
    if cell is None or not cell.strip():
        return None
    if separator == MULTI_HOT and (flags := parse_multi_hot(cell)):
        return [str(position) for position, flag in enumerate(flags) if flag]
    if (items := parse_list_cell(cell)) is not None:
        return _clean_labels(items)
    if separator == "json" and (items := _parse_unquoted_list(cell)) is not None:
        return _clean_labels(items)
    if separator in ("json", MULTI_HOT):
        separator = "|"  # `predict` writes this, so its output can be read back.
    return _clean_labels(cell.split(separator) if separator else [cell])


def join_labels(labels: list[str]) -> str:
    """Join labels into one cell that `split_cell` can read back."""
    joined = "|".join(labels)
    is_safe = joined.count("|") < len(labels) and parse_list_cell(joined) is None
    return joined if is_safe or not labels else json.dumps(labels, ensure_ascii=False)


def parse_multi_hot(cell: str) -> list[bool] | None:
    """Parse a multi-hot cell such as [0, 1, 0, 1] into booleans. Return None for any other cell."""
    if not _MULTI_HOT.fullmatch(cell):
        return None
    return [item[0] in "1tT" for item in re.findall(r"[\w.]+", cell)]


def detect_separator(counts: Mapping[str, int]) -> str | None:
    """Detect the label separator from counts of distinct cells. Return None if each holds one label."""
    cells = [cell for cell in list(counts)[:5_000] if cell.strip().lower() not in MISSING_MARKS]
    widths = {len(parse_multi_hot(cell) or ()) for cell in cells}
    if len(widths) == 1 and (min(widths) > 2 or (min(widths) == 2 and cells[0][0] in "[(")):
        return MULTI_HOT
    lists = [items for cell in cells if (items := parse_list_cell(cell)) is not None]
    other_cells = (cell for cell in cells if parse_list_cell(cell) is None)
    unquoted_lists = [items for cell in other_cells if (items := _parse_unquoted_list(cell)) is not None]
    if any(len(items) > 1 for items in (*lists, *unquoted_lists)):  # Alone, "[deleted]" is a plain value.
        lists += unquoted_lists
    listed_labels = {item for items in lists for item in _clean_labels(items)}
    single_label_cells = sum(cell.strip() in listed_labels for cell in cells)
    # Some tools write a list only where a row has several labels.
    if lists and len(lists) + single_label_cells >= 0.9 * len(cells):
        return "json"
    for separator in SEPARATORS:
        joined = [cell for cell in cells if separator in (cell.rstrip("# ") if separator == "#" else cell)]
        if joined and _are_parts_labels(counts, joined, separator):
            return separator
    return "json" if single_label_cells > 1 and any(len(items) > 1 for items in lists) else None


def detect_unusual_separator(labels: Collection[str]) -> str | None:
    """Detect an unusual separator that builds many labels from a few reordered parts, or return None."""
    labels = list(labels)[:5_000]
    candidates = Counter(separator for label in labels for separator in set(_JOINER.findall(label)))
    for separator, count in candidates.most_common(3):
        lists = [_clean_labels(label.split(separator)) for label in labels]
        parts = {part for items in lists for part in items}
        standalone = {items[0] for items in lists if len(items) == 1}
        later_parts = {part for items in lists for part in items[1:]}
        reordered = {items[0] for items in lists if len(items) > 1} & later_parts
        if count >= 3 and len(parts) < 0.8 * len(labels) and len(standalone | reordered) >= 0.7 * len(parts):
            return separator
    return None


def _are_parts_labels(counts: Mapping[str, int], joined_cells: list[str], separator: str) -> bool:
    """Return whether splitting at `separator` gives real labels, unlike "Paris" in "Paris, France"."""
    lists = [_clean_labels(cell.split(separator)) for cell in joined_cells]
    parts = Counter(part for items in lists for part in items)
    if not parts or sum(map(len, parts)) > 40 * len(parts):
        return False
    if separator == "," and all(re.fullmatch(r"\W*\d[\d.]*,\d+\W*", cell) for cell in joined_cells):
        # These are decimal commas, unless they join ids in ascending order that also occur alone.
        rising = all(len(ids) == 2 and (len(ids[0]), ids[0]) < (len(ids[1]), ids[1]) for ids in lists)
        if not rising or len(lists) < 3:
            return False
    standalone = {cell.strip() for cell in counts if separator not in cell}
    standalone_share = sum(count for part, count in parts.items() if part in standalone) / parts.total()
    repeated_share = (
        sum(count for part, count in parts.items() if count > 1 or part in standalone) / parts.total()
    )
    if separator == "|":
        return repeated_share >= 0.3 or len(joined_cells) >= 0.2 * len(counts)
    # Where no label ever stands alone, the same one must turn up at the start of a list and later in another.
    reordered = {items[0] for items in lists if items} & {part for items in lists for part in items[1:]}
    return standalone_share >= 0.6 or (repeated_share >= 0.8 and len(reordered) >= max(2, 0.3 * len(parts)))


def _fold_case(word: re.Match[str]) -> str:
    """Case-fold a word, unless its case has meaning, as in a grade "A", a genotype "Aa" or a unit "mW"."""
    text = word[0]
    is_symbol = len(text) == 1 or (
        len(text) == 2 and (text[0].lower() == text[1].lower() or text[0].islower())
    )
    return text if is_symbol else text.casefold()


def parse_list_cell(cell: str) -> list[object] | None:
    """Parse a list as JSON, Python or NumPy prints it. Return None if the cell is not a flat list."""
    cell = cell.strip()
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}") or len(cell) > 100_000:
        return None
    if cell[0] == "[" and not _QUOTED_ITEM.sub("", cell[1:-1]).strip():
        return [single or double for single, double in _QUOTED_ITEM.findall(cell)]
    if re.fullmatch(r"\[[\d\s]+\]", cell):
        return list(cell[1:-1].split())
    if cell[0] != "[" and not _QUOTED_ITEM.search(cell):
        return None  # This is an interval or a point, such as (0, 5).
    items = parse_literal(cell)
    if isinstance(items, dict) and len(items) == 1:  # Label Studio writes {"choices": [...]}.
        (items,) = items.values()
    if isinstance(items, list | tuple | set) and not any(isinstance(item, list | dict) for item in items):
        return sorted(items, key=str) if isinstance(items, set) else list(items)
    return None


def parse_literal(cell: str) -> object:
    """Return a value as JSON or Python writes it, or None if the cell is neither."""
    with contextlib.suppress(*_LITERAL_ERRORS):
        return json.loads(cell)
    with contextlib.suppress(*_LITERAL_ERRORS), warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(cell.strip())
    return None


def _parse_unquoted_list(cell: str) -> list[object] | None:
    """Return the items of a list without quotes, as YAML, Java and PostgreSQL print one: [a, b] or {a,b}."""
    if not (match := _UNQUOTED_LIST.fullmatch(cell.strip())):
        return None
    return ["".join(item) for item in _UNQUOTED_ITEM.findall(match[1] or match[2] or "")]


def _clean_labels(items: list) -> list[str]:
    """Return the items as stripped strings, without blanks or duplicates."""
    labels = ((format_cell(item) or "").strip() for item in items)
    return list(dict.fromkeys(label for label in labels if label))


def normalize_list_cells(texts: list[str]) -> list[str]:
    """Rewrite each list that Python or NumPy printed as JSON, which is how a data frame's lists are read.

    A text input reads quotes and commas as tokens, so a frame and its CSV file would otherwise differ.
    """
    lists = (parse_list_cell(text) if text[:2] in ("['", '["') else None for text in texts)
    return [format_cell(items) or text for items, text in zip(lists, texts, strict=True)]
