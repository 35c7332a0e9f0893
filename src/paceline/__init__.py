"""Train, evaluate and ship neural models from the files you already have.

What this module exports, and `paceline.sklearn`, is the whole public interface. Everything else is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from paceline.api.shipping import compare, export
    from paceline.api.training import check, train, tune
    from paceline.arrays import ArrayStore
    from paceline.data.array_batches import array_batches, repeat_first, token_windows
    from paceline.engine.jobs import Job
    from paceline.errors import PacelineError
    from paceline.families import load
    from paceline.language.model import LanguageModel
    from paceline.rows.model import RowModel
    from paceline.workflows.finished import Run
    from paceline.workflows.fit import fit

__version__ = "0.3.0"

__all__ = [
    "ArrayStore",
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
    "ArrayStore": "arrays",
    "Job": "engine.jobs",
    "LanguageModel": "language.model",
    "PacelineError": "errors",
    "RowModel": "rows.model",
    "Run": "workflows.finished",
    "array_batches": "data.array_batches",
    "check": "api.training",
    "compare": "api.shipping",
    "export": "api.shipping",
    "fit": "workflows.fit",
    "load": "families",
    "repeat_first": "data.array_batches",
    "token_windows": "data.array_batches",
    "train": "api.training",
    "tune": "api.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'paceline' has no attribute '{name}'")
    return getattr(importlib.import_module(f"paceline.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
