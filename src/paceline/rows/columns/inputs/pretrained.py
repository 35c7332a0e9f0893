"""The codecs that store a pretrained encoder's architecture and tokenizer."""

import functools
import json
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from paceline.config.encoders import PretrainedText
from paceline.config.user_config import Values
from paceline.data.cache import Arrays
from paceline.data.hub import PretrainedInfo
from paceline.data.ragged import Ragged
from paceline.data.subwords import SubwordTokenizer, Template, truncate_pair
from paceline.errors import PacelineError
from paceline.rows.columns.base import Dense, Probe
from paceline.rows.columns.features import Sparse
from paceline.rows.columns.input_base import Batching, Input
from paceline.rows.columns.row_chunk import Cells

FEATURE_LENGTH = 1.4
"""The L2 norm of a row's embedding for the linear model. Its word and character n-grams each have norm 1."""
BATCH_TOKENS = 8192
"""The most tokens, with padding, that a graph or a decoder takes at once, unless one row has more."""
TOKENIZED_ROWS = 512


@dataclass
class Architecture(Input):
    """A codec that encodes nothing. It stores the model's config, so that a saved model loads offline."""

    kind = "architecture"
    settings: Values
    is_whole: bool = True
    """Whether the model keeps the parts that it does not use, and a copy for each input, as in format 1."""
    commit: str | None = None
    pools_early_blocks: bool = False
    """Whether a vision transformer's features include two earlier blocks, as they do since format 3."""

    @staticmethod
    def of(card: PretrainedInfo) -> "Architecture":
        return Architecture(card.architecture, is_whole=False, commit=card.revision, pools_early_blocks=True)

    def encode(self, cells: Cells) -> Arrays:
        return {}

    def scoring_rows(self) -> int:
        """Return a smaller batch size for a decoder, whose search runs until the longest text ends."""
        if self.is_whole:
            return super().scoring_rows()
        return 16 if self.settings.get("is_encoder_decoder") else 64


@dataclass
class Subwords(Input):
    """The codec that tokenizes a text, or a pair of texts, with a pretrained model's tokenizer."""

    kind, padded, batching = "subwords", "words", Batching.LIKE_LENGTHS
    free_axes: ClassVar = {"words": ["words"], "sides": ["words"]}
    tokenizer: str
    max_tokens: int
    prompt: str = ""
    pair: str | None = None
    """The name of another input that is read as the first text of a sentence pair."""
    tokenizer_prompts: bool = False
    """Whether the tokenizer adds the prompt, as for a model with a decoder, whose export must read alike."""
    has_decoder: bool = False

    @staticmethod
    def of(card: PretrainedInfo, settings: PretrainedText) -> "Subwords":
        """Build the codec from a model's tokenizer. Raise if `max_tokens` leaves no room for text."""
        tokenizer = card.tokenizer()
        # RoBERTa counts positions from 2, which only its tokenizer's limit allows for.
        positions = card.positions or settings.max_tokens
        limit = int(min(settings.max_tokens, tokenizer.model_max_length, positions))
        tokenizer_prompts = card.has_decoder and bool(settings.prompt.strip())
        tokenizer_json = tokenizer.backend_tokenizer.to_str()
        codec = Subwords(
            tokenizer_json, limit, settings.prompt, settings.pair, tokenizer_prompts, card.has_decoder
        )
        if len(tokenizer(settings.prompt, "a" if settings.pair else None)["input_ids"]) >= limit:
            raise PacelineError(
                f'With max_tokens of {limit}, "{card.name}" has no room for any text after its prompt and '
                "its marks. Raise that, or shorten the prompt."
            )
        return codec

    @property
    def is_text(self) -> bool:  # type: ignore[override]
        return not self.pair

    @functools.cached_property
    def inner(self) -> SubwordTokenizer:
        """The tokenizer, loaded from its stored JSON."""
        return SubwordTokenizer(self.tokenizer)

    @functools.cached_property
    def template(self) -> Template:
        """The special tokens around a row's text. The prompt is among them if the tokenizer adds it."""
        template = self.inner.template(is_pair=bool(self.pair))
        return template._replace(before=template.before + self._tokenize_prompt())

    def exported_tokenizer(self) -> str:
        """Return the `tokenizer.json` with which transformers reads a text as this codec does."""
        content = (
            self.inner.with_prefix(self._tokenize_prompt()) if self.tokenizer_prompts else self.tokenizer
        )
        return json.dumps(json.loads(content) | {"padding": None, "truncation": None})

    def preload(self) -> None:
        self.inner.encode([])

    def neighbours(self) -> list[str]:
        return [self.pair] if self.pair else []

    def encode(self, cells: Cells) -> Arrays:
        prompt = "" if self.tokenizer_prompts else self.prompt
        texts, second_texts = cells.texts(), None
        if self.pair:
            assert cells.neighbour
            texts, second_texts = cells.neighbour(self.pair).texts(), texts
        before, between, after = self.template
        limit = self.max_tokens - len(before + between + after)
        words, sides, truncated = [], [], 0
        # A text is cut only after it is tokenized, so few whole ones are held at a time.
        for start in range(0, len(texts), TOKENIZED_ROWS):
            rows = slice(start, start + TOKENIZED_ROWS)
            first_ids = self.inner.encode([prompt + text for text in texts[rows]])
            second_ids = self.inner.encode(second_texts[rows]) if second_texts else [[]] * len(first_ids)
            for first, second in zip(first_ids, second_ids, strict=True):
                truncated += len(first) + len(second) > limit
                first, second = truncate_pair(first, second, limit)
                # Ids are stored one higher, which leaves 0 for padding whatever the model uses.
                words.append([i + 1 for i in before + first + between + second + after] or [1])
                if self.pair:
                    side = [0] * len(before) + [1] * len(first) + [0] * len(between) + [2] * len(second)
                    sides.append(side + [0] * len(after) or [0])
        cells.note(truncated, f"was cut to {self.max_tokens} tokens (max_tokens of its encoder)")
        parts = {"words": words, "sides": sides} if self.pair else {"words": words}
        return {name: Ragged.from_lists(lists) for name, lists in parts.items()}

    def scoring_rows(self) -> int:
        """Return the batch size, limited for a decoder, which holds the states of all its rows.

        An encoder splits a large batch by itself.
        """
        rows = super().scoring_rows()
        return max(1, min(rows, BATCH_TOKENS // self.max_tokens)) if self.has_decoder else rows

    def graph_rows(self, batch: Dense) -> int:
        return max(1, BATCH_TOKENS // batch["words"].shape[1])

    def trimmed(self, batch: Dense) -> Dense:
        longest = 1 + np.flatnonzero(batch["words"].any(0)).max(initial=0)
        return batch | {part: batch[part][:, :longest] for part in ("words", "sides") if part in batch}

    def probe(self, probe: Probe) -> Dense:
        words = probe.ids(1, self.inner.size + 1, self.max_tokens)
        sides = np.where(np.arange(words.shape[1]) < words.shape[1] // 2, 1, 2) * (words > 0)
        return {"words": words} | ({"sides": sides} if self.pair else {})

    def model_features(self, batch: Dense) -> Sparse | None:
        """Return the embeddings in sparse form, which trees skip: they would be slow and gain little."""
        if (features := batch.get("features")) is None:
            return None
        rows, width = features.shape
        values = features.ravel() * np.float32(FEATURE_LENGTH / width**0.5)
        return Sparse(values, np.tile(np.arange(width, dtype=np.int32), rows), np.full(rows, width), width)

    def _tokenize_prompt(self) -> list[int]:
        return self.inner.encode([self.prompt.rstrip()])[0] if self.tokenizer_prompts else []
