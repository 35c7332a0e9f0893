"""The image input: its codec, and its default encoder and training settings."""

import base64
import contextlib
import io
import math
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
from paceline.config.user_config import UserConfig, Values, deep_merge
from paceline.data.cache import Arrays
from paceline.data.cells import arrow, images
from paceline.data.hub import load_pretrained_info
from paceline.errors import PacelineError, shorten
from paceline.process import usable_cores
from paceline.rows.columns.base import ColumnSample, Dense, JsonSchema, Probe
from paceline.rows.columns.input_base import BadValue, Input, InputKind
from paceline.rows.columns.inputs import pretrained_defaults
from paceline.rows.columns.inputs.image_cells import (
    contents_of,
    fingerprint_files,
    measure_images,
    open_cell_image,
    value_range_of,
)
from paceline.rows.columns.inputs.pretrained import Architecture
from paceline.rows.columns.row_chunk import Cells, ReadContext
from paceline.rows.columns.summary import DataSummary

FITTED_IMAGES = 256
CHUNK_PIXELS = 1 << 24
MAX_REQUEST_PIXELS = 150_000_000
"""The limit for all of a request's images together. A small file can take seconds to decode."""
THUMBNAIL = 200
_DATA_URL = re.compile(r"^data:[\w/+.-]*;base64,")

_DECODED_SIDE = 48
_BLOCK_ROWS = 2_048

SAMPLED_IMAGES = 64
MANY_ROWS = 20_000
"""With this many rows, a short run sees each one too seldom to overfit."""
MODEL = "facebook/dinov2-small"
SIDE_STEPS = {MODEL: 14, "microsoft/resnet-50": 32}
"""These models read any size that is a multiple of this. Another may accept only its own."""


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
    pretrained_defaults.check_encoder(config, user_config, name)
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


def _choose_defaults(summary: DataSummary, names: list[str]) -> Values:
    """Return the default input, head, trunk and training settings for the named image inputs."""
    inputs = {name: _choose_input_settings(summary, name) for name in names}
    encoders = {name: inputs[name]["encoder"] | summary.configured_encoder(name) for name in names}
    if pretrained := {name: encoder for name, encoder in encoders.items() if encoder["type"] == "pretrained"}:
        return deep_merge({"inputs": inputs}, pretrained_defaults.training_defaults(summary, pretrained))
    is_fast_cnn = all(_is_fast_cnn(summary, name) for name in names)
    # The embeddings of other inputs learn at the higher rate.
    has_embeddings = summary.of_type("number", "date", "category", "text", "document")
    adamw_lr = 6e-3 if is_fast_cnn or has_embeddings else 2e-3
    optimizer = {"type": "muon", "lr": 0.03, "adamw_lr": adamw_lr, "weight_decay": 0.02}
    heads = {name: {"smoothing": 0.1} for name in summary.heads_of_type("category")} if is_fast_cnn else {}
    preset, reference_rows = summary.preset, 30_000 if is_fast_cnn else 60_000
    length = summary.length(preset.cnn_epochs, 128, preset.cnn_min_steps, reference_rows)
    trunk: Values = {"dropout": 0.0 if is_fast_cnn and summary.rows >= MANY_ROWS else 0.1}
    if len(summary.inputs) > len(names):
        trunk = {"hidden": [256], "members": 1, "dropout": 0.1}
    train = length | {"optimizer": optimizer, "schedule": {"type": "linear", "warmup": 20, "decay": 0.8}}
    return {"inputs": inputs, "heads": heads, "trunk": trunk, "train": train}


def _is_fast_cnn(summary: DataSummary, name: str) -> bool:
    """Return whether the only input is read by a CNN under the fast preset.

    In such a short run, small features with quick normalisation layers learn sooner.
    """
    is_cnn = summary.configured_encoder(name).get("type", "cnn") == "cnn"
    return summary.preset.is_short_image_run and is_cnn and len(summary.inputs) == 1


def _choose_input_settings(summary: DataSummary, name: str) -> Values:
    """Return the default size, channels, augmentation and encoder of one image input."""
    user_settings, encoder = summary.user_config.get("inputs", name) or {}, summary.configured_encoder(name)
    cells = summary.first_rows().cells(name).evenly_spaced(SAMPLED_IMAGES)
    height, width, channels = measure_images(cells, user_settings.get("raw_shape"))
    kind = encoder.get("type", "cnn")
    if kind == "pretrained":
        tune, card = encoder.get("tune", "none"), pretrained_defaults.card_for(summary, name, MODEL)
        side = min(summary.preset.pretrained_image_side, max(96, 2 * max(height, width)))
        step = SIDE_STEPS.get(card.name)
        rate = 1.0 if tune == "adapters" else pretrained_defaults.IMAGE_RATE
        return {
            "size": step * round(side / step) if step else card.image_size,
            "channels": 3,
            "augment": {"crop": 0.06, "flip": True} if tune != "none" else {},
            "encoder": pretrained_defaults.identity_of(card) | {"tune": tune, "rate": rate},
        }
    scale = min(1.0, summary.preset.cnn_image_side / math.sqrt(height * width))
    size = [max(1, round(side * scale)) for side in (height, width)]
    input_size = user_settings.get("size") or size
    side = input_size if isinstance(input_size, int) else min(input_size)
    stages = max(1, math.ceil(math.log2(max(1, side / (2 if side >= 56 else 1) / 5))))
    widths = [min(256, summary.preset.cnn_first_channels * 2**stage) for stage in range(stages)]
    by_kind: dict[str, Values] = {
        # Thousands of features would drown those of the other columns.
        "cnn": {
            "channels": widths,
            "depth": summary.preset.cnn_depth,
            "dense": 64 if len(summary.inputs) > 1 else 0,
            "scale": 0.3 if _is_fast_cnn(summary, name) else 1.0,
        },
        "resnet": {"channels": widths},
    }
    # A mirror image can be another class, as of digits or letters, so only colour photographs are flipped.
    long_run = not summary.preset.is_short_image_run or summary.rows < MANY_ROWS
    augment = {"crop": 0.05, "flip": channels == 3 and min(height, width) >= 48} if long_run else {}
    encoder = {"type": kind, **by_kind.get(kind, {})}
    return {"size": size, "channels": channels, "augment": augment, "encoder": encoder}


_CODECS = (Images, Architecture)
KIND = InputKind(_CODECS, _fit, _choose_defaults, _check, fingerprint_files, _fit_for_check, is_blended=False)
