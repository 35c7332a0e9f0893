"""Reads files as people have them, as tables or as running text."""

from paceline.data.read.corpus import Corpus, open_corpus
from paceline.data.read.opening import open_table
from paceline.data.read.splits import find_splits
from paceline.data.read.table import Chunk, Table, match_columns

__all__ = ["Chunk", "Corpus", "Table", "find_splits", "match_columns", "open_corpus", "open_table"]
