"""Scoring decisions against labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.metrics.classes import CategoryScores, MultilabelScores, ratio
from paceline.metrics.numbers import NumberScores
from paceline.metrics.texts import TextScores, rouge
from paceline.rows.decisions import Arrays, Decider, Decision
from paceline.rows.heads.classes import NO_LABEL, CategoryLabels, MultiLabels, NumberLabels

_ALWAYS_REPORTED = ("loss", "rows", "unseen")


@dataclass(frozen=True)
class Verdict:
    """How one head did on each row of a batch."""

    labelled: np.ndarray
    right: np.ndarray | None
    """None for numbers."""
    merit: np.ndarray
    """What its headline score is the mean of, or nearly so: higher is better."""


@dataclass
class Sums:
    heads: dict[str, Any]
    rows: int = 0
    fully_labelled: int = 0
    all_right: int = 0


class Scoreboard:
    def __init__(self, decider: Decider) -> None:
        self.decider = decider
        self.sums = Sums({name: _empty_scores(codec) for name, codec in decider.layout.heads.items()})

    def add(self, outputs: Arrays, batch: Arrays) -> tuple[dict[str, Decision], dict[str, Verdict]]:
        decisions = self.decider.decide(outputs, batch)
        verdicts = {
            name: self._add_head(name, decision, outputs, batch)
            for name, decision in decisions.items()
            if f"{name}/labelled" in batch
        }
        self.sums.rows += len(batch["rows"])
        if len(judged := [verdict for verdict in verdicts.values() if verdict.right is not None]) > 1:
            labelled = np.all([verdict.labelled for verdict in judged], 0)
            self.sums.fully_labelled += int(labelled.sum())
            right = np.array([verdict.right for verdict in judged]).all(0)
            self.sums.all_right += int((labelled & right).sum())
        return decisions, verdicts

    def result(self) -> dict[str, Any]:
        heads = {}
        for name, scores in self.sums.heads.items():
            wanted = self.decider.heads[name].metrics
            heads[name] = {
                metric: None if isinstance(value, float) and not np.isfinite(value) else value
                for metric, value in scores.result().items()
                if wanted is None or metric in wanted or metric in _ALWAYS_REPORTED
            }
        together = (
            {"all_right": ratio(self.sums.all_right, self.sums.fully_labelled)}
            if self.sums.fully_labelled
            else {}
        )
        return {"rows": self.sums.rows, "heads": heads, **together}

    def metrics(self) -> dict[str, Any]:
        """The result, flat, with the heads' weighted losses summed under `loss`."""
        result = self.result()
        heads = result.pop("heads")
        scored = {
            name: scores["loss"] for name, scores in heads.items() if scores["rows"] > scores.get("unseen", 0)
        }
        defined = scored and None not in scored.values()
        loss = (
            sum(self.decider.heads[name].weight * value for name, value in scored.items())
            if defined
            else None
        )
        flat = {
            f"{name}/{metric}": value for name, scores in heads.items() for metric, value in scores.items()
        }
        return {"loss": loss, **result, **flat}

    def _add_head(self, name: str, decision: Decision, outputs: Arrays, batch: Arrays) -> Verdict:
        codec, scores, keep = (
            self.decider.layout.heads[name],
            self.sums.heads[name],
            batch[f"{name}/labelled"],
        )
        labels, chosen, log_chances = batch[f"{name}/labels"], decision.chosen, decision.log_chances
        loss = getattr(self.decider.heads[name], "loss", None)

        def distances(wanted: np.ndarray) -> np.ndarray:
            return (
                np.abs(outputs[f"{name}/scores"].astype(np.float64) - wanted) ** (1 if loss == "l1" else 2)
            ).mean(1)

        if isinstance(codec, CategoryLabels):
            assert log_chances is not None
            truth, by_distance = batch[f"{name}/ids"], loss in ("l1", "l2")
            one_hot = np.arange(len(codec.classes)) == labels[:, None] if by_distance else None
            losses = -log_chances[np.arange(len(labels)), labels] if one_hot is None else distances(one_hot)
            scores.add(truth[keep], chosen[keep], log_chances[keep], losses[keep])
            return Verdict(keep, truth == chosen, (truth == chosen).astype(float))
        if isinstance(codec, MultiLabels):
            assert log_chances is not None
            truth, ids = labels > 0, batch[f"{name}/ids"]
            with np.errstate(divide="ignore"):
                log_against = np.log(-np.expm1(log_chances.clip(max=-1e-300)))
            losses = (
                distances(labels)
                if loss in ("l1", "l2")
                else -np.where(truth, log_chances, log_against).sum(1)
            )
            strangers = [[i for i in row if i < NO_LABEL] for row in ids[keep].tolist()]
            scores.add(truth[keep], strangers, chosen[keep], losses[keep])
            sizes = (ids != NO_LABEL).sum(1) + chosen.sum(1)
            overlap = np.where(sizes > 0, 2 * (truth & chosen).sum(1) / sizes.clip(1), 1.0)
            return Verdict(keep, overlap == 1, overlap)
        if isinstance(codec, NumberLabels):
            truth = batch[f"{name}/values"]
            losses = distances(((truth - codec.mean) / codec.spread)[:, None])
            scores.add(truth[keep], chosen[keep], losses[keep], codec.mean)
            return Verdict(keep, None, -np.square(truth - chosen))
        truth = batch[f"{name}/label_text"]
        nats = float(outputs[f"{name}/nats"][keep].sum(dtype=np.float64))
        scores.add(truth[keep], np.array(chosen, object)[keep], nats, int((labels > 0).sum()))
        pairs = list(zip(truth, chosen, strict=True))
        right = np.array([wanted.split() == text.split() for wanted, text in pairs], bool)
        return Verdict(keep, right, np.array([rouge(*pair)[0] for pair in pairs]))


def _empty_scores(codec: Any) -> Any:
    if isinstance(codec, CategoryLabels):
        return CategoryScores.empty(len(codec.classes))
    if isinstance(codec, MultiLabels):
        return MultilabelScores.empty(len(codec.classes))
    return NumberScores() if isinstance(codec, NumberLabels) else TextScores()
