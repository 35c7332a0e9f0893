"""The `report` command."""

from paceline import storage
from paceline.errors import PacelineError
from paceline.report.page import render
from paceline.run.folder import MODEL, REPORT, require_outside
from paceline.run.record import RunRecord, read_record


def write_report(run: str, output: str | None = None) -> str:
    """Write a run's HTML report to `output`, or else to the run's folder, and return its location."""
    if output and not output.lower().endswith((".html", ".htm")):
        raise PacelineError(
            f"{storage.redact(output)}: a report is a web page. Give a name that ends in .html."
        )
    location = output or storage.join(run, REPORT)
    require_outside(output, storage.join(run, MODEL), but=storage.join(run, REPORT))
    write_page(read_record(storage.resolve(run)), location)
    return storage.redact(location)


def write_page(record: RunRecord, location: str | None = None) -> None:
    """Render a run's record as HTML, and write it to `location`, or else to the run's folder."""
    storage.write(location or storage.join(record.location, REPORT), render(record).encode(errors="replace"))
