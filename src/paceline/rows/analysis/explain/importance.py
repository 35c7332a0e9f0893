"""How much worse a model does when one input is shuffled, and which way the leading inputs move it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from paceline import seeds
from paceline.rows.analysis.explain.perturb import Swaps, taken
from paceline.rows.columns.base import Dense, Predictor, of_column, weights_of
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.columns.row_chunk import Fetch
from paceline.rows.scoring.evaluator import Predicted, Scoreboard
from paceline.rows.scoring.postprocess import Decider
from paceline.run.record import Effect, Importance

FEWEST_ROWS, MOST_ROWS = 200, 5_000
MOST_SHUFFLES = 5
SLOW_FACTOR = 16
"""About how many times longer a row of text takes than a row of a table."""
LEADING_COLUMNS, EFFECT_VALUES, EFFECT_ROWS = 4, 7, 200


@dataclass(frozen=True)
class Unseen:
    """Labelled rows in random order, and a model that has not learnt from them."""

    batch: Dense
    predictor: Predictor


def affordable(layout: Layout, predictions: int) -> int:
    """The rows to predict for each input, so that all cost about as much as so many rows of a table."""
    is_table = all(codecs[0].block for codecs in layout.inputs.values())
    return max(FEWEST_ROWS, predictions // len(layout.inputs) // (1 if is_table else SLOW_FACTOR))


def importance(decider: Decider, parts: Sequence[Unseen], budget: int, fetch: Fetch) -> dict[str, Importance]:
    """By head. `budget` is what `affordable` gave."""
    layout, swaps = decider.layout, Swaps(decider.layout)
    heads = [n for n, own in layout.heads.items() if own.has_levels and f"{n}/labelled" in parts[0].batch]
    shuffles = int(np.clip(budget // sum(len(part.batch["rows"]) for part in parts), 1, MOST_SHUFFLES))
    by_part = [_losses(decider, swaps, part, heads, shuffles) for part in parts]
    found: dict[str, Importance] = {}
    for head in heads:
        labels = [of_column(part.batch, head) for part in parts]
        weights = np.concatenate([weights_of(own) * own["labelled"] for own in labels])
        if not weights.any():
            continue
        losses, weights = np.concatenate([own[head] for own in by_part], 1), weights / weights.sum()
        rises = losses[1:].reshape(len(layout.inputs), shuffles, -1).mean(1) - losses[0]
        means = (rises * weights).sum(1)
        errors = np.sqrt(np.square((rises - means[:, None]) * weights).sum(1))
        if not np.isfinite(errors).all():
            continue
        order, names = np.argsort(-means, kind="stable").tolist(), list(layout.inputs)
        leading = [names[i] for i in order if means[i] > 2 * errors[i] and names[i] in swaps.leading]
        found[head] = {
            "rows": int((weights > 0).sum()),
            "loss": float((losses[0] * weights).sum()),
            "importance": {names[i]: float(means[i]) for i in order},
            "standard_errors": {names[i]: float(errors[i]) for i in order},
            "effects": {name: {} for name in leading[:LEADING_COLUMNS]},
        }
    _add_effects(found, decider, swaps, parts, fetch)
    return found


def _losses(decider: Decider, swaps: Swaps, part: Unseen, heads: list[str], shuffles: int) -> Dense:
    """For each head: [the batch as it is and then each shuffle of each input, rows]."""
    batch, rows = part.batch, np.arange(len(part.batch["rows"]))
    donors = [taken(batch, np.roll(rows, 1 + i % max(1, len(rows) - 1))) for i in range(shuffles)]

    def variants() -> Iterator[Dense]:
        yield batch
        yield from (swaps.given(batch, name, own) for name in decider.layout.inputs for own in donors)

    losses: dict[str, list[np.ndarray | None]] = {head: [] for head in heads}
    for predicted in swaps.predicted(part.predictor, variants()):
        verdicts = Scoreboard(decider).add(predicted).verdicts
        for head in heads:
            losses[head].append(verdicts[head].losses)
    return {head: np.where(batch[f"{head}/labelled"], np.array(own), 0) for head, own in losses.items()}


def _add_effects(
    found: dict[str, Importance], decider: Decider, swaps: Swaps, parts: Sequence[Unseen], fetch: Fetch
) -> None:
    """The mean prediction when every row is given one value of a column, for some of its values."""
    names = list(dict.fromkeys(name for own in found.values() for name in own["effects"]))
    shared = [key for key in parts[0].batch if "/" not in key]
    pool = {key: np.concatenate([part.batch[key] for part in parts]) for key in shared}
    donors = {name: _typical(swaps.order_of(name, pool)) for name in names}
    steps = [(name, taken(pool, slice(row, row + 1))) for name in names for row in donors[name]]
    by_part: list[list[Dense]] = []
    for part in parts:
        few = taken(part.batch, slice(-(-EFFECT_ROWS * len(part.batch["rows"]) // len(pool["rows"]))))
        variants = swaps.predicted(part.predictor, (swaps.given(few, name, own) for name, own in steps))
        by_part.append([_levels(decider, own, list(found)) for own in variants])
    fetched = fetch(int(own["rows"][0]) for _, own in steps)
    for head, own in found.items():
        means = np.array(
            [np.concatenate([levels[head] for levels in step]).mean(0) for step in zip(*by_part, strict=True)]
        )
        for name in own["effects"]:
            at = [i for i, (column, _) in enumerate(steps) if column == name]
            values = [fetched[int(steps[i][1]["rows"][0])].shown(name, 40)[0] for i in at]
            own["effects"][name] = _effect(decider, head, values, means[at])


def _typical(keys: np.ndarray) -> list[int]:
    """Rows that have the commonest categories, or numbers from all over the range."""
    if keys.dtype.kind == "f":
        wanted = np.unique(np.quantile(keys, np.linspace(0.03, 0.97, EFFECT_VALUES), method="nearest"))
    else:
        ids, counts = np.unique(keys, return_counts=True)
        wanted = ids[np.argsort(-counts, kind="stable")[:EFFECT_VALUES]]
    return [int((keys == key).argmax()) for key in wanted]


def _levels(decider: Decider, predicted: Predicted, heads: list[str]) -> Dense:
    decisions = decider.decide(predicted.outputs, predicted.batch)
    return {
        head: own.levels() if (own := decisions[head]).log_chances is None else np.exp(own.log_chances)
        for head in heads
    }


def _effect(decider: Decider, head: str, values: list[str], means: np.ndarray) -> Effect:
    """Of many classes, the one whose chance the column moves most."""
    positive, classes = decider.adjustments[head].positive, decider.layout.heads[head].class_names()
    subject = int(np.ptp(means, axis=0).argmax()) if positive is None else positive
    label = classes[subject] if classes else None
    return {"values": values, "predictions": means[:, subject].tolist(), "chance_of": label}


def shuffled(rows: np.ndarray, most: int) -> np.ndarray:
    return seeds.generator(0, "importance").choice(rows, min(len(rows), most, MOST_ROWS), replace=False)
