"""Word vectors from a GloVe or word2vec text file."""

from collections.abc import Iterator, Sequence

import numpy as np

from paceline.config.reading import ReadOptions
from paceline.data.cells.words import hash_word
from paceline.data.read import open_corpus
from paceline.errors import PacelineError


def vector_width(location: str) -> int:
    return len(next(_entries(location))[2].split())


def read_vectors(location: str, vocabulary: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The ids of the words that the file has, and their vectors.

    Another case serves where the word's own is absent.
    """
    ids, width = {hash_word(word): i for i, word in enumerate(vocabulary)}, vector_width(location)
    found: dict[int, np.ndarray] = {}
    for place, word, numbers in _entries(location):
        exact = ids.get(hash_word(word))
        i = ids.get(hash_word(word.lower())) if exact is None else exact
        if i is not None and (exact is not None or i not in found):
            parts = numbers.split()
            if len(parts) > width and not _is_number(parts[0]):
                continue  # a phrase that starts with this word
            if len(parts) != width or not all(map(_is_number, parts)):
                raise PacelineError(
                    f"{place}: a word should be followed by {width} finite numbers. Mend the line."
                )
            found[i] = np.array(parts, np.float32)
    return np.array(list(found), np.int64), np.array(list(found.values()), np.float32).reshape(-1, width)


def _entries(location: str) -> Iterator[tuple[str, str, str]]:
    corpus, number, any_found = open_corpus(location, ReadOptions()), 0, False
    for block in corpus.blocks():
        for line in block.removesuffix("\n").split("\n"):
            number += 1
            word, _, numbers = line.replace("\t", " ", 1).partition(" ")
            is_header = number == 1 and word.isdigit() and numbers.strip().isdigit()
            if not is_header and numbers.strip():
                if not any_found and not all(map(_is_number, numbers.split())):
                    break
                any_found = True
                yield f"{corpus.name}:{number}", word, numbers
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
