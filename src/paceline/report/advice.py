"""Suggest what to do next, from a finished run's results. A run with no problems gets no advice."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from paceline.config.heads import LSTM_KEYS
from paceline.config.user_config import Key, lookup, override
from paceline.data.profile.leaks import is_named_like_a_lag
from paceline.errors import pluralize, quote_all
from paceline.report import scores
from paceline.report.commands import command, short_path, train_command
from paceline.report.figures import distinguishing_margin, format_with_margin, is_finite, title
from paceline.report.scores import Headline
from paceline.run.record import HeadDetails, RunRecord, main_metric

FEW_ROWS = 200
MIN_CLASS_ROWS = 10
"""A class with this many held-out rows is expected to be predicted sometimes."""
LOW_RECALL, UNDERPREDICTED = 0.6, 0.85
"""A threshold helps a class with less recall than this, if it is predicted less than this share as often as
it occurs."""
MIN_LOSS_DROP = 0.04
"""A run is still improving if its validation loss fell by this fraction over its last third. Learning rate
decay alone gives less."""
FAST_LOSS_DROP = 0.15
MIN_PERPLEXITY_DROP = 0.1
"""This is the same limit for a language model's perplexity, since much of its loss is irreducible."""
OVERFITTING_LOSS_RISE = 0.1
MIN_SCORE_GAP = 0.02
"""This is the smallest gap between validation and test that matters, for a metric whose maximum is 1."""
MIN_ERROR_RISE = 0.1
"""This is the same limit for an error metric, as a fraction of the validation error."""
PROSE_LINE_CHARACTERS = 20
PROSE_PERPLEXITY = 2.5
FEW_ROWS_PER_CLASS = 300
MAX_SHORTFALL = 0.1
_READING_KEYS = (("data", "read"), ("data", "missing"))


@dataclass(frozen=True)
class Advice:
    """A suggestion has a code that identifies its rule, a message, and a command that acts on it."""

    code: str
    message: str
    command: str


class _RunSummary:
    """This holds the settings, metrics and log of a finished run, as the advice rules read them.

    `metrics` come from the test split if there is one, and otherwise from validation.
    """

    def __init__(self, record: RunRecord, run: str) -> None:
        self.record, self.settings, self.analysis = record, record.settings, record.analysis
        self.folder, self.data = short_path(run.rstrip("/")), record.settings["data"]
        self.is_language = bool(record.settings.get("language"))
        self.by_split = by_split = scores.metrics_by_split(record.analysis, [])
        self.metrics = by_split.get("test") or by_split.get("valid") or {}
        self.heads: dict[str, HeadDetails] = record.analysis.get("heads", {})
        self.span_heads = [h for h in self.heads if lookup(self.settings, ("heads", h, "type")) == "spans"]
        lines = scores.main_headlines(self.metrics, record.analysis)
        self.main_headlines = {
            line.head: line
            for line in lines
            if line.head in self.heads and line.metric == main_metric({line.metric: line.value})
        }
        self.log = record.log()
        self.losses = self.logged_losses("valid")
        members = record.analysis["run"].get("members") or {"network": {"weights": {"": 1.0}}}
        self.relies_on_network = "network" in members and max(members["network"]["weights"].values()) >= 0.5

    def logged_losses(self, split: str) -> list[tuple[int, float]]:
        entries = [entry for entry in self.log if entry["split"] == split]
        losses = ((entry["step"], entry["metrics"].get("loss")) for entry in entries)
        return [(step, loss) for step, loss in losses if is_finite(loss)]

    def retrain_command(self, suffix: str, changes: dict[Key, Any]) -> str:
        """Return the command that trains again with `changes`, in a folder whose name ends in `suffix`."""
        return train_command(self.record, f"{self.folder}-{suffix}", changes)

    def warned_columns(self, code: str) -> list[str]:
        return [warning["column"] for warning in self.analysis.get("warnings", []) if warning["code"] == code]

    def beats_baseline(self, head: str) -> bool:
        """Return whether the whole confidence interval of a head's main metric beats the baseline."""
        line = self.main_headlines.get(head)
        return not line or all(map(line.beats_baseline, line.interval or [line.value]))


def advice_for(record: RunRecord, run: str) -> list[Advice]:
    """Return the suggestions for a finished run. `run` is its folder, as the commands should name it."""
    if not record.analysis or "data" not in record.settings:
        return []
    summary = _RunSummary(record, run)
    rules = [_check_forecast] if record.settings.get("forecast") else _RULES
    return [item for rule in rules for item in rule(summary)]


def _check_test_gap(run: _RunSummary) -> Iterator[Advice]:
    """Yield advice if a test score is worse than validation by more than sampling error explains."""
    valid, test = run.by_split.get("valid"), run.by_split.get("test")
    if not (valid and test):
        return
    lines = scores.headlines(test, run.analysis)[-1:] if run.is_language else run.main_headlines.values()
    for line in lines:
        prefix = f"{line.head}/" * bool(line.head)
        count_key = "tokens" if run.is_language else f"{prefix}rows"
        valid_score = valid.get(prefix + line.metric)
        if not is_finite(valid_score) or line.margin is None or not valid.get(count_key):
            continue
        is_error = line.metric in ("rmse", "loss", "bits_per_byte")
        gap = line.value - valid_score if is_error else valid_score - line.value
        # Both scores vary with their sample, and the validation score more so if its sample is smaller.
        sampling_margin = line.margin * math.sqrt(1 + test[count_key] / valid[count_key])
        if gap <= max(sampling_margin, MIN_ERROR_RISE * valid_score if is_error else MIN_SCORE_GAP):
            continue
        subject = title(line.metric) + f' of "{line.head}"' * bool(line.head)
        message = (
            f"{subject} is {line.format(valid_score)} in validation, but {_format_with_interval(line)} on "
            "the test file. That is more than sampling explains, so expect the test score on data like that "
            "file's. "
        )
        file = short_path(run.data.get("test") or "-")
        action = command("evaluate", run.folder, file, "--errors", "errors.csv")
        if run.is_language:
            message += "Train on text that is more like it."
            action = command("predict", run.folder, file, "--lines", "-o", "lines.csv")
        elif run.data.get("time") or run.data.get("group") or isinstance(run.data.get("valid"), str):
            message += "Look at its errors, and train on rows that are more like it."
        else:
            message += "If its rows are later, or from other sources, validate with --time or --group."
        yield Advice("test-gap", message, action)


def _check_train_overlap(run: _RunSummary) -> Iterator[Advice]:
    """Yield advice if rows that were also in the training data inflate the score."""
    for warning in run.analysis.get("warnings", []):
        # Overlapping rows that were excluded from the score also get a warning, but do no harm.
        if warning["code"] == "seen-rows" and "They flatter the" in warning["message"]:
            yield Advice("seen-rows", warning["message"], command("evaluate", run.folder, "FILE"))


def _format_with_interval(line: Headline) -> str:
    return line.format(line.value) + (f" ({line.format_interval()})" if line.interval else "")


def _check_target_leakage(run: _RunSummary) -> Iterator[Advice]:
    """Yield advice to exclude the inputs that appear to leak the target."""
    known = {run.data.get("time"), run.data.get("group"), *run.warned_columns("ordered-in-time")}
    known.update(name for details in run.heads.values() for name in details.get("series", []))
    dominant = (name for name in _find_dominant_inputs(run) if name not in run.warned_columns("repeated-ids"))
    suspects = [*run.warned_columns("target-leak"), *dominant]
    columns = [name for name in suspects if name in run.settings["inputs"] and name not in known]
    if (columns := list(dict.fromkeys(columns))) and len(columns) < len(run.settings["inputs"]):
        excluded = [*(run.data.get("exclude") or []), *columns]
        message = (
            f"The target can be all but read from {quote_all(columns)} alone. Leave out what is not known "
            "when predicting."
        )
        yield Advice("leak", message, run.retrain_command("without", {("data", "exclude"): excluded}))


def _find_dominant_inputs(run: _RunSummary) -> Iterator[str]:
    """Yield the inputs that give a nearly perfect score alone, unless an id or a lag could explain it."""
    if run.data.get("time") or run.warned_columns("ordered-in-time"):
        return
    for head, importance in run.analysis.get("importance", {}).items():
        (name, first), (_, second) = list(importance["importance"].items())[:2]
        candidates = (run.metrics.get(f"{head}/{metric}") for metric in ("roc_auc", "accuracy", "r2"))
        score = next((value for value in candidates if is_finite(value)), 0)
        settings = run.settings["inputs"][name]
        # A category that predicts a numeric target only gives each group's level, as an id does.
        is_group_effect = f"{head}/r2" in run.metrics and settings["type"] != "number"
        is_explained = "encoder" in settings or is_group_effect or is_named_like_a_lag(name)
        if not is_explained and score > 0.99 and first > 50 * max(0, second) and run.beats_baseline(head):
            yield name


def _check_split(run: _RunSummary) -> Iterator[Advice]:
    """Yield advice to split by time or by group where a random split inflates the score."""
    for code, role, symptom, purpose in (
        ("ordered-in-time", "time", "The rows are in the order of {}", "later rows"),
        ("repeated-ids", "group", "Rows share their {}", "new values of it"),
    ):
        for column in run.warned_columns(code):
            message = (
                f"{symptom.format(quote_all([column]))}, so a random split flatters a model that is meant "
                f"for {purpose}."
            )
            yield Advice(code, message, run.retrain_command(f"by-{role}", {("data", role): column}))


def _check_baseline(run: _RunSummary) -> Iterator[Advice]:
    """Yield advice for each target that does not clearly beat its baseline, or has too few rows to tell."""
    for head, line in run.main_headlines.items():
        if run.beats_baseline(head) or line.baseline is None or run.heads[head]["type"] == "text":
            continue
        rows = run.metrics[f"{head}/rows"]
        score = f"{title(line.metric)} is {_format_with_interval(line)}"
        score += f", and the baseline's is {line.format(line.baseline)}"
        is_behind = line.value != line.baseline and not line.beats_baseline(line.value)
        is_clearly_behind = is_behind and not any(map(line.beats_baseline, line.interval or []))
        if run.heads[head].get("baselines") and line.baseline_name.startswith(("the last ", "last ")):
            comparison = "worse than" if is_behind else "not clearly better than"
            remedy = "Use that baseline instead, or add" if is_behind else "Add"
            message = (
                f'This model forecasts "{head}" {comparison} {line.baseline_name}: {score}. {remedy} earlier '
                "values of the target as input columns, where they are known when predicting."
            )
            action = command("evaluate", run.folder, "FILE", "--errors", "errors.csv")
            yield Advice("baseline", message, action)
        elif rows >= FEW_ROWS or is_clearly_behind:
            comparison = "not clearly better" if line.beats_baseline(line.value) else "no better"
            message = (
                f'"{head}" is predicted {"worse" if is_clearly_behind else comparison} than by the baseline: '
                f"{score}. See that the inputs can tell it and were read rightly."
            )
            source = short_path(run.data["train"])
            yield Advice("baseline", message, command("check", source, "--target", head, "--head", "5"))
        else:
            message = f'{pluralize(rows, "row")} are too few to tell whether "{head}" is learnt: {score}.'
            yield _suggest_more_rows(run, message)


def _suggest_more_rows(run: _RunSummary, message: str) -> Advice:
    if run.data.get("folds") or run.data.get("time") or run.analysis.get("split") == "test":
        message += " Score it on more labelled rows."
        return Advice("few-rows", message, command("evaluate", run.folder, "FILE"))
    folds: dict[Key, Any] = {("data", "valid"): None, ("data", "folds"): 5}
    return Advice("few-rows", f"{message} Folds score every row.", run.retrain_command("folds", folds))


def _check_missed_classes(run: _RunSummary) -> Iterator[Advice]:
    """Yield advice to change the threshold or class weights if a class is rarely or never predicted."""
    for head, details in run.heads.items():
        settings, counts = run.settings["heads"][head], details.get("counts")
        if not counts or head in run.span_heads or settings.get("threshold") is not None:
            continue
        by_class = zip(details["classes"], counts["hits"], counts["predicted"], counts["actual"], strict=True)
        if "positive" in details:
            for label, hits, predicted, actual in by_class:
                is_missed = hits < LOW_RECALL * actual and predicted < UNDERPREDICTED * actual
                if predicted == 0 < actual:
                    yield _suggest_threshold(run, head, label, "never predicts")
                elif actual >= MIN_CLASS_ROWS and is_missed and run.beats_baseline(head):
                    yield _suggest_threshold(run, head, label, f"finds only {100 * hits / actual:.2g}% of")
            continue
        missed = [
            label for label, _, predicted, actual in by_class if not predicted and actual >= MIN_CLASS_ROWS
        ]
        if missed and not settings.get("class_weights"):
            message = (
                f"On the {scores.SPLITS[run.analysis['split']]} rows it never predicts {quote_all(missed)} "
                f'for "{head}". If rare classes matter as much as common ones, weigh them up.'
            )
            retrain = run.retrain_command("balanced", {("heads", head, "class_weights"): "balanced"})
            yield Advice("never-predicted", message, retrain)


def _suggest_threshold(run: _RunSummary, head: str, label: str, symptom: str) -> Advice:
    message = (
        f'On the {scores.SPLITS[run.analysis["split"]]} rows it {symptom} "{label}" for "{head}", since that '
        "probability is often below one half. Choose a lower threshold; the report has a table of them."
    )
    overrides = [override(("heads", head, "threshold"), "f1" if run.analysis["run"]["valid"] else 0.2)]
    if label != run.heads[head]["positive"]:
        overrides.append(override(("heads", head, "positive"), label))
    return Advice("threshold", message, command("predict", run.folder, "FILE", *overrides))


def _check_undertraining(run: _RunSummary) -> Iterator[Advice]:
    """Yield advice to train for longer if the network's loss was still falling at the end."""
    if not run.relies_on_network or not run.losses:
        return
    (steps, last), name, losses = run.losses[-1], "validation loss", run.losses
    if last > 1.01 * min(loss for _, loss in losses):
        return
    epochs = max((entry["metrics"].get("epoch") or 0 for entry in run.log), default=0)
    if epochs <= 1 and not any(0.4 * steps <= step < steps for step, _ in losses):
        # In a first pass every batch is new to the model, so its loss is as good as a held-out one.
        # The first entry is left out, since it is a mean from the untrained start.
        name, losses = "loss on new training batches", run.logged_losses("train")[1:]
    if not (candidates := [entry for entry in losses[:-1] if 0.4 * steps <= entry[0] < losses[-1][0]]):
        return
    start, earlier = min(candidates, key=lambda entry: abs(entry[0] - steps * 2 / 3))
    end, last = losses[-1]
    if earlier <= 0:
        return
    loss_drop = (earlier - last) * min(1.5, steps / 3 / (end - start))  # Scale it to a third of the run.
    is_perplexity_falling = run.is_language and loss_drop > -math.log1p(-MIN_PERPLEXITY_DROP)
    is_falling = loss_drop > MIN_LOSS_DROP * earlier or is_perplexity_falling
    if is_falling and _has_headroom(run, 0.995 if loss_drop > FAST_LOSS_DROP * earlier else 0.95):
        margin = distinguishing_margin(earlier, last, None)
        message = (
            f"It was still improving: the network's {name} fell by {1 - last / earlier:.0%}, from "
            f"{format_with_margin(earlier, margin)} at step {start:,} to {format_with_margin(last, margin)} "
            f"at step {end:,}."
        )
        train = run.settings["train"]
        unit, other = ("epochs", "steps") if train.get("epochs") else ("steps", "epochs")
        longer: dict[Key, Any] = {("train", other): None, ("train", unit): round(2 * train[unit], 2)}
        yield Advice("improving", message, train_command(run.record, run.folder, longer, "--extend"))


def _check_overfitting(run: _RunSummary) -> Iterator[Advice]:
    """Yield advice to train for less long if the validation loss was lowest early and then rose."""
    if len(run.losses) < 3 or not run.relies_on_network or not all(map(run.beats_baseline, run.heads)):
        return
    if run.span_heads:  # their loss rises with overconfidence, which calibration removes
        return
    (steps, last), (best_step, best) = run.losses[-1], min(run.losses, key=lambda entry: entry[1])
    if best_step <= steps / 2 and best > 0 and last > (1 + OVERFITTING_LOSS_RISE) * best:
        message = (
            f"It overfits: the network's validation loss was lowest at step {best_step:,}, and ended "
            f"{last / best - 1:.0%} higher. The best checkpoint was kept, but "
        )
        dropout = ("language", "model", "dropout") if run.is_language else ("trunk", "dropout")
        changes: dict[Key, Any] = {
            ("train", "epochs"): None,
            ("train", "restarts"): None,
            ("train", "steps"): max(1, round(1.5 * best_step)),
        }
        message += "a run that ends about there"
        if (rate := lookup(run.settings, dropout)) is not None:  # A pretrained language model has none.
            changes[dropout] = round(min(0.6, rate + 0.2), 2)
            message += ", with more dropout,"
        yield Advice("overfits", f"{message} often does better.", run.retrain_command("shorter", changes))


def _has_headroom(run: _RunSummary, ceiling: float) -> bool:
    """Return whether some accuracy, F1 or R² is below `ceiling`, or none is reported.

    A loss can keep falling by large fractions when hardly any errors are left.
    """
    bounded = ("accuracy", "macro_f1", "micro_f1", "r2")
    keys = [key for key in run.metrics if key.rpartition("/")[2] in bounded]
    keys += [f"{head}/f1" for head in run.span_heads if f"{head}/f1" in run.metrics]
    return not keys or any(is_finite(run.metrics[key]) and run.metrics[key] < ceiling for key in keys)


def _suggest_pretrained(run: _RunSummary) -> Iterator[Advice]:
    """Yield advice to retrain from a pretrained model where that would probably do better."""
    message = _describe_weak_language_model(run) or _describe_weak_decoder(run) or _describe_weak_encoder(run)
    if not message:
        return
    reset_sections = ("train", "language", "recipe", "evaluate", "start_from", "freeze", "blend")
    changes: dict[Key, Any] = {
        key: None
        for key in run.record.stated
        if key[0] in reset_sections
        or key[2:3] == ("encoder",)
        or (key[0] == "heads" and key[-1] in LSTM_KEYS)
    }
    yield Advice("pretrained", message, run.retrain_command("pretrained", changes | {("pretrained",): True}))


def _describe_weak_language_model(run: _RunSummary) -> str | None:
    """Return a message if a language model was trained from scratch on prose."""
    language = run.settings.get("language")
    opening = "".join(token for token, _ in run.analysis.get("surprise", []))
    is_list = " " not in opening and len(opening) < PROSE_LINE_CHARACTERS * opening.count("\n")
    # Neither a list of words nor a text with a very low perplexity is prose.
    is_prose = not is_list and (run.metrics.get("perplexity") or 0) >= PROSE_PERPLEXITY
    if not language or language["tokenizer"] == "pretrained" or not is_prose:
        return None
    return (
        "From scratch, a model learns to score text like this, but not to write it with any sense. For "
        "prose, a pretrained model does both better."
    )


def _describe_weak_decoder(run: _RunSummary) -> str | None:
    """Return a message if a text head that was trained from scratch has a low ROUGE-1."""
    for head, settings in (run.settings.get("heads") or {}).items():
        rouge_1 = run.metrics.get(f"{head}/rouge_1")
        is_from_scratch = settings["type"] == "text" and settings.get("decoder") != "pretrained"
        if is_from_scratch and is_finite(rouge_1) and rouge_1 < 0.6:
            return (
                f'"{head}" is written by a model that knows only these rows, and its ROUGE-1 is '
                f"{format_with_margin(rouge_1, None)}. For natural language, a pretrained one would probably "
                "do better."
            )
    return None


def _describe_weak_encoder(run: _RunSummary) -> str | None:
    """Return a message if an encoder trained from scratch has few rows per class and a low accuracy."""
    inputs = run.settings.get("inputs") or {}
    encoded_inputs = [name for name, settings in inputs.items() if settings.get("encoder")]
    if not encoded_inputs or any(inputs[name]["encoder"]["type"] == "pretrained" for name in encoded_inputs):
        return None
    for head in run.span_heads:
        if is_finite(f1 := run.metrics.get(f"{head}/f1")) and f1 < 0.85:
            return (
                f'"{head}" is found by a model that knows only the words of these rows, and its F1 is '
                f"{format_with_margin(f1, None)}. A pretrained encoder would probably do better on new names."
            )
    for head, details in run.heads.items():
        importance = run.analysis.get("importance", {}).get(head)
        top_input = next(iter(importance["importance"])) if importance else encoded_inputs[0]
        accuracy = run.metrics.get(f"{head}/accuracy")
        rows, classes = run.analysis.get("train_rows", math.inf), len(details.get("classes", "x"))
        has_few_rows = rows < FEW_ROWS_PER_CLASS * classes
        if top_input in encoded_inputs and is_finite(accuracy) and accuracy < 0.9 and has_few_rows:
            return (
                f"There are only {pluralize(int(rows), 'training row')} for the {classes:,} classes of "
                f'"{head}". A pretrained encoder would probably do better.'
            )
    return None


def _suggest_forecasting(run: _RunSummary) -> Iterator[Advice]:
    """Yield the forecasting command for a number that was regressed on rows that are regular series."""
    for head, details in run.heads.items():
        if horizon := details.get("horizon"):
            message = (
                f'These rows look like series of "{head}" in time. This model predicts each row from its '
                "other columns, and sees no earlier values. To forecast the steps ahead, give their number "
                "with --horizon, and each column that is known ahead with --input."
            )
            words = ["train", short_path(run.data["train"]), "--target", head, "--time", run.data["time"]]
            words += [word for name in details.get("series", []) for word in ("--series", name)]
            reading_keys = [key for key in run.record.stated if key[:2] in _READING_KEYS]
            words += [override(key, lookup(run.settings, key)) for key in reading_keys]
            words += ["--horizon", str(horizon), "--out", f"{run.folder}-forecast"]
            yield Advice("forecast", message, command(*words))
            return


def _check_forecast(run: _RunSummary) -> Iterator[Advice]:
    """Yield advice if a forecast is no better than a naive one, falls short in total, or leaks its target."""
    ((head, details),), settings = run.heads.items(), run.settings
    for column in run.warned_columns("target-leak"):
        message = f'"{column}" seems to give "{head}" away. Leave it out, unless it is really known ahead.'
        yield Advice("leak", message, run.retrain_command("without", {("data", "exclude"): [column]}))
    lines = {line.metric: line for line in scores.headlines(run.metrics, run.analysis)}
    is_mean = settings["heads"][head]["loss"] == "l2"
    if (line := lines.get("rmse" if is_mean else "mase")) and not line.beats_baseline(line.value):
        message = (
            f"The forecast is no better than {details['trivial']}: {title(line.metric)} is "
            f"{_format_with_interval(line)}, against {line.format(line.baseline or 0)}. Check the step and "
            "the seasons, and add what is known ahead with --input. Until then, that baseline is as good."
        )
        naive = "seasonal_naive" if "season" in details["trivial"] else "naive"
        yield Advice("baseline", message, run.retrain_command("naive", {("forecast", "members"): [naive]}))
    if not is_mean and (bias := lines.get("bias")) and max(bias.interval or [bias.value]) < -MAX_SHORTFALL:
        message = (
            f"The forecasts add up to {-bias.value:.0%} less than the true total, as medians of skewed "
            "values do. If totals matter, forecast the mean."
        )
        yield Advice("bias", message, run.retrain_command("mean", {("heads", head, "loss"): "l2"}))


_RULES: tuple[Callable[[_RunSummary], Iterator[Advice]], ...] = (
    _check_test_gap,
    _check_train_overlap,
    _check_target_leakage,
    _check_baseline,
    _suggest_forecasting,
    _check_split,
    _check_missed_classes,
    _check_undertraining,
    _check_overfitting,
    _suggest_pretrained,
)
