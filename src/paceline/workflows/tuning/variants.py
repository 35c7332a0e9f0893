"""From the default run and a trial's values to that trial's whole config."""

import json
from dataclasses import dataclass, field
from typing import Any

from paceline.config import loading
from paceline.config.schema import Config
from paceline.config.search import Range
from paceline.config.user_config import Key, Stated, Values
from paceline.config.validation import check_stated, validate
from paceline.errors import PacelineError
from paceline.run.family import Dataset, Family
from paceline.workflows.tuning.space import Space, default_space, require_searchable

_OF_NETWORK = ("dropout", "word_dropout", "rate", "hidden", "width", "smoothing")
"""No vocabulary or scale depends on these."""


@dataclass(frozen=True)
class Variants:
    family: Family
    dataset: Dataset
    base: Config
    _plans: dict[str, Values] = field(default_factory=dict)

    def space(self) -> Space:
        """The user's own, if there is one. Any value in it that cannot work is refused now."""
        stated = self.dataset.stated
        if not self.base.search:
            return default_space(self.base, stated)
        space: Space = {}
        for name, options in self.base.search.items():
            require_searchable(name, self.base, stated.place(("search", name)))
            self._require_valid(name, options if isinstance(options, list) else [options.low, options.high])
            if isinstance(options, Range) and self._takes(
                name, options.low + (options.high - options.low) / 3.1
            ):
                options = Range(low=float(options.low), high=float(options.high), log=options.log)
            space[name] = options
        return space

    def config(self, values: Values) -> Config:
        """A preset or a type brings defaults of its own. Any other value is laid over the planned ones."""
        kinds = {name: value for name, value in values.items() if _brings_defaults(loading.split_key(name))}
        others = self._over(Stated(), {name: value for name, value in values.items() if name not in kinds})
        return validate(Config, loading.layered(self._planned(kinds), others.values), others)

    def stated(self, before: Stated, values: Values) -> Stated:
        """What a user would have written to get it."""
        stated = self._over(before.copy(), values)
        if stated.get("inputs") and not before.get("inputs"):
            stated.set(("data", "infer_inputs"), True, "search")
        return stated

    def _planned(self, kinds: Values) -> Values:
        if not kinds:
            return self.base.plain()
        if (key := json.dumps(kinds)) not in self._plans:
            stated = self.stated(self.dataset.stated, kinds)
            plan = self.family.plan(self.family.open(stated), stated.get("preset") or self.base.preset)
            self._plans[key] = plan.config.plain() | {"data": self.base.data.plain()}
        return self._plans[key]

    def _over(self, stated: Stated, values: Values) -> Stated:
        for name, value in values.items():
            stated.set(loading.split_key(name), value, self.dataset.stated.place(("search", name)))
        check_stated(Config, stated)
        return stated

    def _require_valid(self, name: str, values: list[Any]) -> None:
        """Where another searched key chooses a type, it may be the one that this setting belongs to."""
        has_types = any(_brings_defaults(loading.split_key(other)) for other in self.base.search)
        for value in values:
            self._over(Stated(), {name: value}) if has_types else self.config({name: value})

    def _takes(self, name: str, value: float) -> bool:
        try:
            self._require_valid(name, [value])
        except PacelineError:
            return False
        return True


def shares_codecs(space: Space) -> bool:
    keys = map(loading.split_key, space)
    return all(
        key[0] in ("train", "trunk")
        or key[:2] in (("blend", "trees"), ("blend", "linear"))
        or key[-1] in _OF_NETWORK
        for key in keys
    )


def _brings_defaults(key: Key) -> bool:
    is_kind = key[0] in ("inputs", "heads") and key[-1] in ("type", "encoder", "name")
    return is_kind or key in (("preset",), ("pretrained",), ("recipe",), ("blend", "members"))
