"""The commands that apply a trained model, such as `evaluate`, `predict` and `forecast`."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from paceline.cli import summaries
from paceline.cli.arguments import AsJson, Overrides, Query, RunArgument, TrustCode, Verbatim, with_query
from paceline.cli.console import format_table, print_json, print_notice, print_result
from paceline.errors import PacelineError, escape_controls, pluralize

if TYPE_CHECKING:
    import pyarrow as pa

_CACHE_HELP = "For a language model: the size of a neural cache, such as 2000."
_OUTPUT_HELP = "A .csv, .tsv, .jsonl, .json, .parquet or .xlsx file. By default, CSV on standard output."
Cache = Annotated[int, Option(metavar="TOKENS", help=_CACHE_HELP, show_default=False)]
TableOutput = Annotated[str | None, Option("--output", "-o", metavar="FILE", help=_OUTPUT_HELP)]


def evaluate(
    run: RunArgument,
    file: Annotated[str, Argument(help="Labelled rows, or text for a language model.")],
    overrides: Overrides = None,
    query: Query = None,
    batch_size: Annotated[
        int | None, Option(metavar="N", min=1, help="Rows at a time. It changes no score.")
    ] = None,
    errors: Annotated[str | None, Option(metavar="FILE", help="Write the mistakes here.")] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Score each value's rows too. Repeat it to combine.")
    ] = None,
    cache: Cache = 0,
    verbatim: Verbatim = False,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Score a model on a file."""
    from paceline.report.scores import headline_records
    from paceline.report.segments import segment_tables
    from paceline.run.family import Options
    from paceline.run.processes import is_first
    from paceline.run.record import forecast_breakdowns, segment_scores
    from paceline.workflows.predict import evaluate as evaluate_file

    if not is_first():
        return
    options = Options(
        cache=cache,
        errors=errors,
        verbatim=verbatim,
        batch_size=batch_size,
        in_detail=True,
        by=tuple(by or ()),
    )
    result, analysis = evaluate_file(run, file, with_query(overrides, query), trust_code, options)
    if as_json:
        lifts = {name: head["lift"] for name, head in analysis.get("heads", {}).items() if "lift" in head}
        extras = forecast_breakdowns(analysis) | segment_scores(analysis) | ({"lift": lifts} if lifts else {})
        print_json({**result, "headlines": headline_records({"test": result}, analysis), **extras})
    else:
        parts = [summaries.format_scores({"score": result}, analysis), *summaries.format_breakdowns(analysis)]
        for titles, rows, notes in segment_tables(analysis):
            parts.append("\n".join([format_table([titles, *rows]), *notes]))
        print_result("\n\n".join(parts))


def predict(
    run: RunArgument,
    file: Annotated[str, Argument(help="Rows, or text for a language model; - for standard input.")] = "-",
    overrides: Overrides = None,
    query: Query = None,
    output: TableOutput = None,
    top_k: Annotated[int | None, Option(metavar="K", help="Add each head's K likeliest labels.")] = None,
    min_confidence: Annotated[
        float | None, Option(metavar="P", help="Abstain below this confidence.")
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Add the columns, sentences and words that weighed most.")
    ] = False,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add the probability of each class.")
    ] = False,
    interval: Annotated[
        float | None, Option(metavar="LEVEL", help="Add each number's interval, at a level such as 0.9.")
    ] = None,
    lines: Annotated[
        bool, Option("--lines", help="For a language model: score each line, not each token.")
    ] = False,
    cache: Cache = 0,
    verbatim: Verbatim = False,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Add predictions to the rows of a file."""
    from paceline.run.family import Options
    from paceline.workflows.predict import predict as predict_file

    if file == "-" and sys.stdin.isatty():
        raise PacelineError("There is nothing to predict from. Name a file, or pipe rows in.")
    options = Options(
        top_k, min_confidence, explain, lines, cache, probabilities=probabilities, interval=interval
    )
    tables = predict_file(run, file, output, with_query(overrides, query), trust_code, options)
    _write_tables(tables, output, verbatim, "predictions" if as_json else None)


def forecast(
    run: RunArgument,
    history: Annotated[str, Argument(help="The series so far; - for standard input.")],
    overrides: Overrides = None,
    query: Query = None,
    future: Annotated[
        str | None, Option(metavar="FILE", help="The known-ahead columns for the steps to forecast.")
    ] = None,
    interval: Annotated[
        float | None, Option(metavar="LEVEL", help="Add an interval, at a level such as 0.9.")
    ] = None,
    output: TableOutput = None,
    verbatim: Verbatim = False,
    as_json: AsJson = False,
) -> None:
    """Forecast the steps after each series' last row."""
    from paceline.workflows.predict import forecast as forecast_file

    tables = forecast_file(run, history, future, interval, output, with_query(overrides, query))
    _write_tables(tables, output, verbatim, "predictions" if as_json else None)


def generate(
    run: RunArgument,
    prompt: Annotated[str, Option(metavar="TEXT", help="The text to go on from.")] = "",
    tokens: Annotated[int, Option(metavar="N", help="Tokens to write.")] = 100,
    temperature: Annotated[
        float, Option(metavar="T", help="Lower is safer; 0 takes the likeliest token.")
    ] = 1.0,
    top_k: Annotated[int | None, Option(metavar="K", help="Draw from the K likeliest tokens.")] = None,
    top_p: Annotated[
        float, Option(metavar="P", help="Draw from the likeliest tokens that add up to P.")
    ] = 1.0,
    seed: Annotated[int | None, Option(metavar="S", help="Makes the text repeatable.")] = None,
    as_json: AsJson = False,
) -> None:
    """Continue a prompt with a language model."""
    from paceline.workflows.predict import open_language_model

    chunks = open_language_model(run).continuation(prompt, tokens, temperature, top_k, top_p, seed)
    if as_json:
        print_json({"prompt": prompt, "text": "".join(chunks)})
        return
    print(prompt + escape_controls(next(chunks, "")), end="", flush=True)
    for chunk in chunks:
        print(escape_controls(chunk), end="", flush=True)
    print()


def explain(
    run: RunArgument,
    file: Annotated[
        str | None, Argument(help="Labelled rows. By default, those that the run held out.")
    ] = None,
    overrides: Overrides = None,
    query: Query = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Show each column's permutation importance, and how the top columns affect predictions."""
    from paceline.workflows.explain import explain as explain_model

    by_head = explain_model(run, file, with_query(overrides, query), trust_code)
    print_json({"heads": by_head}) if as_json else print_result(summaries.format_importance(by_head))


def audit(
    run: Annotated[str, Argument(metavar="RUN", help="A run.")],
    output: TableOutput = None,
    verbatim: Verbatim = False,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Find suspected label errors: the training rows that out-of-fold predictions disagree with most."""
    from paceline import storage
    from paceline.cli.progress import make_display
    from paceline.run.folder import MODEL, require_outside
    from paceline.workflows.audit import audit as audit_run

    require_outside(output, storage.join(run, MODEL))
    with storage.outputs.reserve(output):
        # The audit starts only once the output has been accepted.
        tables = (audit_run(location, trust_code, make_display()) for location in [run])
        _write_tables(
            tables, output, verbatim, "rows" if as_json else None, ", the largest disagreement first"
        )


def _write_tables(
    tables: Iterable["pa.Table"], output: str | None, verbatim: bool, json_key: str | None, remark: str = ""
) -> None:
    """Write tables to a file or to standard output. With `json_key`, print the rows or a summary as JSON."""
    from paceline.data.write import open_writer

    if json_key and output in (None, "-"):
        print_json({json_key: [row for table in tables for row in table.to_pylist()]})
        return
    count = 0
    with open_writer(output, verbatim=verbatim) as writer:
        for table in tables:
            writer.write(table)
            count += len(table)
    if json_key:
        print_json({"rows": count, "output": output})
    elif output not in (None, "-"):
        print_notice(f"Wrote {pluralize(count, 'row')} to {output}{remark}.")
