"""Reads a text file as UTF-8, whatever encoding it was saved in."""

import codecs
import io
import re
from collections.abc import Iterator

import numpy as np

from paceline import notices
from paceline.charsets import describe_encoding, guess_encoding, is_utf8
from paceline.data.read.files import File
from paceline.data.read.limits import CHUNK_BYTES, MAX_ROW_BYTES, SAMPLE_BYTES, row_too_long
from paceline.data.read.table import ReadRequest
from paceline.errors import PacelineError
from paceline.storage import FileError

# Bytes that did not decode, the hole that a failed copy leaves, or UTF-16 appended to another encoding.
UNDECODED = re.compile("[\udc80-\udcff]|\0{256}|(?:[^\0]\0){4}")
_SURROGATE = re.compile("[\udc80-\udcff]")
_BOM_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")
_CONTROL_BYTES = bytes(set(range(32)) - set(b"\t\n\r\f\v\x01\x1a\x1b\x1e\x1f"))
_KNOWN_BINARY = {
    rb"%PDF-": "a PDF file. Extract its text first",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image. Name a folder of images, or a table that lists them",
    rb"SQLite format 3": "an SQLite database. Export a table from it as CSV or Parquet",
    rb"\x80[\x02-\x05]": "a pickle, which could run code when read. Save the table as Parquet or CSV",
    rb"\x89HDF": "an HDF5 file. Save its arrays as .npz",
    rb"7z\xbc\xaf|Rar!|(?s:.{257})ustar": "an archive of a kind that is not read. Unpack it first",
}


class TextFile:
    """Reads a file's text. The encoding stays undecided until the first bytes that are not ASCII."""

    def __init__(self, file: File, request: ReadRequest, *, quiet: bool = False) -> None:
        self.file = file
        self.name = file.name
        self.encoding = request.options.encoding
        self._guesses = request.encodings
        self._warned = quiet or self.encoding is not None
        start = file.head(4096)
        for magic, kind in _KNOWN_BINARY.items():
            if re.match(magic, start):
                raise FileError(self.name, f"this is not text or a table, but {kind}.")
        # One setting has to serve files that were saved differently, and some name their own encoding.
        configured = self.encoding and _look_up_codec(self.encoding).name
        if configured and not start[:1].isascii() and (detected := guess_encoding(start)) in _BOM_ENCODINGS:
            self.encoding = detected.removesuffix("-sig")
        if _looks_binary(start):  # as UTF-16 does
            self.encoding = self.encoding or self._guess_encoding(file.head(SAMPLE_BYTES))
            if not _look_up_codec(self.encoding).name.startswith(("utf-16", "utf-32")):
                raise FileError(
                    self.name,
                    "this is a binary file of no known kind. "
                    "Paceline reads text, CSV, JSON, Parquet, Arrow, Excel, .npz and TFRecord files.",
                )

    def blocks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        """Yield the text in UTF-8, cut anywhere. Bytes that are invalid in its encoding stay invalid."""
        decoder = None
        first = True
        with self.file.open() as stream:
            while block := stream.read(size):
                if self.encoding is None and not block.isascii():
                    block += stream.read(SAMPLE_BYTES)  # the first such byte may be the block's last
                    self._detect_encoding(block)
                if self.encoding is not None and self.encoding != "utf-8":
                    decoder = decoder or _look_up_codec(self.encoding).incrementaldecoder("surrogateescape")
                    block = self._transcode(decoder, block)
                if first and not block[:1].isascii():
                    block = decode_lossless(block, "utf-8-sig").encode("utf-8", "surrogateescape")
                yield block
                first = False
            if decoder and (rest := self._transcode(decoder, b"")):
                yield rest

    def whole_lines(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        """Yield the text in UTF-8, in blocks that are cut at line ends."""
        rest = bytearray()
        for block in self.blocks(size):
            if len(rest) + len(block.partition(b"\n")[0]) > MAX_ROW_BYTES:
                raise row_too_long(self.name)
            if cut := last_line_end(block):
                yield bytes(rest) + block[:cut]
                rest.clear()
            rest += block[cut:]
        if rest := rest.rstrip(b"\x1a"):  # DOS's mark for the end of a file
            yield bytes(rest)

    def pieces(self, size: int = CHUNK_BYTES) -> Iterator[str]:
        """Yield the text as strings, with "\\n" for every kind of line end."""
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8")("surrogateescape"), True)
        yield from map(decoder.decode, self.blocks(size))
        yield decoder.decode(b"", final=True)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield the number and the text of each line that is not blank."""
        number = 0
        for block in self.whole_lines():
            for raw in block.splitlines():
                number += 1
                if (line := decode_lossless(raw, "utf-8-sig")).strip():  # any line may have begun a file
                    yield number, line

    def sample_after(self, skip: int) -> str:
        """Return enough whole lines, after the first `skip`, to detect the file's format."""
        sample = b""
        for block in self.whole_lines(SAMPLE_BYTES):
            if skip:
                lines = block.splitlines(keepends=True)
                block, skip = b"".join(lines[skip:]), max(skip - len(lines), 0)
            sample += block
            has_enough_lines = len(sample) >= SAMPLE_BYTES // 2 and count_lines(sample) > 30
            if has_enough_lines or len(sample) > 2 * CHUNK_BYTES:
                break
        return decode_lossless(sample)

    def describe_damage(self) -> str:
        """Return the reason to report for a row that `is_damaged`."""
        encoding = self.encoding or "utf-8"
        return f"it holds bytes that are not {encoding} text, so the file is damaged or mixes encodings"

    def describe(self, format_name: str, *details: str) -> str:
        """Return a description of the file: its format, compression, encoding and any details."""
        parts = [format_name, self.file.compression(), self.encoding or "utf-8", *details]
        return ", ".join(filter(None, parts))

    def _detect_encoding(self, block: bytes) -> None:
        """Set the encoding from the first block that has non-ASCII bytes."""
        # chardet judges by the start of a sample, so that is where the bytes beyond ASCII have to be.
        start = max(int(np.argmax(np.frombuffer(block, np.uint8) > 127)) - 256, 0)
        sample = block[start : start + SAMPLE_BYTES]
        is_valid = is_utf8(sample, whole=len(sample) < SAMPLE_BYTES)
        self.encoding = "utf-8" if is_valid else self._guess_encoding(sample)

    def _guess_encoding(self, sample: bytes) -> str:
        """Return the encoding recorded for this file, or else guess one and record it."""
        key = self.file.digest.hex()
        if key not in self._guesses:
            self._guesses[key] = guess_encoding(sample).removesuffix("-sig")
        return self._guesses[key]

    def _transcode(self, decoder: codecs.IncrementalDecoder, block: bytes) -> bytes:
        """Convert a block to UTF-8, warning once if the encoding is a guess. An empty block is the last."""
        try:
            text = decoder.decode(block, final=not block)
            content = text.encode("utf-8", "surrogateescape")
        except UnicodeError:
            cause = f"it is truncated, or is not {self.encoding} text."
            raise FileError(self.name, f"{cause} Copy it again, or set data.read.encoding.") from None
        if not self._warned:
            self._warned = True
            notices.warn(
                f"{self.name}: not UTF-8, so it was {describe_encoding(self.encoding or '', text)}. "
                "If that is wrong, set data.read.encoding."
            )
        return content


def _look_up_codec(encoding: str) -> codecs.CodecInfo:
    try:
        "a".encode(encoding)  # some codecs, such as hex, are not for text
    except (LookupError, ValueError):
        raise PacelineError(
            f'data.read.encoding: "{encoding}" is not a known encoding. Try utf-8, cp1252, gbk or shift_jis.'
        ) from None
    return codecs.lookup(encoding)


def _looks_binary(start: bytes) -> bool:
    """Return whether the start of a file has too many control characters to be text."""
    start = re.sub(rb"(?<=\w)\0+(?=[\t\r\n,;|\"])", b"", start)  # the padding of fixed-width fields
    return len(start) - len(start.translate(None, _CONTROL_BYTES)) > max(1, 0.02 * len(start))


def is_damaged(text: str) -> bool:
    """Return whether text holds undecodable bytes, a long run of NULs, or embedded UTF-16."""
    return bool(UNDECODED.search(text) if "\0" in text else not text.isascii() and _SURROGATE.search(text))


def decode_lossless(content: bytes, encoding: str = "utf-8") -> str:
    """Decode bytes, keeping invalid ones as surrogates so that `is_damaged` can find them."""
    return content.decode(encoding, "surrogateescape")


def last_line_end(block: bytes, stop: int | None = None) -> int:
    """Return where the last whole line ends, or 0. A final CR does not count, as its LF may follow."""
    stop = len(block) if stop is None else stop
    feed = block.rfind(b"\n", 0, stop)
    return max(feed, block.rfind(b"\r", feed + 1, max(stop - 1, 0))) + 1


def count_lines(block: bytes) -> int:
    """Return the number of line ends, whether LF, CR or CRLF."""
    codes = np.frombuffer(block, np.uint8)
    feeds = codes == 10
    if b"\r" not in block:
        return int(np.count_nonzero(feeds))
    returns = codes == 13
    return int(np.count_nonzero(feeds | returns) - np.count_nonzero(returns[:-1] & feeds[1:]))
