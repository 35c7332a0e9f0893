"""A number input that may hold words too, such as "V57" among codes or "<5" among measurements."""

import math
import re
from dataclasses import dataclass, fields, replace
from typing import Any

import pyarrow as pa

from paceline.config.inputs import NumberInput
from paceline.data.cache import Arrays
from paceline.data.cells.numbers import NumberFormat
from paceline.data.cells.text import as_text, blank_out
from paceline.rows.columns.base import Input, JsonSchema, Observed
from paceline.rows.columns.inputs import number
from paceline.rows.columns.inputs.category import Categories
from paceline.rows.columns.row_chunk import Cells, Reading

MIN_WORD_ROWS = 2


@dataclass
class MixedNumbers(number.Numbers):
    """The numbers of a column that had words in training."""

    kind = "mixed_number"

    def plainly(self, cells: Cells) -> list[str]:
        words = _words_only(cells, self.format).texts()
        return [word or value for word, value in zip(words, super().plainly(cells) or (), strict=True)]

    def json_schema(self) -> JsonSchema:
        return {"type": ["number", "string", "null"], "description": "A number or a word."}

    def from_json(self, name: str, values: list[Any], reading: Reading) -> list[Any]:
        """Return each word as it is, and each number in a spelling that other requests cannot affect."""
        numbers = super().from_json(name, values, reading)
        cells = Cells(name, self.json_array(Input.from_json(self, name, values, reading)), reading)
        mark = reading.data.read.decimal or "."
        return [
            word or (None if value is None or math.isnan(value) else _unambiguous(value, mark))
            for word, value in zip(_words_only(cells, self.format).texts(), numbers, strict=True)
        ]

    def json_array(self, values: list[Any]) -> pa.Array:
        return Input.json_array(self, values)


@dataclass(kw_only=True)
class NumberWords(Categories):
    """The words of that column, as a category that is missing wherever the cell is a number."""

    kind = "number_words"
    format: dict[str, Any]

    def encode(self, cells: Cells) -> Arrays:
        return super().encode(_words_only(cells, self.format))


def _unambiguous(value: float, mark: str) -> str:
    """Spell a number so that its decimals cannot be taken for thousands."""
    return re.sub(r"\.\d{3}$", r"\g<0>0", repr(value)).replace(".", mark)


def _words_only(cells: Cells, format: dict[str, Any]) -> Cells:
    is_word = cells.are_words(NumberFormat(**format))
    return replace(cells, array=blank_out(as_text(cells.array), ~is_word))


def _fields(codec: Any) -> dict[str, Any]:
    return {field.name: getattr(codec, field.name) for field in fields(codec)}


def _fit(settings: NumberInput, seen: Observed) -> list[Input]:
    format = replace(seen.profile.number_format, words="allow")
    numbers, *codes = number.KIND.fit(
        settings, replace(seen, profile=replace(seen.profile, number_format=format))
    )
    assert isinstance(numbers, number.Numbers)
    if not seen.cells.are_words(format).any():
        return [replace(numbers, format=numbers.format | {"words": "warn"}), *codes]
    words = Categories.fit(_words_only(seen.cells, numbers.format), MIN_WORD_ROWS)
    return [MixedNumbers(**_fields(numbers)), *codes, NumberWords(**_fields(words), format=numbers.format)]


KIND = replace(number.KIND, codecs=(*number.KIND.codecs, MixedNumbers, NumberWords), fit=_fit)
