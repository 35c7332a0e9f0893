"""Holding out a share of a table's rows."""

import numpy as np

from paceline import seeds

STRATIFIED_UP_TO = 200_000
"""With more rows, chance balances the classes well enough, and sorting them would take memory."""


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
