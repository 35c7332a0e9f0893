"""Pictures as an input."""

import base64
import contextlib
import io
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from paceline import storage
from paceline.config.encoders import Pretrained
from paceline.config.inputs import ImageInput
from paceline.config.schema import Config
from paceline.config.user_config import Stated
from paceline.data.cache import Arrays
from paceline.data.cells import arrow, images
from paceline.data.hub import card_of
from paceline.errors import PacelineError, shorten
from paceline.process import usable_cores
from paceline.rows.columns.base import BadValue, Dense, Input, InputKind, JsonSchema, Observed, Probe
from paceline.rows.columns.inputs.image_cells import contents_of, fingerprint_files, opened, value_range_of
from paceline.rows.columns.inputs.image_defaults import image_defaults
from paceline.rows.columns.inputs.pretrained import Architecture
from paceline.rows.columns.inputs.pretrained_defaults import check_encoder
from paceline.rows.columns.row_chunk import Cells, Reading

FITTED_PICTURES = 256
PIECE_PIXELS = 1 << 24
MAX_REQUEST_PIXELS = 150_000_000
"""In all the pictures of a request. A small file can hold a picture that takes seconds to decode."""
THUMBNAIL = 96
_DATA_URL = re.compile(r"^data:[\w/+.-]*;base64,")


@dataclass
class Images(Input):
    kind, is_costly = "image", True
    size: list[int]
    channels: int
    resize: str
    raw_shape: list[int] | None
    value_range: list[float]
    """The values that are black and white in arrays."""
    means: list[float]
    spreads: list[float]
    """With `means`, what the encoder standardises each channel by, for pixels from 0 to 1."""

    @staticmethod
    def fit(
        cells: Cells, settings: ImageInput, usual: tuple[list[float], list[float]] | None = None
    ) -> "Images":
        """`usual` holds a pretrained encoder's own means and spreads."""
        size, value_range = list(settings.height_and_width), value_range_of(contents_of(cells))
        codec = Images(size, settings.channels, settings.resize, settings.raw_shape, value_range, [], [])
        if usual:
            codec.means, codec.spreads = usual
        else:
            pixels = np.asarray(codec.encode(cells)["pixels"]).reshape(-1, settings.channels) / 255
            codec.means, codec.spreads = pixels.mean(0).tolist(), pixels.std(0).clip(0.05).tolist()
        return codec

    def encode(self, cells: Cells) -> Arrays:
        contents, size = contents_of(cells), (self.size[0], self.size[1])
        pixels = np.zeros((len(cells), *size, self.channels), np.uint8)
        ready = self.value_range == [0, 255] and not self.raw_shape

        def decode(row: int) -> str | None:
            content = contents[row]
            try:
                if (
                    ready
                    and isinstance(content, np.ndarray)
                    and content.dtype == np.uint8
                    and (array := images.channels_last(content)).shape == pixels.shape[1:]
                ):
                    pixels[row] = array
                elif content is not None:
                    image = opened(content, cells, self.raw_shape, self.value_range, size)
                    pixels[row] = images.fitted(image, size, self.channels, self.resize)
            except images.BadPicture as fault:
                what = (
                    f'names "{shorten(storage.redact(content), 200)}", which'
                    if isinstance(content, str)
                    else ""
                )
                return f"{what} {fault}".strip()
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
        cells.note(sum(content is None for content in contents), "has no picture, and a blank one stands in")
        return {"pixels": pixels}

    def probe(self, probe: Probe) -> Dense:
        return {"pixels": (256 * probe.floats(*self.size, self.channels)).astype(np.uint8)}

    def piece_share(self) -> float:
        return self.size[0] * self.size[1] * self.channels / PIECE_PIXELS

    def scoring_rows(self) -> int:
        return 32 if self.size[0] * self.size[1] > 64**2 else 256

    def json_schema(self) -> JsonSchema:
        return {
            "type": ["string", "null"],
            "contentEncoding": "base64",
            "description": "A picture file's bytes.",
        }

    def from_json(self, name: str, values: list[Any], reading: Reading) -> list[Any]:
        contents, pixels = [], 0
        for row, value in enumerate(values):
            try:
                text = "" if value is None else "".join(_DATA_URL.sub("", value).split())
                contents.append(base64.b64decode(text, validate=True) or None)
            except (ValueError, TypeError):
                remedy = "Send the bytes of the picture's file in base64; no path or URL is opened."
                raise BadValue(row, f"it is not base64. {remedy}") from None
            if (pixels := pixels + _pixels(contents[-1] or b"")) > MAX_REQUEST_PIXELS:
                cause = f"with it the request has more than {MAX_REQUEST_PIXELS:,} pixels."
                raise BadValue(row, f"{cause} Scale down, or send fewer.", too_large=True)
        return contents

    def json_array(self, values: list[Any]) -> pa.Array:
        return arrow.binaries(values)

    def thumbnails(self, cells: Cells) -> list[str]:
        from PIL import Image

        with contextlib.suppress(PacelineError):
            pixels = np.asarray(self.encode(cells)["pixels"])[0]
            image, file = Image.fromarray(pixels[..., 0] if self.channels == 1 else pixels), io.BytesIO()
            image.thumbnail((THUMBNAIL, THUMBNAIL))
            image.save(file, "JPEG", quality=85)
            return [base64.b64encode(file.getvalue()).decode()]
        return []


def _pixels(content: bytes) -> int:
    """From the header alone. What is wrong with a picture is for its codec to say."""
    from PIL import Image

    with contextlib.suppress(Exception), Image.open(io.BytesIO(content)) as image:
        return image.width * image.height
    return 0


def _fit(settings: ImageInput, seen: Observed) -> list[Input]:
    cells, encoder = seen.cells.spread(FITTED_PICTURES), settings.encoder
    if isinstance(encoder, Pretrained):
        card = card_of(encoder.name, encoder.revision)
        return [Images.fit(cells, settings, card.pixel_statistics), Architecture.of(card)]
    return [Images.fit(cells, settings)]


def _screen(settings: ImageInput, seen: Observed) -> list[Input]:
    return [Images.fit(seen.cells.spread(FITTED_PICTURES), settings, ([], []))]


def _check(config: Config, stated: Stated, name: str) -> None:
    check_encoder(config, stated, name)
    settings, writes = config.inputs[name], any(head.type == "text" for head in config.heads.values())
    if isinstance(settings, ImageInput) and settings.augment.mixup and (len(config.inputs) > 1 or writes):
        raise PacelineError(
            f"{stated.place(('inputs', name, 'augment', 'mixup'))}: mixup blends only the image, so that "
            "must be the only input. Set it to 0."
        )


KIND = InputKind(
    (Images, Architecture), _fit, image_defaults, _check, fingerprint_files, _screen, is_blended=False
)
