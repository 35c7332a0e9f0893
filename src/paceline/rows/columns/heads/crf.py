"""A linear-chain CRF over BIOES tags, whose transitions only rule out impossible sequences.

Tag 0 is O. Then come the B tags of all labels, and likewise I, E and S. Between two tokens a sequence is
either closed or inside a span of one label, so a step costs one operation for each tag, not for each pair.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

_FLOOR = 1e-12
"""Every tag keeps this much weight, so that some sequence is always possible in float32."""
MIN_PROBABILITY = 0.003
"""Less likely spans are no candidates. Where new names are the rule, even 2% can be worth predicting."""


def to_tags(spans: Iterable[tuple[int, int, int]], length: int, labels: int) -> list[int]:
    """Return the tags of `length` tokens, given each span's first token, last token and label id."""
    tags = [0] * length
    for first, last, label in spans:
        begin, inside, end, single = range(1 + label, 1 + 4 * labels, labels)
        tags[first : last + 1] = [single] if first == last else [begin, *[inside] * (last - first - 1), end]
    return tags


def forward_backward(probabilities: Any, is_real: Any, library: Any) -> tuple[Any, Any, Any]:
    """Return each tag's weight and marginal probability, and each row's log-partition function.

    `probabilities` is a softmax over the tags, as [time, rows, tags], and `is_real` masks the padding.
    `library` is NumPy or torch, whichever the arrays belong to.
    """
    weights = (probabilities + _FLOOR) * is_real[..., None]
    weights[..., 0] += ~is_real
    labels = weights.shape[2] // 4
    begin, inside, end, single = (weights[..., 1 + i * labels : 1 + (i + 1) * labels] for i in range(4))
    stay = weights[..., :1] + single.sum(2)[..., None]
    # The backward pass is the forward one on the reversed text, with B and E swapped, so they share a loop.
    stays, entries, insides, exits = (
        library.concatenate([ahead, library.flip(back, (0,))], 1)
        for ahead, back in ((stay, stay), (begin, end), (inside, inside), (end, begin))
    )
    closed, opened = library.ones_like(stays[0]), library.zeros_like(entries[0])
    states, scales = [], []
    for staying, entering, going_on, leaving in zip(stays, entries, insides, exits, strict=True):
        states.append((closed, opened))
        closed, opened = (
            closed * staying + (opened * leaving).sum(1, keepdims=True),
            closed * entering + opened * going_on,
        )
        scales.append(scale := closed + opened.sum(1, keepdims=True))
        closed, opened = closed / scale, opened / scale
    rows = weights.shape[1]
    log_partition = library.log(library.stack([*scales, closed])).sum(0)[:rows, 0]
    closed, opened = map(library.stack, zip(*states, strict=True))
    was_closed, was_open = closed[:, :rows], opened[:, :rows]
    closed, opened = (library.flip(state[:, rows:], (0,)) for state in (closed, opened))
    parts = [weights[..., :1] * was_closed * closed, begin * was_closed * opened, inside * was_open * opened]
    marginals = library.concatenate([*parts, end * was_open * closed, single * (was_closed * closed)], 2)
    return weights, marginals / marginals.sum(2, keepdims=True), log_partition


def find_candidates(marginals: np.ndarray) -> list[tuple[float, int, int, int, int]]:
    """Return the probability, row, first token, last token and label id of each span that is not unlikely.

    They come likeliest first, and may overlap.
    """
    begin, inside, end, single = np.split(marginals[..., 1:], 4, 2)
    firsts, rows, labels = np.nonzero(single > MIN_PROBABILITY)
    found = [(single[firsts, rows, labels], rows, firsts, firsts, labels)]
    firsts, rows, labels = np.nonzero(begin[:-1] > MIN_PROBABILITY)
    open_probabilities, lasts = begin[firsts, rows, labels], firsts + 1
    while len(rows):
        # Given an open span, the next tag is its I or its E, whatever came before.
        ending, going_on = end[lasts, rows, labels], inside[lasts, rows, labels]
        open_probabilities = open_probabilities / (ending + going_on + 1e-30)
        found.append((open_probabilities * ending, rows, firsts, lasts, labels))
        open_probabilities = open_probabilities * going_on
        kept = (open_probabilities > MIN_PROBABILITY) & (lasts + 1 < len(marginals))
        open_probabilities, rows, firsts, lasts, labels = (
            part[kept] for part in (open_probabilities, rows, firsts, lasts + 1, labels)
        )
    columns = list(map(np.concatenate, zip(*found, strict=True)))
    order = np.argsort(-columns[0], kind="stable")[: (columns[0] > MIN_PROBABILITY).sum()]
    return list(zip(*(column[order].tolist() for column in columns), strict=True))
