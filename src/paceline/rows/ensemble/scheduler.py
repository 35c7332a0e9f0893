"""Scheduling the members other than the network: their rows, jobs and results. This imports no torch."""

import time
from dataclasses import replace

import numpy as np

from paceline import notices, seeds
from paceline.config.blend import NETWORK
from paceline.config.encoders import Pretrained
from paceline.config.schema import Config
from paceline.data.ragged import Ragged
from paceline.engine.jobs import Watcher
from paceline.engine.signals import Interrupted, stop_requests
from paceline.engine.state import Progress
from paceline.errors import PacelineError, quote_all
from paceline.rows.columns.base import of_column
from paceline.rows.columns.features import Features, Targets
from paceline.rows.columns.head_base import UNITS
from paceline.rows.columns.registry import HEADS
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.ensemble.process import FitResult, MemberProcess
from paceline.rows.ensemble.store import MemberStore
from paceline.rows.models.base import FitJob, Problem
from paceline.rows.models.registry import array_members, get_member
from paceline.run.resume import ProcessGroup, RunLock

BYTES_FOR_A_CELL, BYTES_FOR_A_TOKEN, BYTES_FOR_AN_OUTPUT, BYTES_FOR_A_ROW = 14, 20, 40, 100
"""These estimate the peak memory of fitting, from the sizes of the encoded arrays."""
MAX_HELD_SHARE = 0.25
BATCH_ROWS = 1024
WAIT_SECONDS = 0.1


def shares_cores(prepared: PreparedRows) -> bool:
    """Return whether other members will be fitted during much of the time that the network trains."""
    config = prepared.config
    if not any(member.is_slow for member in array_members(config)) or any(
        isinstance(getattr(settings, "encoder", None), Pretrained) for settings in config.inputs.values()
    ):
        return False
    return len(prepared.splits["train"].rows) <= 2 * row_limit(prepared)


class MemberScheduler:
    """Fits the members other than the network in the background, reusing any that the run has stored."""

    def __init__(self, config: Config, lock: RunLock | None) -> None:
        """Without the run's lock, as on the other ranks, it fits nothing."""
        self._config, self._stored = config, list[FitResult]()
        self._process: MemberProcess | None = None
        if lock and (members := array_members(config)):
            self._store = lock.enter_context(MemberStore(lock))
            self._process = lock.enter_context(MemberProcess(members, config))
        if not get_member(NETWORK).is_needed(config):
            self.use_all_cores()

    def begin(self, prepared: PreparedRows) -> None:
        """Start fitting every member that the run has not already stored."""
        if not self._process:
            return
        limit, rows = row_limit(prepared), len(prepared.splits["train"].rows)
        if limit < rows:
            key = "blend.rows" if limit == self._config.blend.rows else "blend.memory_gb"
            notices.inform(
                f"The models other than the network learn from a sample of {limit:,} of the "
                f"{rows:,} rows ({key})."
            )
        jobs = build_fit_jobs(prepared, limit)
        self._require_heads_covered({job.head for job in jobs})
        locations = self._store.locate(jobs)
        found = list(map(self._store.find, jobs, locations))
        self._stored = [result for result in found if result]
        jobs = [
            replace(job, tensors=result.tensors) if result else job
            for job, result in zip(jobs, found, strict=True)
        ]
        self._process.begin(jobs, lambda i, result: self._store.keep(locations[i], result))

    def use_all_cores(self) -> None:
        """Give the members all the cores, once the network no longer needs them."""
        if self._process:
            self._process.use_all_cores()

    def is_done(self) -> bool:
        """Wait a moment for the members, and return whether they are all fitted."""
        return not self._process or self._process.results(WAIT_SECONDS) is not None

    def results(self) -> list[FitResult]:
        """Return the fitted members, once they are stored."""
        if not self._process:
            return []
        results = [*self._stored, *(self._process.results(None) or ())]
        self._store.wait()
        self._require_heads_covered({result.head for result in results})
        return sorted(results, key=lambda result: (result.member, result.head))

    def wait(self, ranks: ProcessGroup, progress: Progress, watcher: Watcher) -> list[FitResult]:
        """Return the fitted members on every rank. Raise `Interrupted` if a stop signal arrives first."""

        def wait_for_signal() -> int:
            self.use_all_cores()
            with stop_requests() as stop:
                while not self.is_done() and not stop.signal_number:
                    if self._process:
                        watcher.fitting_members(*self._process.count_jobs(), self._process.status)
            watcher.fitting_members(0, 0, "")
            return stop.signal_number

        if not array_members(self._config):
            return []
        started = time.perf_counter()
        if signal_number := ranks.from_first(wait_for_signal):
            raise Interrupted(signal_number, progress.steps_completed)
        progress.add_seconds("members", time.perf_counter() - started)
        return ranks.from_first(self.results)

    def _require_heads_covered(self, covered: set[str]) -> None:
        """Raise an error if the network is left out and some head has no other member."""
        heads = [name for name, head in self._config.heads.items() if HEADS[head.type].is_blended]
        if NETWORK not in self._config.blend.members and (
            uncovered := [name for name in heads if name not in covered]
        ):
            raise PacelineError(
                f"blend.members: no member that is listed can be fitted for {quote_all(uncovered)}. "
                'Add "network", which serves any loss and any number of labels.'
            )


def build_fit_jobs(prepared: PreparedRows, limit: int) -> list[FitJob]:
    """Build a fit job for each member and each head that it can predict, on at most `limit` training rows."""
    config, preprocessor, folds = prepared.config, prepared.preprocessor, prepared.for_tuning().member_folding
    chunks: list[Features] = []
    labels: dict[str, list[Targets]] = {name: [] for name in preprocessor.heads}
    fold_ids, groups = [], []
    for split, rows in _sample_rows(prepared, limit).items():
        collate = preprocessor.collator(prepared.arrays(split))
        fold_ids.append(prepared.parts(split, rows))
        groups.append(_inner_groups(prepared, split, rows))
        for start in range(0, len(rows), BATCH_ROWS):
            batch = collate(batch_rows := rows[start : start + BATCH_ROWS]) | {"rows": batch_rows}
            chunks.append(preprocessor.features(batch))
            for name, head in preprocessor.heads.items():
                if f"{name}/labelled" in batch and (
                    batch_targets := head.targets(of_column(batch, name), config.heads[name])
                ):
                    labels[name].append(batch_targets)
    features, seed = Features.joined(chunks), config.train.seed
    head_targets = {
        name: Targets.joined(target_chunks)
        for name, target_chunks in labels.items()
        if len(target_chunks) == len(chunks)
    }
    problems = {
        name: Problem(features, targets, np.concatenate(fold_ids), folds, np.concatenate(groups), seed)
        for name, targets in head_targets.items()
    }
    problems = {name: problem for name, problem in problems.items() if problem.is_solvable}
    without_text = {
        name: replace(problem, features=features.without_text()) if features.bags else problem
        for name, problem in problems.items()
    }
    count = int(folds.valid_mask[:, :-1].any(1).sum())
    jobs, detail = [], f", folds 1 to {count}" if count > 1 else ""
    for member in array_members(config):
        if (features if member.reads_text else features.without_text()).is_empty:
            words = ", or text with the ngrams or hybrid encoder" if member.reads_text else ""
            raise PacelineError(
                f"blend.members: {member.name} can read none of this model's inputs. It needs a number, "
                f"date, category or vector{words}. Leave it out."
            )
        for name, problem in (problems if member.reads_text else without_text).items():
            if member.supports(problem.targets):
                jobs.append(FitJob(member.name, name, member.settings_in(config), problem, detail))
    return jobs


def _inner_groups(prepared: PreparedRows, split: str, rows: np.ndarray) -> np.ndarray:
    """Return a random number for each row, which the rows of a group or a cluster of copies share.

    Under `data.repeats`, a new row's target encoding includes its copies, so a training row's must too.
    """
    clusters = prepared.units[prepared.splits[split].table].of_rows(rows).get(UNITS)
    random = seeds.generator(prepared.config.train.seed, f"groups of {split}")
    numbers = random.integers(1 << 30, size=len(rows))
    return numbers if clusters is None or prepared.config.data.repeats else numbers[clusters]


def row_limit(prepared: PreparedRows) -> int:
    """Return the largest number of rows that members may train on, given the memory that each row takes."""
    arrays, settings = prepared.arrays("train").values(), prepared.config.blend
    row_bytes = BYTES_FOR_A_ROW + sum(
        BYTES_FOR_A_TOKEN * len(array.values) / len(array)
        if isinstance(array, Ragged)
        else BYTES_FOR_A_CELL * array[0].size
        for array in arrays
    )
    row_bytes += BYTES_FOR_AN_OUTPUT * sum(head.width() for head in prepared.preprocessor.heads.values())
    limit = max(1000, int(settings.memory_gb * 1e9 / row_bytes))
    return min(limit, settings.rows or limit)


def _sample_rows(prepared: PreparedRows, limit: int) -> dict[str, np.ndarray]:
    """Sample at most `limit` training rows, and a smaller number of hold-out rows if there are any."""
    random = seeds.generator(prepared.config.train.seed, "members' rows")
    limits = {"train": limit} | (
        {"valid": max(100, int(MAX_HELD_SHARE * limit))} if prepared.has_hold_out else {}
    )
    sampled = {}
    for split, max_rows in limits.items():
        rows = prepared.splits[split].rows
        chosen = (
            rows
            if len(rows) <= max_rows
            else rows[np.sort(random.choice(len(rows), max_rows, replace=False))]
        )
        sampled[split] = chosen.astype(np.int64)
    return sampled
