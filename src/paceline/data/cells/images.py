"""Convert image files and arrays to upright 8-bit pixels of a fixed size."""

import io
import warnings

import numpy as np
from PIL import ExifTags, Image, ImageOps

MAX_PIXELS = 150_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "JPEG2000", "ICO")


class InvalidImageError(Exception):
    """An image cannot be read. The message says why, and is written to follow the image's name."""


def decode_image(content: bytes, size: tuple[int, int] | None = None) -> Image.Image:
    """Decode an image upright, in mode L or RGB, with transparent areas on white.

    A JPEG is decoded at no higher resolution than `size` needs.
    """
    Image.init()
    try:
        with warnings.catch_warnings(action="ignore"):
            formats = [format for format in _FORMATS if format in Image.OPEN]
            image: Image.Image = Image.open(io.BytesIO(content), formats=formats)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if size:
            image.draft(None, (2 * max(size),) * 2)
        image.load()
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            image = ImageOps.exif_transpose(image)
        return _to_8_bit(image)
    except Image.DecompressionBombError:
        raise InvalidImageError(f"has more than {MAX_PIXELS:,} pixels. Scale it down.") from None
    except Image.UnidentifiedImageError:
        raise InvalidImageError("is not an image in a known format. Replace it.") from None
    except Exception as error:  # Each of Pillow's decoders raises different exception types.
        raise InvalidImageError(f"is a damaged image ({error}). Replace it.") from None


def from_array(pixels: np.ndarray, low: float, high: float) -> Image.Image:
    """Convert an array with values from `low` to `high` to an 8-bit image.

    `pixels` has shape [height, width], with an optional channel axis first or last.
    """
    pixels = channels_last(pixels)
    if pixels.dtype != np.uint8 or (low, high) != (0, 255):
        pixels = np.rint(np.nan_to_num((pixels.astype(np.float64) - low) * (255 / (high - low))).clip(0, 255))
    pixels = pixels.astype(np.uint8)
    return _to_8_bit(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def channels_last(pixels: np.ndarray) -> np.ndarray:
    """Return the pixels with shape [height, width, channels]. A flat array is read as a square."""
    if pixels.ndim == 1 and (side := round(len(pixels) ** 0.5)) ** 2 == len(pixels):
        pixels = pixels.reshape(side, side)
    if pixels.ndim == 2 and pixels.size:
        return pixels[..., None]
    if pixels.ndim == 3 and pixels.size and min(pixels.shape[0], pixels.shape[2]) <= 4:
        return pixels if pixels.shape[2] <= 4 else pixels.transpose(1, 2, 0)
    raise InvalidImageError(
        f"has shape {list(pixels.shape)}, which is no image's. Give the input's raw_shape."
    )


def resize_image(image: Image.Image, size: tuple[int, int], channels: int, resize: str) -> np.ndarray:
    """Crop, pad or stretch an image to `size`, and return an array of shape [height, width, channels]."""
    image, box = image.convert("L" if channels == 1 else "RGB"), (size[1], size[0])
    if image.size != box and resize == "crop":
        image = ImageOps.fit(image, box)
    elif image.size != box and resize == "pad":
        scale = min(box[0] / image.width, box[1] / image.height)
        inner = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
        image = Image.new(image.mode, box, "white")
        image.paste(inner, ((box[0] - inner.width) // 2, (box[1] - inner.height) // 2))
    elif image.size != box:
        image = image.resize(box, reducing_gap=3.0)
    return np.asarray(image).reshape(*size, channels)


def _to_8_bit(image: Image.Image) -> Image.Image:
    """Convert an image to 8-bit mode L or RGB, with transparent areas on white."""
    if image.mode.startswith(("I", "F")):  # Pillow's conversion would clip these modes.
        values = np.asarray(image, np.float64)
        max_value = 65_535
        if image.mode == "F":
            max_value = 1 if values.max() <= 1 else 255
        return Image.fromarray(np.rint(np.nan_to_num(values * 255 / max_value).clip(0, 255)).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)
