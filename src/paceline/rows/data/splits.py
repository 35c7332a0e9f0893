"""Which rows of the training file are in which part of a run's folding."""

from collections.abc import Iterator

import numpy as np

from paceline import notices, seeds
from paceline.config.schema import Config
from paceline.data.cache import Arrays, cached, key_of
from paceline.data.cells.labels import label_key
from paceline.errors import PacelineError, counted
from paceline.rows.columns.registry import HEADS
from paceline.rows.data.dataset import RowDataset
from paceline.rows.data.folds import Folding
from paceline.rows.data.independence import Units

FEWEST_TO_VALIDATE = 20
STRATIFIED_UP_TO = 200_000
"""With more rows, a random split balances the classes well enough, and sorting them would take memory."""
FEW_GROUPS = 5_000
"""So few groups are dealt one by one in a table of any size, since hashing could leave a part empty."""
SCORED_SHARE, ENOUGH_SCORED = 1 / 3, 100
"""This share of the later rows is scored even if their groups' earlier rows must be withheld for it. So are
this many, if that withholds no more than the same share."""


def held_share(config: Config) -> float:
    return 0.0 if isinstance(config.data.valid, str) else config.data.valid or 0.0


def member_folding_of(config: Config) -> Folding:
    """That of trees and the linear model."""
    folds, time = config.data.folds, config.data.time
    folding = Folding.forward(folds) if folds and time else Folding.of(folds)
    if config.blend.refit and held_share(config):
        folding = folding.refitted(with_hold_out=True)
    elif folds and (time or config.blend.refit):
        folding = folding.refitted(with_hold_out=False)
    return _with_needed_parts(folding, config)


def folding_of(config: Config) -> Folding:
    """The network's. It is fitted again only where the held-out rows are the latest, or its folds' outputs
    are text, which cannot be averaged."""
    if config.data.time:
        return member_folding_of(config)
    folding = Folding.of(config.data.folds)
    if config.data.folds and not all(HEADS[head.type].is_blended for head in config.heads.values()):
        folding = folding.refitted(with_hold_out=False)
    return _with_needed_parts(folding, config)


def _with_needed_parts(folding: Folding, config: Config) -> Folding:
    return folding.with_one_sided_parts(bool(held_share(config))) if _is_one_sided(config) else folding


def _is_one_sided(config: Config) -> bool:
    """Whether some rows may have to be kept from scoring, or from training."""
    return bool(config.data.time or config.start_from)


def assign_parts(
    dataset: RowDataset, config: Config, units: Units, train_only: np.ndarray | None = None
) -> np.ndarray | None:
    """Return each training row's part, unless they are all in the first. `train_only` rows are not scored."""
    share, folds = held_share(config), config.data.folds or 1
    if not share and folds == 1:
        return None
    if config.data.group and units.keys is not None:
        _require_many(dataset, config, units.keys[:: 1 + len(units.keys) // STRATIFIED_UP_TO])
    if not _is_one_sided(config):
        return _at_random(dataset, config, units, share)
    unscored = np.zeros(dataset.profile.rows, bool) if train_only is None else train_only
    withheld = np.zeros_like(unscored)
    if config.data.time:
        parts = _by_time(dataset, config, units)
        if units.clusters is not None:
            unscored, withheld = _separate(parts, units.clusters, unscored, config)
    else:
        parts = _at_random(dataset, config, units, 0.0)
        if not unscored.all():
            parts[~unscored] = _at_random(dataset, config, units, share, ~unscored)
    return folding_of(config).one_sided(parts, unscored, withheld)


def parts_of_earlier_formats(dataset: RowDataset, config: Config, units: Units) -> np.ndarray | None:
    """Split as formats 1 and 2 did, so that a resumed run is not scored on rows that it has learnt."""
    data, share, count = config.data, held_share(config), dataset.profile.rows
    if not (share or data.folds) or not (data.time or (data.group and count > STRATIFIED_UP_TO)):
        return assign_parts(dataset, config, units)
    if (times := units.times) is None:
        assert units.keys is not None
        parts = parts_by_hash(units.keys, share, data.folds or 1, config.train.seed)
    else:
        if data.group and units.keys is not None:  # a group counted from its first row
            groups = np.unique(units.keys, return_inverse=True)[1]
            np.minimum.at(firsts := np.full(groups.max() + 1, np.inf), groups, times)
            times = firsts[groups]
        cuts = time_cuts(times[:: 1 + count // STRATIFIED_UP_TO], share, (data.folds or 0) + 1)
        assert cuts is not None
        parts = cuts.searchsorted(times, "right").astype(np.uint8)
    no_rows = np.zeros(count, bool)
    return folding_of(config).one_sided(parts, no_rows, no_rows) if data.time or config.start_from else parts


def _at_random(
    dataset: RowDataset, config: Config, units: Units, share: float, rows: np.ndarray | slice = slice(None)
) -> np.ndarray:
    folds, seed, count = config.data.folds or 1, config.train.seed, dataset.profile.rows
    keys = (np.arange(count, dtype=np.uint64) if units.keys is None else units.keys)[rows]
    if count > STRATIFIED_UP_TO:
        return _without_strata(keys, share, folds, seed)
    classes = [name for name, head in config.heads.items() if HEADS[head.type].is_stratified]
    finest = max(classes, key=lambda name: len(dataset.profile.columns[name].values), default=None)
    strata = (_labels(dataset, config, finest) if finest else np.zeros(count, np.int64))[rows]
    deal = grouped_parts if config.data.group else stratified_parts
    return deal(keys, strata, share, folds, seed)


def _without_strata(keys: np.ndarray, share: float, folds: int, seed: int) -> np.ndarray:
    sample = keys[:: 1 + len(keys) // STRATIFIED_UP_TO]
    distinct, firsts = np.unique(sample, return_index=True)
    dealt = None
    if len(distinct) <= FEW_GROUPS:
        dealt = grouped_parts(sample, np.zeros(len(sample), np.int64), share, folds, seed)[firsts]

    def parts_of(piece: np.ndarray) -> np.ndarray:
        parts = parts_by_hash(piece, share, folds, seed)
        if dealt is None:
            return parts
        at = distinct.searchsorted(piece).clip(max=len(distinct) - 1)
        return np.where(distinct[at] == piece, dealt[at], parts)

    return np.concatenate([parts_of(piece) for piece in _pieces(keys)])


def _by_time(dataset: RowDataset, config: Config, units: Units) -> np.ndarray:
    """Return each row's period. The latest rows that have a label are held out, and any after them."""
    assert units.times is not None
    sample = slice(None, None, 1 + len(units.times) // STRATIFIED_UP_TO)
    times, periods = units.times[sample], (config.data.folds or 0) + 1
    candidates = [
        time_cuts(
            times[np.isfinite(times) & (_labels(dataset, config, head)[sample] >= 0)],
            held_share(config),
            periods,
        )
        for head in config.heads
    ]
    if not (possible := [cuts for cuts in candidates if cuts is not None]):
        raise PacelineError(
            f'{dataset.stated.place(("data", "time"))}: by column "{config.data.time}", there are too few '
            "different times to validate on later rows. Use fewer folds, or a finer time."
        )
    cuts = min(possible, key=lambda cuts: cuts[-1])
    return np.concatenate(
        [cuts.searchsorted(piece, "right").astype(np.uint8) for piece in _pieces(units.times)]
    )


def _separate(
    periods: np.ndarray, clusters: np.ndarray, unscored: np.ndarray, config: Config
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows not to score and those not to learn from, so that no cluster is on both sides.

    A cluster that spans several periods is learnt from, and its later rows are not scored. Where that leaves
    too few rows to score, as when every customer is there throughout, some are scored and not learnt from.
    """
    ids = np.unique(clusters, return_inverse=True)[1]
    firsts = np.full(ids.max() + 1, 255, np.uint8)
    np.minimum.at(firsts, ids, periods)
    returning = periods > firsts[ids]
    scorable = ~unscored & (periods == periods.max() if held_share(config) else periods > 0)
    gains, costs = (np.bincount(ids, rows, len(firsts)) for rows in (scorable & returning, ~returning))
    # In the order of their first rows, so that the choice does not depend on how the file spells its cells.
    candidates = ids[np.sort(np.unique(ids, return_index=True)[1])]
    candidates = seeds.generator(config.train.seed, "split").permutation(candidates[gains[candidates] > 0])
    scored = (scorable & ~returning).sum() + gains[candidates].cumsum() - gains[candidates]
    is_cheap = (scored < ENOUGH_SCORED) & (costs[candidates].cumsum() <= SCORED_SHARE * costs.sum())
    is_scored = np.zeros(len(firsts), bool)
    is_scored[candidates[(scored < SCORED_SHARE * scorable.sum()) | is_cheap]] = True
    withheld = is_scored[ids] & ~unscored
    if withheld.any():
        what = f'groups by "{config.data.group}"' if config.data.group else "sets of copies"
        notices.inform(
            f"Some {what} have both earlier and later rows, so {is_scored.sum():,} of them are scored by a "
            "model that learnt only from the earlier rows of the others."
        )
    return unscored | (returning & ~withheld), withheld


def _require_many(dataset: RowDataset, config: Config, groups: np.ndarray) -> None:
    sizes = np.unique(groups, return_counts=True)[1]
    place = f'{dataset.stated.place(("data", "group"))}: column "{config.data.group}"'
    if (largest := sizes.max() / len(groups)) > 0.5:
        raise PacelineError(
            f"{place} has one value in {largest:.0%} of the rows, so its groups cannot be split evenly. "
            "Name a finer column, or list the value under data.missing if it means that there is no group."
        )
    if len(sizes) < (parts := (config.data.folds or 1) + bool(held_share(config))):
        raise PacelineError(
            f"{place} has {counted(len(sizes), 'group')}, too few for {parts} parts. Use fewer folds."
        )


def _pieces(array: np.ndarray) -> list[np.ndarray]:
    return np.array_split(array, 1 + len(array) // STRATIFIED_UP_TO)


def _labels(dataset: RowDataset, config: Config, head: str) -> np.ndarray:
    """Return a number for each row's class, or 0 if the head has no classes. It is -1 for no label."""
    has_classes = HEADS[config.heads[head].type].is_stratified

    def numbered() -> Iterator[Arrays]:
        numbers: dict[str, int] = {}
        for piece in dataset.pieces("train"):
            texts, which = piece.cells(head).distinct()
            keys = [label_key(text or "", dataset.data.merge_labels) if has_classes else "" for text in texts]
            ids = [
                -1 if text is None else numbers.setdefault(key, len(numbers))
                for text, key in zip(texts, keys, strict=True)
            ]
            yield {"labels": np.array(ids, np.int32)[which]}

    settings = config.data.model_dump(include={"read", "missing", "merge_labels"})
    key = key_of("labels", dataset.tables["train"].fingerprint(), settings, head, has_classes)
    return np.asarray(cached(key, numbered)["labels"])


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
