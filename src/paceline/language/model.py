"""The public class of a trained language model."""

import os
from typing import Any

from paceline.errors import PacelineError
from paceline.language.trained import TrainedLanguage


class LanguageModel:
    """A model of running text: it scores a text, and writes more."""

    def __init__(self, trained: TrainedLanguage) -> None:
        self._trained = trained

    def __repr__(self) -> str:
        tokenizer = self._trained.tokenizer
        return f"<LanguageModel: {len(tokenizer.tokens):,} {tokenizer.kind} tokens>"

    def evaluate(self, source: str | os.PathLike[str], *, cache: int = 0) -> dict[str, Any]:
        """Score a text file as one stream. `cache` is the number of tokens that a neural cache remembers."""
        return self._trained.score(self._trained.open(os.fspath(source)), cache).metrics

    def predict(self, text: str, *, cache: int = 0) -> list[dict[str, Any]]:
        """Return each token of a text, with its log-probability and the most likely token in its place."""
        if not isinstance(text, str):
            raise PacelineError(
                f"A language model predicts from one string, not from a {type(text).__name__}."
            )
        chunks = self._trained.predictions([text], cache)
        return [
            dict(zip(chunk, row, strict=True))
            for chunk in chunks
            for row in zip(*chunk.values(), strict=True)
        ]

    def generate(
        self,
        prompt: str = "",
        *,
        tokens: int = 100,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> str:
        """Return text that continues a prompt. A temperature of 0 always takes the most likely token."""
        return "".join(self._trained.continuation(prompt, tokens, temperature, top_k, top_p, seed))
