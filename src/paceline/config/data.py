"""Define the settings that say where the data is, and how its files and cells are read."""

from typing import Annotated, Literal

from pydantic import Field

from paceline.config.section import Section, Share

LineFormat = Literal["fasttext", "label-first", "label-last", "lines", "conll"]
Format = Literal[
    "csv", "json", "parquet", "arrow", "xlsx", "sqlite", "npz", "tfrecord", "stata", "spss", "sas", LineFormat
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
    query: str | None = None
    """The SQL query that selects the rows of a SQLite file or a `postgresql://` URL. A database with one
    table needs none. It is not saved with the model."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. The other of the two then separates thousands."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year in dates such as 01/02/03."""


class Data(Section):
    """The data files. Relative paths are resolved from the config file's folder."""

    train: str
    """The training data: a file, glob, folder, URL or database."""
    valid: Share | str | None = None
    """The validation data: a path, or the fraction of `train` to hold out. With 0 there is no validation, and
    the last model is kept."""
    folds: Annotated[int, Field(ge=2, le=20)] | None = None
    """The number of cross-validation folds. Every row of `train` is scored by models trained on the other
    folds, and the final model is their average. Cross-validation is the default, instead of `valid`, when it
    is cheap or a hold-out set would be tiny."""
    repeats: bool = False
    """Whether new rows will repeat the inputs of training rows. The ensemble is then tuned for such rows too,
    while its scores stay those of unseen inputs. It needs `folds`. By default it is set if many rows share
    their inputs, and not always their labels."""
    test: str | None = None
    """The path of the test data. It is scored once, with the final model."""
    time: str | None = None
    """A column of dates or numbers for a time-based split. The latest rows are used for validation, and
    cross-validation folds run forward in time."""
    group: str | None = None
    """A column for a grouped split: rows with the same value stay on the same side. It is not an input unless
    you name it as one."""
    weight: str | None = None
    """A column of sample weights, used in training and in the metrics. It is not an input."""
    exclude: list[str] = Field(default_factory=list)
    """Columns to leave out of the inputs."""
    infer_inputs: bool | None = None
    """Also use every other useful column as an input. By default, this happens only when no input is
    named."""
    read: ReadOptions = Field(default_factory=ReadOptions)
    missing: list[str] = Field(default_factory=list)
    """Additional cell values that mean "missing", in any column."""
    merge_labels: bool = True
    """Merge labels that differ only in surrounding spaces, Unicode form, a trailing `.0` or the case of a
    word."""
    shuffle: bool = True
    """Shuffle the training rows in each epoch."""
    max_bad_rows: Share = 0.001
    """The maximum fraction of rows that training may skip because they are unreadable."""

    @property
    def is_cross_validated(self) -> bool:
        """Return whether each validation row is predicted by a model trained on the other folds."""
        return bool(self.folds) and not (self.valid or self.time)
