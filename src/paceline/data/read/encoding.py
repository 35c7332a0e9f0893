"""Which encoding some bytes are in. A wrong guess garbles text in silence, so doubt is an error."""

import codecs
import re

from paceline.errors import PacelineError, shorten

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_KANA = "".join(map(chr, range(0x3041, 0x30FD)))
_HANZI = "的一是不了在人有我他中上大和地到以要就出可也你生能而子那得下自之年作好很太，。！"
# For each encoding, the commonest characters of its language and their least share of real text.
_COMMON = {
    "gb18030": (_HANZI + "这个们来为国说时会对过发后里没", 0.15),
    "cp950": (_HANZI + "這個們來為國說時會對過發後裡沒", 0.15),
    "cp932": (_KANA, 0.3),
    "euc_jp": (_KANA, 0.3),
    "cp949": ("이다는의에을를하가고지한로기서은도사리어자나대있수아시인그것요니습정해게만", 0.2),
    "cp1251": ("оеаинтс", 0.42),
    "koi8_r": ("оеаинтс", 0.42),
}
_OTHERS = ("gb18030", "cp932", "cp1251", "cp1250", "mac_roman", "cp850")
_HIGH = re.compile(rb"[\x80-\xff]")
_FOREIGN_WORD = re.compile(
    rb"(?<![A-Za-z\x80-\xff])[\x80-\xff]{3,}(?![A-Za-z\x80-\xff])|[\x80-\xff]{5,}"
    rb"|(?<![^\r\n\t,;|\"])[\x80-\xff]{2}(?![^\r\n\t,;|\"])"  # a cell of one Chinese character
)
# What another single-byte encoding looks like as cp1252: a symbol or a capital in the middle of a word.
_ODD = re.compile(
    r"(?<=[A-Za-z])[\x81\x8d\x8f\x90\x9d‚ƒ„†‡ˆ‰‹›˜¡¢£¤¥¦§¨©ª«¬¯±³µ¶¸¹»¼½¾¿×÷](?=[A-Za-z])"
    r"|(?<=[a-z])[ŽŠŒŸÀ-Þ](?![^\x00-\x7f])|(?<=[a-z])[\x81\x8d\x8f\x90\x9d‚ƒˆ](?![^\x00-\x7f])|ƒ[@-~]"
)


def marked_encoding(start: bytes) -> str | None:
    """The encoding that a byte-order mark states, or that the zero bytes of unmarked UTF-16 betray."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    start = start[: min(len(start), 4096) // 2 * 2]
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(1, 4 * min(even, odd)):
        encoding = "utf-16-le" if odd > even else "utf-16-be"
        text = start.decode(encoding, "replace")[:-1]
        if ("\n" in text or "\r" in text or text.isascii()) and re.sub(r"\s", "", text).isprintable():
            return encoding
    return None


def unmarked_encoding(sample: bytes, name: str) -> str:
    """The encoding of a sample that is not plain ASCII."""
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(sample, final=len(sample) < 4096)
    broken = text.count("\ufffd") - sample.count("\ufffd".encode())
    whole = len(text) - len(text.encode("ascii", "ignore")) - broken
    if not broken or whole >= broken:
        return "utf-8"  # any broken bytes are reported with their lines
    first = _HIGH.search(sample)
    start = max(sample.rfind(b"\n", 0, first.start() if first else 0), 0)
    sample = sample[start : start + (1 << 20)]
    if _looks_western(sample):
        return "cp1252"
    fits = {encoding: _fit(sample, encoding) for encoding in _COMMON}
    best = max(fits, key=fits.__getitem__)
    if fits[best] >= 1:
        return best
    raise PacelineError(
        f"{name}: it is not UTF-8, and its encoding cannot be told for sure. {_previews(sample)} "
        "Set data.read.encoding, or save the file as UTF-8."
    )


def decoder_for(encoding: str) -> codecs.IncrementalDecoder:
    """A decoder that keeps undecodable bytes as surrogates, so that their rows can be reported."""
    try:
        b"".decode(encoding) or "a".encode(encoding)
        name = codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise PacelineError(
            f'data.read.encoding: "{encoding}" is not a known encoding. Try utf-8, cp1252, gbk or shift_jis.'
        ) from None
    return codecs.getincrementaldecoder(name)("paceline-latin" if name == "cp1252" else "surrogateescape")


def _as_latin(error: UnicodeError) -> tuple[str, int]:
    """Windows reads the five bytes that cp1252 leaves undefined as Latin-1 does."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("latin-1"), error.end


codecs.register_error("paceline-latin", _as_latin)


def _looks_western(sample: bytes) -> bool:
    """Western text has accents among plain letters, where other scripts have whole words of high bytes."""
    high = len(sample) - len(sample.decode("ascii", "ignore"))
    foreign = sum(
        len(word)
        for word in _FOREIGN_WORD.findall(sample)
        if len(set(word) - set(b"\xa0\x85\x93\x94\x97")) > 1
    )
    odd = len(_ODD.findall(sample.decode("cp1252", "paceline-latin")))
    return foreign < 0.4 * high and odd < 0.15 * high and foreign + 2 * odd < 0.5 * high


def _fit(sample: bytes, encoding: str) -> float:
    """1 or more if the sample reads as real text in this encoding."""
    text = codecs.getincrementaldecoder(encoding)("replace").decode(sample[: 1 << 16])
    letters = re.sub(r"[\x00-\x7f]+", "", text)
    if len(set(letters)) < 15 or letters.count("\ufffd") > 0.001 * len(letters):
        return 0.0
    common, share = _COMMON[encoding]
    found = [letter for letter in letters if letter in common]
    fit = len(found) / len(letters) / share if len(set(found)) >= 5 else 0.0
    # Chinese encodings hold kana at the same bytes as EUC-JP; single-byte ones fit anything a little.
    return min(fit, 1.0) if encoding in ("cp1251", "koi8_r") else fit


def _previews(sample: bytes) -> str:
    found = re.search(rb"[A-Za-z]{0,10}[\x80-\xff][^\r\n,;\t]{0,23}", sample)
    words = found[0] if found else b""
    readings = {
        encoding: codecs.getincrementaldecoder(encoding)("replace").decode(words)
        for encoding in ("cp1252", *_OTHERS)
    }
    shown = [
        f'{encoding} gives "{shorten(text, 24)}"'
        for encoding, text in readings.items()
        if "\ufffd" not in text
    ]
    return "For its first words beyond ASCII, " + ", ".join(shown) + "."
