"""The commands that inspect a trained model and its labels: `explain` and `audit`."""

from typing import Annotated

import typer

from paceline.cli import summaries
from paceline.cli.arguments import AsJson, Overrides, RunArgument, TrustCode, Verbatim
from paceline.cli.console import print_json, print_notice, print_result
from paceline.errors import pluralize


def explain(
    run: RunArgument,
    file: Annotated[
        str | None,
        typer.Argument(help="Labelled rows. By default, those that the run held out.", show_default=False),
    ] = None,
    overrides: Overrides = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Show each column's permutation importance, and how the top columns affect predictions."""
    from paceline.workflows.explain import explain as explain_model

    by_head = explain_model(run, file, overrides or (), trust_code)
    print_json({"heads": by_head}) if as_json else print_result(summaries.format_importance(by_head))


def audit(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run.", show_default=False)],
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="As for predict. By default, CSV on standard output."
        ),
    ] = None,
    verbatim: Verbatim = False,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Find suspected label errors: the training rows that out-of-fold predictions disagree with most."""
    from paceline import storage
    from paceline.cli.progress import Display
    from paceline.data.write import open_writer
    from paceline.run.folder import MODEL, require_outside
    from paceline.workflows.audit import audit as audit_run

    require_outside(output, storage.join(run, MODEL))
    with storage.outputs.reserve(output):
        if as_json and output in (None, "-"):
            print_json({"rows": audit_run(run, trust_code, Display()).to_pylist()})
            return
        with open_writer(output, verbatim=verbatim) as writer:
            writer.write(table := audit_run(run, trust_code, Display()))
    if as_json:
        print_json({"rows": len(table), "output": output})
    elif output not in (None, "-"):
        print_notice(f"Wrote {pluralize(len(table), 'row')} to {output}, the largest disagreement first.")
