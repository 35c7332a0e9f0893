"""Running a frozen pretrained encoder over each row once, instead of in every epoch."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import nn

from paceline import notices
from paceline.config.encoders import Pretrained
from paceline.data.cache import Arrays, cached, key_of
from paceline.data.ragged import Ragged
from paceline.engine import devices, pytree, weights
from paceline.engine.evaluation import evaluating
from paceline.engine.hardware import Hardware
from paceline.nn.int8 import has_eight_bits, in_eight_bits
from paceline.rows.columns.base import of_column
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.data.encoded import Encoded
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.models.network.task import SupervisedTask

BLOCK_ROWS = 4096
BATCH_TOKENS, PICTURE_TOKENS = 2048, 128
ROUNDED_FROM, TRIAL_ROWS = 2000, 32
MOST_NOISE = 0.04
"""That 8 bits may add to the features, as a share of their variance. Outliers in a model add more."""
TELL_EVERY_SECONDS = 20


def with_features(
    prepared: PreparedRows, model: SupervisedTask, hardware: Hardware, but: list[str]
) -> PreparedRows:
    """In the result, each input that a frozen encoder reads has `features` too."""
    for name, settings in prepared.config.inputs.items():
        encoder = getattr(settings, "encoder", None)
        if (_is_frozen(encoder) or getattr(encoder, "blended", False)) and name not in but:
            layout, network = prepared.layout.only([name]), model.encoder_of[name]
            network = getattr(network, "frozen", network)
            identity = [weights.digest(network), getattr(encoder, "pooling", None)]
            # What `evaluate` can be given again is read as it will be read then.
            may_round = (
                _is_frozen(encoder) and getattr(encoder, "blended", False) and _is_worth_rounding(prepared)
            )
            encoded = {
                table: _read(own, layout, network, identity, hardware, may_round and table == "train")
                for table, own in prepared.encoded.items()
            }
            prepared = replace(prepared, encoded=encoded)
    return prepared


def for_network(prepared: PreparedRows) -> Arrays:
    """The training arrays, without those that were only there to make features of."""
    arrays, inputs = prepared.arrays("train"), prepared.config.inputs.items()
    read = {
        name
        for name, own in inputs
        if f"{name}/features" in arrays and _is_frozen(getattr(own, "encoder", None))
    }
    return {
        key: own
        for key, own in arrays.items()
        if key.rpartition("/")[0] not in read or key.endswith("/features")
    }


def _is_frozen(encoder: object) -> bool:
    return isinstance(encoder, Pretrained) and encoder.tune == "none"


def _is_worth_rounding(prepared: PreparedRows) -> bool:
    return prepared.config.machine.precision == "auto" and len(prepared.splits["train"].rows) >= ROUNDED_FROM


def _read(
    encoded: Encoded,
    layout: Layout,
    encoder: nn.Module,
    identity: list[str | None],
    hardware: Hardware,
    may_round: bool,
) -> Encoded:
    ((name, (codec, *_)),) = layout.inputs.items()
    arrays, rows = of_column(encoded.arrays, name), len(encoded.usable)

    def features(listed: np.ndarray) -> np.ndarray:
        batch = pytree.to_device(pytree.as_tensors(codec.collate(arrays, listed)), devices.device_of(encoder))
        with evaluating(encoder):
            return encoder(batch)["vector"].float().cpu().numpy()

    def survives_rounding() -> bool:
        sample = np.linspace(0, rows - 1, TRIAL_ROWS).astype(np.int64)
        exact = features(sample)
        with in_eight_bits(encoder):
            return bool(0 < np.square(features(sample) - exact).mean() <= MOST_NOISE * exact.var(0).mean())

    def compute() -> Iterator[Arrays]:
        encoder.to(device := hardware.for_heavy_work())
        told, rounds = time.monotonic(), may_round and has_eight_bits(device) and survives_rounding()
        notices.inform(
            f'Reading {rows:,} rows of "{name}" with its pretrained encoder on {device}'
            f"{' in 8 bits (machine.precision)' * rounds}, to be cached."
        )
        with in_eight_bits(encoder) if rounds else contextlib.nullcontext():
            for start in range(0, rows, BLOCK_ROWS):
                block = layout.by_length(encoded.arrays, np.arange(start, min(rows, start + BLOCK_ROWS)))
                parts = []
                for batch in _batches(block, arrays.get("words")):
                    parts.append(features(batch))
                    if time.monotonic() - told > TELL_EVERY_SECONDS:
                        told = time.monotonic()
                        notices.inform(f"  {start + sum(map(len, parts)):,} of {rows:,}")
                yield {"features": np.concatenate(parts)[np.argsort(block)]}
        encoder.cpu()  # where the model trains must not depend on whether this was cached

    key = key_of("features", encoded.keys[name], name, *identity, *["rounded"] * may_round)
    return replace(encoded, arrays=encoded.arrays | {f"{name}/features": cached(key, compute)["features"]})


def _batches(rows: np.ndarray, words: object) -> Iterator[np.ndarray]:
    """Each is about as much as stays in the processor's cache."""
    lengths = (
        words.offsets[rows + 1] - words.offsets[rows]
        if isinstance(words, Ragged)
        else np.full(len(rows), PICTURE_TOKENS)
    )
    while len(rows):
        longest = np.maximum.accumulate(lengths[:BATCH_TOKENS])
        size = max(1, int((longest * np.arange(1, len(longest) + 1) <= BATCH_TOKENS).sum()))
        yield rows[:size]
        rows, lengths = rows[size:], lengths[size:]
