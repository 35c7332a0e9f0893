"""A forecast's files, and the defaults that are found from them: the step, the seasons and the loss."""

import functools
from dataclasses import replace

import numpy as np

from paceline.config import loading
from paceline.config.data import Data
from paceline.config.forecast import ForecastSettings
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig, Values, flatten_settings, lookup, to_dotted_key
from paceline.config.validation import validate
from paceline.data.cells.hashing import hash_rows
from paceline.data.profile.finding import Finding
from paceline.errors import PacelineError, pluralize, quote_all
from paceline.forecast.backtests import count_backtests, require_history
from paceline.forecast.history import History, nanmean
from paceline.forecast.panel import Panel
from paceline.forecast.reading import DatedRows, SeriesReader
from paceline.forecast.steps import Step, find_step
from paceline.rows.data.dataset import open_dataset, require_columns
from paceline.run.family import Plan

_LOCAL = ["naive", "seasonal_naive", "average", "ets", "theta", "mstl"]
_SEASONS_NEEDED = {"seasonal_naive": 1, "mstl": 2}
PRESETS: dict[str, Values] = {
    "fast": {"members": [*_LOCAL, "linear"], "effort": 0.15},
    "balanced": {"members": [*_LOCAL, "linear", "network", "trees"], "effort": 1.0},
    "best": {"members": [*_LOCAL, "linear", "network", "trees"], "effort": 4.0},
}
SAMPLE_ROWS = 500_000
MIN_OUTLIER_VALUES = 30
MIN_DESCRIBED_SERIES = 8
"""With fewer series, a column that describes them could only name them."""
_READ_KEYS = ("train", "test", "time", "exclude", "infer_inputs", "read", "missing", "max_bad_rows")
_USED_KEYS = {("train", "seed"), ("data", "merge_labels"), *(("data", key) for key in _READ_KEYS)}
USED_SECTIONS = ("forecast", "inputs", "heads", "preset", "budget", "log", "machine")


class ForecastDataset:
    """The open tables of a forecast. They are read once, when they are first needed."""

    def __init__(self, user_config: UserConfig) -> None:
        _refuse_other_settings(user_config)
        self.files = open_dataset(user_config)
        self.user_config, self.data = self.files.user_config, self.files.data
        table = self.files.tables["train"]
        self.target, self.inputs = self.files.targets[0], list(self.user_config.get("inputs") or {})
        for key in ("series", "static"):
            if names := self.user_config.get("forecast", key):
                places = dict.fromkeys(names, self.user_config.place(("forecast", key)))
                self.user_config.values["forecast"][key] = list(require_columns(table, places).values())
        self.settings = validate(ForecastSettings, self.user_config.get("forecast"), self.user_config)
        self._named = [self.target, str(self.data.time), *self.settings.series, *self.inputs]
        if twice := [name for name in self._named if self._named.count(name) > 1]:
            raise PacelineError(
                f'{table.name}: column "{twice[0]}" is given two of the roles of target, time, series and '
                "input. Give it one."
            )
        self._rows: dict[tuple[str, ...], tuple[SeriesReader, DatedRows, DatedRows | None]] = {}
        self._panels: dict[str, Panel] = {}

    def contents(self, config: Config) -> dict[str, str]:
        return {f"data.{split}": table.fingerprint(self._named) for split, table in self.files.tables.items()}

    def encodings(self) -> dict[str, str]:
        return self.files.encodings()

    def read(self, static: list[str]) -> tuple[SeriesReader, DatedRows, DatedRows | None]:
        """Return the reader, the training rows and any test rows."""
        if (key := tuple(static)) not in self._rows:
            stated = {name: self.user_config.get("inputs", name, "type") for name in self.inputs}
            formats = {
                name: {"type": kind} for name, kind in (stated | {self.target: "number"}).items() if kind
            }
            reader = SeriesReader(self.data, self.target, self.settings.series, self.inputs, static, formats)
            rows, test = reader.read(self.files.tables["train"]), self.files.tables.get("test")
            self._rows[key] = reader, rows, reader.read(test, is_history=False) if test else None
        return self._rows[key]

    def panel(self, settings: ForecastSettings, is_mean: bool = False) -> Panel:
        """Return the series as these settings lay them out."""
        if (
            key := repr([settings.static, Step.parse(settings.step or ""), settings.gaps])
        ) not in self._panels:
            self._panels = {key: Panel(*self.read(settings.static or []), settings, is_mean)}
        panel = self._panels[key]
        panel.history = replace(panel.history, seasons=sorted(settings.seasons or []), is_mean=is_mean)
        return panel

    @functools.cached_property
    def other_columns(self) -> tuple[list[str], list[str]]:
        """The columns without a role that are constant in each series, and those that vary in time."""
        table, keys = self.files.tables["train"], self.settings.series
        others = [name for name in table.columns if name not in (*self._named, *self.data.exclude)]
        series, pairs = np.empty(0, np.uint64), dict.fromkeys(others if keys else (), np.empty(0, np.uint64))
        for chunk in table.chunks() if pairs else ():
            hashes = hash_rows([chunk.column(name) for name in keys])
            series = np.union1d(series, hashes)
            pairs = {
                name: np.union1d(seen, hashes + hash_rows([chunk.column(name)]))
                for name, seen in pairs.items()
            }
            if not (pairs := {name: seen for name, seen in pairs.items() if len(seen) <= len(series)}):
                break
        varying = [name for name in others if name not in pairs]
        return list(pairs) * (len(series) >= MIN_DESCRIBED_SERIES), varying

    def findings(self, config: Config) -> list[Finding]:
        """Return what may be wrong with the data as these settings read it."""
        assert config.forecast
        panel, found = self.panel(config.forecast, is_mean(config)), []
        rows, lengths = self.read(config.forecast.static or [])[1], panel.history.lengths
        if config.forecast.gaps == "missing" and (share := panel.absent_rows / lengths.sum()) > 0.4:
            sparsest = int((np.bincount(panel.numbers[rows.series]) / lengths).argmin())
            first, last = (panel.format_position(sparsest, at) for at in (0, lengths[sparsest] - 1))
            message = (
                f"The dates are sparse or irregular: {share:.0%} of the steps of {panel.step} have no row, "
                f"and {panel.subject(sparsest)} runs from {first} to {last}. Fix any stray date. If the gaps "
                "stand for zero, set forecast.gaps=zero. Otherwise set a longer forecast.step, with "
                "forecast.combine=sum or mean."
            )
            found.append(Finding("many-gaps", self.data.time, message))
        sizes, starts = np.abs(np.nan_to_num(panel.history.values)), panel.history.offsets
        is_spiked = 2 * np.maximum.reduceat(sizes, starts) > np.add.reduceat(sizes, starts)
        is_long = np.add.reduceat(sizes > 0, starts, dtype=np.int32) >= MIN_OUTLIER_VALUES
        if len(spiked := np.flatnonzero(is_spiked & is_long)):
            at = int(np.split(sizes, starts[1:])[spiked[0]].argmax())
            message = (
                f"In {panel.subject(spiked[0])}, the value at {panel.format_position(spiked[0], at)} is more "
                f"than all the others together ({pluralize(len(spiked), 'such series', 'such series')}). It "
                "sways the forecast, so if it is a mistake, correct it or leave the cell empty."
            )
            found.append(Finding("outlier", self.target, message))
        is_zero = rows.values == 0
        for name, column in rows.inputs.items():
            differs = (((column == 0) | np.isnan(column)) != is_zero) & ~np.isnan(rows.values)
            if is_zero.sum() >= 10 and differs.sum() < 0.05 * is_zero.sum():
                message = (
                    f'"{name}" is zero or empty just where "{self.target}" is zero, as a realised price is. '
                    "Unless that is known ahead, it gives the target away and flatters the backtests: leave "
                    "it out."
                )
                found.append(Finding("target-leak", name, message))
        return found

    def warnings(self, config: Config) -> list[str]:
        return [finding.message for finding in self.findings(config)]


def is_mean(config: Config) -> bool:
    """Return whether a config forecasts the mean, and not the median."""
    return getattr(next(iter(config.heads.values())), "loss", None) == "l2"


def _refuse_other_settings(user_config: UserConfig) -> None:
    """Raise an error if something that a forecast needs is absent, or something that it cannot use is set."""
    needs = {
        ("forecast", "horizon"): "the number of steps. Add --horizon N",
        ("data", "time"): "its column of dates. Add --time COLUMN",
    }
    for needed, need in needs.items():
        if not user_config.get(*needed):
            raise PacelineError(f"{user_config.place(('forecast',))}: a forecast needs {need}.")
    if len(heads := user_config.get("heads") or {}) > 1:
        raise PacelineError(
            f"A forecast has one target, and this has {quote_all(heads)}. Train a run for each."
        )
    defaults = Config(data=Data(train="")).plain()
    allowed = {"type": ("number", "category"), "loss": ("l1", "l2")}
    for key, value in flatten_settings(user_config.values).items():
        is_used = key[0] in (*USED_SECTIONS, "checkpoint") or key[:2] in _USED_KEYS
        if key[0] in ("inputs", "heads") and key[-1] in allowed and len(key) == 3:
            is_used = value in allowed[key[-1]] and (key[0], value) != ("heads", "category")
        if (not is_used or key == ("machine", "processes")) and value not in ({}, lookup(defaults, key)):
            raise PacelineError(
                f'{user_config.place(key)}: a forecast cannot use this "{to_dotted_key(key)}". It predicts a '
                "number from numbers and categories, is validated by backtests, and has its settings under "
                "forecast. Leave this one out."
            )


def plan(dataset: ForecastDataset, preset: str) -> Plan:
    """Choose every setting that the user left out, and describe each choice with its key."""
    stated, target = dataset.settings, dataset.target
    constant = dataset.other_columns[0]
    static = constant + stated.series * (len(stated.series) > 1) if stated.static is None else stated.static
    reader, rows, _ = dataset.read(static)
    sample = rows.only((rows.series % (1 + len(rows.times) // SAMPLE_ROWS) == 0) & ~np.isnan(rows.values))
    sample = sample.only(np.lexsort((sample.times, sample.series)))
    is_date = reader.formats[reader.time]["kind"] != "number"
    step = Step.parse(stated.step) if stated.step else find_step(sample.times, sample.series, is_date)
    if step is None:
        raise PacelineError(
            f'{rows.name}: no series has two different values of "{reader.time}", so there is no history. '
            "Check --time and --series."
        )
    if is_date == (step.unit == "number"):
        example = "day or month" if is_date else '"1 unit"'
        raise PacelineError(
            f'forecast.step: "{step}" does not suit column "{reader.time}". Give one such as {example}.'
        )
    gaps = stated.gaps or _guess_gaps(sample, step, stated.combine == "sum")
    settings = stated.model_copy(update={"step": str(step), "gaps": gaps, "static": static})
    panel = dataset.panel(settings)
    history, count = panel.history, len(panel.hashes)
    require_history(panel)
    seasons = _find_seasons(history) if stated.seasons is None else stated.seasons
    sampled = np.arange(0, count, 1 + count // 5_000)
    recent = history.past(sampled, history.lengths[sampled], 100)
    is_intermittent = np.mean(nanmean((recent == 0) + 0 * recent) > 0.5) > 1 / 3
    loss = dataset.user_config.get("heads", target, "loss") or ("l2" if is_intermittent else "l1")
    found = {"step": str(step), "gaps": gaps, "static": static, "seasons": seasons}
    found["members"] = [m for m in PRESETS[preset]["members"] if _SEASONS_NEEDED.get(m, 0) <= len(seasons)]
    defaults = {
        "preset": preset,
        "heads": {target: {"type": "number", "loss": loss}},
        "inputs": {name: {"type": reader.formats[name]["type"]} for name in dataset.inputs},
        "forecast": PRESETS[preset] | found | {"backtests": count_backtests(history)},
    }
    user_config = dataset.user_config.copy()
    user_config.values["forecast"] = {k: v for k, v in user_config.get("forecast").items() if v is not None}
    config = loading.resolve(defaults, user_config)
    return Plan(config, _describe_choices(dataset, config, panel))


def _describe_choices(dataset: ForecastDataset, config: Config, panel: Panel) -> list[str]:
    assert config.forecast
    history, settings, target = panel.history, config.forecast, dataset.target
    count, seasons, gaps, static = len(panel.hashes), settings.seasons or [], settings.gaps, settings.static
    lengths = " to ".join(f"{n:,}" for n in dict.fromkeys([history.lengths.min(), history.lengths.max()]))
    season_text = f"{'Seasons' if seasons[1:] else 'A season'} of {' and '.join(map(str, seasons))} steps"
    season_text = season_text if seasons else "No season"
    choices = [
        f"{panel.name}: {pluralize(count, 'series', 'series')} of {lengths} steps.",
        f"The step is {panel.step} (forecast.step). {season_text} (forecast.seasons).",
        f'Forecasting the {"mean" if is_mean(config) else "median"} of "{target}" for '
        f"{pluralize(settings.horizon, 'step')} ({to_dotted_key(('heads', target, 'loss'))}).",
    ]
    if panel.absent_rows:
        reading = "zero, up to the file's last date" if gaps == "zero" else "missing, and not as zero"
        absent = pluralize(panel.absent_rows, "absent row")
        choices.append(f"The gaps, {absent}, are read as {reading} (forecast.gaps={gaps}).")
    if dataset.inputs:
        choices.append(f"Known ahead: {quote_all(dataset.inputs, 20)} (inputs).")
    if static:
        choices.append(f"Describing each series: {quote_all(static, 20)} (forecast.static).")
    if varying := dataset.other_columns[1]:
        choices.append(
            f"Not used, since their future is unknown: {quote_all(varying)}. If it is known, add --input."
        )
    choices.append(
        f"Weighting {', '.join(settings.members or ())} on "
        f"{pluralize(settings.backtests or 0, 'backtest')} (forecast.members, forecast.backtests)."
    )
    return choices


def _guess_gaps(rows: DatedRows, step: Step, is_summed: bool) -> str:
    """Return "zero" for transactions, or if there are no zeros and most gaps are in series close to zero."""
    is_pair, moves = np.diff(rows.series) == 0, np.abs(np.diff(rows.values))
    absent = (distances := np.diff(step.to_ticks(rows.times)) // step.length - 1).clip(0) * is_pair
    if is_summed and (is_pair & (distances < 0)).sum() > 0.1 * is_pair.sum():
        return "zero"
    if not absent.any() or (rows.values == 0).any() or (rows.values < 0).mean() > 0.05:
        return "missing"
    series, lowest = rows.series[:-1], np.full(rows.series.max() + 1, np.inf)
    usual_moves = np.bincount(series, moves * is_pair) / np.bincount(series, is_pair).clip(1)
    np.minimum.at(lowest, rows.series, rows.values)
    # The lowest value of a series that seldom sells is one item, and recurs.
    is_lowest = rows.values[:-1] == lowest[series]
    recurs = np.bincount(series, is_lowest) > 0.3 * np.bincount(series)
    is_near_zero = (lowest[series] <= usual_moves[series]) | recurs[series]
    return "zero" if np.average(is_near_zero, weights=absent) > 0.7 else "missing"


def _find_seasons(history: History) -> list[int]:
    """Return the calendar's seasons that the series cover, or else the one that their changes repeat at."""
    length = np.quantile(history.lengths, 0.75)
    if history.step.unit != "number":
        return [season for season in history.step.seasons() if length >= 1.2 * season + 4]
    series = np.arange(min(len(history.lengths), 1_000))
    changes = np.diff(history.past(series, history.lengths[series], 500))
    changes -= nanmean(changes)[:, None]
    variances = nanmean(changes**2) + 1e-100

    def correlate(lag: int) -> float:
        return float(np.mean(nanmean(changes[:, lag:] * changes[:, :-lag]) / variances))

    # Steady growth correlates at every lag, and a few values do so by chance.
    least = max(0.3, 2.5 / (np.isfinite(changes).sum() + 1) ** 0.5)
    seasons = [s for s in (4, 7, 12, 24, 52) if length >= 3 * s and correlate(s) > correlate(s // 2) + 0.1]
    best = max(map(correlate, seasons), default=0)
    return [season for season in seasons if correlate(season) > max(least, 0.85 * best)][:1]
