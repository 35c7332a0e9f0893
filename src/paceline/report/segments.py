"""Lay out scores by segment as tables, for the report and the terminal, and by period as charts."""

from paceline.config.user_config import Values
from paceline.errors import shorten
from paceline.report import figures
from paceline.report.charts import Chart, Series, chart, span
from paceline.report.scores import Headline
from paceline.run.record import Analysis, main_metric

_SHOWN = ("roc_auc", "accuracy", "precision", "recall", "predicted_positive", "actual_positive")
"""These are the metrics of two classes that fit in a table. Other heads have fewer, and show them all."""
SHOWN_SEGMENTS = 30


def segment_tables(analysis: Analysis) -> list[tuple[list[str], list[list[str]], list[str]]]:
    """Return the titles, the rows and the notes on worse segments, for each column and head."""
    tables = []
    for column, segments in analysis.get("segments", {}).items():
        for head in analysis["heads"]:
            lines = {value: _headlines_by_metric(result, head) for value, result in segments.items()}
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
        head_scores = analysis["run"][analysis["split"]]["heads"][head]
        metric = main_metric(head_scores)
        name, overall = figures.title(metric), head_scores.get(metric)
        lines = [_headlines_by_metric(result, head) for result in periods.values()]
        scores = [by_metric.get(metric, {}).get("value") for by_metric in lines]
        series = [
            Series([(0, overall), (len(scores) - 1, overall)], "guide", "all periods"),
            Series(enumerate(scores), "line", "each period"),
        ]
        low, high = span([overall, *scores])
        axes: Values = {"x_names": list(periods), "y_range": (0 if metric == "rmse" else low, high)}
        axes["shares"] = "y" * (metric in figures.FRACTION_METRICS)
        charts.append(chart(f"{name}: {head}", f"first {time} of the period", name, series, **axes))
    return list(filter(None, charts))


def _headlines_by_metric(result: Values, head: str) -> dict[str, Values]:
    return {line["metric"]: line for line in result["headlines"] if line["head"] == head}


def _format(line: Values | None) -> str:
    """Format a headline as its value and its interval, with the digits that the interval supports."""
    if not line:
        return figures.ABSENT
    if line["low"] is None:
        return figures.score(line["metric"], line["value"])
    headline = Headline(line["head"], line["metric"], line["value"], (line["low"], line["high"]))
    value, low, high = (headline.format(line[key]) for key in ("value", "low", "high"))
    return f"{value} ({low.rstrip('%')} to {high.rstrip('%')})"
