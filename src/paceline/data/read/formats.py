"""Lists the file formats. A new one needs a reader, a line here and its name in `config.data.Format`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import get_args

from paceline.config.data import LineFormat
from paceline.data.read.files import File, detect_zip_format, open_zip
from paceline.data.read.table import Part, ReadRequest
from paceline.data.read.tfrecord import is_tfrecord
from paceline.errors import PacelineError

_TEXT_READER = "text_formats.open_text"  # it tells the text formats apart itself


@dataclass(frozen=True)
class FileFormat:
    reader: str  # imported when it is needed, so that a mistake in a command is answered quickly
    suffixes: str = ""  # by which tables are told from the other files of a folder
    magic: bytes | None = None  # a pattern for the first 64 bytes


FORMATS = {
    "csv": FileFormat(_TEXT_READER, ".csv .tsv .psv .tab"),
    "json": FileFormat(_TEXT_READER, ".jsonl .ndjson .json"),
    "parquet": FileFormat("columnar.open_parquet", ".parquet .pq", rb"PAR1[\x00-\x1f]"),
    "arrow": FileFormat("columnar.open_arrow", ".arrow .feather", rb"ARROW1\x00|\xff\xff\xff\xff"),
    "xlsx": FileFormat("workbook.open_workbook", ".xlsx .xlsm .xls .ods", rb"\xd0\xcf\x11\xe0"),
    "sqlite": FileFormat("sql.open_sqlite", magic=rb"SQLite format 3\0"),
    "npz": FileFormat("npz.open_npz", ".npz", rb"\x93NUMPY"),
    "tfrecord": FileFormat("tfrecord.open_tfrecord", ".tfrecord .tfrecords .record .records .tfrec .tfr"),
    "stata": FileFormat("statistical.open_stata", ".dta", rb"<stata_dta>|[\x68-\x73][\x00-\x02]\x01"),
    "spss": FileFormat("statistical.open_spss", ".sav .zsav .por", rb"\$FL[23]@|(?s:.{40})ASCII SPSS PORT"),
    "sas": FileFormat(
        "statistical.open_sas", ".sas7bdat .xpt", rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}"
    ),
    **dict.fromkeys(get_args(LineFormat), FileFormat(_TEXT_READER)),
    "conll": FileFormat(_TEXT_READER, ".conll"),
}
DATA_SUFFIXES = tuple(suffix for format in FORMATS.values() for suffix in format.suffixes.split())


def format_of(file: File) -> str:
    """Return a binary format's name, or "text". The content decides, since file names are often wrong."""
    start = file.head(64)
    if is_tfrecord(start[:12]):
        return "tfrecord"
    if start.startswith(b"PK\x03\x04"):
        with file.open_seekable("zip") as stream:
            if format := detect_zip_format(open_zip(stream, file.name).namelist()):
                return format
        raise PacelineError(
            f"{file.name}: this zip file lies inside a folder or another archive. Unpack it first."
        )
    for name, file_format in FORMATS.items():
        if file_format.magic and re.match(file_format.magic, start):
            return name
    # A damaged first record hides the format, and the TFRecord reader says best what is wrong with it.
    has_tfrecord_suffix = any(suffix in file.name.lower() for suffix in FORMATS["tfrecord"].suffixes.split())
    return "tfrecord" if has_tfrecord_suffix and b"\0" in start[:12] else "text"


def reader_of(format: str) -> Callable[[File, ReadRequest], Part]:
    module, _, function = (_TEXT_READER if format == "text" else FORMATS[format].reader).rpartition(".")
    return getattr(import_module(f"paceline.data.read.{module}"), function)
