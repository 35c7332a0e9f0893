"""Running text from one or more files."""

import os
from collections.abc import Iterator, Mapping

from paceline import notices
from paceline.config.reading import ReadOptions
from paceline.data.read.decoding import UNDECODED, TextFile, is_damaged
from paceline.data.read.files import PICTURE_SUFFIXES, EmptyFile, File, find_files, fingerprint, source_name
from paceline.data.read.formats import format_of
from paceline.data.read.table import Wanted
from paceline.errors import PacelineError, counted, quoted

_BLOCK = 1 << 20


class Corpus:
    """Text that is read in blocks. Each call of `blocks` reads the files again."""

    def __init__(self, name: str, texts: list[TextFile], encodings: Mapping[str, str]) -> None:
        self.name = name
        self._texts, self._encodings = texts, encodings
        # Text compresses to about a third.
        self.size = sum(text.file.size() * (3 if text.file.compression() else 1) for text in texts)
        self.description = texts[0].describe("text") + (f"; {len(texts):,} files" if len(texts) > 1 else "")

    def fingerprint(self) -> str:
        return fingerprint([text.file for text in self._texts])

    def encodings(self) -> dict[str, str]:
        """As a `Table` gives them. A file is read up to its first bytes beyond ASCII."""
        for text in self._texts:
            any(text.encoding for _ in text.blocks(_BLOCK))
        return dict(self._encodings)

    def blocks(self) -> Iterator[str]:
        """About a megabyte at a time, cut at line ends, or at a space where a line is many times longer."""
        pending = ""
        for text in self._texts:
            for piece in _checked(text):
                pending += piece
                if len(pending) >= _BLOCK // 2:
                    cut = pending.rfind("\n") + 1
                    if not cut and len(pending) > 8 * _BLOCK:
                        cut = pending.rfind(" ") + 1 or len(pending)
                    if cut:
                        yield pending[:cut]
                        pending = pending[cut:]
            if len(self._texts) > 1 and pending and not pending.endswith("\n"):
                pending += "\n"
        if pending:
            yield pending


def open_corpus(source: str, options: ReadOptions, *, encodings: Mapping[str, str] | None = None) -> Corpus:
    wanted = Wanted(options, encodings=dict(encodings or {}))
    source = os.fspath(source)
    name = source_name(source)
    files, _ = find_files(source)
    if files[0].path and (pictures := [file.path for file in files if file.suffix in PICTURE_SUFFIXES]):
        notices.inform(f"{name}: passed over {counted(len(pictures), 'picture')}: {quoted(pictures, 3)}.")
        files = [file for file in files if file.suffix not in PICTURE_SUFFIXES]
    texts = [_text_file(file, wanted) for file in files]
    if not any(block.strip() for text in texts for block in text.blocks(_BLOCK)):
        raise EmptyFile(f"{name}: it is empty. Check that the text was saved or copied in full.")
    return Corpus(name, texts, wanted.encodings)


def _text_file(file: File, wanted: Wanted) -> TextFile:
    if (format := format_of(file)) != "text":
        raise PacelineError(
            f"{file.name}: this is a table ({format}), not running text. Save its text as a text file."
        )
    return TextFile(file, wanted)


def _checked(text: TextFile) -> Iterator[str]:
    line = 1
    for piece in text.pieces(_BLOCK):
        if is_damaged(piece) and (found := UNDECODED.search(piece)):
            line += piece.count("\n", 0, found.start())
            raise PacelineError(
                f"{text.name}:{line}: {text.undecodable()}. Mend the line, or set data.read.encoding."
            )
        line += piece.count("\n")
        yield piece
