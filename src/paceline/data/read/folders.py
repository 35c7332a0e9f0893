"""Reads folders in which each file is one example: an image or a text, in a folder named for its class."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa

from paceline import notices
from paceline.charsets import describe_encoding
from paceline.data.cells import arrow
from paceline.data.read.decoding import TextFile, is_damaged
from paceline.data.read.files import IMAGE_SUFFIXES, File, shared_folder
from paceline.data.read.formats import DATA_SUFFIXES
from paceline.data.read.limits import CHUNK_ROWS, MAX_ROW_BYTES, batched, row_too_long
from paceline.data.read.table import Chunk, Part, ReadRequest
from paceline.errors import pluralize, quote_all
from paceline.storage import FileError


def open_examples(files: Sequence[File], name: str, request: ReadRequest) -> tuple[Part, list[File]] | None:
    """Return a folder's examples as a part, with the files used, or None if it holds tables instead."""
    images = [file for file in files if file.suffix in IMAGE_SUFFIXES]
    texts = [f for f in files if "/" in f.path and f.suffix not in (*IMAGE_SUFFIXES, *DATA_SUFFIXES)]
    tables = [file for file in files if file.suffix in DATA_SUFFIXES]
    if images and 2 * len(images) >= len(texts) and len(images) >= len(tables):
        column, examples = "image", images
        has_one_class = len({_get_label(file) for file in images}) == 1
        has_top_table = any("/" not in table.path for table in tables)
        if has_one_class and has_top_table and "image" not in request.expected:
            return None  # a table, and beside it the images that it lists
    elif request.options.format:
        return None
    elif len(texts) > len(tables) and not all("=" in _get_label(file) for file in texts):
        column, examples = "text", texts
    elif not tables and not images and _are_loose_documents(files, request):
        column, examples = "text", list(files)
    else:
        return None
    prefix_length = len(shared_folder([file.path for file in examples]))
    if not any("/" in file.path[prefix_length + 1 :] for file in examples):
        prefix_length = 0  # that folder is the only class
    prefix_length += bool(prefix_length)
    in_class_folders = [file for file in examples if "/" in file.path[prefix_length:]]
    labelled = len(in_class_folders) > len(examples) / 2
    examples = in_class_folders if labelled else examples
    if len(examples) < len(files):
        used = {file.path for file in examples}
        others = [file.path for file in files if file.path not in used]
        notices.inform(
            f"{name}: passed over {pluralize(len(others), 'file')} of another kind or in no class: "
            f"{quote_all(others, 3)}."
        )
    columns = ["label", column] if labelled else [column]

    def build_chunk(batch: Sequence[File], cells: pa.Array, bad: dict[int, str]) -> Chunk:
        labels = [None if i in bad else _get_label(file, prefix_length) for i, file in enumerate(batch)]
        rows = pa.Table.from_arrays([arrow.strings(labels), cells] if labelled else [cells], columns)
        return Chunk(rows, lambda i: batch[i].name, bad)

    def read() -> Iterator[Chunk]:
        if column == "image" and not examples[0].archive:
            for start in range(0, len(examples), CHUNK_ROWS):
                image_files = examples[start : start + CHUNK_ROWS]
                yield build_chunk(image_files, arrow.strings([file.path for file in image_files]), {})
            return
        for batch in batched(examples, File.size, len(examples)):
            if column == "image":  # a path into a zip file leads nowhere, so the cell is the image itself
                yield build_chunk(batch, arrow.binaries([file.head(MAX_ROW_BYTES) for file in batch]), {})
            else:
                yield build_chunk(batch, *read_texts(batch))

    read_texts = _TextReader(name, request)
    kind = "pictures" if column == "image" else "text files"
    description = f"a folder of {kind}" + (" for each class" if labelled else "")
    return Part(name, columns, description, read), examples


class _TextReader:
    """Reads whole files as cells, with one notice for all that are not UTF-8."""

    def __init__(self, name: str, request: ReadRequest) -> None:
        self._name, self._request = name, request
        self._warned = request.options.encoding is not None

    def __call__(self, files: Sequence[File]) -> tuple[pa.Array, dict[int, str]]:
        """Return the files' texts, and the reason why each unreadable one failed, by its index."""
        cells: list[str | None] = []
        bad = {}
        for file in files:
            try:
                cells.append(self._read_text(file))
            except FileError as error:
                bad[len(cells)] = error.cause.rstrip(".")
                cells.append(None)
        return arrow.strings(cells), bad

    def _read_text(self, file: File) -> str:
        text = TextFile(file, self._request, quiet=True)
        cell = ""
        for block in text.pieces():
            if len(cell := cell + block) > MAX_ROW_BYTES:
                raise row_too_long(file.name)
        if is_damaged(cell):
            raise FileError(file.name, text.describe_damage())
        if not self._warned and text.encoding and text.encoding != "utf-8":
            self._warned = True
            notices.warn(
                f"{self._name}: some files are not UTF-8. "
                f"The first, {file.path}, was {describe_encoding(text.encoding, cell)}. "
                "If that is wrong, set data.read.encoding."
            )
        return cell.strip()


def _get_label(file: File, start: int = 0) -> str:
    """Return the first folder in a file's path from offset `start`, which is its class, or "" if none."""
    folder, slash, _ = file.path[start:].partition("/")
    return folder if slash else ""


def _are_loose_documents(files: Sequence[File], request: ReadRequest) -> bool:
    """Return whether these are texts to predict for, and not shards of a table with a "text" column."""
    if "text" not in request.expected or len(files) < 2:
        return False
    first = files[0].head(1024).partition(b"\n")[0]
    return not re.search(rb'\t|__label__|^\{|(?i:(^|[,;|])"?text"?\s*($|[,;|]))|^\d+ |[,; ]\d\s*$', first)
