"""The construction of each trial's full config from the default run's config and the trial's values."""

import json
from dataclasses import dataclass, field
from typing import Any

from paceline.config import loading
from paceline.config.schema import Config
from paceline.config.search import Range
from paceline.config.user_config import Key, UserConfig, Values
from paceline.config.validation import check_user_config, validate
from paceline.errors import PacelineError
from paceline.run.family import Dataset, Family
from paceline.workflows.tuning.space import Space, default_space, require_searchable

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
            if isinstance(options, Range) and self._accepts(
                name, options.low + (options.high - options.low) / 3.1
            ):
                options = Range(low=float(options.low), high=float(options.high), log=options.log)
            space[name] = options
        return space

    def config(self, values: Values) -> Config:
        """Return a trial's full config. A preset or type brings new defaults; other values override them."""
        choices = {name: value for name, value in values.items() if _brings_defaults(loading.split_key(name))}
        others = self._apply_values(
            UserConfig(), {name: value for name, value in values.items() if name not in choices}
        )
        return validate(
            Config, loading.merge_over_defaults(self._plan_settings(choices), others.values), others
        )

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

    def _accepts(self, name: str, value: float) -> bool:
        """Return whether `value` is valid for the setting `name`."""
        try:
            self._require_valid(name, [value])
        except PacelineError:
            return False
        return True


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
