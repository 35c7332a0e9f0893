"""Clusters of rows whose inputs are the same or nearly so, which must stay on one side of a split.

Locality-sensitive hashing proposes a few neighbours for each row, and their similarity is then measured, so
the work grows with the number of rows and not with the number of pairs.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from paceline import seeds
from paceline.config.schema import Config
from paceline.data.cache import load_or_compute, make_cache_key
from paceline.rows.columns.fingerprints import (
    THUMBNAIL_BRIGHTNESS,
    THUMBNAIL_COLOUR,
    Fingerprints,
    combine,
    fingerprint,
)
from paceline.rows.data.dataset import RowDataset

Similarity = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""A similarity maps two arrays of item indices to 1 for an equal pair and about 0 for an unrelated one."""

THRESHOLDS = (0.6, 0.7, 0.8, 0.9)
"""Items this similar are linked. A cluster that is a chain or a template is linked again by the next one."""
MIN_CENTRE_SIMILARITY = 0.3
"""A cluster with an item that is less similar than this to its centre is a chain."""
LARGEST_SHARE, FEW_COPIES = 0.05, 20
"""A cluster with more than this share of the items, and more than this many, is a template."""
IDENTIFYING_WORDS = 5
"""Texts of this mean length identify a row whatever its other columns hold. Shorter ones are names."""
ID_WEIGHT = 0.1
"""This is the weight of a word with a digit, such as a ticket's number, which copies often differ in."""
IMAGE_TOLERANCE = 0.14
"""How far a copy's thumbnail may be from the original's, as a share of its contrast."""
MAX_LINKED_ROWS = 2_000_000
"""With more rows, only equal sketches are copies, since linking takes some hundred bytes a row."""

_HASH_FUNCTIONS = 12
_WORD_BUCKETS = 1 << 23
_BLOCK_SIZE = 8_192


def fingerprints_of(dataset: RowDataset, config: Config, split: str = "train") -> Fingerprints:
    """Return the fingerprints of one of a dataset's tables, memory-mapped from the cache."""
    inputs = {name: (value.type, getattr(value, "raw_shape", None)) for name, value in config.inputs.items()}
    contents = dataset.tables[split].fingerprint(), dataset.file_hashes(config, split)
    key = make_cache_key("fingerprints", contents, inputs, config.data.read.plain(), config.data.missing)
    return load_dense(key, lambda: (fingerprint(chunk, config.inputs) for chunk in dataset.chunks(split)))


def load_dense(key: str, compute: Callable[[], Iterable[Any]]) -> dict[str, np.ndarray]:
    """Load or compute a cache entry in which no array is ragged."""
    return {name: np.asarray(array) for name, array in load_or_compute(key, compute).items()}


def concatenate(parts: list[Fingerprints]) -> Fingerprints:
    """Return the fingerprints of several tables or chunks as those of one."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def cluster(fingerprints: Fingerprints) -> np.ndarray:
    """Return a uint64 key for each row, in any order, which is equal where inputs are equal or nearly so."""
    keys, identifying = fingerprints["table"], None
    if (words := fingerprints.get("words")) is not None:
        texts = _cluster_distinct(words, _cluster_texts)
        keys = combine(keys, texts)
        if np.count_nonzero(words) >= IDENTIFYING_WORDS * np.count_nonzero(words[:, 0]) > 0:
            identifying = texts
    if (thumbnails := fingerprints.get("thumbnail")) is not None:
        identifying = _cluster_distinct(thumbnails, _cluster_images)
        keys = combine(keys, identifying)
    if words is None and thumbnails is None:
        return fingerprints["exact"]
    if identifying is None:
        return keys
    # A resubmitted ticket has a new date, but a stock phrase beside many different rows is only a category.
    firsts = np.unique(keys, return_index=True)[1]
    values, counts = np.unique(identifying[firsts], return_counts=True)
    is_rare = counts <= min(FEW_COPIES, max(3, LARGEST_SHARE * len(firsts)))
    return np.where(is_rare[values.searchsorted(identifying)], identifying, keys)


def _cluster_distinct(sketches: np.ndarray, link: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return each row's key, by linking the distinct sketches."""
    hashes = np.zeros(len(sketches), np.uint64)
    for column in np.ascontiguousarray(sketches).view(np.uint64).T:
        hashes = combine(hashes, column)
    if len(hashes) > MAX_LINKED_ROWS:
        return hashes
    distinct, firsts, items = np.unique(hashes, return_index=True, return_inverse=True)
    return distinct[link(sketches[firsts])][items]


def _cluster_texts(words: np.ndarray) -> np.ndarray:
    """Cluster sets of words by Jaccard similarity, with IDF weights so that greetings count little."""
    ids = words[:, : max(1, np.count_nonzero(words.any(0)))] % np.uint32(_WORD_BUCKETS)
    buckets = np.zeros(_WORD_BUCKETS, np.uint32)
    np.add.at(buckets, ids.ravel(), np.uint32(1))
    vocabulary = 1 + np.flatnonzero(buckets[1:])
    idf = np.log((len(ids) + 5) / (buckets[vocabulary] + 4))
    buckets[0], buckets[vocabulary] = 0, 1 + np.arange(len(vocabulary))
    blocks = _block_slices(len(ids))
    for block in blocks:
        ids[block] = buckets.take(ids[block])
    weights = np.r_[0, idf**2 * np.where(vocabulary & 1, ID_WEIGHT, 1)].astype(np.float32)
    two_rarest = 2 * weights.max()

    def jaccard(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        both = np.sort(np.hstack([ids[first], ids[second]]))
        word_weights = weights.take(both)
        shared = np.einsum("ij,ij->i", word_weights[:, 1:], both[:, 1:] == both[:, :-1])
        # Several rare words in common are no coincidence, so then the differences count up to 60% less.
        leniency = (two_rarest / np.maximum(shared, 1e-12)).clip(0.4, 1)
        return shared / np.maximum(shared + leniency * (word_weights.sum(1) - 2 * shared), 1e-12)

    def min_hash(number: int) -> np.ndarray:
        """Draw one word from each set. Two sets draw the same one about as often as they are similar."""
        draws = seeds.generator(0, "min hash", number).standard_exponential(len(vocabulary), np.float32)
        ranks = np.r_[np.inf, draws / weights[1:]].astype(np.float32)
        return np.concatenate([ranks.take(ids[block]).min(1) for block in blocks]).view(np.uint32)

    def candidates() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        signatures = [min_hash(number) for number in range(_HASH_FUNCTIONS)]
        for band in range(_HASH_FUNCTIONS):
            first, second, third = (signatures[band - back].astype(np.uint64) for back in range(3))
            keys = combine(first, second) >> np.uint64(24)
            order = np.argsort(keys << np.uint64(24) | third & np.uint64(0xFFFFFF), kind="stable")
            same = np.flatnonzero(np.diff(keys[order]) == 0)
            yield order[same], order[same + 1]

    return _cluster_pairs(len(words), candidates(), jaccard)


def _cluster_images(thumbnails: np.ndarray) -> np.ndarray:
    """Cluster thumbnails by their distance, which resizing and compression hardly change."""
    pixels = THUMBNAIL_BRIGHTNESS**2
    planes = thumbnails.reshape(len(thumbnails), -1, pixels + 2 * THUMBNAIL_COLOUR**2)[..., :pixels]
    blocks = _block_slices(len(thumbnails))
    contrasts = np.concatenate([planes[block].var(2).sum(1) * pixels for block in blocks]) ** 0.5

    def closeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        distances = np.linalg.norm(thumbnails[first].astype(np.float32) - thumbnails[second], axis=1)
        tolerated = IMAGE_TOLERANCE * np.minimum(contrasts[first], contrasts[second])
        return 1 - (1 - THRESHOLDS[0]) * distances / np.maximum(tolerated, 1e-6)

    def candidates() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Sort by SimHash, so that near copies are neighbours."""
        centre = thumbnails.mean(0).round().astype(np.float32)
        rng = seeds.generator(0, "sim hash")
        for _ in range(_HASH_FUNCTIONS):
            signs = rng.choice(np.array([-1, 1], np.float32), (thumbnails.shape[1], 64))
            bits = np.concatenate([(thumbnails[block] - centre) @ signs > 0 for block in blocks])
            codes = np.packbits(bits, axis=1).view(">u8")[:, 0].astype(np.uint64)
            order = np.argsort(codes, kind="stable")
            close = np.flatnonzero(np.bitwise_count(codes[order[1:]] ^ codes[order[:-1]]) <= 14)
            yield order[close], order[close + 1]

    return _cluster_pairs(len(thumbnails), candidates(), closeness)


def _cluster_pairs(
    count: int, candidates: Iterable[tuple[np.ndarray, np.ndarray]], similarity: Similarity
) -> np.ndarray:
    """Cluster items by linking similar candidate pairs, and return the first item of each item's cluster."""

    def measure(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        blocks = _block_slices(len(first))
        return np.concatenate([similarity(first[block], second[block]) for block in blocks])

    pairs = np.sort(np.concatenate([np.minimum(*pair) * count + np.maximum(*pair) for pair in candidates]))
    first, second = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], count)
    scores = measure(first, second)
    labels, unsettled = np.arange(count), np.ones(count, bool)
    for threshold in THRESHOLDS:
        linked = (scores >= threshold) & unsettled[first]
        first, second, scores = first[linked], second[linked], scores[linked]
        components = connected_components(count, first, second)
        sizes = np.bincount(components, minlength=count)
        # The item with the most links stands for the centre of its component.
        degrees = np.bincount(np.r_[first, second], minlength=count)
        np.maximum.at(centres := np.zeros(count, np.int64), components, degrees * count + np.arange(count))
        members = np.flatnonzero(sizes[components] > 2)
        is_rejected = sizes > max(FEW_COPIES, LARGEST_SHARE * count)
        is_far = measure(members, centres[components[members]] % count) < MIN_CENTRE_SIMILARITY
        is_rejected[components[members[is_far]]] = True
        labels = np.where(unsettled & ~is_rejected[components], components, labels)
        unsettled = is_rejected[components]
    return labels


def connected_components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return each node's lowest connected node. Importing SciPy's graphs would take longer than this runs."""
    roots = np.arange(count)
    while (apart := roots[first] != roots[second]).any():
        first, second = roots[first[apart]], roots[second[apart]]
        np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return roots


def _block_slices(count: int) -> list[slice]:
    """Return slices that cover `count` items in blocks, to bound memory."""
    return [slice(start, start + _BLOCK_SIZE) for start in range(0, max(1, count), _BLOCK_SIZE)]
