"""What counts as one independent observation: a row, a cluster of near-duplicates, a group or a period.

Splits, confidence intervals, `compare` and prediction intervals all read it from here.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from paceline.config.inputs import Input
from paceline.config.schema import Config
from paceline.data.cache import Arrays, cached, key_of
from paceline.data.cells.hashing import hash_rows, hash_texts
from paceline.metrics.intervals import Sampling
from paceline.rows.columns import roles
from paceline.rows.columns.base import PERIODS, UNITS, Dense
from paceline.rows.columns.fingerprints import combine, fingerprint
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.columns.row_chunk import Piece
from paceline.rows.data import duplicates
from paceline.rows.data.dataset import RowDataset

SAMPLE_ROWS = 200_000
"""What holds for a whole table is decided from this many of its rows, so that memory stays flat."""
FEWEST_TIMES, FEWEST_PERIODS, MOST_PERIODS = 5, 8, 30
"""Periods must be long enough to be unrelated, and many enough to measure a spread."""
FEWEST_CLUSTERS = 20
MANY_REPEATS = 10


@dataclass(frozen=True)
class Units:
    """What ties the rows of one table together."""

    keys: np.ndarray | None = None
    """Equal for rows that a random split keeps on one side. None if each row may go anywhere."""
    are_dependent: bool = True
    """Whether rows with one key are one observation, and not separate ones that coincide."""
    times: np.ndarray | None = None

    @property
    def clusters(self) -> np.ndarray | None:
        return self.keys if self.are_dependent else None

    def of_rows(self, rows: np.ndarray) -> Dense:
        """Number the units of some scored rows from 0. A kind of unit is left out if it ties no two rows."""
        found = {}
        if self.clusters is not None:
            found[UNITS] = _numbered(self.clusters[rows])
        if self.times is not None:
            times, ranks = np.unique(self.times[rows], return_inverse=True)
            if len(times) >= FEWEST_TIMES:
                periods = min(len(times), int(np.clip(len(times) ** 0.5, FEWEST_PERIODS, MOST_PERIODS)))
                found[PERIODS] = ranks * periods // len(times)
        return {name: ids for name, ids in found.items() if ids.max() + 1 < len(rows)}


def sampling_of(batch: Dense, rows: np.ndarray, scored: int, cross_validated: bool) -> Sampling:
    """Describe some rows of a batch, which is a sample of the `scored` rows."""
    clusterings = tuple(batch[name][rows] for name in (UNITS, PERIODS) if name in batch)
    return Sampling(clusterings, len(batch["rows"]) / scored, cross_validated)


class FileUnits:
    """Finds the units of a file that is read only once, as `evaluate` and `compare` do."""

    def __init__(self, layout: Layout, inputs: Mapping[str, Input]) -> None:
        self._layout, self._inputs = layout, inputs
        self._keys: dict[int, Dense] = {}

    def add(self, piece: Piece) -> None:
        """A piece may be added more than once."""
        if piece.start not in self._keys:
            keys = fingerprint(piece, self._inputs) | _other_keys(
                piece, self._layout.heads, self._layout.ties or roles.Ties()
            )
            self._keys[piece.start] = keys | {"rows": piece.start + np.arange(len(piece.rows))}

    def fingerprints(self) -> Dense | None:
        """Return those of the rows so far, unless a piece was skipped for having no usable row."""
        keys = duplicates.concatenate(list(self._keys.values())) if self._keys else None
        return keys if keys and keys["rows"][-1] + 1 == len(keys["rows"]) else None

    def of_rows(self, rows: np.ndarray) -> Dense:
        """`rows` are numbered through the whole file."""
        keys = duplicates.concatenate(list(self._keys.values()))
        return find_units(keys).of_rows(keys["rows"].searchsorted(rows))


def find_units(keys: Dense) -> Units:
    """Decide the units of a table from the fingerprints, labels, groups and times of all its rows."""
    clusters, times = duplicates.cluster(keys), keys.get("times")
    sample = slice(None, None, 1 + len(clusters) // SAMPLE_ROWS)
    sizes = np.unique(clusters[sample], return_counts=True)[1]
    rows = int(sizes.sum())
    # Columns are seldom independent, so rows coincide more often than their values' frequencies suggest.
    coincide = (sizes * (sizes - 1)).sum() / rows**2 < 100 * keys["frequency"][sample].mean()
    if repeat_often := len(sizes) * MANY_REPEATS < rows:
        labels_vary = len(np.unique(combine(clusters[sample], keys["labels"][sample]))) > 1.5 * len(sizes)
        coincide = coincide or labels_vary or len(sizes) < FEWEST_CLUSTERS
    if "groups" in keys:
        return Units(keys["groups"] if coincide else _merge(keys["groups"], clusters), times=times)
    return Units(None if coincide and repeat_often else clusters, not coincide, times)


def table_units(dataset: RowDataset, config: Config, split: str) -> Units:
    """Return the units of one of a run's files, from the cache if they are there."""
    table, ties = dataset.tables[split], dataset.ties

    def keys() -> Iterator[Arrays]:
        for piece in dataset.pieces(split):
            if split == "train":
                ties.require_times(piece)
            yield {**_other_keys(piece, config.heads, ties)}

    def units() -> Iterator[Arrays]:
        arrays = {name: np.asarray(array) for name, array in cached(key_of("row keys", *key), keys).items()}
        found = find_units(duplicates.fingerprints_of(dataset, config, split) | arrays)
        yield {name: np.atleast_1d(part) for name, part in vars(found).items() if part is not None}

    key = (
        table.fingerprint(),
        dataset.file_hashes(config, split),
        config.data.model_dump(include={"read", "missing", "merge_labels"}),
        {name: settings.type for name, settings in config.inputs.items()},
        list(config.heads),
        vars(ties),
        split == "train",
    )
    stored = {name: np.asarray(array) for name, array in cached(key_of("units", *key), units).items()}
    return Units(stored.get("keys"), bool(stored["are_dependent"][0]), stored.get("times"))


def with_exact_copies_only(units: Units, dataset: RowDataset, config: Config) -> Units:
    """Return the units by which formats 1 and 2 split, so that a resumed run keeps its validation rows."""
    if config.data.group:
        groups = [dataset.ties.encode(piece)["groups"] for piece in dataset.pieces("train")]
        return replace(units, keys=np.concatenate(groups))
    keys = np.concatenate(
        [hash_rows(chunk, list(config.inputs)) for chunk in dataset.tables["train"].chunks()]
    )
    return replace(units, keys=None if len(np.unique(keys)) * MANY_REPEATS < len(keys) else keys)


def _other_keys(piece: Piece, targets: Collection[str], ties: roles.Ties) -> Dense:
    labels = np.zeros(len(piece.rows), np.uint64)
    for name in sorted(piece.names.keys() & targets):
        labels = combine(labels, hash_texts(piece.cells(name).array))
    return {"labels": labels} | ties.encode(piece)


def _merge(groups: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Join the groups that hold copies of one row, unless stock rows would join most of them."""
    distinct, ids = np.unique(groups, return_inverse=True)
    _, firsts, cluster_ids = np.unique(clusters, return_index=True, return_inverse=True)
    roots = duplicates.connected_components(len(distinct), ids, ids[firsts[cluster_ids]])
    is_chained = np.bincount(roots[ids]).max() > max(np.bincount(ids).max(), 0.1 * len(ids))
    return groups if is_chained else distinct[roots[ids]]


def _numbered(keys: np.ndarray) -> np.ndarray:
    """Number keys in the order of their first rows, so that no result depends on the hashes themselves."""
    _, firsts, ids = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[ids]
