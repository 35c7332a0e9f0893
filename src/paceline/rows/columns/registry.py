"""The kinds of input and head, by the `type` in their settings."""

from paceline.rows.columns.base import Codec
from paceline.rows.columns.head_base import HeadKind
from paceline.rows.columns.heads import category as category_head
from paceline.rows.columns.heads import multilabel as multilabel_head
from paceline.rows.columns.heads import number as number_head
from paceline.rows.columns.heads import spans as spans_head
from paceline.rows.columns.heads import text as text_head
from paceline.rows.columns.heads.text_pretrained import PretrainedTextLabels
from paceline.rows.columns.input_base import InputKind
from paceline.rows.columns.inputs import category, date, image, number, text, vector
from paceline.rows.columns.inputs.table_defaults import table_defaults

# Each type brings its own training defaults. Later entries override earlier ones.
INPUTS: dict[str, InputKind] = {
    "number": number.KIND,
    "date": date.KIND,
    "category": category.KIND,
    "vector": vector.KIND,
    "text": text.KIND,
    "document": text.KIND,
    "image": image.KIND,
}
PREVIEWS = {"image": image.image_previews}
"""The thumbnail function of each input type whose duplicates are recognised by their pixels."""
HEADS: dict[str, HeadKind] = {
    "category": category_head.KIND,
    "multilabel": multilabel_head.KIND,
    "number": number_head.KIND,
    "text": text_head.KIND,
    "spans": spans_head.KIND,
}
_CODECS: list[type[Codec]] = [PretrainedTextLabels, *(kind.codec for kind in HEADS.values())]
_CODECS += (codec for kind in INPUTS.values() for codec in kind.codecs)
CODECS = {codec.kind: codec for codec in _CODECS}


def input_type_for(profiled: str) -> str:
    """Return the input type for a column's profiled type. Multilabel cells are read as text."""
    return "text" if profiled == "multilabel" else profiled


def is_text(input_type: str) -> bool:
    return INPUTS[input_type] is text.KIND


def is_tabular(input_type: str) -> bool:
    """Return whether an input type is an ordinary table column, as opposed to text or an image."""
    return INPUTS[input_type].defaults is table_defaults
