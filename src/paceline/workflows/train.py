"""The `train` verb, up to the point where torch is needed."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from paceline import notices, storage
from paceline.config import loading
from paceline.config.schema import Config
from paceline.config.stated import Key, Stated
from paceline.config.validation import validate
from paceline.rows.dataset import Sources
from paceline.run import identity, processes
from paceline.run.folder import Run, RunFolder
from paceline.run.identity import Identity
from paceline.run.locking import owning


@dataclasses.dataclass(frozen=True)
class Request:
    folder: RunFolder
    sources: Sources
    extend: bool
    started: float
    watcher: Any = None


def train(
    config: Any,
    *,
    out: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    extend: bool = False,
) -> Run:
    """Train from a config file or a dict of settings, or resume the run that is in `out`.

    `overrides` maps dotted keys to values, as in `{"train.epochs": 5}`. With `extend`, a run may be given
    more epochs or steps than it had.
    """
    return train_stated(loading.load(config, overrides=overrides or {}), os.fspath(out), extend)


def train_stated(
    stated: Stated,
    out: str,
    extend: bool,
    watcher: Any = None,
    started: float | None = None,
    meet: Callable[[], None] = lambda: None,
) -> Run:
    """`meet` is called when this process is ready to join the others."""
    started = started or time.perf_counter()
    request = Request(RunFolder(storage.resolve(out)), Sources(stated), extend, started, watcher)
    with contextlib.ExitStack() as stack:
        confirmations: list[Callable[[], None]] = []

        @functools.cache
        def claim() -> Run | None:
            """Lock the folder, unless its run has finished."""
            stored, longer = stored_config(request)
            if stored and not longer and (run := request.folder.result()):
                notices.inform("This run has finished. Add --extend with more epochs or steps to train on.")
                return run
            confirmations.append(stack.enter_context(owning(request.folder.location)))
            return None

        # Alone, the answer needs no torch. In a group, the others must hear it or they would wait for ever.
        if not processes.in_group():
            if run := claim():
                return run
            meet = stack.enter_context(processes.launched(stated, out, extend))
        from paceline.engine.ranks import joined
        from paceline.workflows.training import carry_out

        meet()
        ranks = stack.enter_context(joined())
        return ranks.from_first(claim) or carry_out(request, ranks, lambda: confirmations[0]())


def stored_config(request: Request) -> tuple[Config | None, bool]:
    """The config of the run in the folder, if the request means that run, and whether to extend it."""
    folder, stated = request.folder, request.sources.stated
    if (old := folder.identity()) is None:
        return None, False
    found: dict[Key, str] = {("model",): "was your own, and is now built from a config"}
    if "data" in old.settings:
        old = identity.as_read_now(old, Config, folder.location)
        values = identity.continued(old, stated.values)
        if (named := stated.get("inputs")) and not stated.get("data", "infer_inputs"):
            values["inputs"] = {name: entry for name, entry in values["inputs"].items() if name in named}
        config = validate(Config, values, stated)
        new = Identity(config.plain(), identity.stated_keys(stated.values), request.sources.contents(config))
        if not (found := identity.differences(old, new)):
            return config, False
    if not folder.holds_work():
        return None, False  # it never saved a step, so there is nothing to lose
    if request.extend and set(found) <= set(identity.LENGTH_KEYS):
        return config, True
    raise identity.refusal(folder.location, found)
