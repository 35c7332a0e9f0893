"""How a table trains: the defaults that numbers, dates, categories and vectors share."""

from paceline.config.stated import Values
from paceline.rows.shape import Shape


def table_defaults(shape: Shape, columns: list[str]) -> Values:
    wide = len(columns) > 100 or bool(shape.of_type("vector"))
    return {
        "trunk": {
            "hidden": shape.pick([128, 128], [192, 192], [256, 256, 256]),
            "members": shape.pick(2, 4, 8)
            if wide or len(columns) < len(shape.inputs)
            else shape.pick(4, 8, 16),
            "dropout": 0.1,
            "number_bins": max(
                2, min(8 if wide else 128, round(shape.rows**0.5 if shape.rows > 2000 else shape.rows / 50))
            ),
            "column_width": max(1, min(8, 400 // len(columns))),
        },
        "train": shape.length(shape.pick(5, 15, 30), 256, shape.pick(200, 400, 600), 20_000)
        | {
            "optimizer": {"type": "muon", "lr": 0.02, "adamw_lr": 0.01, "weight_decay": 0.05},
            "schedule": {"type": "linear", "warmup": 20},
        },
    }
