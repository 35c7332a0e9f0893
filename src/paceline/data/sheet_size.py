"""The child process that measures a workbook under a cap on memory, since a failed allocation aborts."""

import sys
from typing import BinaryIO


def main(answers: BinaryIO, byte_limit: int, only: str | None) -> None:
    """Answer with the cells in the largest sheet of the workbook on standard input."""
    import resource

    import fastexcel

    resource.setrlimit(resource.RLIMIT_DATA, (byte_limit, byte_limit))
    book = fastexcel.read_excel(sys.stdin.buffer.read())
    names = [only] if only else book.sheet_names
    sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in names)
    answers.write(b"%d" % max(sheet.width * sheet.height for sheet in sheets))
    answers.flush()
