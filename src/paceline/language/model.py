"""The public class of a trained language model."""

import os
from typing import Any

from paceline.errors import PacelineError
from paceline.language.trained import TrainedLanguage


class LanguageModel:
    """A trained language model, as `load` returns it.

    Example:
        >>> writer = paceline.train("corpus.txt", language=True, preset="fast").model
    """

    def __init__(self, trained: TrainedLanguage) -> None:
        self._trained = trained

    def __repr__(self) -> str:
        tokenizer = self._trained.tokenizer
        return f"<LanguageModel: {len(tokenizer.tokens):,} {tokenizer.kind} tokens>"

    def evaluate(self, source: str | os.PathLike[str], *, cache: int = 0) -> dict[str, Any]:
        """Score a text file as one stream of tokens.

        Args:
            source: The file's path.
            cache: The number of tokens that a neural cache remembers.

        Returns:
            What `paceline evaluate --json` prints, such as `perplexity` and `bits_per_byte`.

        Example:
            >>> writer.evaluate("corpus.txt")["perplexity"]
        """
        return self._trained.score(self._trained.open(os.fspath(source)), cache).metrics

    def predict(self, text: str, *, cache: int = 0) -> list[dict[str, Any]]:
        """Score each token of a text.

        Args:
            text: The text itself.
            cache: The number of tokens that a neural cache remembers.

        Returns:
            For each `token`, its `log_probability`, and the most probable token there as `predicted`.

        Example:
            >>> sum(token["log_probability"] for token in writer.predict("the cat sees a dog"))
        """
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
        """Sample text that continues a prompt.

        Args:
            prompt: The text to continue.
            tokens: The number of tokens to write.
            temperature: The divisor of the logits. At 0, the most probable token is always taken.
            top_k: Sample from only this many of the most probable tokens.
            top_p: Sample from only the most probable tokens that together have this probability.
            seed: A seed that makes the sample repeatable.

        Returns:
            The continuation, without the prompt.

        Example:
            >>> writer.generate("the cat", tokens=10, seed=0)
        """
        return "".join(self._trained.continuation(prompt, tokens, temperature, top_k, top_p, seed))
