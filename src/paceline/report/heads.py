"""What the report shows of each head."""

import itertools
import re
from dataclasses import dataclass, field
from typing import Any

from paceline.report.charts import Chart, Series, chart, span
from paceline.report.figures import ABSENT, is_finite, number, percent
from paceline.report.importance import ImportanceView, importance_view
from paceline.run.record import Analysis, Example, HeadDetails

MATRIX_CLASSES = 12
CONFUSED_PAIRS = 12
WEAKEST_CLASSES = 12
LISTED_CLASSES = 1000
LINE_WIDTH = 115
SUSPECTING_F1 = 0.85
"""A model that is weaker than this on its classes is more likely to be wrong than a label is."""
SUSPECTING_CONFIDENCE = 0.9


@dataclass(frozen=True)
class Examples:
    title: str
    note: str
    rows: list[Example]
    columns: list[str]
    """The inputs, if each is short enough for a column of its own."""


@dataclass(frozen=True)
class HeadView:
    name: str
    kind: str
    charts: list[Chart]
    examples: list[Examples]
    positive: str | None
    thresholds: list[list[str]]
    importance: ImportanceView | None
    abstaining: list[list[str]]
    """A least confidence, the share of rows that reach it, and the share of those that are right."""
    rows: int
    """Those that the details come from."""
    baselines: list[list[str]]
    """The model and each naive forecast, with their RMSE, MAE and R²."""
    matrix: list[tuple[str, list[tuple[int, float]]]] = field(default_factory=list)
    """Each true class, with the count and the share of its rows that got each prediction."""
    pairs: list[list[str]] = field(default_factory=list)
    classes: list[list[str]] = field(default_factory=list)
    """Name, precision, recall, F1 and rows, with the lowest F1 first."""


def head_view(name: str, analysis: Analysis, is_split_by_time: bool) -> HeadView:
    details, importance = analysis["heads"][name], analysis.get("importance", {}).get(name)
    charts = [*_ranking(details), _calibration(details), _coverage(details), *_residuals(details)]
    return HeadView(
        name,
        details["type"],
        [c for c in charts if c],
        _examples(name, analysis, is_split_by_time),
        details.get("positive"),
        [
            [setting, number(chance), *map(percent, rest)]
            for setting, (chance, *rest) in details.get("thresholds", {}).items()
        ],
        importance_view(name, importance) if importance else None,
        [
            [f"{least:g}" if least else "none", *map(percent, rest)]
            for least, *rest in details.get("abstaining", [])
            if is_finite(least)
        ],
        len(details["rows"]),
        _baselines(name, analysis),
        **(_class_tables(details) if "classes" in details else {}),
    )


def _baselines(name: str, analysis: Analysis) -> list[list[str]]:
    if not (baselines := analysis["heads"][name].get("baselines")):
        return []
    scored = {"this model": analysis["run"][analysis["split"]]["heads"][name], **baselines}
    return [
        [
            forecast[0].upper() + forecast[1:],
            *(number(scores.get(metric)) for metric in ("rmse", "mae", "r2")),
        ]
        for forecast, scores in scored.items()
    ]


def _suspected_label_errors(name: str, analysis: Analysis) -> list[Example]:
    """Return the rows whose labels an accurate classifier contradicts, if its errors look like label noise.

    A model's own errors thin out as its confidence rises. Wrong labels do not, so the evidence is that the
    more confident half of the rows still has many errors.
    """
    details = analysis["heads"][name]
    if "confusion" not in details or not details.get("coverage") or not analysis["run"].get("valid"):
        return []
    macro_f1 = analysis["run"]["valid"]["heads"][name].get("macro_f1")
    share, accuracy = min(details["coverage"], key=lambda point: abs(point[0] - 0.5))
    error_rate, overall_error_rate = 1 - accuracy, 1 - details["coverage"][-1][1]
    is_noisy = error_rate * share * len(details["rows"]) > 2.5 and error_rate >= overall_error_rate / 3
    if not (is_noisy and is_finite(macro_f1) and macro_f1 >= SUSPECTING_F1):
        return []
    candidates = analysis.get("doubted", {}).get(name, [])
    return [example for example in candidates if (example["confidence"] or 0) >= SUSPECTING_CONFIDENCE]


def _examples(name: str, analysis: Analysis, is_split_by_time: bool) -> list[Examples]:
    details = analysis["heads"][name]
    # Later rows differ from earlier ones, so an error there says nothing against a label.
    suspected = [] if is_split_by_time else _suspected_label_errors(name, analysis)
    is_number = "residuals" in details
    title = (
        "Most confident mistakes"
        if "classes" in details
        else "Largest errors"
        if is_number
        else "What it writes"
    )
    lists = [
        (title, "", details["examples"]),
        ("Training rows that may be mislabelled", "paceline audit lists more to check", suspected),
    ]
    return [
        Examples(title, note, list(map(_with_figures, rows)) if is_number else rows, _short_columns(rows))
        for title, note, rows in lists
        if rows
    ]


def _with_figures(example: Example) -> Example:
    """The truth is written like the prediction, unless it has a unit or another decimal mark."""
    is_plain = re.fullmatch(r"-?\d+(\.\d+)?", truth := example["truth"])
    return example | {
        "predicted": number(example["predicted"]),
        "truth": number(float(truth)) if is_plain else truth,
    }


def _short_columns(examples: list[Example]) -> list[str]:
    if not examples or any(example["thumbnails"] for example in examples):
        return []
    widths = {name: max(len(e["inputs"][name]) for e in examples) for name in examples[0]["inputs"]}
    # A column's title wraps, so only its longest word takes room.
    titles = {name: max(map(len, re.split(r"[_ ]", name))) for name in widths}
    fits = sum(max(widths[name], titles[name]) + 2 for name in widths) <= LINE_WIDTH
    return list(widths) if fits else []


def _class_tables(details: HeadDetails) -> dict[str, Any]:
    names, counts = [str(name) for name in details["classes"]], details["counts"]
    scored = [
        (2 * hits / (predicted + actual), -actual, name, hits, predicted)
        for name, hits, predicted, actual in zip(
            names, counts["hits"], counts["predicted"], counts["actual"], strict=True
        )
        if predicted + actual
    ]
    classes = [
        [
            name,
            _share(hits, predicted),
            _share(hits, -fewer),
            percent(f1),
            number(round(-fewer)) if is_finite(fewer) else ABSENT,
        ]
        for f1, fewer, name, hits, predicted in sorted(scored)[:LISTED_CLASSES]
    ]
    cells = {(truth, chosen): count for truth, chosen, count in details.get("confusion", [])}
    totals = [0] * len(names)
    for (truth, _), count in cells.items():
        totals[truth] += count
    if cells and len(names) <= MATRIX_CLASSES:
        grid = [[cells.get((i, j), 0) for j in range(len(names))] for i in range(len(names))]
        matrix = [
            (name, [(n, n / (sum(row) or 1)) for n in row]) for name, row in zip(names, grid, strict=True)
        ]
        return {"classes": classes, "matrix": matrix}
    wrong = sorted((-n, truth, chosen) for (truth, chosen), n in cells.items() if truth != chosen)
    pairs = [[names[t], names[c], number(-n), _share(-n, totals[t])] for n, t, c in wrong[:CONFUSED_PAIRS]]
    return {"classes": classes, "pairs": pairs}


def _ranking(details: HeadDetails) -> list[Chart | None]:
    if "ranking" not in details:
        return []
    points, share = details["ranking"], details["baseline"]["precision"]
    roc = [Series([(0, 0), (1, 1)], "guide", "chance"), Series([point[:2] for point in points])]
    precise = [Series([(0, share), (1, share)], "guide", "chance"), Series([p[1:] for p in points if p[1]])]
    frame: dict[str, Any] = {"x_range": (0, 1), "y_range": (0, 1), "shares": "xy"}
    return [
        chart(f'ROC: recall of "{details["positive"]}"', "other rows that are flagged", roc, **frame),
        chart(f'Precision of "{details["positive"]}"', "recall", precise, **frame),
    ]


def _calibration(details: HeadDetails) -> Chart | None:
    bins = [entry for entry in zip(*details.get("calibration", []), strict=True) if entry[0]]
    total = sum(rows for rows, _, _ in bins)
    # The accuracy of a bin with a few rows is noise, and would be the first thing that the eye sees.
    points = [
        (confidence / rows, hits / rows) for rows, hits, confidence in bins if rows >= min(10, total / 50)
    ]
    sizes = details["calibration"][0] if bins else []
    spread = [((i + 0.5) / len(sizes), rows / total) for i, rows in enumerate(sizes)]
    ideal = Series([(0, 0), (1, 1)], "guide", "ideal")
    if "confusion" not in details:
        # Nearly all labels are rightly absent, so a mean over them would say nothing.
        series, x_title, note = [ideal, Series(points, "line", "share present")], "a label's chance", ""
    else:
        error = sum(abs(hits - confidence) for _, hits, confidence in bins) / (total or 1)
        series = [Series(spread, "bars", "share of rows", 3), ideal, Series(points, "line", "accuracy")]
        x_title, note = "confidence", f"Confidence is off by {percent(error)} on average."
    return chart("Calibration", x_title, series, x_range=(0, 1), y_range=(0, 1), shares="xy", note=note)


def _coverage(details: HeadDetails) -> Chart | None:
    points = details.get("coverage", [])
    low = max(0.0, min([0.99, *(right for _, right in points if is_finite(right))]) - 0.01)
    return chart(
        "Accuracy against coverage" if "confusion" in details else "All labels right, against coverage",
        "rows answered, most confident first",
        [Series(points)],
        x_range=(0, 1),
        y_range=(low, 1),
        shares="xy",
    )


def _residuals(details: HeadDetails) -> list[Chart | None]:
    if "residuals" not in details:
        return []
    points = [point for point in details["points"] if all(map(is_finite, point))]
    both, across = span(itertools.chain(*points)), span(chosen for _, chosen in points)
    diagonal = Series([(both[0], both[0]), (both[1], both[1])], "guide")
    errors = [Series([(chosen, chosen - truth) for truth, chosen in points], "dots")]
    level = Series([(across[0], 0), (across[1], 0)], "guide")
    counts, edges = details["residuals"]["counts"], details["residuals"]["edges"]
    bars = Series(
        [((a + b) / 2, n) for (a, b), n in zip(itertools.pairwise(edges), counts, strict=True)], "bars"
    )
    return [
        chart(
            "Predicted against true", "true", [diagonal, Series(points, "dots")], x_range=both, y_range=both
        ),
        chart(
            "Residuals",
            "predicted",
            [level, *errors],
            x_range=across,
            y_range=span([0, *(c - t for t, c in points)]),
        ),
        chart("Rows by residual", "predicted minus true", [bars], y_range=(0, 1.05 * max([1, *counts]))),
    ]


def _share(part: float, whole: float) -> str:
    return percent(part / whole if whole else None)
