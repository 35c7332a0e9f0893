"""Train, evaluate and ship neural models from the files you already have.

What this module exports is the whole public interface. Everything else is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from paceline.arrays import ArrayStore
    from paceline.data.array_batches import array_batches, repeat_first
    from paceline.data.windows import token_windows
    from paceline.engine.jobs import Job
    from paceline.errors import PacelineError
    from paceline.families import load
    from paceline.run.folder import Run
    from paceline.workflows.fit import fit
    from paceline.workflows.train import train

__all__ = [
    "ArrayStore",
    "Job",
    "PacelineError",
    "Run",
    "array_batches",
    "fit",
    "load",
    "repeat_first",
    "token_windows",
    "train",
]

# Imported on first use, so that the command starts at once and an export runs without torch.
_HOMES = {
    "ArrayStore": "arrays",
    "Job": "engine.jobs",
    "PacelineError": "errors",
    "Run": "run.folder",
    "array_batches": "data.array_batches",
    "fit": "workflows.fit",
    "load": "families",
    "repeat_first": "data.array_batches",
    "token_windows": "data.windows",
    "train": "workflows.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'paceline' has no attribute '{name}'")
    return getattr(importlib.import_module(f"paceline.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
