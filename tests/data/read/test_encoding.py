import pytest

from paceline.errors import PacelineError

TEXTS = {
    "cp1252": ["Très bien, “déjà” vu – 5 €", "Größe und ação"],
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


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("gbk", ["男", "女"]),
        ("gbk", ["Order 北京 today", "see 上海"]),
        ("shift_jis", ["東京", "大阪"]),
        ("shift_jis", ["テスト", "ok"]),
        ("cp1250", ["Zażółć gęślą jaźń", "było miło"]),
        ("cp1253", ["καλημέρα", "κόσμε"]),
        ("mac_roman", ["café très", "bien sûr"]),
        ("cp850", ["café très", "Größe"]),
    ],
)
def test_doubtful_encoding_is_refused_until_stated(encoding, texts, save, cells_of):
    path = save(table(texts).encode(encoding))
    with pytest.raises(PacelineError, match=r"data\.read\.encoding"):
        cells_of(path)
    assert [row[0] for row in cells_of(path, encoding=encoding)[1:]] == texts


def test_first_accent_far_into_the_file_decides(save, cells_of):
    rows = cells_of(save(table(["plain words " * 10] * 3_000 + ["café"]).encode("cp1252")))
    assert rows[-1][0] == "café"


def test_broken_bytes_in_utf8_are_reported_by_line(save, cells_of):
    with pytest.raises(PacelineError, match=r":4: it holds bytes that are not utf-8"):
        cells_of(save(table(["déjà", "très"]).encode() + b"caf\xe9\t2\n"))


def test_unknown_encoding_is_named(save, cells_of):
    with pytest.raises(PacelineError, match="not a known encoding"):
        cells_of(save("a,b\n1,2\n"), encoding="utf-9")
