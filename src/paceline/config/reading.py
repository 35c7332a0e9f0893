"""Define the settings that override what Paceline detects about a file."""

from typing import Annotated, Literal

from pydantic import Field

from paceline.config.section import Section

LineFormat = Literal["fasttext", "label-first", "label-last", "lines"]
Format = Literal[
    "csv", "json", "parquet", "arrow", "xlsx", "npz", "tfrecord", "stata", "spss", "sas", LineFormat
]


class ReadOptions(Section):
    """How files are read. Whatever is left empty is detected for each file."""

    format: Format | None = None
    """The file format. `csv` is any delimited text, `json` includes JSON Lines, and `lines` is one text on
    each line."""
    encoding: str | None = None
    """The text encoding, such as `utf-8`, `cp1252` or `gbk`."""
    delimiter: Annotated[str, Field(min_length=1)] | None = None
    """The cell delimiter: any text, `tab`, `space` for runs of white space, or `none` for a single column."""
    quote: Annotated[str, Field(pattern=r"^([!-~]|none)$")] | None = None
    """The character around cells that hold a delimiter, or `none` if quotes are ordinary text."""
    escape: Literal["double", "backslash"] | None = None
    """How a quote inside a quoted cell is written: twice, or after a backslash."""
    header: bool | None = None
    """Whether the first row names the columns. Without a header they are `column_1`, `column_2` and so on."""
    skip_rows: Annotated[int, Field(ge=0)] | None = None
    """The number of lines or sheet rows above the table, including empty ones."""
    trim: bool | None = None
    """Whether to strip the spaces from both ends of every cell of delimited text."""
    sheet: str | None = None
    """The name of the workbook sheet that holds the table."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. The other of the two then separates thousands."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year in dates such as 01/02/03."""
