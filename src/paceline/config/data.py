"""Where the data is and how its cells are understood."""

from typing import Annotated

from pydantic import Field

from paceline.config.reading import ReadOptions
from paceline.config.section import Section, Share


class Data(Section):
    """The data files. Relative paths start at the config file."""

    train: str
    """A file, glob, folder or URL."""
    valid: Share | str | None = None
    """A path, or the share of `train` to hold out. With 0 nothing is validated, and the last model is
    kept."""
    folds: Annotated[int, Field(ge=2, le=20)] | None = None
    """Validate on every row of `train`, each time by models that learnt from the other folds, and deliver
    their mean. It is the default, in place of `valid`, where that is cheap or a hold-out would be tiny."""
    test: str | None = None
    """A path. It is scored once, with the delivered model."""
    time: str | None = None
    """A column of dates or numbers. The latest rows are validated on, and folds run forward in time."""
    group: str | None = None
    """A column whose rows of one value stay on one side of a split. It is no input unless named as one."""
    weight: str | None = None
    """A column that says how much each row counts, in training and in the scores. It is no input."""
    exclude: list[str] = Field(default_factory=list)
    """Columns to leave out of the inputs."""
    infer_inputs: bool | None = None
    """Use every other useful column as an input too. By default, only when no input is named."""
    read: ReadOptions = Field(default_factory=ReadOptions)
    missing: list[str] = Field(default_factory=list)
    """More cell values that mean "missing", in any column."""
    merge_labels: bool = True
    """Merge labels that differ only in outer spaces, Unicode form, a trailing `.0` or the case of a word."""
    shuffle: bool = True
    """Take the training rows in a new order each epoch."""
    max_bad_rows: Share = 0.001
    """The share of unreadable rows that training may skip."""

    @property
    def is_cross_validated(self) -> bool:
        """Whether each validation row is predicted by a model that learnt from the other validation rows."""
        return bool(self.folds) and not (self.valid or self.time)
