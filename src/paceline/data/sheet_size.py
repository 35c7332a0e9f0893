"""Measure a workbook in a child process with a memory limit, since a failed allocation aborts."""

import sys
from typing import BinaryIO


def main(output: BinaryIO, byte_limit: int, sheet_name: str | None) -> None:
    """Read a workbook from standard input, and write the number of cells in its largest sheet to `output`."""
    import resource

    import fastexcel

    resource.setrlimit(resource.RLIMIT_DATA, (byte_limit, byte_limit))
    book = fastexcel.read_excel(sys.stdin.buffer.read())
    names = [sheet_name] if sheet_name else book.sheet_names
    sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in names)
    output.write(b"%d" % max(sheet.width * sheet.height for sheet in sheets))
    output.flush()
