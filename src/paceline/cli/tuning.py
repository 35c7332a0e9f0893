"""The `tune` command."""

import json
import textwrap
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from paceline.cli import summaries
from paceline.cli.arguments import AsJson, DataArguments, takes_data
from paceline.cli.console import format_cell, format_table, print_json, print_notice, print_result
from paceline.errors import format_duration, pluralize

if TYPE_CHECKING:
    from paceline.workflows.tuning.search import TuneResult

SHOWN_TRIALS = 8


@takes_data("horizon", "series")
def tune(
    data: DataArguments,
    trials: Annotated[
        int | None, Option(metavar="N", min=1, help="Trials in all, with the default. By default, 20.")
    ] = None,
    budget: Annotated[
        str | None, Option(metavar="TIME", help="The time for the whole search, such as 10m.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="FOLDER", help="The search's folder. The winner goes to best/ in it.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Search for better settings. The same command again resumes."""
    from paceline.cli.progress import make_progress_display
    from paceline.workflows.train import default_folder
    from paceline.workflows.tuning.search import tune_from_config

    user_config = data.user_config(budget=budget)
    if not out:
        out = f"{default_folder(data.source)}-tuned"
        print_notice(f"The search goes to {out} (--out).")
    tuned = tune_from_config(user_config, out, trials, make_progress_display())
    print_json(tuned) if as_json else print_result(_format_summary(tuned))


def _format_summary(tuned: "TuneResult") -> str:
    """Format a search's result: the leaderboard, the winner's settings and scores, and next commands."""
    from paceline.report.commands import predict_command

    trials, by_split = tuned["trials"], {"valid": tuned["valid"], "test": tuned["test"]}
    states = [trial["state"] for trial in trials]
    counts = ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))
    parts = [
        f"{pluralize(len(trials), 'trial')} in {format_duration(tuned['seconds'])}: {counts}. "
        "On the validation data:",
        _format_leaderboard(tuned),
        _format_settings(tuned),
        summaries.format_scores({split: evaluation for split, evaluation in by_split.items() if evaluation}),
        textwrap.fill(_format_verdict(tuned), summaries.WIDTH),
        f"Report:   {tuned['best']}/report.html\nPredict:  {predict_command(tuned['best'])}",
    ]
    return "\n\n".join(parts)


def _format_leaderboard(tuned: "TuneResult") -> str:
    """Format a table of the best trials and the default, with each one's difference from the default."""
    finished = [trial for trial in tuned["trials"] if trial["state"] == "finished"]
    shown = [trial for rank, trial in enumerate(finished) if rank < SHOWN_TRIALS or not trial["number"]]
    scores = [(score["head"], score["metric"]) for score in shown[0]["scores"][:2]]
    gaps = [test["measure"] for trial in shown for test in trial["against_default"][:1]][:1]
    score_titles = [f"{head} {metric} (95% interval)".strip() for head, metric in scores]
    rows = [["trial", tuned["metric"], *score_titles, *(f"{measure} less the default's" for measure in gaps)]]
    for trial in shown:
        cells = {
            (score["head"], score["metric"]): _format_with_interval(score["value"], score["interval"])
            for score in trial["scores"]
        }
        row = [str(trial["number"] or "default"), format_cell(trial["value"])]
        row += [cells.get(key, "") for key in scores]
        if gaps:
            tests = trial["against_default"]
            row.append(_format_with_interval(tests[0]["gap"], tests[0]["interval"]) if tests else "")
        rows.append(row)
    return format_table(rows)


def _format_with_interval(value: float, interval: list[float] | None) -> str:
    """Format a value and its confidence interval, to the digits that the interval supports."""
    from paceline.report.figures import format_with_margin

    half_width = (interval[1] - interval[0]) / 2 if interval else None
    ends = " to ".join(format_with_margin(end, half_width) for end in interval or ())
    return format_with_margin(value, half_width) + (f" ({ends})" if ends else "")


def _format_settings(tuned: "TuneResult") -> str:
    """Format a table of the default's and the winner's settings, with the most important first."""
    default, shares = next(trial for trial in tuned["trials"] if not trial["number"]), tuned["importance"]
    rows: list[list[Any]] = [["setting", "default", "winner", "importance"]]
    for name in sorted(default["settings"], key=lambda name: -shares.get(name, 0)):
        values = (
            json.dumps(trial["settings"][name], ensure_ascii=False) for trial in (default, tuned["trials"][0])
        )
        rows.append([name, *values, f"{shares[name]:.0%}" if name in shares else "-"])
    return format_table(rows)


def _format_verdict(tuned: "TuneResult") -> str:
    """Return a sentence on whether the winner is significantly better than the default."""
    if not tuned["winner"]:
        return "The winner is the default: the other trials are no better than it."
    if tuned["beats_default"]:
        return f"Trial {tuned['winner']} is better than the default, by more than luck would give."
    return (
        f"Trial {tuned['winner']} leads, but is no better than the default within noise: the best of so many "
        "trials could be this far ahead by luck."
    )
