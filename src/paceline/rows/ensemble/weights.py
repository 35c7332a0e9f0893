"""Fitting an ensemble's weights and calibration on held-out rows, and scoring it beside its members."""

import math
from dataclasses import dataclass

import numpy as np

from paceline.config.blend import NETWORK
from paceline.config.schema import Config
from paceline.config.user_config import Values
from paceline.rows.columns.base import of_column
from paceline.rows.ensemble.selection import HeadWeights, fit_weights
from paceline.rows.ensemble.validation import PredictionPass, ScoredSplit
from paceline.rows.models.registry import get_member
from paceline.rows.models.stored import FittedMember
from paceline.rows.scoring.evaluator import PredictedBatch
from paceline.rows.scoring.out_of_fold import cross_fit, drop_inputs
from paceline.rows.scoring.postprocess import Hierarchy, Postprocessor, fit_calibration, fit_view_balances

WEIGHT_OF_A_FIT = 0.1
"""A slow member keeps a fit for each such share of the ensemble. A fit's noise counts by its weight squared,
so more would slow predictions and gain next to nothing."""


@dataclass(frozen=True)
class WeightedEnsemble:
    """An ensemble with fitted weights, and the validation metrics of the whole and of each member."""

    valid: ScoredSplit
    earning_members: list[FittedMember]
    """The members with a nonzero weight, with all their cross-validation fits."""
    weights: dict[str, dict[str, float]]
    """The weights, keyed by member and then by each head that it predicts."""
    alone: dict[str, ScoredSplit]

    def members(self, is_cross_validated: bool) -> list[FittedMember]:
        """Return the members with a nonzero weight, trimmed for saving.

        Cross-validation scores one fit at a time, so its score still holds where a slow member keeps fewer.
        """
        members = []
        for member in self.earning_members:
            kind, fits = get_member(member.name), member.fits
            if is_cross_validated and kind.is_slow:
                fits = fits[: math.ceil(self.weights[member.name][member.head] / WEIGHT_OF_A_FIT)]
            members.append(FittedMember(member.name, member.head, *kind.select_fits(member.tensors, fits)))
        return members

    def network_gain(self) -> float:
        """Return the fraction by which the ensemble's loss is below the best non-network member's."""
        heads = self.weights[NETWORK].keys()
        rivals = [
            name for name, by_head in self.weights.items() if name != NETWORK and by_head.keys() == heads
        ]
        losses = [
            scored.evaluator.metrics()["loss"] or 0.0
            for scored in (self.valid, *(self.alone[name] for name in rivals))
        ]
        return 1 - losses[0] / min(losses[1:]) if rivals and all(losses) else 1.0

    def member_summaries(self, seconds: dict[str, float]) -> dict[str, Values]:
        """Return each member's weights, own validation metrics and fitting time, for the run's result."""
        summaries = {}
        for name, weights in self.weights.items():
            result = self.alone[name].evaluator.result()
            if len(weights) < len(result["heads"]):
                result = {"rows": result["rows"], "heads": {head: result["heads"][head] for head in weights}}
            summaries[name] = {"weights": weights, "valid": result, "seconds": seconds[name]}
        return summaries


def fit_ensemble(
    valid: PredictionPass,
    tuning: PredictedBatch,
    members: list[FittedMember],
    has_network: bool,
    uncalibrated: Postprocessor,
    config: Config,
    hierarchies: list[Hierarchy],
) -> WeightedEnsemble:
    """Fit the weights and calibration on `tuning`, and score the ensemble and each member on `valid`.

    Both predict the same rows, and differ only under `data.repeats`.
    """
    heads_by_member: dict[str, list[str]] = {NETWORK: list(config.heads)} if has_network else {}
    for member in members:
        heads_by_member.setdefault(member.name, []).append(member.head)

    def fit_mixes(sample: PredictedBatch) -> tuple[Postprocessor, dict[str, HeadWeights]]:
        postprocessor = fit_view_balances(uncalibrated, config.calibrate, sample.outputs, sample.batch)
        mixes = {}
        for head in dict.fromkeys(member.head for member in members):
            targets = uncalibrated.preprocessor.heads[head].targets(
                of_column(sample.batch, head), config.heads[head]
            )
            assert targets
            names = [
                name
                for name, heads in heads_by_member.items()
                if head in heads and name in config.blend.members
            ]
            mixes[head] = fit_weights(
                {name: postprocessor.scores_of(name, head, sample.outputs) for name in names}, targets
            )
        return postprocessor.with_calibration(
            mixes={head: head_mix.factors for head, head_mix in mixes.items()}
        ), mixes

    def calibrate(postprocessor: Postprocessor, sample: PredictedBatch = tuning) -> Postprocessor:
        return fit_calibration(postprocessor, config.calibrate, hierarchies, sample.outputs, sample.batch)

    def fit_on(rows: PredictedBatch) -> Postprocessor:
        if tuning is not valid.sample:
            rows = drop_inputs(
                tuning, uncalibrated.preprocessor, np.isin(tuning.batch["rows"], rows.batch["rows"])
            )
        return calibrate(fit_mixes(rows)[0], rows)

    postprocessor, mixes = fit_mixes(tuning)
    single_mixes = [
        postprocessor.calibration.mixes | {head: {name: 1.0} for head in heads if head in mixes}
        for name, heads in heads_by_member.items()
    ]
    ensemble_result, *member_results = valid.score(
        calibrate(postprocessor),
        *(calibrate(postprocessor.with_calibration(mixes=single_mix)) for single_mix in single_mixes),
        cross_fitted=cross_fit(valid.sample, uncalibrated, fit_on),
    )
    weights = {
        name: {head: mixes[head].weights.get(name, 0.0) if head in mixes else 1.0 for head in heads}
        for name, heads in heads_by_member.items()
    }
    kept_members = [member for member in members if weights[member.name][member.head]]
    return WeightedEnsemble(
        ensemble_result, kept_members, weights, dict(zip(heads_by_member, member_results, strict=True))
    )
