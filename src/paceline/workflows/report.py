"""Recording what the report needs, so that it can be made from the run folder alone, and writing it."""

import dataclasses
import json
import platform
from importlib import metadata
from typing import TYPE_CHECKING, Any

from paceline import notices, storage
from paceline.errors import PacelineError
from paceline.report.page import render
from paceline.run.record import ANALYSIS, FORMAT, Record, read_record

if TYPE_CHECKING:
    from paceline.engine.state import Progress
    from paceline.run.folder import Run, RunFolder

REPORT = "report.html"


def write_analysis(
    folder: "RunFolder", run: "Run", progress: "Progress", account: dict[str, Any], machine: dict[str, Any]
) -> None:
    analysis = {
        "format": FORMAT,
        "run": dataclasses.asdict(run),
        "best_step": progress.best_step,
        "seconds": progress.seconds,
        "machine": machine,
        "versions": {"paceline": metadata.version("paceline"), "python": platform.python_version()},
        **account,
    }
    storage.write(folder.path(ANALYSIS), json.dumps(analysis).encode())
    try:
        _write(read_record(folder.location, analysis), folder.path(REPORT))
    except Exception as error:  # a page is not worth a run that can never finish
        notices.warn(f"The report could not be written: {error!r}. Try `paceline report` on this run.")


def write_report(run: str, output: str | None = None) -> str:
    """Gives the page's location."""
    if output and not output.lower().endswith((".html", ".htm")):
        raise PacelineError(
            f"{storage.redact(output)}: a report is a web page. Give a name that ends in .html."
        )
    location = output or storage.join(run, REPORT)
    _write(read_record(storage.resolve(run)), location)
    return storage.redact(location)


def _write(record: Record, location: str) -> None:
    storage.write(location, render(record).encode(errors="replace"))
