"""SQLite and PostgreSQL as sources."""

import contextlib
import datetime
import gzip
import sqlite3
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest

from paceline import PacelineError, storage
from paceline.config.data import ReadOptions
from paceline.data.read import open_table, sql
from tests import samples
from tests.data.read.postgresql import PASSWORD, running_server

COLUMNS = {
    "id": "integer",
    "body": "text",
    "size": "numeric",
    "plan": "text",
    "opened": "date",
    "team": "text",
}
ROWS = [
    {name: (row | {"id": i} | ({} if i % 7 else {"size": None}))[name] for name in COLUMNS}
    for i, row in enumerate(samples.tickets(150))
]
QUERY = "SELECT * FROM tickets WHERE body NOT LIKE '%: #%' ORDER BY id;"
TRAINING = "--target", "team", "--exclude", "id", "--preset", "fast", "--folds", "2", "blend.members=[linear]"


def fill(connection, mark):
    connection.execute(f"CREATE TABLE tickets ({', '.join(map(' '.join, COLUMNS.items()))})")
    insert = f"INSERT INTO tickets VALUES ({', '.join([mark] * len(COLUMNS))})"
    connection.cursor().executemany(insert, [tuple(row.values()) for row in ROWS])
    connection.commit()


@pytest.fixture(scope="module")
def url():
    with running_server() as url:
        with psycopg.connect(url) as connection:
            fill(connection, "%s")
        yield url


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with contextlib.closing(sqlite3.connect("my shop?.db")) as connection:
        fill(connection, "?")
    return "my shop?.db"


def read(source, query=None):
    table = open_table(source, ReadOptions(query=query))
    return pa.concat_tables([chunk.rows for chunk in table.chunks()])


def test_the_same_rows_give_the_same_predictions_and_no_password_is_kept(url, file, command):
    outputs, said = [], ""
    for name, source in {"csv": samples.write_csv("tickets.csv", ROWS), "sqlite": file, "pg": url}.items():
        query = ["--query", QUERY] * (name != "csv")
        for arguments in (
            ["train", source, *TRAINING, "--out", name],
            ["train", source, *TRAINING, "--out", name],
            ["predict", name, source, "-o", f"{name}.csv"],
            ["predict", "csv", source, "-o", f"csv-on-{name}.csv"],
            ["init", source, "--target", "team"],
            ["check", source, "--json"],
            ["evaluate", name, source, "--by", "plan"],
            ["drift", name, source, "--strict", "-o", f"{name}.html"],
            ["compare", "csv", name, "--on", source],
        ):
            code, out, notices = command(*arguments, *query)
            assert code == 0, notices
            said += out + notices
        outputs += [Path(f"{start}{name}.csv").read_text() for start in ("", "csv-on-")]
    assert len(set(outputs)) == 1 and outputs[0].count("\n") == 151
    written = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert PASSWORD not in said and PASSWORD.encode() not in written and "analyst@127.0.0.1" in said
    assert (
        "ORDER BY" in Path("pg/config.yaml").read_text()
        and "ORDER" not in Path("pg/model/model.json").read_text()
    )
    code, _, notices = command(
        "train", url, *TRAINING, "--out", "pg", "--query", "SELECT * FROM tickets LIMIT 99"
    )
    assert code == 2 and "has other content" in notices


def test_postgresql_keeps_its_types(url):
    values = {
        "true": True,
        "7::bigint": 7,
        "1.1::real": 1.1,
        "1.234::numeric": 1.234,
        "1234567890123456789::numeric": 1234567890123456789,
        "123456789012345678901234::numeric": "123456789012345678901234",
        "'2024-03-01'::date": datetime.date(2024, 3, 1),
        "'infinity'::date": "infinity",
        "'2024-03-01 10:30'::timestamp": datetime.datetime(2024, 3, 1, 10, 30),
        "'90 minutes'::interval": datetime.timedelta(minutes=90),
        "ARRAY[1.5, 2]::float[]": [1.5, 2.0],
        "'[{\"a\": 1}]'::jsonb": '[{"a": 1}]',
        "'ab'::bytea": b"ab",
        "NULL::int": None,
    }
    (row,) = read(url, f"SELECT {', '.join(values)}").to_pylist()
    assert [(value, type(value)) for value in row.values()] == [(v, type(v)) for v in values.values()]


def test_a_sqlite_column_gets_one_type_over_all_its_batches(file, monkeypatch):
    monkeypatch.setattr(sql, "FETCHED_ROWS", 10)
    monkeypatch.setattr(sql, "CHUNK_ROWS", 20)
    late = ", ".join(
        f"CASE WHEN id < 140 THEN {a} ELSE {b} END" for a, b in [(1, 1.5), (1, "'n/a'"), ("NULL", 2)]
    )
    rows = read(file, f"SELECT {late} FROM tickets")
    assert rows.schema.types == [pa.float64(), pa.string(), pa.int64()] and rows.column(0).num_chunks == 8
    assert [[*row.values()] for row in rows.take([0, 149]).to_pylist()] == [[1, "1", None], [1.5, "n/a", 2]]


def test_only_a_database_of_several_tables_needs_a_query(url, file):
    Path("shop.gz").write_bytes(gzip.compress(Path(file).read_bytes()))
    assert len(read(file)) == len(read("shop.gz")) == len(read(url.replace(":", "+psycopg2:", 1))) == 150
    with contextlib.closing(sqlite3.connect(file)) as connection:
        connection.execute("CREATE TABLE plans (name)")
    with pytest.raises(PacelineError, match=r'tables "plans", "tickets".*--query'):
        read(file)


@pytest.mark.parametrize(
    "query",
    [
        "SELEC 1",
        "SELECT nothing_here FROM tickets",
        "DELETE FROM tickets",
        "DELETE FROM tickets RETURNING id",
        "WITH gone AS (DELETE FROM tickets RETURNING id) SELECT * FROM gone",
        "SELECT 1; COMMIT; DELETE FROM tickets",
        "VACUUM INTO 'copy.db'",
    ],
)
def test_a_bad_query_or_one_that_writes_is_refused(url, file, query):
    for source in (file, url):
        with pytest.raises(PacelineError, match="Fix --query, which must be one SELECT"):
            read(source, query)
        assert len(read(source)) == 150
    assert [path.name for path in Path().iterdir()] == [file]


@pytest.mark.parametrize(
    ("password", "said"),
    [
        ("wr0ng-w0rd", "password authentication failed"),
        *((f"wr0ng{mark}w0rd", "percent-encoded") for mark in ("@", "/", "%", " ")),
    ],
)
def test_a_wrong_password_is_not_shown(url, file, command, password, said):
    code, out, notices = command("train", url.replace(PASSWORD, password), "--target", "team")
    assert code == 2 and said in notices and "wr0ng" not in out + notices and "w0rd" not in out + notices
    assert not Path("runs").exists()


def test_a_password_among_the_parameters_is_not_shown(url):
    other = url.replace(f":{PASSWORD}", "") + f"?password={PASSWORD}&sslmode=disable"
    assert (
        len(read(other)) == 150
        and storage.redact(other) == url.replace(f":{PASSWORD}", "") + "?sslmode=disable"
    )


def test_a_dropped_connection_leaves_the_earlier_output(url, file, command):
    assert command("train", file, *TRAINING, "--out", "run")[0] == 0
    Path("out.csv").write_text("earlier")
    dropped = (
        "SELECT tickets.*, CASE WHEN n = 9 THEN pg_terminate_backend(pg_backend_pid()) END "
        "FROM generate_series(1, 10) n, LATERAL (SELECT * FROM tickets WHERE n > 0 OFFSET 0) tickets"
    )
    code, _, notices = command("predict", "run", url, "--query", dropped, "-o", "out.csv")
    assert code == 2 and "the result was cut off" in notices and Path("out.csv").read_text() == "earlier"
    code, _, notices = command("predict", "run", file, "-o", file)
    assert code == 2 and len(read(file)) == 150
