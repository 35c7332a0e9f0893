"""Read word vectors from a GloVe or word2vec text file."""

from collections.abc import Iterator, Sequence

import numpy as np

from paceline.config.data import ReadOptions
from paceline.data.cells.words import hash_word
from paceline.data.read import open_corpus
from paceline.errors import PacelineError


def vector_width(location: str) -> int:
    return len(next(_read_entries(location))[2].split())


def read_vectors(location: str, vocabulary: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids of the vocabulary's words that the file has, and their vectors.

    A word that is absent takes the vector of the same word in another letter case.
    """
    ids, width = {hash_word(word): word_id for word_id, word in enumerate(vocabulary)}, vector_width(location)
    vectors: dict[int, np.ndarray] = {}
    for place, word, numbers in _read_entries(location):
        exact_id = ids.get(hash_word(word))
        word_id = ids.get(hash_word(word.lower())) if exact_id is None else exact_id
        if word_id is not None and (exact_id is not None or word_id not in vectors):
            parts = numbers.split()
            if len(parts) > width and not _is_number(parts[0]):
                continue  # This is a phrase that starts with the word.
            if len(parts) != width or not all(map(_is_number, parts)):
                raise PacelineError(
                    f"{place}: a word should be followed by {width} finite numbers. Fix the line."
                )
            vectors[word_id] = np.array(parts, np.float32)
    return np.array(list(vectors), np.int64), np.array(list(vectors.values()), np.float32).reshape(-1, width)


def _read_entries(location: str) -> Iterator[tuple[str, str, str]]:
    """Yield the location, the word and the unparsed numbers of each line, skipping any header."""
    corpus, line_number, any_found = open_corpus(location, ReadOptions()), 0, False
    for block in corpus.blocks():
        for line in block.removesuffix("\n").split("\n"):
            line_number += 1
            word, _, numbers = line.replace("\t", " ", 1).partition(" ")
            is_header = line_number == 1 and word.isdigit() and numbers.strip().isdigit()
            if not is_header and numbers.strip():
                if not any_found and not all(map(_is_number, numbers.split())):
                    break
                any_found = True
                yield f"{corpus.name}:{line_number}", word, numbers
        if not any_found:
            break
    if not any_found:
        raise PacelineError(
            f"{corpus.name}: this is not a text file of word vectors. Each line is a word and numbers."
        )


def _is_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False
