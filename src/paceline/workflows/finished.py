"""The `Run` object that the Python API returns after training."""

import dataclasses
import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paceline import storage
from paceline.errors import PacelineError, import_extra
from paceline.run.folder import OUT_OF_FOLD, Result, RunFolder
from paceline.run.record import read_record
from paceline.run.saved import read_model

if TYPE_CHECKING:
    from paceline.forecast.model import ForecastModel
    from paceline.language.model import LanguageModel
    from paceline.rows.model import RowModel


class Run(Result):
    """A finished run, as `train` and `fit` return it. It can be passed wherever a run's path is accepted.

    Its fields are those that `train --json` prints. The main ones are:

    Attributes:
        valid: The validation scores of the final model, with each target's under `heads`.
        test: The same for the test data, or None.
        members: The `weights`, `valid` scores and `seconds` of each model in the ensemble.
        steps: The number of optimizer steps that the network took.
    """

    _location: str | None = None

    @classmethod
    def at(cls, location: str, result: Result) -> "Run":
        """Return a `Run` that has the fields of `result` and points to the folder at `location`."""
        run = cls(**{field.name: getattr(result, field.name) for field in dataclasses.fields(Result)})
        run._location = location
        return run

    @property
    def path(self) -> Path | str:
        """The run's folder, as a local path or as a URL in object storage."""
        location = os.fspath(self)
        return location if storage.is_remote(location) else storage.local_path(location)

    @functools.cached_property
    def model(self) -> "RowModel | LanguageModel | ForecastModel":
        """The run's final model, which is loaded on first use."""
        from paceline.families import load

        return load(self, trust_code=True)  # The caller named any custom code, and training already ran it.

    def out_of_fold(self) -> Any:
        """Get each training row's out-of-fold prediction, like scikit-learn's `cross_val_predict`.

        Returns:
            A pandas frame of the training rows in order, with the columns of `predict(probabilities=True)`.
            A row that was never held out has missing values, so train with `folds` to get them all.

        Example:
            >>> frame.join(run.out_of_fold())
        """
        from paceline.rows.columns.preprocessor import Preprocessor
        from paceline.rows.scoring.out_of_fold import read_decisions

        pandas, location = import_extra("pandas", "bench", "A frame"), os.fspath(self)
        if not storage.exists(file := RunFolder(location).path(OUT_OF_FOLD)):
            raise PacelineError(
                f"{storage.redact(location)}: this run keeps no predictions of its training rows. Train a "
                "model of rows in a new folder, with folds=5 and no validation file."
            )
        preprocessor = Preprocessor.from_files(read_model(location).files)
        return pandas.DataFrame(read_decisions(storage.read(file), preprocessor))

    def __fspath__(self) -> str:
        if self._location is None:
            raise PacelineError("This Run is a copy without a folder. Use the one that `train` returned.")
        return self._location

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "model"}

    def _repr_html_(self) -> str | None:
        """Return the run's report for display in a notebook, or None if the run cannot be read."""
        from paceline.report.page import render

        try:
            return render(read_record(os.fspath(self)), "notebook.html")
        except PacelineError:  # The folder is gone, so fall back to the plain repr.
            return None
