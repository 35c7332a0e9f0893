"""Training a forecast: backtesting the members, weighting them, and refitting them on all the data."""

import contextlib
import hashlib
import time
from collections import defaultdict
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import safetensors.numpy

from paceline import notices
from paceline.config.schema import Config
from paceline.config.user_config import Values
from paceline.data.write import open_writer
from paceline.engine.state import Progress
from paceline.errors import PacelineError, quote_all
from paceline.forecast import scores, trees
from paceline.forecast.backtests import DEFAULT_LEVEL, Backtests, Cases
from paceline.forecast.dataset import ForecastDataset, is_mean
from paceline.forecast.effects import fit_prior
from paceline.forecast.ensemble import GLOBAL_MEMBERS, Forecast, Forecaster
from paceline.forecast.history import History
from paceline.forecast.local import LOCAL_MEMBERS, forecast_locally
from paceline.forecast.panel import Panel
from paceline.forecast.pipeline import ARRAYS, ForecastPipeline, to_saved_model
from paceline.forecast.windows import FitSettings, draw_examples
from paceline.rows.columns.features import Tensors
from paceline.rows.ensemble.process import FitResult, MemberProcess
from paceline.rows.ensemble.store import MemberStore
from paceline.rows.models.base import FitJob
from paceline.run.folder import FORECAST, SEEN_ROWS, Result
from paceline.run.record import Analysis, Plot, flat_scores
from paceline.run.session import FitRecord, Outcome, Scores, Session

BACKTEST_EFFORT = 0.4
"""The backtests only rank the members and size their errors, so their fits get this share of the effort."""
TRIAL_EFFORT, LEAST_EFFORT, MOST_EFFORT = 0.1, 0.05, 4.0
PLOTTED_SERIES = 3


class _Fitter(contextlib.ExitStack):
    """Fits global members, or finds them in the run's folder. A child process fits the trees meanwhile."""

    def __init__(self, session: Session, target: str, names: list[str]) -> None:
        super().__init__()
        self._target, self._store = target, self.enter_context(MemberStore(session.lock))
        member: Any = trees.MEMBER
        process = MemberProcess([member], session.opened.settings) if member.name in names else None
        self._process, self.seconds = process and self.enter_context(process), defaultdict[str, float](float)

    def fit(
        self, history: History, names: list[str], settings: FitSettings, detail: str
    ) -> dict[str, Tensors]:
        """Return the tensors of each member that could be fitted. A local member has none."""
        drawn = draw_examples(history, settings) if GLOBAL_MEMBERS.keys() & names else None
        results: dict[str, FitResult] = {}

        def keep(location: str, _: int, result: FitResult) -> None:
            results[result.member] = result
            self._store.keep(location, result)

        for name, member in GLOBAL_MEMBERS.items():
            if drawn and name in names:
                started, examples = time.perf_counter(), member.examples(*drawn, settings)
                jobs = [FitJob(name, self._target, settings, examples, detail)]  # type: ignore[arg-type]
                (location,) = self._store.locate(jobs)
                if stored := self._store.find(jobs[0], location):
                    results[name] = stored
                elif self._process and member is trees.MEMBER:
                    self._process.begin(jobs, partial(keep, location))
                else:
                    tensors = member.fit(examples, settings, None)
                    keep(location, 0, FitResult(name, self._target, tensors, time.perf_counter() - started))
        if self._process:
            self._process.results(None)
        self._store.wait()
        for name, result in results.items():
            self.seconds[name] += result.seconds
        tensors_by_name: dict[str, Tensors] = {name: {} for name in LOCAL_MEMBERS}
        tensors_by_name |= {name: result.tensors for name, result in results.items()}
        return {name: tensors_by_name[name] for name in names if name in tensors_by_name} or {"naive": {}}


def fit(dataset: ForecastDataset, config: Config, session: Session) -> Result:
    """Train or resume the run, and leave its model, its report and the forecast of the next steps."""
    assert config.forecast
    if session.ranks.count > 1:
        raise PacelineError("A forecast trains in one process. Start it without a launcher such as torchrun.")
    settings, target, panel = config.forecast, dataset.target, dataset.panel(config.forecast, is_mean(config))
    history, names = panel.history, list[str](dict.fromkeys(settings.members or ()))
    full = FitSettings(effort=settings.effort, seed=config.train.seed, is_mean=history.is_mean)
    session.begin(session.opened.identity)
    session.records.rewrite(b"")
    seconds = {"preparation": session.elapsed_seconds}
    with _Fitter(session, target, names) as fitter:
        backtests = Backtests(history, settings.backtests or 1)
        forecaster = Forecaster(history, backtests.cuts, fit_prior(history.before(backtests.cuts)))
        lighter = full.model_copy(update={"effort": BACKTEST_EFFORT * settings.effort})
        fitted = fitter.fit(forecaster.history.before(backtests.cuts), names, lighter, ", to backtest")
        members = forecaster.run(fitted, backtests.cases.series, backtests.cases.origins)
        running_seconds, combination = forecaster.seconds, backtests.combine(members)
        scored, replayed = backtests.replay(members)
        seconds["backtests"] = session.elapsed_seconds - sum(seconds.values())
        forecaster = Forecaster(history, history.lengths, prior := fit_prior(history))
        fitted = fitter.fit(forecaster.history, list(combination.weights), full, "")
        seconds["fitting on all the data"] = session.elapsed_seconds - sum(seconds.values())
    formats = dataset.read(settings.static or [])[0].formats
    model = to_saved_model(config, formats, fitted, prior, combination)
    forecast, cases = _write_forecast(ForecastPipeline(model), panel, session), backtests.cases.only(scored)
    summaries = {
        name: {
            "weights": {target: round(combination.weights.get(name, 0.0), 4)},
            "valid": scores.evaluation_of(target, cases, values[scored]),
            "seconds": fitter.seconds[name] + running_seconds[name],
        }
        for name, values in zip(members.names, members.values, strict=True)
    }
    outcome = _conclude(dataset, config, panel, forecast, (cases, replayed))
    record = FitRecord(hashlib.sha256(model.files[ARRAYS]).hexdigest(), Progress([0], seconds=seconds))
    return session.finish(model, replace(outcome, fitted=model.fitted, members=summaries), record)


def _conclude(
    dataset: ForecastDataset, config: Config, panel: Panel, forecast: Forecast, past: tuple[Cases, Forecast]
) -> Outcome:
    """Score the backtests in `past` and any test file, and say how they are analysed for the report."""
    history, target, splits = panel.history, dataset.target, {"valid": past}
    if config.data.test:
        if len((test := Cases.at(history, history.lengths, history.lengths + history.horizon)).series):
            splits["test"] = test, forecast.only(test.series)
        else:
            notices.warn(
                "The test file has no value in the steps after the training file, so it is not scored."
            )
    results = {split: scores.evaluation_of(target, *pair) for split, pair in splits.items()}

    def analyse() -> Analysis:
        details = {split: scores.analyse(panel, *pair) for split, pair in splits.items()}
        last = details[split := [*details][-1]]
        last["plots"] = _plot(panel, forecast, past, last["worst_series"])
        headlines: Any = {key: details["valid"][key] for key in ("intervals", "baseline", "trivial")}
        return {
            "warnings": [asdict(finding) for finding in dataset.findings(config)],
            "split": split,
            "content": dataset.contents(config)["data.test" if split == "test" else "data.train"],
            "heads": {target: last},
            "valid": {"heads": {target: headlines}},
        }

    by_split = {split: Scores(result, flat_scores(result)) for split, result in results.items()}
    seen = safetensors.numpy.save({"series": panel.hashes, "ends": history.end_ticks})
    return Outcome({}, by_split["valid"], by_split.get("test"), analyse, run_files={SEEN_ROWS: seen})


def _write_forecast(pipeline: ForecastPipeline, panel: Panel, session: Session) -> Forecast:
    """Forecast the steps after the training file, and write them to the run's folder."""
    history = panel.history
    if unplanned := panel.find_unplanned():
        notices.warn(
            f"No row gives {quote_all(pipeline.config.inputs)} for {unplanned}, so {FORECAST} takes the "
            "usual values there. To forecast with the planned ones, run `paceline forecast` with --future."
        )
    forecast = pipeline.run(history, np.arange(len(history.lengths)), history.lengths, DEFAULT_LEVEL)
    session.lock.confirm()
    with open_writer(session.folder.path(FORECAST)) as writer:
        for table in pipeline.to_tables(panel, forecast, True):
            writer.write(table)
    return forecast


def _plot(panel: Panel, forecast: Forecast, past: tuple[Cases, Forecast], worst: list[Values]) -> list[Plot]:
    """Return plots of the total of the series that run to the end, of the largest series and of the worst."""
    history = panel.history
    ends, filled = history.end_ticks, history.filled()
    current = np.flatnonzero(ends == np.sort(ends)[len(ends) // 2])
    largest = np.argsort(-np.abs(forecast.values).sum(1), kind="stable")[:PLOTTED_SERIES].tolist()
    chosen = dict.fromkeys([*largest, *(entry["index"] for entry in worst[:PLOTTED_SERIES])])
    singles = [np.array([series]) for series in chosen][: 2 * PLOTTED_SERIES - 1]
    groups = [current] * (len(current) > 1) + singles
    return [scores.plot_series(panel, filled, series, forecast, past) for series in groups]


def settings_within(dataset: ForecastDataset, config: Config, seconds: float) -> Values:
    """Return the effort that fits a time, from a small trial. With too little, only quick members stay."""
    assert config.forecast
    settings, history = config.forecast, dataset.panel(config.forecast, is_mean(config)).history.filled()
    started, series = time.perf_counter(), np.arange(min(len(history.lengths), 300))
    forecast_locally("ets", history, series, history.lengths[series])
    cases = len(history.lengths) * ((settings.backtests or 1) + 1)
    # Running every member and scoring takes about three times as long as ETS alone.
    seconds -= 3 * (time.perf_counter() - started) * cases / max(len(series), 100)
    started, trial = time.perf_counter(), FitSettings(effort=TRIAL_EFFORT, seed=0, is_mean=history.is_mean)
    if drawn := draw_examples(history, trial):
        GLOBAL_MEMBERS["network"].fit(GLOBAL_MEMBERS["network"].examples(*drawn, trial), trial, None)
    # The trees take about twice as long as the network, and both are fitted for the backtests too.
    effort = seconds / (3 * (1 + BACKTEST_EFFORT) * (time.perf_counter() - started) / TRIAL_EFFORT)
    stated = dataset.user_config
    most = settings.effort if stated.get("preset") or stated.get("forecast", "effort") else MOST_EFFORT
    affordable = round(min(max(effort, LEAST_EFFORT), most), 2)
    chosen: Values = {"effort": stated.get("forecast", "effort") or affordable}
    if effort < LEAST_EFFORT and not stated.get("forecast", "members"):
        chosen["members"] = [name for name in settings.members or () if name not in ("network", "trees")]
    notices.inform(
        f"For a budget of {config.budget}: an effort of "
        f"{chosen['effort']}{', without the network and the trees' * ('members' in chosen)} "
        "(forecast.effort, forecast.members)."
    )
    return {"forecast": chosen}
