"""The search space: the settings that a search may change, and the values that each may take."""

from collections.abc import Iterator
from typing import Any

from paceline.config.loading import split_key
from paceline.config.schema import Config
from paceline.config.search import Range
from paceline.config.user_config import Key, UserConfig, Values, flatten_settings, lookup, to_dotted_key
from paceline.errors import PacelineError
from paceline.rows.models.registry import array_members

Space = dict[str, Range | list[Any]]
"""A space maps dotted keys to their options. A range holds integers if both its ends are integers."""

RANGE_FACTOR = 4.0
"""A rate is searched from its default divided by this factor to its default multiplied by it."""
_UNSEARCHABLE = {
    "data": "which rows are scored",
    "train.seed": "which rows are scored",
    "evaluate.metric": "what the score means",
    "evaluate.goal": "what the score means",
    **{f"language.{name}": "what the score means" for name in ("tokenizer", "vocabulary", "min_count")},
    **dict.fromkeys(("machine", "log", "checkpoint", "budget", "search"), "nothing in the model"),
}


def default_space(config: Config, user_config: UserConfig) -> Space:
    """Return ranges around the defaults, which already suit the data's size. User-set keys are left out."""
    values = config.plain()
    ranges = [
        *(_iter_network_ranges(values) if "network" in config.blend.members else ()),
        *_iter_member_ranges(config),
    ]
    space = {to_dotted_key(key): options for key, options in ranges if user_config.get(*key) is None}
    if not space:
        raise PacelineError(
            "Every setting that `tune` would try is stated. Leave some out, or list others under search."
        )
    return space


def require_searchable(name: str, config: Config, place: str) -> None:
    """Raise if searching the setting `name` would make trials incomparable, or it names no known column."""
    key = split_key(name)
    effect = _UNSEARCHABLE.get(key[0]) or _UNSEARCHABLE.get(to_dotted_key(key))
    if key[0] == "heads" and key[-1] in ("type", "loss") and config.evaluate.metric.endswith("loss"):
        effect = "what the score means"
    if effect:
        raise PacelineError(
            f'{place}: "{name}" changes {effect}, so trials could not be compared. Take it out of search.'
        )
    if key[0] in ("inputs", "heads") and len(key) > 1 and key[1] not in getattr(config, key[0]):
        raise PacelineError(f'{place}: "{key[1]}" is not among the model\'s {key[0]}. Fix the name.')


def contains(options: Range | list[Any], value: Any) -> bool:
    """Return whether `value` is one of the listed options, or lies within the range."""
    if isinstance(options, list):
        return value in options
    return isinstance(value, int | float) and options.low <= value <= options.high


def _iter_network_ranges(values: Values) -> Iterator[tuple[Key, Range | list[Any]]]:
    """Yield the key and the default search range of each of the network's tunable settings."""
    train = values["train"]
    for name in ("lr", "adamw_lr"):
        if rate := train["optimizer"].get(name):
            yield ("train", "optimizer", name), _make_log_range(rate, RANGE_FACTOR)
    if decay := train["optimizer"]["weight_decay"]:
        yield ("train", "optimizer", "weight_decay"), _make_log_range(decay, RANGE_FACTOR)
    if train["epochs"] and not train["steps"]:
        yield ("train", "epochs"), _make_log_range(train["epochs"], 2)
    may_resize = not values["start_from"]
    if values["language"]:
        if values["language"]["tokenizer"] == "pretrained":
            return
        model = ("language", "model")
        yield (*model, "dropout"), _make_dropout_range(lookup(values, (*model, "dropout")))
        if may_resize:
            width = lookup(values, (*model, "hidden"))
            yield (*model, "hidden"), [max(1, 3 * width // 4), width, 3 * width // 2]
        return
    yield ("trunk", "dropout"), _make_dropout_range(values["trunk"]["dropout"])
    trunk_outputs_logits = any(head.get("layer") == "none" for head in values["heads"].values())
    if (hidden := values["trunk"]["hidden"]) and may_resize and not trunk_outputs_logits:
        yield ("trunk", "hidden"), [[max(1, round(scale * size)) for size in hidden] for scale in (0.5, 1, 2)]
    for key, value in flatten_settings(values["inputs"], ("inputs",)).items():
        if key[-1] == "dropout" and "arguments" not in key and len(values["inputs"]) <= 3:
            yield key, _make_dropout_range(value)


def _iter_member_ranges(config: Config) -> Iterator[tuple[Key, Range]]:
    """Yield the key and the default search range of each tunable setting of the ensemble's other members."""
    for member in array_members(config):
        for name, options in member.search_space(member.settings_in(config)).items():
            yield ("blend", member.name, name), options


def _make_log_range(value: float, factor: float) -> Range:
    """Return a log-scale range from `value / factor` to `value * factor`."""
    return Range(low=value / factor, high=float(value * factor), log=True)


def _make_dropout_range(value: float) -> Range:
    """Return a range of dropout rates within 0.3 of `value`, clipped to [0, 0.95]."""
    return Range(low=max(0.0, round(value - 0.3, 2)), high=min(0.95, round(value + 0.3, 2)))
