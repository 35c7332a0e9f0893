"""A made-up row that is typical of the training data, for a person to try the model with.

A model is shared more widely than its data, so the row holds nothing that only a few rows had.
"""

import base64
import io
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from paceline.data.cells.words import split_words
from paceline.data.privacy import MIN_SHARED_ROWS
from paceline.rows.columns.base import Input
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.columns.row_chunk import Cells, Piece
from paceline.run.saved import Files

TYPICAL = "example.json"
EARLIER_TYPICAL = "typical.json"
"""The example of version 0.2.0, which could hold a single row's number and values of five rows."""
SURVEYED_ROWS = 800
WORDS = 8
PICTURES = 12


def typical_file(layout: Layout, first_rows: Piece) -> dict[str, bytes]:
    """The inputs come in the order of the file. Their values are those of one class, if there are classes."""
    count = len(first_rows.rows)
    every = like = first_rows.only(np.unique(np.linspace(0, count - 1, SURVEYED_ROWS).astype(np.int64)))
    if head := next((name for name, codec in layout.heads.items() if codec.class_names()), None):
        which = every.cells(head).distinct()[1]
        like = every.only(np.flatnonzero(which == np.bincount(which).argmax()))
    row = {
        name: _typical(layout.inputs[name][0], like.cells(name), every.cells(name))
        for name in first_rows.names
        if name in layout.inputs
    }
    return {TYPICAL: json.dumps(row).encode()}


def typical_row(files: Mapping[str, bytes]) -> dict[str, str | None]:
    """Return the example. Of an earlier version's, only the order of the columns is used."""
    if TYPICAL in files:
        return json.loads(files[TYPICAL])
    return dict.fromkeys(json.loads(files.get(EARLIER_TYPICAL, b"{}")))


def _typical(codec: Input, cells: Cells, every: Cells) -> str | None:
    if made_up := codec.made_up():
        return made_up
    if codec.thumbnails(cells.spread(1)) is not None:
        return _mean_picture(codec, cells)
    counts = Counter(every.texts())
    for value, _ in Counter(filter(None, cells.texts())).most_common(None if codec.block else 1):
        if counts[value] >= MIN_SHARED_ROWS:
            return value
    if codec.block:
        return None
    here, overall = _rows_with_each_word(cells), _rows_with_each_word(every)
    shared = [word for word in here if overall[word] >= MIN_SHARED_ROWS and word.isalpha()]
    telling = sorted(shared, key=lambda word: (-(here[word] ** 2) / overall[word] ** 1.8, word))
    return " ".join(telling[:WORDS]) or None


def _rows_with_each_word(cells: Cells) -> Counter[str]:
    return Counter(word for text in cells.texts() for word in set(split_words(text[:1000], True)))


def _mean_picture(codec: Input, cells: Cells) -> str | None:
    from PIL import Image

    ones = (replace(cells, array=cells.array.slice(row, 1)) for row in range(min(PICTURES, len(cells))))
    shown = [base64.b64decode(picture) for one in ones for picture in codec.thumbnails(one) or ()]
    if len(shown) < MIN_SHARED_ROWS:
        return None
    mean, file = np.mean([np.asarray(Image.open(io.BytesIO(own))) for own in shown], 0), io.BytesIO()
    Image.fromarray(mean.round().astype(np.uint8)).save(file, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def hashed_files(files: Files) -> Files:
    """Return a model's files with hashes for the values that an earlier version spelt out.

    The model predicts exactly as before.
    """
    layout = Layout.from_files(files)
    inputs = {name: [codec.hashed() for codec in codecs] for name, codecs in layout.inputs.items()}
    example = {TYPICAL: json.dumps(typical_row(files)).encode()} if EARLIER_TYPICAL in files else {}
    kept = {name: content for name, content in files.items() if name != EARLIER_TYPICAL}
    return kept | replace(layout, inputs=inputs).to_files() | example
