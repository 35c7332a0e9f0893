"""Cross-fitting: deciding each held-out row with weights, calibration and thresholds fitted on other rows."""

from collections.abc import Callable

import numpy as np

from paceline import seeds
from paceline.rows.columns.base import PERIODS, UNITS, Decision, labels_of
from paceline.rows.scoring.evaluator import PredictedBatch
from paceline.rows.scoring.out_of_fold import drop_inputs
from paceline.rows.scoring.postprocess import Postprocessor

FOLDS = 5


def cross_fit(
    sample: PredictedBatch, uncalibrated: Postprocessor, fit: Callable[[PredictedBatch], Postprocessor]
) -> dict[str, Decision] | None:
    """Return each head's cross-fitted decisions, or None if the rows are too many for it to matter."""
    batch, preprocessor = sample.batch, uncalibrated.layout
    if PERIODS not in batch and not any(
        f"{name}/labelled" in batch
        and head.needs_cross_fitting(labels_of(batch, name), uncalibrated.heads[name])
        for name, head in preprocessor.heads.items()
    ):
        return None
    clusterings = [batch[name] for name in (UNITS, PERIODS) if name in batch and batch[name].any()]
    units = min(clusterings, key=np.max, default=np.arange(len(batch["rows"])))
    if units.max() == 0:
        return None
    # These folds are independent of the models', since one fold's luck shows in the others' predictions too.
    fold_ids = (seeds.generator(0, "cross-fitting").permutation(units.max() + 1) % FOLDS)[units]
    by_fold = []
    for fold in np.unique(fold_ids).tolist():
        fold_rows = drop_inputs(sample, preprocessor, fold_ids == fold)
        by_fold.append(
            fit(drop_inputs(sample, preprocessor, fold_ids != fold)).decide(
                fold_rows.outputs, fold_rows.batch
            )
        )
    original_order = np.argsort(np.argsort(fold_ids, kind="stable"))
    return {
        name: _concatenate([fold[name] for fold in by_fold]).only(original_order)
        for name in preprocessor.heads
    }


def _concatenate(decisions: list[Decision]) -> Decision:
    fields = {name: [vars(decision)[name] for decision in decisions] for name in vars(decisions[0])}
    return Decision(**{name: np.concatenate(parts) for name, parts in fields.items() if parts[0] is not None})
