"""Running a frozen pretrained encoder over each row once, instead of in every epoch."""

import time
from collections.abc import Iterator

import numpy as np
from torch import nn

from paceline import notices
from paceline.data.cache import Arrays, cached, key_of
from paceline.data.ragged import Ragged
from paceline.engine import nests, weights
from paceline.engine.devices import Placement
from paceline.engine.evaluation import evaluating
from paceline.rows.column import Codec
from paceline.rows.encoded import Encoded

BLOCK_ROWS = 2048
TELL_EVERY_SECONDS = 20


def replace_by_features(encoded: Encoded, name: str, encoder: nn.Module, placement: Placement) -> None:
    """Afterwards the input's only array is `features`."""
    own: Arrays = {
        key: encoded.arrays.pop(key) for key in list(encoded.arrays) if key.rpartition("/")[0] == name
    }
    arrays = {key.rpartition("/")[2]: array for key, array in own.items()}
    rows, words = len(encoded.usable), arrays.get("words")
    size = 16 if words is None else 64

    def compute() -> Iterator[Arrays]:
        encoder.to(placement.device)
        told = time.monotonic()
        notices.inform(
            f'Reading {rows:,} rows of "{name}" with its pretrained encoder; the result is cached.'
        )
        for start in range(0, rows, BLOCK_ROWS):
            block = np.arange(start, min(rows, start + BLOCK_ROWS))
            if isinstance(words, Ragged):
                block = block[np.argsort(words.offsets[block + 1] - words.offsets[block], kind="stable")]
            parts = []
            for at in range(0, len(block), size):
                batch = nests.as_tensors(Codec().collate(arrays, block[at : at + size]))
                with evaluating(encoder):
                    parts.append(
                        encoder(nests.to_device(batch, placement.device))["vector"].float().cpu().numpy()
                    )
                if time.monotonic() - told > TELL_EVERY_SECONDS:
                    told = time.monotonic()
                    notices.inform(f"  {start + at:,} of {rows:,}")
            yield {"features": np.concatenate(parts)[np.argsort(block)]}

    key = key_of("features", encoded.keys[name], name, weights.digest(encoder))
    encoded.arrays[f"{name}/features"] = cached(key, compute)["features"]
