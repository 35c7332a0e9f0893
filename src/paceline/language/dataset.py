"""Opening of the text corpora that a config names."""

import functools
from dataclasses import dataclass

from paceline.config.data import Data
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig, to_dotted_key
from paceline.data.read import Corpus, open_corpus
from paceline.errors import PacelineError
from paceline.run import sources
from paceline.run.family import Inspection
from paceline.run.saved import SavedModel

_ROW_ONLY_KEYS = [
    *(("data", name) for name in ("folds", "time", "group", "weight", "exclude")),
    ("blend", "members"),
]


@dataclass(frozen=True)
class TextDataset:
    """The corpus of each split, with the settings that it was opened with."""

    user_config: UserConfig
    """The settings that the user gave."""
    data: Data
    corpora: dict[str, Corpus]

    @functools.cached_property
    def start(self) -> SavedModel | None:
        """The saved model that a warm start begins from, if there is one."""
        return sources.read_warm_start(self.user_config, "language")

    @functools.cached_property
    def fingerprints(self) -> dict[str, str]:
        """The content hash of each split's corpus."""
        return {split: corpus.fingerprint() for split, corpus in self.corpora.items()}

    def contents(self, config: Config) -> dict[str, str]:
        """Return the content hashes of everything that the run reads, by config key."""
        hashes = {f"data.{split}": fingerprint for split, fingerprint in self.fingerprints.items()}
        return hashes | sources.weight_source_hashes(self.user_config, self.start)

    def encodings(self) -> dict[str, str]:
        """Return the text encoding of each file."""
        return dict(item for corpus in self.corpora.values() for item in corpus.encodings().items())

    def warnings(self, config: Config) -> list[str]:
        return []

    def inspect(self) -> Inspection:
        """Count the lines, words and characters of the training corpus."""
        corpus, counts = self.corpora["train"], dict.fromkeys(("lines", "words", "characters"), 0)
        for block in corpus.blocks():
            counts["lines"] += block.count("\n") + (not block.endswith("\n"))
            counts["words"] += len(block.split())
            counts["characters"] += len(block)
        return {"source": corpus.name, "description": corpus.description, **counts}


def open_dataset(raw_config: UserConfig) -> TextDataset:
    """Open each split's corpus, and reject settings that apply only to rows."""
    user_config = sources.with_split_files(raw_config)
    data = sources.data_settings(user_config)
    for section in ("inputs", "heads"):
        if user_config.get(section):
            raise PacelineError(
                f"{user_config.place((section,))}: a language model has no {section}, "
                "since it predicts its own text. Leave out one or the other."
            )
    for key in _ROW_ONLY_KEYS:
        if user_config.get(*key) not in (None, [], ["network"]):
            raise PacelineError(
                f'{user_config.place(key)}: "{to_dotted_key(key)}" is for rows, and a language model reads '
                "running text. Leave it out."
            )
    if user_config.frames:
        raise PacelineError("data: a language model reads text files, not a table. Write the text to one.")
    open_source = functools.partial(open_corpus, options=data.read, encodings=user_config.encodings)
    corpora = {split: open_source(source) for split, source in sources.split_sources(user_config).items()}
    return TextDataset(user_config, data, corpora)
