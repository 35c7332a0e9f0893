import gzip

import pytest

from paceline.config.data import ReadOptions
from paceline.data.read import open_table
from paceline.errors import PacelineError
from tests.records import record


def test_features_have_one_type_across_shards(save, tmp_path):
    save(record(n=[1], x=[0.5], word=["é".encode()], raw=[b"ab"]), "a-0")
    save(gzip.compress(record(n=[], x=[1.0, 2.0], raw=[b"\0\1"])), "a-1")
    table = open_table(f"{tmp_path}/a-*", ReadOptions())
    assert [row for chunk in table.chunks() for row in chunk.rows.to_pylist()] == [
        {"n": 1, "raw": b"ab", "word": "é", "x": [0.5]},
        {"n": None, "raw": b"\0\1", "word": None, "x": [1.0, 2.0]},
    ]


def test_any_flipped_byte_names_its_record(save, cells_of):
    one = record(n=[1])
    for position in range(2 * len(one)):
        content = bytearray(one * 2)
        content[position] ^= 1
        with pytest.raises(PacelineError, match=f"a.tfrecord, record {position // len(one) + 1}: .*checksum"):
            cells_of(save(content, "a.tfrecord"))


def test_truncated_file_names_its_record(save, cells_of):
    with pytest.raises(PacelineError, match="record 2: the file is truncated"):
        cells_of(save((record(n=[1]) * 2)[:-3]))


@pytest.mark.parametrize(
    ("name", "rows"),
    [("mnist*", 1000), ("penguin-train*", 234), ("penguin-eval*", 100), ("taxi*", 826), ("raccoon*", 40)],
)
def test_files_written_by_tensorflow(name, rows, shared_data):
    assert sum(map(len, open_table(shared_data / "tfrecord" / name, ReadOptions()).chunks())) == rows
