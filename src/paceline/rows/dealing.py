"""Dealing rows into folds and a hold-out: at random, by group, or in the order of time."""

import numpy as np

from paceline import seeds


def stratified_parts(
    hashes: np.ndarray, strata: np.ndarray, share: float, folds: int, seed: int
) -> np.ndarray:
    """Rows of equal hash stay together, and each stratum keeps one out of the hold-out."""
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    if len(firsts) < folds:
        firsts = groups = np.arange(len(hashes))
    # Groups are taken in the file's order, so the split does not depend on how the file spells its cells.
    in_order = np.argsort(firsts)
    own = strata[firsts[in_order]]
    _, starts, numbers = np.unique(own, return_index=True, return_inverse=True)
    own = starts[numbers]
    random = seeds.generator(seed, "split")
    order = np.lexsort((random.random(len(own)), own))
    spare = order[1:][own[order[1:]] == own[order[:-1]]]
    wanted = min(len(spare), max(1, round(share * len(own)))) if share else 0
    held = np.zeros(len(own), bool)
    held[
        in_order[spare[((np.arange(wanted) + random.random()) * len(spare) / max(1, wanted)).astype(int)]]
    ] = True
    parts, dealt = np.full(len(own), folds, np.uint8), in_order[order]
    parts[dealt[~held[dealt]]] = np.arange((~held).sum()) % folds
    return parts[groups]


def parts_by_hash(hashes: np.ndarray, share: float, folds: int, seed: int) -> np.ndarray:
    """For a large table, piece by piece."""
    mixed = (hashes ^ np.uint64(seeds.derive(seed, "split"))) * np.uint64(0x9E3779B97F4A7C15)
    fold = (mixed >> np.uint64(24)) % np.uint64(folds)
    return np.where(mixed < np.uint64(share * 2.0**64), folds, fold).astype(np.uint8)


def grouped_parts(groups: np.ndarray, strata: np.ndarray, share: float, folds: int, seed: int) -> np.ndarray:
    """Each group goes, largest first, to the part that is furthest short of rows of its stratum."""
    _, firsts, which, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    wanted = [(1 - share) / folds] * folds + [share] * bool(share)
    # A little disorder, or the largest groups would never be held out.
    jitter = seeds.generator(seed, "split").uniform(0.5, 1, len(sizes))[np.argsort(np.argsort(firsts))]
    filled: dict[int, list[float]] = {}
    whole, parts = [0.0] * len(wanted), np.empty(len(sizes), np.uint8)
    for left, group in zip(range(len(sizes), 0, -1), np.argsort(-sizes * jitter).tolist(), strict=True):
        own, size = filled.setdefault(int(strata[firsts[group]]), [0.0] * len(wanted)), int(sizes[group])
        empty = [part for part, rows in enumerate(whole) if not rows]
        choices = empty if len(empty) >= left else range(len(wanted))
        part = parts[group] = min(choices, key=lambda i: (own[i] + 0.1 * whole[i] + size / 2) / wanted[i])
        own[part], whole[part] = own[part] + size, whole[part] + size
    return parts[which]


def time_cuts(times: np.ndarray, share: float, periods: int) -> np.ndarray | None:
    """The first time of each period after the first, and of the hold-out. None if there are too few times."""
    distinct, counts = np.unique(times, return_counts=True)
    before = (np.cumsum(counts) - counts) / max(1, len(times))
    wanted = [(1 - share) * period / periods for period in range(1, periods + bool(share))]
    if len(distinct) <= len(wanted):
        return None
    cuts = [0]
    for left, target in zip(range(len(wanted), 0, -1), wanted, strict=True):
        cuts.append(int(np.clip(np.abs(before - target).argmin(), cuts[-1] + 1, len(distinct) - left)))
    return distinct[cuts[1:]]
