"""The default settings for image inputs."""

import math

from paceline.config.user_config import Values, deep_merge
from paceline.rows.columns.inputs import pretrained_defaults
from paceline.rows.columns.inputs.image_cells import measure_images
from paceline.rows.columns.summary import DataSummary

SAMPLED_IMAGES = 64
MANY_ROWS = 20_000
"""With this many rows, a short run sees each one too seldom to overfit."""
MODEL = "facebook/dinov2-small"
SIDE_STEPS = {MODEL: 14, "microsoft/resnet-50": 32}
"""These models read any size that is a multiple of this. Another may accept only its own."""


def image_defaults(summary: DataSummary, names: list[str]) -> Values:
    """Return the default input, head, trunk and training settings for the named image inputs."""
    inputs = {name: _choose_input_settings(summary, name) for name in names}
    encoders = {name: inputs[name]["encoder"] | summary.configured_encoder(name) for name in names}
    if pretrained := {name: encoder for name, encoder in encoders.items() if encoder["type"] == "pretrained"}:
        return deep_merge({"inputs": inputs}, pretrained_defaults.training_defaults(summary, pretrained))
    optimizer = {"type": "muon", "lr": 0.03, "adamw_lr": 2e-3, "weight_decay": 0.02}
    if summary.of_type("number", "date", "category", "text", "document"):
        optimizer["adamw_lr"] = 6e-3  # their embeddings learn at this rate
    heads = {}
    if is_fast_cnn := all(_is_fast_cnn(summary, name) for name in names):
        optimizer["adamw_lr"] = 6e-3
        heads = {name: {"smoothing": 0.1} for name in summary.heads_of_type("category")}
    preset, reference_rows = summary.preset, 30_000 if is_fast_cnn else 60_000
    length = summary.length(preset.cnn_epochs, 128, preset.cnn_min_steps, reference_rows)
    trunk: Values = {"dropout": 0.0 if is_fast_cnn and summary.rows >= MANY_ROWS else 0.1}
    if len(summary.inputs) > len(names):
        trunk = {"hidden": [256], "members": 1, "dropout": 0.1}
    train = length | {"optimizer": optimizer, "schedule": {"type": "linear", "warmup": 20, "decay": 0.8}}
    return {"inputs": inputs, "heads": heads, "trunk": trunk, "train": train}


def _is_fast_cnn(summary: DataSummary, name: str) -> bool:
    """Return whether the only input is read by a CNN under the fast preset.

    In such a short run, small features with quick normalisation layers learn sooner.
    """
    is_cnn = summary.configured_encoder(name).get("type", "cnn") == "cnn"
    return summary.preset.is_short_image_run and is_cnn and len(summary.inputs) == 1


def _choose_input_settings(summary: DataSummary, name: str) -> Values:
    """Return the default size, channels, augmentation and encoder of one image input."""
    user_settings, encoder = summary.user_config.get("inputs", name) or {}, summary.configured_encoder(name)
    cells = summary.first_rows().cells(name).evenly_spaced(SAMPLED_IMAGES)
    height, width, channels = measure_images(cells, user_settings.get("raw_shape"))
    kind = encoder.get("type", "cnn")
    if kind == "pretrained":
        tune, card = encoder.get("tune", "none"), pretrained_defaults.card_for(summary, name, MODEL)
        side = min(summary.preset.pretrained_image_side, max(96, 2 * max(height, width)))
        step = SIDE_STEPS.get(card.name)
        rate = 1.0 if tune == "adapters" else pretrained_defaults.IMAGE_RATE
        return {
            "size": step * round(side / step) if step else card.image_size,
            "channels": 3,
            "augment": {"crop": 0.06, "flip": True} if tune != "none" else {},
            "encoder": pretrained_defaults.identity_of(card) | {"tune": tune, "rate": rate},
        }
    scale = min(1.0, summary.preset.cnn_image_side / math.sqrt(height * width))
    size = [max(1, round(side * scale)) for side in (height, width)]
    input_size = user_settings.get("size") or size
    side = input_size if isinstance(input_size, int) else min(input_size)
    stages = max(1, math.ceil(math.log2(max(1, side / (2 if side >= 56 else 1) / 5))))
    widths = [min(256, summary.preset.cnn_first_channels * 2**stage) for stage in range(stages)]
    by_kind: dict[str, Values] = {
        # Thousands of features would drown those of the other columns.
        "cnn": {
            "channels": widths,
            "depth": summary.preset.cnn_depth,
            "dense": 64 if len(summary.inputs) > 1 else 0,
            "scale": 0.3 if _is_fast_cnn(summary, name) else 1.0,
        },
        "resnet": {"channels": widths},
    }
    # A mirror image can be another class, as of digits or letters, so only colour photographs are flipped.
    long_run = not summary.preset.is_short_image_run or summary.rows < MANY_ROWS
    augment = {"crop": 0.05, "flip": channels == 3 and min(height, width) >= 48} if long_run else {}
    encoder = {"type": kind, **by_kind.get(kind, {})}
    return {"size": size, "channels": channels, "augment": augment, "encoder": encoder}
