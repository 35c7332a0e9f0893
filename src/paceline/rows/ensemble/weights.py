"""How much each member counts for one head, from their scores on held-out rows."""

import itertools
from dataclasses import dataclass

import numpy as np

from paceline import seeds
from paceline.config.blend import NETWORK
from paceline.config.schema import Config
from paceline.config.user_config import Values
from paceline.metrics import calibration
from paceline.rows.columns.base import of_column
from paceline.rows.columns.features import Targets
from paceline.rows.ensemble.blend import Member
from paceline.rows.ensemble.validation import Pass, Scored
from paceline.rows.scoring.cross_fitting import cross_fit
from paceline.rows.scoring.evaluator import Predicted
from paceline.rows.scoring.postprocess import Decider, Hierarchy, calibrated, leaning

STEPS = 20
DRAWS = 200
LEAST_WEIGHT = 0.06
"""Less would not be worth running the member for."""


@dataclass(frozen=True)
class Mix:
    weights: dict[str, float]
    """They add up to 1."""
    factors: dict[str, float]
    """What multiplies each member's scores: its weight, over the temperature that makes it honest alone."""


def mix(scores: dict[str, np.ndarray], targets: Targets) -> Mix:
    """The best weights are noisy, so this is their mean over held-out rows that might have been drawn."""
    known = targets.weights.any(1)
    truth, row_weights = targets.values[known], targets.weights[known]
    finite = {name: own[known] for name, own in scores.items() if np.isfinite(own).all()}
    finite = finite or {name: own[known] for name, own in scores.items()}
    # Turned down to almost nothing, a member that points the wrong way would still seem to carry weight.
    finite = {
        name: own for name, own in finite.items() if known.any() and _agrees(own, truth, row_weights)
    } or finite
    if len(finite) == 1 or not known.any():
        even = dict.fromkeys(finite, 1 / len(finite))
        return Mix(even, even)
    sharpness = {
        name: 1 / _temperature(own, truth, row_weights.mean(1), targets.loss) for name, own in finite.items()
    }
    stacked = np.stack([own * sharpness[name] for name, own in finite.items()]).astype(np.float32)
    shares = itertools.product(range(STEPS + 1), repeat=len(finite))
    grid = np.array([own for own in shares if sum(own) == STEPS]) / STEPS

    def best(slopes: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        """For each row of `slopes`, the lowest point of the loss as a parabola around the present factors."""
        along, bend = (factors @ curvature - slopes) @ grid.T, ((grid @ curvature) * grid).sum(1) + 1e-12
        # Chances get a temperature afterwards, so for them any multiple of a mix is as good as the mix.
        stretch = np.ones_like(along) if targets.is_number else (along / bend).clip(0.25, 4)
        at = (stretch * (2 * along - stretch * bend)).argmax(1)
        return grid[at] * stretch[np.arange(len(at)), at, None]

    factors = np.full(len(finite), 1 / len(finite))
    for _ in range(3):
        by_row, curvature = _slopes(stacked, factors, truth, row_weights, targets.loss)
        slopes, around = by_row.sum(1), factors
        factors = best(slopes[None], curvature)[0]
    noise = np.cov(by_row, bias=True) * by_row.shape[1]
    factors = around
    drawn = best(
        seeds.generator(0, "mix").multivariate_normal(slopes, noise, DRAWS, check_valid="ignore"), curvature
    )
    weights = (drawn / drawn.sum(1, keepdims=True)).mean(0)
    weights = np.where(weights < LEAST_WEIGHT, 0, weights)
    earned = {
        name: round(float(own / weights.sum()), 4) for name, own in zip(finite, weights, strict=True) if own
    }
    return Mix(earned, {name: weight * sharpness[name] for name, weight in earned.items()})


def _agrees(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> bool:
    """Whether the scores rise with the labels."""
    by_row = weights.mean(1)
    return bool(by_row @ (scores * (truth - np.average(truth, 0, by_row))).sum(1) > 0)


def _temperature(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray, loss: str) -> float:
    if loss == "softmax":
        return calibration.softmax_temperature(scores, truth.argmax(1), weights)
    return calibration.sigmoid_temperature(scores, truth, weights) if loss == "sigmoid" else 1.0


def _slopes(
    stacked: np.ndarray, factors: np.ndarray, truth: np.ndarray, weights: np.ndarray, loss: str
) -> tuple[np.ndarray, np.ndarray]:
    """By the members' factors: each row's gradient of the loss, and the Hessian of the sum."""
    scores = np.tensordot(factors.astype(np.float32), stacked, 1)
    if loss == "softmax":
        chances = np.exp(calibration.log_softmax(scores))
        stacked, first, second = stacked - (stacked * chances).sum(2, keepdims=True), chances - truth, chances
    elif loss == "sigmoid":
        chances = np.exp(calibration.log_sigmoid(scores))
        first, second = chances - truth, chances * (1 - chances)
    else:
        gaps = scores - truth
        second = (
            1 / np.abs(gaps).clip(0.1 * np.abs(gaps).mean() + 1e-9)
            if loss == "absolute"
            else np.ones_like(gaps)
        )
        first = gaps * second
    rooted = (stacked * np.sqrt(weights * second)).reshape(len(stacked), -1).astype(np.float64)
    return (stacked * (weights * first)).sum(2, dtype=np.float64), rooted @ rooted.T


@dataclass(frozen=True)
class Blended:
    valid: Scored
    judges: list[Member]
    """The members that have earned a weight, with all their fits."""
    weights: dict[str, dict[str, float]]
    """By member, and then by each head that it serves."""
    alone: dict[str, Scored]

    def members(self) -> list[Member]:
        """As they are stored."""
        return [member.trimmed() for member in self.judges]

    def network_gain(self) -> float:
        """The share by which the blend's loss is below that of the best other member alone."""
        heads = self.weights[NETWORK].keys()
        whole = [name for name, own in self.weights.items() if name != NETWORK and own.keys() == heads]
        losses = [
            own.board.metrics()["loss"] or 0.0 for own in (self.valid, *(self.alone[name] for name in whole))
        ]
        return 1 - losses[0] / min(losses[1:]) if whole and all(losses) else 1.0

    def account(self, seconds: dict[str, float]) -> dict[str, Values]:
        account = {}
        for name, weights in self.weights.items():
            result = self.alone[name].board.result()
            if len(weights) < len(result["heads"]):
                result = {"rows": result["rows"], "heads": {head: result["heads"][head] for head in weights}}
            account[name] = {"weights": weights, "valid": result, "seconds": seconds[name]}
        return account


def weigh(
    valid: Pass, members: list[Member], plain: Decider, config: Config, hierarchies: list[Hierarchy]
) -> Blended:
    serving: dict[str, list[str]] = {NETWORK: list(config.heads)}
    for member in members:
        serving.setdefault(member.name, []).append(member.head)

    def mixes_on(sample: Predicted) -> tuple[Decider, dict[str, Mix]]:
        decider, mixes = leaning(plain, config.calibrate, sample.outputs, sample.batch), {}
        for head in dict.fromkeys(member.head for member in members):
            targets = plain.layout.heads[head].targets(of_column(sample.batch, head), config.heads[head])
            assert targets
            names = [
                name for name, heads in serving.items() if head in heads and name in config.blend.members
            ]
            mixes[head] = mix(
                {name: decider.scores_of(name, head, sample.outputs) for name in names}, targets
            )
        return decider.adding(mixes={head: found.factors for head, found in mixes.items()}), mixes

    def finished(decider: Decider, sample: Predicted = valid.sample) -> Decider:
        return calibrated(decider, config.calibrate, hierarchies, sample.outputs, sample.batch)

    decider, mixes = mixes_on(valid.sample)
    solos = [{head: {name: 1.0} for head in heads if head in mixes} for name, heads in serving.items()]
    whole, *alone = valid.score(
        finished(decider),
        *(finished(decider.adding(mixes=solo)) for solo in solos),
        cross_fitted=cross_fit(valid.sample, plain, lambda rows: finished(mixes_on(rows)[0], rows)),
    )
    weights = {
        name: {head: mixes[head].weights.get(name, 0.0) if head in mixes else 1.0 for head in heads}
        for name, heads in serving.items()
    }
    earning = [member for member in members if weights[member.name][member.head]]
    return Blended(whole, earning, weights, dict(zip(serving, alone, strict=True)))
