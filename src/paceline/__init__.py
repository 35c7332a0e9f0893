"""Train, evaluate and ship neural models from the files you already have.

What this module exports, and `paceline.sklearn`, is the whole public interface. Everything else is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from paceline.api import check, compare, export, train, tune
    from paceline.arrays import ArrayStore
    from paceline.data.array_batches import array_batches, repeat_first, token_windows
    from paceline.engine.jobs import Job
    from paceline.errors import PacelineError
    from paceline.families import load
    from paceline.forecast.model import ForecastModel
    from paceline.language.model import LanguageModel
    from paceline.rows.model import RowModel
    from paceline.workflows.finished import Run
    from paceline.workflows.fit import fit

__version__ = "0.3.0"

__all__ = [
    "ArrayStore",
    "ForecastModel",
    "Job",
    "LanguageModel",
    "PacelineError",
    "RowModel",
    "Run",
    "array_batches",
    "check",
    "compare",
    "export",
    "fit",
    "load",
    "repeat_first",
    "token_windows",
    "train",
    "tune",
]

# Imported on first use, so that the command starts at once and an export runs without torch.
_HOMES = {
    "api": ("check", "compare", "export", "train", "tune"),
    "arrays": ("ArrayStore",),
    "data.array_batches": ("array_batches", "repeat_first", "token_windows"),
    "engine.jobs": ("Job",),
    "errors": ("PacelineError",),
    "families": ("load",),
    "forecast.model": ("ForecastModel",),
    "language.model": ("LanguageModel",),
    "rows.model": ("RowModel",),
    "workflows.finished": ("Run",),
    "workflows.fit": ("fit",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"paceline.{module}"), name)
    raise AttributeError(f"module 'paceline' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
