"""Load a stored subword tokenizer so that it gives the same ids on tokenizers 0.x and 1.x.

Version 1 has another interface, and transformers does not accept it yet. So a model is often trained with
one version and served with the other.
"""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

_PROBE = "a 1"


class Template(NamedTuple):
    """The ids of the special tokens that a model expects around one text, or around a pair."""

    before: list[int]
    between: list[int]
    after: list[int]


class SubwordTokenizer:
    """The tokenizer in a `tokenizer.json`. It never pads, truncates or adds special tokens."""

    def __init__(self, content: str) -> None:
        import tokenizers

        backend: Any = tokenizers.Tokenizer.from_str(content)
        self._is_compiled = hasattr(backend, "compile")
        if self._is_compiled:
            backend.padding = backend.truncation = None
            backend = backend.compile()
        else:
            backend.no_padding()
            backend.no_truncation()
        self._content, self._backend = content, backend

    @functools.cached_property
    def size(self) -> int:
        """Return the vocabulary size, including added tokens."""
        return int(self._backend.get_vocab_size())

    @functools.cached_property
    def special_ids(self) -> list[int]:
        """Return the ids of all special tokens, in ascending order."""
        added = self._backend.added_tokens if self._is_compiled else self._backend.get_added_tokens_decoder()
        return sorted(i for i, token in added.items() if token.special)

    def encode(self, texts: list[str]) -> list[list[int]]:
        encode = self._backend.encode_batch if self._is_compiled else self._backend.encode_batch_fast
        return [encoding.ids for encoding in encode(texts, add_special_tokens=False)]

    def decode(self, rows: Sequence[Sequence[int]], skip_special_tokens: bool = True) -> list[str]:
        return [self._backend.decode(ids, skip_special_tokens=skip_special_tokens) for ids in rows]

    def decode_stream(self) -> Callable[[int], str]:
        """Return a function from the next id to the text that it completes. Special tokens are kept."""
        if self._is_compiled:
            step = self._backend.decode_stream(skip_special_tokens=False).step
        else:
            from tokenizers.decoders import DecodeStream

            step = functools.partial(DecodeStream(skip_special_tokens=False).step, self._backend)
        return lambda token: step(token) or ""

    def template(self, is_pair: bool = False) -> Template:
        """Return the special tokens that the post-processor would add, as a sample text shows them."""
        (probe,) = self.encode([_PROBE])
        rest = self._backend.encode_batch([(_PROBE, _PROBE) if is_pair else _PROBE])[0].ids
        parts = []
        for _ in range(1 + is_pair):
            start = next(i for i in range(len(rest) + 1) if rest[i : i + len(probe)] == probe)
            parts.append(rest[:start])
            rest = rest[start + len(probe) :]
        return Template(parts[0], parts[1] if is_pair else [], rest)

    def with_prefix(self, prefix: list[int]) -> str:
        """Return a `tokenizer.json` whose post-processor also puts these ids before the first text."""
        single, pair = self.template(), self.template(is_pair=True)
        parts = {
            "before": single.before + prefix,
            "after": single.after,
            "between": pair.between,
            "last": pair.after,
        }

        def make_template(*names: str) -> list[dict[str, Any]]:
            return [{"SpecialToken" if n in parts else "Sequence": {"id": n, "type_id": 0}} for n in names]

        processor = {
            "type": "TemplateProcessing",
            "single": make_template("before", "A", "after"),
            "pair": make_template("before", "A", "between", "B", "last"),
            "special_tokens": {
                name: {"id": name, "ids": ids, "tokens": [self._backend.id_to_token(i) for i in ids]}
                for name, ids in parts.items()
            },
        }
        return json.dumps(json.loads(self._content) | {"post_processor": processor})


def truncate_pair(first: list[int], second: list[int], limit: int) -> tuple[list[int], list[int]]:
    """Cut the longer of two texts first until both fit, as the strategy `longest_first` does."""
    if len(first) > len(second):
        second = second[: limit // 2]
        return first[: limit - len(second)], second
    first = first[: limit // 2]
    return first, second[: limit - len(first)]
