"""The callback that passes each metrics record to the user's `on_record` function."""

import copy
from collections.abc import Callable

from paceline import notices
from paceline.callbacks.bars import make_progress_bar
from paceline.engine.jobs import Watcher
from paceline.engine.records import Record
from paceline.errors import PacelineError, shorten
from paceline.run.processes import is_first

OnRecord = Callable[[Record], object]


class RecordHook(Watcher):
    """A callback that passes a copy of each record to a function. A failure only warns, and only once."""

    def __init__(self, function: OnRecord) -> None:
        if not callable(function):
            raise PacelineError(f"on_record is a {type(function).__name__}. Give a function, such as print.")
        self._function, self._has_failed = function, False

    def recorded(self, record: Record) -> None:
        try:
            self._function(copy.deepcopy(record))
        except Exception as error:
            if not self._has_failed:
                notices.warn(
                    f"on_record failed at step {record['step']:,} with {shorten(repr(error), 200)}. Training "
                    "goes on, and metrics.jsonl has every record."
                )
            self._has_failed = True


def make_callbacks(on_record: OnRecord | None, progress: bool) -> list[Watcher]:
    """Return the callbacks that the `on_record` and `progress` arguments ask for, on rank 0 only."""
    watchers: list[Watcher] = [] if on_record is None else [RecordHook(on_record)]
    if progress:
        watchers.append(make_progress_bar())
    return watchers if is_first() else []
