"""Recording what the report needs, so that it can be made from the run folder alone."""

import dataclasses
import json
import platform
from importlib import metadata
from typing import Any

from paceline import storage
from paceline.engine.state import Progress
from paceline.workflows.run_folder import Run, RunFolder

ANALYSIS = "analysis.json"


def write_analysis(
    folder: RunFolder, run: Run, progress: Progress, account: dict[str, Any], machine: dict[str, Any]
) -> None:
    analysis = {
        "format": 1,
        "run": dataclasses.asdict(run),
        "best_step": progress.best_step,
        "seconds": progress.seconds,
        "machine": machine,
        "versions": {"paceline": metadata.version("paceline"), "python": platform.python_version()},
        **account,
    }
    storage.write(folder.path(ANALYSIS), json.dumps(analysis).encode())
