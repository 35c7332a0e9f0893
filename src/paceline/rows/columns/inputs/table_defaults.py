"""How a table trains: the defaults that numbers, dates, categories and vectors share."""

from paceline.config.user_config import Values, merged
from paceline.rows.columns.inputs.compared_with import compared
from paceline.rows.columns.inputs.integer_category_detection import find_codes
from paceline.rows.columns.summary import Shape

FEW_ROWS = 10_000


def table_defaults(shape: Shape, columns: list[str]) -> Values:
    wide = len(columns) > 100 or bool(shape.of_type("vector"))
    bins = round(shape.rows**0.5 if shape.rows > 2000 else shape.rows / 50)
    common = {
        "inputs": {name: {"codes": True} for name in find_codes(shape)},
        "trunk": {"number_bins": max(2, min(8 if wide else 128, bins))},
        "train": {"optimizer": {"type": "muon"}, "schedule": {"type": "linear", "warmup": 20}},
    }
    network = _in_blend(shape, columns) if shape.is_blend and shape.is_table else _alone(shape, columns, wide)
    return merged(merged(common, network), compared(shape.of_type("date"), most=6))


def _alone(shape: Shape, columns: list[str], wide: bool) -> Values:
    is_costly = wide or len(columns) < len(shape.inputs)
    return {
        "trunk": {
            "hidden": shape.pick([128, 128], [192, 192], [256, 256, 256]),
            "members": shape.pick(2, 4, 8) if is_costly else shape.pick(4, 8, 16),
            "dropout": 0.1,
            "column_width": max(1, min(8, 400 // len(columns))),
        },
        "train": shape.length(shape.pick(5, 15, 30), 256, shape.pick(200, 400, 600), 20_000)
        | {"optimizer": {"lr": 0.02, "adamw_lr": 0.01, "weight_decay": 0.05}},
    }


def _in_blend(shape: Shape, columns: list[str]) -> Values:
    """Folds and other members do the averaging, so a small network without dropout is worth the most.

    It is wider where there are rows enough, and where it has to do without trees.
    """
    has_trees = "trees" in shape.members
    width = shape.pick(48, 64, 128) if shape.rows < FEW_ROWS else shape.pick(64, 128, 192)
    epochs = shape.pick(4, 10, 24) * (1 if has_trees else 1.5)
    return {
        "trunk": {
            "hidden": [width if has_trees else 3 * width // 2] * shape.pick(2, 2, 3),
            "members": shape.pick(1, 1, 2) if shape.folds > 1 else shape.pick(1, 4, 8),
            "column_width": max(2, min(6, 200 // len(columns))),
        },
        "train": shape.length(epochs, shape.pick(256, 512, 512), shape.pick(80, 200, 400), 20_000, batches=10)
        | {"optimizer": {"lr": 0.04, "adamw_lr": 0.02, "weight_decay": 0.2, "iterations": 3}},
    }
