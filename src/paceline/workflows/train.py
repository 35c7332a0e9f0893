"""The `train` verb, up to the point where torch is needed."""

import dataclasses
import functools
import itertools
import sys
import time
from collections.abc import Callable
from typing import Any

from paceline import process, storage
from paceline.callbacks.mirror import mirrored
from paceline.config.schema import Config
from paceline.config.user_config import Stated
from paceline.engine.jobs import Watcher, Watchers
from paceline.errors import PacelineError
from paceline.families import family_of
from paceline.run import processes
from paceline.run.family import Dataset, Family, planned
from paceline.run.folder import Result, RunFolder
from paceline.run.resume import Alone, Claim, Group, Opening, Request, open_run
from paceline.run.saved import Files


@dataclasses.dataclass(frozen=True)
class Undertaking:
    """A run whose data is open."""

    family: Family
    dataset: Dataset
    request: Request
    plan: Callable[[], Config]
    """Asked only if the run is new."""
    fitted: Files | None = None
    """The vocabularies and scales of another run that has the same, which are then not fitted again."""
    has_report: bool = True


def train_stated(
    stated: Stated,
    out: str,
    extend: bool,
    watcher: Watcher | None = None,
    started: float | None = None,
    meet: Callable[[], None] = lambda: None,
) -> Result:
    """`meet` is called when this process is ready to join the others."""
    return see_through(undertaken(stated, out, extend, started), watcher, meet)


def undertaken(stated: Stated, out: str, extend: bool, started: float | None = None) -> Undertaking:
    started, folder, family = (
        started or time.perf_counter(),
        RunFolder(storage.resolve(out)),
        family_of(stated),
    )
    dataset = family.open(dataclasses.replace(stated, encodings=folder.encodings()))

    def plan() -> Config:
        if not (config := planned(family, dataset)).budget:
            return config
        from paceline.workflows.budget import sized

        return sized(config, family, dataset, started)

    request = Request(folder, dataset.stated, Config, dataset.contents, extend, started, dataset.encodings)
    return Undertaking(family, dataset, request, plan)


def in_fitting_folder(stated: Stated, stem: str, extend: bool) -> Undertaking:
    """In the first of STEM, STEM-2, STEM-3 and so on that holds this same run, or else is unused."""
    first = undertaken(stated, stem, extend)
    for number in itertools.count(1):
        folder = RunFolder(storage.resolve(stem if number == 1 else f"{stem}-{number}"))
        request = dataclasses.replace(first.request, folder=folder)
        if not storage.exists(folder.location) or _holds(request):
            break
    return dataclasses.replace(first, request=request)


def see_through(
    undertaking: Undertaking, watcher: Watcher | None = None, meet: Callable[[], None] = lambda: None
) -> Result:
    with mirrored(undertaking.request.stated, undertaking.request.folder) as trackers:
        return _trained(undertaking, Watchers([*trackers, watcher or Watcher()]), meet)


def _trained(undertaking: Undertaking, watcher: Watcher, meet: Callable[[], None]) -> Result:
    family, request = undertaking.family, undertaking.request

    def opened(claim: Claim, group: Group) -> tuple[Opening, Any]:
        opening = open_run(claim, undertaking.plan, group)
        own, files = claim if claim.is_taken else None, opening.stored_files() or undertaking.fitted
        return opening, family.prepare(undertaking.dataset, opening.settings, files, own)

    with Claim(request) as claim:
        # Alone, the answer needs no torch. In a group, the others must hear it or they would wait for ever.
        if not processes.in_group():
            if run := claim.take_unless_finished():
                return run
            meet = claim.enter_context(
                processes.launched(request.stated, request.folder.location, request.extend)
            )
        # Whatever that starts can then run while torch is imported.
        early = None if processes.in_group() or "torch" in sys.modules else opened(claim, Alone())
        with process.lasting_imports():
            from paceline.engine.ranks import joined
            from paceline.run.session import Course, carry_out
            from paceline.workflows.report import write_page

        meet()
        ranks = claim.enter_context(joined())
        if run := ranks.from_first(claim.take_unless_finished):
            return run
        opening, prepared = early or opened(claim, ranks)
        report = write_page if undertaking.has_report else None
        return carry_out(
            claim, opening, Course(functools.partial(family.training, prepared), report, watcher), ranks
        )


def _holds(request: Request) -> bool:
    try:
        return request.stored() is not None
    except PacelineError:
        return False


def default_folder(source: str) -> str:
    name = "".join(c for c in storage.name_of(source).partition(".")[0] if c.isalnum() or c in "-_")
    return f"runs/{name.strip('-')[:60] or 'run'}"
