"""The sentences and words that a hierarchical encoder attended to."""

from typing import Any

import numpy as np

from paceline.rows.inputs.words import Sentences

SENTENCES, WORDS = 3, 8


def explain(
    codec: Sentences, text: str, sentence_weights: np.ndarray, word_weights: np.ndarray
) -> dict[str, Any]:
    """The heaviest sentences and words with their weights. A word's is its own times its sentence's."""
    sentences = codec.split(text)[: codec.max_sentences]
    words: dict[str, float] = {}
    for (_, own), share, weights in zip(sentences, sentence_weights, word_weights, strict=False):
        for word, weight in zip(own[: codec.max_words], weights, strict=False):
            if word[0].isalnum():
                words[word] = words.get(word, 0.0) + float(share * weight)
    weighed = [
        (sentence, float(weight)) for (sentence, _), weight in zip(sentences, sentence_weights, strict=False)
    ]
    return {
        "sentences": sorted(weighed, key=lambda pair: -pair[1])[:SENTENCES],
        "words": sorted(words.items(), key=lambda pair: -pair[1])[:WORDS],
    }
