import os

import numpy as np
import pytest

from paceline.data import cache
from paceline.data.ragged import Ragged

LABELS = np.arange(1, 1000.0)


def zero_the_end(folder):
    with open(folder / "0.npy", "r+b") as file:
        file.seek(-1024, os.SEEK_END)
        file.write(bytes(1024))


DAMAGE = {
    "zeros": zero_the_end,
    "truncated": lambda folder: os.truncate(folder / "0.npy", 200),
    "absent": lambda folder: os.remove(folder / "1.npy"),
    "swapped": lambda folder: os.replace(folder / "2.npy", folder / "0.npy"),
    **{
        text: lambda folder, text=text: (folder / "index.json").write_text(text)
        for text in ("{}", "7", "[1, 2]", "")
    },
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path))

    def make():
        load.made += 1
        yield {"labels": LABELS, "words": Ragged.from_lists([[1], [2, 3]])}

    def load():
        return cache.load_or_compute("key", make)

    load.made = 0
    return load


@pytest.mark.parametrize("summed_bytes", [0, 1 << 20])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_made_again(load, tmp_path, monkeypatch, damage, summed_bytes):
    monkeypatch.setattr(cache, "_ALWAYS_SUMMED_BYTES", summed_bytes)
    load()
    DAMAGE[damage](tmp_path / "encoded/key")
    arrays = load()
    assert (arrays["labels"] == LABELS).all() and arrays["words"].values.tolist() == [1, 2, 3]
    assert load.made == 2


def test_a_large_file_is_read_only_if_it_was_touched(load, tmp_path, monkeypatch):
    load()
    summed, checksum = [], cache._checksum
    monkeypatch.setattr(cache, "_ALWAYS_SUMMED_BYTES", 0)
    monkeypatch.setattr(cache, "_checksum", lambda path: summed.append(path.name) or checksum(path))
    os.utime(tmp_path / "encoded/key/1.npy", (0, 0))
    load()
    assert (summed, load.made) == (["1.npy"], 1)
