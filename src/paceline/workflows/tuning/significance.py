"""What a trial scored, and whether the winner is really better than the default."""

from collections.abc import Sequence

from paceline.config.schema import Config
from paceline.report.scores import leading
from paceline.run.folder import Result
from paceline.run.record import flat_scores, read_record
from paceline.workflows.compare import LEVEL, Test, compare_runs
from paceline.workflows.tuning.ledger import Score, Trial


def value_of(result: Result, base: Config) -> float | None:
    """The validation metric of the delivered model, which may be a blend."""
    flat = flat_scores(result.valid or {})
    losses = [(own.weight, flat[f"{name}/loss"]) for name, own in base.heads.items()]
    known = [weight * loss for weight, loss in losses if loss is not None]
    return ({"loss": sum(known)} if known else {}).get(base.evaluate.metric, flat.get(base.evaluate.metric))


def scores_of(run: str) -> list[Score]:
    analysis = read_record(run).analysis
    return [
        {
            "head": own.head,
            "metric": own.metric,
            "value": own.value,
            "interval": [*own.interval] if own.interval else None,
        }
        for own in leading(flat_scores(analysis["run"]["valid"]), analysis)
    ]


def against(default: str, run: str, base: Config) -> list[Test]:
    """For each head, the paired test on the measure that is nearest to the metric."""
    comparison = compare_runs([default, run])
    first = {test["head"]: test for test in comparison["tests"]}
    wanted = "loss" if base.evaluate.metric.endswith("loss") else base.evaluate.metric.rpartition("/")[2]
    for test in comparison["more_tests"]:
        if test["measure"].lower().replace(" ", "_").endswith(wanted):
            first[test["head"]] = test
    names = {comparison["runs"][0]["run"]: "default", comparison["runs"][1]["run"]: "trial", None: None}
    return [
        test | {"run": "trial", "against": "default", "better": names[test["better"]]}
        for test in first.values()
    ]


def ranked(trials: Sequence[Trial], goal: str) -> list[Trial]:
    """The finished ones come first, from the best down. The earlier of two equal ones wins."""
    sign = 1 if goal == "min" else -1
    return sorted(trials, key=lambda own: (own.value is None, sign * (own.value or 0), own.number))


def beats_default(winner: Trial, rivals: int) -> bool:
    """The best of many would pass a plain test by luck, so each test counts for that many (Bonferroni)."""
    real = {test["better"] for test in winner.against_default if test["p_value"] * rivals < LEVEL}
    return real == {"trial"}
