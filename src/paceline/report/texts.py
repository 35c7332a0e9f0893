"""Words with a shade each: a language model's surprise, and a document encoder's attention."""

from typing import Any

from paceline.report.figures import exp, is_finite
from paceline.run.record import Attended

SHADES = 6
SENTENCES = 30

Shaded = tuple[str, str, int, str]
"""The space before a text, the text, its shade from 0, and the figure that the shade stands for."""


def surprise(tokens: list[list[Any]]) -> list[Shaded]:
    """Two nats to a shade, so that reports can be compared."""
    return [
        (*_set_off(text), _shade(nats, 2 * SHADES), f"chance {exp(-nats):.2g}" if is_finite(nats) else "")
        for text, nats in tokens
    ]


def attention(document: Attended) -> dict[str, Any]:
    """A word's weight is its own times its sentence's, as in `predict --explain`."""
    sentences = [
        (share, [(word, share * weight) for word, weight in words])
        for share, words in document["sentences"][:SENTENCES]
    ]
    top = max((weight for _, words in sentences for _, weight in words if is_finite(weight)), default=0)
    return {
        "place": document["place"],
        "omitted": len(document["sentences"]) - len(sentences),
        "sentences": [
            (share, [(" ", word, _shade(weight**0.5, top**0.5), "") for word, weight in words])
            for share, words in sentences
        ],
    }


def _set_off(token: str) -> tuple[str, str]:
    """A word's space is left unshaded, so that words stand apart. A lone space is a token, and is shaded."""
    return (" ", token[1:]) if token[:1] == " " and token[1:] else ("", token)


def _shade(value: Any, top: float) -> int:
    return max(0, min(SHADES - 1, int(SHADES * value / top))) if is_finite(value) and top else 0
