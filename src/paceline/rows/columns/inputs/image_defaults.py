"""Defaults for pictures."""

import math

from paceline.config.user_config import Values, merged
from paceline.rows.columns.inputs import pretrained_defaults
from paceline.rows.columns.inputs.image_cells import survey
from paceline.rows.columns.summary import Shape

SURVEYED = 64
PLENTY = 20_000
"""Rows. A short run sees each of so many too seldom to overfit."""
MODEL = "microsoft/resnet-50"


def image_defaults(shape: Shape, names: list[str]) -> Values:
    inputs = {name: _input(shape, name) for name in names}
    encoders = {name: inputs[name]["encoder"] | shape.stated_encoder(name) for name in names}
    if pretrained := {name: own for name, own in encoders.items() if own["type"] == "pretrained"}:
        return merged({"inputs": inputs}, pretrained_defaults.training(shape, pretrained))
    optimizer = {"type": "muon", "lr": 0.03, "adamw_lr": 2e-3, "weight_decay": 0.02}
    if shape.of_type("number", "date", "category", "text", "document"):
        optimizer["adamw_lr"] = 6e-3  # their embeddings learn at this rate
    heads = {}
    if is_sprint := all(_sprints(shape, name) for name in names):
        optimizer["adamw_lr"] = 6e-3
        heads = {name: {"smoothing": 0.1} for name in shape.of_heads("category")}
    length = shape.length(
        shape.pick(3, 9, 20), 128, shape.pick(150, 400, 1200), 30_000 if is_sprint else 60_000
    )
    trunk = (
        {"hidden": [256], "members": 1, "dropout": 0.1}
        if len(shape.inputs) > len(names)
        else {"dropout": 0.0 if is_sprint and shape.rows >= PLENTY else 0.1}
    )
    return {
        "inputs": inputs,
        "heads": heads,
        "trunk": trunk,
        "train": length
        | {"optimizer": optimizer, "schedule": {"type": "linear", "warmup": 20, "decay": 0.8}},
    }


def _sprints(shape: Shape, name: str) -> bool:
    """In a short run, small features with quick normalisation layers learn sooner."""
    is_cnn = shape.stated_encoder(name).get("type", "cnn") == "cnn"
    return shape.preset == "fast" and is_cnn and len(shape.inputs) == 1


def _input(shape: Shape, name: str) -> Values:
    stated, encoder = shape.stated.get("inputs", name) or {}, shape.stated_encoder(name)
    cells = shape.first_rows().cells(name).spread(SURVEYED)
    height, width, channels = survey(cells, stated.get("raw_shape"))
    kind = encoder.get("type", "cnn")
    if kind == "pretrained":
        tune, card = encoder.get("tune", "none"), pretrained_defaults.card_for(shape, name, MODEL)
        # Another model may accept only the size that it was trained at.
        side = min(shape.pick(128, 160, 224), max(96, 2 * max(height, width)))
        rate = 1.0 if tune == "adapters" else pretrained_defaults.IMAGE_RATE
        return {
            "size": side if card.name == MODEL else card.picture_size,
            "channels": 3,
            "augment": {"crop": 0.06, "flip": True} if tune != "none" else {},
            "encoder": {
                "type": kind,
                "name": card.name,
                "revision": card.revision,
                "tune": tune,
                "rate": rate,
            },
        }
    scale = min(1.0, shape.pick(48, 64, 96) / math.sqrt(height * width))
    size = [max(1, round(side * scale)) for side in (height, width)]
    seen = stated.get("size") or size
    side = seen if isinstance(seen, int) else min(seen)
    stages = max(1, math.ceil(math.log2(max(1, side / (2 if side >= 56 else 1) / 5))))
    widths = [min(256, shape.pick(24, 32, 48) * 2**stage) for stage in range(stages)]
    by_kind: dict[str, Values] = {
        # Thousands of features would drown those of the other columns.
        "cnn": {
            "channels": widths,
            "depth": shape.pick(1, 2, 2),
            "dense": 64 if len(shape.inputs) > 1 else 0,
            "scale": 0.3 if _sprints(shape, name) else 1.0,
        },
        "resnet": {"channels": widths},
    }
    # A mirror image can be another class, as of digits or letters, so only colour photographs are flipped.
    long_run = shape.preset != "fast" or shape.rows < PLENTY
    augment = {"crop": 0.05, "flip": channels == 3 and min(height, width) >= 48} if long_run else {}
    return {
        "size": size,
        "channels": channels,
        "augment": augment,
        "encoder": {"type": kind, **by_kind.get(kind, {})},
    }
