"""Keeping a small table in memory between the passes that preparing it takes."""

from collections.abc import Iterator

from paceline.data.read import Chunk, Table

MAX_BYTES = 32 << 20


def remember(table: Table) -> Table:
    read = table.chunks
    kept: list[Chunk] = []

    def chunks() -> Iterator[Chunk]:
        if kept:
            yield from kept
            return
        seen: list[Chunk] = []
        size = 0
        for chunk in read():
            size += chunk.rows.nbytes
            seen = [*seen, chunk] if size <= MAX_BYTES else []
            yield chunk
        kept[:] = seen

    table.chunks = chunks  # type: ignore[method-assign]
    return table
