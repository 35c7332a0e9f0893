"""Finds and opens the image in a cell, which holds a path, a file's bytes, or an array."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from paceline import storage
from paceline.data.cache import load_or_compute, make_cache_key
from paceline.data.cells import arrow, images
from paceline.errors import PacelineError
from paceline.rows.columns.row_chunk import Cells

MAX_FILE_BYTES = 500_000_000

Content = str | bytes | np.ndarray | None


def measure_images(cells: Cells, raw_shape: list[int] | None) -> tuple[int, int, int]:
    """Return the median height and width of a column's images, and their largest number of channels."""
    contents, shapes = contents_of(cells), []
    value_range = value_range_of(contents)
    for content in contents:
        with contextlib.suppress(images.InvalidImageError):  # it is reported when the column is encoded
            if content is not None:
                image = open_cell_image(content, cells, raw_shape, value_range, (224, 224))
                shapes.append((image.height, image.width, len(image.getbands())))
    if not shapes:
        return 32, 32, 3
    heights, widths, channels = zip(*shapes, strict=True)
    return int(np.median(heights)), int(np.median(widths)), max(channels)


def fingerprint_files(columns: Callable[[], Iterable[Cells]]) -> str:
    """Return a hash of the files that a column names.

    Local files are read again only when their size or time changes.
    """

    def locations() -> Iterable[str]:
        for cells in columns():
            paths = contents_of(cells) if arrow.is_text(cells.array.type) else ()
            yield from (_resolve_path(path, cells) for path in paths if isinstance(path, str))

    def digest(describe: Callable[[str], object]) -> str:
        hasher = hashlib.sha256()
        for location in locations():
            try:
                hasher.update(repr(describe(location)).encode())
            except (PacelineError, OSError, ValueError):
                hasher.update(b"unreadable")
        return hasher.hexdigest()

    def stamp(location: str) -> object:
        if storage.is_remote(location):
            return storage.redact(location), storage.size(location)
        status = storage.local_path(location).stat()
        return location, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def by_content() -> Iterable[dict[str, np.ndarray]]:
        contents = digest(lambda location: hashlib.sha256(_read(location)).digest())
        yield {"hash": np.frombuffer(bytes.fromhex(contents), np.uint8)}

    cached = load_or_compute(make_cache_key("image files", digest(stamp)), by_content)
    return np.asarray(cached["hash"]).tobytes().hex()


def contents_of(cells: Cells) -> Sequence[Content]:
    """Return each cell as a path, a file's bytes or an array, or None if it is missing."""
    if isinstance(cells.array, pa.FixedShapeTensorArray):
        return cells.tensors()
    contents: list[Content] = []
    for row, value in enumerate(cells.array.to_pylist()):
        if isinstance(value, dict):  # as Hugging Face's data sets store images
            value = value.get("bytes") or value.get("path")
        if isinstance(value, bytes) or (isinstance(value, str) and not value.startswith("[")):
            contents.append(value if value and value not in cells.reading.data.missing else None)
        else:
            contents.append(cells.tensor(row, value))
    return contents


def open_cell_image(
    content: str | bytes | np.ndarray,
    cells: Cells,
    raw_shape: list[int] | None,
    value_range: list[float],
    size: tuple[int, int],
) -> Any:
    """Open one cell's content as a PIL image, or raise `InvalidImageError`."""
    if isinstance(content, str) and raw_shape and len(content.encode()) == np.prod(raw_shape):
        content = content.encode()  # dark pixels happen to be valid text
    if isinstance(content, str):
        if not cells.reading.opens_files:
            raise images.InvalidImageError("is a path or URL. Send the image's bytes instead.")
        try:
            content = _read(_resolve_path(content, cells))
        except storage.outputs.OutputIsInput:
            raise
        except storage.NotFound:
            raise images.InvalidImageError(
                "does not exist. A relative path starts at the table's folder."
            ) from None
        except (PacelineError, ValueError) as error:
            raise images.InvalidImageError(f"cannot be read: {error}") from None
    if isinstance(content, bytes):
        if raw_shape and len(content) == np.prod(raw_shape):
            return images.from_array(np.frombuffer(content, np.uint8).reshape(raw_shape), 0, 255)
        try:
            return images.decode_image(content, size)
        except images.InvalidImageError:
            if not raw_shape:
                raise
        content = np.frombuffer(content, np.uint8)
    if raw_shape and content.size != np.prod(raw_shape):
        raise images.InvalidImageError(
            f"has {content.size:,} values, but raw pixels of shape {raw_shape} are {np.prod(raw_shape):,}. "
            "Correct the height, width and channels."
        )
    return images.from_array(content.reshape(raw_shape) if raw_shape else content, *value_range)


def _resolve_path(path: str, cells: Cells) -> str:
    return storage.resolve(path.strip(), cells.reading.folder)


def _read(location: str) -> bytes:
    if not storage.is_remote(location):
        path = storage.local_path(location)
        if path.exists() and (not path.is_file() or path.stat().st_size > MAX_FILE_BYTES):
            raise PacelineError(f"it is not a plain file of at most {MAX_FILE_BYTES:,} bytes. Replace it.")
    return storage.read(location)


def value_range_of(contents: Sequence[Content]) -> list[float]:
    """Infer the values that stand for black and white in the array cells."""
    arrays = [content for content in contents if isinstance(content, np.ndarray) and content.size]
    low = min((float(np.nanmin(array)) for array in arrays), default=0.0)
    high = max((float(np.nanmax(array)) for array in arrays), default=255.0)
    if low < 0:
        return [low, max(high, low + 1e-6)]
    return [0, 1] if 0 < high <= 1 else [0, 255] if high <= 255 else [0, high]
