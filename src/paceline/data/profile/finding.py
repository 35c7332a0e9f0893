"""The record of one data quality problem."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """A data quality problem, with a code for programs, the column if any, and a message for the user."""

    code: str
    column: str | None
    message: str
