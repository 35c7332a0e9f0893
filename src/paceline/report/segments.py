"""Lay out scores by segment as tables, for the report and the terminal, and by period as charts."""

from paceline.config.user_config import Values
from paceline.errors import shorten
from paceline.report import figures
from paceline.report.charts import Chart, Series, chart, span
from paceline.run.record import Analysis, main_metric

_SHOWN = ("roc_auc", "accuracy", "precision", "recall", "predicted_positive", "actual_positive")
"""These are the metrics of two classes that fit in a table. Other heads have fewer, and show them all."""
SHOWN_SEGMENTS = 30


def segment_tables(analysis: Analysis) -> list[tuple[list[str], list[list[str]], list[str]]]:
    """Return the titles, the rows and the notes on worse segments, for each column and head."""
    tables = []
    for column, segments in analysis.get("segments", {}).items():
        for head in analysis["heads"]:
            lines = {
                value: {line["metric"]: line for line in result["headlines"] if line["head"] == head}
                for value, result in segments.items()
            }
            metrics = list(dict.fromkeys(metric for by_metric in lines.values() for metric in by_metric))
            metrics = [name for name in _SHOWN if name in metrics] if _SHOWN[-1] in metrics else metrics
            rows = [
                [shorten(value, 30), f"{result['rows']:,}", *(_format(lines[value].get(m)) for m in metrics)]
                for value, result in list(segments.items())[:SHOWN_SEGMENTS]
            ]
            if hidden := len(segments) - len(rows):
                rows.append([f"and {hidden:,} smaller (--json)", *[""] * (1 + len(metrics))])
            notes = [
                f'Where {column} is "{shorten(value)}", it is worse for {head}: {figures.title(metric)} is '
                f"{figures.score(metric, worse['value'])}, against "
                f"a mean of {figures.score(metric, worse['others'])} in the other segments."
                for value, result in segments.items()
                for worse in result["worse"]
                if worse["head"] == head and (metric := worse["metric"])
            ]
            tables.append(([f"{head} by {column}", "Rows", *map(figures.title, metrics)], rows, notes))
    return tables


def period_charts(analysis: Analysis, time: str) -> list[Chart]:
    """Plot each target's main score for each period of a run that is split by time."""
    periods, charts = analysis.get("periods", {}), []
    for head in analysis["heads"] if periods else ():
        scores = [
            {line["metric"]: line["value"] for line in result["headlines"] if line["head"] == head}
            for result in periods.values()
        ]
        overall = analysis["run"][analysis["split"]]["heads"][head]
        name, shares = (
            figures.title(metric := main_metric(overall)),
            "y" * (metric in figures.FRACTION_METRICS),
        )
        series = [
            Series(
                [(0, overall.get(metric)), (len(scores) - 1, overall.get(metric))], "guide", "all periods"
            ),
            Series(enumerate(period.get(metric) for period in scores), "line", "each period"),
        ]
        low, high = span([overall.get(metric), *(period.get(metric) for period in scores)])
        axes: Values = {"x_names": list(periods), "y_range": (0 if metric == "rmse" else low, high)}
        charts.append(
            chart(f"{name}: {head}", f"first {time} of the period", name, series, shares=shares, **axes)
        )
    return list(filter(None, charts))


def _format(line: Values | None) -> str:
    """Format a headline as its value and its interval, with the digits that the interval supports."""
    if not line:
        return figures.ABSENT
    if line["low"] is None:
        return figures.score(line["metric"], line["value"])
    margin, as_percent = (line["high"] - line["low"]) / 2, line["metric"] in figures.FRACTION_METRICS
    value, low, high = (
        figures.format_with_margin(line[key], margin, as_percent) for key in ("value", "low", "high")
    )
    return f"{value} ({low.rstrip('%')} to {high.rstrip('%')})"
