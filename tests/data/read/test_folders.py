import gzip

import pytest

from paceline.config.data import ReadOptions
from paceline.data.read import find_splits, open_corpus, open_table
from paceline.errors import PacelineError


def test_folder_per_class_of_texts(save, cells_of, tmp_path):
    save("Good\r\nfilm\r\n", "pos/1.txt")
    save("Très mal".encode("cp1252"), "neg/2.txt")
    save(b"\0\0\0\1Bud1", "neg/.DS_Store")
    save("About this data", "README")
    assert cells_of(tmp_path) == [["label", "text"], ["neg", "Très mal"], ["pos", "Good\nfilm"]]


def test_folder_per_class_of_pictures(save, cells_of, tmp_path):
    for name in ("all/cat/1.JPG", "all/train/2.png", "all/cat/Thumbs.db", "all/cat/notes.txt"):
        save("x", name)
    assert cells_of(tmp_path / "all") == [["label", "image"], ["cat", "cat/1.JPG"], ["train", "train/2.png"]]
    assert cells_of(tmp_path)[1] == ["cat", "all/cat/1.JPG"]
    assert cells_of(tmp_path / "all/train") == [["image"], ["2.png"]]
    assert find_splits(str(tmp_path / "all")) is None


def test_moving_a_file_to_another_class_changes_the_fingerprint(save, tmp_path):
    for name in ("a/1.png", "a/2.png", "b/3.png"):
        save(name[2], name)
    before = open_table(tmp_path, ReadOptions()).fingerprint()
    (tmp_path / "a/2.png").rename(tmp_path / "b/2.png")
    assert open_table(tmp_path, ReadOptions()).fingerprint() != before


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (
            ["ptb.train.txt", "ptb.valid.txt", "latest.txt"],
            {"train": "ptb.train.txt", "valid": "ptb.valid.txt"},
        ),
        (
            ["train/a/1.png", "val/a/1.png", "test/a/1.png"],
            {"train": "train", "valid": "val", "test": "test"},
        ),
        (["train.csv", "train/1.png", "Test.csv"], {"train": "train.csv", "test": "Test.csv"}),
        (["data/train-0-of-2.parquet", "data/train-1-of-2.parquet"], {"train": "data/train-*.parquet"}),
        (["a.csv", "b.csv"], None),
    ],
)
def test_splits_are_found_by_name(names, splits, save, tmp_path):
    for name in names:
        save("x", name)
    assert find_splits(str(tmp_path)) == (splits and {k: f"{tmp_path}/{v}" for k, v in splits.items()})


def test_two_candidates_for_a_split_are_refused(save, tmp_path):
    save("x", "train_old.csv")
    save("x", "train_new.csv")
    with pytest.raises(PacelineError, match="could each be the train data"):
        find_splits(str(tmp_path))


def test_corpus_joins_files_in_any_encoding(save, tmp_path):
    save("one\r\ntwo".encode("utf-16"), "a.txt")
    save(gzip.compress("café\rend\r".encode("cp1252")), "b.txt.gz")
    assert "".join(open_corpus(str(tmp_path), ReadOptions()).blocks()) == "one\ntwo\ncafé\nend\n"


def test_corpus_blocks_end_at_line_ends(save):
    blocks = list(open_corpus(save("é line\r\n" * 300_000 + "end"), ReadOptions()).blocks())
    assert "".join(blocks) == "é line\n" * 300_000 + "end"
    assert len(blocks) > 1
    assert all(block.endswith("\n") for block in blocks[:-1])


def test_damaged_corpus_is_reported_by_line(save):
    with pytest.raises(PacelineError, match=r":3: "):
        list(open_corpus(save("déjà\nvu\n".encode() + b"\xff\n"), ReadOptions(encoding="utf-8")).blocks())
