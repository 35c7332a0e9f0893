"""Small versions of a column's images, which can be made before any codec is fitted."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from paceline.data.cells import images
from paceline.rows.columns.inputs.image import FITTED_IMAGES, Images
from paceline.rows.columns.inputs.image_cells import contents_of, value_range_of
from paceline.rows.columns.row_chunk import Cells

_DECODED_SIDE = 48
_BLOCK_ROWS = 2_048


def image_previews(cells: Cells, settings: Any) -> Iterator[np.ndarray]:
    """Yield the pixels of a block of rows at a time, as [rows, height, width, channels]."""
    sample = contents_of(cells.spread(FITTED_IMAGES))
    height, width, channels = settings.raw_shape or _choose_decoded_shape(sample[0])
    if max(height, width) > _DECODED_SIDE:
        height = width = _DECODED_SIDE
    channels = 1 if channels == 1 else 3
    codec = Images([height, width], channels, "stretch", settings.raw_shape, value_range_of(sample), [], [])
    for start in range(0, len(cells), _BLOCK_ROWS):
        yield np.asarray(codec.encode(replace(cells, array=cells.array.slice(start, _BLOCK_ROWS)))["pixels"])


def _choose_decoded_shape(content: object) -> tuple[int, ...]:
    """Return the shape to decode a column at. Arrays that keep their shape need no resizing one by one."""
    try:
        if isinstance(content, np.ndarray):
            return images.channels_last(content).shape
    except images.InvalidImageError:
        pass
    return _DECODED_SIDE, _DECODED_SIDE, 3
