"""Turning a model's raw outputs into predictions, for `evaluate`, `predict` and `serve` alike."""

import functools
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from paceline import notices
from paceline.config.blend import NETWORK
from paceline.config.heads import Calibrate, Head
from paceline.config.user_config import Values
from paceline.metrics.calibration import log_softmax
from paceline.rows.columns.base import Dense, of_column
from paceline.rows.columns.head_base import Decision, HeadCalibration, labels_of, weights_of
from paceline.rows.columns.preprocessor import Preprocessor

MIN_ROWS_TO_BALANCE_VIEWS = 30


@dataclass(frozen=True)
class Hierarchy:
    """A fine-grained head whose class determines the classes of coarser heads."""

    head: str
    implies: dict[str, list[int]]
    """For each other head, the class that each of this one's implies."""
    weight: float = 1.0
    """The weight of the other heads' log-probabilities, relative to this one's."""

    @property
    def names(self) -> list[str]:
        """The name of this head, followed by those of the heads that it implies."""
        return [self.head, *self.implies]


@dataclass(frozen=True)
class Calibration:
    """The postprocessing parameters that were fitted on held-out rows."""

    heads: dict[str, HeadCalibration] = field(default_factory=dict)
    hierarchies: list[Hierarchy] = field(default_factory=list)
    leans: dict[str, float] = field(default_factory=dict)
    """Each head's balance of an encoder's two views, from -1 (only the first) to 1 (only the second)."""
    mixes: dict[str, dict[str, float]] = field(default_factory=dict)
    """Each head's ensemble weights, which multiply each model's logits."""

    def ensemble_weights_of(self, head: str) -> dict[str, float]:
        """Return a head's ensemble weights. Without an ensemble, the network has all the weight."""
        return self.mixes.get(head, {NETWORK: 1.0})

    def of(self, head: str) -> HeadCalibration:
        """Return a head's calibration, or a neutral one if none was fitted."""
        return self.heads.get(head, HeadCalibration())

    def to_json(self) -> Values:
        heads = self.heads.items()
        return {
            "temperatures": {name: fitted.temperature for name, fitted in heads if fitted.temperature},
            "thresholds": {name: fitted.thresholds for name, fitted in heads if fitted.thresholds},
            "counts": {name: fitted.counts for name, fitted in heads if fitted.counts},
            "effective_rows": {name: fitted.effective_rows for name, fitted in heads if fitted.counts},
            "biases": {name: fitted.bias for name, fitted in heads if fitted.bias},
            "families": [asdict(hierarchy) for hierarchy in self.hierarchies],
            "leans": self.leans,
            "mixes": self.mixes,
        }

    @staticmethod
    def from_json(stored: Values) -> "Calibration":
        keys = ("temperatures", "thresholds", "counts", "effective_rows", "biases")
        parts = [stored.get(key, {}) for key in keys]
        names = [name for by_head in parts for name in by_head]
        heads = {name: HeadCalibration(*(part.get(name) for part in parts)) for name in names}
        hierarchies = [Hierarchy(**entry) for entry in stored.get("families", [])]
        return Calibration(heads, hierarchies, stored.get("leans", {}), stored.get("mixes", {}))


@dataclass(frozen=True)
class Postprocessor:
    """The postprocessor, which applies ensemble weights, calibration and thresholds to raw outputs."""

    preprocessor: Preprocessor
    heads: dict[str, Head]
    calibration: Calibration

    def with_calibration(self, **parts: Any) -> "Postprocessor":
        """Return a copy with some fields of its calibration replaced."""
        return replace(self, calibration=replace(self.calibration, **parts))

    @functools.cached_property
    def head_calibrations(self) -> dict[str, HeadCalibration]:
        """Each head's calibration, completed by the settings that may change after training."""
        heads = self.preprocessor.heads.items()
        return {
            name: codec.apply_settings(self.calibration.of(name), self.heads[name]) for name, codec in heads
        }

    @functools.cached_property
    def min_confidences(self) -> dict[str, Any]:
        """The confidence below which each head abstains, for the heads that are set to."""
        settings = {name: getattr(head, "min_confidence", None) for name, head in self.heads.items()}
        return {name: least for name, least in settings.items() if least}

    def warn_of_shortfalls(self) -> None:
        """Warn of each head whose settings ask for more than the model can achieve."""
        for name, codec in self.preprocessor.heads.items():
            if shortfall := codec.describe_shortfall(name, self.head_calibrations[name], self.heads[name]):
                notices.warn(shortfall)

    def decide(self, outputs: Dense, batch: Dense) -> dict[str, Decision]:
        """Return each head's predictions and probabilities for a batch."""
        joint: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        for hierarchy in self.calibration.hierarchies:
            joint |= self.decide_jointly(hierarchy, outputs)
        decisions = {}
        for name, calibration in self.head_calibrations.items():
            if name in joint and calibration.cut is None:
                decisions[name] = Decision.among(*joint[name], calibration)
            else:
                logits = joint[name][0] if name in joint else self.scores(name, outputs)
                if f"{name}/trend" in outputs:
                    logits = logits + outputs[f"{name}/trend"]
                codec = self.preprocessor.heads[name]
                decisions[name] = codec.decide(logits, of_column(batch, name), calibration)
        return decisions

    def scores(self, name: str, outputs: Dense) -> np.ndarray:
        """Return a head's logits, or a number's raw prediction, as the weighted sum over the ensemble."""
        weights = self.calibration.ensemble_weights_of(name).items()
        if name not in self.calibration.mixes:  # its outputs may be of any sort
            return self.scores_of(NETWORK, name, outputs)
        return np.sum([weight * self.scores_of(member, name, outputs) for member, weight in weights], 0)

    def scores_of(self, member: str, name: str, outputs: Dense) -> np.ndarray:
        """Return one model's logits for a head. The network's include the weighting of its two views."""
        if member != NETWORK:
            return outputs[f"{name}/{member}"]
        logits = self.preprocessor.heads[name].scores(of_column(outputs, name), self.heads[name])
        balance = self.calibration.leans.get(name)
        return logits + balance * outputs[f"{name}/contrast"] if balance else logits

    def decide_jointly(
        self, hierarchy: Hierarchy, outputs: Dense
    ) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Return each head's logits and chosen class, allowing only the combinations seen in training."""
        logits = log_softmax(self.scores(hierarchy.head, outputs))
        for name, implied in hierarchy.implies.items():
            logits = logits + hierarchy.weight * log_softmax(self.scores(name, outputs))[:, implied]
        chosen = logits.argmax(1)
        probabilities = np.exp(log_softmax(logits / (self.calibration.of(hierarchy.head).temperature or 1.0)))
        decided = {hierarchy.head: (logits, chosen)}
        for name, implied in hierarchy.implies.items():
            sums = np.zeros((self.preprocessor.heads[name].width(), len(probabilities)))
            np.add.at(sums, implied, probabilities.T)
            decided[name] = (np.log(sums.T + 1e-30), np.array(implied)[chosen])
        return decided


def fit_view_balances(
    postprocessor: Postprocessor, settings: Calibrate, outputs: Dense, batch: Dense
) -> Postprocessor:
    """Return the postprocessor with each head's fitted balance of a frozen and a fine-tuned encoder."""
    two_views = [name for name in postprocessor.heads if f"{name}/contrast" in outputs and settings.views]
    return postprocessor.with_calibration(
        leans={name: _fit_view_balance(postprocessor, name, outputs, batch) for name in two_views}
    )


def fit_calibration(
    postprocessor: Postprocessor,
    settings: Calibrate,
    candidates: list[Hierarchy],
    outputs: Dense,
    batch: Dense,
) -> Postprocessor:
    """Return the postprocessor with hierarchies, temperatures and thresholds fitted on held-out rows.

    Each is fitted on the ensemble's logits, given those that were fitted before it.
    """
    fitted = [
        _fit_hierarchy_weight(postprocessor, candidate, outputs, batch)
        for candidate in (candidates if settings.joint else ())
    ]
    hierarchies = [hierarchy for hierarchy in fitted if hierarchy]
    postprocessor = postprocessor.with_calibration(hierarchies=hierarchies)
    hierarchy_of = {name: hierarchy for hierarchy in hierarchies for name in hierarchy.names}
    # A hierarchy's finest head comes first, since the others' probabilities are sums of its own.
    heads = postprocessor.preprocessor.heads
    implied = {name for hierarchy in hierarchies for name in hierarchy.implies}
    for name in sorted(heads, key=lambda name: name in implied):
        joint = postprocessor.decide_jointly(hierarchy_of[name], outputs) if name in hierarchy_of else {}
        logits = joint[name][0] if joint else postprocessor.scores(name, outputs)
        calibrated = {name: heads[name].calibrate(logits, labels_of(batch, name), settings)}
        postprocessor = postprocessor.with_calibration(heads=postprocessor.calibration.heads | calibrated)
    return postprocessor


def _fit_hierarchy_weight(
    postprocessor: Postprocessor, hierarchy: Hierarchy, outputs: Dense, batch: Dense
) -> Hierarchy | None:
    """Return the hierarchy weighted for the most exact matches, or None if the heads do better apart."""
    labels = np.array([batch[f"{name}/ids"] for name in hierarchy.names])
    independent = np.array([postprocessor.scores(name, outputs).argmax(1) for name in hierarchy.names])
    weights = weights_of(of_column(batch, hierarchy.head))
    best_hits, best = weights @ (independent == labels).all(0), None
    for candidate in (replace(hierarchy, weight=weight) for weight in (1.0, 0.5)):
        joint = postprocessor.decide_jointly(candidate, outputs)
        hits = weights @ (np.array([joint[name][1] for name in hierarchy.names]) == labels).all(0)
        if hits >= best_hits:
            best_hits, best = hits, candidate
    return best


def _fit_view_balance(postprocessor: Postprocessor, name: str, outputs: Dense, batch: Dense) -> float:
    """Return the balance between a head's two views that minimizes the held-out loss, or 0 if unknown."""
    keep, codec = batch[f"{name}/labelled"], postprocessor.preprocessor.heads[name]
    if keep.sum() < MIN_ROWS_TO_BALANCE_VIEWS:
        return 0.0
    logits, contrast = outputs[f"{name}/scores"][keep], outputs[f"{name}/contrast"][keep]
    labels = {part: array[keep] for part, array in of_column(batch, name).items()}
    # The loss is smooth in the balance, so a cubic through a few points finds its minimum.
    balances = np.array([-0.9, -0.5, 0.0, 0.5])
    candidate_logits = (logits + np.float32(balance) * contrast for balance in balances)
    settings = postprocessor.heads[name]
    losses = np.array([codec.held_out_loss(mixed, labels, settings) for mixed in candidate_logits], float)
    if not np.isfinite(losses).all():
        return 0.0
    grid = np.linspace(-1, 0.8, 37)
    return round(float(grid[np.polyval(np.polyfit(balances, losses, 3), grid).argmin()]), 2)


def find_hierarchies(labels: dict[str, tuple[np.ndarray, int]]) -> list[Hierarchy]:
    """Find the heads whose label determines the labels of other heads.

    `labels` gives each head's training class ids and its number of classes.
    """
    hierarchies, remaining = [], sorted(labels, key=lambda name: -labels[name][1])
    while remaining:
        head, implies = remaining.pop(0), {}
        for other in list(remaining):
            (fine, classes), (coarse, coarse_classes) = labels[head], labels[other]
            both = (fine >= 0) & (coarse >= 0)
            pairs, counts = np.unique(
                fine[both].astype(np.int64) * coarse_classes + coarse[both], return_counts=True
            )
            implied = np.full(classes, -1)
            for pair in pairs[np.argsort(counts, kind="stable")].tolist():  # the most common pair comes last
                implied[pair // coarse_classes] = pair % coarse_classes
            # A few mislabelled rows are allowed, but not so many that a class could never be predicted.
            covers_all = (implied >= 0).all() and len(set(implied)) == coarse_classes
            if covers_all and (implied[fine[both]] == coarse[both]).mean() > 0.995:
                implies[other] = implied.tolist()
                remaining.remove(other)
        if implies:
            hierarchies.append(Hierarchy(head, implies))
    return hierarchies
