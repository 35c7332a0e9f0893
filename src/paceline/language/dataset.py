"""The corpora that a config names."""

import functools
from dataclasses import dataclass

from paceline.config.data import Data
from paceline.config.schema import Config
from paceline.config.user_config import Stated, dotted
from paceline.data.read import Corpus, open_corpus
from paceline.errors import PacelineError
from paceline.run import sources
from paceline.run.family import Inspection
from paceline.run.saved import SavedModel

_FOR_ROWS = [
    *(("data", name) for name in ("folds", "time", "group", "weight", "exclude")),
    ("blend", "members"),
]


@dataclass(frozen=True)
class TextDataset:
    stated: Stated
    data: Data
    corpora: dict[str, Corpus]

    @functools.cached_property
    def start(self) -> SavedModel | None:
        return sources.read_start(self.stated, "language")

    @functools.cached_property
    def fingerprints(self) -> dict[str, str]:
        return {split: corpus.fingerprint() for split, corpus in self.corpora.items()}

    def contents(self, config: Config) -> dict[str, str]:
        own = {f"data.{split}": fingerprint for split, fingerprint in self.fingerprints.items()}
        return own | sources.side_hashes(self.stated, self.start)

    def encodings(self) -> dict[str, str]:
        return {file: own for corpus in self.corpora.values() for file, own in corpus.encodings().items()}

    def warnings(self, config: Config) -> list[str]:
        return []

    def inspect(self) -> Inspection:
        corpus, counts = self.corpora["train"], dict.fromkeys(("lines", "words", "characters"), 0)
        for block in corpus.blocks():
            counts["lines"] += block.count("\n") + (not block.endswith("\n"))
            counts["words"] += len(block.split())
            counts["characters"] += len(block)
        return {"source": corpus.name, "description": corpus.description, **counts}


def open_dataset(given: Stated) -> TextDataset:
    stated = sources.with_split_files(given)
    data = sources.data_settings(stated)
    for section in ("inputs", "heads"):
        if stated.get(section):
            raise PacelineError(
                f"{stated.place((section,))}: a language model has no {section}, "
                "since it predicts its own text. Leave out one or the other."
            )
    for key in _FOR_ROWS:
        if stated.get(*key) not in (None, [], ["network"]):
            raise PacelineError(
                f'{stated.place(key)}: "{dotted(key)}" is for rows, and a language model reads running text. '
                "Leave it out."
            )
    if stated.frames:
        raise PacelineError("data: a language model reads text files, not a table. Write the text to one.")
    opened = functools.partial(open_corpus, options=data.read, encodings=stated.encodings)
    return TextDataset(
        stated, data, {split: opened(own) for split, own in sources.split_sources(stated).items()}
    )
