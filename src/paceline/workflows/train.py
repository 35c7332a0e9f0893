"""The `train` command: opening the data, locking the run's folder, and handing both to the model's family."""

import contextlib
import dataclasses
import itertools
import sys
import time
from collections.abc import Callable

from paceline import process, storage
from paceline.callbacks.mirror import log_to_mlflow
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig
from paceline.engine.jobs import Watcher, Watchers
from paceline.errors import PacelineError, require_training_libraries
from paceline.families import family_of
from paceline.run import processes
from paceline.run.family import Dataset, Family, plan_config
from paceline.run.folder import Result, RunFolder
from paceline.run.resume import ProcessGroup, Request, RunLock, SingleProcess, checkpoint_assets, open_run
from paceline.run.saved import Files
from paceline.run.session import Session


@dataclasses.dataclass(frozen=True)
class TrainRequest:
    """A request to train whose data has been opened, but whose folder is not yet locked."""

    family: Family
    dataset: Dataset
    request: Request
    plan: Callable[[], Config]
    """This returns the full config, and is called only if the run is new."""
    fitted: Files | None = None
    """These are another run's fitted vocabularies and scalers, which are reused instead of being fitted."""
    has_report: bool = True


def open_request(
    user_config: UserConfig, out: str, extend: bool, started: float | None = None
) -> TrainRequest:
    """Open the configured data, and return the request to train on it in the folder `out`."""
    require_training_libraries()
    started = started or time.perf_counter()
    folder, family = RunFolder(storage.resolve(out)), family_of(user_config)
    encodings = user_config.encodings | folder.encodings()
    dataset = family.open(dataclasses.replace(user_config, encodings=encodings))

    def plan() -> Config:
        if not (config := plan_config(family, dataset)).budget:
            return config
        from paceline.workflows.budget import fit_to_budget

        return fit_to_budget(config, family, dataset, started)

    request = Request(
        folder, dataset.user_config, Config, dataset.contents, extend, started, dataset.encodings
    )
    return TrainRequest(family, dataset, request, plan)


def open_request_in_numbered_folder(user_config: UserConfig, stem: str, extend: bool) -> TrainRequest:
    """Open a request in the first of STEM, STEM-2, STEM-3 and so on that is unused or holds this same run."""
    first = open_request(user_config, stem, extend)
    for number in itertools.count(1):
        folder = RunFolder(storage.resolve(stem if number == 1 else f"{stem}-{number}"))
        request = dataclasses.replace(first.request, folder=folder)
        if not storage.exists(folder.location):
            break
        with contextlib.suppress(PacelineError):  # The folder holds another run.
            if request.stored() is not None:
                break
    return dataclasses.replace(first, request=request)


def train(
    train_request: TrainRequest, watcher: Watcher | None = None, meet: Callable[[], None] = lambda: None
) -> Result:
    """Lock the run's folder, start any worker processes, prepare the data and train or resume the run.

    If it has already finished, its stored result is returned. `meet` is called when this process is ready to
    join the process group.
    """
    family, request = train_request.family, train_request.request
    with log_to_mlflow(request.user_config, request.folder) as trackers, RunLock(request) as lock:
        # A single process can return a finished run without importing torch. In a process group, the
        # other ranks must be told, or they would wait for ever.
        if not processes.is_distributed():
            if run := lock.take_unless_finished():
                return run
            meet = lock.enter_context(
                processes.launch_workers(request.user_config, request.folder.location, request.extend)
            )
        ranks: ProcessGroup = SingleProcess()
        # A program that has imported torch may have joined a process group itself.
        if processes.is_distributed() or sys.modules.get("torch"):
            with process.freeze_imports():
                from paceline.engine.ranks import join_process_group

            meet()
            ranks = lock.enter_context(join_process_group())
            if run := ranks.from_first(lock.take_unless_finished):
                return run
        opened = open_run(lock, train_request.plan, ranks)
        files = checkpoint_assets(opened.checkpoint) or train_request.fitted
        prepared = family.prepare(
            train_request.dataset, opened.settings, files, lock if lock.is_taken else None
        )
        # This comes after preparing, so that it overlaps any background work which that has started.
        from paceline.workflows.report import write_page

        watchers = Watchers([*trackers, watcher or Watcher()])
        report = write_page if train_request.has_report else None
        return family.fit(prepared, Session(lock, opened, ranks, watchers, report))


def default_folder(source: str) -> str:
    """Return `runs/NAME`, where NAME is the data file's name without its extension or unsafe characters."""
    if storage.is_database(source):
        source = storage.redact(source).rpartition("@")[2].partition("?")[0]
    name = "".join(c for c in storage.name_of(source).partition(".")[0] if c.isalnum() or c in "-_")
    return f"runs/{name.strip('-')[:60] or 'run'}"
