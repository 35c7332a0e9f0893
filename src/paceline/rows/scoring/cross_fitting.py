"""Decisions for each held-out row by weights, calibration and thresholds that were fitted on other rows."""

from collections.abc import Callable

import numpy as np

from paceline import seeds
from paceline.rows.columns.base import UNITS, Decision, labels_of
from paceline.rows.scoring.evaluator import Predicted
from paceline.rows.scoring.out_of_fold import of_heads
from paceline.rows.scoring.postprocess import Decider

FOLDS = 5


def cross_fit(
    sample: Predicted, plain: Decider, fit: Callable[[Predicted], Decider]
) -> dict[str, Decision] | None:
    """Return each head's cross-fitted decisions, or None if the rows are too many for it to matter."""
    batch, layout = sample.batch, plain.layout
    if not any(
        f"{name}/labelled" in batch and head.needs_cross_fitting(labels_of(batch, name), plain.heads[name])
        for name, head in layout.heads.items()
    ):
        return None
    units = batch.get(UNITS)
    if units is None or units.max() == 0:
        units = np.arange(len(batch["rows"]))
    if units.max() == 0:
        return None
    # Unrelated to the models' folds, since one fold's luck shows in the predictions for the others too.
    fold_ids = (seeds.generator(0, "cross-fitting").permutation(units.max() + 1) % FOLDS)[units]
    by_fold = []
    for fold in np.unique(fold_ids).tolist():
        scored = of_heads(sample, layout, fold_ids == fold)
        by_fold.append(fit(of_heads(sample, layout, fold_ids != fold)).decide(scored.outputs, scored.batch))
    places = np.argsort(np.argsort(fold_ids, kind="stable"))
    return {name: _joined([fold[name] for fold in by_fold]).only(places) for name in layout.heads}


def _joined(decisions: list[Decision]) -> Decision:
    fields = {name: [vars(decision)[name] for decision in decisions] for name in vars(decisions[0])}
    return Decision(**{name: np.concatenate(parts) for name, parts in fields.items() if parts[0] is not None})
