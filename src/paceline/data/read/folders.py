"""Folders in which each file is one example: a picture or a text, in a folder named for its class."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa

from paceline import notices
from paceline.charsets import read_as
from paceline.data.cells import arrow
from paceline.data.read.decoding import TextFile, is_damaged, too_long
from paceline.data.read.files import PICTURE_SUFFIXES, File, shared_folder
from paceline.data.read.formats import DATA_SUFFIXES
from paceline.data.read.limits import CHUNK_ROWS, MAX_ROW_BYTES, batched
from paceline.data.read.table import Chunk, Part, Wanted
from paceline.errors import counted, quoted
from paceline.storage import FileError


def open_examples(files: Sequence[File], name: str, wanted: Wanted) -> tuple[Part, list[File]] | None:
    """The examples in a folder and the files that they are, or None if it holds tables instead."""
    pictures = [file for file in files if file.suffix in PICTURE_SUFFIXES]
    texts = [f for f in files if "/" in f.path and f.suffix not in (*PICTURE_SUFFIXES, *DATA_SUFFIXES)]
    tables = [file for file in files if file.suffix in DATA_SUFFIXES]
    if pictures and 2 * len(pictures) >= len(texts) and len(pictures) >= len(tables):
        column, examples = "image", pictures
        unclassed = len({_label(file) for file in pictures}) == 1
        if unclassed and any("/" not in table.path for table in tables) and "image" not in wanted.expected:
            return None  # a table, and beside it the pictures that it lists
    elif wanted.options.format:
        return None
    elif len(texts) > len(tables) and not all("=" in _label(file) for file in texts):
        column, examples = "text", texts
    elif not tables and not pictures and _are_loose_documents(files, wanted):
        column, examples = "text", list(files)
    else:
        return None
    wrapper = len(shared_folder([file.path for file in examples]))
    if not any("/" in file.path[wrapper + 1 :] for file in examples):
        wrapper = 0  # that folder is the only class
    wrapper += bool(wrapper)
    classed = [file for file in examples if "/" in file.path[wrapper:]]
    labelled = len(classed) > len(examples) / 2
    examples = classed if labelled else examples
    if len(examples) < len(files):
        used = {file.path for file in examples}
        others = [file.path for file in files if file.path not in used]
        notices.inform(
            f"{name}: passed over {counted(len(others), 'file')} of another kind or in no class: "
            f"{quoted(others, 3)}."
        )
    columns = ["label", column] if labelled else [column]

    def chunk(batch: Sequence[File], cells: pa.Array, bad: dict[int, str]) -> Chunk:
        labels = arrow.strings([None if i in bad else _label(file, wrapper) for i, file in enumerate(batch)])
        rows = pa.Table.from_arrays([labels, cells] if labelled else [cells], columns)
        return Chunk(rows, lambda i: batch[i].name, bad)

    def read() -> Iterator[Chunk]:
        if column == "image" and not examples[0].archive:
            for start in range(0, len(examples), CHUNK_ROWS):
                some = examples[start : start + CHUNK_ROWS]
                yield chunk(some, arrow.strings([file.path for file in some]), {})
            return
        for batch in batched(examples, File.size, len(examples)):
            if column == "image":  # a path into a zip file leads nowhere, so the cell is the picture itself
                yield chunk(batch, arrow.binaries([file.head(MAX_ROW_BYTES) for file in batch]), {})
            else:
                yield chunk(batch, *texts_of(batch))

    texts_of = _Texts(name, wanted)
    kind = "pictures" if column == "image" else "text files"
    description = f"a folder of {kind}" + (" for each class" if labelled else "")
    return Part(name, columns, description, read), examples


class _Texts:
    """Reads whole files as cells, with one notice for all that are not UTF-8."""

    def __init__(self, name: str, wanted: Wanted) -> None:
        self._name, self._wanted = name, wanted
        self._told = wanted.options.encoding is not None

    def __call__(self, files: Sequence[File]) -> tuple[pa.Array, dict[int, str]]:
        cells: list[str | None] = []
        bad = {}
        for file in files:
            try:
                cells.append(self._content(file))
            except FileError as error:
                bad[len(cells)] = error.cause.rstrip(".")
                cells.append(None)
        return arrow.strings(cells), bad

    def _content(self, file: File) -> str:
        text = TextFile(file, self._wanted, quiet=True)
        cell = ""
        for piece in text.pieces():
            if len(cell := cell + piece) > MAX_ROW_BYTES:
                raise too_long(file.name)
        if is_damaged(cell):
            raise FileError(file.name, text.undecodable())
        if not self._told and text.encoding and text.encoding != "utf-8":
            self._told = True
            notices.warn(
                f"{self._name}: some files are not UTF-8. "
                f"The first, {file.path}, was {read_as(text.encoding, cell)}. "
                "If that is wrong, set data.read.encoding."
            )
        return cell.strip()


def _label(file: File, start: int = 0) -> str:
    folder, slash, _ = file.path[start:].partition("/")
    return folder if slash else ""


def _are_loose_documents(files: Sequence[File], wanted: Wanted) -> bool:
    """Whether these are texts to predict for, and not the shards of a table that has a "text" column."""
    if "text" not in wanted.expected or len(files) < 2:
        return False
    first = files[0].head(1024).partition(b"\n")[0]
    return not re.search(rb'\t|__label__|^\{|(?i:(^|[,;|])"?text"?\s*($|[,;|]))|^\d+ |[,; ]\d\s*$', first)
