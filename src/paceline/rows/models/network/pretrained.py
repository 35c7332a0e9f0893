"""Builders for the pretrained text and image encoders of a network."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from paceline.config.encoders import Pretrained, PretrainedText
from paceline.errors import PacelineError
from paceline.nn.pretrained import FrozenAndTunedEncoder, ImageBackbone, TextBackbone
from paceline.rows.columns.inputs.pretrained import Architecture
from paceline.run.pretrained import build_pretrained


@dataclass(frozen=True)
class WeightSource:
    """Says where the initial weights of a run's networks come from."""

    fresh: bool
    """This is false if saved weights will be loaded next, so that no pretrained ones are read."""
    frozen: dict[tuple[str, str | None], Any] = field(default_factory=dict)
    """All folds and inputs share these frozen models, which are keyed by name and revision."""


def build_text_backbone(
    encoder: PretrainedText, architecture: Architecture, origin: WeightSource, writes: bool
) -> nn.Module:
    """Build a pretrained text encoder. With `writes`, the model keeps its decoder for a text head."""

    def build(tune: str | int, extra_outputs: tuple[str, ...]) -> TextBackbone:
        key = encoder.name, encoder.revision
        if writes:
            model = build_pretrained("writer", encoder, architecture.settings, origin.fresh)
        elif tune != "none" or architecture.is_whole:
            model = _build_encoder_model(encoder, architecture, origin.fresh, "text")
        elif (model := origin.frozen.get(key)) is None:
            model = origin.frozen[key] = _build_encoder_model(encoder, architecture, origin.fresh, "text")
        return TextBackbone(model, tune, encoder.rate, encoder.pooling, bool(encoder.pair), extra_outputs)

    if encoder.blended and encoder.tune != "none":
        return FrozenAndTunedEncoder(build("none", ()), build(encoder.tune, ()))
    return build(
        encoder.tune, ("states",) if writes or encoder.tagger else ("features",) if encoder.blended else ()
    )


def build_image_backbone(encoder: Pretrained, architecture: Architecture, origin: WeightSource) -> nn.Module:
    network = ImageBackbone(
        _build_encoder_model(encoder, architecture, origin.fresh, "images"), encoder.tune, encoder.rate
    )
    network.pools_early_blocks = architecture.pools_early_blocks
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _build_encoder_model(encoder: Pretrained, architecture: Architecture, fresh: bool, modality: str) -> Any:
    """Build a pretrained model, and return the part of it that encodes `modality`: text or images."""
    model = build_pretrained("encoder", encoder, architecture.settings, fresh)
    tower, input_name = (
        ("text_model", "input_ids") if modality == "text" else ("vision_model", "pixel_values")
    )
    if model.main_input_name != input_name and not hasattr(model, tower):
        raise PacelineError(
            f'The pretrained model "{encoder.name}" does not read {modality}. Choose one that does.'
        )
    if architecture.is_whole:
        return model
    if model.config.is_encoder_decoder and hasattr(model, "decoder"):
        model.decoder = None
    return getattr(model, tower, model)
