"""The fitting of a run's other members: their rows, their start and their results. No torch."""

import numpy as np

from paceline import seeds
from paceline.config.blend import NETWORK
from paceline.config.encoders import Pretrained
from paceline.config.schema import Config
from paceline.data.ragged import Ragged
from paceline.errors import PacelineError, quoted
from paceline.process import usable_cores
from paceline.rows.columns.base import UNITS, of_column
from paceline.rows.columns.features import Features, Targets
from paceline.rows.columns.registry import HEADS
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.ensemble.process import Crew, Finished
from paceline.rows.ensemble.store import Shelf
from paceline.rows.models.base import Order, Problem
from paceline.rows.models.registry import MEMBERS
from paceline.run.resume import Claim

MAX_CELLS = 24_000_000
"""Members hold their rows in memory, so beyond this they learn from a sample."""
MAX_HELD_SHARE = 0.25
BATCH_ROWS = 1024


def other_members(config: Config) -> list[str]:
    return [name for name in MEMBERS if name in config.blend.members]


def cores_for_members(config: Config) -> int:
    """While the network trains. Afterwards they have all."""
    return max(1, min(config.machine.threads or usable_cores(), usable_cores() // 2))


def shares_cores(prepared: PreparedRows) -> bool:
    """Whether trees will be growing for much of the time that the network trains."""
    config = prepared.config
    if "trees" not in config.blend.members or any(
        isinstance(getattr(own, "encoder", None), Pretrained) for own in config.inputs.values()
    ):
        return False
    return len(prepared.splits["train"].rows) <= 2 * row_limit(prepared)


class SideWork:
    def __init__(self, config: Config, claim: Claim) -> None:
        self._shelf = claim.enter_context(Shelf(claim))
        self._crew = claim.enter_context(Crew(other_members(config), cores_for_members(config)))
        self._cores = config.machine.threads or usable_cores()
        self._config = config
        self._stored: list[Finished] = []

    def begin(self, prepared: PreparedRows) -> None:
        found = [(order, self._shelf.find(order)) for order in orders(prepared, row_limit(prepared))]
        self._require_served({order.head for order, _ in found})
        self._stored = [stored for _, stored in found if stored]
        self._crew.begin([order for order, stored in found if not stored], self._shelf.keep)

    def hurry(self) -> None:
        """The network has no more use for the cores."""
        self._crew.use(self._cores)

    def results(self, seconds: float | None) -> list[Finished] | None:
        """None if they are not ready within that time."""
        if (fitted := self._crew.results(seconds)) is None:
            return None
        self._shelf.wait()
        self._require_served({own.head for own in (*self._stored, *fitted)})
        return sorted([*self._stored, *fitted], key=lambda own: (own.member, own.head))

    def _require_served(self, served: set[str]) -> None:
        heads = [name for name, own in self._config.heads.items() if HEADS[own.type].is_blended]
        if NETWORK not in self._config.blend.members and (
            left := [name for name in heads if name not in served]
        ):
            raise PacelineError(
                f"blend.members: no member that is listed can be fitted for {quoted(left)}. "
                'Add "network", which serves any loss and any number of labels.'
            )


def orders(prepared: PreparedRows, limit: int) -> list[Order]:
    config, layout, folding = prepared.config, prepared.layout, prepared.member_folding
    pieces: list[Features] = []
    labels: dict[str, list[Targets]] = {name: [] for name in layout.heads}
    parts, groups = [], []
    for split, rows in _sample(prepared, limit).items():
        collate = layout.collator(prepared.arrays(split))
        parts.append(prepared.parts(split, rows))
        groups.append(_inner_groups(prepared, split, rows))
        for start in range(0, len(rows), BATCH_ROWS):
            batch = collate(own := rows[start : start + BATCH_ROWS]) | {"rows": own}
            pieces.append(layout.features(batch))
            for name, head in layout.heads.items():
                if f"{name}/labelled" in batch and (
                    found := head.targets(of_column(batch, name), config.heads[name])
                ):
                    labels[name].append(found)
    features, seed = Features.joined(pieces), config.train.seed
    served = {name: Targets.joined(own) for name, own in labels.items() if len(own) == len(pieces)}
    listed = []
    for member in other_members(config):
        if (readable := features if MEMBERS[member].reads_words else features.without_words()).is_empty:
            words = ", or text with the ngrams or hybrid encoder" if MEMBERS[member].reads_words else ""
            raise PacelineError(
                f"blend.members: {member} can read none of this model's inputs. It needs a number, date, "
                f"category or vector{words}. Leave it out."
            )
        for name, targets in served.items():
            problem = Problem(readable, targets, np.concatenate(parts), folding, np.concatenate(groups), seed)
            if problem.is_solvable:
                listed.append(Order(member, name, getattr(config.blend, member), problem))
    return listed


def _inner_groups(prepared: PreparedRows, split: str, rows: np.ndarray) -> np.ndarray:
    """Return a random number for each row, which the rows of a group or a cluster of copies share."""
    clusters = prepared.units[prepared.splits[split].table].of_rows(rows).get(UNITS)
    random = seeds.generator(prepared.config.train.seed, f"groups of {split}")
    numbers = random.integers(1 << 30, size=len(rows))
    return numbers if clusters is None else numbers[clusters]


def row_limit(prepared: PreparedRows) -> int:
    arrays = prepared.arrays("train").values()
    cells = sum(len(own.values) / len(own) / 2 if isinstance(own, Ragged) else own[0].size for own in arrays)
    scores = sum(head.width() for head in prepared.layout.heads.values())
    return min(prepared.config.blend.rows, max(1000, int(MAX_CELLS / (cells + scores))))


def _sample(prepared: PreparedRows, limit: int) -> dict[str, np.ndarray]:
    """The rows to learn from, and those of a hold-out."""
    random = seeds.generator(prepared.config.train.seed, "members' rows")
    limits = {"train": limit} | (
        {"valid": max(100, int(MAX_HELD_SHARE * limit))} if prepared.has_hold_out else {}
    )
    sampled = {}
    for split, most in limits.items():
        rows = prepared.splits[split].rows
        own = rows if len(rows) <= most else rows[np.sort(random.choice(len(rows), most, replace=False))]
        sampled[split] = own.astype(np.int64)
    return sampled
