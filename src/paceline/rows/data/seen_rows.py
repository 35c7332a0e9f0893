"""The record of which rows a model trained on, and finding those rows again in any table."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter

from paceline import storage
from paceline.config.data import Data
from paceline.config.inputs import Input, NumberInput
from paceline.config.schema import Config
from paceline.data.read import Table, match_columns
from paceline.errors import PacelineError, pluralize
from paceline.rows.columns import roles
from paceline.rows.columns.base import Dense
from paceline.rows.columns.fingerprints import combine, fingerprint
from paceline.rows.columns.row_chunk import ReadContext, RowChunk, iter_chunks
from paceline.rows.data import duplicates
from paceline.rows.data.dataset import RowDataset
from paceline.run.folder import MODEL, SEEN_ROWS

MAX_SKETCHED_ROWS = 200_000
"""Beyond so many rows only exact copies are recognised, since a sketch takes some 150 bytes."""
COINCIDENCE = 1e-3
"""Inputs repeat by nature if a new row would match so many training rows, were its columns independent."""
NEARLY_ALL = 0.9
_SKETCHES = ("table", "words", "thumbnail")
_INPUTS = TypeAdapter(dict[str, Input])


@dataclass(frozen=True)
class Overlap:
    """Masks of the rows of a table that overlap a model's training data."""

    seen: np.ndarray
    """The rows that were trained on."""
    related: np.ndarray
    """Other rows that are near-duplicates of those, or belong to their groups."""

    @property
    def either(self) -> np.ndarray:
        """The mask of the rows that were trained on, or share a group or near-equal inputs with one."""
        return self.seen | self.related

    def describe(self) -> str:
        """Return a phrase that counts the overlap, such as "3 rows that the model trained on"."""
        kinds = (
            (self.seen, "that the model trained on"),
            (self.related, "with the group or nearly the inputs of a training row"),
        )
        return " and ".join(
            f"{pluralize(int(mask.sum()), 'row')} {kind}" for mask, kind in kinds if mask.any()
        )


@dataclass(frozen=True)
class TrainedTable:
    """The hashes of one table that a model trained on."""

    inputs: dict[str, Input]
    group: str | None
    content: str
    """The hash of the whole table."""
    repeats: bool
    """Whether different observations often have the same inputs."""
    targets: list[str]
    """If inputs repeat, these numeric targets tell rows apart. A class would not, and is not hashed."""
    arrays: Dense
    """For each row of the table: its `key`, any `group` and sketches, whether it was `learnt`, and whether
    it was learnt by the network that a warm start takes, as `inherited`."""

    @staticmethod
    def of(dataset: RowDataset, config: Config, is_seen: np.ndarray, inherited: np.ndarray) -> "TrainedTable":
        """Return the record of a run's training file."""
        table, fingerprints = dataset.tables["train"], duplicates.fingerprints_of(dataset, config)
        repeats = bool(fingerprints["frequency"].sum(dtype=np.float64) >= COINCIDENCE)
        targets = [name for name, head in config.heads.items() if head.type == "number" and repeats]
        # A model of rows in time is meant for the later rows of the groups that it knows.
        group = None if config.data.time else config.data.group
        record = TrainedTable(config.inputs, group, table.fingerprint(), repeats, targets, {})
        [hashes] = record.hashes_in(table, config.data, fingerprints) or ()
        arrays = hashes | {"learnt": is_seen, "inherited": inherited}
        skipped = _SKETCHES if len(is_seen) > MAX_SKETCHED_ROWS else ()
        return replace(record, arrays={name: array for name, array in arrays.items() if name not in skipped})

    def for_warm_start(self) -> "TrainedTable":
        """Return the record of what a warm start takes over. Trees and the linear model are fitted anew."""
        return replace(self, arrays=self.arrays | {"learnt": self.arrays["inherited"]})

    def hashes_in(self, table: Table, data: Data, known: Dense | None = None) -> Iterable[Dense] | None:
        """Return a table's row hashes in chunks, or None if it lacks an input. `known` saves rehashing."""
        names = match_columns(table, [*self.inputs, *self.targets, *filter(None, [self.group])])
        if not names.keys() >= self.inputs.keys():
            return None
        chunks = iter_chunks(table, names, ReadContext(data, table))
        if known is None:
            return (
                _row_hashes(fingerprint(chunk, self.inputs), self._hash_targets_and_group(chunk))
                for chunk in chunks
            )
        labels = list(map(self._hash_targets_and_group, chunks)) if self.group or self.targets else [{}]
        return [_row_hashes(known, duplicates.concatenate(labels))]

    def overlap(self, parts: Iterable[Dense], content: str, is_cautious: bool) -> Overlap:
        """Find the training rows in a table, from its hashes and the hash of its whole content.

        Near-duplicates, and equal inputs where those repeat by nature, count only if there are more of them
        than new rows would have. If `is_cautious`, they also count unless nearly every new row would match.
        """
        is_seen = self.arrays["learnt"]
        keys = np.sort(self.arrays["key"][is_seen])
        groups = np.unique(self.arrays["group"][is_seen]) if self.group else keys[:0]
        sketches = {name: self.arrays[name][is_seen] for name in _SKETCHES if name in self.arrays}
        found, clusters = [], keys[:0]
        for part in _join_into_blocks(parts, min(len(is_seen), MAX_SKETCHED_ROWS)):
            in_group = similar = np.zeros(len(part["key"]), bool)
            if "group" in part:
                in_group = _is_in_sorted(part["group"], groups)
            if sketches:
                joint = duplicates.cluster(duplicates.concatenate([sketches, part]))
                clusters = np.sort(joint[: len(keys)])
                similar = _is_in_sorted(joint[len(keys) :], clusters)
            found.append((_is_in_sorted(part["key"], keys), in_group, similar))
        seen, in_group, similar = map(np.concatenate, zip(*found, strict=True))
        if self.repeats and content == self.content and len(seen) == len(is_seen):
            seen = is_seen
        elif self.repeats and _is_coincidence(seen, keys, is_cautious):
            seen, similar = np.zeros_like(seen), similar & ~seen
        if _is_coincidence(similar[~seen], clusters, is_cautious):
            similar = np.zeros_like(seen)
        return Overlap(seen, (in_group | similar) & ~seen)

    def _hash_targets_and_group(self, chunk: RowChunk) -> Dense:
        """Return the hashes of a chunk's numeric targets and groups, where the record uses them."""
        targets = {name: NumberInput() for name in self.targets if name in chunk.names}
        arrays = {"targets": fingerprint(chunk, targets)["exact"]} if targets else {}
        if self.group and self.group in chunk.names:
            cells = chunk.cells(self.group)
            texts, which = cells.distinct()
            has_group = np.array([text is not None for text in texts])[which]
            arrays["group"] = np.where(has_group, roles.hash_groups(cells, chunk.start), 0)
        return arrays


def find_overlap(
    records: Sequence[TrainedTable],
    table: Table,
    data: Data,
    known: Dense | None = None,
    is_cautious: bool = False,
) -> Overlap | None:
    """Find the rows of some records in a table. None means that it lacks an input of every one.

    `known` are the table's fingerprints by the first record's inputs, if they are at hand.
    """
    overlaps = [
        record.overlap(parts, table.fingerprint(), is_cautious)
        for record in records
        if (parts := record.hashes_in(table, data, known if record is records[0] else None)) is not None
    ]
    if not overlaps:
        return None
    seen = np.any([overlap.seen for overlap in overlaps], 0)
    return Overlap(seen, np.any([overlap.related for overlap in overlaps], 0) & ~seen)


def to_file(records: Sequence[TrainedTable]) -> bytes:
    """Return the content of a run's `SEEN_ROWS` file."""
    arrays: Dense = {}
    listing = []
    for number, record in enumerate(records):
        arrays |= {f"{number}/{name}": np.ascontiguousarray(array) for name, array in record.arrays.items()}
        inputs = {
            name: settings.model_dump(include={"type", "raw_shape"})
            for name, settings in record.inputs.items()
        }
        listing.append(vars(record) | {"inputs": inputs, "arrays": list(record.arrays)})
    return safetensors.numpy.save(arrays | {"tables": np.frombuffer(json.dumps(listing).encode(), np.uint8)})


def read_records(model_folder: str) -> list[TrainedTable]:
    """Return the records beside a model. An export, a copied model and a run before 0.3.0 have none."""
    if storage.name_of(model_folder) != MODEL:
        return []
    try:
        stored = safetensors.numpy.load(storage.read(storage.join(storage.parent(model_folder), SEEN_ROWS)))
        records = []
        for number, entry in enumerate(json.loads(stored["tables"].tobytes())):
            entry["inputs"] = _INPUTS.validate_python(entry["inputs"])
            entry["arrays"] = {name: stored[f"{number}/{name}"] for name in entry["arrays"]}
            records.append(TrainedTable(**entry))
        return records
    except (PacelineError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
        return []  # the model is whole without it, and callers say that they cannot tell


def _row_hashes(fingerprints: Dense, labels: Dense) -> Dense:
    """Return each row's exact key, with its group and near-duplicate sketches if there are any."""
    key = combine(fingerprints["exact"], labels["targets"]) if "targets" in labels else fingerprints["exact"]
    sketches = {name: fingerprints[name] for name in _SKETCHES if name in fingerprints}
    group = {"group": labels["group"]} if "group" in labels else {}
    return {"key": key} | group | (sketches if len(sketches) > 1 else {})


def _join_into_blocks(parts: Iterable[Dense], rows: int) -> Iterator[Dense]:
    """Join chunks to at least so many rows, so that the known rows are not clustered again for each."""
    block: list[Dense] = []
    for part in parts:
        if sum(len(joined["key"]) for joined in block) >= rows:
            yield duplicates.concatenate(block)
            block = []
        block.append(part)
    yield duplicates.concatenate(block)


def _is_in_sorted(hashes: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return which hashes are among the sorted `known` ones. A hash of 0 stands for no value."""
    return (known.searchsorted(hashes, "right") > known.searchsorted(hashes)) & (hashes != 0)


def _is_coincidence(matches: np.ndarray, known: np.ndarray, is_cautious: bool) -> bool:
    """Return whether new rows could match some `known` keys this often, within three standard errors."""
    if not matches.any():
        return True
    # Good and Turing: a new row matches as often as a known row has a twin.
    expected = 1 - (np.unique(known, return_counts=True)[1] == 1).sum() / (len(known) + 1)
    if is_cautious and expected <= NEARLY_ALL:
        return False
    variance = expected * (1 - expected) * (1 / len(matches) + 2 / len(known))
    return bool(matches.mean() <= expected + 3 * variance**0.5)
