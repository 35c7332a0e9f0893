"""The image input."""

import base64
import contextlib
import io
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from paceline import storage
from paceline.config.encoders import Pretrained
from paceline.config.inputs import ImageInput
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig
from paceline.data.cache import Arrays
from paceline.data.cells import arrow, images
from paceline.data.hub import load_pretrained_info
from paceline.errors import PacelineError, shorten
from paceline.process import usable_cores
from paceline.rows.columns.base import ColumnSample, Dense, JsonSchema, Probe
from paceline.rows.columns.input_base import BadValue, Input, InputKind
from paceline.rows.columns.inputs.image_cells import (
    contents_of,
    fingerprint_files,
    open_cell_image,
    value_range_of,
)
from paceline.rows.columns.inputs.image_defaults import image_defaults
from paceline.rows.columns.inputs.pretrained import Architecture
from paceline.rows.columns.inputs.pretrained_defaults import check_encoder
from paceline.rows.columns.row_chunk import Cells, ReadContext

FITTED_IMAGES = 256
CHUNK_PIXELS = 1 << 24
MAX_REQUEST_PIXELS = 150_000_000
"""The limit for all of a request's images together. A small file can take seconds to decode."""
THUMBNAIL = 200
_DATA_URL = re.compile(r"^data:[\w/+.-]*;base64,")

_DECODED_SIDE = 48
_BLOCK_ROWS = 2_048


@dataclass
class Images(Input):
    """The codec that decodes images and resizes them to arrays of bytes."""

    kind, is_costly = "image", True
    size: list[int]
    channels: int
    resize: str
    raw_shape: list[int] | None
    value_range: list[float]
    """The values that are black and white in arrays."""
    means: list[float]
    spreads: list[float]
    """Each channel's standard deviation, for pixels from 0 to 1. The encoder normalises by it and `means`."""

    @staticmethod
    def fit(
        cells: Cells, settings: ImageInput, statistics: tuple[list[float], list[float]] | None = None
    ) -> "Images":
        """Fit the codec. `statistics` holds a pretrained encoder's channel means and standard deviations."""
        size, value_range = list(settings.height_and_width), value_range_of(contents_of(cells))
        codec = Images(size, settings.channels, settings.resize, settings.raw_shape, value_range, [], [])
        if statistics:
            codec.means, codec.spreads = statistics
        else:
            pixels = np.asarray(codec.encode(cells)["pixels"]).reshape(-1, settings.channels) / 255
            codec.means, codec.spreads = pixels.mean(0).tolist(), pixels.std(0).clip(0.05).tolist()
        return codec

    def encode(self, cells: Cells) -> Arrays:
        contents, size = contents_of(cells), (self.size[0], self.size[1])
        pixels = np.zeros((len(cells), *size, self.channels), np.uint8)
        can_copy_arrays = self.value_range == [0, 255] and not self.raw_shape

        def decode(row: int) -> str | None:
            """Write one row's image into `pixels`, and return the error message if that fails."""
            content: Any = contents[row]
            can_copy = can_copy_arrays and isinstance(content, np.ndarray) and content.dtype == np.uint8
            try:
                if can_copy and (array := images.channels_last(content)).shape == pixels.shape[1:]:
                    pixels[row] = array
                elif content is not None:
                    image = open_cell_image(content, cells, self.raw_shape, self.value_range, size)
                    pixels[row] = images.resize_image(image, size, self.channels, self.resize)
            except images.InvalidImageError as fault:
                path = shorten(storage.redact(content), 200) if isinstance(content, str) else None
                return str(fault) if path is None else f'names "{path}", which {fault}'
            return None

        rows = range(len(cells))
        if any(isinstance(content, str | bytes) for content in contents) and not self.raw_shape:
            with ThreadPoolExecutor(min(16, usable_cores())) as pool:
                faults = list(pool.map(decode, rows))
        else:
            faults = list(map(decode, rows))
        for row, fault in enumerate(faults):
            if fault:
                cells.reject(row, fault)
        cells.note(sum(content is None for content in contents), "has no image, and a blank one stands in")
        return {"pixels": pixels}

    def probe(self, probe: Probe) -> Dense:
        return {"pixels": (256 * probe.floats(*self.size, self.channels)).astype(np.uint8)}

    def chunk_share(self) -> float:
        return self.size[0] * self.size[1] * self.channels / CHUNK_PIXELS

    def scoring_rows(self) -> int:
        return 32 if self.size[0] * self.size[1] > 64**2 else 256

    def json_schema(self) -> JsonSchema:
        return super().json_schema() | {"contentEncoding": "base64", "description": "An image file's bytes."}

    def from_json(self, name: str, values: list[Any], reading: ReadContext) -> list[Any]:
        contents, pixels = [], 0
        for row, value in enumerate(values):
            try:
                text = "" if value is None else "".join(_DATA_URL.sub("", value).split())
                contents.append(base64.b64decode(text, validate=True) or None)
            except (ValueError, TypeError):
                remedy = "Send the bytes of the image's file in base64; no path or URL is opened."
                raise BadValue(row, f"it is not base64. {remedy}") from None
            if (pixels := pixels + _count_pixels(contents[-1] or b"")) > MAX_REQUEST_PIXELS:
                cause = f"with it the request has more than {MAX_REQUEST_PIXELS:,} pixels."
                raise BadValue(row, f"{cause} Scale down, or send fewer.", too_large=True)
        return contents

    def json_array(self, values: list[Any]) -> pa.Array:
        return arrow.binaries(values)

    def thumbnails(self, cells: Cells) -> list[str]:
        with contextlib.suppress(PacelineError, images.InvalidImageError):
            box, file, (content, *_) = (THUMBNAIL, THUMBNAIL), io.BytesIO(), contents_of(cells)
            if content is None:
                return []
            image = open_cell_image(content, cells, self.raw_shape, self.value_range, box)
            image.thumbnail(box)
            image.convert("RGB").save(file, "JPEG", quality=85)
            return [base64.b64encode(file.getvalue()).decode()]
        return []


def _count_pixels(content: bytes) -> int:
    """Return an image's pixel count from its header, or 0 if it is unreadable, which the codec reports."""
    from PIL import Image

    with contextlib.suppress(Exception), Image.open(io.BytesIO(content)) as image:
        return image.width * image.height
    return 0


def _fit(settings: ImageInput, sample: ColumnSample) -> list[Input]:
    cells, encoder = sample.cells.evenly_spaced(FITTED_IMAGES), settings.encoder
    if isinstance(encoder, Pretrained):
        card = load_pretrained_info(encoder.name, encoder.revision)
        return [Images.fit(cells, settings, card.pixel_statistics), Architecture.of(card)]
    return [Images.fit(cells, settings)]


def _fit_for_check(settings: ImageInput, sample: ColumnSample) -> list[Input]:
    """Fit a codec that only validates images, with no download and no pixel statistics."""
    return [Images.fit(sample.cells.evenly_spaced(FITTED_IMAGES), settings, ([], []))]


def _check(config: Config, user_config: UserConfig, name: str) -> None:
    """Raise if the encoder's settings have no effect, or if mixup is set where it cannot apply."""
    check_encoder(config, user_config, name)
    settings, has_text_head = config.inputs[name], any(head.type == "text" for head in config.heads.values())
    has_mixup = isinstance(settings, ImageInput) and settings.augment.mixup
    if has_mixup and (len(config.inputs) > 1 or has_text_head):
        raise PacelineError(
            f"{user_config.place(('inputs', name, 'augment', 'mixup'))}: mixup blends only the image, "
            "so that must be the only input. Set it to 0."
        )


def image_previews(cells: Cells, settings: Any) -> Iterator[np.ndarray]:
    """Yield the pixels of a block of rows at a time, as [rows, height, width, channels].

    These small versions of the images can be made before any codec is fitted.
    """
    sample = contents_of(cells.evenly_spaced(FITTED_IMAGES))
    height, width, channels = settings.raw_shape or _choose_decoded_shape(sample[0])
    if max(height, width) > _DECODED_SIDE:
        height = width = _DECODED_SIDE
    channels = 1 if channels == 1 else 3
    codec = Images([height, width], channels, "stretch", settings.raw_shape, value_range_of(sample), [], [])
    for start in range(0, len(cells), _BLOCK_ROWS):
        yield np.asarray(codec.encode(replace(cells, array=cells.array.slice(start, _BLOCK_ROWS)))["pixels"])


def _choose_decoded_shape(content: object) -> tuple[int, ...]:
    """Return the shape to decode a column at. Arrays that keep their shape need no resizing one by one."""
    if isinstance(content, np.ndarray):
        with contextlib.suppress(images.InvalidImageError):
            return images.channels_last(content).shape
    return _DECODED_SIDE, _DECODED_SIDE, 3


KIND = InputKind(
    (Images, Architecture), _fit, image_defaults, _check, fingerprint_files, _fit_for_check, is_blended=False
)
