import csv
import hashlib

import pytest

from paceline.config.data import ReadOptions
from paceline.data.read import open_corpus, open_table
from paceline.errors import PacelineError

TEXTS = {
    "cp1252": ["Très bien, “déjà” vu – 5 €", "Größe und ação"],
    "cp1250": ["Příliš žluťoučký kůň úpěl ďábelské ódy", "Děkuji, všechno bylo v pořádku"],
    "gbk": ["这个菜很好吃，我们下次还要来。", "送得太慢了，等了一个小时也没有到。"],
    "big5": ["這個菜很好吃，我們下次還要來。", "送得太慢了，等了一個小時也沒有到。"],
    "shift_jis": ["この料理はとてもおいしかったです。", "配達がおそくて、ピザがさめていました。"],
    "euc_kr": ["이 음식은 정말 맛이 있습니다", "배달이 너무 늦어서 다시는 시키지 않을 것입니다"],
    "cp1251": ["Это очень вкусная еда и быстрая доставка", "Больше не стану заказывать в этом месте"],
}


def table(texts):
    return "text\tlabel\n" + "".join(f"{text}\t{i}\n" for i, text in enumerate(texts))


@pytest.mark.parametrize("encoding", TEXTS)
def test_legacy_encoding_is_read_right_with_a_notice(encoding, save, cells_of, caplog):
    rows = cells_of(save(table(TEXTS[encoding]).encode(encoding)))
    assert [row[0] for row in rows[1:]] == TEXTS[encoding]
    assert "data.read.encoding" in caplog.text


def test_the_notice_shows_words_as_they_were_read(save, cells_of, caplog):
    cells_of(save(table(TEXTS["cp1250"]).encode("cp1250")))
    assert 'read as cp1250 ("Příliš žluťoučký kůň' in caplog.text and len(caplog.records) == 1


@pytest.mark.parametrize("encoding", ["gbk", "mac_roman", "cp850", "utf-16-le"])
def test_a_stated_encoding_needs_no_guess(encoding, save, cells_of, caplog):
    rows = cells_of(save(table(["café", "très"]).encode(encoding)), encoding=encoding)
    assert [row[0] for row in rows] == ["text", "café", "très"] and not caplog.text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_marked_file_overrules_the_setting(encoding, save, cells_of):
    rows = cells_of(save(table(TEXTS["gbk"] * 99).encode(encoding)), encoding="cp1252")
    assert [row[0] for row in rows] == ["text", *TEXTS["gbk"] * 99]


@pytest.mark.parametrize("content", ["text,n\nété,1\n", '{"text": "été", "n": 1}\n'])
def test_marked_files_that_were_joined_read_as_one(content, save, cells_of):
    assert cells_of(save(content.encode("utf-8-sig") * 2)) == [["text", "n"], ["été", "1"], ["été", "1"]]


LATE = table(["plain words " * 10] * 9_000 + TEXTS["cp1251"]).encode("cp1251")


def test_first_bytes_beyond_ascii_decide_however_late(save, cells_of):
    assert cells_of(save(LATE))[-1][0] == TEXTS["cp1251"][-1]


@pytest.mark.parametrize("opened", [open_table, open_corpus])
def test_recorded_encodings_follow_the_content_and_replace_the_guess(opened, save, cells_of, monkeypatch):
    recorded = opened(save(LATE), ReadOptions()).encodings()
    assert recorded == {hashlib.sha256(LATE).hexdigest(): "cp1251"}
    monkeypatch.setattr("chardet.detect", lambda *_, **__: {"encoding": "koi8-r"})
    moved = opened(save(LATE, "moved.csv"), ReadOptions(), encodings=recorded)
    assert TEXTS["cp1251"][-1] in str(cells_of(moved)[-1] if opened is open_table else [*moved.blocks()][-1])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_utf8_is_read_without_a_guess(encoding, save, cells_of, monkeypatch):
    monkeypatch.delattr("chardet.detect")
    assert cells_of(save(table(TEXTS["gbk"] * 4_000).encode(encoding)))[0] == ["text", "label"]


def test_broken_bytes_in_utf8_are_reported_by_line(save, cells_of):
    with pytest.raises(PacelineError, match=r":4: it holds bytes that are not utf-8"):
        cells_of(save(table(["déjà", "très"]).encode() + b"caf\xe9\t2\n"), encoding="utf-8")


def test_unknown_encoding_is_named(save, cells_of):
    with pytest.raises(PacelineError, match="not a known encoding"):
        cells_of(save("a,b\n1,2\n"), encoding="utf-9")


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("../faults/encoding-czech/data.csv", "cp1250"),
        ("../faults/encoding-big5-names/data.csv", "big5"),
        ("as-published/waimai_10k.csv", "utf-8"),
        ("as-published/spam.csv", "cp1252"),
    ],
)
def test_real_files_give_the_cells_of_their_known_encoding(name, encoding, shared_data, cells_of):
    path = shared_data / name
    if not path.exists():
        pytest.skip(f"{name} is not among the data")
    with path.open(encoding=encoding, newline="") as file:
        header, *rows = csv.reader(file)
    width = len([cell for cell in header if cell])
    pairs = zip(cells_of(str(path))[1:], rows, strict=True)
    # Paceline joins the cells that spill beyond the last named column, so those rows are left out.
    assert all(read == known[:width] for read, known in pairs if not any(known[width:]))
