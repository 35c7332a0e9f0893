"""The `report` verb."""

from paceline import storage
from paceline.errors import PacelineError
from paceline.report.page import render
from paceline.run.folder import MODEL, REPORT, require_outside
from paceline.run.record import RunRecord, read_record


def write_report(run: str, output: str | None = None) -> str:
    """Gives the page's location."""
    if output and not output.lower().endswith((".html", ".htm")):
        raise PacelineError(
            f"{storage.redact(output)}: a report is a web page. Give a name that ends in .html."
        )
    location = output or storage.join(run, REPORT)
    require_outside(output, storage.join(run, MODEL), but=storage.join(run, REPORT))
    write_page(read_record(storage.resolve(run)), location)
    return storage.redact(location)


def write_page(record: RunRecord, location: str | None = None) -> None:
    storage.write(location or storage.join(record.location, REPORT), render(record).encode(errors="replace"))
