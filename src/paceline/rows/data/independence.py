"""What counts as one independent observation: a row, a cluster of near-duplicates, a group or a period.

Splits, confidence intervals, `compare` and prediction intervals all read it from here.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from paceline.config.inputs import Input
from paceline.config.schema import Config
from paceline.data.cache import Arrays, make_cache_key
from paceline.data.cells.hashing import hash_rows, hash_texts
from paceline.metrics.intervals import Sampling
from paceline.rows.columns import roles
from paceline.rows.columns.base import Dense
from paceline.rows.columns.fingerprints import combine, fingerprint
from paceline.rows.columns.head_base import PERIODS, UNITS
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.columns.row_chunk import RowChunk
from paceline.rows.data import duplicates
from paceline.rows.data.dataset import RowDataset

SAMPLE_ROWS = 200_000
"""What holds for a whole table is decided from this many of its rows, so that memory stays flat."""
MIN_TIMES, MIN_PERIODS, MAX_PERIODS = 3, 8, 30
"""Periods must be long enough to be unrelated, and many enough to estimate a variance."""
MIN_CLUSTERS = 20
MANY_REPEATS = 10
MIN_REPEATED_SHARE, MIN_DISAGREEMENT = 0.2, 0.05
"""Inputs repeat by nature if this share of the rows have a copy, and this share of those sets disagree."""


@dataclass(frozen=True)
class Units:
    """The groups, near-duplicate clusters and times that make a table's rows depend on each other."""

    keys: np.ndarray | None = None
    """Rows with equal keys stay on one side of a random split. None means that each row may go anywhere."""
    are_dependent: bool = True
    """Whether rows with one key are one observation, and not separate ones that coincide."""
    times: np.ndarray | None = None
    repeat_by_nature: bool = False
    """Whether many rows share their inputs, and not always their labels, as mere copies would."""

    @property
    def clusters(self) -> np.ndarray | None:
        """Each row's cluster key, or None if rows with equal keys are independent observations."""
        return self.keys if self.are_dependent else None

    def of_rows(self, rows: np.ndarray) -> Dense:
        """Return the cluster and period ids of some rows, from 0. Ids that link no two rows are left out."""
        ids_by_kind = {}
        if self.clusters is not None:
            ids_by_kind[UNITS] = _factorize(self.clusters[rows])
        if self.times is not None:
            times, ranks = np.unique(self.times[rows], return_inverse=True)
            if len(times) >= MIN_TIMES:
                periods = min(len(times), int(np.clip(len(times) ** 0.5, MIN_PERIODS, MAX_PERIODS)))
                ids_by_kind[PERIODS] = ranks * periods // len(times)
        return {name: ids for name, ids in ids_by_kind.items() if ids.max() + 1 < len(rows)}


def sampling_of(batch: Dense, rows: np.ndarray, scored_rows: int, cross_validated: bool) -> Sampling:
    """Return how some rows of a batch were sampled, for confidence intervals.

    The batch is itself a sample of `scored_rows` rows.
    """
    clusterings = tuple(batch[name][rows] for name in (UNITS, PERIODS) if name in batch)
    return Sampling(clusterings, len(batch["rows"]) / scored_rows, cross_validated)


class FileUnits:
    """A collector of the units of a file that is read only once, as in `evaluate` and `compare`."""

    def __init__(self, preprocessor: Preprocessor, inputs: Mapping[str, Input]) -> None:
        self._inputs, self._targets = inputs, preprocessor.heads
        self._roles = preprocessor.group_and_time or roles.GroupAndTime()
        self._keys: dict[int, Dense] = {}
        self._is_large = False

    def add(self, chunk: RowChunk) -> None:
        """Record a chunk's fingerprints and keys. Adding a chunk again has no effect."""
        if chunk.start not in self._keys:
            keys = fingerprint(chunk, self._inputs)
            keys |= _label_group_time_keys(chunk, self._targets, self._roles)
            self._keys[chunk.start] = keys | {"rows": chunk.start + np.arange(len(chunk.rows))}
            # Sketches take much memory, and among so many rows near-duplicates hardly widen an interval.
            self._is_large = chunk.start > SAMPLE_ROWS
            for stored in self._keys.values() if self._is_large else ():
                stored.pop("words", None)
                stored.pop("thumbnail", None)

    def fingerprints(self) -> Dense | None:
        """Return the fingerprints so far, or None if they are too many to keep or a chunk was skipped."""
        if self._is_large or not self._keys:
            return None
        keys = duplicates.concatenate(list(self._keys.values()))
        return keys if keys["rows"][-1] + 1 == len(keys["rows"]) else None

    def of_rows(self, rows: np.ndarray) -> Dense:
        """Return the cluster and period ids of some rows, given their indices in the whole file."""
        keys = duplicates.concatenate(list(self._keys.values()))
        return find_units(keys).of_rows(keys["rows"].searchsorted(rows))


def find_units(keys: Dense) -> Units:
    """Find which rows must stay together in a split, because they share a group or are near-duplicates."""
    clusters, times = duplicates.cluster(keys), keys.get("times")
    sample = slice(None, None, 1 + len(clusters) // SAMPLE_ROWS)
    sizes = np.unique(clusters[sample], return_counts=True)[1]
    rows = int(sizes.sum())
    # Columns are seldom independent, so rows coincide more often than their values' frequencies suggest.
    coincide = (sizes * (sizes - 1)).sum() / rows**2 < 100 * keys["frequency"][sample].mean()
    if repeat_often := len(sizes) * MANY_REPEATS < rows:
        labels_vary = len(np.unique(combine(clusters[sample], keys["labels"][sample]))) > 1.5 * len(sizes)
        coincide = coincide or labels_vary or len(sizes) < MIN_CLUSTERS
    if "groups" in keys:
        return Units(keys["groups"] if coincide else _merge_groups(keys["groups"], clusters), times=times)
    if coincide and repeat_often:
        return Units(None, False, times)
    disagreements = len(np.unique(combine(clusters[sample], keys["labels"][sample]))) - len(sizes)
    is_natural = (
        sizes[sizes > 1].sum() >= MIN_REPEATED_SHARE * rows
        and disagreements >= MIN_DISAGREEMENT * (sizes > 1).sum()
    )
    return Units(clusters, not coincide, times, bool(is_natural))


def table_units(dataset: RowDataset, config: Config, split: str) -> Units:
    """Return the units of one of a run's files, from the cache if they are there."""
    table, group_and_time = dataset.tables[split], dataset.group_and_time

    def keys() -> Iterator[Arrays]:
        for chunk in dataset.chunks(split):
            if split == "train":
                group_and_time.require_times(chunk)
            yield {**_label_group_time_keys(chunk, config.heads, group_and_time)}

    def units() -> Iterator[Arrays]:
        arrays = duplicates.load_dense(make_cache_key("row keys", *key), keys)
        found = find_units(duplicates.fingerprints_of(dataset, config, split) | arrays)
        yield {name: np.atleast_1d(part) for name, part in vars(found).items() if part is not None}

    key = (
        table.fingerprint(),
        dataset.file_hashes(config, split),
        config.data.model_dump(include={"read", "missing", "merge_labels"}),
        {name: settings.type for name, settings in config.inputs.items()},
        list(config.heads),
        vars(group_and_time),
        split == "train",
    )
    stored = duplicates.load_dense(make_cache_key("row units", *key), units)
    flags = {name: bool(stored[name][0]) for name in ("are_dependent", "repeat_by_nature")}
    return Units(stored.get("keys"), times=stored.get("times"), **flags)


def with_exact_copies_only(units: Units, dataset: RowDataset, config: Config) -> Units:
    """Group rows by group or exact inputs only, as run formats 1 and 2 did, so a resumed split holds."""
    if config.data.group:
        groups = [dataset.group_and_time.encode(chunk)["groups"] for chunk in dataset.chunks("train")]
        return replace(units, keys=np.concatenate(groups))
    chunks = dataset.tables["train"].chunks()
    keys = np.concatenate([hash_rows(list(map(chunk.column, config.inputs))) for chunk in chunks])
    return replace(units, keys=None if len(np.unique(keys)) * MANY_REPEATS < len(keys) else keys)


def _label_group_time_keys(
    chunk: RowChunk, targets: Collection[str], group_and_time: roles.GroupAndTime
) -> Dense:
    """Return each row's label hash, and its group and time if there are such columns."""
    labels = np.zeros(len(chunk.rows), np.uint64)
    for name in sorted(chunk.names.keys() & targets):
        labels = combine(labels, hash_texts(chunk.cells(name).array))
    return {"labels": labels} | group_and_time.encode(chunk)


def _merge_groups(groups: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Join the groups that hold copies of one row, unless stock rows would join most of them."""
    distinct, ids = np.unique(groups, return_inverse=True)
    _, firsts, cluster_ids = np.unique(clusters, return_index=True, return_inverse=True)
    roots = duplicates.connected_components(len(distinct), ids, ids[firsts[cluster_ids]])
    is_chained = np.bincount(roots[ids]).max() > max(np.bincount(ids).max(), 0.1 * len(ids))
    return groups if is_chained else distinct[roots[ids]]


def _factorize(keys: np.ndarray) -> np.ndarray:
    """Number keys in the order of their first rows, so that no result depends on the hashes themselves."""
    _, firsts, ids = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[ids]
