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
from paceline.rows.columns.base import ColumnSample, Input, JsonSchema
from paceline.rows.columns.inputs import number
from paceline.rows.columns.inputs.category import Categories
from paceline.rows.columns.row_chunk import Cells, ReadContext

MIN_WORD_ROWS = 2


@dataclass
class MixedNumbers(number.Numbers):
    """The codec for the numbers in a column that also had words in training."""

    kind = "mixed_number"

    def canonical_strings(self, cells: Cells) -> list[str]:
        words = _keep_only_words(cells, self.format).texts()
        return [
            word or value for word, value in zip(words, super().canonical_strings(cells) or (), strict=True)
        ]

    def json_schema(self) -> JsonSchema:
        return {"type": ["number", "string", "null"], "description": "A number or a word."}

    def from_json(self, name: str, values: list[Any], reading: ReadContext) -> list[Any]:
        """Return each word as it is, and each number in a spelling that other requests cannot affect."""
        numbers = super().from_json(name, values, reading)
        cells = Cells(name, self.json_array(Input.from_json(self, name, values, reading)), reading)
        decimal_mark = reading.data.read.decimal or "."
        return [
            word
            or (None if value is None or math.isnan(value) else _format_unambiguously(value, decimal_mark))
            for word, value in zip(_keep_only_words(cells, self.format).texts(), numbers, strict=True)
        ]

    def json_array(self, values: list[Any]) -> pa.Array:
        return Input.json_array(self, values)


@dataclass(kw_only=True)
class NumberWords(Categories):
    """The codec for the words in a numeric column, as a category that is missing for any number."""

    kind = "number_words"
    format: dict[str, Any]

    def encode(self, cells: Cells) -> Arrays:
        return super().encode(_keep_only_words(cells, self.format))


def _format_unambiguously(value: float, decimal_mark: str) -> str:
    """Format a number so that its decimals cannot be taken for thousands."""
    return re.sub(r"\.\d{3}$", r"\g<0>0", repr(value)).replace(".", decimal_mark)


def _keep_only_words(cells: Cells, format: dict[str, Any]) -> Cells:
    """Return the cells with every number replaced by a missing value."""
    is_word = cells.are_words(NumberFormat(**format))
    return replace(cells, array=blank_out(as_text(cells.array), ~is_word))


def _get_fields(codec: Any) -> dict[str, Any]:
    return {field.name: getattr(codec, field.name) for field in fields(codec)}


def _fit(settings: NumberInput, sample: ColumnSample) -> list[Input]:
    """Fit the numeric codecs, and a categorical one too if the column holds words."""
    format = replace(sample.profile.number_format, words="allow")
    numbers, *codes = number.KIND.fit(
        settings, replace(sample, profile=replace(sample.profile, number_format=format))
    )
    assert isinstance(numbers, number.Numbers)
    if not sample.cells.are_words(format).any():
        return [replace(numbers, format=numbers.format | {"words": "warn"}), *codes]
    words = Categories.fit(_keep_only_words(sample.cells, numbers.format), MIN_WORD_ROWS)
    return [
        MixedNumbers(**_get_fields(numbers)),
        *codes,
        NumberWords(**_get_fields(words), format=numbers.format),
    ]


KIND = replace(number.KIND, codecs=(*number.KIND.codecs, MixedNumbers, NumberWords), fit=_fit)
