"""A cache of frozen pretrained features, so that the encoder runs once per row, not in every epoch."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import nn

from paceline import notices
from paceline.config.encoders import Pretrained, tagger_of
from paceline.data.cache import Arrays, load_or_compute, make_cache_key
from paceline.data.ragged import Ragged
from paceline.engine import devices, precision, pytree, weights
from paceline.engine.evaluation import evaluating
from paceline.engine.hardware import Hardware
from paceline.nn.int8 import quantize_to_int8
from paceline.rows.columns.base import of_column
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.data.encoded import EncodedTable
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.models.network.task import SupervisedTask

BLOCK_ROWS = 4096
BATCH_TOKENS, IMAGE_TOKENS = 2048, 128
MIN_ROUNDED_WORK = 2e10
"""The rows times the parameters, with an image counted as many rows, below which a trial does not pay."""
ROWS_AN_IMAGE, TRIAL_TEXTS, TRIAL_IMAGES = 10, 32, 8
MAX_QUANTIZATION_NOISE = 0.04
"""Rounding may add this fraction of the features' variance as noise. Models with outliers add more."""
PROGRESS_INTERVAL_SECONDS = 20


def add_cached_features(
    prepared: PreparedRows, model: SupervisedTask, hardware: Hardware, but: list[str]
) -> PreparedRows:
    """Return the data with cached `features` for each frozen encoder's input, except those in `but`."""
    for name, settings in prepared.config.inputs.items():
        encoder = getattr(settings, "encoder", None)
        is_blended = getattr(encoder, "blended", False)
        if (_is_frozen(encoder) or is_blended) and name not in but:
            preprocessor, network = prepared.preprocessor.only([name]), model.encoder_of[name]
            network = getattr(network, "frozen", network)
            identity = [weights.digest(network), getattr(encoder, "pooling", None)]
            # Only training rows are rounded, so that `evaluate` gives the same results on the others.
            may_round = _is_frozen(encoder) and _is_worth_rounding(prepared, name, network)
            encoded = {
                table: _add_features(
                    table_data, preprocessor, network, identity, hardware, may_round and table == "train"
                )
                for table, table_data in prepared.encoded.items()
            }
            prepared = replace(prepared, encoded=encoded)
    return prepared


def select_network_arrays(prepared: PreparedRows) -> Arrays:
    """Return the training arrays, without those that cached features replace."""
    arrays, inputs = prepared.arrays("train"), prepared.config.inputs.items()
    cached_inputs = {
        name
        for name, settings in inputs
        if f"{name}/features" in arrays and _is_frozen(getattr(settings, "encoder", None))
    }
    return {
        key: array
        for key, array in arrays.items()
        if key.rpartition("/")[0] not in cached_inputs or key.endswith("/features")
    }


def _is_frozen(encoder: object) -> bool:
    return isinstance(encoder, Pretrained) and encoder.tune == "none" and not tagger_of(encoder)


def _is_worth_rounding(prepared: PreparedRows, name: str, encoder: nn.Module) -> bool:
    """Return whether the precision setting allows less than float32, and there is work enough to gain."""
    arrays = prepared.arrays("train")
    rows = len(prepared.splits["train"].rows) * (1 if f"{name}/words" in arrays else ROWS_AN_IMAGE)
    work = rows * sum(parameter.numel() for parameter in encoder.parameters())
    return prepared.config.machine.precision == "auto" and work >= MIN_ROUNDED_WORK


def _add_features(
    encoded: EncodedTable,
    preprocessor: Preprocessor,
    encoder: nn.Module,
    identity: list[str | None],
    hardware: Hardware,
    may_round: bool,
) -> EncodedTable:
    """Return `encoded` with one input's features added, from the cache or by running the encoder."""
    ((name, (codec, *_)),) = preprocessor.inputs.items()
    arrays, rows = of_column(encoded.arrays, name), len(encoded.usable)

    def encode_rows(row_ids: np.ndarray) -> np.ndarray:
        batch = pytree.as_tensors(codec.collate(arrays, row_ids))
        batch = pytree.to_device(batch, devices.device_of(encoder))
        with evaluating(encoder):
            return encoder(batch)["vector"].float().cpu().numpy()

    def computing_in(kind: str | None) -> contextlib.AbstractContextManager[object]:
        if kind == "int8":
            return quantize_to_int8(encoder, precision.processor().int8_weight_limit)
        return precision.mixed_precision_mode(devices.CPU) if kind else precision.float32_mode()

    def choose_precision(kinds: list[str]) -> str | None:
        """Return the first precision that adds little enough noise to the features of a sample of rows."""
        sample = np.linspace(0, rows - 1, TRIAL_TEXTS if "words" in arrays else TRIAL_IMAGES).astype(np.int64)
        with computing_in(None):
            exact = encode_rows(sample)
        for kind in kinds:
            with computing_in(kind):
                noise = np.square(encode_rows(sample) - exact).mean()
            if 0 < noise <= MAX_QUANTIZATION_NOISE * exact.var(0).mean():
                return kind
        return None

    def compute() -> Iterator[Arrays]:
        encoder.to(device := hardware.for_heavy_work())
        kinds = precision.list_feature_precisions(device) if may_round else []
        kind, last_report = choose_precision(kinds) if kinds else None, time.monotonic()
        notices.inform(
            f'Reading {rows:,} rows of "{name}" with its pretrained encoder on {device}'
            f"{f' in {kind} (machine.precision)' if kind else ''}, to be cached."
        )
        with computing_in(kind):
            for start in range(0, rows, BLOCK_ROWS):
                block = preprocessor.by_length(
                    encoded.arrays, np.arange(start, min(rows, start + BLOCK_ROWS))
                )
                chunks = []
                for batch in _split_batches(block, arrays.get("words")):
                    chunks.append(encode_rows(batch))
                    if time.monotonic() - last_report > PROGRESS_INTERVAL_SECONDS:
                        last_report = time.monotonic()
                        notices.inform(f"  {start + sum(map(len, chunks)):,} of {rows:,}")
                yield {"features": np.concatenate(chunks)[np.argsort(block)]}
        encoder.cpu()  # where the model trains must not depend on whether this was cached

    key = make_cache_key("features", encoded.keys[name], name, *identity, *["rounded"] * may_round)
    return replace(
        encoded, arrays=encoded.arrays | {f"{name}/features": load_or_compute(key, compute)["features"]}
    )


def _split_batches(rows: np.ndarray, words: object) -> Iterator[np.ndarray]:
    """Split the rows into batches that are about as large as fits in the CPU cache."""
    lengths = np.full(len(rows), IMAGE_TOKENS)
    if isinstance(words, Ragged):
        lengths = words.offsets[rows + 1] - words.offsets[rows]
    while len(rows):
        longest = np.maximum.accumulate(lengths[:BATCH_TOKENS])
        size = max(1, int((longest * np.arange(1, len(longest) + 1) <= BATCH_TOKENS).sum()))
        yield rows[:size]
        rows, lengths = rows[size:], lengths[size:]
