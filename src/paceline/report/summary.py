"""Answer the report's opening questions: how good the model is, against what, and how it was validated."""

from paceline import storage
from paceline.config.user_config import Values, lookup
from paceline.engine.records import Logged
from paceline.errors import pluralize, shorten
from paceline.report import figures, scores
from paceline.report.figures import is_finite
from paceline.run.record import Analysis

_SIZES = (("rows", "row"), ("tokens", "token"))


def summarise(settings: Values, analysis: Analysis, by_split: dict[str, Logged]) -> dict[str, list[str]]:
    """Return each question that bears on this run, with the paragraphs of its answer."""
    metrics = by_split.get("test") or by_split.get("valid") or {}
    lines = [line for line in scores.main_headlines(metrics, analysis) if line.metric != "all_right"]
    is_several = len(lines) > 1
    answers = {
        "How good is it?": [_describe_score(line, metrics, analysis) for line in lines]
        or ["No held-out data was scored, so this cannot be told."],
        "Against what?": [
            f"{f'{line.head}: t' if is_several else 'T'}he baseline, {line.baseline_name}, scores "
            f"{line.format(line.baseline)}. The model is {line.verdict}."
            for line in lines
            if line.baseline is not None
        ]
        or ["There is no baseline for this kind of model."] * bool(lines),
        "How was it validated?": _describe_validation(settings, analysis, by_split),
        "At which threshold?": [
            _describe_threshold(head, details["positive"], settings, metrics)
            for head, details in analysis.get("heads", {}).items()
            if "positive" in details
        ],
    }
    return {question: paragraphs for question, paragraphs in answers.items() if paragraphs}


def _describe_score(line: scores.Headline, metrics: Logged, analysis: Analysis) -> str:
    """Return a target's main score, and then what it means in rows or in the target's units."""
    interval = f" (95% interval {line.format_interval()})" if line.interval else ""
    text = f"{figures.title(line.metric)}{f' for {line.head}' * bool(line.head)} is {line.format(line.value)}"
    shown = {
        other.metric: other.format(other.value)
        for other in scores.headlines(metrics, analysis)
        if other.head == line.head
    }
    positive = analysis.get("heads", {}).get(line.head, {}).get("positive")
    if "recall" in shown:
        found = "the true spans" if positive is None else f'the rows that are "{shorten(positive)}"'
        right = (
            f", and {shown['precision']} of those that it predicts are right" if "precision" in shown else ""
        )
        plain = f"It finds {shown['recall']} of {found}{right}."
        if line.metric == "roc_auc":
            plain = f"That is how often it ranks a positive row above a negative one. {plain}"
    elif "mae" in shown:
        relative = f", or {shown['wape']} of the true total" if "wape" in shown else ""
        plain = f"On average it is off by {shown['mae']}{relative}."
    else:
        plain = (meaning := figures.meaning(line.metric)) and f"That is {meaning[0].lower()}{meaning[1:]}"
    return f"{text}{interval}. {plain}".rstrip()


def _describe_validation(settings: Values, analysis: Analysis, by_split: dict[str, Logged]) -> list[str]:
    data, paragraphs = settings.get("data", {}), []

    def size(split: str) -> str:
        counts = (pluralize(int(n), unit) for key, unit in _SIZES if is_finite(n := by_split[split].get(key)))
        times = analysis.get("times", {}).get(split)
        return next(counts, "the data") + (f" from {times[0]} to {times[1]}" if times else "")

    if forecast := settings.get("forecast"):
        if "test" in by_split:
            paragraphs.append(f"The scores are of the steps in {_name(data['test'])}, which follow training.")
        origins = pluralize(forecast["backtests"], "origin") if forecast.get("backtests") else "past origins"
        return [
            *paragraphs,
            f"By backtesting: each series was forecast {pluralize(forecast['horizon'], 'step')} ahead from "
            f"up to {origins} near its end, each time from the earlier values alone.",
        ]
    if "test" in by_split:
        paragraphs.append(
            f"The scores are of a test set: {size('test')} in {_name(data['test'])}, which took no part in "
            "training or in choosing the model."
        )
    if "valid" not in by_split:
        return paragraphs
    folds, time = data.get("folds"), data.get("time")
    if not data:
        method = "On the batches that were given as valid="
    elif isinstance(data.get("valid"), str):
        method = f"On a validation set: {size('valid')} in {_name(data['valid'])}"
    elif time and folds and not data.get("valid"):
        method = (
            f"By time-series cross-validation on {time}: {size('valid')} in {folds} periods, each predicted "
            "by a model that trained only on earlier rows"
        )
    elif time:
        method = f"On the latest rows by {time}: {size('valid')}, predicted by a model of the earlier rows"
    elif folds and not data.get("valid"):
        method = (
            f"By {folds}-fold cross-validation: each of {size('valid')} was predicted by a model that did "
            "not train on it"
        )
    elif settings.get("language"):
        method = f"On a held-out part of the text: {size('valid')}"
    else:
        method = f"On a random hold-out set of {size('valid')}"
    if (group := data.get("group")) and not isinstance(data.get("valid"), str):
        method += f". No {group} was on both sides of a split"
    if paragraphs:
        return [*paragraphs, f"Validation was {method[0].lower()}{method[1:]}."]
    return [f"{method}. The same data chose the model, so new data may score a little lower."]


def _describe_threshold(head: str, positive: str, settings: Values, metrics: Logged) -> str:
    rule, value = lookup(settings, ("heads", head, "threshold")), metrics.get(f"{head}/threshold")
    origin = "the default" if rule is None else f"from the rule {rule}" if isinstance(rule, str) else "as set"
    return (
        f'The positive class of {head} is "{shorten(positive)}". It is predicted from a probability of '
        f"{value if is_finite(value) else 0.5:.3g} ({origin}), and accuracy, precision, recall and F1 are at "
        "that threshold."
    )


def _name(location: str) -> str:
    return storage.name_of(storage.redact(location))
