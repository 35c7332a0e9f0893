"""Define the settings that say where the data is and how its cells are interpreted."""

from typing import Annotated

from pydantic import Field

from paceline.config.reading import ReadOptions
from paceline.config.section import Section, Share


class Data(Section):
    """The data files. Relative paths are resolved from the config file's folder."""

    train: str
    """The training data: a file, glob, folder or URL."""
    valid: Share | str | None = None
    """The validation data: a path, or the fraction of `train` to hold out. With 0 there is no validation, and
    the last model is kept."""
    folds: Annotated[int, Field(ge=2, le=20)] | None = None
    """The number of cross-validation folds. Every row of `train` is scored by models trained on the other
    folds, and the final model is their average. Cross-validation is the default, instead of `valid`, when it
    is cheap or a hold-out set would be tiny."""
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
