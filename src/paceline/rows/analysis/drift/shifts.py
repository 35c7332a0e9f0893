"""Measuring how far a tally is from a model's summary, and saying so in words.

Every size is on one scale: twice the Hellinger distance between two histograms, which for a normal
distribution is about its shift in standard deviations. A size is 0 unless it is also beyond luck.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from paceline.config.user_config import Values
from paceline.data.cells.words import hash_word
from paceline.errors import quote_all, shorten
from paceline.rows.analysis.drift import tally as tallies
from paceline.rows.analysis.drift.tally import DriftTally, listed_counts

MIN_SIZE = 0.25
"""A shift matters from here on: a quarter of a standard deviation, or 2% of rows where training had none."""
FALSE_ALARMS = 0.002
"""The chance that luck alone makes any of a file's shifts count."""
MIN_ROWS_FOR_MEANS = 30
INDEPENDENT_WORDS = 3
"""A text's words depend on each other, so they count as only this many draws."""


@dataclass(frozen=True)
class Shift:
    """One way in which a column may have moved, with its labelled counts in training and now."""

    kind: str
    size: float
    message: str
    labels: Sequence[str]
    before: Any
    now: Any

    def to_json(self) -> Values:
        shares = zip(self.labels, _shares(self.before).tolist(), _shares(self.now).tolist(), strict=True)
        bins = [{"label": label, "training": p, "now": q} for label, p, q in shares if max(p, q) >= 0.005]
        return {"kind": self.kind, "size": round(self.size, 3), "message": self.message, "bins": bins}


class DriftComparison:
    """The comparison of a tally of new rows with the summary of the training rows."""

    def __init__(self, summary: Values, tally: DriftTally) -> None:
        self._summary, self._tally = summary, tally
        tests = 3 * len(tally.inputs) + len(tally.heads)
        self._critical = NormalDist().inv_cdf(1 - FALSE_ALARMS / tests)

    def of_input(self, name: str) -> Values:
        """Return whether an input has drifted, its largest size, and the shifts that matter."""
        shifts = sorted(self._find_shifts(name), key=lambda shift: -shift.size)
        size = round(shifts[0].size, 3) if shifts else 0.0
        notable = [shift.to_json() for shift in shifts if shift.size >= MIN_SIZE]
        return {"drifted": bool(notable), "size": size, "reliance": None, "shifts": notable}

    def of_head(self, name: str) -> Values:
        """Return how a head's predictions have moved on the whole.

        Their spread does not count, since the held-out predictions were those of single folds.
        """
        before, now = self._summary["heads"][name], self._tally.heads[name]
        head = self._tally.preprocessor.heads[name]
        moments, rarer = tallies.mean_and_std(now["moments"]), tallies.rarer_class(head)
        labels, counts = _label_ranges(tallies.prediction_edges(head)), (before["amounts"], now["amounts"])
        size, means = self._mean_distance(before["moments"], moments), (before["moments"][1], moments[1])
        subject = "prediction" if head.has_intervals else "length"
        figures = [f"{mean:,.0f}" if abs(mean) >= 1000 else f"{mean:.4g}" for mean in means]
        if "classes" in now:
            size, figures = self._distance(before["classes"], now["classes"]), list(map(_percent, means))
            subject = (
                "confidence" if rarer is None else f"probability of {quote_all([head.class_names()[rarer]])}"
            )
        message = f"the mean {subject} is {figures[1]}, against {figures[0]} in training"
        if "classes" in now and rarer is None:
            labels, counts = head.class_names(), (before["classes"], now["classes"])
            message += f"; {_describe_largest_change([quote_all([label]) for label in labels], *counts)}"
        shift = Shift("predictions", size, message, labels, *counts)
        return {"drifted": size >= MIN_SIZE, "training": means[0], "now": means[1]} | shift.to_json()

    def _find_shifts(self, name: str) -> Iterator[Shift]:
        before, now = self._summary["inputs"][name], self._tally.inputs[name]
        if "missing" in now:
            yield self._compare("missing", ["missing", "present"], before["missing"], now["missing"])
        if "values" in now:
            codec, moments = self._tally.codec(name, "numbers"), tallies.mean_and_std(now["moments"])
            times = self._tally.preprocessor.group_and_time
            if (codec.is_time or (times and times.time == name)) and moments[1] > before["moments"][1]:
                return  # new rows are expected to be later
            size = self._mean_distance(before["moments"], moments)
            yield self._compare_numbers(codec, np.array(before["values"]), now["values"], size)
        if "ids" in now:
            yield from self._compare_categories(name, before, now["ids"])
        if "words" in now:
            yield self._compare_words(name, before, now)
        for part, edges in tallies.EDGES.items():
            if part in now:
                labels = [f"of {part} {label}" for label in _label_ranges(edges)]
                yield self._compare(part, labels, before[part], now[part])

    def _compare(self, kind: str, labels: Sequence[str], before: Any, now: Any) -> Shift:
        message = _describe_largest_change(labels, before, now)
        return Shift(kind, self._distance(before, now), message, labels, before, now)

    def _compare_numbers(self, codec: Any, before: np.ndarray, now: np.ndarray, mean_size: float) -> Shift:
        """Compare two histograms of `tally._count_numbers`, and describe where they differ most."""
        scale = codec.scales[0]
        knots = [codec.format_value(scale["knots"][i]) for i in tallies.chosen_knots(scale)]
        labels = [f"below {knots[0]}"]
        for knot, following in zip(knots, [*knots[1:], None], strict=True):
            labels += [knot, f"{knot} to {following}" if following else f"above {knot}"]
        p, q, size = _shares(before), _shares(now), max(mean_size, self._distance(before, now))
        if (outside := q[0] + q[-1]) - p[0] - p[-1] >= np.abs(q - p).sum() / 4 > 0:
            message = f"{_percent(outside)} are outside training's range of {knots[0]} to {knots[-1]}"
            return Shift("range", size, message, labels, before, now)
        cut = int(np.abs(q.cumsum() - p.cumsum())[:-1].argmax())
        place = f"{'above' if cut % 2 else 'at least'} {knots[cut // 2]}"
        sides = ([shares[cut + 1 :].sum(), shares[: cut + 1].sum()] for shares in (p, q))
        message = _describe_largest_change([place, ""], *sides)
        return Shift("distribution", size, message, labels, before, now)

    def _compare_categories(self, name: str, before: Values, ids: np.ndarray) -> Iterator[Shift]:
        codec = self._tally.codec(name, "categories")
        names = [quote_all([value]) for value in codec.values] if getattr(codec, "counted", False) else []
        labels = [
            names[i - 2] if i - 2 < len(names) else f"common value {n}"
            for n, i in enumerate(before["listed"], 1)
        ]
        now = listed_counts(ids[before["listed"]], ids.sum())
        shifts = [self._compare("categories", [*labels, "other values"], before["ids"], now)]
        expected = listed_counts([before["expected_new"]], sum(before["ids"]))
        if _shares(new := listed_counts([ids[tallies.NEW_ID]], ids.sum()))[0] > _shares(expected)[0]:
            examples = quote_all(value for value, _ in self._tally.new_values[name].most_common(2))
            labels = [f"new to the model, such as {examples}", "known"]
            shifts.append(self._compare("new categories", labels, expected, new))
            if shifts[1].size >= 0.95 * shifts[0].size:  # then "other values" would only say the same
                del shifts[0]
        yield from shifts

    def _compare_words(self, name: str, before: Values, now: dict[str, Any]) -> Shift:
        """Compare the shares of training's commonest words, and name the words that have risen most."""
        counter = self._tally.words[name]
        listed = dict(zip(before["listed"], _shares(before["words"]), strict=False))
        by_hash = {hash_word(word): word for word in counter}
        counts = listed_counts([counter[by_hash.get(key, "")] for key in listed], now["words"])
        histograms = [
            _shares(words) * min(sum(words), INDEPENDENT_WORDS * rows)
            for words, rows in ((before["words"], before["missing"][1]), (counts, now["missing"][1]))
        ]
        rarest = min(listed.values(), default=0)
        rises = {
            word: count / now["words"] - listed.get(hash_word(word), rarest)
            for word, count in counter.most_common(300)
        }
        by_rise = sorted(rises, key=lambda word: -rises[word])
        risen = [word for word in by_rise if rises[word] > 0 and word.isalnum()]
        message = f"its vocabulary has changed{f', with more of {quote_all(risen[:5])}' * bool(risen)}"
        labels = [shorten(by_hash.get(key, "(a word that is gone)")) for key in listed] + ["other words"]
        return Shift("vocabulary", self._distance(*histograms), message, labels, *histograms)

    def _distance(self, before: Any, now: Any) -> float:
        """Return the gap between two histograms, less what sampling adds, if it is beyond luck."""
        if (fewest := min(totals := (float(np.sum(before)), float(np.sum(now))))) < 1:
            return 0.0
        # Anscombe's 3/8 of a row keeps nearly empty bins from counting for more than they show.
        p, q = (np.sqrt(_shares(counts) + 0.375 / fewest) for counts in (before, now))
        square, variance = 4 * float(np.square(p - q).sum()), 1 / totals[0] + 1 / totals[1]
        degrees = max(1, int(np.count_nonzero(np.add(before, now))) - 1)
        # This is Wilson and Hilferty's approximation of the chi-squared distribution's quantile.
        limit = degrees * (1 - 2 / 9 / degrees + self._critical * math.sqrt(2 / 9 / degrees)) ** 3
        return math.sqrt(square - degrees * variance) if square > limit * variance else 0.0

    def _mean_distance(self, before: Sequence[float], now: Sequence[float]) -> float:
        """Return the gap between two means in standard deviations, if it is beyond luck."""
        if min(before[0], now[0]) < MIN_ROWS_FOR_MEANS or not (std := max(before[2], now[2])):
            return 0.0
        size = abs(now[1] - before[1]) / std
        return size if size > self._critical * math.sqrt(1 / before[0] + 1 / now[0]) else 0.0


def _describe_largest_change(labels: Sequence[str], before: Any, now: Any) -> str:
    p, q = _shares(before), _shares(now)
    i = int(np.abs(q - p).round(9).argmax())
    return f"{_percent(q[i])} are {labels[i]}, against {_percent(p[i])} in training"


def _label_ranges(edges: np.ndarray) -> list[str]:
    ends = [f"{edge:,.0f}" if abs(edge) >= 100 else f"{edge:.3g}" for edge in edges]
    return [f"below {ends[0]}", *map(" to ".join, itertools.pairwise(ends)), f"{ends[-1]} or more"]


def _shares(counts: Any) -> np.ndarray:
    return np.asarray(counts) / (np.sum(counts) or 1)


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{share:.0%}"
