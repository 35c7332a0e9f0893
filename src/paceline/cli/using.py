"""The commands that start from a trained model."""

import sys
from typing import Annotated

import typer

from paceline.cli import summaries
from paceline.cli.arguments import AsJson, Cache, Overrides, RunArgument, TrustCode, Verbatim
from paceline.cli.console import harmless, say, say_json, tell
from paceline.errors import PacelineError


def evaluate(
    run: RunArgument,
    file: Annotated[
        str, typer.Argument(help="Labelled rows, or text for a language model.", show_default=False)
    ],
    overrides: Overrides = None,
    batch_size: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Rows at a time. It changes no score.")
    ] = None,
    errors: Annotated[str | None, typer.Option(metavar="FILE", help="Write the mistakes here.")] = None,
    cache: Cache = 0,
    verbatim: Verbatim = False,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Score a model on a file."""
    from paceline.families import load
    from paceline.language.trained import LanguageModel
    from paceline.run.processes import is_first
    from paceline.workflows.predict import evaluate_rows

    if not is_first():
        return
    _require_distinct(file, errors)
    model = load(run, overrides=overrides or (), trust_code=trust_code)
    if isinstance(model, LanguageModel):
        _refuse({"--errors": errors}, "a language model")
        result = model.evaluate(file, cache=cache)
    else:
        _refuse({"--cache": cache}, "a model of rows")
        result = evaluate_rows(model, file, batch_size, errors, verbatim)
    say_json(result) if as_json else say(summaries.scores({"score": result}))


def predict(
    run: RunArgument,
    file: Annotated[
        str, typer.Argument(help="Rows, or text for a language model; - for standard input.")
    ] = "-",
    overrides: Overrides = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .csv, .tsv, .jsonl, .json, .parquet or .xlsx file. By default, CSV on standard output.",
        ),
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(metavar="K", help="Add each head's K likeliest labels.")
    ] = None,
    min_confidence: Annotated[
        float | None, typer.Option(metavar="P", help="Abstain below this confidence.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the sentences and words that weighed most.")
    ] = False,
    lines: Annotated[
        bool, typer.Option("--lines", help="For a language model: score each line, not each token.")
    ] = False,
    cache: Cache = 0,
    verbatim: Verbatim = False,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Add predictions to the rows of a file."""
    from paceline.data.write import open_writer
    from paceline.families import load
    from paceline.language.trained import LanguageModel
    from paceline.rows.trained import Asked
    from paceline.workflows.predict import predicted_rows, predicted_text

    if file == "-" and sys.stdin.isatty():
        raise PacelineError("There is nothing to predict from. Name a file, or pipe rows in.")
    _require_distinct(file, output)
    model = load(run, overrides=overrides or (), trust_code=trust_code)
    if isinstance(model, LanguageModel):
        _refuse(
            {"--top-k": top_k, "--min-confidence": min_confidence, "--explain": explain}, "a language model"
        )
        tables = predicted_text(model, file, lines, cache)
    else:
        _refuse({"--lines": lines, "--cache": cache}, "a model of rows")
        tables = predicted_rows(model, file, Asked(top_k, min_confidence, explain))
    if as_json and output in (None, "-"):
        say_json({"predictions": [row for table in tables for row in table.to_pylist()]})
        return
    count = 0
    with open_writer(output, verbatim=verbatim) as writer:
        for table in tables:
            writer.write(table)
            count += len(table)
    if as_json:
        say_json({"rows": count, "output": output})
    elif output not in (None, "-"):
        tell(f"Wrote {count:,} rows to {output}.")


def generate(
    run: RunArgument,
    prompt: Annotated[str, typer.Option(metavar="TEXT", help="The text to go on from.")] = "",
    tokens: Annotated[int, typer.Option(metavar="N", help="Tokens to write.")] = 100,
    temperature: Annotated[
        float, typer.Option(metavar="T", help="Lower is safer; 0 takes the likeliest token.")
    ] = 1.0,
    top_k: Annotated[int | None, typer.Option(metavar="K", help="Draw from the K likeliest tokens.")] = None,
    top_p: Annotated[
        float, typer.Option(metavar="P", help="Draw from the likeliest tokens that add up to P.")
    ] = 1.0,
    seed: Annotated[int | None, typer.Option(metavar="S", help="Makes the text repeatable.")] = None,
    as_json: AsJson = False,
) -> None:
    """Continue a prompt with a language model."""
    from paceline.families import load
    from paceline.language.trained import LanguageModel

    model = load(run)
    if not isinstance(model, LanguageModel):
        raise PacelineError(f"{run}: this is not a language model. Use `paceline predict` with it.")
    pieces = model._continuation(prompt, tokens, temperature, top_k, top_p, seed)
    if as_json:
        say_json({"prompt": prompt, "text": "".join(pieces)})
        return
    print(prompt + harmless(next(pieces, "")), end="", flush=True)
    for piece in pieces:
        print(harmless(piece), end="", flush=True)
    print()


def _refuse(flags: dict[str, object], kind: str) -> None:
    if given := [name for name, value in flags.items() if value]:
        raise PacelineError(f"{given[0]} has no meaning for {kind}. Leave it out.")


def _require_distinct(source: str, output: str | None) -> None:
    from paceline import storage

    if output and output != "-" and storage.is_same(source, output):
        raise PacelineError(
            f"{storage.redact(output)}: this is the input file, and it would be replaced. Name another."
        )
