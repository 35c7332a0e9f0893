"""Holding out a share of a table's rows."""

from collections.abc import Iterator

import numpy as np

from paceline import seeds
from paceline.config.schema import Config
from paceline.data.cache import cached, key_of
from paceline.data.cells.hashing import hash_rows
from paceline.data.cells.labels import label_key
from paceline.rows.dataset import RowDataset
from paceline.rows.kinds import HEADS

STRATIFIED_UP_TO = 200_000
"""With more rows, chance balances the classes well enough, and sorting them would take memory."""


def held_out(dataset: RowDataset, config: Config) -> np.ndarray | None:
    """The rows of the training file that `data.valid` asks to validate on, if it asks for any."""
    if not config.data.valid or isinstance(config.data.valid, str):
        return None
    table, share, seed = dataset.tables["train"], config.data.valid, config.train.seed
    classes = [name for name, head in config.heads.items() if HEADS[head.type].is_stratified]

    def split() -> Iterator[dict[str, np.ndarray]]:
        profile = dataset.profile
        hashes = (hash_rows(chunk, list(config.inputs)) for chunk in table.chunks())
        if profile.rows > STRATIFIED_UP_TO:
            yield from ({"held": hold_out_by_hash(part, share, seed)} for part in hashes)
            return
        finest = max(classes, key=lambda name: len(profile.columns[name].values), default=None)
        strata = _strata(dataset, finest) if finest else np.zeros(profile.rows, np.int64)
        yield {"held": hold_out(np.concatenate(list(hashes)), strata, share, seed)}

    settings = config.data.model_dump(include={"read", "missing", "merge_labels"})
    key = key_of("split", table.fingerprint(), settings, list(config.inputs), classes, share, seed)
    return np.asarray(cached(key, split)["held"])


def _strata(dataset: RowDataset, head: str) -> np.ndarray:
    numbers: dict[str, int] = {}
    parts = []
    for piece in dataset.pieces("train"):
        texts, which = piece.cells(head).distinct()
        keys = [label_key(text or "", dataset.data.merge_labels) for text in texts]
        parts.append(np.array([numbers.setdefault(key, len(numbers)) for key in keys])[which])
    return np.concatenate(parts)


def hold_out(hashes: np.ndarray, strata: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Which rows are held out. Rows of equal hash stay together, and each stratum keeps one in training."""
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    if len(firsts) * 10 < len(hashes):  # so few different inputs are a design, not duplicates
        firsts = groups = np.arange(len(hashes))
    # Groups are taken in the file's order, so the split does not depend on how the file spells its cells.
    in_order = np.argsort(firsts)
    own = strata[firsts[in_order]]
    _, starts, numbers = np.unique(own, return_index=True, return_inverse=True)
    own = starts[numbers]
    random = seeds.generator(seed, "split")
    order = np.lexsort((random.random(len(own)), own))
    spare = order[1:][own[order[1:]] == own[order[:-1]]]
    wanted = min(len(spare), max(1, round(share * len(own))))
    held = np.zeros(len(own), bool)
    held[
        in_order[spare[((np.arange(wanted) + random.random()) * len(spare) / max(1, wanted)).astype(int)]]
    ] = True
    return held[groups]


def hold_out_by_hash(hashes: np.ndarray, share: float, seed: int) -> np.ndarray:
    """For a large table, piece by piece."""
    mixed = (hashes ^ np.uint64(seeds.derive(seed, "split"))) * np.uint64(0x9E3779B97F4A7C15)
    return mixed < np.uint64(share * 2.0**64)
