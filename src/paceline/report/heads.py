"""What the report shows of each head."""

import itertools
from dataclasses import dataclass, field
from typing import Any

from paceline.report.charts import Chart, Series, chart, span
from paceline.report.figures import is_finite, number, percent

MATRIX_CLASSES = 12
CONFUSED_PAIRS = 12
WEAKEST_CLASSES = 12
LISTED_CLASSES = 1000
_EXAMPLES = {"number": "Largest errors", "text": "What it writes"}


@dataclass(frozen=True)
class HeadView:
    name: str
    kind: str
    charts: list[Chart]
    examples_title: str
    examples: list[dict[str, Any]]
    rows: int
    """Those that the details come from."""
    matrix: list[tuple[str, list[tuple[int, float]]]] = field(default_factory=list)
    """Each true class, with the count and the share of its rows that got each prediction."""
    pairs: list[list[str]] = field(default_factory=list)
    classes: list[list[str]] = field(default_factory=list)
    """Name, precision, recall, F1 and rows, with the lowest F1 first."""


def head_view(name: str, details: dict[str, Any]) -> HeadView:
    kind = details["type"]
    charts = [_calibration(details), _coverage(details), *_residuals(details)]
    examples = [
        example | {"predicted": number(example["predicted"])} if kind == "number" else example
        for example in details["examples"]
    ]
    heading = _EXAMPLES.get(kind, "Most confident mistakes")
    tables = _class_tables(details) if "classes" in details else {}
    return HeadView(name, kind, [c for c in charts if c], heading, examples, len(details["rows"]), **tables)


def _class_tables(details: dict[str, Any]) -> dict[str, Any]:
    names, counts = [str(name) for name in details["classes"]], details["counts"]
    scored = [
        (2 * hits / (predicted + actual), -actual, name, hits, predicted)
        for name, hits, predicted, actual in zip(
            names, counts["hits"], counts["predicted"], counts["actual"], strict=True
        )
        if predicted + actual
    ]
    classes = [
        [name, _share(hits, predicted), _share(hits, -fewer), percent(f1), number(-fewer)]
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


def _calibration(details: dict[str, Any]) -> Chart | None:
    bins = [entry for entry in zip(*details.get("calibration", []), strict=True) if entry[0]]
    total = sum(rows for rows, _, _ in bins)
    # The accuracy of a bin with a few rows is noise, and would be the first thing that the eye sees.
    points = [
        (confidence / rows, hits / rows) for rows, hits, confidence in bins if rows >= min(10, total / 50)
    ]
    width = len(details["calibration"][0]) if bins else 1
    spread = (
        [((i + 0.5) / width, rows / total) for i, rows in enumerate(details["calibration"][0])]
        if bins
        else []
    )
    series = [
        Series(spread, "bars", "share of rows", 3),
        Series([(0, 0), (1, 1)], "guide", "ideal"),
        Series(points, "line", "accuracy"),
    ]
    note = "Below the diagonal, the model is surer than it should be."
    return chart("Calibration", "confidence", series, x_range=(0, 1), y_range=(0, 1), shares="xy", note=note)


def _coverage(details: dict[str, Any]) -> Chart | None:
    points = details.get("coverage", [])
    low = max(0.0, min([0.99, *(right for _, right in points if is_finite(right))]) - 0.01)
    return chart(
        "Accuracy against coverage"
        if details["type"] == "category"
        else "All labels right, against coverage",
        "rows answered, most confident first",
        [Series(points)],
        x_range=(0, 1),
        y_range=(low, 1),
        shares="xy",
        note="What is gained by abstaining on the least confident rows.",
    )


def _residuals(details: dict[str, Any]) -> list[Chart | None]:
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


def _share(part: int, whole: int) -> str:
    return percent(part / whole if whole else None)
