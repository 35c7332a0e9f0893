"""Reads the result of a query from SQLite or PostgreSQL, over a read-only connection.

A table is read several times, and a database may change in between or give its rows in another order. So the
query runs once, and its typed rows stream into a temporary file before any of them is used.
"""

import contextlib
import hashlib
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import NoneType
from typing import Any

import pyarrow as pa

from paceline import storage
from paceline.data.cells.text import as_text
from paceline.data.read.columnar import build_typed_part
from paceline.data.read.files import File
from paceline.data.read.limits import CHUNK_ROWS, batched
from paceline.data.read.objects import FieldKinds, to_arrow
from paceline.data.read.table import Part, ReadRequest
from paceline.errors import PacelineError, import_extra, quote_all

FETCHED_ROWS = 512
_CONNECTION_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 10}
"""With these, a server that is unreachable or has vanished is an error, and no endless wait."""
_READ_AS_TEXT = ("date", "time", "timetz", "timestamp", "timestamptz", "json", "jsonb")
"""Python's types for these are slower, and refuse values such as "infinity"."""
_SQLITE_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*' ORDER BY 1"
_POSTGRESQL_TABLES = (
    "SELECT tablename FROM pg_tables WHERE schemaname = ANY(current_schemas(false)) ORDER BY 1"
)
_QUERY_REMEDY = "Fix --query, which must be one SELECT that only reads."


def open_sqlite(file: File, request: ReadRequest) -> Part:
    """Run the query on a SQLite file, or on a copy if the file is compressed or remote."""
    with contextlib.ExitStack() as stack:
        path = storage.local_path(file.location)
        if file.archive or storage.is_remote(file.location) or file.compression():
            path = storage.local_path(stack.enter_context(tempfile.TemporaryDirectory())) / "copy"
            with file.open() as stream, path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        try:
            connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
            stack.callback(connection.close)
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # even a reader could write other files
            connection.set_progress_handler(lambda: 0, 1_000_000)  # Python sees Ctrl-C only while it runs
            query = request.options.query or _select_only_table(file.name, connection, _SQLITE_TABLES)
            return _spool(file.name, "SQLite", connection.execute(query))
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorname", "")
            if code == "SQLITE_INTERRUPT":
                raise KeyboardInterrupt from None
            remedy = _QUERY_REMEDY
            if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_BUSY", "SQLITE_CANTOPEN")):
                remedy = "Repeat the command when nothing is writing to the file, or copy it again."
            raise PacelineError(f"{file.name}: {str(error).rstrip('.')}. {remedy}") from None


def open_postgresql(url: str, request: ReadRequest) -> Part:
    """Run the query through a cursor on the server, which sends the rows a few at a time."""
    psycopg, name = import_extra("psycopg", "postgres", "Reading from PostgreSQL"), storage.redact(url)
    settings, remedy = _parse_url(psycopg, url), "Check the URL, the password and the server."
    try:
        with contextlib.closing(psycopg.connect(**_CONNECTION_DEFAULTS | settings)) as connection:
            remedy, connection.read_only = _QUERY_REMEDY, True
            # Otherwise a large table is scanned from wherever another reader is, and a run could not resume.
            connection.execute("SET synchronize_seqscans = off; SET datestyle = ISO")
            for kind in _READ_AS_TEXT:
                connection.adapters.register_loader(kind, psycopg.types.string.TextLoader)
            loader = type("NumericLoader", (psycopg.adapt.Loader,), {"load": staticmethod(_parse_numeric)})
            connection.adapters.register_loader("numeric", loader)
            query = request.options.query or _select_only_table(name, connection, _POSTGRESQL_TABLES)
            with connection.cursor("paceline") as cursor:
                times = {"date": pa.date32(), "timestamp": pa.timestamp("us")}
                types = {connection.adapters.types[kind].oid: to for kind, to in times.items()}
                return _spool(name, "PostgreSQL", cursor.execute(query), types)
    except psycopg.Error as error:
        cause = error.diag.message_primary or " ".join(
            str(error).partition("\nMultiple connection")[0].split()
        )
        if remedy == _QUERY_REMEDY and isinstance(error, psycopg.OperationalError):
            cause, remedy = f"the result was cut off ({cause})", "None of it was used. Repeat the command."
        raise PacelineError(f"{name}: {cause.rstrip('.')}. {remedy}") from None


def _parse_url(psycopg: Any, url: str) -> dict[str, Any]:
    """Return a URL's settings. If a part of its password could be taken for another part, name none of it."""
    url = re.sub(r"^(\w+)\+\w+:", r"\1:", url)  # SQLAlchemy's URLs name a driver
    with contextlib.suppress(psycopg.Error, UnicodeError):
        settings, shown = (psycopg.conninfo.conninfo_to_dict(text) for text in (url, storage.redact(url)))
        if (
            shown.items() <= settings.items()
            and "password" not in shown
            and "@" not in "".join(shown.values())
        ):
            return settings
    raise PacelineError(
        "The database's URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with "
        "marks such as @, / and % in the password percent-encoded, or put the password in PGPASSWORD."
    )


def _parse_numeric(content: Any) -> int | float:
    """Parse a NUMERIC. A whole one stays exact, since it may be a long identifier."""
    text = bytes(content)
    return int(text) if text.lstrip(b"-").isdigit() else float(text)


def _select_only_table(name: str, connection: Any, listing: str) -> str:
    """Return the query for the whole of a database's only table."""
    tables = [row[0] for row in connection.execute(listing).fetchall()]
    if len(tables) != 1:
        found = f"it has the tables {quote_all(tables, 12)}" if tables else "it has no tables"
        raise PacelineError(f'{name}: {found}. Say which rows to read, as in --query "SELECT * FROM name".')
    return 'SELECT * FROM "{}"'.format(tables[0].replace('"', '""'))


def _spool(name: str, description: str, cursor: Any, declared: Mapping[Any, pa.DataType] = {}) -> Part:
    """Write a cursor's rows to a temporary file, and return the part that reads them from there.

    `declared` has the Arrow types that columns with some type codes are cast to from text.
    """
    if not cursor.description:
        raise PacelineError(f"{name}: the query gives no columns. {_QUERY_REMEDY}")
    columns, casts = zip(
        *((column[0], declared.get(column[1])) for column in cursor.description), strict=True
    )
    spool = tempfile.NamedTemporaryFile(prefix="paceline-")  # noqa: SIM115 (the part keeps it)
    digest, count = hashlib.sha256(repr(columns).encode()), 0
    types: list[set[pa.DataType]] = [set() for _ in columns]
    fetches = iter(lambda: cursor.fetchmany(FETCHED_ROWS), [])
    for group in batched(fetches, lambda rows: len(rows) * len(repr(rows[0])), CHUNK_ROWS // FETCHED_ROWS):
        arrays = [
            _to_array(values, name) for values in zip(*(row for rows in group for row in rows), strict=True)
        ]
        for i, array in enumerate(arrays):
            for buffer in filter(None, array.buffers()):
                digest.update(buffer)
            with contextlib.suppress(pa.ArrowInvalid):
                arrays[i] = array.cast(casts[i] or array.type)
            types[i] |= {arrays[i].type} if array.null_count < len(array) else set()
        batch, count = pa.RecordBatch.from_arrays(arrays, columns), count + 1
        try:
            with pa.ipc.new_stream(spool.file, batch.schema) as writer:
                writer.write_batch(batch)
            spool.flush()
        except OSError as error:
            raise storage.make_file_error("write", spool.name, error) from None
    schema = pa.schema(zip(columns, map(_common_type, types), strict=True))

    def batches() -> Iterator[pa.RecordBatch]:
        with pa.OSFile(spool.name) as file:
            for _ in range(count):
                (batch,) = pa.ipc.open_stream(file)
                yield pa.RecordBatch.from_arrays(list(map(_cast, batch.columns, schema.types)), schema=schema)

    return replace(build_typed_part(name, description, schema, batches), digest=digest.hexdigest())


def _to_array(values: Sequence[Any], name: str) -> pa.Array:
    """Return a column of a batch in the one type that fits its values, or else as text."""
    kinds = FieldKinds(set(map(type, values)) - {NoneType})
    for value in values if list in kinds.kinds else ():
        kinds.observe(value, name)
    try:
        return to_arrow(values, kinds)
    except OverflowError:  # an integer of over 64 bits is an identifier
        return to_arrow(values, FieldKinds({str}))


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    """Return the type for a column whose batches had these, as may be in SQLite, where each cell has one."""
    if len(types) == 1:
        return next(iter(types))
    return pa.float64() if types == {pa.int64(), pa.float64()} else pa.string()


def _cast(array: pa.Array, to: pa.DataType) -> pa.Array:
    if array.null_count == len(array):
        return pa.nulls(len(array), to)
    if array.type == to:
        return array
    return as_text(array) if to == pa.string() else array.cast(to, safe=False)
