"""The commands that start from data. Slow imports happen inside them, to keep startup fast."""

import dataclasses
from time import perf_counter
from typing import Annotated

from typer import Option

from paceline.children import MEMBER_WORKER, start_early
from paceline.cli import summaries
from paceline.cli.arguments import AsJson, DataArguments, takes_data
from paceline.cli.console import print_json, print_notice, print_result
from paceline.errors import require_training_libraries
from paceline.process import freeze_imports, preload_torch


@takes_data()
def train(
    data: DataArguments,
    out: Annotated[
        str | None, Option(metavar="FOLDER", help="The run's folder or URL. By default, under runs/.")
    ] = None,
    budget: Annotated[str | None, Option(metavar="TIME", help="Size the run to a time, such as 5m.")] = None,
    processes: Annotated[int | None, Option(metavar="N", help="Training processes on this machine.")] = None,
    extend: Annotated[bool, Option("--extend", help="Train a run on, to more epochs or steps.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train a model. The same command again resumes it."""
    started = perf_counter()
    require_training_libraries()
    member_overrides = [text for text in data.overrides or () if text.startswith("blend.members=")]
    with freeze_imports():
        # The second core loads what will be needed: torch, or else the process that fits the other members.
        if data.horizon:
            if data.preset != "fast":
                start_early(MEMBER_WORKER)
        elif any("network" not in text for text in member_overrides):
            start_early(MEMBER_WORKER)
        else:
            preload_torch()
        from paceline import storage
        from paceline.cli.progress import make_display
        from paceline.report.advice import advice_for
        from paceline.report.commands import short_path
        from paceline.report.scores import headline_records
        from paceline.run.processes import is_first
        from paceline.run.record import forecast_breakdowns, read_record
        from paceline.workflows import train as training

    user_config = data.user_config(budget=budget, processes=processes)
    if not (out := out or user_config.out):
        out = training.default_folder(data.source)
        print_notice(f"The run goes to {out} (--out).")
    request = training.open_request(user_config, out, extend, started)
    result = training.train(request, make_display() if is_first() else None)
    if not is_first():
        return
    record = read_record(storage.resolve(out))
    advice = advice_for(record, short_path(storage.redact(out)))
    if as_json:
        headlines = headline_records({"valid": result.valid, "test": result.test}, record.analysis)
        print_json(
            dataclasses.asdict(result)
            | forecast_breakdowns(record.analysis)
            | {"headlines": headlines, "advice": list(map(dataclasses.asdict, advice))}
        )
    else:
        print_result(summaries.format_run(result, storage.redact(out), record.analysis, advice))


@takes_data("preset", "recipe", "pretrained")
def check(
    data: DataArguments,
    head: Annotated[int, Option(metavar="N", min=0, help="Show the first rows as they were read.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Show what was read from a file, and what is wrong with it."""
    from paceline.families import family_of

    user_config = data.user_config()
    report = family_of(user_config).check(user_config, head)
    if as_json:
        print_json(report)
    elif "columns" in report:
        print_result(summaries.format_check(report))
    else:
        print_result(summaries.format_scores({"": report}))


@takes_data()
def init(data: DataArguments) -> None:
    """Print the commented config that train would use."""
    from paceline.config.reference import to_commented_yaml
    from paceline.families import family_of
    from paceline.run.family import plan_config

    family = family_of(user_config := data.user_config())
    config = plan_config(family, family.open(user_config))
    print(to_commented_yaml(config, family.foreign_sections + ("forecast",) * (not config.forecast)), end="")


@takes_data("test", "horizon", "series")
def speed(
    data: DataArguments,
    steps: Annotated[int, Option(metavar="N", min=1, help="Steps to time in each way.")] = 50,
    trace: Annotated[str | None, Option(metavar="FILE", help="Write a profiler trace, for Perfetto.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show where a training step's time goes."""
    from paceline.families import family_of
    from paceline.run.folder import require_outside
    from paceline.storage import outputs

    require_outside(trace)
    with outputs.reserve(trace):
        family = family_of(user_config := data.user_config())
        dataset = family.open(user_config)
        from paceline.workflows.speed import measure

        result = measure(family, dataset, steps, trace)
    print_json(result) if as_json else print_result(summaries.format_speed(result))
