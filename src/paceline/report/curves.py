"""Plot learning curves from the run's log."""

from collections import defaultdict

from paceline.config.user_config import Values
from paceline.engine.records import Record
from paceline.report.charts import Chart, Range, Series, chart, span
from paceline.report.figures import FRACTION_METRICS, describe_loss, is_finite, title

MAX_CHARTS = 12
_SPLITS = {"train": "training", "valid": "validation", "train_sample": "training sample"}
_MAIN_METRICS = ("accuracy", "micro_f1", "f1", "rmse", "rouge_1", "perplexity")
_BOOKKEEPING = {"last_loss", "smoothed_loss", "lr", "epoch", "skipped_steps"}

Lines = dict[str, list[tuple[int, float]]]
"""A metric's pairs of step and value, by split."""


def learning_curves(
    log: list[Record], best_step: int | None, settings: Values, with_rate: bool
) -> list[Chart]:
    """Plot the loss, each target's main metric (or every metric of a custom task), and the learning rate."""
    is_custom_task = "data" not in settings
    lines: dict[str, Lines] = defaultdict(lambda: defaultdict(list))
    for entry in log:
        for name, value in entry["metrics"].items() if entry["split"] in _SPLITS else ():
            if is_finite(value):
                lines[name][entry["split"]].append((entry["step"], value))
    plotted = [
        name
        for name in lines
        if name != "loss"
        and sum(map(len, lines[name].values())) > 1
        and (name not in _BOOKKEEPING if is_custom_task else name.rpartition("/")[2] in _MAIN_METRICS)
    ]
    steps = (0, max([1, *(entry["step"] for entry in log)]) * 1.02)
    charts = [
        _plot_metric(name, lines[name], steps, best_step, describe_loss(settings))
        for name in ["loss", *plotted][: MAX_CHARTS - 1]
    ]
    rates = [Series(lines["lr"]["train"])] * with_rate
    return [c for c in (*charts, chart("Learning rate", "step", "learning rate", rates, x_range=steps)) if c]


def _plot_metric(
    name: str, splits: Lines, step_range: Range, best_step: int | None, loss: str
) -> Chart | None:
    """Plot one metric for each split, and mark the step of the best checkpoint."""
    head, _, metric = name.rpartition("/")
    series = [Series(splits.get(s, []), "line", label, i) for i, (s, label) in enumerate(_SPLITS.items())]
    values = [value for points in splits.values() for _, value in points]
    low, high = span(values)
    is_fraction = metric in FRACTION_METRICS and all(0 <= value <= 1 for value in values)
    if is_fraction:
        low, high = max(low, 0), min(high, 1)
    if best_step is not None and "valid" in splits:
        series.append(Series([(best_step, low), (best_step, high)], "guide", "best checkpoint"))
    heading = f"{title(metric)}: {head}" if head else title(metric)
    y_title = loss if name == "loss" else title(metric)
    axes: Values = {"x_range": step_range, "y_range": (low, high), "shares": "y" * is_fraction}
    return chart(heading, "step", y_title, series, **axes)
