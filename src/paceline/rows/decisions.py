"""From a network's raw outputs to what is predicted. `evaluate`, `predict` and `serve` all decide here."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.config.heads import Calibrate, Head
from paceline.metrics import calibration
from paceline.metrics.calibration import log_sigmoid, log_softmax
from paceline.rows.heads.classes import CategoryLabels, MultiLabels, NumberLabels
from paceline.rows.heads.text import Titles
from paceline.rows.layout import Layout

FEWEST_TO_LEAN = 30

Arrays = dict[str, np.ndarray]
Family = dict[str, Any]
"""A `head`, and for each head in `implies` the class that each of the first one's classes implies."""


@dataclass(frozen=True)
class Decision:
    chosen: Any
    """Class ids, a boolean matrix of labels, numbers, or texts."""
    log_chances: np.ndarray | None = None

    def confidence(self) -> np.ndarray | None:
        """For several labels, the chance of the least certain one; for none, that the likeliest is absent."""
        if self.log_chances is None:
            return None
        chances = np.exp(self.log_chances)
        if self.chosen.ndim == 1:
            return chances[np.arange(len(chances)), self.chosen]
        return np.where(self.chosen.any(1), np.where(self.chosen, chances, 1).min(1), 1 - chances.max(1))


@dataclass(frozen=True)
class Decider:
    layout: Layout
    heads: dict[str, Head]
    fitted: dict[str, Any]

    def decide(self, outputs: Arrays, batch: Arrays) -> dict[str, Decision]:
        decisions: dict[str, Decision] = {}
        joint: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        for family in self.fitted.get("families", []):
            joint |= self._joint(family, outputs)
        for name, codec in self.layout.heads.items():
            if isinstance(codec, Titles):
                decisions[name] = Decision(
                    codec.spell(outputs[f"{name}/written"], batch[f"{name}/source_text"])
                )
                continue
            scores, temperature = (
                self._scores(name, outputs),
                self.fitted.get("temperatures", {}).get(name, 1.0),
            )
            if isinstance(codec, NumberLabels):
                decisions[name] = Decision(scores[:, 0] * codec.spread + codec.mean)
            elif isinstance(codec, MultiLabels):
                margins = scores / temperature - np.array(self.fitted.get("thresholds", {}).get(name, 0.0))
                chosen = margins > 0
                chosen[np.arange(len(chosen)), margins.argmax(1)] |= codec.always_some
                decisions[name] = Decision(chosen, log_sigmoid(scores / temperature))
            else:
                scores, chosen = joint.get(name) or (scores, scores.argmax(1))
                decisions[name] = Decision(chosen, log_softmax(scores / temperature))
        return decisions

    def _scores(self, name: str, outputs: Arrays) -> np.ndarray:
        scores, head = outputs[f"{name}/scores"].astype(np.float64), self.heads[name]
        if lean := self.fitted.get("leans", {}).get(name):
            scores += lean * outputs[f"{name}/contrast"]
        if head.type in ("category", "multilabel") and getattr(head, "loss", None) in ("l1", "l2"):
            return 8 * (scores - 0.5)  # these were trained to be 0 or 1, not to be log-odds
        return scores

    def _joint(self, family: Family, outputs: Arrays) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each head's scores and choice, when only the combinations that training had are possible."""
        scores = log_softmax(self._scores(family["head"], outputs))
        for name, implied in family["implies"].items():
            scores = scores + family["weight"] * log_softmax(self._scores(name, outputs))[:, implied]
        chosen = scores.argmax(1)
        chances = np.exp(log_softmax(scores / self.fitted.get("temperatures", {}).get(family["head"], 1.0)))
        decided = {family["head"]: (scores, chosen)}
        for name, implied in family["implies"].items():
            sums = np.zeros((outputs[f"{name}/scores"].shape[1], len(chances)))
            np.add.at(sums, implied, chances.T)
            decided[name] = (np.log(sums.T + 1e-30), np.array(implied)[chosen])
        return decided


def fit_decisions(
    layout: Layout, heads: dict[str, Head], settings: Calibrate, families: list[Family], held_out: Arrays
) -> dict[str, Any]:
    """`held_out` has the outputs and the labels of validation rows."""
    fitted: dict[str, Any] = {"temperatures": {}, "thresholds": {}, "families": []}
    decider = Decider(layout, heads, fitted)
    two_views = [name for name in heads if f"{name}/contrast" in held_out and settings.views]
    fitted["leans"] = {name: _best_lean(name, heads[name], held_out) for name in two_views}
    for family in families if settings.joint else ():
        names = [family["head"], *family["implies"]]
        truths = np.array([held_out[f"{name}/ids"] for name in names])
        apart = np.array([decider._scores(name, held_out).argmax(1) for name in names])
        best_hits, best = int((apart == truths).all(0).sum()), None
        for weight in (1.0, 0.5):  # at the lower weight, the coarser heads count for less than the finest
            together = decider._joint(family | {"weight": weight}, held_out)
            hits = int((np.array([together[name][1] for name in names]) == truths).all(0).sum())
            if hits >= best_hits:
                best_hits, best = hits, family | {"weight": weight}
        fitted["families"] += [best] if best else []

    family_of = {
        name: family for family in fitted["families"] for name in (family["head"], *family["implies"])
    }
    # A family's finest head comes first, since the others' chances are sums of its own.
    for name in sorted(layout.heads, key=lambda name: name in family_of and family_of[name]["head"] != name):
        codec = layout.heads[name]
        if isinstance(codec, CategoryLabels) and settings.temperature:
            truth = held_out[f"{name}/ids"]
            scores = (
                decider._joint(family_of[name], held_out)[name][0]
                if name in family_of
                else decider._scores(name, held_out)
            )
            fitted["temperatures"][name] = calibration.softmax_temperature(
                scores[truth >= 0], truth[truth >= 0]
            )
        elif isinstance(codec, MultiLabels) and (labelled := held_out[f"{name}/labelled"]).any():
            scores, truth = (
                decider._scores(name, held_out)[labelled],
                held_out[f"{name}/labels"][labelled] > 0,
            )
            temperature = calibration.sigmoid_temperature(scores, truth) if settings.temperature else 1.0
            fitted["temperatures"][name] = temperature
            if settings.thresholds:
                fitted["thresholds"][name] = (
                    calibration.thresholds(scores / temperature, truth).round(3).tolist()
                )
    return fitted


def _best_lean(name: str, head: Head, held_out: Arrays) -> float:
    """From -1, the first view alone, to 1, the second alone."""
    keep = held_out[f"{name}/ids"] >= 0 if head.type == "category" else held_out[f"{name}/labelled"]
    scores, contrast, labels = (held_out[f"{name}/{part}"][keep] for part in ("scores", "contrast", "labels"))
    if keep.sum() < FEWEST_TO_LEAN or (head.type != "number" and getattr(head, "loss", None) in ("l1", "l2")):
        return 0.0

    def loss(lean: float) -> float:
        mixed = scores + np.float32(lean) * contrast
        if head.type == "number":
            return float(np.square(mixed[:, 0] - labels).sum())
        if head.type == "multilabel":
            mixed /= calibration.sigmoid_temperature(mixed, labels)
            return -float(log_sigmoid(mixed * (2 * labels - 1)).sum())
        mixed /= calibration.softmax_temperature(mixed, labels)
        return -float(log_softmax(mixed)[np.arange(len(labels)), labels].sum())

    # The loss is smooth in the lean, so a few points find its low.
    leans = np.array([-0.9, -0.5, 0.0, 0.5])
    if not np.isfinite(losses := [loss(lean) for lean in leans]).all():
        return 0.0
    fine = np.linspace(-1, 0.8, 37)
    return round(float(fine[np.polyval(np.polyfit(leans, losses, 3), fine).argmin()]), 2)


def find_families(labels: dict[str, tuple[np.ndarray, int]]) -> list[Family]:
    """Heads whose label implies others'.

    `labels` gives each head's training ids and its number of classes.
    """
    families, free = [], sorted(labels, key=lambda name: -labels[name][1])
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
            families.append({"head": head, "implies": implies})
    return families
