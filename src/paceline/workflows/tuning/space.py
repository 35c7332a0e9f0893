"""The search space, and the config that a trial gets from its values and the default run's config."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from paceline.config import loading
from paceline.config.schema import Config
from paceline.config.search import Range
from paceline.config.user_config import Key, UserConfig, Values, flatten_settings, lookup, to_dotted_key
from paceline.config.validation import check_user_config, validate
from paceline.errors import PacelineError
from paceline.rows.models.registry import array_members
from paceline.run.family import Dataset, Family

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
_NETWORK_ONLY_KEYS = ("dropout", "word_dropout", "rate", "hidden", "width", "smoothing")
"""No fitted vocabulary or scaler depends on these settings."""


@dataclass(frozen=True)
class TrialConfigs:
    """A builder of the search space, and of the trials' configs as variations of the config `base`."""

    family: Family
    dataset: Dataset
    base: Config
    _plans: dict[str, Values] = field(default_factory=dict)

    def space(self) -> Space:
        """Return the user's search space, or else the default one. Invalid values are refused up front."""
        user_config = self.dataset.user_config
        if not self.base.search:
            return default_space(self.base, user_config)
        space: Space = {}
        for name, options in self.base.search.items():
            require_searchable(name, self.base, user_config.place(("search", name)))
            self._require_valid(name, options if isinstance(options, list) else [options.low, options.high])
            if isinstance(options, Range):
                with contextlib.suppress(PacelineError):  # If a fraction is refused, the ends stay integers.
                    self._require_valid(name, [options.low + (options.high - options.low) / 3.1])
                    options = Range(low=float(options.low), high=float(options.high), log=options.log)
            space[name] = options
        return space

    def config(self, values: Values) -> Config:
        """Return a trial's full config. A preset or type brings new defaults; other values override them."""
        choices = {name: value for name, value in values.items() if _brings_defaults(loading.split_key(name))}
        remaining = {name: value for name, value in values.items() if name not in choices}
        others = self._apply_values(UserConfig(), remaining)
        settings = loading.merge_over_defaults(self._plan_settings(choices), others.values)
        return validate(Config, settings, others)

    def user_config(self, original: UserConfig, values: Values) -> UserConfig:
        """Return a copy of the user's config with `values` set, as if the user had written them."""
        user_config = self._apply_values(original.copy(), values)
        if user_config.get("inputs") and not original.get("inputs"):
            user_config.set(("data", "infer_inputs"), True, "search")
        return user_config

    def _plan_settings(self, choices: Values) -> Values:
        """Return the full settings, with the defaults that the given presets and types bring (cached)."""
        if not choices:
            return self.base.plain()
        if (key := json.dumps(choices)) not in self._plans:
            user_config = self.user_config(self.dataset.user_config, choices)
            plan = self.family.plan(
                self.family.open(user_config), user_config.get("preset") or self.base.preset
            )
            self._plans[key] = plan.config.plain() | {"data": self.base.data.plain()}
        return self._plans[key]

    def _apply_values(self, user_config: UserConfig, values: Values) -> UserConfig:
        """Set `values` in `user_config` in place, check the result and return it."""
        for name, value in values.items():
            user_config.set(loading.split_key(name), value, self.dataset.user_config.place(("search", name)))
        check_user_config(Config, user_config)
        return user_config

    def _require_valid(self, name: str, values: list[Any]) -> None:
        """Raise if any of `values` is invalid for the setting `name`.

        If another searched key chooses a type, the setting may belong to that type, so the check is looser.
        """
        has_types = any(_brings_defaults(loading.split_key(other)) for other in self.base.search)
        for value in values:
            self._apply_values(UserConfig(), {name: value}) if has_types else self.config({name: value})


def shares_codecs(space: Space) -> bool:
    """Return whether no searched setting affects preprocessing, so that trials can share fitted codecs."""
    keys = map(loading.split_key, space)
    return all(
        key[0] in ("train", "trunk") or (key[0] == "blend" and len(key) > 2) or key[-1] in _NETWORK_ONLY_KEYS
        for key in keys
    )


def _brings_defaults(key: Key) -> bool:
    """Return whether changing this setting, such as a preset or a type, changes other settings' defaults."""
    is_kind = key[0] in ("inputs", "heads") and key[-1] in ("type", "encoder", "name")
    return is_kind or key in (("preset",), ("pretrained",), ("recipe",), ("blend", "members"))


def default_space(config: Config, user_config: UserConfig) -> Space:
    """Return ranges around the defaults, which already suit the data's size. User-set keys are left out."""
    ranges = [*_iter_network_ranges(config.plain())] if "network" in config.blend.members else []
    for member in array_members(config):
        searched = member.search_space(member.settings_in(config))
        ranges += [(("blend", member.name, name), options) for name, options in searched.items()]
    space = {to_dotted_key(key): options for key, options in ranges if user_config.get(*key) is None}
    if not space:
        raise PacelineError(
            "Every setting that `tune` would try is stated. Leave some out, or list others under search."
        )
    return space


def require_searchable(name: str, config: Config, place: str) -> None:
    """Raise if searching the setting `name` would make trials incomparable, or it names no known column."""
    key = loading.split_key(name)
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


def _make_log_range(value: float, factor: float) -> Range:
    return Range(low=value / factor, high=float(value * factor), log=True)


def _make_dropout_range(value: float) -> Range:
    """Return a range of dropout rates within 0.3 of `value`, clipped to [0, 0.95]."""
    return Range(low=max(0.0, round(value - 0.3, 2)), high=min(0.95, round(value + 0.3, 2)))
