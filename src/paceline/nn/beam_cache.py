"""The key-value cache of a beam search. Import this module late, since it needs transformers."""

from typing import Any

from transformers import DynamicCache, EncoderDecoderCache


class BeamCache(EncoderDecoderCache):
    """Reorders only the self-attention cache, since a row's beams share their source's keys and values."""

    def __init__(self) -> None:
        super().__init__(DynamicCache(), DynamicCache())

    def reorder_cache(self, beam_idx: Any) -> None:
        self.self_attention_cache.reorder_cache(beam_idx)
