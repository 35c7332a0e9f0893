import pytest

from paceline.config.data import ReadOptions
from paceline.data.cells.text import as_text
from paceline.data.read import open_table


@pytest.fixture(scope="session")
def cells_of():
    """A table as lists of text, with the column names first."""

    def cells_of(source, expected=(), **options):
        table = (
            source
            if hasattr(source, "chunks")
            else open_table(source, ReadOptions(**options), expected=expected)
        )
        rows = [table.columns]
        for chunk in table.chunks():
            columns = (as_text(chunk.column(name)).to_pylist() for name in table.columns)
            rows += ([cell or "" for cell in row] for row in zip(*columns, strict=True))
        return rows

    return cells_of


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return save
