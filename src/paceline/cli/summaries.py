"""The formatting of commands' results as text for the terminal."""

import textwrap
from typing import TYPE_CHECKING, Any

from paceline.cli.console import format_cell, format_table
from paceline.config.user_config import Values
from paceline.errors import format_duration, pluralize, shorten
from paceline.metrics import Evaluation

if TYPE_CHECKING:
    from paceline.report.advice import Advice
    from paceline.run.family import Inspection
    from paceline.run.folder import Result
    from paceline.run.record import Analysis, Importance
    from paceline.workflows.speed import Speed


SHOWN_COLUMNS = 20
WIDTH = 100


def format_scores(by_split: dict[str, Evaluation], analysis: "Analysis | None" = None) -> str:
    """Format metrics with a column per split. `analysis` adds the last split's intervals and baselines."""
    flat: dict[tuple[str, str], dict[str, Any]] = {}
    by_label: dict[str, str] = {}
    for split, result in by_split.items():
        for head, metrics in result.get("heads", {}).items():
            for metric, value in metrics.items():
                if isinstance(value, dict):
                    by_label[head] = _format_labels(head, value)
                elif value is not None and (metric, value) not in (("unseen", 0), ("rows", result["rows"])):
                    flat.setdefault((head, metric), {})[split] = value
        for metric, value in result.items():
            if metric != "heads" and value is not None:
                flat.setdefault(("", metric), {})[split] = value
    notes = _add_intervals(flat, by_split, analysis) if analysis and by_split else []
    columns = list(dict.fromkeys([*by_split, *(column for cells in flat.values() for column in cells)]))
    keys = sorted(flat, key=lambda key: [head for head, _ in flat].index(key[0]))
    rows = [
        [head if i == 0 or keys[i - 1][0] != head else "", metric]
        + [flat[head, metric].get(column, None if column in by_split else "") for column in columns]
        for i, (head, metric) in enumerate(keys)
    ]
    rows = [["", "", *columns], *rows]
    has_heads = any(head for head, _ in keys)
    table = format_table(rows, 2) if has_heads else format_table([row[1:] for row in rows])
    return "\n\n".join(["\n".join([table, *notes]), *filter(None, by_label.values())])


def _format_labels(head: str, by_label: dict[str, dict[str, float]]) -> str:
    """Format the scores of a head's commonest labels, or nothing if it has only one."""
    labels = sorted(by_label, key=lambda label: -by_label[label]["support"])
    metrics, rows = ("f1", "precision", "recall"), []
    for label in labels[:SHOWN_COLUMNS]:
        scores = by_label[label]
        rows.append([shorten(label, 30), *(f"{scores[m]:.3f}" for m in metrics), round(scores["support"])])
    more = f"\nand {pluralize(len(labels) - len(rows), 'more label')} (--json)" * (len(labels) > len(rows))
    return format_table([[head, *metrics, "support"], *rows]) + more if len(rows) > 1 else ""


def _add_intervals(
    flat: dict[tuple[str, str], dict[str, Any]], by_split: dict[str, Evaluation], analysis: "Analysis"
) -> list[str]:
    """Add the last split's intervals and baselines to `flat` in place, and return the table's footnotes.

    Each score is rounded to the digits that its confidence interval supports.
    """
    from paceline.report.figures import distinguishing_margin, format_with_margin
    from paceline.report.scores import headlines
    from paceline.run.record import flat_scores

    lines = headlines(flat_scores([*by_split.values()][-1]), analysis)
    for line in lines:
        if cells := flat.get((line.head, line.metric)):
            half_width = distinguishing_margin(line.value, line.baseline, line.margin)
            cells |= {split: format_with_margin(value, half_width) for split, value in cells.items()}
            if line.interval:
                low, high = (format_with_margin(end, half_width) for end in line.interval)
                cells["95% interval"] = f"{low} to {high}"
            if line.baseline is not None:
                cells["baseline"] = format_with_margin(line.baseline, half_width)
    for cells in flat.values():
        for split, value in cells.items():
            if isinstance(value, float):
                cells[split] = format_with_margin(value, None)
    baselines: dict[str, dict[str, list[str]]] = {}
    for line in lines:
        if line.baseline_name and line.baseline is not None:
            baselines.setdefault(line.head, {}).setdefault(line.baseline_name, []).append(line.metric)
    notes = []
    for head, metrics_by_baseline in baselines.items():
        (first, _), *others = metrics_by_baseline.items()
        exceptions = "".join(f", or {name} for {', '.join(metrics)}" for name, metrics in others)
        positive = analysis.get("heads", {}).get(head, {}).get("positive")
        positive_note = "" if positive is None else f' Precision, recall and F1 are of "{positive}".'
        notes.append(f"The baseline{f' for {head}' * bool(head)} is {first}{exceptions}.{positive_note}")
    return notes


def format_breakdowns(analysis: "Analysis", worst: int | None = None) -> list[str]:
    """Format a forecast's scores by horizon, and those of up to `worst` series. Other models have neither."""
    from paceline.report.forecasts import forecast_tables

    forecasts = [head for head in analysis.get("heads", {}).values() if "by_horizon" in head]
    tables = (forecast_tables(head | {"worst_series": head["worst_series"][:worst]}) for head in forecasts)
    return [format_table([titles, *rows]) for of_head in tables for _, titles, rows in of_head]


def format_run(result: "Result", out: str, analysis: "Analysis", advice: list["Advice"]) -> str:
    """Format a finished run: its scores, ensemble weights, speed, next commands and advice."""
    from paceline.report.commands import forecast_command, predict_command

    columns = {"valid, untuned": result.untuned, "valid": result.valid, "test": result.test}
    by_split = {split: evaluation for split, evaluation in columns.items() if evaluation}
    breakdowns = format_breakdowns(analysis, 3)
    speed = f"{format_duration(result.seconds)}, at {result.items_per_second:,.0f} items/s"
    lines = [
        *([format_scores(by_split, analysis), ""] if by_split else []),
        *(f"{table}\n" for table in breakdowns),
        *([format_members(result.members), ""] if result.members else []),
        f"{pluralize(result.steps, 'step')} in {speed}; {pluralize(result.parameters, 'parameter')}."
        if result.steps
        else f"Fitted in {format_duration(result.seconds)}.",
        f"Report:   {out.rstrip('/')}/report.html",
        f"Forecast: {out.rstrip('/')}/forecast.csv\nAgain:    {forecast_command(out)}"
        if breakdowns
        else f"Predict:  {predict_command(out)}",
        *(["", "What to do next"] if advice else []),
    ]
    for item in advice:
        lines.append(textwrap.fill(item.message, WIDTH, initial_indent="- ", subsequent_indent="  "))
        lines.append(f"    {item.command}")
    return "\n".join(lines)


def format_importance(by_head: dict[str, "Importance"]) -> str:
    """Format each head's permutation importance as a bar chart, followed by partial dependence tables."""
    from paceline.report.figures import format_partial_dependence, format_with_margin, rank_importance

    parts = []
    for head, result in by_head.items():
        rows = [
            [shorten(name, 30), "#" * round(20 * share), increase, f"± {margin}"]
            for name, share, increase, margin in rank_importance(result)[:SHOWN_COLUMNS]
        ]
        lines = [
            f"{head}: the rise in its loss of {format_with_margin(result['loss'], None)} when a column "
            f"is shuffled, on {pluralize(result['rows'], 'row')}",
            format_table(rows, left=2),
        ]
        if hidden := len(result["importance"]) - len(rows):
            lines.append(f"and {pluralize(hidden, 'more column')} (--json)")
        for name, effect in result["effects"].items():
            subject = head if effect["chance_of"] is None else f'probability of "{effect["chance_of"]}"'
            values = [shorten(value, 14) or "(empty)" for value in effect["values"]]
            levels = [format_partial_dependence(effect, level) for level in effect["predictions"]]
            lines += ["", format_table([[shorten(name, 30), *values], [shorten(subject, 30), *levels]])]
        parts.append("\n".join(lines))
    return "\n\n".join(parts)


def format_drift(result: Values) -> str:
    """Format the columns that have drifted, worst first, and how the predictions have moved."""
    from paceline.report.figures import percent
    from paceline.report.page import describe_drift

    rows = [["column", "size", "reliance", "what moved"]]
    for name in result["drifted"]:
        column = result["columns"][name]
        messages = "; ".join(shift["message"] for shift in column["shifts"][:2])
        rows.append([shorten(name, 30), f"{column['size']:.2f}", percent(column["reliance"]), messages])
    heads = [f"Predictions of {name}: {head['message']}." for name, head in result["predictions"].items()]
    parts = [describe_drift(result), format_table(rows, 4) * bool(result["drifted"]), "\n".join(heads)]
    return "\n\n".join(filter(None, parts))


def format_members(by_name: dict[str, Values]) -> str:
    """Format a table of each ensemble model's weight, validation score and training time."""
    from paceline.report.figures import format_with_margin
    from paceline.run.record import main_metric, member_weights_by_head

    rows = [["", "member", "weight", "alone", "seconds"]]
    last = None
    for head, name, weight, member in member_weights_by_head(by_name):
        scores = member["valid"]["heads"][head]
        score = f"{(metric := main_metric(scores))} {format_with_margin(scores.get(metric), None)}"
        rows.append(["" if head == last else head, name, f"{weight:.0%}", score, f"{member['seconds']:.1f}"])
        last = head
    return format_table(rows, left=2)


def format_check(report: "Inspection") -> str:
    """Format the result of `check`: the files, their columns, the first rows and any warnings."""
    parts = []
    for file in [report, *(report[split] for split in ("valid", "test") if split in report)]:
        skipped = f", {file['skipped']:,} skipped" if file["skipped"] else ""
        parts.append(f"{file['source']}: {pluralize(file['rows'], 'row')}{skipped}; {file['description']}")
    rows = [["column", "type", "missing", "distinct", "values"]]
    for name, column in report["columns"].items():
        values = ", ".join(
            f"{shorten(label, 20)} {count:,}" for label, count in list(column["values"].items())[:6]
        )
        remark = f"left out: {column['unusable']}" if column["unusable"] else shorten(values, 60)
        share = f"{column['missing'] / report['rows']:.1%}" if column["missing"] else "0"
        rows.append([shorten(name, 30), column["type"], share, format_cell(column["distinct"]), remark])
    parts += ["", format_table(rows, left=5)]
    if head := report["head"]:
        cells = [[shorten(cell, 30) for cell in row] for row in (head[0], *(row.values() for row in head))]
        parts += ["", format_table(cells, left=len(head[0]))]
    parts += ["", *([f"Warning: {finding['message']}" for finding in report["warnings"]] or ["No warnings."])]
    return "\n".join(parts)


def format_speed(result: "Speed") -> str:
    """Format the result of `speed`: throughput, where the time goes, and advice."""
    members = ", ".join(
        f"{name} {format_duration(seconds) if seconds else 'too long to wait for'}"
        for name, seconds in result["members"].items()
    )
    if "unit" not in result:
        return f"a whole run  {members}\n\n{result['verdict']}"
    unit, peak = f"{result['unit']}/s", result["peak_memory_bytes"]

    def format_shares(shares: dict[str, float]) -> str:
        return ", ".join(f"{name} {share:.0%}" for name, share in shares.items())

    rows = {
        "real input": f"{result['items_per_second']:,.0f} {unit}, "
        f"{1000 * result['step_seconds']:.1f} ms a step",
        "one batch repeated": f"{result['repeated_batch_items_per_second']:,.0f} {unit}",
        "input alone": f"{result['input_items_per_second']:,.0f} {unit}",
        "a step's time": format_shares(result["shares"]),
        "by operation": format_shares(result["operations"]),
        "arithmetic": f"{result['gflops']:,.2f} GFLOP/s in {result['arithmetic']}",
        "the machine's limit": f"{result['matmul_gflops']:,.0f} GFLOP/s in {result['matmul_arithmetic']}",
        "a whole run": members,
        "peak memory": peak and f"{peak / 2**20:,.0f} MB",
    }
    return f"{format_table([[*row] for row in rows.items() if row[1]], left=2)}\n\n{result['verdict']}"
