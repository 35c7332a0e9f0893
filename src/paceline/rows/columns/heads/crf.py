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
    closed, opened = library.ones_like(stay[0]), library.zeros_like(begin[0])
    before, scales, after = [], [], []
    for t in range(len(weights)):
        before.append((closed, opened))
        closed, opened = (
            closed * stay[t] + (opened * end[t]).sum(1)[:, None],
            closed * begin[t] + opened * inside[t],
        )
        scales.append(closed + opened.sum(1)[:, None])
        closed, opened = closed / scales[t], opened / scales[t]
    log_partition = library.log(library.stack([*scales, closed])).sum(0)[:, 0]
    closed, opened = 1 / closed, library.zeros_like(opened)
    for t in reversed(range(len(weights))):
        closed, opened = closed / scales[t], opened / scales[t]
        after.append((closed, opened))
        closed, opened = (
            closed * stay[t] + (opened * begin[t]).sum(1)[:, None],
            closed * end[t] + opened * inside[t],
        )
    was_closed, was_open = map(library.stack, zip(*before, strict=True))
    closed, opened = map(library.stack, zip(*after[::-1], strict=True))
    parts = [weights[..., :1] * was_closed * closed, begin * was_closed * opened, inside * was_open * opened]
    parts += end * was_open * closed, single * (was_closed * closed)
    return weights, library.concatenate(parts, 2), log_partition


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
