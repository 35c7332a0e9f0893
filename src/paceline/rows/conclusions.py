"""What a finished run draws from its held-out rows, for the model and for the report."""

import numpy as np

from paceline import seeds
from paceline.rows import spreads
from paceline.rows.decisions import Decider
from paceline.rows.explaining import importance
from paceline.rows.explaining.reasons import usual_file
from paceline.rows.pieces import Fetch
from paceline.rows.prepared import PreparedRows
from paceline.rows.scoring import Judged
from paceline.rows.spread_fitting import fit_spread
from paceline.rows.typical import typical_file
from paceline.rows.validation import ByPart
from paceline.run.record import Importance
from paceline.run.saved import Files

USUAL_ROWS = 2_000
PREDICTIONS = {"fast": 8_000, "balanced": 24_000, "best": 100_000}
"""Spent on the columns' importance, which comes to a few hundredths of a run's time."""
MOST_INPUTS = 400


def model_files(prepared: PreparedRows, valid: Judged | None) -> Files:
    """For a row's reasons, for intervals, and for the page on which the model is tried."""
    blocks, random = prepared.layout.blocks(), seeds.generator(prepared.config.train.seed, "conclusions")
    rows = prepared.splits["train"].rows
    sample = blocks.collator(prepared.arrays("train"))(
        rows[random.choice(len(rows), min(len(rows), USUAL_ROWS), replace=False)]
    )
    fitted = {}
    for name, head in prepared.layout.heads.items():
        is_scored = head.has_intervals and valid and name in valid.verdicts
        if valid and is_scored and (spread := fit_spread(prepared, valid, name, random)):
            fitted[name] = spread
    typical = typical_file(prepared.layout, next(prepared.dataset.pieces("train")))
    return usual_file(prepared.layout, sample) | spreads.to_files(fitted) | typical


def held_out_importance(
    prepared: PreparedRows, decider: Decider, judges: ByPart, fetch: Fetch
) -> dict[str, Importance]:
    layout = prepared.layout
    if not 1 < len(layout.inputs) <= MOST_INPUTS or not any(
        head.has_levels for head in layout.heads.values()
    ):
        return {}
    budget = importance.affordable(layout, PREDICTIONS[prepared.config.preset or "balanced"])
    rows = importance.shuffled(prepared.splits["valid"].rows, budget).astype(np.int64)
    parts, collate = prepared.parts("valid", rows), layout.collator(prepared.arrays("valid"))
    unseen = [
        importance.Unseen(collate(own) | {"rows": own}, judges(part))
        for part in np.unique(parts).tolist()
        for own in np.array_split(rows[parts == part], -(-(parts == part).sum() // layout.scoring_rows))
    ]
    return importance.importance(decider, unseen, budget, fetch)
