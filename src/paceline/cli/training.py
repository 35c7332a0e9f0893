"""The commands that start from data. Slow imports happen inside them, to keep startup fast."""

import dataclasses
from time import perf_counter
from typing import Annotated

import typer

from paceline.children import MEMBER_WORKER, start_early
from paceline.cli import summaries
from paceline.cli.arguments import (
    AsJson,
    Exclude,
    Folds,
    Group,
    Inputs,
    IsLanguage,
    IsPretrained,
    Overrides,
    Preset,
    Recipe,
    Source,
    Targets,
    Test,
    Time,
    Valid,
    Weight,
    build_user_config,
    data_flags,
)
from paceline.cli.console import print_json, print_notice, print_result
from paceline.process import freeze_imports, preload_torch


def train(
    source: Source,
    overrides: Overrides = None,
    target: Targets = None,
    input_: Inputs = None,
    language: IsLanguage = False,
    valid: Valid = None,
    folds: Folds = None,
    time: Time = None,
    group: Group = None,
    weight: Weight = None,
    exclude: Exclude = None,
    test: Test = None,
    out: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="The run's folder or URL. By default, under runs/.")
    ] = None,
    preset: Preset = None,
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="Size the run to a time, such as 5m.")
    ] = None,
    recipe: Recipe = None,
    pretrained: IsPretrained = False,
    processes: Annotated[
        int | None, typer.Option(metavar="N", help="Training processes on this machine.")
    ] = None,
    extend: Annotated[
        bool, typer.Option("--extend", help="Train a run on, to more epochs or steps.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train a model. The same command again resumes it."""
    started = perf_counter()
    with freeze_imports():
        # The second core loads what will be needed: torch, or else the process that fits the other members.
        if any(text.startswith("blend.members=") and "network" not in text for text in overrides or ()):
            start_early(MEMBER_WORKER)
        else:
            preload_torch()
        from paceline import storage
        from paceline.cli.progress import Display
        from paceline.report.advice import advice_for
        from paceline.report.commands import short_path
        from paceline.report.scores import headline_records
        from paceline.run.processes import is_first
        from paceline.run.record import read_record
        from paceline.workflows.train import default_folder, train_from_config

    split = data_flags(valid, folds, time, group, weight, exclude)
    flags = split | {"test": test, "preset": preset, "budget": budget, "recipe": recipe}
    user_config = build_user_config(
        source, overrides, target, input_, language, **flags, pretrained=pretrained, processes=processes
    )
    if not (out := out or user_config.out):
        out = default_folder(source)
        print_notice(f"The run goes to {out} (--out).")
    result = train_from_config(user_config, out, extend, Display() if is_first() else None, started)
    if not is_first():
        return
    record = read_record(storage.resolve(out))
    advice = advice_for(record, short_path(storage.redact(out)))
    if as_json:
        headlines = headline_records({"valid": result.valid, "test": result.test}, record.analysis)
        print_json(
            dataclasses.asdict(result)
            | {"headlines": headlines, "advice": list(map(dataclasses.asdict, advice))}
        )
    else:
        print_result(summaries.format_run(result, storage.redact(out), record.analysis, advice))


def check(
    source: Source,
    overrides: Overrides = None,
    target: Targets = None,
    input_: Inputs = None,
    language: IsLanguage = False,
    valid: Valid = None,
    folds: Folds = None,
    time: Time = None,
    group: Group = None,
    weight: Weight = None,
    exclude: Exclude = None,
    test: Test = None,
    head: Annotated[int, typer.Option(metavar="N", min=0, help="Show the first rows as they were read.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Show what was read from a file, and what is wrong with it."""
    from paceline.workflows.check import check_data

    split = data_flags(valid, folds, time, group, weight, exclude)
    report = check_data(
        build_user_config(source, overrides, target, input_, language, **split, test=test), head
    )
    if as_json:
        print_json(report)
    else:
        print_result(
            summaries.format_check(report) if "columns" in report else summaries.format_scores({"": report})
        )


def init(
    source: Source,
    overrides: Overrides = None,
    target: Targets = None,
    input_: Inputs = None,
    language: IsLanguage = False,
    valid: Valid = None,
    folds: Folds = None,
    time: Time = None,
    group: Group = None,
    weight: Weight = None,
    exclude: Exclude = None,
    test: Test = None,
    preset: Preset = None,
    recipe: Recipe = None,
    pretrained: IsPretrained = False,
) -> None:
    """Print the commented config that train would use."""
    from paceline.workflows.check import render_commented_config

    split = data_flags(valid, folds, time, group, weight, exclude)
    flags = split | {"test": test, "preset": preset, "recipe": recipe, "pretrained": pretrained}
    print(
        render_commented_config(build_user_config(source, overrides, target, input_, language, **flags)),
        end="",
    )


def speed(
    source: Source,
    overrides: Overrides = None,
    target: Targets = None,
    input_: Inputs = None,
    language: IsLanguage = False,
    valid: Valid = None,
    folds: Folds = None,
    time: Time = None,
    group: Group = None,
    weight: Weight = None,
    exclude: Exclude = None,
    preset: Preset = None,
    recipe: Recipe = None,
    pretrained: IsPretrained = False,
    steps: Annotated[int, typer.Option(metavar="N", min=1, help="Steps to time in each way.")] = 50,
    trace: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write a profiler trace, for Perfetto.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show where a training step's time goes."""
    from paceline.families import family_of
    from paceline.run.folder import require_outside
    from paceline.storage import outputs

    split = data_flags(valid, folds, time, group, weight, exclude)
    flags = split | {"preset": preset, "recipe": recipe, "pretrained": pretrained}
    require_outside(trace)
    with outputs.reserve(trace):
        user_config = build_user_config(source, overrides, target, input_, language, **flags)
        family = family_of(user_config)
        dataset = family.open(user_config)
        from paceline.workflows.speed import measure

        result = measure(family, dataset, steps, trace)
    print_json(result) if as_json else print_result(summaries.format_speed(result))
