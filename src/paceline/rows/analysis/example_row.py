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
from paceline.rows.columns.input_base import Input
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.columns.row_chunk import Cells, RowChunk
from paceline.run.saved import Files

EXAMPLE_FILE = "example.json"
LEGACY_EXAMPLE_FILE = "typical.json"
"""The example of version 0.2.0, which could hold a single row's number and values of five rows."""
SURVEYED_ROWS = 800
WORDS = 8
AVERAGED_IMAGES, AVERAGED_SIZE = 12, (64, 64)


def build_example_file(preprocessor: Preprocessor, first_rows: RowChunk) -> dict[str, bytes]:
    """Return the file of the example row, with its inputs in the order of the training file.

    If a target has classes, the values are typical of the commonest class.
    """
    evenly_spaced = np.linspace(0, len(first_rows.rows) - 1, SURVEYED_ROWS).astype(np.int64)
    surveyed = class_rows = first_rows.only(np.unique(evenly_spaced))
    if head := next((name for name, codec in preprocessor.heads.items() if codec.class_names()), None):
        class_ids = surveyed.cells(head).distinct()[1]
        class_rows = surveyed.only(np.flatnonzero(class_ids == np.bincount(class_ids).argmax()))
    row = {
        name: _typical_value(preprocessor.inputs[name][0], class_rows.cells(name), surveyed.cells(name))
        for name in first_rows.names
        if name in preprocessor.inputs
    }
    return {EXAMPLE_FILE: json.dumps(row).encode()}


def read_example_row(files: Mapping[str, bytes]) -> dict[str, str | None]:
    """Return a saved model's example row. A model from an earlier version gives only column names."""
    if EXAMPLE_FILE in files:
        return json.loads(files[EXAMPLE_FILE])
    return dict.fromkeys(json.loads(files.get(LEGACY_EXAMPLE_FILE, b"{}")))


def _typical_value(codec: Input, cells: Cells, all_cells: Cells) -> str | None:
    """Return a typical value of a column that enough rows share, or None if there is none.

    A text without one gets the words that best distinguish `cells` from `all_cells`.
    """
    if made_up := codec.typical_value():
        return made_up
    if codec.thumbnails(cells.evenly_spaced(1)) is not None:
        return _average_images(codec, cells)
    counts = Counter(all_cells.texts())
    for value, _ in Counter(filter(None, cells.texts())).most_common(None if codec.block else 1):
        if counts[value] >= MIN_SHARED_ROWS:
            return value
    if codec.block:
        return None
    in_class, overall = _document_frequencies(cells), _document_frequencies(all_cells)
    shared = [word for word in in_class if overall[word] >= MIN_SHARED_ROWS and word.isalpha()]
    distinctive = sorted(shared, key=lambda word: (-(in_class[word] ** 2) / overall[word] ** 1.8, word))
    return " ".join(distinctive[:WORDS]) or None


def _document_frequencies(cells: Cells) -> Counter[str]:
    return Counter(word for text in cells.texts() for word in set(split_words(text[:1000], True)))


def _average_images(codec: Input, cells: Cells) -> str | None:
    """Return the mean of a few thumbnails as a data URL, or None if they are too few to hide one."""
    from PIL import Image

    single_cells = (
        replace(cells, array=cells.array.slice(row, 1)) for row in range(min(AVERAGED_IMAGES, len(cells)))
    )
    jpegs = [
        base64.b64decode(thumbnail) for cell in single_cells for thumbnail in codec.thumbnails(cell) or ()
    ]
    if len(jpegs) < MIN_SHARED_ROWS:
        return None
    images = [np.asarray(Image.open(io.BytesIO(jpeg)).resize(AVERAGED_SIZE)) for jpeg in jpegs]
    mean, file = np.mean(images, 0), io.BytesIO()
    Image.fromarray(mean.round().astype(np.uint8)).save(file, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def hash_legacy_values(files: Files) -> Files:
    """Return a model's files with hashes for the values that an earlier version spelt out.

    The model predicts exactly as before.
    """
    preprocessor = Preprocessor.from_files(files)
    inputs = {name: [codec.hashed() for codec in codecs] for name, codecs in preprocessor.inputs.items()}
    kept = {name: content for name, content in files.items() if name != LEGACY_EXAMPLE_FILE}
    kept |= replace(preprocessor, inputs=inputs).to_files()
    if LEGACY_EXAMPLE_FILE in files:
        kept[EXAMPLE_FILE] = json.dumps(read_example_row(files)).encode()
    return kept
