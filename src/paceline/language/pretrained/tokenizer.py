"""The tokenizer that comes with a pretrained model."""

import json
from collections.abc import Callable

import numpy as np

from paceline.config.user_config import Values
from paceline.data.hub import PretrainedInfo
from paceline.data.subwords import SubwordTokenizer
from paceline.errors import PacelineError
from paceline.language.spelling import NATS_PER_RAW_BYTE

_ROUND_TRIP_TEXT = "Two  Spaces,\n\tand a Tab."
_BOUNDARY_KEYS = ("bos_token_id", "eos_token_id")


class PretrainedTokenizer:
    """Adapts a pretrained model's tokenizer to the `Tokenizer` protocol."""

    kind = "bpe"

    def __init__(self, stored: Values) -> None:
        self._stored, self.definition = stored, stored["tokenizer"]
        self._subwords = SubwordTokenizer(self.definition)
        self.charges_unknown: bool = stored.get("charges_unknown", False)
        self.line_end: int = stored["first"]
        self.unknown: int | None = stored["unknown"]
        self.non_text_ids = self._subwords.special_ids
        self.keeps_characters = (
            self._decode([self.encode(_ROUND_TRIP_TEXT).tolist()])[0].strip() == _ROUND_TRIP_TEXT
        )
        # A text's first token loses its leading space, so each is decoded after a prefix.
        self._prefix_ids = self.encode("a").tolist()
        prefix, *texts = self._decode(
            [self._prefix_ids, *([*self._prefix_ids, i] for i in range(self._subwords.size))]
        )
        self.tokens = [text.removeprefix(prefix) for text in texts]

    @staticmethod
    def of(info: PretrainedInfo) -> "PretrainedTokenizer":
        """Load a pretrained model's tokenizer, and find the token that starts a text."""
        loaded, config = info.tokenizer(), info.architecture
        boundary_ids = [loaded.bos_token_id, loaded.eos_token_id, *map(config.get, _BOUNDARY_KEYS)]
        start_token = next((i for i in boundary_ids if isinstance(i, int) and i < len(loaded)), None)
        if start_token is None:
            raise PacelineError(
                f'The pretrained model "{info.name}" has no token that starts or ends a text, so it is no '
                "causal language model. Name one, or leave the name out for the default."
            )
        unknown = None if loaded.unk_token_id in boundary_ids else loaded.unk_token_id
        tokenizer = loaded.backend_tokenizer.to_str()
        stored = {"kind": "pretrained", "tokenizer": tokenizer, "first": start_token, "unknown": unknown}
        return PretrainedTokenizer(stored | {"charges_unknown": True})

    def encode(self, text: str, whole: bool = True) -> np.ndarray:
        return np.array(self._subwords.encode([text])[0], np.int32)

    def spelling_costs(self, text: str, ids: np.ndarray) -> np.ndarray:
        """Share among the unknown tokens the cost of the raw bytes that decoding does not give back."""
        is_unknown = ids == self.unknown
        if not (self.charges_unknown and (count := int(is_unknown.sum()))):
            return np.zeros(len(ids))
        known = self._decode([ids[~is_unknown].tolist()])[0]
        lost = len("".join(text.split()).encode()) - len("".join(known.split()).encode())
        return is_unknown * (NATS_PER_RAW_BYTE * max(1.0, lost / count))

    def writer(self, prompt: str = "") -> Callable[[int], str]:
        """Return a function that decodes ids one at a time, as a continuation of `prompt`."""
        decode = self._subwords.decode_stream()  # a token may end inside a character
        for token in self._prefix_ids if prompt else ():
            decode(token)
        return decode

    def to_json(self) -> str:
        return json.dumps(self._stored, ensure_ascii=False)

    def _decode(self, rows: list[list[int]]) -> list[str]:
        return self._subwords.decode(rows, skip_special_tokens=False)
