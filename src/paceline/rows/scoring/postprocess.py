"""From a predictor's outputs to what is predicted. `evaluate`, `predict` and `serve` all decide here."""

import functools
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from paceline import notices
from paceline.config.blend import NETWORK
from paceline.config.heads import Calibrate, Head
from paceline.config.user_config import Values
from paceline.metrics.calibration import log_softmax
from paceline.rows.columns.base import Adjustment, Decision, Dense, labels_of, of_column, weights_of
from paceline.rows.columns.preprocessor import Layout

FEWEST_TO_LEAN = 30


@dataclass(frozen=True)
class Hierarchy:
    """A head whose class tells those of others."""

    head: str
    implies: dict[str, list[int]]
    """For each other head, the class that each of this one's implies."""
    weight: float = 1.0
    """What the others' scores count for, beside this one's."""

    @property
    def names(self) -> list[str]:
        return [self.head, *self.implies]


@dataclass(frozen=True)
class Calibration:
    """What was fitted on held-out rows."""

    heads: dict[str, Adjustment] = field(default_factory=dict)
    hierarchies: list[Hierarchy] = field(default_factory=list)
    leans: dict[str, float] = field(default_factory=dict)
    """From -1, the first of an encoder's two views alone, to 1, the second alone."""
    mixes: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each head of a blend, what multiplies each member's scores."""

    def mix_of(self, head: str) -> dict[str, float]:
        return self.mixes.get(head, {NETWORK: 1.0})

    def of(self, head: str) -> Adjustment:
        return self.heads.get(head, Adjustment())

    def to_json(self) -> Values:
        return {
            "temperatures": {n: own.temperature for n, own in self.heads.items() if own.temperature},
            "thresholds": {n: own.thresholds for n, own in self.heads.items() if own.thresholds},
            "counts": {n: own.counts for n, own in self.heads.items() if own.counts},
            "effective_rows": {n: own.effective_rows for n, own in self.heads.items() if own.counts},
            "families": [asdict(hierarchy) for hierarchy in self.hierarchies],
            "leans": self.leans,
            "mixes": self.mixes,
        }

    @staticmethod
    def from_json(stored: Values) -> "Calibration":
        parts = [stored.get(part, {}) for part in ("temperatures", "thresholds", "counts", "effective_rows")]
        return Calibration(
            {name: Adjustment(*(part.get(name) for part in parts)) for own in parts for name in own},
            [Hierarchy(**entry) for entry in stored.get("families", [])],
            stored.get("leans", {}),
            stored.get("mixes", {}),
        )


@dataclass(frozen=True)
class Decider:
    layout: Layout
    heads: dict[str, Head]
    calibration: Calibration

    def adding(self, **parts: Any) -> "Decider":
        return replace(self, calibration=replace(self.calibration, **parts))

    @functools.cached_property
    def adjustments(self) -> dict[str, Adjustment]:
        heads = self.layout.heads.items()
        return {name: codec.settled(self.calibration.of(name), self.heads[name]) for name, codec in heads}

    def warn_of_shortfalls(self) -> None:
        for name, codec in self.layout.heads.items():
            if shortfall := codec.shortfall(name, self.adjustments[name], self.heads[name]):
                notices.warn(shortfall)

    def decide(self, outputs: Dense, batch: Dense) -> dict[str, Decision]:
        joint: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        for hierarchy in self.calibration.hierarchies:
            joint |= self.jointly(hierarchy, outputs)
        decisions = {}
        for name, adjustment in self.adjustments.items():
            if name in joint and adjustment.cut is None:
                decisions[name] = Decision.among(*joint[name], adjustment)
            else:
                scores = joint[name][0] if name in joint else self.scores(name, outputs)
                if f"{name}/trend" in outputs:
                    scores = scores + outputs[f"{name}/trend"]
                decisions[name] = self.layout.heads[name].decide(scores, of_column(batch, name), adjustment)
        return decisions

    def scores(self, name: str, outputs: Dense) -> np.ndarray:
        mix = self.calibration.mix_of(name).items()
        if name not in self.calibration.mixes:  # its outputs may be of any sort
            return self.scores_of(NETWORK, name, outputs)
        return np.sum([factor * self.scores_of(member, name, outputs) for member, factor in mix], 0)

    def scores_of(self, member: str, name: str, outputs: Dense) -> np.ndarray:
        if member != NETWORK:
            return outputs[f"{name}/{member}"]
        scores = self.layout.heads[name].scores(of_column(outputs, name), self.heads[name])
        lean = self.calibration.leans.get(name)
        return scores + lean * outputs[f"{name}/contrast"] if lean else scores

    def jointly(self, hierarchy: Hierarchy, outputs: Dense) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each head's scores and choice, when only the combinations that training had are possible."""
        scores = log_softmax(self.scores(hierarchy.head, outputs))
        for name, implied in hierarchy.implies.items():
            scores = scores + hierarchy.weight * log_softmax(self.scores(name, outputs))[:, implied]
        chosen = scores.argmax(1)
        chances = np.exp(log_softmax(scores / (self.calibration.of(hierarchy.head).temperature or 1.0)))
        decided = {hierarchy.head: (scores, chosen)}
        for name, implied in hierarchy.implies.items():
            sums = np.zeros((self.layout.heads[name].width(), len(chances)))
            np.add.at(sums, implied, chances.T)
            decided[name] = (np.log(sums.T + 1e-30), np.array(implied)[chosen])
        return decided


def leaning(decider: Decider, allowed: Calibrate, outputs: Dense, batch: Dense) -> Decider:
    """With the network's two views weighed, where it has two."""
    two_views = [name for name in decider.heads if f"{name}/contrast" in outputs and allowed.views]
    return decider.adding(leans={name: _best_lean(decider, name, outputs, batch) for name in two_views})


def calibrated(
    decider: Decider, allowed: Calibrate, candidates: list[Hierarchy], outputs: Dense, batch: Dense
) -> Decider:
    """With all that is fitted to the mixed scores of held-out rows, each part given those before it."""
    gaining = [_best_weight(decider, own, outputs, batch) for own in (candidates if allowed.joint else ())]
    decider = decider.adding(hierarchies=[own for own in gaining if own])
    within = {name: own for own in decider.calibration.hierarchies for name in own.names}
    # A hierarchy's finest head comes first, since the others' chances are sums of its own.
    for name in sorted(decider.layout.heads, key=lambda name: name in within and within[name].head != name):
        scores = (
            decider.jointly(within[name], outputs)[name][0]
            if name in within
            else decider.scores(name, outputs)
        )
        adjustment = decider.layout.heads[name].calibrate(scores, labels_of(batch, name), allowed)
        decider = decider.adding(heads=decider.calibration.heads | {name: adjustment})
    return decider


def _best_weight(decider: Decider, hierarchy: Hierarchy, outputs: Dense, batch: Dense) -> Hierarchy | None:
    """None if the heads do better apart."""
    truths = np.array([batch[f"{name}/ids"] for name in hierarchy.names])
    apart = np.array([decider.scores(name, outputs).argmax(1) for name in hierarchy.names])
    weights = weights_of(of_column(batch, hierarchy.head))
    best_hits, best = weights @ (apart == truths).all(0), None
    for tried in (replace(hierarchy, weight=weight) for weight in (1.0, 0.5)):
        together = decider.jointly(tried, outputs)
        hits = weights @ (np.array([together[name][1] for name in hierarchy.names]) == truths).all(0)
        if hits >= best_hits:
            best_hits, best = hits, tried
    return best


def _best_lean(decider: Decider, name: str, outputs: Dense, batch: Dense) -> float:
    keep, codec = batch[f"{name}/labelled"], decider.layout.heads[name]
    if keep.sum() < FEWEST_TO_LEAN:
        return 0.0
    scores, contrast = outputs[f"{name}/scores"][keep], outputs[f"{name}/contrast"][keep]
    labels = {part: array[keep] for part, array in of_column(batch, name).items()}
    # The loss is smooth in the lean, so a few points find its low.
    leans = np.array([-0.9, -0.5, 0.0, 0.5])
    mixes = (scores + np.float32(lean) * contrast for lean in leans)
    losses = np.array([codec.held_out_loss(mix, labels, decider.heads[name]) for mix in mixes], float)
    if not np.isfinite(losses).all():
        return 0.0
    fine = np.linspace(-1, 0.8, 37)
    return round(float(fine[np.polyval(np.polyfit(leans, losses, 3), fine).argmin()]), 2)


def find_hierarchies(labels: dict[str, tuple[np.ndarray, int]]) -> list[Hierarchy]:
    """Heads whose label implies others'.

    `labels` gives each head's training ids and its number of classes.
    """
    found, free = [], sorted(labels, key=lambda name: -labels[name][1])
    while free:
        head, implies = free.pop(0), {}
        for other in list(free):
            (fine, classes), (coarse, others) = labels[head], labels[other]
            both = (fine >= 0) & (coarse >= 0)
            pairs, counts = np.unique(fine[both].astype(np.int64) * others + coarse[both], return_counts=True)
            implied = np.full(classes, -1)
            for pair in pairs[np.argsort(counts, kind="stable")].tolist():  # the most common pair comes last
                implied[pair // others] = pair % others
            # A few mislabelled rows are allowed, but not so many that a class could never be predicted.
            if (
                (implied >= 0).all()
                and len(set(implied)) == others
                and (implied[fine[both]] == coarse[both]).mean() > 0.995
            ):
                implies[other] = implied.tolist()
                free.remove(other)
        if implies:
            found.append(Hierarchy(head, implies))
    return found
