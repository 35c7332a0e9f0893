"""A pretrained model's own tokenizer."""

import json
from collections.abc import Callable

import numpy as np

from paceline.config.user_config import Values
from paceline.data.hub import Card
from paceline.data.subwords import SubwordTokenizer
from paceline.errors import PacelineError
from paceline.language.spelling import NATS_PER_RAW_BYTE

_TRIAL = "Two  Spaces,\n\tand a Tab."


class ModelPieces:
    kind = "bpe"

    def __init__(self, stored: Values) -> None:
        self._stored, self.definition = stored, stored["tokenizer"]
        self._subwords = SubwordTokenizer(self.definition)
        self.charges_unknown: bool = stored.get("charges_unknown", False)
        self.line_end: int = stored["first"]
        self.unknown: int | None = stored["unknown"]
        self.unwritten = self._subwords.special_ids
        self.keeps_characters = self._decoded([self.encode(_TRIAL).tolist()])[0].strip() == _TRIAL
        # A text's first token loses its leading space, so each is spelled after another.
        self._lead = self.encode("a").tolist()
        lead, *spelled = self._decoded([self._lead, *([*self._lead, i] for i in range(self._subwords.size))])
        self.tokens = [own.removeprefix(lead) for own in spelled]

    @staticmethod
    def of(card: Card) -> "ModelPieces":
        loaded, config = card.tokenizer(), card.architecture
        marks = (
            loaded.bos_token_id,
            loaded.eos_token_id,
            config.get("bos_token_id"),
            config.get("eos_token_id"),
        )
        if (first := next((i for i in marks if isinstance(i, int) and i < len(loaded)), None)) is None:
            raise PacelineError(
                f'The pretrained model "{card.name}" has no token that starts or ends a text, so it is no '
                "causal language model. Name one, or leave the name out for the default."
            )
        unknown = None if loaded.unk_token_id in marks else loaded.unk_token_id
        tokenizer = loaded.backend_tokenizer.to_str()
        stored = {"kind": "pretrained", "tokenizer": tokenizer, "first": first, "unknown": unknown}
        return ModelPieces(stored | {"charges_unknown": True})

    def encode(self, text: str, whole: bool = True) -> np.ndarray:
        return np.array(self._subwords.encode([text])[0], np.int32)

    def spelling_costs(self, text: str, ids: np.ndarray) -> np.ndarray:
        """Share among the unknown tokens the cost of the raw bytes that decoding does not give back."""
        is_unknown = ids == self.unknown
        if not (self.charges_unknown and (count := int(is_unknown.sum()))):
            return np.zeros(len(ids))
        known = self._decoded([ids[~is_unknown].tolist()])[0]
        lost = len("".join(text.split()).encode()) - len("".join(known.split()).encode())
        return is_unknown * (NATS_PER_RAW_BYTE * max(1.0, lost / count))

    def writer(self, before: str = "") -> Callable[[int], str]:
        step = self._subwords.decode_stream()  # a token may end inside a character
        for token in self._lead if before else ():
            step(token)
        return step

    def to_json(self) -> str:
        return json.dumps(self._stored, ensure_ascii=False)

    def _decoded(self, rows: list[list[int]]) -> list[str]:
        return self._subwords.decode(rows, skip_special_tokens=False)
