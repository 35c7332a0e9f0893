"""Scheduling the members other than the network: their rows, jobs and results. This imports no torch."""

import time

import numpy as np

from paceline import seeds
from paceline.config.blend import NETWORK
from paceline.config.encoders import Pretrained
from paceline.config.schema import Config
from paceline.data.ragged import Ragged
from paceline.engine.signals import Interrupted, stop_requests
from paceline.engine.state import Progress
from paceline.errors import PacelineError, quote_all
from paceline.process import usable_cores
from paceline.rows.columns.base import UNITS, of_column
from paceline.rows.columns.features import Features, Targets
from paceline.rows.columns.registry import HEADS
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.ensemble.process import FitResult, MemberProcess
from paceline.rows.ensemble.store import MemberStore
from paceline.rows.models.base import FitJob, Problem
from paceline.rows.models.registry import array_members, get_member
from paceline.run.resume import ProcessGroup, RunLock

MAX_CELLS = 24_000_000
"""Members hold their rows in memory, so beyond this many cells they train on a sample."""
MAX_HELD_SHARE = 0.25
BATCH_ROWS = 1024
WAIT_SECONDS = 0.1


def cores_for_members(config: Config) -> int:
    """Return the number of cores that members use while the network trains. Afterwards they use all."""
    return max(1, min(config.machine.threads or usable_cores(), usable_cores() // 2))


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
            self._process = lock.enter_context(MemberProcess(members, cores_for_members(config)))
        if not get_member(NETWORK).is_needed(config):
            self.use_all_cores()

    def begin(self, prepared: PreparedRows) -> None:
        """Start fitting every member that the run has not already stored."""
        if not self._process:
            return
        lookups = [(job, self._store.find(job)) for job in build_fit_jobs(prepared, row_limit(prepared))]
        self._require_heads_covered({job.head for job, _ in lookups})
        self._stored = [stored for _, stored in lookups if stored]
        self._process.begin([job for job, stored in lookups if not stored], self._store.keep)

    def use_all_cores(self) -> None:
        """Give the members all the cores, once the network no longer needs them."""
        if self._process:
            self._process.use(self._config.machine.threads or usable_cores())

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

    def wait(self, ranks: ProcessGroup, progress: Progress) -> list[FitResult]:
        """Return the fitted members on every rank. Raise `Interrupted` if a stop signal arrives first."""

        def wait_for_signal() -> int:
            self.use_all_cores()
            with stop_requests() as stop:
                while not self.is_done() and not stop.signal_number:
                    pass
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
    config, preprocessor, folds = prepared.config, prepared.preprocessor, prepared.member_folding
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
    jobs = []
    for member in array_members(config):
        if (readable := features if member.reads_text else features.without_text()).is_empty:
            words = ", or text with the ngrams or hybrid encoder" if member.reads_text else ""
            raise PacelineError(
                f"blend.members: {member.name} can read none of this model's inputs. It needs a number, "
                f"date, category or vector{words}. Leave it out."
            )
        for name, targets in head_targets.items():
            problem = Problem(
                readable, targets, np.concatenate(fold_ids), folds, np.concatenate(groups), seed
            )
            if problem.is_solvable:
                jobs.append(FitJob(member.name, name, member.settings_in(config), problem))
    return jobs


def _inner_groups(prepared: PreparedRows, split: str, rows: np.ndarray) -> np.ndarray:
    """Return a random number for each row, which the rows of a group or a cluster of copies share."""
    clusters = prepared.units[prepared.splits[split].table].of_rows(rows).get(UNITS)
    random = seeds.generator(prepared.config.train.seed, f"groups of {split}")
    numbers = random.integers(1 << 30, size=len(rows))
    return numbers if clusters is None else numbers[clusters]


def row_limit(prepared: PreparedRows) -> int:
    """Return the largest number of rows that members may train on, given the memory that each row takes."""
    arrays = prepared.arrays("train").values()
    cells = sum(
        len(array.values) / len(array) / 2 if isinstance(array, Ragged) else array[0].size for array in arrays
    )
    outputs = sum(head.width() for head in prepared.preprocessor.heads.values())
    return min(prepared.config.blend.rows, max(1000, int(MAX_CELLS / (cells + outputs))))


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
