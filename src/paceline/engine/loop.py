"""The training loop, which counts steps and runs periodic jobs such as validation."""

import contextlib
import functools
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field

from torch import nn

from paceline import notices, seeds
from paceline.config.periods import in_seconds, in_steps
from paceline.config.training import EngineSettings, Plateau
from paceline.engine import divergence, pytree, schedules, snapshot, weights
from paceline.engine.checkpoints import Checkpoint, Checkpoints, Files
from paceline.engine.devices import Placement
from paceline.engine.jobs import Job, View, Watcher
from paceline.engine.prefetch import prefetch_batches
from paceline.engine.ranks import Ranks
from paceline.engine.records import Logged, RecordFiles
from paceline.engine.signals import Interrupted, StopRequest, stop_requests
from paceline.engine.state import Progress, Window, means
from paceline.engine.stepper import Stepper
from paceline.engine.task import Batch, Batches
from paceline.engine.torch_optimizer import TorchOptimizer
from paceline.process import usable_cores

AVERAGING_PATIENCE = 5
RECENT_SHARE = 1 / 15
MAX_UNREAD_STEPS = 50

Scorer = Callable[[], Logged]


@dataclass(frozen=True)
class Work:
    """The model, data and callbacks that a `Loop` trains with."""

    model: nn.Module
    batches: Batches
    validate: Scorer | None = None
    other_scorers: dict[str, Scorer] = field(default_factory=dict)
    """Further scorers that run at each validation, keyed by the name of their split."""
    jobs: Sequence[Job] = ()
    unit: str = "items"
    has_custom_step: bool = False
    """Whether the user wrote `step`."""
    validates_initial: bool = False
    """Whether the initial weights are validated too, and kept unless training beats them."""
    scoring_steps: float = 0.0
    """The cost of one round of scoring, measured in training steps, if it is significant."""
    optimizer: TorchOptimizer | None = None
    """The user's own optimizer, which replaces `train.optimizer`."""


@dataclass(frozen=True)
class RunOutputs:
    """The destinations of a run's checkpoints, logs and best model. Only rank 0 writes to them."""

    checkpoints: Checkpoints
    records: RecordFiles
    assets: Files
    """Files that every checkpoint carries, such as vocabularies."""
    confirm_owner: Callable[[], None]
    log: Callable[[int, str, Logged, dict[str, float]], bytes]
    """Logs a step's split, metrics and timing, and returns the line that it wrote."""
    deliver: Callable[[bytes], None]
    """Writes the best weights as a usable model."""
    watcher: Watcher


class Loop:
    """Trains a model step by step, with logging, validation, early stopping and checkpoints."""

    def __init__(
        self, work: Work, settings: EngineSettings, placement: Placement, ranks: Ranks, outputs: RunOutputs
    ) -> None:
        self.work, self.settings, self.ranks, self.outputs = work, settings, ranks, outputs
        self.steps_per_epoch = len(work.batches)
        self.stepper = Stepper(work.model, settings.train, placement, ranks, work.optimizer)
        ranks.broadcast_from_first(list(weights.named_tensors(work.model).values()))
        self.planned_steps = schedules.total_steps(settings.train, self.steps_per_epoch)
        ends = sorted(step for step in settings.train.restarts if step < self.planned_steps)
        self.state = snapshot.TrainingState(Progress([*ends, self.planned_steps]), self.stepper)
        self._batch: Batch = None
        self._rate_factor, self._stop = 1.0, StopRequest()
        self._last_written_best: bytes | None = None

    @property
    def progress(self) -> Progress:
        return self.state.progress

    def resume(self, checkpoint: Checkpoint) -> None:
        """Restore the state from a checkpoint, and add any steps that the settings now plan beyond it."""
        planned_ends, batches = self.progress.segment_ends, self.work.batches
        position = divmod(checkpoint.step - 1, self.steps_per_epoch)
        snapshot.restore(self.state, checkpoint, lambda: pytree.count_rows(batches.batch(*position)))
        if later := [end for end in planned_ends if end > self.progress.total_steps]:
            self.progress.extend(later)

    def steps(self) -> Generator[None, None, None]:
        """Train to the end, or raise `Interrupted`. Either way, a checkpoint holds the last step.

        This yields before each step, where the caller may call `wait_until` or set `progress.stopped_early`.
        """
        if self.ranks.is_first:
            self.outputs.records.rewrite(bytes(self.state.log))
        if self.progress.finished:
            return
        self.outputs.watcher.started(self.progress, self.steps_per_epoch, self.work.unit)
        try:
            with stop_requests() as self._stop:
                yield from self._train()
        finally:
            self.outputs.watcher.stopped()
            self.outputs.checkpoints.wait()

    def wait_until(self, is_ready: Callable[[], bool], activity: str) -> None:
        """Poll `is_ready` between two steps. A stop signal meanwhile saves a checkpoint and ends training."""
        started = time.perf_counter()
        while not is_ready():
            if signal_number := self.ranks.highest([self._stop.signal_number])[0]:
                self._read_results()
                self._save()
                raise Interrupted(signal_number, self.progress.steps_completed)
        self.progress.add_seconds(activity, time.perf_counter() - started)

    def final_weights(self) -> bytes:
        """Return the best weights, or the last ones if nothing was validated."""
        if self.state.best_weights:
            return self.state.best_weights
        with self._evaluation_weights():
            return weights.to_bytes(weights.changing_tensors(self.work.model))

    def _train(self) -> Iterator[None]:
        """Run the remaining steps, with the periodic jobs and checkpoints that fall due."""
        settings, progress, stepper, stop = self.settings, self.progress, self.stepper, self._stop
        jobs = self._periodic_jobs()
        save_steps = in_steps(settings.checkpoint.every, self.steps_per_epoch)
        save_seconds = in_seconds(settings.checkpoint.every)
        on_cpu = stepper.placement.device.type == "cpu"
        read_every = 1 if on_cpu and self.ranks.count == 1 else MAX_UNREAD_STEPS
        spare_cores = max(0, usable_cores() - (stepper.placement.threads * self.ranks.count if on_cpu else 1))
        first, last = progress.steps_completed, progress.total_steps
        batches = prefetch_batches(self.work.batches, first, last, settings.machine.prefetch, spare_cores)
        next_due = self._next_job_step(jobs)
        if self.work.validates_initial and not progress.steps_completed:
            self._evaluate()
            progress.start = progress.valid
        self.work.model.train()

        with contextlib.closing(batches):  # type: ignore[type-var]
            last_saved = clock = time.perf_counter()
            for self._batch in batches:
                input_seconds = time.perf_counter() - clock
                yield
                if progress.finished:
                    self._save()
                    break
                step_started = time.perf_counter()
                self._step()
                step = progress.steps_completed
                is_overdue = save_seconds is not None and step_started - last_saved >= save_seconds
                signal_number, save_is_overdue = self.ranks.highest([stop.signal_number, int(is_overdue)])
                save = signal_number or save_is_overdue or (save_steps and step % save_steps == 0)
                any_due = step == next_due
                if any_due or save or step % read_every == 0:
                    self._read_results()
                self._record_time(input_seconds, time.perf_counter() - step_started)

                if any_due:
                    self._run_jobs(jobs)
                    next_due = self._next_job_step(jobs)
                if save or progress.finished:
                    self._save()
                    last_saved = time.perf_counter()
                self.outputs.checkpoints.poll()
                self.outputs.watcher.stepped(progress)
                if signal_number:
                    raise Interrupted(signal_number, step)
                if progress.finished:
                    break
                clock = time.perf_counter()
            self.outputs.checkpoints.wait()
            if signal_number := self.ranks.highest([stop.signal_number])[0]:
                raise Interrupted(signal_number, progress.steps_completed)

    def _step(self) -> None:
        progress, train = self.progress, self.settings.train
        step = progress.steps_completed
        if step % self.steps_per_epoch == 0:
            self.stepper.forget_carry()
        self._rate_factor = schedules.rate_factor(train.schedule, progress, self.steps_per_epoch)
        self.stepper.step(self._batch, step, self._rate_factor)
        progress.steps_completed += 1
        if self.work.optimizer:
            self.work.optimizer.after_step(progress.steps_completed)
        share = train.average_from
        if share == "recent" or (isinstance(share, float) and step >= int(share * progress.segment_ends[0])):
            progress.averaging_since = progress.averaging_since or step + 1
        if progress.averaging_since is not None:
            progress.averaged_steps += 1
            count = progress.averaged_steps
            self.state.average.add(max(1, count * RECENT_SHARE) if share == "recent" else count)

    def _read_results(self) -> None:
        """Add the pending steps' metrics to the progress, and raise an error if training has diverged."""
        progress = self.progress
        for sums, applied in self.stepper.read_results():
            progress.count_step(sums, applied)
        if progress.skipped_in_a_row >= min(divergence.MAX_SKIPPED_IN_A_ROW, progress.total_steps):
            raise divergence.explain(self.stepper, self.work.batches, self._batch, progress)

    def _record_time(self, input_seconds: float, step_seconds: float) -> None:
        self.progress.add_seconds("input", input_seconds)
        self.progress.add_seconds("steps", step_seconds)
        self.progress.window.seconds += input_seconds + step_seconds
        self.progress.window.input_seconds += input_seconds

    def _periodic_jobs(self) -> list[tuple[int, Callable[[], object]]]:
        """Return (interval in steps, function) for logging, validation and each of the user's jobs."""
        periodic: list[tuple[int | str, Callable[[], object]]] = [
            (self.settings.log.every, self._log),
            (self.settings.evaluate.every, self._evaluate),
            *((job.every, functools.partial(self._run_user_job, job)) for job in self.work.jobs),
        ]
        return [(in_steps(every, self.steps_per_epoch) or 1, job) for every, job in periodic]

    def _next_job_step(self, jobs: list[tuple[int, Callable[[], object]]]) -> int:
        """Return the next step at which a periodic callback is due or a schedule segment ends."""
        step = self.progress.steps_completed
        ends = [end for end in self.progress.segment_ends if end > step]
        return min(ends + [step - step % every + every for every, _ in jobs])

    def _run_jobs(self, jobs: list[tuple[int, Callable[[], object]]]) -> None:
        """Run the jobs that are due at this step. All of them run at the end of a schedule."""
        step = self.progress.steps_completed
        self.stepper.placement.seed(seeds.derive(self.settings.train.seed, "jobs", step))
        # A segment ends as a run does, so that an extended run equals one that was planned so from the start.
        ending, not_due = step in self.progress.segment_ends, []
        for every, job in jobs:
            if ending or step % every == 0:
                job()
            else:
                not_due.append(job)
        if self.progress.finished:  # validation may just have stopped the run, and each job runs at the end
            for job in not_due:
                job()
        elif ending:
            self.progress.validations_since_best = 0

    def _run_user_job(self, job: Job) -> None:
        """Call a user's callback with the step, metrics, batch and model, on rank 0 only."""
        if self.ranks.is_first:
            progress, model = self.progress, self.work.model
            metrics = progress.latest | {f"valid/{name}": value for name, value in progress.valid.items()}
            batch = pytree.to_device(self._batch, self.stepper.placement.device)
            job.function(View(progress.steps_completed, metrics, batch, model))
            model.train()

    def _log(self) -> None:
        progress = self.progress
        window, progress.window = progress.window, Window()
        rate = self._rate_factor * self.settings.train.optimizer.lr
        metrics = means(window.sums) | {
            "last_loss": progress.latest.get("loss"),
            "smoothed_loss": progress.smoothed_loss,
            "lr": self.work.optimizer.rate if self.work.optimizer else rate,
            "epoch": progress.steps_completed / self.steps_per_epoch,
            "skipped_steps": progress.skipped_steps,
        }
        timing = {
            "step_seconds": window.seconds / window.steps,
            "items_per_second": window.items / window.seconds,
            "input_share": window.input_seconds / window.seconds,
        }
        self.state.log += self.outputs.log(progress.steps_completed, "train", metrics, timing)

    def _evaluate(self) -> None:
        step = self.progress.steps_completed
        validate = {"valid": self.work.validate} if self.work.validate else {}
        with self._evaluation_weights():
            for split, score in (validate | self.work.other_scorers).items():
                started = time.perf_counter()
                metrics = score()
                seconds = time.perf_counter() - started
                self.progress.add_seconds("validation", seconds)
                self.state.log += self.outputs.log(step, split, metrics, {"seconds": seconds})
                if split == "valid":
                    self._track_best(metrics)

    def _track_best(self, metrics: Logged) -> None:
        """Keep the best weights. On a plateau, lower the learning rate, start averaging or stop early."""
        progress, train, metric = self.progress, self.settings.train, self.settings.evaluate.metric
        self.settings.evaluate.require_among(metrics)
        if self.work.optimizer:
            self.work.optimizer.after_validation(metrics[metric])
        if progress.count_validation(metrics, metric, self.settings.evaluate.direction):
            self.state.best_weights = weights.to_bytes(weights.changing_tensors(self.work.model))
            return
        since_best = progress.validations_since_best
        if isinstance(train.schedule, Plateau) and since_best % train.schedule.patience == 0:
            progress.plateau_factor *= train.schedule.factor
        if train.average_from == "plateau" and since_best >= AVERAGING_PATIENCE:
            progress.averaging_since = progress.averaging_since or progress.steps_completed + 1
        is_segment_end = progress.steps_completed in progress.segment_ends
        if train.patience and since_best >= train.patience and not is_segment_end:
            progress.stopped_early = True
            notices.inform(f"Stopping early: {since_best} validations in a row brought no better {metric}.")

    @contextlib.contextmanager
    def _evaluation_weights(self) -> Iterator[None]:
        """Temporarily give the model its averaged weights, if any. Every rank also gets rank 0's buffers."""
        with self.state.average.applied():
            # Each rank has its own running statistics.
            self.ranks.broadcast_from_first(list(self.work.model.buffers()))
            yield

    def _save(self) -> None:
        """Save a checkpoint, and then publish the log and the best model. State is saved nowhere else."""
        started, outputs = time.perf_counter(), self.outputs
        files = snapshot.capture(self.state)
        if self.ranks.is_first:
            best, finished = self.state.best_weights, self.progress.finished

            def publish() -> None:
                outputs.records.upload(files[snapshot.LOG])
                if best is not None and best is not self._last_written_best and not finished:
                    outputs.deliver(best)
                    self._last_written_best = best

            step = self.progress.steps_completed
            outputs.checkpoints.save(step, files | outputs.assets, outputs.confirm_owner, publish)
        self.progress.add_seconds("checkpoints", time.perf_counter() - started)
