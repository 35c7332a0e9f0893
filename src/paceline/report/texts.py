"""Shade words by a language model's surprisal, or by a document encoder's attention."""

from typing import Any

from paceline.report.figures import exp, is_finite
from paceline.run.record import AttentionExample

SHADES = 6
SENTENCES = 30

Shaded = tuple[str, str, int, str]
"""A shaded word is its leading space, its text, its shade from 0, and the value that the shade shows."""


def surprise(tokens: list[list[Any]]) -> list[Shaded]:
    """Shade each token by its surprisal. A shade is always two nats, so that reports can be compared."""
    shaded = []
    for text, nats in tokens:
        label = f"probability {exp(-nats):.2g}" if is_finite(nats) else ""
        shaded.append((*_split_leading_space(text), _to_shade(nats, 2 * SHADES), label))
    return shaded


def attention(document: AttentionExample) -> dict[str, Any]:
    """Shade each word by its attention weight times its sentence's, as `predict --explain` does."""
    sentences = [
        (sentence_weight, [(word, sentence_weight * weight) for word, weight in words])
        for sentence_weight, words in document["sentences"][:SENTENCES]
    ]
    max_weight = max(
        (weight for _, words in sentences for _, weight in words if is_finite(weight)), default=0
    )
    return {
        "place": document["place"],
        "omitted": len(document["sentences"]) - len(sentences),
        "sentences": [
            (
                sentence_weight,
                [(" ", word, _to_shade(weight**0.5, max_weight**0.5), "") for word, weight in words],
            )
            for sentence_weight, words in sentences
        ],
    }


def _split_leading_space(token: str) -> tuple[str, str]:
    """Split off a token's leading space, which is left unshaded so that words stand apart.

    A lone space is a token in its own right, and is shaded.
    """
    return (" ", token[1:]) if token[:1] == " " and token[1:] else ("", token)


def _to_shade(value: Any, maximum: float) -> int:
    """Map a value between 0 and `maximum` to the index of a shade."""
    return max(0, min(SHADES - 1, int(SHADES * value / maximum))) if is_finite(value) and maximum else 0
