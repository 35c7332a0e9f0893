"""Fitting each member's ensemble weight for each head, from its logits on held-out rows."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from paceline import seeds
from paceline.config.blend import NETWORK
from paceline.config.schema import Config
from paceline.config.user_config import Values
from paceline.metrics import calibration
from paceline.rows.columns.base import of_column
from paceline.rows.columns.features import Targets
from paceline.rows.ensemble.validation import PredictionPass, ScoredSplit
from paceline.rows.models.registry import get_member
from paceline.rows.models.stored import FittedMember
from paceline.rows.scoring.evaluator import PredictedBatch
from paceline.rows.scoring.out_of_fold import cross_fit
from paceline.rows.scoring.postprocess import Hierarchy, Postprocessor, fit_calibration, fit_view_balances

STEPS, MAX_GRID_POINTS = 20, 2_000
DRAWS = 200
MIN_WEIGHT = 0.06
"""A member with less weight than this is not worth running."""


@dataclass(frozen=True)
class HeadWeights:
    """The ensemble weights of one head."""

    weights: dict[str, float]
    """Each member's weight. The weights sum to 1."""
    factors: dict[str, float]
    """The multiplier of each member's logits: its weight divided by the temperature that calibrates it."""


def fit_weights(logits: dict[str, np.ndarray], targets: Targets) -> HeadWeights:
    """Fit the members' ensemble weights for one head, from their held-out logits.

    The best weights are noisy, so they are averaged over simulated resamples of the held-out rows.
    """
    labelled = targets.weights.any(1)
    truth, row_weights = targets.values[labelled], targets.weights[labelled]
    candidates = {name: values[labelled] for name, values in logits.items() if np.isfinite(values).all()}
    candidates = candidates or {name: values[labelled] for name, values in logits.items()}
    # A member that is anticorrelated with the labels would be scaled to near zero, yet seem to have weight.
    candidates = {
        name: values
        for name, values in candidates.items()
        if labelled.any() and _correlates_with_labels(values, truth, row_weights)
    } or candidates
    if len(candidates) == 1 or not labelled.any():
        even = dict.fromkeys(candidates, 1 / len(candidates))
        return HeadWeights(even, even)
    inverse_temperature = {
        name: 1 / _fit_temperature(values, truth, row_weights.mean(1), targets.loss)
        for name, values in candidates.items()
    }
    stacked = np.stack([values * inverse_temperature[name] for name, values in candidates.items()]).astype(
        np.float32
    )
    grid = _simplex_grid(len(candidates))

    def best_factors(gradients: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        """For each row of `gradients`, minimise the loss's quadratic approximation around `factors`."""
        linear, quadratic = (factors @ hessian - gradients) @ grid.T, ((grid @ hessian) * grid).sum(1) + 1e-12
        # Probabilities get a temperature afterwards, so any multiple of their weights is equally good.
        scale = np.ones_like(linear) if targets.is_number else (linear / quadratic).clip(0.25, 4)
        best_index = (scale * (2 * linear - scale * quadratic)).argmax(1)
        return grid[best_index] * scale[np.arange(len(best_index)), best_index, None]

    factors = np.full(len(candidates), 1 / len(candidates))
    for _ in range(3):
        row_gradients, hessian = _loss_derivatives(stacked, factors, truth, row_weights, targets.loss)
        gradients, expansion_point = row_gradients.sum(1), factors
        factors = best_factors(gradients[None], hessian)[0]
    covariance = np.cov(row_gradients, bias=True) * row_gradients.shape[1]
    factors = expansion_point
    samples = best_factors(
        seeds.generator(0, "mix").multivariate_normal(gradients, covariance, DRAWS, check_valid="ignore"),
        hessian,
    )
    weights = (samples / samples.sum(1, keepdims=True)).mean(0)
    weights = np.where(weights < MIN_WEIGHT, 0, weights)
    kept_weights = {
        name: round(float(weight / weights.sum()), 4)
        for name, weight in zip(candidates, weights, strict=True)
        if weight
    }
    return HeadWeights(
        kept_weights, {name: weight * inverse_temperature[name] for name, weight in kept_weights.items()}
    )


def _simplex_grid(members: int) -> np.ndarray:
    """Return every way to share the weight in equal steps. With many members, the steps are coarser."""
    steps = next(n for n in range(STEPS, 0, -1) if math.comb(n + members - 1, n) <= MAX_GRID_POINTS)
    dividers = np.array([*itertools.combinations_with_replacement(range(steps + 1), members - 1)])
    return np.diff(dividers, prepend=0, append=steps) / steps


def _correlates_with_labels(logits: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> bool:
    """Return whether the logits have a positive weighted covariance with the labels."""
    row_weights = weights.mean(1)
    return bool(row_weights @ (logits * (truth - np.average(truth, 0, row_weights))).sum(1) > 0)


def _fit_temperature(logits: np.ndarray, truth: np.ndarray, weights: np.ndarray, loss: str) -> float:
    if loss == "softmax":
        return calibration.fit_softmax_temperature(logits, truth.argmax(1), weights)
    return calibration.fit_sigmoid_temperature(logits, truth, weights) if loss == "sigmoid" else 1.0


def _loss_derivatives(
    stacked: np.ndarray, factors: np.ndarray, truth: np.ndarray, weights: np.ndarray, loss: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's gradient of the loss, and the total Hessian, with respect to `factors`."""
    logits = np.tensordot(factors.astype(np.float32), stacked, 1)
    if loss == "softmax":
        probabilities = np.exp(calibration.log_softmax(logits))
        stacked, first, second = (
            stacked - (stacked * probabilities).sum(2, keepdims=True),
            probabilities - truth,
            probabilities,
        )
    elif loss == "sigmoid":
        probabilities = np.exp(calibration.log_sigmoid(logits))
        first, second = probabilities - truth, probabilities * (1 - probabilities)
    else:
        residuals = logits - truth
        second = (
            1 / np.abs(residuals).clip(0.1 * np.abs(residuals).mean() + 1e-9)
            if loss == "absolute"
            else np.ones_like(residuals)
        )
        first = residuals * second
    hessian_root = (stacked * np.sqrt(weights * second)).reshape(len(stacked), -1).astype(np.float64)
    return (stacked * (weights * first)).sum(2, dtype=np.float64), hessian_root @ hessian_root.T


@dataclass(frozen=True)
class WeightedEnsemble:
    """An ensemble with fitted weights, and the validation metrics of the whole and of each member."""

    valid: ScoredSplit
    earning_members: list[FittedMember]
    """The members with a nonzero weight, with all their cross-validation fits."""
    weights: dict[str, dict[str, float]]
    """The weights, keyed by member and then by each head that it predicts."""
    alone: dict[str, ScoredSplit]

    def members(self) -> list[FittedMember]:
        """Return the members with a nonzero weight, trimmed for saving."""
        return [
            FittedMember(
                member.name, member.head, *get_member(member.name).select_fits(member.tensors, member.fits)
            )
            for member in self.earning_members
        ]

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
    members: list[FittedMember],
    has_network: bool,
    uncalibrated: Postprocessor,
    config: Config,
    hierarchies: list[Hierarchy],
) -> WeightedEnsemble:
    """Fit the ensemble weights and calibration on validation rows, and score the ensemble and each member."""
    heads_by_member: dict[str, list[str]] = {NETWORK: list(config.heads)} if has_network else {}
    for member in members:
        heads_by_member.setdefault(member.name, []).append(member.head)

    def fit_mixes(sample: PredictedBatch) -> tuple[Postprocessor, dict[str, HeadWeights]]:
        postprocessor, mixes = (
            fit_view_balances(uncalibrated, config.calibrate, sample.outputs, sample.batch),
            {},
        )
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

    def calibrate(postprocessor: Postprocessor, sample: PredictedBatch = valid.sample) -> Postprocessor:
        return fit_calibration(postprocessor, config.calibrate, hierarchies, sample.outputs, sample.batch)

    postprocessor, mixes = fit_mixes(valid.sample)
    single_mixes = [
        postprocessor.calibration.mixes | {head: {name: 1.0} for head in heads if head in mixes}
        for name, heads in heads_by_member.items()
    ]
    ensemble_result, *member_results = valid.score(
        calibrate(postprocessor),
        *(calibrate(postprocessor.with_calibration(mixes=single_mix)) for single_mix in single_mixes),
        cross_fitted=cross_fit(valid.sample, uncalibrated, lambda rows: calibrate(fit_mixes(rows)[0], rows)),
    )
    weights = {
        name: {head: mixes[head].weights.get(name, 0.0) if head in mixes else 1.0 for head in heads}
        for name, heads in heads_by_member.items()
    }
    kept_members = [member for member in members if weights[member.name][member.head]]
    return WeightedEnsemble(
        ensemble_result, kept_members, weights, dict(zip(heads_by_member, member_results, strict=True))
    )
