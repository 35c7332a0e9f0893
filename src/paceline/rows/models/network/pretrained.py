"""The pretrained models in a network of rows."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from paceline.config.encoders import Pretrained, PretrainedText
from paceline.errors import PacelineError
from paceline.nn.pretrained import BesideFrozen, ImageBackbone, TextBackbone
from paceline.rows.columns.inputs.pretrained import Architecture
from paceline.run.pretrained import built


@dataclass(frozen=True)
class Origin:
    """Where the weights of a run's networks come from."""

    fresh: bool
    """False if stored weights will follow, so that nothing is read from elsewhere."""
    frozen: dict[tuple[str, str | None], Any] = field(default_factory=dict)
    """Models that never change, which all folds and inputs share."""


def text_backbone(
    encoder: PretrainedText, architecture: Architecture, origin: Origin, writes: bool
) -> nn.Module:
    def backbone(tune: str | int, gives: tuple[str, ...]) -> TextBackbone:
        key = encoder.name, encoder.revision
        if writes:
            model = built("writer", encoder, architecture.settings, origin.fresh)
        elif tune != "none" or architecture.is_whole:
            model = _reader(encoder, architecture, origin.fresh, "text")
        elif (model := origin.frozen.get(key)) is None:
            model = origin.frozen[key] = _reader(encoder, architecture, origin.fresh, "text")
        return TextBackbone(model, tune, encoder.rate, encoder.pooling, bool(encoder.pair), gives)

    if encoder.blended and encoder.tune != "none":
        return BesideFrozen(backbone("none", ()), backbone(encoder.tune, ()))
    return backbone(encoder.tune, ("states",) if writes else ("features",) if encoder.blended else ())


def image_backbone(encoder: Pretrained, architecture: Architecture, origin: Origin) -> nn.Module:
    network = ImageBackbone(
        _reader(encoder, architecture, origin.fresh, "images"), encoder.tune, encoder.rate
    )
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _reader(encoder: Pretrained, architecture: Architecture, fresh: bool, reads: str) -> Any:
    """The part of a model that reads text or images."""
    model = built("encoder", encoder, architecture.settings, fresh)
    tower, port = ("text_model", "input_ids") if reads == "text" else ("vision_model", "pixel_values")
    if model.main_input_name != port and not hasattr(model, tower):
        raise PacelineError(
            f'The pretrained model "{encoder.name}" does not read {reads}. Choose one that does.'
        )
    if architecture.is_whole:
        return model
    if model.config.is_encoder_decoder and hasattr(model, "decoder"):
        model.decoder = None
    return getattr(model, tower, model)
