"""Build the charts and tables of a forecast, for the report, the terminal and the served page."""

from paceline.report import figures
from paceline.report.charts import Chart, Series, chart, span
from paceline.run.record import HeadDetails, Plot

_METRICS = ("mase", "wape", "bias", "coverage")
Table = tuple[str, list[str], list[list[str]]]
"""A table's title, the titles of its columns, and its rows."""


def forecast_chart(plot: Plot, time: str, target: str) -> Chart | None:
    """Plot a history, its backtests, and the forecast with its interval."""
    start = len(plot["history"])
    outline = [*enumerate(plot["high"], start), *reversed([*enumerate(plot["low"], start)])]
    series = [Series(outline, "band", "interval"), Series(enumerate(plot["history"]), "line", "history", 4)]
    for number, (origin, values) in enumerate(plot["backtests"]):
        series.append(Series(enumerate(values, origin), "line", "backtests" * (number == 0), 1))
    series.append(Series(enumerate(plot["forecast"], start), "line", "forecast"))
    names = [
        time.removesuffix("Z").removesuffix(":00")[-16 if len(time) < 17 else 5 :] for time in plot["times"]
    ]
    return chart(plot["title"] or "The series", time, target, series, x_names=names)


def horizon_charts(details: HeadDetails) -> list[Chart | None]:
    """Plot the error and the coverage against the steps ahead."""

    def line(key: str, name: str, colour: int = 0) -> Series:
        parts = details["by_horizon"]
        return Series([((p["first_step"] + p["last_step"]) / 2, p[key]) for p in parts], "line", name, colour)

    errors = [line("mase", "this model"), line("baseline", "baseline", 1)]
    top = span(value for series in errors for _, value in series.points)[1]
    coverage = [Series([(0, 0.9), (1e9, 0.9)], "guide", "intended"), line("coverage", "covered")]
    return [
        chart("MASE by horizon", "steps ahead", "MASE", errors, y_range=(0, top)),
        chart(
            "Coverage of 90% intervals",
            "steps ahead",
            "true values inside",
            coverage,
            y_range=(0, 1),
            shares="y",
        ),
    ]


def forecast_tables(details: HeadDetails, scores: dict | None = None) -> list[Table]:
    """Return the tables by horizon and of the worst series, and with `scores`, one of naive forecasts."""

    def cells(entry: dict, metrics: tuple[str, ...] = (*_METRICS, "baseline")) -> list[str]:
        return [figures.score(metric, entry[metric]) for metric in metrics]

    titles, all_metrics = [*map(figures.title, _METRICS), "Baseline's MASE"], (*_METRICS[:3], "mae", "rmse")
    rivals = {"this model": scores, **details["baselines"]} if scores else {}
    ranges = [(part["first_step"], part["last_step"], cells(part)) for part in details["by_horizon"]]
    steps = [[f"{first}-{last}" if last > first else str(first), *row] for first, last, row in ranges]
    naive = [[name.capitalize(), *cells(entry, all_metrics)] for name, entry in rivals.items()]
    worst = [[entry["series"], *cells(entry)] for entry in details["worst_series"]]
    tables = [
        ("Against naive forecasts", ["Forecast", *map(figures.title, all_metrics)], naive),
        ("By horizon", ["Steps ahead", *titles], steps),
        ("The worst series", ["Worst series", *titles], worst),
    ]
    return [table for table in tables if table[2]]
