"""Reads running text from one or more files."""

import os
from collections.abc import Iterator, Mapping

from paceline import notices
from paceline.config.data import ReadOptions
from paceline.data.read.decoding import UNDECODED, TextFile, is_damaged
from paceline.data.read.files import IMAGE_SUFFIXES, EmptyFile, File, find_files, fingerprint, source_name
from paceline.data.read.formats import format_of
from paceline.data.read.table import ReadRequest
from paceline.errors import PacelineError, pluralize, quote_all

_BLOCK_BYTES = 1 << 20


class Corpus:
    """Reads text in blocks. Each call of `blocks` reads the files again."""

    def __init__(self, name: str, texts: list[TextFile], encodings: Mapping[str, str]) -> None:
        self.name = name
        self._texts, self._encodings = texts, encodings
        # Text compresses to about a third.
        self.size = sum(text.file.size() * (3 if text.file.compression() else 1) for text in texts)
        self.description = texts[0].describe("text") + (f"; {len(texts):,} files" if len(texts) > 1 else "")

    def fingerprint(self) -> str:
        return fingerprint([text.file for text in self._texts])

    def encodings(self) -> dict[str, str]:
        """Return the guessed encodings by each file's SHA-256, reading up to its first non-ASCII bytes."""
        for text in self._texts:
            any(text.encoding for _ in text.blocks(_BLOCK_BYTES))
        return dict(self._encodings)

    def blocks(self) -> Iterator[str]:
        """Yield about a megabyte at a time, cut at line ends, or at a space if a line is far longer."""
        pending = ""
        for text in self._texts:
            for decoded_block in _read_validated(text):
                pending += decoded_block
                if len(pending) >= _BLOCK_BYTES // 2:
                    cut = pending.rfind("\n") + 1
                    if not cut and len(pending) > 8 * _BLOCK_BYTES:
                        cut = pending.rfind(" ") + 1 or len(pending)
                    if cut:
                        yield pending[:cut]
                        pending = pending[cut:]
            if len(self._texts) > 1 and pending and not pending.endswith("\n"):
                pending += "\n"
        if pending:
            yield pending


def open_corpus(source: str, options: ReadOptions, *, encodings: Mapping[str, str] | None = None) -> Corpus:
    """Open the text files of a source as one corpus, skipping any images in a folder."""
    request = ReadRequest(options, encodings=dict(encodings or {}))
    source = os.fspath(source)
    name = source_name(source)
    files, _ = find_files(source)
    if files[0].path and (images := [file.path for file in files if file.suffix in IMAGE_SUFFIXES]):
        notices.inform(f"{name}: passed over {pluralize(len(images), 'image')}: {quote_all(images, 3)}.")
        files = [file for file in files if file.suffix not in IMAGE_SUFFIXES]
    texts = [_open_text_file(file, request) for file in files]
    if not any(block.strip() for text in texts for block in text.blocks(_BLOCK_BYTES)):
        raise EmptyFile(f"{name}: it is empty. Check that the text was saved or copied in full.")
    return Corpus(name, texts, request.encodings)


def _open_text_file(file: File, request: ReadRequest) -> TextFile:
    if (format := format_of(file)) != "text":
        raise PacelineError(
            f"{file.name}: this is a table ({format}), not running text. Save its text as a text file."
        )
    return TextFile(file, request)


def _read_validated(text: TextFile) -> Iterator[str]:
    """Yield a file's text in blocks, raising an error with the line number at any undecodable bytes."""
    line = 1
    for decoded_block in text.pieces(_BLOCK_BYTES):
        if is_damaged(decoded_block) and (match := UNDECODED.search(decoded_block)):
            line += decoded_block.count("\n", 0, match.start())
            raise PacelineError(
                f"{text.name}:{line}: {text.describe_damage()}. Fix the line, or set data.read.encoding."
            )
        line += decoded_block.count("\n")
        yield decoded_block
