"""Build the report's charts and tables for each target."""

import itertools
import re
from typing import Any

from paceline.config.user_config import Values, to_dotted_key
from paceline.errors import pluralize
from paceline.report import figures
from paceline.report.charts import Chart, Series, chart, span
from paceline.report.commands import export_command
from paceline.report.figures import ABSENT, is_finite, number, percent
from paceline.run.record import Analysis, Effect, Example, HeadDetails, Importance

SHOWN_COLUMNS = 16

View = dict[str, Any]
"""The values that a part of the template reads."""
Bars = list[tuple[str, float, str]]
"""Each bar has a label, the fraction of the width to fill, and its formatted value."""
MATRIX_CLASSES, PHONE_MATRIX_CLASSES = 12, 6
CONFUSED_PAIRS = 12
WEAKEST_CLASSES = 12
LISTED_CLASSES = 1000
LINE_WIDTH = 115
LABEL_ERROR_MIN_F1 = 0.85
"""A model with a lower macro F1 than this is more likely to be wrong than a label is."""
LABEL_ERROR_MIN_CONFIDENCE = 0.9
_PERCENT_AXES: Values = {"x_range": (0, 1), "y_range": (0, 1), "shares": "xy"}


def _build_importance(head: str, importance: Importance, loss: str) -> View:
    """Build the bars of a target's permutation importance (± 2 standard errors) and partial dependence."""
    ranked = figures.rank_importance(importance)
    rows = pluralize(importance["rows"], "held-out row")
    note = f"the rise in the loss ({loss}) when a column is shuffled, on {rows}"
    return {
        "note": note + f"; {SHOWN_COLUMNS} of {len(ranked):,} columns" * (len(ranked) > SHOWN_COLUMNS),
        "columns": [
            (name, share, f"{rise} ± {margin}") for name, share, rise, margin in ranked[:SHOWN_COLUMNS]
        ],
        "effects": [_build_partial_dependence(head, *item) for item in importance["effects"].items()],
    }


def _build_partial_dependence(head: str, column: str, effect: Effect) -> tuple[str, str, Bars]:
    """Return the title, note and bars that show the mean prediction at each value of a column."""
    predictions, label = effect["predictions"], effect["chance_of"]
    low, high = min(0.0, *predictions), max(0.0, *predictions)
    bars = []
    for value, prediction in zip(effect["values"], predictions, strict=True):
        width = (prediction - low) / (high - low or 1)
        bars.append((value or "(empty)", width, figures.format_partial_dependence(effect, prediction)))
    subject = head if label is None else f'probability of "{label}"'
    return column, f"mean predicted {subject} with this value in every row", bars


def head_view(name: str, analysis: Analysis, settings: Values, run: str) -> View:
    """Build the report's section for the target `name`."""
    details, importance = analysis["heads"][name], analysis.get("importance", {}).get(name)
    charts = [
        *_plot_roc_and_precision_recall(details),
        _plot_calibration(details),
        None if "positive" in details else _plot_coverage(details),
        *_plot_residuals(name, details),
    ]
    rule = next((rule for rule in details.get("thresholds", {}) if rule.startswith("recall")), "0.3")
    return {
        "name": name,
        "kind": details["type"],
        "rows": len(details["rows"]),
        "charts": [c for c in charts if c],
        "examples": _build_example_tables(name, analysis, bool(settings["data"].get("time"))),
        "positive": details.get("positive"),
        "thresholds": [
            [setting, number(probability), *map(percent, [share, precision if share else None, *rest])]
            for setting, (probability, share, precision, *rest) in details.get("thresholds", {}).items()
        ],
        "threshold_command": export_command(run, f"{to_dotted_key(('heads', name, 'threshold'))}={rule}"),
        "lift": [
            [*(percent(row[key]) for key in ("top", "precision", "recall")), number(row["lift"])]
            for row in details.get("lift", [])
        ],
        "importance": importance
        and _build_importance(name, importance, figures.describe_loss(settings, name)),
        "abstaining": [
            [f"{min_confidence:g}" if min_confidence else "none", *map(percent, rest)]
            for min_confidence, *rest in details.get("abstaining", [])
            if is_finite(min_confidence)
        ],
        "baselines": _build_baseline_table(name, analysis),
        "classes": _build_class_table(details) if "classes" in details else [],
        **_build_confusion_tables(details),
    }


def _build_baseline_table(name: str, analysis: Analysis) -> list[list[str]]:
    """Return table rows with the RMSE, MAE and R² of the model and of each naive forecast."""
    if not (baselines := analysis["heads"][name].get("baselines")):
        return []
    scores_by_forecast = {"this model": analysis["run"][analysis["split"]]["heads"][name], **baselines}
    return [
        [forecast[0].upper() + forecast[1:], *(number(scores.get(m)) for m in ("rmse", "mae", "r2"))]
        for forecast, scores in scores_by_forecast.items()
    ]


def _find_suspected_label_errors(name: str, analysis: Analysis) -> list[Example]:
    """Return the rows whose labels an accurate classifier contradicts, if its errors look like label noise.

    A model's own errors thin out as its confidence rises. Wrong labels do not, so the evidence is that the
    more confident half of the rows still has many errors.
    """
    details = analysis["heads"][name]
    if "confusion" not in details or not details.get("coverage") or not analysis["run"].get("valid"):
        return []
    macro_f1 = analysis["run"]["valid"]["heads"][name].get("macro_f1")
    coverage, accuracy = min(details["coverage"], key=lambda point: abs(point[0] - 0.5))
    error_rate, overall_error_rate = 1 - accuracy, 1 - details["coverage"][-1][1]
    is_noisy = error_rate * coverage * len(details["rows"]) > 2.5 and error_rate >= overall_error_rate / 3
    if not (is_noisy and is_finite(macro_f1) and macro_f1 >= LABEL_ERROR_MIN_F1):
        return []
    candidates = analysis.get("doubted", {}).get(name, [])
    return [example for example in candidates if (example["confidence"] or 0) >= LABEL_ERROR_MIN_CONFIDENCE]


def _build_example_tables(name: str, analysis: Analysis, is_split_by_time: bool) -> list[View]:
    """Return the tables of a target's worst errors or generated texts, and of its suspected label errors."""
    details = analysis["heads"][name]
    # Later rows differ from earlier ones, so an error there says nothing against a label.
    suspected = [] if is_split_by_time else _find_suspected_label_errors(name, analysis)
    is_number = "residuals" in details
    title = "Largest errors" if is_number else "Generated text"
    if "classes" in details:
        title = "Most confident errors"
    is_highlighted = any("highlighted" in example for example in details["examples"])
    lists = [
        (title, "the underlined spans differ" * is_highlighted, details["examples"]),
        ("Suspected label errors", "in the training data; paceline audit lists more", suspected),
    ]
    return [
        {"title": title, "note": note, "columns": _choose_table_columns(rows)}
        | {"rows": list(map(_format_example_numbers, rows)) if is_number else rows}
        for title, note, rows in lists
        if rows
    ]


def _format_example_numbers(example: Example) -> Example:
    """Format the prediction, and the true value too unless it has a unit or another decimal mark."""
    is_plain = re.fullmatch(r"-?\d+(\.\d+)?", truth := example["truth"])
    return example | {
        "predicted": number(example["predicted"]),
        "truth": number(float(truth)) if is_plain else truth,
    }


def _choose_table_columns(examples: list[Example]) -> list[str]:
    """Return the input names if they all fit side by side as table columns, and otherwise none."""
    if any(example["thumbnails"] for example in examples):
        return []
    widths = {name: max(len(e["inputs"][name]) for e in examples) for name in examples[0]["inputs"]}
    # A column's title wraps, so only its longest word takes room.
    titles = {name: max(map(len, re.split(r"[_ ]", name))) for name in widths}
    fits = sum(max(widths[name], titles[name]) + 2 for name in widths) <= LINE_WIDTH
    return list(widths) if fits else []


def _build_class_table(details: HeadDetails) -> list[list[str]]:
    """Return each class's name, precision, recall, F1 and support, from the lowest F1 up."""
    counts = details["counts"]
    by_class = zip(details["classes"], counts["hits"], counts["predicted"], counts["actual"], strict=True)
    ranked = sorted(
        (2 * hits / (predicted + actual), -actual, str(name), hits, predicted, actual)
        for name, hits, predicted, actual in by_class
        if predicted + actual
    )
    rows = []
    for f1, _, name, hits, predicted, actual in ranked[:LISTED_CLASSES]:
        support = number(round(actual)) if is_finite(actual) else ABSENT
        rows.append([name, _format_ratio(hits, predicted), _format_ratio(hits, actual), percent(f1), support])
    return rows


def _build_confusion_tables(details: HeadDetails) -> View:
    """Return the most confused pairs of classes, and for a few classes the confusion matrix."""
    names = [str(name) for name in details.get("classes", [])]
    cells = {(truth, prediction): count for truth, prediction, count in details.get("confusion", [])}
    totals = [0] * len(names)
    for (truth, _), count in cells.items():
        totals[truth] += count
    matrix = []
    if cells and len(names) <= MATRIX_CLASSES:
        for i, name in enumerate(names):
            row = [cells.get((i, j), 0) for j in range(len(names))]
            matrix.append((name, [(n, n / (sum(row) or 1)) for n in row]))
    errors = sorted((-n, i, j) for (i, j), n in cells.items() if i != j)[:CONFUSED_PAIRS]
    pairs = [[names[i], names[j], number(-n), _format_ratio(-n, totals[i])] for n, i, j in errors]
    return {"matrix": matrix, "pairs": pairs}


def _plot_roc_and_precision_recall(details: HeadDetails) -> list[Chart | None]:
    if "ranking" not in details:
        return []
    points, positive_rate = details["ranking"], details["baseline"]["precision"]
    roc = [Series([(0, 0), (1, 1)], "guide", "random ranking"), Series([point[:2] for point in points])]
    precision_recall = [
        Series([(0, positive_rate), (1, positive_rate)], "guide", "random ranking"),
        Series([p[1:] for p in points if p[1]]),
    ]
    return [
        chart("ROC curve", "false positive rate", "true positive rate (recall)", roc, **_PERCENT_AXES),
        chart("Precision-recall curve", "recall", "precision", precision_recall, **_PERCENT_AXES),
    ]


def _plot_calibration(details: HeadDetails) -> Chart | None:
    """Plot a reliability diagram: the observed frequency against the predicted probability."""
    bins = [entry for entry in zip(*details.get("calibration", []), strict=True) if entry[0]]
    total = sum(rows for rows, _, _ in bins)
    # The accuracy of a bin with a few rows is noise, and would be the first thing that the eye sees.
    points = [
        (confidence / rows, correct / rows)
        for rows, correct, confidence in bins
        if rows >= min(10, total / 50)
    ]
    sizes = details["calibration"][0] if bins else []
    histogram = [((i + 0.5) / len(sizes), rows / total) for i, rows in enumerate(sizes)]
    ideal = Series([(0, 0), (1, 1)], "guide", "perfect calibration")
    if "confusion" not in details:
        # Nearly all labels are true negatives, so a mean error over them would say nothing.
        series, y_title, note = [ideal, Series(points, "line", "this model")], "share that are right", ""
        x_title = "a label's probability" if "coverage" in details else "a span's confidence"
    else:
        error = sum(abs(correct - confidence) for _, correct, confidence in bins) / (total or 1)
        series = [Series(histogram, "bars", "share of rows", 3), ideal, Series(points, "line", "accuracy")]
        x_title, y_title = "predicted class's probability", "accuracy"
        note = f"The expected calibration error is {percent(error)}."
    return chart("Calibration", x_title, y_title, series, note=note, **_PERCENT_AXES)


def _plot_coverage(details: HeadDetails) -> Chart | None:
    """Plot accuracy against the fraction of rows that are answered, most confident first."""
    points = details.get("coverage", [])
    low = max(0.0, min([0.99, *(accuracy for _, accuracy in points if is_finite(accuracy))]) - 0.01)
    metric = "accuracy" if "confusion" in details else "exact match"
    title, x_title = f"{metric.capitalize()} against coverage", "rows answered, surest first"
    return chart(title, x_title, metric, [Series(points)], x_range=(0, 1), y_range=(low, 1), shares="xy")


def _plot_residuals(name: str, details: HeadDetails) -> list[Chart | None]:
    """Plot predicted against true values, residuals against predictions, and a histogram of residuals."""
    if "residuals" not in details:
        return []
    points = [point for point in details["points"] if all(map(is_finite, point))]
    residuals = [(prediction, truth - prediction) for truth, prediction in points]
    both, across = span(itertools.chain(*points)), span(prediction for prediction, _ in residuals)
    scatter = [Series([(end, end) for end in both], "guide", "no error"), Series(points, "dots")]
    errors = [Series([(end, 0) for end in across], "guide", "no error"), Series(residuals, "dots")]
    counts, edges = details["residuals"]["counts"], details["residuals"]["edges"]
    bars = [(-(a + b) / 2, n) for (a, b), n in zip(itertools.pairwise(edges), counts, strict=True)]
    true, predicted, residual = f"true {name}", f"predicted {name}", "true minus predicted"
    note = ""
    if len(points) < len(details["rows"]):
        worst = f", with the {details['worst_points']} largest errors" if "worst_points" in details else ""
        note = f"A sample of {len(points):,} of {len(details['rows']):,} rows{worst}."
    up, tallest = span([0, *(error for _, error in residuals)]), 1.05 * max([1, *counts])
    return [
        chart("Predicted against true", true, predicted, scatter, x_range=both, y_range=both, note=note),
        chart("Residuals", predicted, residual, errors, x_range=across, y_range=up, note=note),
        chart("Histogram of residuals", residual, "rows", [Series(bars, "bars")], y_range=(0, tallest)),
    ]


def _format_ratio(part: float, whole: float) -> str:
    return percent(part / whole if whole else None)
