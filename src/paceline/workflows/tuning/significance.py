"""The trials' scores, and the test of whether the winner is significantly better than the default."""

from collections.abc import Sequence

from paceline.config.schema import Config
from paceline.report.scores import main_headlines
from paceline.run.folder import Result
from paceline.run.record import flat_scores, read_record
from paceline.workflows.compare import SIGNIFICANCE_LEVEL, PairedTest, compare_runs
from paceline.workflows.tuning.ledger import Score, Trial


def get_objective(result: Result, base: Config) -> float | None:
    """Return the validation metric being tuned, for the final model, which may be an ensemble."""
    flat = flat_scores(result.valid or {})
    losses = [(head.weight, flat[f"{name}/loss"]) for name, head in base.heads.items()]
    known = [weight * loss for weight, loss in losses if loss is not None]
    return ({"loss": sum(known)} if known else {}).get(base.evaluate.metric, flat.get(base.evaluate.metric))


def read_scores(run: str) -> list[Score]:
    """Return the main validation metric of each of a run's heads, with its confidence interval."""
    analysis = read_record(run).analysis
    return [
        {
            "head": score.head,
            "metric": score.metric,
            "value": score.value,
            "interval": [*score.interval] if score.interval else None,
        }
        for score in main_headlines(flat_scores(analysis["run"]["valid"]), analysis)
    ]


def compare_with_default(default: str, run: str, base: Config) -> list[PairedTest]:
    """Return for each head a paired test of `run` against `default`, on the metric nearest the tuned one."""
    comparison = compare_runs([default, run])
    by_head = {test["head"]: test for test in comparison["tests"]}
    wanted = "loss" if base.evaluate.metric.endswith("loss") else base.evaluate.metric.rpartition("/")[2]
    for test in comparison["more_tests"]:
        if test["measure"].lower().replace(" ", "_").endswith(wanted):
            by_head[test["head"]] = test
    names = {comparison["runs"][0]["run"]: "default", comparison["runs"][1]["run"]: "trial", None: None}
    return [
        test | {"run": "trial", "against": "default", "better": names[test["better"]]}
        for test in by_head.values()
    ]


def rank_trials(trials: Sequence[Trial], goal: str) -> list[Trial]:
    """Sort the finished trials from best to worst, followed by the rest. The earlier trial wins a tie."""
    sign = 1 if goal == "min" else -1
    return sorted(trials, key=lambda trial: (trial.value is None, sign * (trial.value or 0), trial.number))


def beats_default(winner: Trial, n_comparisons: int) -> bool:
    """Return whether the winner is significantly better than the default on some head, and worse on none.

    The best of many would pass a plain test by luck, so p-values are scaled by `n_comparisons` (Bonferroni).
    """
    significant_winners = {
        test["better"]
        for test in winner.against_default
        if test["p_value"] * n_comparisons < SIGNIFICANCE_LEVEL
    }
    return significant_winners == {"trial"}
