"""What to do next, from a finished run's own evidence. A sound run gets none."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from paceline.config.heads import LSTM_KEYS
from paceline.config.user_config import Key, lookup, override
from paceline.data.profile.leaks import is_named_like_a_lag
from paceline.errors import counted, quoted
from paceline.report import scores
from paceline.report.commands import command, short_path, train_command
from paceline.report.figures import is_finite, separating_reach, supported, title
from paceline.report.scores import Headline
from paceline.run.record import HeadDetails, RunRecord, leading_metric

FEW_ROWS = 200
ENOUGH_TO_EXPECT = 10
"""Held-out rows of a class, from which it should sometimes be predicted."""
LOW_RECALL = 0.2
STILL_FALLING = 0.04
"""Of the validation loss, over the last third of a run. A falling learning rate alone gives less."""
FALLING_FAST = 0.15
PERPLEXITY_FALLING = 0.1
"""The same for a language model's perplexity, since much of its loss cannot be removed."""
RISEN = 0.1
MATERIAL_GAP = 0.02
"""The least gap between validation and test that matters, for a score that ends at 1."""
MATERIAL_RISE = 0.1
"""The same for an error, as a share of it."""
PROSE_LINE_CHARACTERS = 20
PROSE_PERPLEXITY = 2.5
FEW_FOR_EACH_CLASS = 300


@dataclass(frozen=True)
class Advice:
    code: str
    message: str
    command: str


class _Evidence:
    def __init__(self, record: RunRecord, run: str) -> None:
        self.record, self.run, self.settings, self.analysis = (
            record,
            short_path(run.rstrip("/")),
            record.settings,
            record.analysis,
        )
        by_split = scores.results(record.analysis, [])
        self.by_split = by_split
        self.flat = by_split.get("test") or by_split.get("valid") or {}
        self.heads: dict[str, HeadDetails] = record.analysis.get("heads", {})
        lines = {(line.head, line.metric): line for line in scores.headlines(self.flat, record.analysis)}
        metrics = {
            head: leading_metric({m: line.value for (h, m), line in lines.items() if h == head})
            for head in self.heads
        }
        self.leading: dict[str, Headline] = {
            head: lines[head, m] for head, m in metrics.items() if (head, m) in lines
        }
        self.log = record.log()
        self.losses = self.logged_losses("valid")
        members = record.analysis["run"].get("members") or {"network": {"weights": {"": 1.0}}}
        self.rests_on_network = "network" in members and max(members["network"]["weights"].values()) >= 0.5

    def logged_losses(self, split: str) -> list[tuple[int, float]]:
        """Return the steps and the losses that the log has for a split."""
        entries = (
            (entry["step"], entry["metrics"].get("loss")) for entry in self.log if entry["split"] == split
        )
        return [(step, loss) for step, loss in entries if is_finite(loss)]

    def again(self, suffix: str, changes: dict[Key, Any]) -> str:
        return train_command(self.record, f"{self.run}-{suffix}", changes)

    def warned(self, code: str) -> list[str]:
        return [own["column"] for own in self.analysis.get("warnings", []) if own["code"] == code]

    def is_useful(self, head: str) -> bool:
        """Whether its whole interval is better than the baseline."""
        line = self.leading.get(head)
        return not line or all(map(line.beats_baseline, line.interval or [line.value]))


def advice_for(record: RunRecord, run: str) -> list[Advice]:
    """`run` is the folder as commands should name it."""
    if not record.analysis or "data" not in record.settings:
        return []
    evidence = _Evidence(record, run)
    return [item for rule in _RULES for item in rule(evidence)]


def _test_gap(seen: _Evidence) -> Iterator[Advice]:
    valid, test = seen.by_split.get("valid"), seen.by_split.get("test")
    if not (valid and test):
        return
    is_language = bool(seen.settings.get("language"))
    lines = scores.headlines(test, seen.analysis)[-1:] if is_language else seen.leading.values()
    for line in lines:
        prefix = f"{line.head}/" * bool(line.head)
        count = "tokens" if is_language else f"{prefix}rows"
        expected = valid.get(prefix + line.metric)
        if not (is_finite(expected) and line.interval and line.reach is not None and valid.get(count)):
            continue
        is_error = line.metric in ("rmse", "loss", "bits_per_byte")
        gap = line.value - expected if is_error else expected - line.value
        # Both scores vary with their sample, and the validation score more so if its sample is smaller.
        by_sampling = line.reach * math.sqrt(1 + test[count] / valid[count])
        if gap <= max(by_sampling, MATERIAL_RISE * expected if is_error else MATERIAL_GAP):
            continue
        subject = title(line.metric) + f' of "{line.head}"' * bool(line.head)
        message = (
            f"{subject} is {line.shown(expected)} in validation, but {_with_interval(line)} on the test "
            "file. That is more than sampling explains, so expect the test score on data like that file's. "
        )
        file = short_path(seen.settings["data"].get("test") or "-")
        if is_language:
            message += "Train on text that is more like it."
            yield Advice(
                "test-gap", message, command("predict", seen.run, file, "--lines", "-o", "lines.csv")
            )
            continue
        is_random = not (seen.settings["data"].get("time") or seen.settings["data"].get("group"))
        message += (
            "If its rows are later, or from other sources, validate with --time or --group."
            if is_random and not isinstance(seen.settings["data"].get("valid"), str)
            else "Look at its errors, and train on rows that are more like it."
        )
        yield Advice("test-gap", message, command("evaluate", seen.run, file, "--errors", "errors.csv"))


def _seen_rows(seen: _Evidence) -> Iterator[Advice]:
    for warning in seen.analysis.get("warnings", []):
        # Seen rows that were left out of the score get a warning too, and do no harm.
        if warning["code"] == "seen-rows" and "They flatter the" in warning["message"]:
            yield Advice("seen-rows", warning["message"], command("evaluate", seen.run, "FILE"))


def _with_interval(line: Headline) -> str:
    return line.shown(line.value) + (
        " ({} to {})".format(*map(line.shown, line.interval)) if line.interval else ""
    )


def _leaks(seen: _Evidence) -> Iterator[Advice]:
    data = seen.settings["data"]
    known = {data.get("time"), data.get("group"), *seen.warned("ordered-in-time")}
    known.update(name for details in seen.heads.values() for name in details.get("series", []))
    dominant = (name for name in _dominant_inputs(seen) if name not in seen.warned("repeated-ids"))
    suspects = [*seen.warned("target-leak"), *dominant]
    columns = [name for name in suspects if name in seen.settings["inputs"] and name not in known]
    if (columns := list(dict.fromkeys(columns))) and len(columns) < len(seen.settings["inputs"]):
        excluded = [*(seen.settings["data"].get("exclude") or []), *columns]
        message = (
            f"The target can be all but read from {quoted(columns)} alone. Leave out what is not known "
            "when predicting."
        )
        yield Advice("leak", message, seen.again("without", {("data", "exclude"): excluded}))


def _dominant_inputs(seen: _Evidence) -> Iterator[str]:
    """Yield the inputs that carry a nearly perfect score alone, where an id or a lag cannot be the reason."""
    if seen.settings["data"].get("time") or seen.warned("ordered-in-time"):
        return
    for head, measured in seen.analysis.get("importance", {}).items():
        (name, first), (_, second) = list(measured["importance"].items())[:2]
        score = next(
            (s for m in ("roc_auc", "accuracy", "r2") if is_finite(s := seen.flat.get(f"{head}/{m}"))), 0
        )
        settings = seen.settings["inputs"][name]
        # A category that tells a number gives the level of a group, as an id does.
        sets_level = f"{head}/r2" in seen.flat and settings["type"] != "number"
        is_innocent = "encoder" in settings or sets_level or is_named_like_a_lag(name)
        if not is_innocent and score > 0.99 and first > 50 * max(0, second) and seen.is_useful(head):
            yield name


def _splits(seen: _Evidence) -> Iterator[Advice]:
    for code, role, sign, purpose in (
        ("ordered-in-time", "time", "The rows are in the order of {}", "later rows"),
        ("repeated-ids", "group", "Rows share their {}", "new values of it"),
    ):
        for column in seen.warned(code):
            message = (
                f"{sign.format(quoted([column]))}, so a random split flatters a model that is meant "
                f"for {purpose}."
            )
            yield Advice(code, message, seen.again(f"by-{role}", {("data", role): column}))


def _baseline(seen: _Evidence) -> Iterator[Advice]:
    for head, line in seen.leading.items():
        if seen.is_useful(head) or line.baseline is None or seen.heads[head]["type"] == "text":
            continue
        rows = seen.flat[f"{head}/rows"]
        score = f"{title(line.metric)} is {_with_interval(line)}"
        score += f", and the baseline's is {line.shown(line.baseline)}"
        is_behind = line.value != line.baseline and not line.beats_baseline(line.value)
        is_clearly_behind = is_behind and not any(map(line.beats_baseline, line.interval or []))
        if seen.heads[head].get("baselines") and line.trivial.startswith(("the last ", "last ")):
            verdict = "worse than" if is_behind else "not clearly better than"
            remedy = "Use that baseline instead, or add" if is_behind else "Add"
            message = (
                f'This model forecasts "{head}" {verdict} {line.trivial}: {score}. {remedy} earlier values '
                "of the target as input columns, where they are known when predicting."
            )
            yield Advice("baseline", message, command("evaluate", seen.run, "FILE", "--errors", "errors.csv"))
            continue
        if rows >= FEW_ROWS or is_clearly_behind:
            verdict = "not clearly better" if line.beats_baseline(line.value) else "no better"
            message = (
                f'"{head}" is predicted {"worse" if is_clearly_behind else verdict} than by the baseline: '
                f"{score}. See that the inputs can tell it and were read rightly."
            )
            yield Advice(
                "baseline",
                message,
                command("check", short_path(seen.settings["data"]["train"]), "--target", head, "--head", "5"),
            )
            continue
        message = f'{counted(rows, "row")} are too few to tell whether "{head}" is learnt: {score}.'
        data = seen.settings["data"]
        if data.get("folds") or data.get("time") or seen.analysis.get("split") == "test":
            yield Advice(
                "few-rows",
                f"{message} Score it on more labelled rows.",
                command("evaluate", seen.run, "FILE"),
            )
        else:
            folds: dict[Key, Any] = {("data", "valid"): None, ("data", "folds"): 5}
            yield Advice("few-rows", f"{message} Folds score every row.", seen.again("folds", folds))


def _unpredicted(seen: _Evidence) -> Iterator[Advice]:
    for head, details in seen.heads.items():
        settings, counts = seen.settings["heads"][head], details.get("counts")
        if not counts or settings.get("threshold") is not None:
            continue
        by_class = list(
            zip(details["classes"], counts["hits"], counts["predicted"], counts["actual"], strict=True)
        )
        for label, hits, predicted, actual in by_class if "positive" in details else ():
            is_missed = predicted == 0 < actual or (
                actual >= ENOUGH_TO_EXPECT and hits < LOW_RECALL * actual and seen.is_useful(head)
            )
            if is_missed:
                how = (
                    f'never predicts "{label}"'
                    if not predicted
                    else f'finds only {100 * hits / actual:.2g}% of "{label}"'
                )
                message = (
                    f'On the {scores.SPLITS[seen.analysis["split"]]} rows it {how} for "{head}", since that '
                    "probability is seldom above one half. Choose a lower threshold; the report has a table "
                    "of them."
                )
                sought = [override(("heads", head, "positive"), label)] * (label != details["positive"])
                rule = override(("heads", head, "threshold"), "f1" if seen.analysis["run"]["valid"] else 0.2)
                yield Advice("threshold", message, command("predict", seen.run, "FILE", rule, *sought))
        never = [
            label for label, _, predicted, actual in by_class if not predicted and actual >= ENOUGH_TO_EXPECT
        ]
        if never and "positive" not in details and not settings.get("class_weights"):
            message = (
                f"On the {scores.SPLITS[seen.analysis['split']]} rows it never predicts {quoted(never)} for "
                f'"{head}". If rare classes matter as much as common ones, weigh them up.'
            )
            yield Advice(
                "never-predicted",
                message,
                seen.again("balanced", {("heads", head, "class_weights"): "balanced"}),
            )


def _improving(seen: _Evidence) -> Iterator[Advice]:
    if not seen.rests_on_network or not seen.losses:
        return
    (steps, last), name, losses = seen.losses[-1], "validation loss", seen.losses
    if last > 1.01 * min(loss for _, loss in losses):
        return
    epochs = max((entry["metrics"].get("epoch") or 0 for entry in seen.log), default=0)
    if epochs <= 1 and not any(0.4 * steps <= step < steps for step, _ in losses):
        # In a first pass every batch is new to the model, so its loss is as good as a held-out one.
        # The first entry is left out, since it is a mean from the untrained start.
        name, losses = "loss on new training batches", seen.logged_losses("train")[1:]
    if not (candidates := [entry for entry in losses[:-1] if 0.4 * steps <= entry[0] < losses[-1][0]]):
        return
    (start, earlier), (end, last) = (
        min(candidates, key=lambda entry: abs(entry[0] - steps * 2 / 3)),
        losses[-1],
    )
    if earlier <= 0:
        return
    fall = (earlier - last) * min(1.5, steps / 3 / (end - start))  # as over a third of the run
    is_falling = fall > STILL_FALLING * earlier or (
        bool(seen.settings.get("language")) and fall > -math.log1p(-PERPLEXITY_FALLING)
    )
    if is_falling and _has_room(seen, 0.995 if fall > FALLING_FAST * earlier else 0.95):
        reach = separating_reach(earlier, last, None)
        message = (
            f"It was still improving: the network's {name} fell by {1 - last / earlier:.0%}, from "
            f"{supported(earlier, reach)} at step {start:,} to {supported(last, reach)} at step {end:,}."
        )
        train = seen.settings["train"]
        unit, other = ("epochs", "steps") if train.get("epochs") else ("steps", "epochs")
        longer: dict[Key, Any] = {("train", other): None, ("train", unit): round(2 * train[unit], 2)}
        yield Advice("improving", message, train_command(seen.record, seen.run, longer, "--extend"))


def _overfitting(seen: _Evidence) -> Iterator[Advice]:
    if len(seen.losses) < 3 or not seen.rests_on_network or not all(map(seen.is_useful, seen.heads)):
        return
    (steps, last), (best_step, best) = seen.losses[-1], min(seen.losses, key=lambda own: own[1])
    if best_step <= steps / 2 and best > 0 and last > (1 + RISEN) * best:
        message = (
            f"It overfits: the network's validation loss was lowest at step {best_step:,}, and ended "
            f"{last / best - 1:.0%} higher. The best checkpoint was kept, but "
        )
        dropout = ("language", "model", "dropout") if seen.settings.get("language") else ("trunk", "dropout")
        changes = {
            ("train", "epochs"): None,
            ("train", "restarts"): None,
            ("train", "steps"): max(1, round(1.5 * best_step)),
        }
        more = round(min(0.6, (lookup(seen.settings, dropout) or 0) + 0.2), 2)
        # A pretrained language model has no such setting.
        guarded: dict[tuple[str, ...], float] = (
            {} if lookup(seen.settings, dropout) is None else {dropout: more}
        )
        message += (
            "a run that ends about there" + ", with more dropout," * bool(guarded) + " often does better."
        )
        yield Advice("overfits", message, seen.again("shorter", changes | guarded))


def _has_room(seen: _Evidence, ceiling: float) -> bool:
    """A loss can go on falling by large shares when hardly any mistakes are left."""
    keys = [key for key in seen.flat if key.rpartition("/")[2] in ("accuracy", "macro_f1", "micro_f1", "r2")]
    return not keys or any(is_finite(seen.flat[key]) and seen.flat[key] < ceiling for key in keys)


def _pretrained(seen: _Evidence) -> Iterator[Advice]:
    if message := _need_of_language(seen) or _need_of_writer(seen) or _need_of_encoder(seen):
        from_scratch = ("train", "language", "recipe", "evaluate", "start_from", "freeze", "blend")
        changes: dict[Key, Any] = {
            key: None
            for key in seen.record.stated
            if key[0] in from_scratch
            or key[2:3] == ("encoder",)
            or (key[0] == "heads" and key[-1] in LSTM_KEYS)
        }
        yield Advice("pretrained", message, seen.again("pretrained", changes | {("pretrained",): True}))


def _need_of_language(seen: _Evidence) -> str | None:
    language = seen.settings.get("language")
    opening = "".join(token for token, _ in seen.analysis.get("surprise", []))
    is_list = " " not in opening and len(opening) < PROSE_LINE_CHARACTERS * opening.count("\n")
    # A list of words is no prose. Nor is a text that is nearly always foreseen.
    if (
        not language
        or language["tokenizer"] == "pretrained"
        or (seen.flat.get("perplexity") or 0) < PROSE_PERPLEXITY
        or is_list
    ):
        return None
    return (
        "From scratch, a model learns to score text like this, but not to write it with any sense. For "
        "prose, a pretrained model does both better."
    )


def _need_of_writer(seen: _Evidence) -> str | None:
    for head, own in (seen.settings.get("heads") or {}).items():
        overlap = seen.flat.get(f"{head}/rouge_1")
        if (
            own["type"] == "text"
            and own.get("decoder") != "pretrained"
            and is_finite(overlap)
            and overlap < 0.6
        ):
            return (
                f'"{head}" is written by a model that knows only these rows, and its ROUGE-1 is '
                f"{supported(overlap, None)}. For natural language, a pretrained one would probably "
                "do better."
            )
    return None


def _need_of_encoder(seen: _Evidence) -> str | None:
    inputs = seen.settings.get("inputs") or {}
    read = [name for name, own in inputs.items() if own.get("encoder")]
    if not read or any(inputs[name]["encoder"]["type"] == "pretrained" for name in read):
        return None
    for head, details in seen.heads.items():
        measured = seen.analysis.get("importance", {}).get(head)
        leading = next(iter(measured["importance"])) if measured else read[0]
        accuracy = seen.flat.get(f"{head}/accuracy")
        rows, classes = seen.analysis.get("train_rows", math.inf), len(details.get("classes", "x"))
        if leading in read and is_finite(accuracy) and accuracy < 0.9 and rows < FEW_FOR_EACH_CLASS * classes:
            return (
                f"There are only {counted(int(rows), 'training row')} for the {classes:,} classes of "
                f'"{head}". A pretrained encoder would probably do better.'
            )
    return None


_RULES: tuple[Callable[[_Evidence], Iterator[Advice]], ...] = (
    _test_gap,
    _seen_rows,
    _leaks,
    _baseline,
    _splits,
    _unpredicted,
    _improving,
    _overfitting,
    _pretrained,
)
