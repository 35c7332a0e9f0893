"""The commands for a trained model's life: `report`, `compare`, `drift`, `export` and `serve`."""

import enum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from paceline.cli import summaries
from paceline.cli.arguments import AsJson, Overrides, Query, RunArgument, TrustCode, with_query
from paceline.cli.console import format_cell, format_table, print_json, print_notice, print_result
from paceline.errors import format_duration, pluralize, shorten

if TYPE_CHECKING:
    from paceline.workflows.compare import Comparison, PairedTest, Verdict


CHECK_FAILED = 3
"""The exit code with which `--strict` tells a script not to go on."""


class Format(enum.StrEnum):
    ONNX = "onnx"
    TRANSFORMERS = "transformers"


def report(
    run: Annotated[str, Argument(metavar="RUN", help="A run, finished or not.")],
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE", help="By default, report.html in the run's folder."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's report as one HTML page."""
    from paceline.workflows.report import write_report

    location = write_report(run, output)
    print_json({"output": location}) if as_json else print_result(location)


def compare(
    runs: Annotated[list[str], Argument(metavar="RUN RUN...", help="Each is tested against the first.")],
    on: Annotated[
        str | None,
        Option(metavar="FILE", help="Score them all on this file, in place of their own held-out data."),
    ] = None,
    query: Query = None,
    strict: Annotated[
        bool, Option("--strict", help="Exit with code 3 unless the last run is better than the first.")
    ] = False,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Show runs side by side, and test whether their differences are statistically significant."""
    from paceline.workflows.compare import compare_runs

    result = compare_runs(runs, on, trust_code, with_query(None, query))
    print_json(result) if as_json else print_result(_format_comparison(result))
    if strict and not result["last_is_better"]:
        first, *_, last = result["runs"]
        print_notice(f"{last['run']} is not shown to be better than {first['run']}.")
        raise Exit(CHECK_FAILED)


def drift(
    run: RunArgument,
    file: Annotated[str, Argument(help="New rows, which need no labels.")],
    overrides: Overrides = None,
    query: Query = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="Draw it in this HTML page.")
    ] = None,
    reference: Annotated[
        str | None, Option(metavar="FILE", help="Rows to compare with, in place of the training rows.")
    ] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="An input that is meant to move. Repeat it for more.")
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Exit with code 3 if there is drift.")] = False,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Show which columns of a file have moved since training, and how the predictions have."""
    from paceline.workflows.drift import check_drift

    result = check_drift(
        run, file, reference, exclude or (), output, with_query(overrides, query), trust_code
    )
    print_json(result) if as_json else print_result(summaries.format_drift(result))
    if strict and (result["drifted"] or any(head["drifted"] for head in result["predictions"].values())):
        raise Exit(CHECK_FAILED)


def export(
    run: Annotated[str, Argument(metavar="RUN", help="A run or its model folder.")],
    output: Annotated[
        str, Option("--output", "-o", metavar="DIR", help="A new folder, or an earlier export.")
    ],
    overrides: Overrides = None,
    kind: Annotated[
        Format, Option("--format", help="transformers is for a generator that was pretrained.")
    ] = Format.ONNX,
    quantize: Annotated[bool, Option("--quantize", help="Give the network 8-bit weights.")] = False,
    reference: Annotated[
        str | None, Option(metavar="FILE", help="Store summaries of these rows, for drift to compare with.")
    ] = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Write a model as ONNX, with all that it needs to predict without torch."""
    from paceline.report.commands import forecast_command, predict_command
    from paceline.workflows import export as exporting

    if kind == Format.TRANSFORMERS:
        saved = exporting.export_generator(run, output, overrides or (), trust_code, reference, quantize)
        message = (
            f"Export:   {saved['output']} ({saved['bytes'] / 1e6:,.2f} MB)\n"
            f"Load:     {saved['loader']}.from_pretrained({saved['output']!r}), and AutoTokenizer"
        )
        print_json(saved) if as_json else print_result(message)
        return
    result = exporting.export(run, output, overrides or (), trust_code, reference, quantize)
    if as_json:
        print_json(result)
        return
    output = result["output"]
    ports = [
        [side, name, f"[{', '.join(map(str, shape))}]"]
        for side, shapes in (("input", result["inputs"]), ("output", result["outputs"]))
        for name, shape in shapes.items()
    ]
    if ports:
        print_result(
            f"The network in model.onnx has these tensors:\n{format_table(ports, left=3)}\n\n"
            f"ONNX Runtime agrees with torch at {len(result['checked_shapes'])} other shapes, "
            f"to within {result['largest_difference']:.1e}."
        )
    if change := result["quantized"]:
        rows: list[list] = [
            ["", "float32", "8 bits"],
            ["size, MB", *(f"{size / 1e6:,.2f}" for size in change["bytes"])],
            ["one row, ms", *(f"{1000 * seconds:,.2f}" for seconds in change["row_seconds"])],
            *([name.replace("/", " "), *pair] for name, pair in change["scores"].items()),
        ]
        scored_on = f"The scores are of {change['scored_on']}.\n" if change["scored_on"] else ""
        print_result(f"\n{format_table(rows)}\n{scored_on}")
    print_result(f"Export:   {output} ({result['bytes'] / 1e6:,.2f} MB)")
    if result["kind"] == "forecast":
        print_result(f"Forecast: {forecast_command(output)}")
    else:
        print_result(f"Predict:  {predict_command(output)}")


def serve(
    run: RunArgument,
    overrides: Overrides = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. 0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 8000,
    max_rows: Annotated[int, Option(metavar="N", min=1, help="The most rows in a request.")] = 1000,
    max_bytes: Annotated[int, Option(metavar="N", min=1, help="The largest body of a request.")] = 10_000_000,
    max_text: Annotated[int, Option(metavar="N", min=1, help="The most characters in a text.")] = 100_000,
    trust_code: TrustCode = False,
) -> None:
    """Answer requests for predictions over HTTP."""
    from paceline.serving.bodies import Limits
    from paceline.workflows.serve import serve as serve_model

    serve_model(run, overrides or (), host, port, Limits(max_rows, max_bytes, max_text), trust_code)


def _format_comparison(result: "Comparison") -> str:
    """Format a comparison: the runs' scores, sizes, differing settings and test results."""
    runs = result["runs"]
    names = [run["run"] for run in runs]
    parts = []
    if any(run["scores"] for run in runs):
        parts.append(summaries.format_scores({run["run"]: run["scores"] or {} for run in runs}))
    facts = [
        ["scored on", *(run["scored_on"] for run in runs)],
        *([key, *(run[key] for run in runs)] for key in ("parameters", "steps")),
        ["time", *(run["seconds"] and format_duration(run["seconds"]) for run in runs)],
    ]
    parts.append(format_table([["", *names], *facts]))
    settings = [[key, *map(_format_setting, values)] for key, values in result["settings"].items()]
    parts.append(
        format_table([["Settings that differ", *names], *settings]) if settings else "No settings differ."
    )
    tests = [*result["tests"], *result["more_tests"]]
    verdicts = [_format_verdict(verdict, tests) for verdict in result["verdicts"]]
    return "\n\n".join([*parts, "\n".join([*verdicts, *result["notes"]])])


def _format_setting(value: Any) -> str:
    """Format a setting's value for a table cell, keeping the end of a long one."""
    if value is None:
        return "-"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return shorten(text if len(text) <= 40 else "…" + text[-39:])  # Paths differ at their ends.


def _format_verdict(verdict: "Verdict", tests: list["PairedTest"]) -> str:
    """Format which of two runs is better on one head, followed by the tests that this rests on."""
    run, against, head = names = verdict["run"], verdict["against"], verdict["head"]
    matching = [test for test in tests if (test["run"], test["against"], test["head"]) == names]
    subject = f" on {head}" if head else ""
    if verdict["better"]:
        outcome = f"{run} is {'better' if verdict['better'] == run else 'worse'} than {against}{subject}"
    elif wins := [f"{name} is ahead in {' and '.join(won)}" for name, won in verdict["wins"].items() if won]:
        outcome = f"Neither is clearly better{subject} ({'; '.join(wins)})"
    else:
        outcome = f"No real gap between {run} and {against}{subject}"
    return f"{outcome}:" + ("\n  " if len(matching) > 1 else " ") + "\n  ".join(map(_format_test, matching))


def _format_test(test: "PairedTest") -> str:
    """Format a paired test's difference, confidence interval, p-value and number of pairs."""
    has_unit, figures = test["measure"] == "mean squared error", [test["gap"], *test["interval"]]
    gap, low, high = ("+" * (x >= 0) + format_cell(x) if has_unit else f"{x:+.4f}" for x in figures)
    p_value = "p < 0.001" if test["p_value"] < 0.001 else f"p = {test['p_value']:.2g}"
    pairs = pluralize(test["pairs"], "paired row" if test["head"] else "paired block")
    return f"{test['measure']} {gap} (95% interval {low} to {high}; {p_value}; {pairs})."
