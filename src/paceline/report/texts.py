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
        # A leading space is left unshaded so that words stand apart, but a lone space is a token of its own.
        gap = " " if text.startswith(" ") and text != " " else ""
        shaded.append((gap, text.removeprefix(gap), _to_shade(nats, 2 * SHADES), label))
    return shaded


def attention(document: AttentionExample) -> dict[str, Any]:
    """Shade each word by its attention weight times its sentence's, as `predict --explain` does."""
    shown = document["sentences"][:SENTENCES]
    weights = (share * weight for share, words in shown for _, weight in words)
    maximum = max((weight for weight in weights if is_finite(weight)), default=0) ** 0.5
    sentences = [
        (share, [(" ", word, _to_shade((share * weight) ** 0.5, maximum), "") for word, weight in words])
        for share, words in shown
    ]
    omitted = len(document["sentences"]) - len(shown)
    return {"place": document["place"], "omitted": omitted, "sentences": sentences}


def _to_shade(value: Any, maximum: float) -> int:
    """Map a value between 0 and `maximum` to the index of a shade."""
    return max(0, min(SHADES - 1, int(SHADES * value / maximum))) if is_finite(value) and maximum else 0
