"""Assigning the rows of the training file to cross-validation folds and the hold-out set."""

from collections.abc import Iterator

import numpy as np

from paceline import notices, seeds
from paceline.config.blend import NETWORK
from paceline.config.schema import Config
from paceline.data.cache import Arrays, load_or_compute, make_cache_key
from paceline.data.cells.labels import label_key
from paceline.errors import PacelineError, pluralize
from paceline.rows.columns.registry import HEADS
from paceline.rows.data.dataset import RowDataset
from paceline.rows.data.folds import FoldScheme
from paceline.rows.data.independence import Units

MIN_ROWS_TO_VALIDATE = 20
MAX_FOLDS_FOR_REPEATS = 15
"""With more, the fold ids would not fit in a byte."""
STRATIFIED_UP_TO = 200_000
"""With more rows, a random split balances the classes well enough, and sorting them would take memory."""
FEW_GROUPS = 5_000
"""Up to this many groups are assigned one by one in any table, since hashing could leave a fold empty."""
SCORED_SHARE, ENOUGH_SCORED = 1 / 3, 100
"""This share of the later rows is scored even if their groups' earlier rows must be withheld for it. So are
this many, if that withholds no more than the same share."""


def hold_out_fraction(config: Config) -> float:
    """Return the fraction of the training file that is held out, which is 0 with a validation file."""
    return 0.0 if isinstance(config.data.valid, str) else config.data.valid or 0.0


def member_fold_scheme(config: Config) -> FoldScheme:
    """Return the cross-validation scheme of the trees and the linear model."""
    folds, time = config.data.folds, config.data.time
    folding = FoldScheme.forward(folds) if folds and time else FoldScheme.of(folds)
    if config.blend.refit and hold_out_fraction(config):
        folding = folding.with_refit(with_hold_out=True)
    elif folds and (time or config.blend.refit):
        folding = folding.with_refit(with_hold_out=False)
    return _add_one_sided_folds(folding, config)


def network_fold_scheme(config: Config) -> FoldScheme:
    """Return the network's cross-validation scheme.

    The network is refitted on all rows only if the held-out rows are the latest, or if it outputs text,
    which cannot be averaged over folds.
    """
    if config.data.time:
        return member_fold_scheme(config)
    folding = FoldScheme.of(config.data.folds)
    if config.data.folds and not all(HEADS[head.type].is_blended for head in config.heads.values()):
        folding = folding.with_refit(with_hold_out=False)
    return _add_one_sided_folds(folding, config)


def _add_one_sided_folds(folding: FoldScheme, config: Config) -> FoldScheme:
    """Add the fold ids for repeats, or for train-only and validation-only rows, if the config needs them."""
    if config.data.repeats:
        return folding.with_repeats()
    has_hold_out = bool(hold_out_fraction(config))
    return folding.with_one_sided_folds(has_hold_out) if _needs_one_sided_folds(config) else folding


def _needs_one_sided_folds(config: Config) -> bool:
    """Return whether a time column or a warm start may make some rows train-only or validation-only."""
    return bool(config.data.time or config.start_from)


def assign_folds(
    dataset: RowDataset, config: Config, units: Units, train_only: np.ndarray | None = None
) -> np.ndarray | None:
    """Return each row's fold id, or None if nothing is held out. `train_only` rows are not scored."""
    fraction, folds = hold_out_fraction(config), config.data.folds or 1
    if not fraction and folds == 1:
        return None
    if config.data.group and units.keys is not None:
        _require_enough_groups(dataset, config, units.keys[:: 1 + len(units.keys) // STRATIFIED_UP_TO])
    if not _needs_one_sided_folds(config):
        fold_ids = _split_randomly(dataset, config, units, fraction)
        if config.data.repeats and units.keys is not None:
            return _mark_repeats(fold_ids, units.keys, folds, config.train.seed)
        return fold_ids
    unscored = np.zeros(dataset.profile.rows, bool) if train_only is None else train_only
    withheld = np.zeros_like(unscored)
    if config.data.time:
        fold_ids = _split_by_time(dataset, config, units)
        if units.clusters is not None:
            unscored, withheld = _separate_clusters(fold_ids, units.clusters, unscored, config)
    else:
        fold_ids = _split_randomly(dataset, config, units, 0.0)
        if not unscored.all():
            fold_ids[~unscored] = _split_randomly(dataset, config, units, fraction, ~unscored)
    return network_fold_scheme(config).one_sided_fold_ids(fold_ids, unscored, withheld)


def may_tune_for_repeats(config: Config) -> bool:
    """Return whether `data.repeats` can be used: by an ensemble in plain folds, with no threshold rule."""
    data, heads = config.data, config.heads.values()
    has_promise = any(isinstance(getattr(head, "threshold", None), str) for head in heads)
    is_plain = not (data.valid or data.group or config.blend.refit or _needs_one_sided_folds(config))
    is_blended = config.blend.members != [NETWORK] and all(HEADS[head.type].is_blended for head in heads)
    return is_plain and is_blended and not has_promise and 0 < (data.folds or 0) <= MAX_FOLDS_FOR_REPEATS


def _mark_repeats(fold_ids: np.ndarray, keys: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Return the fold ids of `FoldScheme.with_repeats`. The copies in a cluster take turns among the fits."""
    _, firsts, ids, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    turns = np.argsort(np.argsort(ids, kind="stable")) - (sizes.cumsum() - sizes)[ids]
    fits = (turns + seeds.generator(seed, "repeats").integers(folds, size=len(keys))[firsts[ids]]) % folds
    return np.where(sizes[ids] > 1, folds * (fold_ids + 1) + fits, fold_ids).astype(np.uint8)


def assign_legacy_folds(dataset: RowDataset, config: Config, units: Units) -> np.ndarray | None:
    """Return fold ids as formats 1 and 2 did, so that a resumed run is not scored on its training rows."""
    data, fraction, count = config.data, hold_out_fraction(config), dataset.profile.rows
    if not (fraction or data.folds) or not (data.time or (data.group and count > STRATIFIED_UP_TO)):
        return assign_folds(dataset, config, units)
    if (times := units.times) is None:
        assert units.keys is not None
        fold_ids = hashed_fold_ids(units.keys, fraction, data.folds or 1, config.train.seed)
    else:
        if data.group and units.keys is not None:  # a group counted from its first row
            groups = np.unique(units.keys, return_inverse=True)[1]
            np.minimum.at(firsts := np.full(groups.max() + 1, np.inf), groups, times)
            times = firsts[groups]
        cuts = time_cuts(times[:: 1 + count // STRATIFIED_UP_TO], fraction, (data.folds or 0) + 1)
        assert cuts is not None
        fold_ids = cuts.searchsorted(times, "right").astype(np.uint8)
    if not _needs_one_sided_folds(config):
        return fold_ids
    no_rows = np.zeros(count, bool)
    return network_fold_scheme(config).one_sided_fold_ids(fold_ids, no_rows, no_rows)


def _split_randomly(
    dataset: RowDataset, config: Config, units: Units, fraction: float, rows: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Return random fold ids that keep groups and duplicates together, stratified in all but large tables."""
    folds, seed, count = config.data.folds or 1, config.train.seed, dataset.profile.rows
    keys = (np.arange(count, dtype=np.uint64) if units.keys is None else units.keys)[rows]
    if count > STRATIFIED_UP_TO:
        return _split_unstratified(keys, fraction, folds, seed)
    classes = [name for name, head in config.heads.items() if HEADS[head.type].is_stratified]
    finest = max(classes, key=lambda name: len(dataset.profile.columns[name].values), default=None)
    strata = (_class_ids(dataset, config, finest) if finest else np.zeros(count, np.int64))[rows]
    assign = grouped_fold_ids if config.data.group else stratified_fold_ids
    return assign(keys, strata, fraction, folds, seed)


def _split_unstratified(keys: np.ndarray, fraction: float, folds: int, seed: int) -> np.ndarray:
    """Return a large table's fold ids: balanced by size if groups are few, or else by hash."""
    sample = keys[:: 1 + len(keys) // STRATIFIED_UP_TO]
    distinct, firsts = np.unique(sample, return_index=True)
    group_folds = None
    if len(distinct) <= FEW_GROUPS:
        group_folds = grouped_fold_ids(sample, np.zeros(len(sample), np.int64), fraction, folds, seed)[firsts]

    def assign_chunk(chunk: np.ndarray) -> np.ndarray:
        fold_ids = hashed_fold_ids(chunk, fraction, folds, seed)
        if group_folds is None:
            return fold_ids
        at = distinct.searchsorted(chunk).clip(max=len(distinct) - 1)
        return np.where(distinct[at] == chunk, group_folds[at], fold_ids)

    return np.concatenate([assign_chunk(chunk) for chunk in _split_into_chunks(keys)])


def _split_by_time(dataset: RowDataset, config: Config, units: Units) -> np.ndarray:
    """Return each row's period. The latest rows that have a label are held out, and any after them."""
    assert units.times is not None
    sample = slice(None, None, 1 + len(units.times) // STRATIFIED_UP_TO)
    times, periods = units.times[sample], (config.data.folds or 0) + 1
    labelled = (
        np.isfinite(times) & (_class_ids(dataset, config, head)[sample] >= 0) for head in config.heads
    )
    candidates = [time_cuts(times[rows], hold_out_fraction(config), periods) for rows in labelled]
    if not (possible := [cuts for cuts in candidates if cuts is not None]):
        raise PacelineError(
            f'{dataset.user_config.place(("data", "time"))}: by column "{config.data.time}", '
            "there are too few different times to validate on later rows. Use fewer folds, or a finer time."
        )
    cuts = min(possible, key=lambda cuts: cuts[-1])
    return np.concatenate(
        [cuts.searchsorted(chunk, "right").astype(np.uint8) for chunk in _split_into_chunks(units.times)]
    )


def _separate_clusters(
    periods: np.ndarray, clusters: np.ndarray, unscored: np.ndarray, config: Config
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the rows not to score and not to train on, so that no cluster is on both sides.

    A cluster that spans several periods is trained on, and its later rows are not scored. Where that leaves
    too few rows to score, as when every customer is there throughout, some are scored and not trained on.
    """
    ids = np.unique(clusters, return_inverse=True)[1]
    firsts = np.full(ids.max() + 1, 255, np.uint8)
    np.minimum.at(firsts, ids, periods)
    returning = periods > firsts[ids]
    scorable = ~unscored & (periods == periods.max() if hold_out_fraction(config) else periods > 0)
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


def _require_enough_groups(dataset: RowDataset, config: Config, groups: np.ndarray) -> None:
    """Raise an error if the groups are too few, or one is too large, for an even split."""
    sizes = np.unique(groups, return_counts=True)[1]
    place = f'{dataset.user_config.place(("data", "group"))}: column "{config.data.group}"'
    if (largest := sizes.max() / len(groups)) > 0.5:
        raise PacelineError(
            f"{place} has one value in {largest:.0%} of the rows, so its groups cannot be split evenly. "
            "Name a finer column, or list the value under data.missing if it means that there is no group."
        )
    if len(sizes) < (fold_count := (config.data.folds or 1) + bool(hold_out_fraction(config))):
        raise PacelineError(
            f"{place} has {pluralize(len(sizes), 'group')}, too few for {fold_count} parts. Use fewer folds."
        )


def _split_into_chunks(array: np.ndarray) -> list[np.ndarray]:
    return np.array_split(array, 1 + len(array) // STRATIFIED_UP_TO)


def _class_ids(dataset: RowDataset, config: Config, head: str) -> np.ndarray:
    """Return a number for each row's class, or 0 if the head has no classes. It is -1 for no label."""
    has_classes = HEADS[config.heads[head].type].is_stratified

    def encode_labels() -> Iterator[Arrays]:
        numbers: dict[str, int] = {}
        for chunk in dataset.chunks("train"):
            texts, which = chunk.cells(head).distinct()
            keys = [label_key(text or "", dataset.data.merge_labels) if has_classes else "" for text in texts]
            ids = [
                -1 if text is None else numbers.setdefault(key, len(numbers))
                for text, key in zip(texts, keys, strict=True)
            ]
            yield {"labels": np.array(ids, np.int32)[which]}

    settings = config.data.model_dump(include={"read", "missing", "merge_labels"})
    key = make_cache_key("labels", dataset.tables["train"].fingerprint(), settings, head, has_classes)
    return np.asarray(load_or_compute(key, encode_labels)["labels"])


def stratified_fold_ids(
    hashes: np.ndarray, strata: np.ndarray, fraction: float, folds: int, seed: int
) -> np.ndarray:
    """Return stratified fold ids, in which the id `folds` marks the hold-out.

    Rows of equal hash stay together, and each stratum keeps at least one row out of the hold-out.
    """
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    if len(firsts) < folds:
        firsts = groups = np.arange(len(hashes))
    # Groups are taken in the file's order, so the split does not depend on how the file spells its cells.
    in_order = np.argsort(firsts)
    group_strata = strata[firsts[in_order]]
    _, starts, stratum_ids = np.unique(group_strata, return_index=True, return_inverse=True)
    group_strata = starts[stratum_ids]
    rng = seeds.generator(seed, "split")
    order = np.lexsort((rng.random(len(group_strata)), group_strata))
    may_hold_out = order[1:][group_strata[order[1:]] == group_strata[order[:-1]]]
    hold_out_size = min(len(may_hold_out), max(1, round(fraction * len(group_strata)))) if fraction else 0
    held_out = np.zeros(len(group_strata), bool)
    evenly_spaced = (np.arange(hold_out_size) + rng.random()) * len(may_hold_out) / max(1, hold_out_size)
    held_out[in_order[may_hold_out[evenly_spaced.astype(int)]]] = True
    fold_ids, shuffled = np.full(len(group_strata), folds, np.uint8), in_order[order]
    fold_ids[shuffled[~held_out[shuffled]]] = np.arange((~held_out).sum()) % folds
    return fold_ids[groups]


def hashed_fold_ids(hashes: np.ndarray, fraction: float, folds: int, seed: int) -> np.ndarray:
    """Return fold ids from each row's hash alone, so that a large table can be split chunk by chunk."""
    mixed = (hashes ^ np.uint64(seeds.derive(seed, "split"))) * np.uint64(0x9E3779B97F4A7C15)
    fold = (mixed >> np.uint64(24)) % np.uint64(folds)
    return np.where(mixed < np.uint64(fraction * 2.0**64), folds, fold).astype(np.uint8)


def grouped_fold_ids(
    groups: np.ndarray, strata: np.ndarray, fraction: float, folds: int, seed: int
) -> np.ndarray:
    """Return fold ids that keep groups together.

    Each group goes, roughly largest first, to the fold that is furthest short of rows of its stratum.
    """
    _, firsts, group_ids, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    fractions = [(1 - fraction) / folds] * folds + [fraction] * bool(fraction)
    # A little disorder, or the largest groups would never be held out.
    jitter = seeds.generator(seed, "split").uniform(0.5, 1, len(sizes))[np.argsort(np.argsort(firsts))]
    rows_by_stratum: dict[int, list[float]] = {}
    fold_rows, fold_ids = [0.0] * len(fractions), np.empty(len(sizes), np.uint8)
    for remaining, group in zip(range(len(sizes), 0, -1), np.argsort(-sizes * jitter).tolist(), strict=True):
        stratum_rows = rows_by_stratum.setdefault(int(strata[firsts[group]]), [0.0] * len(fractions))
        size = int(sizes[group])
        empty = [fold_id for fold_id, rows in enumerate(fold_rows) if not rows]
        choices = empty if len(empty) >= remaining else range(len(fractions))
        fold_id = fold_ids[group] = min(
            choices, key=lambda i: (stratum_rows[i] + 0.1 * fold_rows[i] + size / 2) / fractions[i]
        )
        stratum_rows[fold_id], fold_rows[fold_id] = stratum_rows[fold_id] + size, fold_rows[fold_id] + size
    return fold_ids[group_ids]


def time_cuts(times: np.ndarray, fraction: float, periods: int) -> np.ndarray | None:
    """Return the start time of each later period and of the hold-out, or None if there are too few times."""
    distinct, counts = np.unique(times, return_counts=True)
    before = (np.cumsum(counts) - counts) / max(1, len(times))
    wanted = [(1 - fraction) * period / periods for period in range(1, periods + bool(fraction))]
    if len(distinct) <= len(wanted):
        return None
    cuts = [0]
    for left, target in zip(range(len(wanted), 0, -1), wanted, strict=True):
        cuts.append(int(np.clip(np.abs(before - target).argmin(), cuts[-1] + 1, len(distinct) - left)))
    return distinct[cuts[1:]]
